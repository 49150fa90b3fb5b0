"""Warnings that point at the user's code."""

from __future__ import annotations

import inspect
import warnings

_PREFIX = "tfrecord_lite."


def warn_caller(message: str) -> None:
    """Give a `UserWarning` for the line that called into this package, however deep we are."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith(_PREFIX):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
