"""The number that stands for an image in COCO files, torchvision's targets and results."""

from __future__ import annotations

import hashlib
import json
import re

from tfrecord_lite.detection import keys
from tfrecord_lite.detection.parse import values_under
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.values import BYTES, INT

_TFDS_ID = "image/id"
_NUMBER = re.compile("[0-9]{1,18}")
# Programs that read JSON numbers as floats keep this many bits.
_HASH_BITS = 53


def source_id_of(sample: Sample) -> str:
    """The source id, or else TFDS's id, or else empty."""
    tfds_ids = values_under(sample.features, _TFDS_ID, INT)
    return str(sample.source_id or (tfds_ids[0] if tfds_ids else ""))


def image_id(sample: Sample) -> int:
    """The source id or TFDS's id if that is a number, else a hash of the source id and filename.

    It depends on no other record. Only an image without either name is known by its bytes.
    """
    source_id = source_id_of(sample)
    if _NUMBER.fullmatch(source_id):
        return int(source_id)
    if source_id or sample.filename:
        identity = json.dumps([source_id, sample.filename]).encode()
    else:
        # The bytes as they were read, so that resizing the sample keeps its id.
        stored = values_under(sample._stored or {}, keys.ENCODED, BYTES)
        identity = stored[0] if stored else sample.encoded or b""
    return int.from_bytes(hashlib.sha256(identity).digest(), "big") >> (256 - _HASH_BITS)
