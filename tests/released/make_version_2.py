"""Makes `version_2/`. It is only meaningful with the library of commit 0c96f0f on the path.

python -m tests.released.make_version_2 interface   # with every extra installed
python -m tests.released.make_version_2 pickles     # with NumPy 1.26, so that all can load them
"""

import os
import pickle
import sys
from itertools import islice
from pathlib import Path

import tfrecord_lite as tfr
from tests.released import interface, values
from tfrecord_lite import detection
from tfrecord_lite.cli.main import main


def make_interface():
    from tfrecord_lite.interop import table, tfds

    bridges = ("arrow", "dask", "jsonl", "parquet", "table", "tfds", "torch")
    places = interface.exported(["", ".detection", ".viz", *(f".interop.{n}" for n in bridges)])
    interface.save("signatures", interface.signatures(places))
    interface.save("commands", interface.commands())

    tfr.write("rows.tfrecord", values.ROWS)
    for name in ("rows.csv", "rows.tsv"):
        table.unpack("rows.tfrecord", name)
    tfds.write(
        "tfds", {"train": values.episodes()[:2], "test": values.episodes()[2:]}, name="robot"
    )

    tfr.write("ids", ({"id": n} for n in range(50)), shards=2)
    main(["index", "ids@2"])
    interface.save("states", {name: saved_state(name) for name in values.LOADERS})
    splits = {}
    for seed, stratify in [(0, None), (7, None), (7, "label")]:
        splits[f"{seed} {stratify}"] = values.split_ids(seed, stratify)
    interface.save("splits", splits)


def saved_state(name):
    """The state after three steps of epoch 2, and the batches that followed it."""
    dataset, loader = values.loader(name, "ids@2")
    dataset.set_epoch(2)
    batches = iter(loader)
    seen = [batch["id"].tolist() for batch in islice(batches, 3)]
    state = (
        loader.state_dict() if hasattr(loader, "state_dict") else dataset.state_dict(steps_done=3)
    )
    Path(f"{name}.pickle").write_bytes(pickle.dumps(state, protocol=4))
    return {"seen": seen, "rest": [batch["id"].tolist() for batch in batches]}


def make_pickles():
    stored = values.values()
    stored["errors"].append(detection.EvaluationError("wrong"))
    source = "../version_1/sample.tfrecord"
    [stored["read_sample"]] = detection.read(source, label_map=stored["label_map"])
    Path("values.pickle").write_bytes(pickle.dumps(stored, protocol=4))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent / "version_2")
    {"interface": make_interface, "pickles": make_pickles}[sys.argv[1]]()
