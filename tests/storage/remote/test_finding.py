import gzip
import zipfile

import pytest

import tfrecord_lite as tfr
from tests.frames import frame
from tests.storage.remote.servers import DATA, RECORDS

pytestmark = pytest.mark.extras


def named(*names):
    """Files that each hold their own name as their one record."""
    return {name: frame(name.encode()) for name in names}


def found(source):
    return [payload.decode() for payload in tfr.read_records(source)]


def test_plain_compressed_and_empty_files(readable):
    readable.put({"a": DATA, "b": gzip.compress(DATA), "c": b""})
    sources = [f"{readable.url}/{name}" for name in "abc"]
    assert list(tfr.read_records(sources)) == RECORDS * 2
    report = tfr.verify(sources)
    assert (report.ok, report.files, report.records) == (True, 3, 400)


def test_folders_globs_and_shard_sets(readable):
    shards = ["d/x-00000-of-00002", "d/x-00001-of-00002"]
    readable.put(named(*shards, "d/.partial", "d/sub/y z", "d/.cache/y", "d/sub/deep/y"))
    readable.put({"d/_SUCCESS": b"", "d/x.idx": b"0 16\n" * 9, "d/info.json": b"{}"})
    for source in ("d", "d/"):
        with pytest.raises(ValueError, match="so does its subfolder 'sub'"):
            found(f"{readable.url}/{source}")
    for source in ("d/*", "d/x-*", "d/x@2", "[cd]/x-0000[01]-of-*"):
        assert found(f"{readable.url}/{source}") == shards
    assert found(f"{readable.url}/d/**/y*") == ["d/sub/deep/y", "d/sub/y z"]
    assert found(f"{readable.url}/d/*/y *") == ["d/sub/y z"]
    assert found(f"{readable.url}/d/**") == ["d/sub/deep/y", "d/sub/y z", *shards]


def test_records_under_a_companions_name_are_not_dropped(readable):
    readable.put(named("d/a", "d/b.txt"))
    assert found(f"{readable.url}/d") == ["d/a", "d/b.txt"]


def test_a_name_that_exists_is_not_a_pattern(writable):
    writable.put(named("run[2]/a", "run2/a", "b?c", "b1c"))
    assert found(f"{writable.url}/run[2]/*") == ["run[2]/a"]
    assert found(f"{writable.url}/b?c") == ["b?c"]
    assert found(f"{writable.url}/run?/a") == ["run2/a"]


def test_a_pattern_may_end_with_a_question_mark(writable):
    writable.put(named("b", "b1", "b2"))
    assert found(f"{writable.url}/b?") == ["b1", "b2"]


def test_a_name_may_end_with_a_question_mark(bucket):
    bucket.put(named("b?", "b1"))
    assert found(f"{bucket.url}/b?") == ["b?"]


def test_a_folder_without_record_files_is_searched_below(readable):
    readable.put(named("d/day=1/a", "d/day=2/deep/b", "d/_temporary/c") | {"d/_SUCCESS": b""})
    assert found(f"{readable.url}/d") == ["d/day=1/a", "d/day=2/deep/b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("d/y", "no such file"),
        ("d/x", 'use ".*/d/x-\\*"'),
        ("e/*", "no record file matches"),
        ("d/x@3", "x-00001-of-00003 is missing"),
        ("d", "x-00001-of-00003 is missing"),
    ],
)
def test_what_is_missing_is_an_error_at_the_call(readable, source, message):
    readable.put(named("d/x-00000-of-00003", "d/x-00002-of-00003"))
    with pytest.raises(FileNotFoundError, match=message):
        tfr.read(f"{readable.url}/{source}")


def test_each_call_sees_the_store_as_it_is_now(readable):
    readable.put(named("d/a"))
    assert tfr.count(f"{readable.url}/d/*") == 1
    readable.put({"d/a": DATA, "d/b": DATA})
    assert tfr.count(f"{readable.url}/d/a") == 200
    assert tfr.count(f"{readable.url}/d/*") == 400


def test_a_folder_that_cannot_be_listed_is_not_skipped(s3, bucket):
    bucket.put(named("a/x", "b/x"))
    s3.refuses = lambda request: request.args.get("prefix") == "b/"
    with pytest.raises(PermissionError, match=f"cannot list {s3.url}/b/"):
        tfr.count(f"{s3.url}/*/x")


def test_a_shard_set_needs_no_right_to_list(web):
    web.files.update(named("x-00000-of-00002", "x-00001-of-00002"))
    web.status_for = lambda request: (
        None if "-of-" in request.path and "?t=1" in request.path else 403
    )
    assert found(f"{web.url}/x@2?t=1") == list(web.files)


def test_a_signed_url_is_sent_unchanged(web):
    web.files["a"] = DATA
    signed = "/a?Signature=a%2Fb%3D%7E*[1]&Key=x/y"
    web.status_for = lambda call: None if (call.command, call.path) == ("GET", signed) else 403
    assert tfr.count(web.url + signed) == 200


def test_a_url_that_s3_signed(s3, bucket):
    bucket.put({"a b": DATA})
    assert list(tfr.read_records(s3.fs.sign(f"{s3.url}/a b"))) == RECORDS


def test_settings_for_one_call_come_with_fsspec_open(s3, web, monkeypatch):
    import fsspec

    web.files["a"] = DATA
    web.status_for = lambda request: None if request.headers["X-Key"] == "k" else 401
    source = fsspec.open(f"{web.url}/a", headers={"X-Key": "k"})
    # Whatever lost the settings would end up at the web server, which refuses it.
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.options | {"endpoint_url": web.url})
    output = fsspec.open(f"{s3.url}/x", "wb", **s3.options)
    assert tfr.write(output, tfr.read_records(source), shards=2)[1] == f"{s3.url}/x-00001-of-00002"
    assert tfr.count(fsspec.open_files(f"{s3.url}/x-*", **s3.options)) == 200


def test_archives_and_caches(web, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train/a.tfrecord", DATA)
        archive.writestr("train/README.txt", "words")
    web.files.update({"all.zip": (tmp_path / "all.zip").read_bytes(), "a": DATA})
    assert list(tfr.read_records(f"zip://train::{tmp_path / 'all.zip'}")) == RECORDS
    assert list(tfr.read_records(f"zip://*/*.tfrecord::{web.url}/all.zip")) == RECORDS
    web.has_ranges = False
    assert tfr.Dataset(f"simplecache::{web.url}/a").record(150) == RECORDS[150]
