"""Printing the fields of other protobuf messages: as a tree for people, and in full as JSON."""

from __future__ import annotations

import argparse
from collections import defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from tfrecord_lite._wording import printable
from tfrecord_lite.cli.print_values import (
    as_json,
    example_as_json,
    print_example,
    shortened_bytes,
)
from tfrecord_lite.features.field_tree import Field, is_likely_float

_SHOWN_NUMBERS, _SHOWN_REPEATS = 8, 5
# The kinds that a number alone does not show.
_NAMED_KINDS = ("float", "double", "fixed32", "fixed64")


def add_proto(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--proto",
        metavar="TYPE",
        help="read the records as another protobuf message: MODULE:CLASS, or FILE.desc:NAME for "
        "a descriptor set from protoc",
    )


def print_fields(fields: list[Field], indent: str, unknown_note: str = "") -> None:
    """`unknown_note` is printed after each number that stands where a name was expected."""
    by_name = defaultdict(list)
    for field in fields:
        by_name[field.name].append(field)
    for name, values in by_name.items():
        is_named = isinstance(name, str)
        label = f"{indent}{printable(str(name))}{'' if is_named else unknown_note}:"
        if not any(isinstance(field.value, bytes | list) for field in values):
            print(label, _numbers(values))
            continue
        for field in values[:_SHOWN_REPEATS]:
            limit = f" (not parsed: {field.limit})" if field.limit else ""
            if field.kind == "message":
                print(f"{label}{limit}" if field.value or limit else f"{label} (empty)")
                print_fields(field.value, indent + "  ", unknown_note if is_named else "")
            elif field.kind == "Example":
                print(label, "Example")
                print_example(field.value, indent + "  ")
            elif field.kind == "empty":
                print(label, "(empty)")
            elif isinstance(field.value, bytes):
                print(label, printable(shortened_bytes(field.value)) + _as_float(field) + limit)
            else:
                print(label, _numbers([field]))
        if len(values) > _SHOWN_REPEATS:
            print(label, f"... {len(values) - _SHOWN_REPEATS:,} more")


def field_as_json(field: Field) -> dict[str, Any]:
    value = field.value
    if field.kind == "message":
        value = [*map(field_as_json, value)]
    elif field.kind == "Example":
        value = example_as_json(value)
    elif isinstance(value, bytes):
        value = as_json(value)
    else:
        [value] = as_json(np.array([value]))
    result = {"field": field.name, "kind": field.kind, "value": value}
    return result | {"not_parsed": field.limit} if field.limit else result


def _as_float(field: Field) -> str:
    """Four bytes are often one float, such as a scalar in a TensorBoard log."""
    if field.kind != "bytes" or len(field.value) != 4:
        return ""
    [number] = np.frombuffer(field.value, "<f4")
    return f" ({number!s} as a float)" if is_likely_float(float(number)) else ""


def _numbers(fields: list[Field]) -> str:
    parts = []
    for kind, run in groupby(fields[:_SHOWN_NUMBERS], lambda field: field.kind):
        numbers = printable(", ".join(str(field.value) for field in run))
        parts.append(f"{numbers} ({kind})" if kind in _NAMED_KINDS else numbers)
    if len(fields) > _SHOWN_NUMBERS:
        parts.append(f"... {len(fields) - _SHOWN_NUMBERS:,} more")
    return ", ".join(parts)
