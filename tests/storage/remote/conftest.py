import os
from types import SimpleNamespace

import pytest

from tests.storage.remote.servers import Place, Web, running, s3_server
from tfrecord_lite.storage.remote import retries


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAYS", (0,) * len(retries.RETRY_DELAYS))


@pytest.fixture
def web():
    with running(Web()) as server:
        yield server


@pytest.fixture(scope="session")
def _s3_server():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_s3_server, monkeypatch):
    _s3_server.start_test(monkeypatch)
    return _s3_server


@pytest.fixture
def bucket(s3):
    return Place(s3.url, s3.fs)


@pytest.fixture
def memory():
    import fsspec

    return Place(f"memory://{os.urandom(4).hex()}", fsspec.filesystem("memory"))


@pytest.fixture
def site(web):
    return SimpleNamespace(url=web.url, put=web.files.update)


@pytest.fixture(params=["memory", "bucket", "site"])
def readable(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["memory", "bucket"])
def writable(request):
    return request.getfixturevalue(request.param)
