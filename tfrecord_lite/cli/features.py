"""Showing stored features: shortened for people, whole for programs."""

from __future__ import annotations

import base64
import math
from typing import Any

from tfrecord_lite.features import contents
from tfrecord_lite.features.tensors import tensor_header
from tfrecord_lite.features.values import KIND_NAMES, FeatureList, kind_of

_SHOWN_NUMBERS, _SHOWN_ITEMS, _SHOWN_CHARACTERS, _SHOWN_BYTES = 8, 3, 70, 16


def kind_name(value: Any) -> str:
    if isinstance(value, FeatureList):
        return f"steps[{len(value)}]"
    return KIND_NAMES[kind_of(value)] + ("" if value is None else f"[{len(value)}]")


def shortened(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, FeatureList):
        shown = [f"[{shortened(step)}]" for step in value[: _SHOWN_ITEMS - 1]]
    elif isinstance(value, list):
        shown = [_bytes(item) for item in value[:_SHOWN_ITEMS]]
    else:
        shown = [str(number) for number in value[:_SHOWN_NUMBERS]]
    return ", ".join(shown + ["..."] * (len(value) > len(shown)))


def as_json(value: Any) -> Any:
    """Bytes are text where they are UTF-8, else `{"base64": ...}`. NaN and infinity are text."""
    if isinstance(value, bytes):
        text = contents.utf8_text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return None if value is None else [n if math.isfinite(n) else str(n) for n in value.tolist()]


def _bytes(value: bytes) -> str:
    size = f"{len(value):,} bytes"
    if header := contents.image_header(value):
        pixels = f" {header.width}x{header.height}" if header.width else ""
        return f"<{header.format}{pixels}, {size}>"
    if contents.is_tensor(value):
        _, dtype, shape = tensor_header(value)
        return f"<TensorProto {dtype} {list(shape)}, {size}>"
    wide = contents.utf32_text(value)
    text = wide or contents.utf8_text(value)
    if text is None:
        return repr(value[:_SHOWN_BYTES]) + f"... ({size})" * (len(value) > _SHOWN_BYTES)
    rest = f"... ({size})" * (len(text) > _SHOWN_CHARACTERS)
    return f"{text[:_SHOWN_CHARACTERS]!r}{rest}{' (UTF-32)' * bool(wide)}"
