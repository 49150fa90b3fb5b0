"""A file name that was stored with NumPy's `tobytes()`, and comes back full of NUL bytes."""

import tempfile
from pathlib import Path

import numpy as np

import tfrecord_lite as tfr

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "names.tfrecord")
    names = np.array(["P_1.png", "P_1000.png"])
    tfr.write(path, ({"filename": names[n : n + 1].tobytes()} for n in range(len(names))))

    print("as stored:", next(tfr.read(path, {"filename": bytes})))
    print("the schema that `describe` suggests:", tfr.infer_schema(path))
    for record in tfr.read(path, {"filename": tfr.Text("utf-32-le")}):
        print("as text:", record["filename"])
