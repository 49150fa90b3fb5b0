import dataclasses
import gzip
import pickle
import random
import shutil
import tracemalloc
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.datasets.numbered import COMPRESS, few_descriptors, write_numbered
from tests.frames import Pipe, flipped, framed, salvage, starts_of, until_error
from tfrecord_lite.datasets import lanes
from tfrecord_lite.datasets.order import shuffling

UNEQUAL = [12000, 3000, 800, 300, 100]


def shuffled(source, seed=0, shard=None, **options):
    return list(tfr.read_records(source, shuffle=tfr.Shuffle(seed, **options), shard=shard))


def write_classes(folder, counts, shards, compress=bytes, lengths=(4, 90, 20, 400, 9)):
    """A record starts with its class. Classes differ in record size and in how they compress."""
    noise = random.Random(0)
    for label, count in enumerate(counts):
        for shard in range(shards):
            payloads = [
                bytes([label]) + noise.randbytes(noise.randrange(lengths[label])) * (label + 1)
                for _ in range(shard, count, shards)
            ]
            path = folder / f"class{label}-{shard:05}-of-{shards:05}"
            path.write_bytes(compress(framed(payloads)))


def worst_deviation(payloads, counts):
    """The largest error of a class count in any 500 records, in standard deviations."""
    labels = np.array([payload[0] for payload in payloads])
    windows = [*labels[: len(labels) // 500 * 500].reshape(-1, 500), labels[-500:]]
    found = np.array([np.bincount(window, minlength=len(counts)) for window in windows])
    fractions = np.array(counts) / sum(counts)
    return np.abs((found - 500 * fractions) / np.sqrt(500 * fractions * (1 - fractions))).max()


@pytest.mark.parametrize(
    ("counts", "shards", "compression", "options"),
    [
        ([3000] * 5, 10, None, {}),
        (UNEQUAL, 10, None, {}),
        (UNEQUAL, 10, None, {"buffer_records": 1}),
        (UNEQUAL, 10, None, {"readers": 8}),
        (UNEQUAL, 10, None, {"shard": (3, 4)}),
        (UNEQUAL, 60, None, {}),
        (UNEQUAL, 10, "gzip", {}),
        (UNEQUAL, 20, "zlib", {}),
    ],
)
def test_every_window_has_the_class_proportions(tmp_path, counts, shards, compression, options):
    write_classes(tmp_path, counts, shards, COMPRESS[compression])
    assert worst_deviation(shuffled(tmp_path, **options), counts) < 4
    assert worst_deviation(tfr.read_records(tmp_path), counts) > 10


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("layout", ["sorted", "alternating", "a file per class"])
def test_every_rank_gets_a_fair_sample(tmp_path, layout, compression):
    payloads = [bytes([n // 3000]) + b"%05d" % n for n in range(12000)]
    if layout == "alternating":
        payloads.sort(key=lambda payload: int(payload[1:]) % 3000)
    size = 3000 if layout == "a file per class" else 12000
    for start in range(0, 12000, size):
        data = framed(payloads[start : start + size])
        (tmp_path / f"class{start}").write_bytes(COMPRESS[compression](data))
    parts = [shuffled(tmp_path, 0, (rank, 2), buffer_records=200) for rank in range(2)]
    assert sorted(parts[0] + parts[1]) == sorted(payloads)
    assert max(worst_deviation(part, [1] * 4) for part in parts) < 4
    assert set(shuffled(tmp_path, 0, (0, 2), buffer_records=200, epoch=1)) != set(parts[0])


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_hundreds_of_class_files_are_read_side_by_side(tmp_path, compression):
    for label in range(256):
        data = framed([bytes([label])] * 20)
        (tmp_path / f"class{label}").write_bytes(COMPRESS[compression](data))
    with few_descriptors(40):
        assert len(set(shuffled(tmp_path, buffer_records=10)[:512])) > 240


@pytest.mark.extras
@pytest.mark.parametrize(
    ("files", "compression"), [(1, None), (1, "gzip"), (40, None), (40, "gzip")]
)
def test_short_epochs_reach_every_part(tmp_path, files, compression):
    from tfrecord_lite.interop import torch as tfrt

    tfr.write(
        tmp_path / "a", ({"n": n} for n in range(4000)), shards=files, compression=compression
    )
    shuffle = tfr.Shuffle(0, buffer_records=20, readers=40)
    stream, seen = (
        tfrt.Stream(tmp_path, {"n": int}, batch_size=100, steps=8, shuffle=shuffle),
        set(),
    )
    for epoch in range(10):
        stream.set_epoch(epoch)
        seen.update(n for batch in stream for n in batch["n"].tolist())
    assert len(seen) > 3300  # Ten random fifths hold 3,570 on average.


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("byte", [2, 13], ids=["header", "payload"])
def test_damage_in_a_file_that_is_cut_is_reported_once(tmp_path, compression, byte):
    payloads = [b"%04d" % n for n in range(400)]
    offset = starts_of(payloads)[149]
    data = flipped(framed(payloads), (offset + byte) * 8)
    (tmp_path / "a").write_bytes(COMPRESS[compression](data))
    shuffle = tfr.Shuffle(0, buffer_records=5)
    parts = [salvage(tmp_path, shuffle=shuffle, shard=(rank, 3)) for rank in range(3)]
    assert [(e.index, e.offset) for _, errors in parts for e in errors] == [(149, offset)]
    assert sorted(p for part, _ in parts for p in part) == payloads[:149] + payloads[150:]
    with pytest.raises(tfr.CorruptRecordError, match="record 149"):
        tfr.count(tmp_path, shuffle=shuffle)


def test_many_sorted_files_of_large_records_start_at_random_records(tmp_path):
    payloads = [bytes([label]) * 17_000 for label in range(10)]
    for number in range(64):
        (tmp_path / f"part-{number}").write_bytes(framed(payloads))
    mixed = shuffled(tmp_path, buffer_records=4)
    assert sorted(mixed) == sorted(payloads * 64)
    assert len(set(mixed[:64])) >= 9


def in_two_members(data):
    return gzip.compress(data[: len(data) // 2], 1) + gzip.compress(data[len(data) // 2 :], 1)


@pytest.mark.parametrize("compress", [lambda data: gzip.compress(data, 1), in_two_members])
def test_large_gzip_files_end_together(tmp_path, compress):
    write_classes(tmp_path, [6000, 2000], 1, compress, lengths=(200, 800))
    assert min(path.stat().st_size for path in tmp_path.iterdir()) > 500_000
    assert worst_deviation(shuffled(tmp_path, buffer_records=1), [6000, 2000]) < 4


@settings(max_examples=settings().max_examples // 3)
@given(
    counts=st.lists(st.integers(0, 12), min_size=1, max_size=40),
    world=st.integers(1, 12),
    readers=st.none() | st.integers(1, 6),
)
def test_shards_partition_the_records(tmp_path_factory, counts, world, readers):
    folder = tmp_path_factory.mktemp("parts")
    everything = write_numbered(folder, counts)
    parts = [list(tfr.read_records(folder, shard=(rank, world))) for rank in range(world)]
    assert sorted(payload for part in parts for payload in part) == sorted(everything)
    options = {"readers": readers or 1024, "buffer_records": 5}
    parts = [shuffled(folder, 3, (rank, world), **options) for rank in range(world)]
    assert sorted(payload for part in parts for payload in part) == sorted(everything)


@pytest.mark.parametrize(("files", "world"), [(1, 4), (3, 4), (10, 8), (8, 4), (20, 32)])
def test_equal_files_give_nearly_equal_shards(tmp_path, files, world):
    write_numbered(tmp_path, [64] * files)
    counts = {tfr.count(tmp_path, shard=(rank, world)) for rank in range(world)}
    assert counts == {64 * files // world}


def test_a_rank_does_not_read_the_files_of_other_ranks(tmp_path):
    write_numbered(tmp_path, [5] * 4)
    (tmp_path / "part-00001").write_bytes(b"ruined")
    assert tfr.count(tmp_path, shard=(0, 2)) == 10


def origins(payloads):
    return b" ".join(payload.rstrip(b".") for payload in payloads).decode()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "2:0 0:5 0:2 1:1 2:3 2:2 1:0 0:3 0:4 2:1 0:0 0:1"),
        ({"epoch": 1, "buffer_records": 4}, "0:3 0:4 0:0 0:1 0:5 2:0 2:2 2:1 2:3 0:2 1:1 1:0"),
        ({"readers": 2, "buffer_bytes": 20}, "0:1 0:2 2:0 1:1 0:0 1:0 0:3 2:1 0:4 2:3 2:2 0:5"),
        ({"shard": (1, 2), "buffer_records": 3}, "0:5 0:2 1:0 0:0 2:1 2:2 2:3 0:1 0:4"),
    ],
)
def test_orders_never_change(tmp_path, options, expected):
    write_numbered(tmp_path, [6, 2, 4])
    assert origins(shuffled(tmp_path, 7, **options)) == expected


def test_seed_and_epoch_each_give_another_order(tmp_path):
    write_numbered(tmp_path, [20, 20])
    orders = {origins(shuffled(tmp_path, seed, epoch=e)) for seed in (-1, 0, 1) for e in (0, 1)}
    assert len(orders) == 6
    assert shuffled(tmp_path, np.int64(1)) == shuffled(tmp_path, 1)


@pytest.mark.parametrize("options", [{}, {"readers": 2, "buffer_bytes": 900}, {"shard": (1, 3)}])
def test_the_order_does_not_depend_on_blocks_or_folder(tmp_path, monkeypatch, options):
    (here := tmp_path / "run1").mkdir()
    write_numbered(here, [2500, 40, 900, 0, 300])
    expected = shuffled(here, **options)
    monkeypatch.setattr(shuffling, "_TOTAL_READ_AHEAD_BYTES", 333)
    for name in ("_TOTAL_BLOCK_BYTES", "_MIN_BLOCK_BYTES"):
        monkeypatch.setattr(lanes, name, 333)
    assert shuffled(shutil.move(here, tmp_path / "moved"), **options) == expected


def test_short_reads_give_the_same_order(tmp_path):
    everything = write_numbered(tmp_path, [300, 100])
    data = [path.read_bytes() for path in sorted(tmp_path.iterdir())]
    whole = shuffled([Pipe(part) for part in data], buffer_records=16)
    assert shuffled([Pipe(part, 7) for part in data], buffer_records=16) == whole
    assert sorted(whole) == sorted(everything)
    assert shuffled(Pipe(data[0], 7)) == shuffled(tmp_path / "part-00000")


def test_all_readers_agree_and_resume_by_skipping(tmp_path):
    tfr.write(tmp_path / "a", ({"n": n} for n in range(9000)), shards=5)
    options = {"shuffle": tfr.Shuffle(2), "shard": (1, 2)}
    rows = [row["n"] for row in tfr.read(tmp_path, {"n": int}, **options)]
    batches = list(tfr.read_batches(tmp_path, {"n": int}, batch_size=100, **options))
    assert np.concatenate([batch["n"] for batch in batches]).tolist() == rows != sorted(rows)
    assert tfr.count(tmp_path, **options) == len(rows) == 100 * len(batches)
    tail = islice(tfr.read_records(tmp_path, **options), 4000, None)
    assert [tfr.decode(payload, {"n": int})["n"] for payload in tail] == rows[4000:]


@pytest.mark.parametrize("options", [{"buffer_records": 50}, {"buffer_bytes": 200}])
def test_the_buffer_keeps_to_its_limits(options):
    data = framed(b"%04d" % number for number in range(2000))
    early = [int(payload) - at for at, payload in enumerate(shuffled(Pipe(data), **options))]
    assert 40 < max(early) < 50


def test_a_record_larger_than_the_buffer_passes():
    payloads = [b"a" * 100, b"", b"b" * 100, b"c"]
    assert sorted(shuffled(Pipe(framed(payloads)), buffer_bytes=10)) == sorted(payloads)


def test_thousands_of_files_need_few_descriptors(tmp_path):
    everything = write_numbered(tmp_path, [2] * 2000)
    with few_descriptors(20):
        assert sorted(shuffled(tmp_path, readers=16)) == sorted(everything)


def test_memory_does_not_grow_with_the_data(tmp_path):
    (tmp_path / "a").write_bytes(framed([bytes(50_000)] * 100))
    tracemalloc.start()
    try:
        records = tfr.count([tmp_path / "a"] * 100, shuffle=tfr.Shuffle(0, buffer_bytes=4 << 20))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert records == 10_000
    assert peak < 120 << 20


@pytest.fixture
def damaged(tmp_path):
    """Three files of 200 records. Record 150 of the second has a flipped bit."""
    everything = write_numbered(tmp_path, [200] * 3)
    offset, path = starts_of(everything[200:400])[150], tmp_path / "part-00001"
    path.write_bytes(flipped(path.read_bytes(), (offset + 13) * 8))
    return everything, (str(path), 150, offset)


def test_records_before_damage_are_delivered_first(tmp_path, damaged):
    everything, location = damaged
    delivered, error = until_error(tfr.read_records(tmp_path, shuffle=tfr.Shuffle(0)))
    assert (error.path, error.index, error.offset) == location
    assert set(everything[200:400]).intersection(delivered) == set(everything[200:350])


@pytest.mark.parametrize("shuffle", [None, tfr.Shuffle(0)])
@pytest.mark.parametrize("world", [1, 3, 4])
def test_skipped_damage_is_reported_once_over_all_ranks(tmp_path, damaged, shuffle, world):
    everything, location = damaged
    parts = [salvage(tmp_path, shuffle=shuffle, shard=(rank, world)) for rank in range(world)]
    assert [(e.path, e.index, e.offset) for _, errors in parts for e in errors] == [location]
    kept = everything[:350] + everything[351:]
    assert sorted(payload for part, _ in parts for payload in part) == sorted(kept)


def test_every_rank_that_reads_a_damaged_file_raises(tmp_path, damaged):
    for rank in range(4):
        with pytest.raises(tfr.CorruptRecordError, match="record 150"):
            tfr.count(tmp_path, shard=(rank, 4))


def test_a_truncated_gzip_file_gives_the_same_error_when_shuffled(tmp_path):
    write_numbered(tmp_path, [500, 500], "gzip")
    path = tmp_path / "part-00001"
    path.write_bytes(path.read_bytes()[:1500])
    expected, [error] = salvage(tmp_path)
    found, [again] = salvage(tmp_path, shuffle=tfr.Shuffle(0))
    assert (sorted(found), str(again)) == (sorted(expected), str(error))


@pytest.mark.parametrize("reader", [tfr.read, tfr.read_batches])
def test_a_decode_error_names_its_file_and_record(tmp_path, reader):
    tfr.write(tmp_path / "a", [{"n": 1}] * 300)
    tfr.write(tmp_path / "b", [{"n": 1}] * 41 + [{"m": 1}] + [{"n": 1}] * 50)
    _, error = until_error(reader(tmp_path, {"n": int}, shuffle=tfr.Shuffle(3)))
    assert (error.path, error.index, error.key) == (str(tmp_path / "b"), 41, "n")


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"shuffle": True}, TypeError, r"Shuffle\(seed=0\)"),
        ({"shard": 3}, TypeError, r"\(rank, world\)"),
        ({"shard": (2, 2)}, ValueError, "from 0 to 1"),
        ({"shard": (-1, 2)}, ValueError, "from 0 to 1"),
        ({"shard": (0, 0)}, ValueError, "world must be at least 1"),
        ({"shard": ("0", "2")}, TypeError, "rank must be an integer"),
    ],
)
def test_bad_options_are_refused_at_the_call(options, kind, words):
    with pytest.raises(kind, match=words):
        tfr.read(Pipe(b""), **options)


def test_shuffle_is_validated_and_pickles():
    shuffle = dataclasses.replace(tfr.Shuffle(1, readers=3), epoch=2)
    assert pickle.loads(pickle.dumps(shuffle)) == tfr.Shuffle(1, epoch=2, readers=3)
    with pytest.raises(TypeError, match="seed"):
        tfr.Shuffle(None)
    for name in ("buffer_records", "buffer_bytes", "readers"):
        with pytest.raises(ValueError, match=name):
            tfr.Shuffle(0, **{name: 0})
