import os
import tracemalloc
from collections import Counter
from itertools import permutations

import numpy as np
import pytest

import tfrecord_lite as tfr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write_numbers(path, count, size=0, **options):
    return tfr.write(path, (b"%*d" % (size, number) for number in range(count)), **options)


def shuffled(source, **options):
    [output] = tfr.copy(source, "out", shuffle=True, overwrite=True, **options)
    return [int(payload) for payload in tfr.read_records(output.paths)]


def test_the_order_of_a_seed_never_changes():
    write_numbers("in", 10)
    assert shuffled("in", seed=7) == [2, 6, 7, 4, 9, 8, 5, 3, 1, 0]
    assert shuffled("in", seed=8) != shuffled("in", seed=7)


def test_the_order_depends_on_neither_memory_nor_the_files():
    write_numbers("in", 3000, 2000)
    parts = write_numbers("part.gz", 3000, 2000, max_shard_bytes=700_000)
    in_memory = shuffled("in")
    assert sorted(in_memory) == [*range(3000)]
    assert shuffled("in", memory_bytes=1_000_000) == in_memory
    assert shuffled(parts, memory_bytes=64_000) == in_memory


def test_every_order_is_equally_likely_through_temporary_files():
    # Each record alone is larger than the memory.
    write_numbers("in", 3, 70_000)
    orders = Counter(tuple(shuffled("in", seed=seed, memory_bytes=64_000)) for seed in range(180))
    chi_squared = sum((orders[order] - 30) ** 2 / 30 for order in permutations(range(3)))
    assert chi_squared < 20.5  # Five degrees of freedom pass this once in a thousand times.


def test_sorted_input_is_mixed_from_end_to_end():
    write_numbers("in", 20_000)
    order = np.array(shuffled("in", memory_bytes=200_000))
    tenths = np.array([np.bincount(part // 2000, minlength=10) for part in np.split(order, 10)])
    assert abs(tenths - 200).max() < 60


def test_memory_stays_far_below_the_size_of_the_data():
    write_numbers("in", 8000, 10_000)
    tracemalloc.start()
    try:
        tfr.copy("in", "out", shuffle=True, memory_bytes=2_000_000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < os.path.getsize("out") / 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_no_records_give_an_empty_file(shuffle):
    write_numbers("in", 0)
    assert tfr.copy("in", "out", shuffle=shuffle) == [(None, ["out"], 0)]
    assert os.path.getsize("out") == 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="lists open files")
def test_a_failed_shuffle_leaves_no_file_open_or_on_disk(folder):
    write_numbers("in", 3000, 1000)
    os.truncate("in", 3_000_000)
    (folder / "out").write_bytes(b"earlier")
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(tfr.TruncatedRecordError) as held:
        tfr.copy("in", "out", shuffle=True, memory_bytes=64_000, overwrite=True)
    assert held.value.path == "in"
    assert len(os.listdir("/proc/self/fd")) <= before
    assert sorted(os.listdir()) == ["in", "out"]
    assert (folder / "out").read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("data-train", {"shards": 2}),
        ("data-train", {"shards": 3}),
        ("data-train", {"max_shard_bytes": 100}),
        ("sub/../data-train", {"shards": 2}),
        ("data", {"shards": 2, "splits": "val=.5,train=.5"}),
        ("data-train-00001-of-00002", {}),
    ],
)
def test_input_shards_are_never_replaced(output, options):
    paths = write_numbers("data-train", 10, shards=2)
    os.mkdir("sub")
    with pytest.raises(ValueError, match="would overwrite the input"):
        tfr.copy("data-train@2", output, **options)
    assert sorted(os.listdir()) == [*paths, "sub"]


def test_an_input_stream_is_never_replaced():
    write_numbers("in", 10, shards=1)
    with open("in-00000-of-00001", "rb") as stream, pytest.raises(ValueError, match="overwrite"):
        tfr.copy(stream, "in", shards=1)


def test_paths_and_a_dict_of_splits(folder):
    write_numbers("in", 300)
    splits = {"train": 1 - 1 / 300, "val": 1 / 300}
    train, val = tfr.copy(folder / "in", folder / "new" / "data.gz", splits=splits, temp_dir=folder)
    assert (train.records, val) == (299, ("val", [str(folder / "new" / "data-val.gz")], 1))
    assert tfr.count(val.paths, compression="gzip") == 1


def test_repair_reports_what_it_kept_and_lost(folder):
    write_numbers("in", 10, 4)
    os.truncate("in", 195)
    report = tfr.repair("in", "new/out", compression="zlib")
    assert (report.records, report.lost_bytes, report.guesses) == (9, 15, 0)
    assert tfr.count(report.output, compression="zlib") == 9
    os.truncate("in", 15)
    assert tfr.repair("in", "nothing").output is None
    assert sorted(os.listdir()) == ["in", "new"]


@pytest.mark.parametrize("tool", [tfr.copy, tfr.repair])
def test_a_source_folder_never_gets_its_records_twice(tool):
    os.mkdir("data")
    write_numbers("data/a", 10)
    with pytest.raises(ValueError, match="inside the source folder"):
        tool("data", "data/b")
    assert os.listdir("data") == ["a"]
    tool("data/a", "data/b")
    assert tfr.count("data/b") == 10


@pytest.mark.extras
def test_from_a_url_to_a_url(folder):
    base = f"memory://{folder.name}"
    write_numbers(f"{base}/in", 50, shards=2)
    train, val = tfr.copy(f"{base}/in@2", f"{base}/out/", splits="train=.9,val=.1")
    assert (train.paths, val.records) == ([f"{base}/out/train.tfrecord"], 5)
    assert sorted(map(int, tfr.read_records(train.paths + val.paths))) == [*range(50)]
    with pytest.raises(ValueError, match="would overwrite the input"):
        tfr.copy(f"{base}/in@2", f"{base}/in", shards=2)


@pytest.mark.extras
def test_a_stream_from_a_url_is_never_replaced(folder):
    import fsspec

    [url] = write_numbers(f"memory://{folder.name}/in", 5)
    with fsspec.open(url) as stream, pytest.raises(ValueError, match="would overwrite the input"):
        tfr.copy(stream, url)
