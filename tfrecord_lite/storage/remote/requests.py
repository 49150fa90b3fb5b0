"""Making requests: side by side, again after a failure, and with errors that say what to do."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from tfrecord_lite.storage.urls import Wrapping

Result = TypeVar("Result")

_PAUSES = (0.05, 0.25, 1.0)
_CREDENTIALS = "Check the credentials, and that they have not expired."


class RefusalError(OSError):
    """A failure that asking again would not mend, with a message that is complete."""


@contextmanager
def explained(action: str, wrapping: Wrapping) -> Iterator[None]:
    """Turn whatever a backend raises into an `OSError` that starts "cannot `action`".

    The cause is left out, since its text may hold the URL's secrets. So is its exact class: a
    `BrokenPipeError` from a socket would pass for a closed standard output.
    """
    try:
        yield
    except (RefusalError, MemoryError, Warning):
        raise
    except ImportError as error:
        raise ImportError(f"cannot {action}: {wrapping.scrub(str(error))}") from None
    except Exception as error:
        detail = wrapping.scrub(str(error)).rstrip(". ") or type(error).__name__
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(f"cannot {action}: not found ({detail})") from None
        if isinstance(error, PermissionError) or "Credential" in type(error).__name__:
            raise PermissionError(f"cannot {action}: {detail}. {_CREDENTIALS}") from None
        raise OSError(f"cannot {action}: {detail}") from None


def pause_or_raise(error: OSError, earlier_failures: int) -> None:
    is_final = isinstance(error, RefusalError | FileNotFoundError | PermissionError)
    if is_final or earlier_failures >= len(_PAUSES):
        raise error
    time.sleep(_PAUSES[earlier_failures])


def retry(request: Callable[[], Result], action: str, wrapping: Wrapping) -> Result:
    failures = count()
    while True:
        try:
            with explained(action, wrapping):
                return request()
        except OSError as error:
            pause_or_raise(error, next(failures))
