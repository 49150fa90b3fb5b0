import gzip
import io
import os
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.frames import flipped, framed, salvage
from tests.storage.remote.guard import sitecustomize
from tests.storage.remote.servers import (
    DATA,
    FRAME,
    RECORDS,
    Folder,
    Web,
    loopback_only,
    running,
    s3_server,
)
from tfrecord_lite.interop import dask as tfrd
from tfrecord_lite.storage.shards import MARKER_TEXT, marker_for

pytestmark = pytest.mark.extras

SCHEMA = {"n": int, "name": str}
ROWS = [{"n": number, "name": f"é{number}"} for number in range(300)]


@pytest.fixture(autouse=True, scope="module")
def _loopback_only():
    with loopback_only():
        yield


@pytest.fixture(autouse=True)
def _in_this_process():
    import dask

    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture
def rows(tmp_path):
    (path,) = tfr.write(tmp_path / "rows", ROWS, SCHEMA)
    return path


def bag_of(items, partitions):
    import dask.bag

    return dask.bag.from_sequence(items, npartitions=partitions)


def summaries(errors):
    return [(type(error), str(error), error.index, error.offset, error.length) for error in errors]


def test_large_plain_files_are_split_and_others_are_not(tmp_path):
    for name, data in {"a": DATA, "b": gzip.compress(DATA, 0), "c": b""}.items():
        (tmp_path / name).write_bytes(data)
    bag = tfrd.read_records(tmp_path, blocksize="5 kB")
    assert bag.map_partitions(lambda part: [len(part)]).compute() == [50, 50, 50, 50, 200, 0]
    assert bag.compute() == RECORDS * 2
    assert bag.map(lambda a, b: a == b, bag).sum().compute() == 400
    assert tfrd.read_records(tmp_path, blocksize=None).npartitions == 3


payloads = st.recursive(
    st.binary(max_size=40), lambda inner: st.lists(inner, max_size=4).map(framed)
)


@settings(max_examples=120)
@given(
    st.lists(payloads, min_size=1, max_size=12),
    st.integers(13, 200),
    st.lists(st.floats(0, 1, exclude_max=True), max_size=3),
    st.integers(0, 20),
)
def test_byte_ranges_give_what_one_scan_gives(tmp_path, records, blocksize, flips, cut):
    """Payloads contain frames. Bits are flipped, and the file is truncated, anywhere."""
    data, path = framed(records), tmp_path / "a"
    for fraction in flips:
        data = flipped(data, int(fraction * 8 * len(data)))
    path.write_bytes(data[: len(data) - cut] if flips else data)
    expected = tfr.verify(path)
    report = tfrd.verify(path, blocksize=blocksize)
    assert (report.files, report.records) == (1, expected.records)
    assert summaries(report.errors) == summaries(expected.errors)
    if not flips:
        assert tfrd.read_records(path, blocksize=blocksize).compute() == records
    elif expected.records:
        survivors, errors = salvage(path)
        reported = []
        assert (
            tfrd.read_records(path, blocksize=blocksize, on_corrupt=reported.append).compute()
            == survivors
        )
        assert sorted(summaries(reported), key=lambda error: error[3]) == summaries(errors)


def test_errors_keep_their_index_and_offset(tmp_path, rows):
    (tmp_path / "a").write_bytes(flipped(DATA, 8 * (170 * FRAME + 20)))
    with pytest.raises(tfr.CorruptRecordError) as damage:
        tfrd.read_records(tmp_path / "a", blocksize=3000).compute()
    assert (damage.value.index, damage.value.offset) == (170, 170 * FRAME)

    (tmp_path / "b").write_bytes(DATA + framed([bytes(500)]) + DATA)
    options = {"max_record_bytes": 499}
    report = tfrd.verify(tmp_path / "b", blocksize=3000, **options)
    assert summaries(report.errors) == summaries(tfr.verify(tmp_path / "b", **options).errors)
    assert (report.records, report.errors[0].index) == (200, 200)

    tfr.write(rows, [{"name": "no number"}], append=True)
    with pytest.raises(tfr.DecodeError) as mismatch:
        tfrd.read(rows, SCHEMA, blocksize=3000).compute()
    assert (mismatch.value.path, mismatch.value.index, mismatch.value.key) == (rows, 300, "n")


def test_a_bag_is_written_as_one_shard_per_partition(tmp_path, rows):
    bag = tfrd.read(rows, SCHEMA, blocksize=4000)
    paths = tfrd.write(tmp_path / "out.gz", bag.filter(lambda row: row["n"] < 50), SCHEMA)
    assert len(paths) == bag.npartitions > 2
    assert sorted(map(str, tmp_path.iterdir())) == [*paths, rows]
    assert list(tfr.read(paths, SCHEMA, compression="gzip")) == ROWS[:50]


def test_a_failed_partition_publishes_nothing(tmp_path):
    paths = tfrd.write(tmp_path / "x", bag_of(RECORDS, 4))
    with pytest.raises(tfr.EncodeError):
        tfrd.write(tmp_path / "x", bag_of([b"1", b"2", {"n": 2**70}, b"4"], 4))
    with pytest.raises(FileExistsError, match="old shards"):
        tfrd.write(tmp_path / "x", bag_of(RECORDS, 2))
    assert sorted(map(str, tmp_path.iterdir())) == paths
    assert list(tfr.read_records(tmp_path)) == RECORDS


