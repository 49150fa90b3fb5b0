"""Whether two records hold the same values, and in what way they differ.

The order of keys and the packing of numbers do not count, and every NaN equals every other.
Everything else does: kinds, the order of values, the sign of zero, and unknown fields. A payload
that is not an Example, or that parses as one only by losing content, is compared as bytes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._wording import shortened
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.field_tree import loses_content
from tfrecord_lite.features.reference_decoder import parse_example, stored_value
from tfrecord_lite.features.stored_columns import FeatureKey, Table
from tfrecord_lite.features.values import BYTES, FLOAT, Stored, kind_of
from tfrecord_lite.protos.example_pb2 import Feature, FeatureList, SequenceExample

_PLAIN_NAN_BITS = 0x7FC00000
_SHOWN_BYTES = 40


def canonical(payload: bytes, *, may_have_other_nans: bool = True) -> bytes:
    """Bytes that are equal exactly if the records are. Looking for NaNs takes most of the time."""
    message = _parsed(payload, may_have_other_nans)
    # No message starts with a zero byte, so the two forms cannot be equal.
    return b"\0" + payload if message is None else message.SerializeToString(deterministic=True)


def has_other_nans(table: Table) -> bool:
    """Whether any NaN has other bits than those of the NaN that `canonical` writes."""
    floats = (column.values_of(FLOAT) for column in table.columns().values())
    return any((each[np.isnan(each)].view(np.uint32) != _PLAIN_NAN_BITS).any() for each in floats)


def serialized_features(payload: bytes) -> dict[FeatureKey, bytes] | None:
    """Each key's values in canonical form, or None if the payload is not an Example."""
    message = _parsed(payload, True)
    if message is None:
        return None
    sections: list[Any] = [message.context.feature, message.feature_lists.feature_list]
    return {
        FeatureKey(key, bool(is_steps)): value.SerializeToString()
        for is_steps, entries in enumerate(sections)
        for key, value in entries.items()
    }


def differing_keys(a: bytes, b: bytes) -> set[str] | None:
    """The keys in which two records differ, or None if they are equal."""
    if a == b or canonical(a, may_have_other_nans=False) == canonical(b, may_have_other_nans=False):
        return None
    first, second = serialized_features(a), serialized_features(b)
    if first is None or second is None:
        return set()
    keys = {key.key for key, _ in first.items() ^ second.items()}
    return keys if keys or canonical(a) != canonical(b) else None


def without_rounding(a: bytes, b: bytes, atol: float) -> tuple[bytes, dict[str, float]]:
    """`b` with the floats of `a` where they are within `atol`, and each key's largest difference.

    Only lists of one length are compared. NaN is infinitely far from any number.
    """
    first, second = _parsed(a, False), _parsed(b, False)
    if first is None or second is None:
        return b, {}
    largest: dict[str, float] = {}
    for key, one, other in _paired_features(first, second):
        floats, others = one.float_list.value, other.float_list.value
        if not floats or len(floats) != len(others):
            continue
        x, y = np.array(floats, np.float64), np.array(others, np.float64)
        with np.errstate(invalid="ignore"):
            gaps = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y))
        gaps[np.isnan(gaps)] = np.inf
        if gap := float(gaps.max()):
            largest[key] = max(gap, largest.get(key, 0))
        if atol:
            others[:] = np.where(gaps <= atol, x, y).tolist()
    return second.SerializeToString() if atol else b, largest


def explain(a: bytes, b: bytes) -> tuple[dict[str, str], str | None]:
    """For two unequal records: how each key differs, or else how the payloads do."""
    first, second = serialized_features(a), serialized_features(b)
    if first is None and second is None:
        return {}, f"the payloads are not Examples, and differ: {_compare_bytes(a, b)}"
    if first is None or second is None:
        return {}, f"only the payload in {'B' if first is None else 'A'} is an Example"
    keys: dict[str, str] = {}
    for key in sorted({key for key, _ in first.items() ^ second.items()}):
        if key in first and key in second:
            compare = _compare_steps if key.is_steps else _compare_features
            text = compare(first[key], second[key])
        else:
            side, other = ("A", second) if key in first else ("B", first)
            text = f"only in {side}"
            if FeatureKey(key.key, not key.is_steps) in other:
                text = f"a {'feature list' if key.is_steps else 'context feature'} {text}"
        keys[key.key] = f"{keys[key.key]}; {text}" if key.key in keys else text
    return keys, None if keys else "the features are equal, but fields outside them differ"


