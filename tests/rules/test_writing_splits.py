"""Every function that writes splits divides, names and lays them out in the same way."""

import importlib
import io
import json
import os
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection
from tfrecord_lite.interop import jsonl

NAMES = [f"{number:02}.png" for number in range(20)]
KEY = "image/filename"


def copy(output, **options):
    return tfr.copy(tfr.write("in", ({KEY: name} for name in NAMES)), output, **options)


def copy_shuffled(output, **options):
    return copy(output, shuffle=True, **options)


def copy_stream(output, **options):
    tfr.write("in", ({KEY: name} for name in NAMES))
    data = io.BytesIO(Path("in").read_bytes())
    data.seekable = lambda: False
    return tfr.copy(data, output, **options)


def pack_jsonl(output, **options):
    Path("in.jsonl").write_text("".join(json.dumps({KEY: name}) + "\n" for name in NAMES))
    return jsonl.pack("in.jsonl", output, **options)


def pack_table(output, **options):
    Path("in.csv").write_text("\n".join([KEY, *NAMES]))
    return importlib.import_module("tfrecord_lite.interop.table").pack("in.csv", output, **options)


def pack_parquet(output, **options):
    parquet = importlib.import_module("tfrecord_lite.interop.parquet")
    parquet.unpack(tfr.write("in", ({KEY: name} for name in NAMES)), "in.parquet")
    return parquet.pack("in.parquet", output, **options)


def pack_folders(output, **options):
    from PIL import Image

    os.makedirs("in/cat")
    for shade, name in enumerate(NAMES):
        Image.new("RGB", (4, 4), (shade * 10, 0, 0)).save(f"in/cat/{name}")
    return detection.pack("folders", "in", output, **options).outputs


pytestmark = pytest.mark.parametrize(
    "write",
    [
        copy,
        copy_shuffled,
        copy_stream,
        pack_jsonl,
        *(
            pytest.param(each, marks=pytest.mark.extras)
            for each in (pack_table, pack_parquet, pack_folders)
        ),
    ],
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", [0, 7])
def test_the_splits_are_those_of_a_dataset(write, seed):
    written = write("out/", splits="train=.7,val=.3", seed=seed)
    parts = tfr.Dataset(tfr.write("all", ({KEY: name} for name in NAMES)), {KEY: str})
    for output, part in zip(written, parts.split([0.7, 0.3], seed=seed), strict=True):
        names = [os.path.basename(each[KEY]) for each in tfr.read(output.paths, {KEY: str})]
        assert sorted(names) == [each[KEY] for each in part]


@pytest.mark.parametrize(
    ("output", "options", "paths"),
    [
        ("out/", {}, ["out/a.tfrecord"]),
        ("out/x.tfrecord.gz", {}, ["out/x-a.tfrecord.gz"]),
        ("out/{split}/x", {}, ["out/a/x"]),
        ("out/x", {"shards": 2}, ["out/x-a-00000-of-00002", "out/x-a-00001-of-00002"]),
        ("out/x", {"max_shard_bytes": 10**6}, ["out/x-a-00000-of-00001"]),
    ],
)
def test_names(write, output, options, paths):
    first, _ = write(output, splits={"a": 0.5, "b": 0.5}, **options)
    assert (first, tfr.count(paths)) == (("a", paths, 10), 10)


def test_compression(write):
    for output in write("out/", splits="a=.5,b=.5", compression="gzip"):
        assert tfr.count(output.paths, compression="gzip") == 10


def test_an_empty_split_warns(write):
    with pytest.warns(UserWarning, match="'b' gets none of the 20 records"):
        write("out/", splits="a=.99,b=.01")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "a=.5,b=.4"}, r"add up to 0\.9"),
        ({"shards": 0}, "shards= must be from 1"),
        ({"max_shard_bytes": 0}, "max_shard_bytes= must be positive"),
        ({"shards": 2, "max_shard_bytes": 100}, "only one of"),
    ],
)
def test_refusals_write_nothing(write, options, message):
    with pytest.raises(ValueError, match=message):
        write("out-{split}", **{"splits": "a=.5,b=.5"} | options)
    assert [name for name in os.listdir() if not name.startswith("in")] == []
