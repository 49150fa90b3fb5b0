"""Makes `version_1/`. It is only meaningful with the library of commit f88051b on the path.

python -m tests.released.make_version_1 interface   # with every extra installed
python -m tests.released.make_version_1 pickles     # with NumPy 1.26, so that all can load them
"""

import importlib
import inspect
import json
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
    places = list(interface.RETURNED)
    for name in interface.MODULES:
        places += [f"{name}:{n}" for n in importlib.import_module(f"tfrecord_lite{name}").__all__]
    signatures, classes = {}, set()
    for place in places:
        found = interface.find(place)
        is_ours = inspect.isclass(found) and found.__module__.startswith("tfrecord_lite.")
        is_ours = is_ours and "_pb2" not in found.__module__
        signatures[place] = parameters(place) if is_ours or inspect.isfunction(found) else None
        if is_ours:
            if not found.__name__.endswith(("Dataset", "Writer", "Batches", "Stream")):
                classes.add(f"{found.__module__.removeprefix('tfrecord_lite')}:{found.__name__}")
            for owner in found.__mro__:
                names = vars(owner) if owner.__module__.startswith("tfrecord_lite") else ()
                for name in (f"{place}.{name}" for name in names if name[0] != "_"):
                    is_method = inspect.isroutine(interface.find(name))
                    signatures[name] = parameters(name) if is_method else None
    for name, content in [
        ("signatures", signatures),
        ("classes", dict.fromkeys(sorted(classes))),
        ("commands", interface.commands()),
    ]:
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
        Path(f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    main(["unpack", "parquet", "records.tfrecord", "-o", "records.parquet"])


def make_pickles():
    stored = values.values()
    tfr.write("records.tfrecord", values.RECORDS)
    main(["index", "records.tfrecord"])
    jsonl.unpack("records.tfrecord", "records.jsonl")
    stored["label_map"].save("label_map.pbtxt")
    detection.write("sample.tfrecord", [stored["sample"]])
    [stored["read_sample"]] = detection.read("sample.tfrecord", label_map=stored["label_map"])
    stored["report"] = tfr.verify("records.tfrecord")
    Path("values.pickle").write_bytes(pickle.dumps(stored, protocol=4))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent / "version_1")
    {"interface": make_interface, "pickles": make_pickles}[sys.argv[1]]()
