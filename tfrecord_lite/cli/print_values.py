"""Printing stored features: shortened for people, and in full as JSON."""

from __future__ import annotations

import base64
import math
from typing import Any

from tfrecord_lite import _wording
from tfrecord_lite.cli.output import print_table
from tfrecord_lite.features.audio import audio_header
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.reference_decoder import stored_features
from tfrecord_lite.features.tensors import is_tensor, tensor_header, tensor_type_name
from tfrecord_lite.features.text import utf8_text, utf32_text
from tfrecord_lite.features.values import KIND_NAMES, FeatureList, Stored, kind_of

_SHOWN_NUMBERS, _SHOWN_STRINGS, _SHOWN_STEPS = 8, 3, 2
_SHOWN_CHARACTERS, _SHOWN_BYTES = 70, 16


def print_example(payload: bytes, indent: str) -> None:
    context, lists = stored_features(payload)
    features: list[tuple[str, Any]] = [*context.items(), *lists.items()]
    print_table([(key, kind_name(value), shortened(value)) for key, value in features], indent)
    if not features:
        print(f"{indent}an Example without features")


def example_as_json(payload: bytes) -> dict[str, Any]:
    context, lists = stored_features(payload)
    result = {"features": {key: as_json(value) for key, value in context.items()}}
    if lists:
        result["feature_lists"] = {key: as_json(steps) for key, steps in lists.items()}
    return result


def kind_name(value: Stored | FeatureList) -> str:
    """A feature's kind and length, such as `float[4]`."""
    if isinstance(value, FeatureList):
        return f"steps[{len(value)}]"
    name = KIND_NAMES[kind_of(value)]
    return name if value is None else f"{name}[{len(value)}]"


def shortened(value: Stored | FeatureList) -> str:
    """A feature's first values, on one line."""
    if value is None:
        return ""
    if isinstance(value, FeatureList):
        shown = [f"[{shortened(step)}]" for step in value[:_SHOWN_STEPS]]
    elif isinstance(value, list):
        shown = [shortened_bytes(item) for item in value[:_SHOWN_STRINGS]]
    else:
        shown = [str(number) for number in value[:_SHOWN_NUMBERS]]
    if len(value) > len(shown):
        shown.append("...")
    return ", ".join(shown)


def shortened_bytes(value: bytes) -> str:
    size = f"{len(value):,} bytes"
    if header := image_header(value):
        pixels = f" {header.width}x{header.height}" if header.size else ""
        return f"<{header.format}{pixels}, {size}>"
    if audio := audio_header(value):
        rate = f" {audio.rate:,} Hz" if audio.rate else ""
        seconds = "" if audio.seconds is None else f", {round(audio.seconds, 3):g} s"
        return f"<{audio.format} audio{rate}{seconds}, {size}>"
    if is_tensor(value):
        message, _, shape = tensor_header(value)
        return f"<TensorProto {tensor_type_name(message)} {list(shape)}, {size}>"
    utf32 = utf32_text(value)
    text = utf32 or utf8_text(value)
    content, limit = (value, _SHOWN_BYTES) if text is None else (text, _SHOWN_CHARACTERS)
    shown = _wording.shortened(content, limit) + (f" ({size})" if len(content) > limit else "")
    return f"{shown} (UTF-32)" if utf32 else shown


def as_json(value: Any) -> Any:
    """Text becomes a string, and other bytes `{"base64": ...}`. NaN and infinity are strings."""
    if isinstance(value, bytes):
        text = utf8_text(value)
        return {"base64": base64.b64encode(value).decode()} if text is None else text
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return None if value is None else [n if math.isfinite(n) else str(n) for n in value.tolist()]
