"""From a record's features to a `Sample`.

Parsing goes on past a fault and leaves out what it spoils, so that `check` can report all of them.
`read` raises the first.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite.detection import keys
from tfrecord_lite.detection.groups import GroupParser
from tfrecord_lite.detection.records import Fault, Record, text_of
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.values import (
    BYTES,
    INT,
)


def parse_sample(features: Mapping[str, Any]) -> tuple[Sample, list[Fault]]:
    record = Record(features)
    encoded = record.one(keys.ENCODED, BYTES)
    stated_format = record.one(keys.FORMAT, BYTES)
    record.one(keys.SHA256, BYTES)
    # Writers that know no size store 0 or -1.
    width, height = (max(int(record.one(key, INT) or 0), 0) for key in (keys.WIDTH, keys.HEIGHT))
    sample = Sample(
        encoded,
        filename=text_of(record.one(keys.FILENAME, BYTES) or b""),
        source_id=text_of(record.one(keys.SOURCE_ID, BYTES) or b""),
        width=width or None,
        height=height or None,
    )
    sample._is_raw = stated_format in (b"raw", b"RAW")
    sample.truth = GroupParser(record, keys.TRUTH, sample).boxes()
    if any(keys.PREDICTIONS.prefix + name in features for name in keys.PREDICTIONS.own_names):
        sample.predictions = GroupParser(record, keys.PREDICTIONS, sample).boxes()
        if not len(sample.predictions):
            sample.predictions.scores = np.empty(0, np.float32)
    sample.features = {record.stored_key(key): value for key, value in record.left.items()}
    sample._stored = {key: value for key, value in features.items() if key not in sample.features}
    return sample, record.faults
