import gzip
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import tfrecord_lite as tfr
from tests.frames import framed

PAYLOADS = [b"record %d" % number for number in range(10)]


@pytest.mark.parametrize(
    ("name", "compression", "inflate"),
    [
        ("a", "auto", bytes),
        ("a.gz", "auto", gzip.decompress),
        ("a.ZLIB", "auto", zlib.decompress),
        ("a.gz", None, bytes),
        ("a", "GZIP", gzip.decompress),
    ],
)
@pytest.mark.parametrize("payloads", [PAYLOADS, []], ids=["ten", "none"])
def test_compression(tmp_path, name, compression, inflate, payloads):
    assert tfr.write(tmp_path / name, payloads, compression=compression) == [str(tmp_path / name)]
    assert inflate((tmp_path / name).read_bytes()) == framed(payloads)
    assert list(tfr.read_records(tmp_path / name)) == payloads
    assert os.listdir(tmp_path) == [name]


def test_a_gzip_file_holds_no_time_or_name(tmp_path):
    tfr.write(tmp_path / "a.gz", PAYLOADS)
    assert (tmp_path / "a.gz").read_bytes()[3:8] == bytes(5)


def test_shards_are_filled_round_robin_and_appear_together(tmp_path):
    with tfr.Writer(tmp_path / "a", shards=3) as writer:
        for payload in PAYLOADS:
            writer.write(payload)
        assert not list(tmp_path.glob("a*"))
    assert writer.paths == [f"{tmp_path / 'a'}-0000{n}-of-00003" for n in range(3)]
    assert [list(tfr.read_records(path)) for path in writer.paths] == [
        PAYLOADS[n::3] for n in range(3)
    ]


def test_shards_by_size(tmp_path):
    payloads = [*PAYLOADS[:5], bytes(100), b"last"]
    paths = tfr.write(tmp_path / "a", payloads, max_shard_bytes=48)
    assert [os.path.getsize(path) for path in paths] == [48, 48, 24, 116, 20]
    assert list(tfr.read_records(f"{tmp_path / 'a'}@5")) == payloads


def test_old_shards_with_another_total_are_refused_before_writing(tmp_path):
    old = tfr.write(tmp_path / "a", PAYLOADS, shards=2)
    with pytest.raises(FileExistsError, match="a-00000-of-00002"):
        tfr.Writer(tmp_path / "a", shards=3)
    assert tfr.write(tmp_path / "a", PAYLOADS[:4], shards=2) == old
    assert (tfr.count(tmp_path), len(os.listdir(tmp_path))) == (4, 2)


@pytest.mark.parametrize(
    ("old", "old_shards", "new", "new_shards"),
    [
        ("a.rec", None, "a.rec", 2),
        ("a.rec", 2, "a.rec", None),
        ("a-00000-of-00001.rec", None, "a.rec", None),
        ("a-00000-of-00001.rec", None, "a.rec", 1),
        ("a", 2, "a-00000-of-00003", None),
        ("a", None, "a.gz", None),
        ("a.gz", 2, "a", 2),
        ("a", None, "a.GZ", None),
        ("a.gzip", None, "a", None),
        ("a.ZLIB", 2, "a", 2),
        ("a.record", None, "a.tfrecord", None),
        ("a.tfrecords.gz", None, "a", None),
        ("a.record", 2, "a.tfrecord", 2),
        ("a.tfrec", None, "a.record", 2),
    ],
)
def test_leaving_a_dataset_in_its_folder_twice_is_refused(
    tmp_path, old, old_shards, new, new_shards
):
    tfr.write(tmp_path / old, PAYLOADS, shards=old_shards)
    with pytest.raises(FileExistsError, match="in its folder twice"):
        tfr.write(tmp_path / new, PAYLOADS, shards=new_shards)
    assert tfr.count(tmp_path) == 10


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_a_file_that_may_be_in_another_format_is_not_taken_for_a_copy(tmp_path, name):
    (tmp_path / name).write_text('{"x": 1}')
    tfr.write(tmp_path / "a.tfrecord", PAYLOADS)
    assert tfr.count(tmp_path / "a.tfrecord") == 10


@pytest.mark.filterwarnings("error")
def test_replacing_a_dataset_or_writing_another_does_not_warn(tmp_path):
    (tmp_path / "a").mkdir()
    for _ in range(2):
        tfr.write(tmp_path / "a", PAYLOADS, shards=2)
        for name in ("a.rec", "ab", "c-00000-of-00002", "c-00001-of-00002"):
            tfr.write(tmp_path / name, PAYLOADS)
    assert tfr.count(tmp_path) == 50


def test_a_refused_record_or_batch_leaves_the_writer_usable(tmp_path):
    with tfr.Writer(tmp_path / "a") as writer:
        writer.write({"x": 1})
        with pytest.raises(tfr.EncodeError, match="earlier one was int64"):
            writer.write({"new": "text", "x": 1.5})
        with pytest.raises(tfr.EncodeError, match="row 1"):
            writer.write_batch({"new": ["a", "b"], "x": [2, 2**70]})
        with pytest.raises(tfr.EncodeError, match="has 1 rows"):
            writer.write_batch({"x": np.arange(2), "y": [1]})
        writer.write({"new": 0.5, "x": 3})
    assert [record["x"] for record in tfr.read(tmp_path / "a", {"x": int})] == [1, 3]


