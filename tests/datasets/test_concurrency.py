"""Streaming readers with threads, after a fork, and on files that change during a pass."""

import gzip
import io
import multiprocessing
import os
import threading
from itertools import chain, islice

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.marks import needs_changing_open_files, needs_fork
from tfrecord_lite import _threads
from tfrecord_lite.framing.diagnosis import Diagnosis

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

SCHEMA = {"n": int}
RECORDS = 1500
READERS = {
    "read_records": lambda source, **options: (
        tfr.decode(payload, SCHEMA)["n"] for payload in tfr.read_records(source, **options)
    ),
    "read": lambda source, **options: (row["n"] for row in tfr.read(source, SCHEMA, **options)),
    "read_batches": lambda source, **options: chain.from_iterable(
        batch["n"].tolist() for batch in tfr.read_batches(source, SCHEMA, batch_size=50, **options)
    ),
}
each_reader = pytest.mark.parametrize("reader", READERS.values(), ids=READERS)


def rows(numbers, size=0):
    return [{"n": n, "filler": bytes(size)} for n in numbers]


def data(numbers, size=0):
    return framed(map(tfr.encode, rows(numbers, size)))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Two shards of 24 MB each, so that a reader is still busy long after its first records."""
    folder = tmp_path_factory.mktemp("large")
    for name in ("plain", "compressed.gz"):
        tfr.write(folder / name, rows(range(RECORDS), 32_000), shards=2)
    return folder


@pytest.fixture
def two_cores(monkeypatch):
    """No thread is started on a machine with one core."""
    monkeypatch.setattr(_threads, "usable_cores", lambda: 2)


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join()
    assert child.exitcode == 0


@each_reader
def test_threads_end_with_their_iterator(large, two_cores, reader):
    before = set(threading.enumerate())
    numbers = reader(large / "compressed.gz@2")
    assert len(list(islice(numbers, 500))) == 500
    assert set(threading.enumerate()) - before
    del numbers
    assert not set(threading.enumerate()) - before


@needs_fork
@each_reader
@pytest.mark.parametrize("name", ["plain@2", "compressed.gz@2"])
@pytest.mark.parametrize(
    "shuffle", [None, tfr.Shuffle(0, buffer_records=8, readers=4)], ids=["", "shuffle"]
)
def test_a_forked_child_takes_nothing_from_its_parent(large, two_cores, reader, name, shuffle):
    expected = list(reader(large / name, shuffle=shuffle))
    assert sorted(expected) == list(range(RECORDS))
    numbers = reader(large / name, shuffle=shuffle)
    assert list(islice(numbers, 300)) == expected[:300]

    def finish():
        assert list(numbers) == expected[300:]

    in_child(finish)
    finish()


@needs_fork
@each_reader
def test_a_forked_child_cannot_take_records_from_an_open_stream(large, reader):
    with open(large / "plain-00000-of-00002", "rb") as stream:
        numbers = reader(stream)
        next(numbers)

        def fail():
            with pytest.raises(OSError, match="start reading after the fork"):
                list(numbers)

        in_child(fail)
        assert list(numbers) == list(range(2, RECORDS, 2))


@needs_fork
def test_a_forked_child_has_its_own_copy_of_a_stream_in_memory():
    numbers = READERS["read"](io.BytesIO(data(range(200), 5000)))
    next(numbers)

    def finish():
        assert list(numbers) == list(range(1, 200))

    in_child(finish)
    finish()


@needs_fork
def test_a_forked_child_does_not_guess_its_position_in_files_that_grew(tmp_path):
    for name in "ab":
        tfr.write(tmp_path / f"{name}.gz", rows(range(100)))
    numbers = READERS["read"](tmp_path)
    assert list(islice(numbers, 101))[-2:] == [99, 0]
    tfr.write(tmp_path / "a.gz", rows(range(100)), append=True)

    def fail():
        with pytest.raises(OSError, match=r"a\.gz has grown"):
            list(numbers)

    in_child(fail)
    assert list(numbers) == list(range(1, 100))


def replace(path, content):
    path.with_name(".new").write_bytes(content)
    os.replace(path.with_name(".new"), path)


def replace_keeping_the_time(path):
    status = path.stat()
    replace(path, data(reversed(range(100)), 100))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "replaced": lambda path: replace(path, data(reversed(range(100)), 100)),
    "replaced, with one record changed": lambda path: replace(
        path, data([*range(50), 0, *range(51, 100)], 100)
    ),
    "replaced, with the same time": replace_keeping_the_time,
    "rewritten in place": lambda path: path.write_bytes(data(reversed(range(100)), 100)),
    "rewritten in place, longer": lambda path: path.write_bytes(data(range(1, 120), 100)),
    "cut between records": lambda path: os.truncate(path, len(data(range(50), 100))),
    "emptied": lambda path: os.truncate(path, 0),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("changed", ["a", "b"], ids=["open", "not yet open"])
def test_a_file_that_changes_during_a_pass_is_an_error(tmp_path, change, changed):
    for name in "ab":
        (tmp_path / name).write_bytes(data(range(100), 100))
        os.utime(tmp_path / name, (1, 1))
    numbers = READERS["read"](tmp_path, on_corrupt="skip")
    next(numbers)
    change(tmp_path / changed)
    with pytest.raises(OSError, match=f"{changed} was (replaced|shortened) while"):
        list(numbers)


@pytest.mark.parametrize("reader", [tfr.read_records, tfr.read, tfr.read_batches])
@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize("shuffle", [None, tfr.Shuffle(0)], ids=["", "shuffle"])
def test_shards_replaced_after_the_call_are_an_error(tmp_path, reader, name, shuffle):
    tfr.write(tmp_path / name, rows(range(400)), shards=4)
    items = reader(tmp_path, shuffle=shuffle)
    tfr.write(tmp_path / name, rows(reversed(range(400))), shards=4)
    with pytest.raises(OSError, match="replaced"):
        list(items)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_file_may_grow_or_be_touched_during_a_pass(tmp_path, compress):
    for name in "abc":
        (tmp_path / name).write_bytes(compress(data(range(100))))
    numbers = READERS["read"](tmp_path)
    next(numbers)
    os.utime(tmp_path / "a", (1, 1))
    os.utime(tmp_path / "b", (1, 1))
    tfr.write(tmp_path / "c", rows(range(100, 110)), append=True)
    assert list(numbers) == [*range(1, 100), *range(100), *range(110)]


@needs_changing_open_files
def test_an_open_file_may_grow_and_then_be_deleted(tmp_path):
    tfr.write(tmp_path / "a", rows(range(100), 5000))
    numbers = READERS["read"](tmp_path)
    next(numbers)
    tfr.write(tmp_path / "a", rows(range(100, 110), 5000), append=True)
    assert list(islice(numbers, 50)) == list(range(1, 51))
    os.remove(tmp_path / "a")
    assert list(numbers) == list(range(51, 110))


@pytest.mark.parametrize("size", [100, 200_000])
def test_a_record_that_is_completed_during_a_pass_is_read(tmp_path, size):
    content = data(range(3)) + data(range(3, 6), size)
    cut = len(data(range(3))) + 50
    (tmp_path / "a").write_bytes(content[:cut])
    numbers = READERS["read"](tmp_path)
    assert next(numbers) == 0
    with open(tmp_path / "a", "ab") as file:
        file.write(content[cut:])
    assert list(numbers) == [1, 2, 3, 4, 5]


def test_a_record_that_is_completed_just_too_late_is_cut_and_not_damaged(tmp_path, monkeypatch):
    content = data(range(6), 100)
    cut = len(content) // 2 + 50
    (tmp_path / "a").write_bytes(content[:cut])
    fault_at = Diagnosis.fault_at

    def complete_first(*arguments):
        with open(tmp_path / "a", "ab") as file:
            file.write(content[cut:])
        return fault_at(*arguments)

    monkeypatch.setattr(Diagnosis, "fault_at", complete_first)
    with pytest.raises(tfr.TruncatedRecordError, match="record 3"):
        list(tfr.read(tmp_path))


@needs_fork
def test_large_records_are_read_ahead_in_order(tmp_path, two_cores):
    content = bytearray(data(range(250), 90_000))
    content[-100] ^= 1
    (tmp_path / "a").write_bytes(content)
    before = set(threading.enumerate())
    numbers = READERS["read"](tmp_path)
    assert list(islice(numbers, 20)) == list(range(20))
    assert set(threading.enumerate()) - before

    def finish():
        assert list(islice(numbers, 229)) == list(range(20, 249))
        with pytest.raises(tfr.CorruptRecordError, match="record 249"):
            next(numbers)

    in_child(finish)
    finish()


def test_an_append_that_has_set_the_time_but_not_yet_the_size_is_no_edit(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(framed([b"first"]))
    records = tfr.read_records(path)
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))
    with path.open("ab", buffering=0) as file:
        rest_of_append = threading.Timer(0.05, file.write, [framed([b"second"])])
        rest_of_append.start()
        try:
            assert next(records) == b"first"
        finally:
            rest_of_append.join()