def value_as_text(payload: bytes, key: str) -> str | None:
    """A short form of a context feature's values, to identify a record. None if it has none."""
    message = _parsed(payload, False)
    if message is None or key not in message.context.feature:
        return None
    stored = stored_value(message.context.feature[key])
    if stored is None or len(stored) != 1:
        return advice.found(stored)
    return _shown(stored[0])


def _parsed(payload: bytes, replaces_nans: bool) -> SequenceExample | None:
    try:
        message = parse_example(payload)
    except DecodeError:
        return None
    if loses_content(payload, message):
        return None
    if not message.context.feature and not message.context.ByteSize():
        message.ClearField("context")
    if not message.feature_lists.feature_list and not message.feature_lists.ByteSize():
        message.ClearField("feature_lists")
    if not replaces_nans:
        return message
    for feature in _features_in(message):
        values = feature.float_list.value
        if values and math.isnan(sum(values)):
            values[:] = [math.nan if math.isnan(value) else value for value in values]
    return message


def _features_in(message: SequenceExample) -> Iterator[Feature]:
    yield from message.context.feature.values()
    for steps in message.feature_lists.feature_list.values():
        yield from steps.feature


def _paired_features(
    a: SequenceExample, b: SequenceExample
) -> Iterator[tuple[str, Feature, Feature]]:
    for key, feature in a.context.feature.items():
        if key in b.context.feature:
            yield key, feature, b.context.feature[key]
    for key, steps in a.feature_lists.feature_list.items():
        if key in b.feature_lists.feature_list:
            others = b.feature_lists.feature_list[key].feature
            if len(steps.feature) == len(others):
                yield from ((key, *pair) for pair in zip(steps.feature, others, strict=True))


def _compare_steps(a: bytes, b: bytes) -> str:
    first, second = (
        [step.SerializeToString() for step in FeatureList.FromString(each).feature]
        for each in (a, b)
    )
    if len(first) != len(second):
        return f"the number of steps is {len(first):,} in A and {len(second):,} in B"
    for step, pair in enumerate(zip(first, second, strict=True)):
        if pair[0] != pair[1]:
            return f"step {step}: {_compare_features(*pair)}"
    return "the steps are equal, but unknown fields differ"


def _compare_features(a: bytes, b: bytes) -> str:
    first, second = stored_value(Feature.FromString(a)), stored_value(Feature.FromString(b))
    if (
        first is None
        or second is None
        or (kind_of(first), len(first)) != (kind_of(second), len(second))
    ):
        return f"{advice.found(first)} in A, {advice.found(second)} in B"
    positions = _differing_positions(first, second)
    if not positions:
        return "the values are equal, but unknown fields differ"
    position = positions[0]
    if kind_of(first) == BYTES:
        text = _compare_bytes(first[position], second[position])
    else:
        text = f"{_shown(first[position])} in A, {_shown(second[position])} in B"
    if len(first) == 1:
        return text
    return f"{len(positions):,} of {len(first):,} values, first at position {position}: {text}"


def _differing_positions(a: Stored, b: Any) -> list[int]:
    if isinstance(a, np.ndarray):
        bits = f"u{a.itemsize}"
        return [*map(int, np.flatnonzero(a.view(bits) != b.view(bits)))]
    return [position for position, value in enumerate(a or ()) if value != b[position]]


def _compare_bytes(a: bytes, b: bytes) -> str:
    if max(len(a), len(b)) <= _SHOWN_BYTES:
        return f"{_shown(a)} in A, {_shown(b)} in B"
    size = min(len(a), len(b))
    is_different = np.frombuffer(a, np.uint8, size) != np.frombuffer(b, np.uint8, size)
    offset = int(is_different.argmax()) if is_different.any() else size
    return (
        f"{len(a):,} bytes in A and {len(b):,} in B; from byte {offset:,}, "
        f"{_shown(a[offset:])} and {_shown(b[offset:])}"
    )


def _shown(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(value)
    try:
        return shortened(value.decode(), _SHOWN_BYTES)
    except UnicodeDecodeError:
        return shortened(value, _SHOWN_BYTES)