def test_a_record_is_copied_when_it_is_written(tmp_path):
    array, buffer = np.zeros(3, np.float32), bytearray(3)
    with tfr.Writer(tmp_path / "a") as writer:
        writer.write({"x": array})
        writer.write(buffer)
        array[:], buffer[:] = 1, b"new"
    assert list(tfr.read_records(tmp_path / "a")) == [tfr.encode({"x": [0.0] * 3}), bytes(3)]


def test_a_file_can_be_rewritten_from_itself(tmp_path):
    tfr.write(tmp_path / "a", PAYLOADS)
    tfr.write(tmp_path / "a", map(bytes.upper, tfr.read_records(tmp_path / "a")))
    assert list(tfr.read_records(tmp_path / "a")) == [payload.upper() for payload in PAYLOADS]


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_appending_after_a_truncated_record_is_refused(tmp_path, name):
    path = tmp_path / name
    tfr.write(path, PAYLOADS)
    path.write_bytes(truncated := path.read_bytes()[:-3])
    with pytest.raises(tfr.TruncatedRecordError, match="Nothing was appended"):
        tfr.write(path, PAYLOADS, append=True)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (truncated, [name])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.zlib", {"append": True}), ("a", {"append": True, "shards": 2}), ("a", {"shards": 0})],
)
def test_impossible_options(tmp_path, name, options):
    with pytest.raises(ValueError, match=r"zlib|shards"):
        tfr.Writer(tmp_path / name, **options)


@pytest.mark.parametrize("shards", [2.5, True, "2"])
def test_the_number_of_shards_is_an_integer(tmp_path, shards):
    with pytest.raises(TypeError, match="shards must be an integer"):
        tfr.Writer(tmp_path / "a", shards=shards)


class Writers(RuleBasedStateMachine):
    """Writers come and go on two paths. Each file is always just what was last published."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.published = {}
        self.open = []

    def path(self, name):
        return Path(self.folder.name, name)

    @precondition(lambda self: len(self.open) < 3)
    @rule(name=st.sampled_from(["a", "b.gz"]), append=st.booleans())
    def start(self, name, append):
        self.open.append((tfr.Writer(self.path(name), append=append), name, append, []))

    @precondition(lambda self: self.open)
    @rule(which=st.integers(0, 2), numbers=st.lists(st.integers(-9, 9)), as_batch=st.booleans())
    def write(self, which, numbers, as_batch):
        writer, _, _, written = self.open[which % len(self.open)]
        if as_batch:
            writer.write_batch({"n": np.array(numbers, np.int64)})
        for number in [] if as_batch else numbers:
            writer.write({"n": number})
        written += numbers

    @precondition(lambda self: self.open)
    @rule(which=st.integers(0, 2))
    def refuse(self, which):
        with pytest.raises(tfr.EncodeError):
            self.open[which % len(self.open)][0].write_batch({"n": [1, 2**64]})

    @precondition(lambda self: self.open)
    @rule(which=st.integers(0, 2))
    def close(self, which):
        writer, name, append, written = self.open.pop(which % len(self.open))
        writer.close()
        self.published[name] = self.published.get(name, []) * append + written
        with pytest.raises(ValueError, match="closed"):
            writer.write({"n": 1})

    @precondition(lambda self: self.open)
    @rule(which=st.integers(0, 2))
    def fail(self, which):
        with pytest.raises(KeyError), self.open.pop(which % len(self.open))[0]:
            raise KeyError

    @invariant()
    def files_are_as_published(self):
        names = os.listdir(self.folder.name)
        assert {name for name in names if name[0] != "."} == set(self.published)
        assert len(names) == len(self.published) + len(self.open)
        for name, numbers in self.published.items():
            assert [record["n"] for record in tfr.read(self.path(name), {"n": int})] == numbers

    def teardown(self):
        while self.open:
            self.fail(0)
        self.folder.cleanup()


TestWriters = Writers.TestCase
TestWriters.settings = settings(max_examples=settings().max_examples // 5, stateful_step_count=20)


def test_a_name_like_a_shard_set_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Remove @4"):
        tfr.write(tmp_path / "train@4", [b""])


@pytest.mark.filterwarnings("ignore:A Writer was never closed")
@pytest.mark.parametrize("shards", [None, 1, 2])
def test_an_old_file_does_not_pass_for_that_of_a_writer_that_was_never_closed(tmp_path, shards):
    paths = tfr.write(tmp_path / "a", PAYLOADS, shards=shards)
    tfr.Writer(tmp_path / "a", shards=shards).write(b"new")
    with pytest.raises(tfr.CorruptRecordError, match="unfinished"):
        tfr.count(paths)
    abandoned = tfr.Writer(tmp_path / "a", shards=shards)
    tfr.write(tmp_path / "a", [b"new"], shards=shards)
    del abandoned
    assert list(tfr.read_records(paths)) == [b"new"]
