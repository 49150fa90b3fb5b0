import gzip
import tempfile

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.storage.remote.servers import DATA, RECORDS

pytestmark = pytest.mark.extras

SHARDS = [f"x-0000{number}-of-00003" for number in range(3)]


@pytest.fixture(autouse=True)
def staging(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield tmp_path
    assert not list(tmp_path.iterdir())


def test_a_file_appears_only_on_closing(writable, staging):
    with tfr.Writer(f"{writable.url}/new/a.gz") as writer:
        for record in RECORDS:
            writer.write(record)
        assert writable.contents() == {}
        assert [path.stat().st_mode & 0o077 for path in staging.iterdir()] == [0]
    assert writer.paths == [f"{writable.url}/new/a.gz"]
    contents = writable.contents()
    assert list(contents) == ["new/a.gz"]
    assert gzip.decompress(contents["new/a.gz"]) == DATA


def test_shards_replace_their_own_set_and_refuse_another(writable):
    writable.put({SHARDS[1]: b"old"})
    paths = tfr.write(f"{writable.url}/x", RECORDS, shards=3)
    assert paths == [f"{writable.url}/{name}" for name in SHARDS]
    assert writable.contents() == {name: framed(RECORDS[n::3]) for n, name in enumerate(SHARDS)}
    with pytest.raises(FileExistsError, match="old shards"):
        tfr.Writer(f"{writable.url}/x", shards=2)


def test_shards_by_size_under_a_name_that_looks_like_a_pattern(writable):
    tfr.write(f"{writable.url}/run[1]/x", RECORDS, max_shard_bytes=len(DATA) // 2)
    assert sorted(writable.contents()) == ["run[1]/x-00000-of-00002", "run[1]/x-00001-of-00002"]


def test_an_exception_discards_the_output(writable):
    writable.put({"a": b"old"})
    with pytest.raises(tfr.EncodeError):
        tfr.write(f"{writable.url}/a", [{"n": 1}, {"n": 2**70}])
    assert writable.contents() == {"a": b"old"}


def test_a_dataset_is_not_left_beside_the_new_one(writable):
    writable.put({"d/x": DATA})
    with pytest.raises(FileExistsError, match="twice"):
        tfr.write(f"{writable.url}/d/x", RECORDS, shards=3)


@pytest.mark.parametrize("shards", [None, 3])
def test_a_refused_upload_leaves_the_earlier_objects(s3, bucket, shards):
    before = {SHARDS[0] if shards else "x": b"old"}
    bucket.put(before)
    s3.refuses = lambda call: call.method == "PUT" and (SHARDS[2] in call.path or not shards)
    with pytest.raises(PermissionError, match=f"cannot write {s3.url}/x"):
        tfr.write(f"{s3.url}/x", RECORDS, shards=shards)
    assert bucket.contents() == before


def test_a_failure_among_the_renames_is_undone(s3, bucket):
    before = {SHARDS[0]: b"old 0", SHARDS[2]: b"old 2"}
    bucket.put(before)
    s3.refuses = lambda call: (
        call.path.endswith(SHARDS[2]) and "partial" in call.headers.get("x-amz-copy-source", "")
    )
    with pytest.raises(PermissionError, match=SHARDS[2]):
        tfr.write(f"{s3.url}/x", RECORDS, shards=3)
    assert bucket.contents() == before


def test_old_shards_that_cannot_be_put_back_are_kept(s3, bucket):
    bucket.put({SHARDS[0]: b"old"})
    s3.refuses = lambda call: (
        call.method == "PUT"
        and (
            call.path.endswith(SHARDS[2]) or "earlier" in call.headers.get("x-amz-copy-source", "")
        )
    )
    with pytest.raises(OSError, match="could not be undone"):
        tfr.write(f"{s3.url}/x", RECORDS, shards=3)
    kept = [data for name, data in bucket.contents().items() if name.endswith(".earlier")]
    assert kept == [b"old"]


@pytest.mark.parametrize("is_noticed", [True, False])
def test_half_an_upload_is_never_published(memory, monkeypatch, is_noticed):
    from fsspec.implementations.memory import MemoryFileSystem

    def put_half(filesystem, partial, path):
        filesystem.pipe_file(path, DATA[: len(DATA) // 2])
        if is_noticed:
            raise BrokenPipeError("the connection broke")

    memory.put({"a": b"old"})
    monkeypatch.setattr(MemoryFileSystem, "put_file", put_half)
    with pytest.raises(OSError, match="cannot write") as caught:
        tfr.write(f"{memory.url}/a", RECORDS)
    assert not isinstance(caught.value, BrokenPipeError)
    assert memory.contents() == {"a": b"old"}


def test_the_right_to_upload_is_enough_for_one_file(s3, bucket):
    s3.refuses = lambda request: request.method in ("GET", "HEAD")
    tfr.write(f"{s3.url}/a", RECORDS)
    s3.refuses = lambda request: False
    assert bucket.contents() == {"a": DATA}


def test_what_cannot_work_is_refused_before_any_record(s3, bucket, web):
    bucket.put({"folder/a": DATA})
    with pytest.raises(FileNotFoundError, match="no bucket s3://absent"):
        tfr.Writer("s3://absent/a")
    with pytest.raises(IsADirectoryError):
        tfr.Writer(f"{s3.url}/folder")
    with pytest.raises(ValueError, match="only a local file"):
        tfr.Writer(f"{s3.url}/folder/a", append=True)
    with pytest.raises(ValueError, match="read-only"):
        tfr.Writer(f"{web.url}/a")
    s3.refuses = lambda request: True
    with pytest.raises(PermissionError, match="Check the credentials"):
        tfr.Writer(f"{s3.url}/a")
