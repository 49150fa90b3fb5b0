"""`storage_options` must reach every request, and no message."""

import copy
import gc
import multiprocessing
import pickle
import traceback
import zipfile

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.marks import needs_fork
from tests.storage.remote.servers import DATA, RECORDS, large_records

pytestmark = pytest.mark.extras

SECRET = "made-up-hunter2"
OPTIONS = {"headers": {"X-Key": SECRET}}


@pytest.fixture
def private(web, tmp_path):
    """A web server that needs `OPTIONS`."""
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a", DATA)
    web.files.update({"d/a": DATA, "all.zip": (tmp_path / "all.zip").read_bytes()})
    web.status_for = lambda request: None if request.headers["X-Key"] == SECRET else 401
    return web


@pytest.mark.parametrize("options", [OPTIONS, {"http": OPTIONS}, {"https": OPTIONS, "s3": {}}])
@pytest.mark.parametrize("form", ["{}/d", "simplecache::{}/d/a", "zip://a::{}/all.zip"])
def test_options_survive_chains_and_pickling(private, form, options):
    url, original = form.format(private.url), copy.deepcopy(options)
    with pytest.raises(OSError, match=r"cannot reach|no such"):
        tfr.count(url)
    dataset = pickle.loads(pickle.dumps(tfr.Dataset(url, storage_options=options)))
    assert dataset.record(150) == RECORDS[150]
    assert options == original
    assert SECRET not in repr(dataset)


def test_a_cache_takes_its_own_options(private, tmp_path):
    options = OPTIONS | {"cache_storage": str(tmp_path / "cache")}
    assert tfr.count(f"simplecache::{private.url}/d/a", storage_options=options) == 200
    assert [path.read_bytes() for path in (tmp_path / "cache").iterdir()] == [DATA]


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("form", ["{}/b", "simplecache::{}/b", "zip://b::{}/b.zip", "no ranges"])
def test_options_and_open_streams_survive_a_fork(private, tmp_path, form):
    records = large_records(4)
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b", framed(records))
    private.files.update({"b": framed(records), "b.zip": (tmp_path / "b.zip").read_bytes()})
    private.has_ranges = form != "no ranges"
    url = form.format(private.url) if private.has_ranges else f"{private.url}/b"
    stream = tfr.read_records(url, storage_options=OPTIONS)
    next(stream)

    def read_the_rest():
        assert list(stream) == records[1:]
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=read_the_rest, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    read_the_rest()


def test_one_call_with_options_for_two_schemes(private, gcs):
    gcs.intercept = lambda call: None if call.headers["X-Key"] == "k" else gcs.error(403, "no")
    options = {"http": OPTIONS, "gcs": {"session_kwargs": {"headers": {"X-Key": "k"}}}}
    tfr.copy(f"{private.url}/d/a", f"{gcs.url}/a", storage_options=options)
    assert gcs.contents() == {"a": DATA}


@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_a_secret_that_a_server_repeats_is_not_shown(gcs, cache):
    gcs.intercept = lambda request: gcs.error(403, f"who is {request.headers['X-Key'][7:]}")
    options = {"session_kwargs": {"headers": {"X-Key": f"Bearer {SECRET}"}}}
    with pytest.raises(PermissionError, match=r"who is \*\*\*") as caught:
        tfr.count(f"{cache}{gcs.url}/a", storage_options=options)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


def test_a_secret_that_a_client_repeats_is_not_shown(web):
    with pytest.raises(OSError, match=r"\*\*\*") as caught:
        tfr.count(f"{web.url}/a", storage_options={"ssl": SECRET})
    assert SECRET not in str(caught.value)


def test_options_must_be_a_dict(web):
    with pytest.raises(TypeError, match=r"must be a dict, not str$"):
        tfr.count(f"{web.url}/a", storage_options=SECRET)
