"""Label maps: which id stands for which class."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TypeAlias

from google.protobuf import text_format

from tfrecord_lite.detection.textproto import MAX_TEXT_BYTES, parse_text
from tfrecord_lite.features.advice import near_match
from tfrecord_lite.framing.causes import HEAD_BYTES, recognise
from tfrecord_lite.protos import label_map_pb2
from tfrecord_lite.storage.atomic import publish_bytes
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.paths import (
    OutputPath,
    UnreadableFileError,
    name_of,
    read_text,
    resolve_path,
)
from tfrecord_lite.storage.urls import StorageOptions

LabelMapLike: TypeAlias = Mapping[int, str] | str | os.PathLike[str] | None

_MAX_ID = 2**31 - 1
_FORM = 'A label map has one block per class, such as: item { id: 1 name: "cat" }'
# A comment, a string, a bracket, or the name of a list of classes.
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{}<>\n]|\bitem\b|\blabel\b""")
# What people give in place of a label map, by a pattern in the text. The first match counts.
_OTHER_FILES = {
    r"\A\{\\rtf": "rich text. Save it again as plain text",
    r"\A\s*<": "XML",
    r"\A\s*[\[{]": "JSON",
    r"\A(node|library|versions|meta_graphs|saved_model_schema_version)\s*[:{]": (
        "a TensorFlow graph, which has the same suffix"
    ),
    r"\b(train_input_reader|eval_input_reader|num_classes)\b": (
        "a pipeline config. Give the file that its label_map_path names"
    ),
    r"^(names|nc) *:": "YOLO's data.yaml",
    r"\A[^{}]*\Z": "a list or table of class names",
}


class LabelMap(Mapping[int, str]):
    """A read-only mapping from class id to class name, in order of id.

    In a loaded map, an item's `display_name` is preferred to its `name`, and the first item with
    an id wins.

    Args:
        names: A dict from id to name, or another `LabelMap`.

    Attributes:
        path: The file that it was loaded from, or None.

    Raises:
        TypeError: `names` does not map integers to text.
        ValueError: An id is negative or over 2**31 - 1.

    Example:
        labels = LabelMap({1: "cat", 2: "dog"})
        labels.save("label_map.pbtxt")
    """

    def __init__(self, names: Mapping[int, str]) -> None:
        if isinstance(names, LabelMap):
            self._set_message(names._message, names.path, names._lines)
            return
        if not isinstance(names, Mapping):
            hint = " For a list of names, use dict(enumerate(names, 1))."
            raise TypeError(
                'a LabelMap is made from a dict such as {1: "cat"}, or by LabelMap.load(path), '
                f"not from {type(names).__name__}.{hint if isinstance(names, list | tuple) else ''}"
            )
        message = label_map_pb2.LabelMap()
        for label, name in names.items():
            if not hasattr(label, "__index__") or not isinstance(name, str):
                raise TypeError(
                    f'a label map goes from id to name, as in {{1: "cat"}}, not {label!r}: '
                    f"{name!r}{_advice_for_entry(label, name)}"
                )
            if not 0 <= label <= _MAX_ID:
                raise ValueError(f"the id of {name!r} is {label}, outside 0 to {_MAX_ID:,}")
            message.item.add(id=operator.index(label), name=str(name))
        self._set_message(message, None)

    @classmethod
    def load(cls, path: OutputPath, *, storage_options: StorageOptions = None) -> LabelMap:
        """Read a `.pbtxt` file.

        Args:
            path: A path or URL.
            storage_options: See `tfrecord_lite.read_records`.

        Returns:
            The label map.

        Raises:
            ValueError: The file is not a valid label map. The message gives the line and the cause.
            FileNotFoundError: There is no such file.
        """
        resolved = resolve_path(path, storage_options)
        name = name_of(resolved)
        try:
            text = read_text(resolved, limit=MAX_TEXT_BYTES)
        except UnreadableFileError:
            if os.path.isfile(name) and LocalFile(name).first_length() is not None:
                raise ValueError(f"{name} is a TFRecord file, not a label map. {_FORM}") from None
            raise
        label_map = cls._from_text(text, name)
        if not label_map:
            raise ValueError(f"{name} holds no class. {_FORM}")
        return label_map

    def save(self, path: OutputPath, *, storage_options: StorageOptions = None) -> None:
        """Write a `.pbtxt` file in UTF-8. A loaded map keeps its display names and keypoints.

        Args:
            path: A path or URL. The file appears whole or not at all, and a missing folder is
                created.
            storage_options: See `tfrecord_lite.read_records`.
        """
        publish_bytes(path, self._text().encode(), storage_options)

    def id_of(self, name: str) -> int | None:
        """Look up a class text as TensorFlow does.

        Args:
            name: Text that is compared exactly with each `name` and `display_name`.

        Returns:
            The id, or None if the map has no such class.
        """
        return self._ids.get(name)

    def __getitem__(self, label: int) -> str:
        return self._names[label]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"LabelMap({self._names!r})"

    def __getstate__(self) -> tuple[bytes, str | None]:
        return self._message.SerializeToString(), self.path

    def __setstate__(self, state: tuple[bytes, str | None]) -> None:
        self._set_message(label_map_pb2.LabelMap.FromString(state[0]), state[1])

    @classmethod
    def _from_text(cls, text: str, name: str) -> LabelMap:
        """The label map in the text of the file `name`. It may be empty."""
        try:
            message = parse_text(text, label_map_pb2.LabelMap(), name)
        except ValueError:
            if other := _other_file(text):
                raise ValueError(
                    f"{name} is not a label map: it looks like {other}. {_FORM}"
                ) from None
            raise
        # AVA's lists of actions have `label` blocks in place of items.
        for action in message.label:
            message.item.add(id=action.label_id, name=action.name)
        message.ClearField("label")
        lines = _item_lines(text)
        for item, line in zip(message.item, lines, strict=False):
            if item.id < 0:
                raise ValueError(
                    f"{name}, line {line}: the id of {item.name!r} is {item.id}. Ids start at 1."
                )
        label_map = cls.__new__(cls)
        label_map._set_message(message, name, lines)
        return label_map

    @classmethod
    def _from_items(cls, items: Iterable[label_map_pb2.LabelMapItem]) -> LabelMap:
        label_map = cls.__new__(cls)
        label_map._set_message(label_map_pb2.LabelMap(item=items), None)
        return label_map

    @cached_property
    def _lowered(self) -> LabelMap:
        """The same classes with each id less by 1. Id 0 is left out."""
        items = LabelMap._from_items(item for item in self._message.item if item.id)._items()
        for item in items:
            item.id -= 1
        return LabelMap._from_items(items)

    @cached_property
    def _keypoint_names(self) -> dict[str, dict[int, str]]:
        """For each class's name, the names of its keypoints in order of id."""
        names = {}
        for item in reversed(self._message.item):
            points = sorted(item.keypoints, key=lambda point: point.id)
            by_id = {point.id: point.label for point in points}
            # Keypoints that were written without ids all have id 0.
            is_numbered = len(by_id) == len(points)
            names[self[item.id]] = (
                by_id if is_numbered else dict(enumerate(p.label for p in points))
            )
        return names

    def _text(self) -> str:
        return text_format.MessageToString(self._message, as_utf8=True)

    def _items(self) -> list[label_map_pb2.LabelMapItem]:
        """The protobuf items as they were written, duplicates included."""
        return list(self._message.item)

    def _line_of_item(self, number: int) -> int | None:
        """The line on which an item starts, if the map was loaded from a file."""
        return self._lines[number] if number < len(self._lines) else None

    def _nearest_name(self, name: str) -> str | None:
        return near_match(name.strip()[:256], self._ids)

    def _set_message(
        self, message: label_map_pb2.LabelMap, path: str | None, lines: Iterable[int] = ()
    ) -> None:
        self.path = path
        self._message = message
        self._lines = list(lines)
        names: dict[int, str] = {}
        for item in message.item:
            names.setdefault(item.id, item.display_name or item.name)
        self._names = dict(sorted(names.items()))
        # As in TensorFlow, a repeated text gets its last id. If it is both a name and a display
        # name, it gets the larger of the two ids.
        self._ids: dict[str, int] = {item.name: item.id for item in message.item if item.name}
        displayed = {item.display_name: item.id for item in message.item if item.display_name}
        for name, label in displayed.items():
            self._ids[name] = max(label, self._ids.get(name, 0))