@pytest.mark.parametrize(("other", "kind"), [(0.5, "float"), ("a", "bytes")])
def test_a_key_has_one_kind_in_all_partitions(tmp_path, other, kind):
    records = [{"x": 1}, {"x": None}, {"x": other}]
    with pytest.raises(tfr.EncodeError, match=f"'x': partition 2 gives {kind}.* 0 gives int64"):
        tfrd.write(tmp_path / "x", bag_of(records, 3))
    assert os.listdir(tmp_path) == []
    paths = tfrd.write(tmp_path / "x", bag_of([*records[:2], {"x": 2}], 3))
    assert [row["x"] for row in tfr.read(paths, {"x": int | None})] == [1, None, 2]


@pytest.mark.parametrize("dtypes", [("int64", "float64"), ("timedelta64[s]", "timedelta64[ms]")])
@pytest.mark.filterwarnings("ignore:The key 'x' holds durations")
def test_a_column_has_one_type_in_all_partitions(tmp_path, dtypes):
    import dask.dataframe
    import pandas

    parts = [pandas.DataFrame({"x": [1]}).astype(dtype) for dtype in dtypes]
    frame = dask.dataframe.from_map(lambda n: parts[n], [0, 1], enforce_metadata=False)
    with pytest.raises(tfr.EncodeError, match=r"'x': partition 1 gives .* astype"):
        tfrd.write(tmp_path / "x", frame)
    assert os.listdir(tmp_path) == []
    assert tfr.count(tfrd.write(tmp_path / "x", frame.astype(dtypes[1]))) == 2


def test_a_partition_without_values_has_no_kind(tmp_path):
    import dask.dataframe
    import pandas

    parts = [pandas.DataFrame({"x": [1]}), pandas.DataFrame({"x": [float("nan")]})]
    frame = dask.dataframe.from_map(lambda n: parts[n], [0, 1], enforce_metadata=False)
    paths = tfrd.write(tmp_path / "x", frame)
    assert [row["x"] for row in tfr.read(paths, {"x": int | None})] == [1, None]


def test_dataframes_keep_their_types_in_every_partition(tmp_path):
    schema = {"n": int | None, "blob": bytes, "scores": list[float]}
    records = [
        {"n": 2**60 + n, "blob": b"\xff%d" % n, "scores": [0.5] * (n % 3)} for n in range(90)
    ]
    del records[80]["n"]
    tfr.write(tmp_path / "a", records, schema)
    frame = tfrd.read_dataframe(tmp_path / "a", schema, blocksize=2000)
    assert frame.npartitions > 2
    assert frame["n"].max().compute() == 2**60 + 89
    paths = tfrd.write(tmp_path / "b", frame[frame["blob"] != b"\xff3"])
    del records[3]
    written = [{**row, "scores": row["scores"].tolist()} for row in tfr.read(paths, schema)]
    assert written == [{"n": None} | record for record in records]
    assert set(next(tfr.read(paths))) == set(schema)


def test_mistakes_are_refused_at_the_call(tmp_path, rows):
    with pytest.raises(FileNotFoundError):
        tfrd.read(tmp_path / "absent")
    with pytest.raises(ValueError, match="cannot share the stream"):
        tfrd.read(io.BytesIO(DATA))
    with pytest.raises(ValueError, match="blocksize must be positive"):
        tfrd.read(rows, blocksize=0)
    with pytest.raises(TypeError, match="unexpected keyword argument 'shard'"):
        tfrd.read(rows, shard=(0, 2))
    with pytest.raises(TypeError, match="infer_schema"):
        tfrd.read_dataframe(rows, None)
    with pytest.raises(TypeError, match="Bag or DataFrame"):
        tfrd.write(tmp_path / "x", ROWS)


@pytest.mark.parametrize(("has_ranges", "partitions"), [(True, 4), (False, 1)])
def test_a_url_is_split_if_its_server_can(has_ranges, partitions):
    with running(Web()) as web:
        web.has_ranges, web.files["a"] = has_ranges, DATA
        bag = tfrd.read_records(f"{web.url}/a", blocksize=5000)
        assert (bag.npartitions, bag.compute()) == (partitions, RECORDS)


def test_a_missing_output_folder_is_created(tmp_path):
    tfrd.write(tmp_path / "new" / "x", bag_of(RECORDS, 2))
    assert list(tfr.read_records(tmp_path / "new")) == RECORDS


@pytest.mark.parametrize("shards_present", [1, 2])
def test_an_unfinished_write_is_reported_and_can_be_written_again(tmp_path, shards_present):
    paths = tfrd.write(tmp_path / "x", bag_of(RECORDS, 2))
    Path(marker_for(paths[0])).write_bytes(MARKER_TEXT)
    for path in paths[shards_present:]:
        os.remove(path)
    report = tfrd.verify(tmp_path)
    assert report.errors
    assert summaries(report.errors) == summaries(tfr.verify(tmp_path).errors)
    tfrd.write(tmp_path / "x", bag_of(RECORDS, 2))
    assert tfrd.verify(tmp_path).ok


