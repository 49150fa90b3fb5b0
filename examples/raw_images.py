"""Raw images of many sizes, each stored with its `rows` and `cols`, as batches of one size."""

import tempfile
from pathlib import Path

import numpy as np

import tfrecord_lite as tfr

schema = {"image": tfr.Raw("uint8", ("rows", "cols", 3)), "label": int}

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "raw.tfrecord")
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(*rng.integers(20, 90, 2), 3)) for _ in range(10)]
    # Writing fills in `rows` and `cols`.
    tfr.write(path, ({"image": p, "label": n % 2} for n, p in enumerate(images)), schema)

    for record in tfr.read(path, schema):
        print("one image:", record["image"].shape)
    for batch in tfr.read_batches(path, schema, batch_size=5):
        print("a batch:", tfr.fit_images(batch["image"], (32, 32), how="crop").shape)
