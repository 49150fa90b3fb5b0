"""Messages for data that does not match its schema: what was found, and which spec reads it."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from tfrecord_lite._wording import listed, shortened
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.tensors import is_tensor
from tfrecord_lite.features.text import utf8_text, utf32_text
from tfrecord_lite.features.values import BYTES, FLOAT, INT, KIND_NAMES, Stored, kind_of

_SHOWN_KEYS, _SHOWN_VALUES, _SHOWN_BYTES = 12, 3, 16


def found(stored: Stored) -> str:
    """A feature in words, with its first values."""
    if stored is None:
        return "a feature with no kind and no value"
    kind = KIND_NAMES[kind_of(stored)]
    if not len(stored):
        return f"an empty {kind} list"
    first = stored[:_SHOWN_VALUES]
    shown = [shortened(v, _SHOWN_BYTES) if isinstance(v, bytes) else str(v) for v in first]
    if len(stored) > _SHOWN_VALUES:
        shown.append("...")
    noun = "value" if len(stored) == 1 else "values"
    return f"{len(stored)} {kind} {noun} ({', '.join(shown)})"


def spec_for(stored: Stored) -> str:
    """The source of a spec that reads `stored`."""
    if stored is None:
        return "VarLen(...)"
    element = {INT: "int", FLOAT: "float", BYTES: "bytes"}[kind_of(stored)]
    if element == "bytes" and len(stored):
        element = spec_for_bytes(stored[0])
    return element if len(stored) == 1 else f"VarLen({element})"


def spec_for_bytes(data: bytes) -> str:
    """The source of the spec that best reads this one value."""
    if image_header(data):
        return "Image()"
    if is_tensor(data):
        return "Tensor()"
    if utf32_text(data):
        return "Text('utf-32-le')"
    return "bytes" if utf8_text(data) is None else "str"


def with_raw_hint(spec: str) -> str:
    return "bytes, or Raw(dtype, shape) if it holds an array" if spec == "bytes" else spec


def other_keys(key: str, keys: Collection[str], *, heading: str = "Its keys") -> str:
    if near := near_match(key, keys):
        return f"Did you mean {near!r}?"
    return f"{heading} are: {listed(map(repr, sorted(keys)), _SHOWN_KEYS) or 'none'}."


def near_match(key: str, keys: Collection[str]) -> str | None:
    by_lower = {other.lower(): other for other in sorted(keys) if len(other) < 256}
    close = difflib.get_close_matches(key.lower(), by_lower, n=1, cutoff=0.8)
    close = close or [other for other in by_lower if other.endswith("/" + key.lower())]
    return by_lower[close[0]] if close else None


def allow_gaps(optional: str) -> str:
    return f"If some records have no value, use {optional}, or FixedLen with a default."


def is_feature_list(steps: list[Stored], asked: str) -> str:
    longest = max(steps, key=lambda step: -1 if step is None else len(step), default=None)
    return (
        f"found a SequenceExample feature list of {len(steps)} steps, but the schema asks for "
        f"{asked}. Use Steps({spec_for(longest)})."
    )


def is_not_feature_list(stored: Stored, asked: str) -> str:
    return (
        f"found {found(stored)} and no feature list, but the schema asks for {asked}. "
        f"Use {spec_for(stored)}."
    )


def in_both_sections(key: str) -> str:
    return (
        "it names both a context feature and a feature list, which one dict cannot hold. Give a "
        f"schema with the list under another name: {{{key + '_steps'!r}: Steps(..., key={key!r})}}."
    )


def two_kinds(earlier: str, now: str) -> str:
    return (
        f"found {now} here and {earlier} earlier, and a column has one kind. "
        "Use read() without a schema for such data, or leave this key out."
    )
