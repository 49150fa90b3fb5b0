"""Files whose records say where they came from, and a way to run short of descriptors."""

import gzip
import os
import zlib
from contextlib import contextmanager

import pytest

from tests.frames import framed

SQUEEZE = {None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def write_numbered(folder, counts, compression=None):
    """One file for each count, and all their payloads in turn, such as b"2:17..."."""
    everything = []
    for number, count in enumerate(counts):
        payloads = [b"%d:%d" % (number, index) + b"." * (index % 7) for index in range(count)]
        (folder / f"part-{number:05}").write_bytes(SQUEEZE[compression](framed(payloads)))
        everything += payloads
    return everything


def records_of(dataset):
    return [dataset.record(position) for position in range(len(dataset))]


@contextmanager
def few_descriptors(spare):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