@pytest.fixture(scope="module")
def client(_loopback_only):
    import dask
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": None}
    on_loopback = {"host": "127.0.0.1", "dashboard_address": None}
    # Without a dashboard the scheduler still serves its status, by default on every interface.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.nanny.environ.AWS_EC2_METADATA_DISABLED": "true"}),
        LocalCluster(**settings, **on_loopback, scheduler_kwargs=scheduler) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def _on_the_cluster(client, _in_this_process):
    import dask

    # A restarted worker gets a pickled copy of the config, so the client must not be in it.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield


def test_the_workers_are_kept_on_loopback(client, tmp_path):
    variable = sitecustomize.LOG

    def is_refused():
        with pytest.MonkeyPatch.context() as patch:
            assert variable in os.environ
            patch.setenv(variable, str(tmp_path / "refused"))
            with pytest.raises(ConnectionRefusedError):
                # Only an audit event: nothing is sent.
                sys.audit("socket.connect", None, ("host.invalid", 443))
        return "sitecustomize" in sys.modules

    assert list(client.run(is_refused).values()) == [True, True]


@pytest.mark.usefixtures("_on_the_cluster")
def test_a_worker_killed_midway_leaves_each_record_once(tmp_path, rows):
    def die_once(marker, records):
        """Records go to the writer one by one, so it has started its file by then."""
        for record in records:
            if record["n"] == 160 and not marker.exists():
                marker.write_text(" ".join(os.listdir(marker.parent / "out")))
                os._exit(1)
            yield record

    (tmp_path / "out").mkdir()
    bag = tfrd.read(rows, SCHEMA, blocksize=2000).map_partitions(
        partial(die_once, tmp_path / "died")
    )
    paths = tfrd.write(tmp_path / "out" / "x", bag, SCHEMA)
    at_death = (tmp_path / "died").read_text().split()
    assert any(name.startswith("..") for name in at_death), "no file was being written"
    assert all(name.startswith(".") for name in at_death)
    assert sorted(map(str, (tmp_path / "out").iterdir())) == paths
    assert list(tfr.read(paths, SCHEMA)) == ROWS


@pytest.mark.usefixtures("_on_the_cluster")
def test_from_bucket_to_bucket_with_the_callers_credentials(monkeypatch):
    with s3_server() as s3:
        s3.start_test(monkeypatch)
        bucket = Folder(s3.url, s3.fs)
        bucket.put({"a": flipped(DATA, 8 * (170 * FRAME + 20))})
        report = tfrd.verify(f"{s3.url}/a", blocksize=7000)
        assert summaries(report.errors) == summaries(tfr.verify(f"{s3.url}/a").errors)
        bag = tfrd.read_records(f"{s3.url}/a", blocksize=7000, on_corrupt=lambda error: None)
        options = {"key": "another-made-up-key"}
        paths = tfrd.write(f"{s3.url}/out/x", bag, storage_options=options)
        uploads = [call for call in s3.requests if call.method == "PUT" and "/out/" in call.path]
        assert {options["key"] in call.headers["Authorization"] for call in uploads} == {True}
        assert [f"{s3.url}/{name}" for name in sorted(bucket.contents())[1:]] == paths
        assert list(tfr.read_records(paths)) == RECORDS[:170] + RECORDS[171:]


@pytest.mark.usefixtures("_on_the_cluster")
def test_storage_options_reach_the_workers(rows):
    options = {"headers": {"X-Key": "made-up-key"}}
    with running(Web()) as web:
        web.files["a"] = Path(rows).read_bytes()
        web.status_for = lambda request: None if request.headers["X-Key"] else 401
        settings = {"blocksize": 4000, "storage_options": options}
        assert tfrd.read(f"{web.url}/a", SCHEMA, **settings).compute() == ROWS
        assert tfrd.read_records(f"simplecache::{web.url}/a", **settings).count().compute() == 300
        assert tfrd.verify(f"{web.url}/a", **settings).records == 300
        frame = tfrd.read_dataframe(f"{web.url}/a", SCHEMA, **settings)
        assert frame["n"].max().compute() == 299
        assert "made-up-key" not in repr(list(frame.dask))


def test_the_manuals_transform_on_a_cluster_equals_copy(_on_the_cluster, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "remote.md").read_text(encoding="utf-8")
    example = page.split("### Transforming on a cluster")[1].split("```python")[1]
    names = {"__name__": "__main__", "tfr": tfr, "tfrd": tfrd}
    exec(example.split("with dask.config")[0], names)
    rows = ({"id": n, "label": "cat" if n % 5 else "dog"} for n in range(100))
    tfr.write(tmp_path / "pets", rows, shards=2)
    source, copied = f"{tmp_path}/pets@2", tmp_path / "copied"
    tfr.copy(source, copied, map=names["add_tokens"], schema={"label": str})
    found = [*tfr.read_records(names["tokenise"](source, tmp_path / "tokens"))]
    assert len(found) == 80
    assert found == [*tfr.read_records(copied)]
