"""The path under which version 1 pickled the `Masked` and `Ragged` of `interop.torch`."""

import sys

from tfrecord_lite.interop.torch import columns

sys.modules[f"{__name__}.columns"] = columns
