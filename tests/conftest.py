import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.forked_python import ForkedPython

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=150)
settings.register_profile(
    "long", settings.get_profile("quick"), derandomize=False, max_examples=5000
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files from other projects, which is not part of this one."""
    folder = os.environ.get("TFRECORD_LITE_CORPUS")
    if not folder:
        pytest.skip("TFRECORD_LITE_CORPUS is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def python():
    """Runs Python in a process of its own: see `ForkedPython.run`."""
    forked = ForkedPython()
    yield forked.run
    forked.close()


@pytest.fixture(scope="session")
def cli(python):
    """Runs `tfrecord-lite` in a process of its own, and checks its exit status."""

    def run(*arguments, status=0, **options):
        result = python("-m", "tfrecord_lite", *arguments, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


def pytest_collection_finish():
    """Or the garbage collector would spend its time walking the collected tests."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a time, as gzip's do, and parallel workers must agree on every test's name."""
    return argname if isinstance(val, bytes) else None
