"""`pack` and `unpack` treat their inputs, outputs and options alike in every table format."""

import io
import subprocess
import sys

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import write_files
from tfrecord_lite.interop import jsonl, parquet, table

FORMATS = [
    (jsonl, ".jsonl"),
    pytest.param(parquet, ".parquet", marks=pytest.mark.extras),
    pytest.param(table, ".csv", marks=pytest.mark.extras),
]
each_format = pytest.mark.parametrize(("format", "suffix"), FORMATS)


@pytest.fixture
def records(tmp_path):
    return tfr.write(tmp_path / "records", [{"n": n} for n in range(8)])[0]


def numbers(paths):
    return sorted(row["n"] for row in tfr.read(paths, {"n": int}))


@each_format
def test_a_folder_of_shards_packs_into_sharded_splits(tmp_path, records, format, suffix):
    for rank in range(2):
        assert format.unpack(records, tmp_path / f"new/{rank}{suffix}", shard=(rank, 2)) == 4
    for name in ("_log", ".hidden"):
        (tmp_path / f"new/{name}{suffix}").write_text("not a table")
    splits = {"train": 0.75, "val": 0.25}
    train, val = format.pack(tmp_path / "new", tmp_path / "out", splits=splits, shards=2)
    assert (train.records, val.records, len(train.paths)) == (6, 2, 2)
    assert numbers(train.paths + val.paths) == [*range(8)]


@each_format
def test_streams_go_in_and_out(tmp_path, records, format, suffix):
    stream = io.BytesIO()
    with open(records, "rb") as source:
        assert format.unpack(source, stream, where="n > 5") == 2
    [written] = format.pack(io.BytesIO(stream.getvalue()), tmp_path / "out")
    assert numbers(written.paths) == [6, 7]


@each_format
def test_an_input_is_never_replaced(tmp_path, records, format, suffix):
    format.unpack(records, file := tmp_path / f"a{suffix}")
    for convert, path in ((format.unpack, records), (format.pack, file)):
        with pytest.raises(ValueError, match="input"):
            convert(path, path)


def test_only_the_formats_that_need_pyarrow_ask_for_it(tmp_path, records):
    code = f"""
import os, sys
sys.modules["pyarrow"] = None
import tfrecord_lite
os.chdir({str(tmp_path)!r})
import pytest
from tfrecord_lite.cli.main import main
from tfrecord_lite.interop import arrow, parquet, table
for function in (arrow.read, arrow.write, parquet.pack, parquet.unpack, table.pack, table.unpack):
    with pytest.raises(ImportError, match="pip install pyarrow"):
        function("a", "b")
open("a.csv", "w").write("filename,xmin,ymin,xmax,ymax,class\\na.jpg,1,2,30,40,cat")
assert main(["pack", "csv", "a.csv", "-o", "boxes"]) == 0
assert main(["unpack", "jsonl", {records!r}, "-o", "a.jsonl"]) == 0
"""
    write_files(tmp_path, {"a.jpg": None})
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
