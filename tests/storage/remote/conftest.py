import os
from types import SimpleNamespace

import pytest

from tests.storage.remote.clouds import Azure, Gcs, Hub
from tests.storage.remote.servers import Folder, Web, loopback_only, running, s3_server
from tfrecord_lite.storage.remote import retries


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAYS", (0,) * len(retries.RETRY_DELAYS))


@pytest.fixture(autouse=True)
def _loopback_only():
    with loopback_only():
        yield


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
    return Folder(s3.url, s3.fs)


@pytest.fixture
def memory():
    import fsspec

    return Folder(f"memory://{os.urandom(4).hex()}", fsspec.filesystem("memory"))


@pytest.fixture
def site(web):
    return SimpleNamespace(url=web.url, put=web.files.update)


@pytest.fixture(scope="session")
def _clouds():
    with running(Gcs()) as gcs, running(Azure()) as azure, running(Hub()) as hub:
        yield SimpleNamespace(gcs=gcs, azure=azure, hub=hub)


@pytest.fixture
def gcs(_clouds, monkeypatch):
    _clouds.gcs.start_test(monkeypatch)
    return _clouds.gcs


@pytest.fixture
def azure(_clouds, monkeypatch):
    _clouds.azure.start_test(monkeypatch)
    return _clouds.azure


@pytest.fixture
def hub(_clouds, monkeypatch):
    _clouds.hub.start_test(monkeypatch)
    return _clouds.hub


@pytest.fixture(params=["memory", "bucket", "site", "gcs", "azure", "hub"])
def readable(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["memory", "bucket", "gcs", "azure"])
def writable(request):
    return request.getfixturevalue(request.param)
