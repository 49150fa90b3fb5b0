"""Importing optional packages on first use."""

from __future__ import annotations

import importlib
from typing import Any


def require(module: str, *, package: str, purpose: str) -> Any:
    """Import `module`, or raise an ImportError that says which package to install, and why."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {package}: pip install {package}") from error
