"""Makes `version_1/`. It is only meaningful with the library of commit f88051b on the path.

python -m tests.released.make_version_1 interface   # with every extra installed
python -m tests.released.make_version_1 pickles     # with NumPy 1.26, so that all can load them
"""

import importlib
import os
import pickle
import sys
from pathlib import Path

import tfrecord_lite as tfr
from tests.released import interface, values
from tfrecord_lite import detection
from tfrecord_lite.cli.main import main
from tfrecord_lite.interop import jsonl

SCAN = {"compression": "'auto'", "on_corrupt": "'raise'", "max_record_bytes": str(2**31)}
READ = SCAN | {"shuffle": "None", "shard": "None"}
WRITE = {"compression": "'auto'", "shards": "None", "max_shard_bytes": "None", "append": "False"}
SPLIT = WRITE | {"splits": "None", "seed": "0"}
PER_OBJECT = ("labels", "names", "scores", "masks", "keypoints", "visibility", "extras")
# Types that public functions returned, by their present names, and the modules that held them.
RETURNED = {
    ":Report": ".datasets.verifying",
    ":Written": ".datasets.writing.splits",
    ".detection:Problem": ".detection.annotations.problems",
    ".detection:Pipeline": ".detection.pipelines",
    ".detection:PipelineInput": ".detection.pipeline_inputs",
}
# What each `**options` took.
KEYWORDS = {
    "read": READ,
    "read_records": READ,
    "read_batches": READ,
    "count": READ,
    "unpack": READ,
    "write": WRITE,
    "pack": SPLIT,
    "infer_schema": SCAN,
    "Stream": SCAN,
    "PipelineInput.read": SCAN | {"shard": "None"},
    "Boxes.from_pixels": dict.fromkeys(PER_OBJECT, "None"),
}


def parameters(place):
    found = interface.parameters(interface.find(place))
    if found and found[-1][1] == "VAR_KEYWORD":
        keywords = SCAN if ".dask:" in place else KEYWORDS.get(place.partition(":")[2], {})
        named = {name for name, _, _ in found}
        found[-1:] = [[k, "KEYWORD_ONLY", v] for k, v in keywords.items() if k not in named]
    return found


def make_interface():
    bridges = [
        f".interop.{name}" for name in ("arrow", "dask", "jsonl", "parquet", "tfds", "torch")
    ]
    places = interface.exported(["", ".detection", ".viz", *bridges])
    for place, module in RETURNED.items():
        public, name = place.split(":")
        setattr(
            importlib.import_module(f"tfrecord_lite{public}"),
            name,
            interface.find(f"{module}:{name}"),
        )
    interface.save("signatures", interface.signatures([*RETURNED, *places], parameters))
    interface.save("commands", interface.commands())
    main(["unpack", "parquet", "records.tfrecord", "-o", "records.parquet"])


def make_pickles():
    stored = values.values()
    tfr.write("records.tfrecord", values.RECORDS)
    main(["index", "records.tfrecord"])
    jsonl.unpack("records.tfrecord", "records.jsonl")
    stored["label_map"].save("label_map.pbtxt")
    detection.write("sample.tfrecord", [stored["sample"]])
    [stored["read_sample"]] = detection.read("sample.tfrecord", label_map=stored["label_map"])
    Path("values.pickle").write_bytes(pickle.dumps(stored, protocol=4))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent / "version_1")
    {"interface": make_interface, "pickles": make_pickles}[sys.argv[1]]()