def as_label_map(
    label_map: LabelMapLike, storage_options: StorageOptions = None
) -> LabelMap | None:
    """Convert the value of an argument named `label_map`."""
    if label_map is None or isinstance(label_map, LabelMap):
        return label_map
    if isinstance(label_map, str | os.PathLike):
        return LabelMap.load(label_map, storage_options=storage_options)
    return LabelMap(label_map)


def _item_lines(text: str) -> list[int]:
    """The line of each `item` block, followed by that of each `label` block."""
    lines: dict[str, list[int]] = {"item": [], "label": []}
    field, depth, line = "item", 0, 1
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token in ("{", "<"):
            if depth == 0:
                lines[field].append(line)
            depth += 1
        elif token in ("}", ">"):
            depth -= 1
        elif depth == 0 and token in lines:
            field = token
    return lines["item"] + lines["label"]


def _other_file(text: str) -> str | None:
    """What `text` looks like, unless it starts as a label map does."""
    if (other := recognise(text[:HEAD_BYTES].encode())) and other.kind == "download":
        return f"{other.what}. {other.advice.rstrip('.')}"
    head = re.sub(r"(?m)^[ \t]*#.*", "", text[: 1 << 16]).lstrip()
    if re.match(r"(item|label)\s*(:\s*)?([{<\[]|id\b *:|name *:)", head):
        return None
    matches = (what for pattern, what in _OTHER_FILES.items() if re.search(pattern, head, re.M))
    return next(matches, None)


def _advice_for_entry(label: object, name: object) -> str:
    if isinstance(label, str) and hasattr(name, "__index__"):
        return ". Exchange the keys and the values."
    if isinstance(label, str) and label.isdecimal():
        return ". Convert the keys with int(), since JSON stores them as text."
    if isinstance(name, Mapping) and "name" in name:
        return '. For a category index, take the "name" of each value.'
    return ""
