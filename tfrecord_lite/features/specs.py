"""What users write in a schema. These classes only describe; `fields` gives them behaviour."""

from __future__ import annotations

import codecs
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

MAX_IMAGE_BYTES = 512 << 20
MAX_TENSOR_BYTES = 1 << 30
# A quoted string, which is left as it is, or the name of a spec class.
_SPEC_NAME = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\b([A-Z]\w+\()""")


class Spec:
    """Compares, hashes and prints by its attributes, and makes `spec | None` work."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __or__(self, other: None) -> OneOrNone:
        return OneOrNone(self) if other is None else NotImplemented

    __ror__ = __or__

    def _call(self, *arguments: str, **options: tuple[Any, Any]) -> str:
        """The source of this spec. `options` holds each value with its default."""
        named = [
            f"{name}={now!r}" for name, (now, usual) in options.items() if repr(now) != repr(usual)
        ]
        return f"{type(self).__name__}({', '.join([*arguments, *named])})"


class OneOrNone(Spec):
    """What `Text() | None` and the like give."""

    def __init__(self, element: Any) -> None:
        self.element = element

    def __repr__(self) -> str:
        return f"{source_of(self.element)} | None"


class Text(Spec):
    """Bytes as `str`. `Text("utf-32-le")` reads NumPy strings, and drops their NUL padding."""

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = codecs.lookup(encoding).name

    def __repr__(self) -> str:
        return self._call(*([] if self.encoding == "utf-8" else [repr(self.encoding)]))


class Raw(Spec):
    """An array stored as its little-endian bytes.

    A dimension is a number, -1 for whatever is left, or the key of an integer feature in the same
    record, which writing fills in.
    """

    def __init__(self, dtype: Any, shape: int | str | Iterable[int | str] = (-1,)) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        if self.dtype.kind not in "biufc":
            raise TypeError(f"Raw holds numbers, not {self.dtype}; for text, use Text(encoding)")
        sizes = [shape] if isinstance(shape, int | str) else shape
        self.shape = tuple(s if isinstance(s, str) else operator.index(s) for s in sizes)
        numbers = [size for size in self.shape if not isinstance(size, str)]
        if numbers.count(-1) > 1 or min(numbers, default=0) < -1:
            raise ValueError(f"a Raw shape holds sizes, keys and at most one -1, not {shape!r}")

    def __repr__(self) -> str:
        dtype = self.dtype.name if self.dtype.isnative else self.dtype.str
        return self._call(repr(dtype), *([] if self.shape == (-1,) else [repr(self.shape)]))


class Image(Spec):
    """An encoded picture as an array in a Pillow `mode`; `None` keeps the stored mode.

    EXIF rotation is ignored, as TensorFlow ignores it. `format` is how arrays and Pillow images
    are written; encoded bytes are written as they are.
    """

    def __init__(
        self, mode: str | None = "RGB", *, format: str = "png", max_bytes: int = MAX_IMAGE_BYTES
    ) -> None:
        modes = (None, "1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F")
        if mode not in modes:
            raise ValueError(f"mode must be one of {modes}, not {mode!r}")
        self.mode = mode
        self.format = {"jpg": "jpeg", "tif": "tiff"}.get(format.lower(), format.lower())
        formats = ("png", "jpeg", "webp", "bmp", "gif", "tiff")
        if self.format not in formats:
            raise ValueError(f"format must be one of {formats}, not {format!r}")
        self.max_bytes = max_bytes

    def __repr__(self) -> str:
        return self._call(
            mode=(self.mode, "RGB"),
            format=(self.format, "png"),
            max_bytes=(self.max_bytes, MAX_IMAGE_BYTES),
        )


class Tensor(Spec):
    """An array stored as a TensorProto. With a `dtype`, any other stored type is an error."""

    def __init__(self, dtype: Any = None, *, max_bytes: int = MAX_TENSOR_BYTES) -> None:
        self.dtype: np.dtype[Any] | None = None
        if dtype is not None:
            is_text = str(dtype) == "string" or np.dtype(dtype).kind in "SUO"
            self.dtype = np.dtype(object if is_text else dtype)
        self.max_bytes = max_bytes

    def __repr__(self) -> str:
        dtype = [] if self.dtype is None else [repr(self.dtype.name)]
        return self._call(*dtype, max_bytes=(self.max_bytes, MAX_TENSOR_BYTES))


class FixedLen(Spec):
    """Exactly as many elements as `shape` holds. `default` serves an absent or empty feature."""

    def __init__(self, element: Any, shape: int | Iterable[int] = (), default: Any = None) -> None:
        self.element = element
        self.shape = _known_shape(shape)
        self.default = default

    def __repr__(self) -> str:
        shape = [repr(self.shape)] if self.shape else []
        default = self.default.tolist() if hasattr(self.default, "tolist") else self.default
        return self._call(source_of(self.element), *shape, default=(default, None))


class VarLen(Spec):
    """Any number of elements, in rows of `shape`. An absent feature reads as empty."""

    def __init__(self, element: Any, shape: int | Iterable[int] = ()) -> None:
        self.element = element
        self.shape = _known_shape(shape)

    def __repr__(self) -> str:
        return self._call(source_of(self.element), *([repr(self.shape)] if self.shape else []))


class Steps(Spec):
    """A SequenceExample's feature list, with `spec` for each step.

    `key` is the stored name, for when it differs from the name in the schema.
    """

    def __init__(self, spec: Any, *, key: str | None = None) -> None:
        self.spec = spec
        self.key = key

    def __repr__(self) -> str:
        return self._call(source_of(self.spec), key=(self.key, None))


def source_of(spec: Any) -> str:
    """A spec as a user would type it."""
    if isinstance(spec, np.dtype):
        spec = spec.type
    if type(spec) is type:
        return f"np.{spec.__name__}" if issubclass(spec, np.generic) else spec.__name__
    return repr(spec).replace("numpy.", "np.")


def schema_source(schema: Mapping[str, Any]) -> str:
    """Python code that defines `schema`, with the import that it needs."""
    lines = ["import tfrecord_lite as tfr", "", "schema = {"]
    for name, spec in schema.items():
        source = _SPEC_NAME.sub(lambda m: f"tfr.{m[0]}" if m[1] else m[0], source_of(spec))
        lines.append(f"    {name!r}: {source},")
    return "\n".join([*lines, "}"])


def _known_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ValueError(
            f"a shape holds positive numbers, not {shape!r}. For an open first dimension, use "
            "VarLen(element, shape_of_one_row)."
        )
    return tuple(int(size) for size in sizes)
