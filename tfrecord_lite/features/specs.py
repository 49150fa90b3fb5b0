"""What users write in a schema. These classes only describe; `schema` gives them behaviour."""

from __future__ import annotations

import codecs
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from tfrecord_lite._arguments import check_choice, check_int

ImageMode: TypeAlias = Literal[
    "1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "I;16", "F"
]
ImageFormat: TypeAlias = Literal["png", "jpeg", "webp", "bmp", "gif", "tiff"]
ImageFit: TypeAlias = Literal["cover", "pad", "stretch"]
Resample: TypeAlias = Literal["nearest", "bilinear", "bicubic", "lanczos"]

MAX_IMAGE_BYTES = 512 << 20
MAX_TENSOR_BYTES = 1 << 30
# Values of these modes cannot be interpolated.
_NEAREST_ONLY_MODES = ("1", "P", "HSV")
_FORMAT_SPELLINGS = {"jpg": "jpeg", "jpe": "jpeg", "jfif": "jpeg", "tif": "tiff"}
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
            f"{name}={value!r}"
            for name, (value, default) in options.items()
            if repr(value) != repr(default)
        ]
        return f"{type(self).__name__}({', '.join([*arguments, *named])})"


class OneOrNone(Spec):
    """What `Text() | None` and the like give."""

    def __init__(self, element: Any) -> None:
        self.element = element

    def __repr__(self) -> str:
        return f"{source_of(self.element)} | None"


class Text(Spec):
    """Text that is stored as bytes. `str` in a schema is short for `Text("utf-8")`.

    Args:
        encoding: A Python codec. "utf-32-le" reads what `tobytes()` makes of a NumPy string, and
            drops its NUL padding.

    Attributes:
        encoding: The codec's standard name.

    Raises:
        LookupError: There is no such codec.
    """

    def __init__(self, encoding: str = "utf-8") -> None:
        self.encoding = codecs.lookup(encoding).name

    def __repr__(self) -> str:
        return self._call(*([] if self.encoding == "utf-8" else [repr(self.encoding)]))


class Raw(Spec):
    """An array stored as its little-endian bytes.

    Args:
        dtype: A NumPy number type, or bool. For big-endian data, give one such as ">u2".
        shape: The array's shape. Each dimension is a number, -1 to infer it, or the key of an
            integer feature in the same record. Writing fills such keys in.

    Attributes:
        dtype: The type, as a `np.dtype`.
        shape: The shape, as a tuple.

    Raises:
        TypeError: `dtype` is not a number type.
        ValueError: `shape` has a size below -1, or more than one -1.

    Example:
        schema = {"image": tfr.Raw("uint8", ("height", "width", 3))}
    """

    def __init__(self, dtype: DTypeLike, shape: int | str | Iterable[int | str] = (-1,)) -> None:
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
    """An encoded image, read as an array. It needs Pillow.

    JPEG, PNG, GIF, BMP, WebP, TIFF and PPM are read. EXIF rotation is ignored, as in TensorFlow.

    Args:
        mode: The Pillow mode to convert to, such as "RGB" or "L". None keeps the stored channels
            and bit depth, so a 16-bit image gives uint16.
        size: The height and width to resize to when reading, with antialiasing. A batch is then
            one array, such as uint8 `[n, height, width, 3]`. Writing does not resize. A large JPEG
            is decoded at a reduced size, so its values differ slightly from a full decode's.
        fit: How an image gets that size. "cover" scales it until it fills the size, and takes the
            centre. "pad" scales it to fit, and centres it on zeros. "stretch" distorts it.
        resample: The filter for resizing. "nearest" makes no new values, as a class mask needs.
        format: How arrays and Pillow images are written. Encoded bytes are written unchanged.
            PNG holds uint8 and uint16, and TIFF also int32, float32 and CMYK. An array that `mode`
            or `format` would not give back, apart from JPEG's compression, is refused.
        max_bytes: The limit on the size of a decoded image, before any resizing.

    Attributes:
        mode, size, fit, resample, format, max_bytes: As given.

    Raises:
        ValueError: An argument is invalid, or `mode` cannot be resized.

    Example:
        schema = {"image/encoded": tfr.Image(size=(224, 224)), "depth": tfr.Image(None)}
    """

    # Older pickles lack these attributes.
    size: tuple[int, int] | None = None
    fit: ImageFit = "cover"
    resample: Resample = "bilinear"

    def __init__(
        self,
        mode: ImageMode | None = "RGB",
        *,
        size: tuple[int, int] | None = None,
        fit: ImageFit = "cover",
        resample: Resample = "bilinear",
        format: ImageFormat = "png",
        max_bytes: int = MAX_IMAGE_BYTES,
    ) -> None:
        self.mode, self.format, self.max_bytes = mode, format_name(format), max_bytes
        check_choice("mode", mode, (None, *get_args(ImageMode)))
        check_choice("format", self.format, get_args(ImageFormat))
        check_choice("resample", resample, get_args(Resample))
        check_fit(fit)
        if size is not None:
            if mode is None:
                raise ValueError('with a size, mode must be one such as "RGB" or "L", not None')
            if mode in _NEAREST_ONLY_MODES and resample != "nearest":
                raise ValueError(f'with a size, the mode {mode!r} needs resample="nearest"')
            self.size, self.fit, self.resample = height_and_width(size), fit, resample
        elif fit != "cover" or resample != "bilinear":
            given = f"fit={fit!r}" if fit != "cover" else f"resample={resample!r}"
            raise ValueError(f"{given} needs a size, such as size=(224, 224)")

    def __repr__(self) -> str:
        return self._call(
            mode=(self.mode, "RGB"),
            size=(self.size, None),
            fit=(self.fit, "cover"),
            resample=(self.resample, "bilinear"),
            format=(self.format, "png"),
            max_bytes=(self.max_bytes, MAX_IMAGE_BYTES),
        )


