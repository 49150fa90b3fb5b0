"""Taking features from a record, and noting each one that is not what its key requires."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite.detection import layouts
from tfrecord_lite.features import advice
from tfrecord_lite.features.contents import utf32_text
from tfrecord_lite.features.values import (
    FLOAT,
    KIND_DTYPES,
    KIND_NAMES,
    NO_KIND,
    FeatureList,
    kind_of,
    object_array,
)
from tfrecord_lite.framing.spans import Array


class Fault(NamedTuple):
    """`code` is what `check` calls it. One that is not `fatal` troubles TensorFlow alone."""

    code: str
    key: str
    problem: str
    fatal: bool = True


class Record:
    """Hands out each feature once, under its usual key. `left` holds those not yet taken."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        aliases = layouts.aliases_in(features)
        self.left = {aliases.get(key, key): value for key, value in features.items()}
        self.faults: list[Fault] = []
        self.stored_keys = {usual: key for key, usual in aliases.items()}
        if layouts.FLAT_CORNERS in self.stored_keys:
            flat = self.take(layouts.FLAT_CORNERS, FLOAT)
            if len(flat) % 4:
                problem = f"it has {len(flat)} values, but each box takes 4"
                self.fault("list-lengths", layouts.FLAT_CORNERS, problem)
            for column, key in enumerate(layouts.FLAT_ORDER):
                self.left[key] = flat[column : len(flat) // 4 * 4 : 4]

    def stored_key(self, key: str) -> str:
        return self.stored_keys.get(key, key)

    def fault(self, code: str, key: str, problem: str, *, fatal: bool = True) -> None:
        self.faults.append(Fault(code, self.stored_key(key), problem, fatal))

    def take(self, key: str, kind: int) -> Array:
        """The values; none if the key is absent or of another kind."""
        stored = self.left.pop(key, None)
        if isinstance(stored, FeatureList):
            problem = "it is a SequenceExample's feature list, as in video data. Use tfr.read."
            self.fault("unreadable-record", key, problem)
        elif kind_of(stored) == kind:
            return as_array(stored)
        elif stored is not None:
            problem = f"found {advice.found(stored)}, but it must hold {KIND_NAMES[kind]} values"
            self.fault("unreadable-record", key, problem, fatal=len(stored) > 0)
        return np.empty(0, KIND_DTYPES[kind])

    def one(self, key: str, kind: int) -> Any:
        values = self.take(key, kind)
        if len(values) > 1:
            self.fault("unreadable-record", key, f"it has {len(values)} values, but must have one")
        return values[0] if len(values) else None


def text_of(data: bytes) -> str:
    """UTF-8, or a NumPy string that was stored with `tobytes()`."""
    return utf32_text(data) or data.decode(errors="backslashreplace")


def values_under(features: Mapping[str, Any], key: str, kind: int) -> list[Any]:
    """Nothing, unless the key holds this kind."""
    stored = features.get(key)
    return as_array(stored).tolist() if kind_of_feature(stored) == kind else []


def kind_of_feature(stored: Any) -> int:
    return NO_KIND if isinstance(stored, FeatureList) else kind_of(stored)


def as_array(stored: Any) -> Array:
    return object_array(stored) if isinstance(stored, list) else np.asarray(stored)
