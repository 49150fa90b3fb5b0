"""Pickles from version 1 look for the `Masked` and `Ragged` of `interop.torch` under this path."""

import sys

from tfrecord_lite.interop.torch import columns

sys.modules[f"{__name__}.columns"] = columns
