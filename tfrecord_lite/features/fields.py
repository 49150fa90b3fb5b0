"""A schema, checked and compiled into one `Field` a name."""

from __future__ import annotations

import enum
import math
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features import specs
from tfrecord_lite.features.elements import Element, Number, element_for
from tfrecord_lite.features.values import BytesList, object_array
from tfrecord_lite.framing.spans import Array


class Arity(enum.Enum):
    ONE = enum.auto()
    ONE_OR_NONE = enum.auto()
    MANY = enum.auto()


class Field:
    """How many of which element a feature, or each step of a feature list, holds.

    Arity counts groups of `size` elements, each arranged as `shape`.
    """

    def __init__(self, name: str, spec: Any) -> None:
        self.name = self.key = name
        self.asked = specs.source_of(spec)
        self.has_steps = isinstance(spec, specs.Steps)
        if self.has_steps:
            self.key, spec = name if spec.key is None else spec.key, spec.spec

        self.arity, self.shape, element_spec = _take_apart(spec)
        self.size = math.prod(self.shape)
        self.element_source = specs.source_of(element_spec)
        element = element_for(element_spec)
        if element is None:
            raise TypeError(f"schema[{name!r}]: {_not_a_spec(element_spec, self.asked)}")
        self.element: Element = element
        self.is_number = isinstance(element, Number)
        self.default: Array | None = None
        if isinstance(spec, specs.FixedLen) and spec.default is not None:
            self.default = self._stored_default(spec.default)
        self.is_required = self.arity is Arity.ONE and self.default is None and not self.has_steps

    def store(self, value: Any, dimensions: dict[str, int]) -> Array | BytesList:
        """One record's value, or one step's, as it is stored."""
        if isinstance(self.element, Number):
            array = self.element.store(value)
            self._check_shape(array.shape)
            return array.reshape(-1)
        items = [value]
        found = []
        for _ in range(len(self.shape) + (self.arity is Arity.MANY)):
            if not all(map(_is_sequence, items)):
                break
            if len({len(item) for item in items}) > 1:
                raise EncodeError(
                    f"its rows differ in length, but the schema asks for {self.asked}"
                )
            found.append(len(items[0]) if items else 0)
            items = [inner for item in items for inner in item]
        self._check_shape(tuple(found))
        return BytesList([self.element.encode(item, dimensions) for item in items])

    def _check_shape(self, found: tuple[int, ...]) -> None:
        """Values may come in the field's shape, or flat."""
        count = math.prod(found)
        if self.arity is Arity.MANY:
            is_shaped = bool(found) and found[1:] == self.shape
            fits = is_shaped or count == 0 or (len(found) == 1 and count % self.size == 0)
        else:
            fits = found == self.shape or found == (self.size,)
        if not fits:
            element = self.element_source
            rows = f"VarLen({element}{f', {found[1:]}' if found[1:] else ''})"
            better = f"FixedLen({element}, {found}) or {rows}" if found else element
            what = f"values of shape {found}" if found else "a single value"
            raise EncodeError(f"got {what}, but the schema asks for {self.asked}. Use {better}.")

    def _stored_default(self, default: Any) -> Array:
        if self.element.dimension_keys:
            raise ValueError(f"schema[{self.name!r}]: a Raw with keys in its shape has no default")
        if np.isscalar(default) and self.shape:
            default = object_array([default] * self.size).reshape(self.shape)
        try:
            stored = self.store(default, {})
        except EncodeError as error:
            raise ValueError(f"schema[{self.name!r}]: the default does not fit: {error}") from None
        return object_array(stored) if isinstance(stored, list) else stored.copy()


def compile_schema(schema: Mapping[str, Any]) -> list[Field]:
    for name in schema:
        if not isinstance(name, str):
            raise TypeError(f"the keys of a schema are text, not {name!r}")
    return [Field(name, spec) for name, spec in schema.items()]


def _take_apart(spec: Any) -> tuple[Arity, tuple[int, ...], Any]:
    if isinstance(spec, specs.FixedLen):
        return Arity.ONE, spec.shape, spec.element
    if isinstance(spec, specs.VarLen):
        return Arity.MANY, spec.shape, spec.element
    if isinstance(spec, specs.OneOrNone):
        return Arity.ONE_OR_NONE, (), spec.element
    origin, arguments = typing.get_origin(spec), typing.get_args(spec)
    if origin is list and len(arguments) == 1:
        return Arity.MANY, (), arguments[0]
    others = [argument for argument in arguments if argument is not type(None)]
    if origin in (typing.Union, types.UnionType) and len(others) == 1:
        return Arity.ONE_OR_NONE, (), others[0]
    return Arity.ONE, (), spec


def _not_a_spec(element: Any, asked: str) -> str:
    if type(element) is type and issubclass(element, specs.Spec):
        return f"write {element.__name__}(...) with its brackets"
    if type(element).__module__.startswith("tensorflow"):
        return (
            "TensorFlow's specs and types are not read: use FixedLen(int), VarLen(float) and so on"
        )
    if isinstance(element, specs.Spec) or typing.get_origin(element):
        return (
            f"{asked} nests two counts. VarLen already reads an absent feature as empty, "
            "a shape gives rows, and Steps(VarLen(...)) reads a feature list."
        )
    return (
        f"{asked} is not a spec. An element is int, float, bool, bytes, str, a NumPy number type, "
        "Text, Raw, Image or Tensor: the type itself, without quotes."
    )


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