class Tensor(Spec):
    """An array stored as a TensorProto, as `tf.io.serialize_tensor` writes it.

    bfloat16 is read as float32, and strings as an object array of bytes.

    Args:
        dtype: The type that every tensor must have, and that values are written as. With None,
            any type is read, and each value is written in its own type.
        max_bytes: The limit on the size of a decoded array.

    Attributes:
        dtype: The type as a `np.dtype`, or None.
        max_bytes: As given.
    """

    def __init__(
        self, dtype: DTypeLike | None = None, *, max_bytes: int = MAX_TENSOR_BYTES
    ) -> None:
        self.dtype: np.dtype[Any] | None = None
        if dtype is not None:
            is_text = str(dtype) == "string" or np.dtype(dtype).kind in "SUO"
            self.dtype = np.dtype(object if is_text else dtype)
        self.max_bytes = max_bytes

    def __repr__(self) -> str:
        dtype = [] if self.dtype is None else [repr(self.dtype.name)]
        return self._call(*dtype, max_bytes=(self.max_bytes, MAX_TENSOR_BYTES))


# A type is int, float, bool, bytes, str or a NumPy number type.
ElementSpec: TypeAlias = type | np.dtype[Any] | Text | Raw | Image | Tensor


class FixedLen(Spec):
    """A fixed number of elements in every record.

    Args:
        element: `int`, `float`, `bool`, `bytes`, `str`, a NumPy number type, or a `Text`, `Raw`,
            `Image` or `Tensor`.
        shape: How the elements are arranged. `()` is one bare value.
        default: The value for a feature that is absent or empty. A single value is repeated to
            fill `shape`. With None, such a feature is an error.

    Attributes:
        element, shape, default: As given, with `shape` as a tuple.

    Raises:
        ValueError: A size in `shape` is not a positive integer.

    Example:
        schema = {"matrix": tfr.FixedLen(float, (3, 3), default=0)}
    """

    def __init__(
        self, element: ElementSpec, shape: int | Iterable[int] = (), default: Any = None
    ) -> None:
        self.element = element
        self.shape = _known_shape(shape)
        self.default = default

    def __repr__(self) -> str:
        shape = [repr(self.shape)] if self.shape else []
        default = self.default.tolist() if hasattr(self.default, "tolist") else self.default
        return self._call(source_of(self.element), *shape, default=(default, None))


class VarLen(Spec):
    """Any number of elements. An absent feature reads as empty, and a batch is a `Ragged`.

    `list[int]` in a schema is short for `VarLen(int)`.

    Args:
        element: See `FixedLen`.
        shape: The shape of each row, if the elements come in groups.

    Attributes:
        element, shape: As given, with `shape` as a tuple.

    Raises:
        ValueError: A size in `shape` is not a positive integer.

    Example:
        schema = {"tokens": tfr.VarLen(int), "boxes": tfr.VarLen(float, (4,))}
    """

    def __init__(self, element: ElementSpec, shape: int | Iterable[int] = ()) -> None:
        self.element = element
        self.shape = _known_shape(shape)

    def __repr__(self) -> str:
        return self._call(source_of(self.element), *([repr(self.shape)] if self.shape else []))


class Steps(Spec):
    """A SequenceExample's feature list. An absent one reads as empty, and a batch is a `Ragged`.

    Args:
        spec: What each step holds: any spec other than `Steps`.
        key: The stored key, if it differs from the name in the schema. This is needed where one
            key names both a context feature and a feature list.

    Attributes:
        spec, key: As given.

    Example:
        schema = {"reward": tfr.Steps(float), "action": tfr.Steps(tfr.FixedLen(float, (7,)))}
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
            f"a shape holds positive integers, not {shape!r}. For any number of rows, use "
            "VarLen(element, shape_of_one_row)."
        )
    return tuple(int(size) for size in sizes)


def format_name(stated: str) -> str:
    """The usual name of an image format, such as "jpeg" for "JPG", ".jpg" or "image/jpeg"."""
    name = stated.lower().strip(". ").removeprefix("image/")
    return _FORMAT_SPELLINGS.get(name, name)


def check_fit(fit: str) -> None:
    check_choice("fit", fit, get_args(ImageFit))


def height_and_width(size: Any) -> tuple[int, int]:
    """Check the `size` of an image."""
    if np.shape(size) != (2,):
        raise ValueError(f"size must be (height, width), such as (224, 224), not {size!r}")
    return check_int("height", size[0], minimum=1), check_int("width", size[1], minimum=1)
