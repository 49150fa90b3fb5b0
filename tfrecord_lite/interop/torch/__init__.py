"""Feeding PyTorch: `DataLoader(Batches(dataset, 256), batch_size=None, num_workers=4)`."""

from tfrecord_lite._extras import require

require("torch", package="torch", purpose="tfrecord_lite.interop.torch")

from tfrecord_lite.interop.torch.batches import Batches  # noqa: E402
from tfrecord_lite.interop.torch.columns import Masked, Ragged  # noqa: E402
from tfrecord_lite.interop.torch.streams import Stream  # noqa: E402
from tfrecord_lite.interop.torch.targets import to_torchvision  # noqa: E402

__all__ = ["Batches", "Masked", "Ragged", "Stream", "to_torchvision"]
