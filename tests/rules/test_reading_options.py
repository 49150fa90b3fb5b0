"""Every function that reads records takes its reading options in the same way."""

import gzip
import importlib
import warnings
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection, viz

RECORDS = 6


def interop(name):
    return importlib.import_module(f"tfrecord_lite.interop.{name}")


def copy(path, compression="auto", **options):
    return tfr.copy(path, "out", input_compression=compression, **options)[0].records


def split_copy(path, **options):
    return copy(path, splits="a=1", **options)


def fix(path, compression="auto", **options):
    fixed = detection.fix(path, "out", input_compression=compression, rename={"a": "b"}, **options)
    return fixed.records


def diff(path, **options):
    empty = tfr.write("empty", [], compression=options.get("compression"))
    return tfr.diff(path, empty, unordered=True, **options).only_in_a


def unpack_csv(path, **options):
    return detection.unpack("csv", path, "out", **options).outputs[0].records


def unpack(module, output):
    def run(path, **options):
        interop(module).unpack(path, output, **options)
        return interop(module).pack(output, "packed")[0].records

    return run


def view(path, **options):
    viz.view(path, "out.html", **options)
    return sum(f"name{n}.jpg" in Path("out.html").read_text("utf-8") for n in range(RECORDS))


def extra(name, run):
    return pytest.param(run, id=name, marks=pytest.mark.extras)


# Each gives the number of records that it read.
ENTRANCES = [
    pytest.param(lambda path, **o: len([*tfr.read_records(path, **o)]), id="read_records"),
    pytest.param(lambda path, **o: len([*tfr.read(path, **o)]), id="read"),
    pytest.param(lambda path, **o: len([*tfr.read_batches(path, batch_size=1, **o)]), id="batches"),
    tfr.count,
    pytest.param(lambda path, **o: tfr.count(path, where="id >= 0", **o), id="count-where"),
    pytest.param(lambda path, **o: tfr.count(path, shuffle=tfr.Shuffle(0), **o), id="shuffled"),
    pytest.param(lambda path, **o: tfr.describe(path, **o).records, id="describe"),
    pytest.param(lambda path, **o: len([*detection.read(path, **o)]), id="detection.read"),
    pytest.param(lambda path, **o: detection.stats(path, **o).records, id="stats"),
    copy,
    split_copy,
    diff,
    fix,
    unpack_csv,
    pytest.param(unpack("jsonl", "out.jsonl"), id="jsonl"),
    extra("parquet", unpack("parquet", "out.parquet")),
    extra("table", unpack("table", "out.csv")),
    extra("arrow", lambda path, **o: interop("arrow").read(path, **o).read_all().num_rows),
    extra("dask", lambda p, **o: len(interop("dask").read(p, **o).compute(scheduler="sync"))),
    extra("torch", lambda path, **o: sum(1 for _ in interop("torch").Stream(path, **o))),
    extra("view", view),
]
pytestmark = [
    pytest.mark.parametrize("read", ENTRANCES),
    pytest.mark.filterwarnings("ignore:.*(no image to write|csv cannot hold this key)"),
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    box = {f"image/object/bbox/{side}": [0.1] for side in ("xmin", "ymin")}
    box |= {f"image/object/bbox/{side}": [0.9] for side in ("xmax", "ymax")}
    box |= {"image/object/class/text": ["a"], "image/object/class/label": [1]}
    box |= {"image/width": 8, "image/height": 8}
    tfr.write("plain", (box | {"id": n, "image/filename": f"name{n}.jpg"} for n in range(RECORDS)))
    data = bytearray(Path("plain").read_bytes())
    Path("zipped").write_bytes(gzip.compress(data))
    data[len(data) // 2 + 20] ^= 1
    Path("damaged").write_bytes(data)


@pytest.mark.parametrize(
    ("path", "compression"), [("zipped", "auto"), ("zipped", "gzip"), ("plain", None)]
)
def test_compression(read, path, compression):
    assert read(path, compression=compression) == RECORDS


@pytest.mark.parametrize(
    ("path", "options", "error", "message"),
    [
        ("damaged", {}, tfr.CorruptRecordError, "damaged, record 3 at byte"),
        ("zipped", {"compression": None}, tfr.CorruptRecordError, "gzip"),
        ("plain", {"max_record_bytes": 10}, tfr.RecordTooLargeError, "max_record_bytes="),
        ("plain", {"max_record_bytes": -1}, ValueError, "cannot be negative"),
        ("plain", {"on_corrupt": "ignore"}, ValueError, "on_corrupt must be"),
        ("plain", {"compression": "zip"}, ValueError, "compression"),
    ],
)
def test_refusals(read, path, options, error, message):
    with pytest.raises(error, match=message):
        read(path, **options)


def test_skipped_damage_warns_once(read):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert read("damaged", on_corrupt="skip") == RECORDS - 1
    assert [each.category for each in caught].count(tfr.CorruptRecordWarning) == 1


def test_a_function_gets_each_error_once(read):
    errors = []
    assert read("damaged", on_corrupt=lambda error: errors.append(error.index)) == RECORDS - 1
    assert errors == [3]
