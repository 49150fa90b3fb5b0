"""Datasets for PyTorch's `DataLoader`.

`Records` works with any sampler, and so with Lightning, Accelerate and torchdata. `Batches` and
`Stream` shuffle and shard by themselves.
"""

from tfrecord_lite._extras import require

require("torch", package="torch", purpose="tfrecord_lite.interop.torch")

from tfrecord_lite.interop.torch.batches import Batches  # noqa: E402
from tfrecord_lite.interop.torch.columns import Masked, Ragged  # noqa: E402
from tfrecord_lite.interop.torch.records import Records, collate  # noqa: E402
from tfrecord_lite.interop.torch.streams import Stream  # noqa: E402
from tfrecord_lite.interop.torch.targets import to_torchvision  # noqa: E402

__all__ = ["Batches", "Masked", "Ragged", "Records", "Stream", "collate", "to_torchvision"]
