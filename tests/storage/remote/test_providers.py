"""Google Cloud Storage, Azure and the Hugging Face Hub, with their real clients."""

import gzip
import itertools

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.storage.remote.servers import DATA, RECORDS, large_records
from tfrecord_lite.detection import LabelMap
from tfrecord_lite.storage.remote import providers

pytestmark = pytest.mark.extras

SHARDS = ["x-00000-of-00002", "x-00001-of-00002"]


@pytest.fixture(params=["gcs", "azure"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("marker", ["d/", "d", "d_$folder$", "d/sub_$folder$", "d/sub/"])
def test_a_folder_marker_is_not_an_empty_file(cloud, marker):
    cloud.put({marker: b"", "d/sub/a": DATA})
    for source in ("d", "d/", "d/**", "**", "*/*/*"):
        report = tfr.verify(f"{cloud.url}/{source}")
        assert (report.files, report.records) == (1, 200), source


def test_a_marked_folder_is_not_overwritten(cloud):
    cloud.put({"d/": b"", "d/a": DATA})
    with pytest.raises(IsADirectoryError):
        tfr.write(f"{cloud.url}/d", RECORDS)


def test_a_file_and_a_folder_of_one_name_are_both_found(cloud):
    cloud.put({"d/a": DATA, "d/a/b": DATA})
    assert tfr.count(f"{cloud.url}/d/**") == 400


@pytest.mark.parametrize("source", ["d/a", "d/*"])
def test_an_earlier_glob_does_not_hide_a_change(cloud, source):
    cloud.put({"d/a": DATA})
    dataset = tfr.Dataset(f"{cloud.url}/{source}")
    assert tfr.count(f"{cloud.url}/d/*") == 200
    cloud.put({"d/a": framed(RECORDS[::-1]), "d/new": DATA})
    with pytest.raises(OSError, match="changed after it was opened"):
        dataset.record(199)
    assert tfr.count(f"{cloud.url}/d/new") == 200
    cloud.put({"d/a": DATA * 2})
    assert tfr.count(f"{cloud.url}/d/a") == 400


def test_the_users_own_cached_listing_is_not_trusted(cloud):
    import fsspec

    cloud.put({"d/a": DATA})
    files = fsspec.open_files(f"{cloud.url}/d/*", skip_instance_cache=False)
    files[0].fs.ls(f"{cloud.url}/d")
    cloud.put({"d/a": DATA * 2})
    assert tfr.count(files) == 400
    files[0].fs.invalidate_cache()


def test_a_missing_bucket_is_named(cloud):
    with pytest.raises(FileNotFoundError, match=f"no bucket {cloud.url}2"):
        tfr.Writer(f"{cloud.url}2/a")


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("use", [tfr.count, tfr.Writer])
def test_bad_credentials_are_a_permission_error(cloud, use, status):
    cloud.intercept = lambda request: cloud.error(status, "AuthenticationFailed")
    with pytest.raises(PermissionError, match=f"(?s){cloud.url}/a.*Check the credentials"):
        use(f"{cloud.url}/a")


def test_gcs_refusing_prints_no_traceback(gcs, cli):
    gcs.intercept = lambda request: gcs.error(401, "who are you")
    assert "who are you" in cli("count", f"{gcs.url}/a", status=2).stderr


def test_gcs_reads_with_only_the_right_to_get(gcs):
    gcs.put(dict.fromkeys(SHARDS, DATA))
    gcs.permissions = {"get"}
    assert tfr.count(f"{gcs.url}/x@2") == 400
    assert tfr.Dataset(f"{gcs.url}/{SHARDS[0]}").record(7) == RECORDS[7]
    with pytest.raises(PermissionError, match="cannot list"):
        tfr.count(f"{gcs.url}/x-*")


def test_gcs_writes_one_file_with_only_the_right_to_create(gcs):
    gcs.permissions = {"create"}
    tfr.write(f"{gcs.url}/a", RECORDS)
    assert gcs.contents() == {"a": DATA}


def test_gcs_refuses_a_writer_at_once_without_the_right_to_create(gcs):
    gcs.permissions = {"get"}
    with pytest.raises(PermissionError, match="permission to create"):
        tfr.Writer(f"{gcs.url}/a")


def test_an_empty_gcs_bucket_is_not_missing(gcs):
    gcs.permissions.remove("get bucket")
    with pytest.raises(FileNotFoundError, match="no record files"):
        tfr.count(gcs.url)
    tfr.write(f"{gcs.url}/a", RECORDS)
    assert gcs.contents() == {"a": DATA}


@pytest.mark.parametrize("cache", ["", "simplecache::"])
@pytest.mark.parametrize("source", ["d/a", "d/*"])
def test_gcs_records_with_a_content_encoding(gcs, tmp_path, cache, source):
    import fsspec

    records, url = large_records(2), f"{cache}{gcs.url}/{source}"
    gcs.put({"d/a": gzip.compress(framed(records), 1)}, encoded=True)
    fsspec.get_filesystem_class("simplecache").clear_instance_cache()
    assert list(tfr.read_records(url)) == records
    assert tfr.Dataset(url, cache_dir=tmp_path).record(30) == records[30]


def test_other_gcs_files_with_a_content_encoding(gcs):
    label_map = b'item { id: 1 name: "cat" }'
    files = {"a.gz": gzip.compress(DATA), "map.pbtxt": label_map, "empty": b""}
    gcs.put({name: gzip.compress(data) for name, data in files.items()}, encoded=True)
    assert list(tfr.read_records(gcs.url)) == RECORDS
    assert dict(LabelMap.load(f"{gcs.url}/map.pbtxt")) == {1: "cat"}


@pytest.fixture
def _quick_polling(monkeypatch):
    monkeypatch.setattr(providers, "_COPY_POLL_SECONDS", 0)


@pytest.mark.usefixtures("_quick_polling")
def test_a_pending_azure_copy_is_waited_for(azure):
    azure.copy_statuses = lambda name: ["pending", "pending", "success"]
    tfr.write(f"{azure.url}/x", RECORDS, shards=2)
    assert azure.contents() == {name: framed(RECORDS[n::2]) for n, name in enumerate(SHARDS)}


@pytest.mark.usefixtures("_quick_polling")
@pytest.mark.parametrize("outcome", ["failed", "pending"])
def test_an_azure_copy_that_fails_or_stalls_is_undone(azure, monkeypatch, outcome):
    monkeypatch.setattr(providers, "_COPY_TIMEOUT_SECONDS", -1)
    before = dict.fromkeys(SHARDS, DATA)
    azure.put(before)
    azure.copy_statuses = lambda name: itertools.repeat(outcome) if name == SHARDS[1] else []
    with pytest.raises(OSError, match=f"cannot write {azure.url}/{SHARDS[1]}: Azure"):
        tfr.write(f"{azure.url}/x", RECORDS, shards=2)
    assert azure.contents() == before


def test_one_azure_file_is_uploaded_without_a_copy(azure):
    tfr.write(f"{azure.url}/a", RECORDS)
    assert [call.path for call in azure.requests if call.method == "PUT"] == ["/me/box/a"]


@pytest.mark.parametrize("form", ["glob", "shard set", "list"])
def test_the_hub_is_listed_only_once(hub, form):
    names = [f"d/x-{number:05}-of-00025" for number in range(25)]
    hub.put(dict.fromkeys(names, DATA))
    source = {"glob": f"{hub.url}/d/x-*", "shard set": f"{hub.url}/d/x@25"}.get(form)
    dataset = tfr.Dataset(source or [f"{hub.url}/{name}" for name in names])
    assert dataset.record(4999) == RECORDS[199]
    assert sum("/tree/" in call.path for call in hub.requests) <= 3


def test_one_record_from_the_hub_is_one_small_download(hub):
    records = large_records(6)
    hub.put({"a": framed(records)})
    dataset = tfr.Dataset(f"{hub.url}/a")
    hub.requests.clear()
    assert dataset.record(5) == records[5]
    assert [call.bytes_sent for call in hub.requests] == [0, 64 << 10]


def test_a_hub_mirror_that_only_answers_get(hub):
    hub.put({f"d/{name}": DATA for name in "abcde"})
    hub.intercept = lambda request: (405, b"", {}) if request.method == "POST" else None
    assert tfr.count(f"{hub.url}/d/a") == 200
    hub.requests.clear()
    dataset = tfr.Dataset(f"{hub.url}/d/*")
    assert len(dataset) == 1000
    assert sum("/tree/" in call.path for call in hub.requests) == 1
    hub.put({"d/a": framed(RECORDS[::-1])})
    with pytest.raises(OSError, match="changed after it was opened"):
        dataset.record(0)


def test_a_wrong_hub_token_is_a_permission_error(hub):
    hub.put({"a": DATA})
    with pytest.raises(PermissionError, match="403"):
        tfr.count(f"{hub.url}/a", storage_options={"token": "hf_another_made_up_token"})


@pytest.mark.parametrize("source", ["d/a#b", "d/*b"])
def test_an_azure_name_that_adlfs_would_cut_is_refused(azure, source):
    azure.put({"d/a": DATA, "d/a#b": framed(RECORDS[::-1])})
    with pytest.raises(OSError, match="Rename the blob"):
        next(iter(tfr.read_records(f"{azure.url}/{source}")))
