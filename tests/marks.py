"""Marks for the tests that need what Windows lacks."""

import os
import sys

import pytest

_IS_WINDOWS = sys.platform == "win32"

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_signals = pytest.mark.skipif(_IS_WINDOWS, reason="needs POSIX signals")
needs_resource_limits = pytest.mark.skipif(_IS_WINDOWS, reason="needs resource limits")
# Windows lets only privileged users make them, and Wine only pretends to.
needs_symlinks = pytest.mark.skipif(_IS_WINDOWS, reason="needs symbolic links")
needs_changing_open_files = pytest.mark.skipif(
    _IS_WINDOWS, reason="Windows cannot go on reading a deleted file, or shorten a mapped one"
)
only_on_windows = pytest.mark.skipif(not _IS_WINDOWS, reason="is about Windows")
