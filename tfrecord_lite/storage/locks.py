"""Waiting for other users of a folder or file: our own writers, and on Windows any program."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32
# Virus scanners and search indexers open each new file for a moment.
_ATTEMPTS, _PAUSE_SECONDS = 50, 0.02
_LOCK_NAME = ".tfrecord_lite.lock"


def replace_file(source: str, target: str, *, shown: str) -> None:
    """`os.replace`, which Windows refuses while either file is open. Errors name `shown`."""
    for _ in range(_ATTEMPTS):
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                raise
        time.sleep(_PAUSE_SECONDS)
    raise PermissionError(
        f"cannot write {shown}: Windows does not replace a file that is open or protected. Close "
        "whatever is reading it, in this program or another, or choose another output."
    )


if sys.platform == "win32":

    @contextmanager
    def locked(folder: str) -> Iterator[None]:
        """Hold a new file open. Nobody can delete it until it is closed or its process dies."""
        path, lock, failures = os.path.join(folder, _LOCK_NAME), None, 0
        # Where no lock can be made, the write goes ahead, and reports its own error if it has one.
        while lock is None and failures < _ATTEMPTS:
            try:
                with suppress(FileNotFoundError):
                    os.remove(path)
                lock = os.open(path, os.O_CREAT | os.O_EXCL)
            except OSError as error:
                is_held = isinstance(error, FileExistsError) or error.winerror == _SHARING_VIOLATION
                failures += not is_held
                time.sleep(_PAUSE_SECONDS)
        try:
            yield
        finally:
            if lock is not None:
                os.close(lock)
                with suppress(OSError):
                    os.remove(path)

else:
    import fcntl

    @contextmanager
    def locked(folder: str) -> Iterator[None]:
        """Lock the folder itself, and sync it to disk afterwards."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            # Some network file systems can neither lock a folder nor sync it.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
            with suppress(OSError):
                os.fsync(descriptor)
        finally:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)
