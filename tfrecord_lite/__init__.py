"""Read, write, shuffle, inspect and rescue TFRecord files without TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING

from tfrecord_lite.datasets.dataset import Dataset
from tfrecord_lite.datasets.order.mixing import mix
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.reader import count, read, read_batches, read_records
from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.datasets.writer import Writer, write
from tfrecord_lite.errors import (
    CorruptRecordError,
    CorruptRecordWarning,
    DecodeError,
    EncodeError,
    NotTFRecordError,
    RecordTooLargeError,
    TFRecordError,
    TruncatedRecordError,
)
from tfrecord_lite.features.decoder import decode, decode_batch
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.features.images.pixels import fit_images
from tfrecord_lite.features.ragged import Ragged
from tfrecord_lite.features.specs import FixedLen, Image, Raw, Steps, Tensor, Text, VarLen
from tfrecord_lite.features.values import BytesList, FeatureList
from tfrecord_lite.protos.example_pb2 import Example, SequenceExample

# These load on first use, since reading and writing do not need them.
_LAZY_MODULES = {
    "tools.copy.copy": ("copy",),
    "tools.describe.describe": (
        "Description",
        "FieldDescription",
        "KeyDescription",
        "describe",
        "infer_schema",
    ),
    "tools.diff.diff": ("Diff", "Difference", "diff"),
    "tools.verify": ("Report", "repair", "verify"),
}

if TYPE_CHECKING:
    from tfrecord_lite import detection as detection
    from tfrecord_lite import viz as viz
    from tfrecord_lite.tools.copy.copy import copy
    from tfrecord_lite.tools.describe.describe import (
        Description,
        FieldDescription,
        KeyDescription,
        describe,
        infer_schema,
    )
    from tfrecord_lite.tools.diff.diff import Diff, Difference, diff
    from tfrecord_lite.tools.verify import Report, repair, verify
else:

    def __getattr__(name: str) -> object:
        if name in ("detection", "viz"):
            return import_module(f"{__name__}.{name}")
        for module, names in _LAZY_MODULES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "detection", "viz"})


__version__ = "0.2.0"

__all__ = [
    "BytesList",
    "CorruptRecordError",
    "CorruptRecordWarning",
    "Dataset",
    "DecodeError",
    "Description",
    "Diff",
    "Difference",
    "EncodeError",
    "Example",
    "FeatureList",
    "FieldDescription",
    "FixedLen",
    "Image",
    "KeyDescription",
    "NotTFRecordError",
    "Ragged",
    "Raw",
    "RecordTooLargeError",
    "Report",
    "SequenceExample",
    "Shuffle",
    "Steps",
    "TFRecordError",
    "Tensor",
    "Text",
    "TruncatedRecordError",
    "VarLen",
    "Writer",
    "Written",
    "copy",
    "count",
    "decode",
    "decode_batch",
    "describe",
    "diff",
    "encode",
    "fit_images",
    "infer_schema",
    "mix",
    "read",
    "read_batches",
    "read_records",
    "repair",
    "verify",
    "write",
]
