"""The guard that keeps these tests on loopback. Only audit events are raised: nothing is sent."""

import os
import subprocess
import sys

import pytest

from tests.storage.remote.servers import loopback_only

LOOK_UP = "import sys; sys.audit('socket.getaddrinfo', 'host.invalid', 443, 0, 0, 0)"


def test_a_refused_host_fails_the_test_even_if_the_client_hides_the_error():
    with (
        pytest.raises(AssertionError, match=r"host\.invalid"),
        loopback_only(),
        pytest.raises(ConnectionRefusedError),
    ):
        sys.audit("socket.connect", None, ("host.invalid", 443))


def test_subprocesses_are_guarded():
    with pytest.raises(AssertionError, match=r"host\.invalid"), loopback_only():
        subprocess.run([sys.executable, "-c", LOOK_UP], capture_output=True)


def test_proxies_are_switched_off(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    with loopback_only():
        assert "https_proxy" not in os.environ
