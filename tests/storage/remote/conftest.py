import os
import socket
from types import SimpleNamespace

import pytest

from tests.storage.remote.clouds import Azure, Gcs, Hub
from tests.storage.remote.servers import Folder, Web, running, s3_server
from tfrecord_lite.storage.remote import retries


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(retries, "RETRY_DELAYS", (0,) * len(retries.RETRY_DELAYS))


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """A client that has lost its endpoint must fail the test, and not reach the real service."""
    refused = []

    def guarded(function, host_of):
        def call(*arguments, **options):
            if (host := host_of(*arguments, **options)) != "127.0.0.1":
                refused.append(host)
                raise ConnectionRefusedError(f"the tests do not contact {host}")
            return function(*arguments, **options)

        return call

    look_up = guarded(socket.getaddrinfo, lambda host, *_, **__: host)
    connect = guarded(socket.socket.connect, lambda _, address: address[0])
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect)
    yield
    assert refused == []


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
