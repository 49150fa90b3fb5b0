"""Feeding PyTorch: `DataLoader(Batches(dataset, 256), batch_size=None, num_workers=4)`."""

from tfrecord_lite.extras import require

require("torch", package="torch", purpose="tfrecord_lite.interop.torch")

from tfrecord_lite.interop.pytorch.batches import Batches  # noqa: E402
from tfrecord_lite.interop.pytorch.columns import Masked, Ragged  # noqa: E402
from tfrecord_lite.interop.pytorch.streams import Stream  # noqa: E402
from tfrecord_lite.interop.pytorch.targets import to_torchvision  # noqa: E402

__all__ = ["Batches", "Masked", "Ragged", "Stream", "to_torchvision"]
