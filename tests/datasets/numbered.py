"""Files whose records name their file and index, and a low limit on file descriptors."""

import gzip
import os
import zlib
from contextlib import contextmanager

import pytest

from tests.frames import framed

COMPRESS = {None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}


def write_numbered(folder, counts, compression=None):
    """Write one file per count. Returns all their payloads in order, such as b"2:17..."."""
    everything = []
    for number, count in enumerate(counts):
        payloads = [b"%d:%d" % (number, index) + b"." * (index % 7) for index in range(count)]
        (folder / f"part-{number:05}").write_bytes(COMPRESS[compression](framed(payloads)))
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
