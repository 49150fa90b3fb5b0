"""Files that are stored compressed, and sent with `Content-Encoding: gzip`."""

import gzip
import tracemalloc
from types import SimpleNamespace

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.storage.remote.servers import DATA, large_records
from tfrecord_lite.storage.paths import read_bytes

pytestmark = pytest.mark.extras


@pytest.fixture(params=["s3", "gcs", "azure", "web", "web without ranges"])
def store(request):
    server = request.getfixturevalue(request.param.split()[0])

    def put(name, stored):
        if request.param == "s3":
            server.fs.pipe_file(f"{server.url}/{name}", stored, ContentEncoding="gzip")
        elif request.param.startswith("web"):
            server.files[name], server.file_headers = stored, {"Content-Encoding": "gzip"}
            if request.param != "web":
                server.has_ranges, server.ending = False, "chunks"
        else:
            server.put({name: stored}, encoded=True)
        return f"{server.url}/{name}"

    return SimpleNamespace(url=server.url, put=put)


@pytest.mark.parametrize("source", ["d/a", "d/*"])
@pytest.mark.parametrize("is_gzip_file", [False, True])
def test_records(store, source, is_gzip_file):
    records = large_records(2)
    data = gzip.compress(framed(records), 1) if is_gzip_file else framed(records)
    store.put("d/a", gzip.compress(data, 1))
    assert list(tfr.read_records(f"{store.url}/{source}")) == records


def test_a_small_file(store):
    text = b'item { id: 1 name: "cat" }'
    assert read_bytes(store.put("labels", gzip.compress(text)), limit=100) == text


def test_a_cut_file_is_an_error(store):
    url = store.put("labels", gzip.compress(b"text" + DATA)[:-20])
    with pytest.raises(OSError, match=r"labels.*cut short"):
        read_bytes(url, limit=1 << 20)


def test_a_limit_stops_the_decompression(store):
    url = store.put("labels", gzip.compress(bytes(1 << 20)) * 200)
    tracemalloc.start()
    try:
        with pytest.raises((ValueError, tfr.TFRecordError), match="labels"):
            read_bytes(url, limit=1 << 20)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
