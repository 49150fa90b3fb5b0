"""Read, write, shuffle, inspect and rescue TFRecord files without TensorFlow."""

import importlib as _importlib
import typing as _typing

# These load first because CPython runs them a fifth slower from deep in a chain of imports.
import crc32c as _crc32c  # noqa: F401
import google.protobuf.descriptor_pool as _descriptor_pool  # noqa: F401
import numpy as _numpy  # noqa: F401

from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.reading import count, read, read_batches, read_records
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
from tfrecord_lite.features.images import fit_images
from tfrecord_lite.features.ragged import Ragged
from tfrecord_lite.features.specs import FixedLen, Image, Raw, Steps, Tensor, Text, VarLen
from tfrecord_lite.features.values import BytesList, FeatureList
from tfrecord_lite.protos.example_pb2 import Example, SequenceExample

# Reading needs none of these, so they load on first use.
_DEFERRED = {
    "Dataset": "datasets.dataset",
    "Writer": "datasets.writing.writer",
    "encode": "features.encoding.encoder",
    "infer_schema": "datasets.description.describing",
    "mix": "datasets.order.mixing",
    "verify": "datasets.verifying",
    "write": "datasets.writing.writer",
}

if _typing.TYPE_CHECKING:
    from tfrecord_lite.datasets.dataset import Dataset
    from tfrecord_lite.datasets.description.describing import infer_schema
    from tfrecord_lite.datasets.order.mixing import mix
    from tfrecord_lite.datasets.verifying import verify
    from tfrecord_lite.datasets.writing.writer import Writer, write
    from tfrecord_lite.features.encoding.encoder import encode
else:

    def __getattr__(name: str) -> object:
        if name not in _DEFERRED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(f"{__name__}.{_DEFERRED[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *_DEFERRED})


__version__ = "0.1.0"

__all__ = [
    "BytesList",
    "CorruptRecordError",
    "CorruptRecordWarning",
    "Dataset",
    "DecodeError",
    "EncodeError",
    "Example",
    "FeatureList",
    "FixedLen",
    "Image",
    "NotTFRecordError",
    "Ragged",
    "Raw",
    "RecordTooLargeError",
    "SequenceExample",
    "Shuffle",
    "Steps",
    "TFRecordError",
    "Tensor",
    "Text",
    "TruncatedRecordError",
    "VarLen",
    "Writer",
    "count",
    "decode",
    "decode_batch",
    "encode",
    "fit_images",
    "infer_schema",
    "mix",
    "read",
    "read_batches",
    "read_records",
    "verify",
    "write",
]
