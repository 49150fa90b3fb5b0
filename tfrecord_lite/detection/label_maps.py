"""Label maps: which id stands for which class."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import text_format

from tfrecord_lite.detection.textproto import parse_text, read_text
from tfrecord_lite.features.advice import near_match
from tfrecord_lite.protos import label_map_pb2

LabelMapLike: TypeAlias = "Mapping[int, str] | str | os.PathLike[str] | None"

_MAX_ID = 2**31 - 1


class LabelMap(Mapping[int, str]):
    """Class names by id, in order of id. `LabelMap({1: "cat"})`, or `LabelMap.load(path)`.

    An item's `display_name` is preferred to its `name`, and the first item with an id wins.
    """

    def __init__(self, names: Mapping[int, str]) -> None:
        if isinstance(names, LabelMap):
            self._adopt(names._message, names.path)
            return
        if not isinstance(names, Mapping):
            raise TypeError(
                'a LabelMap is made from a dict such as {1: "cat"}, or by LabelMap.load(path), '
                f"not from {type(names).__name__}"
            )
        message = label_map_pb2.LabelMap()
        for label, name in names.items():
            if not hasattr(label, "__index__") or not isinstance(name, str):
                raise TypeError(
                    f'a label map goes from id to name, as in {{1: "cat"}}, not {label!r}: {name!r}'
                )
            if not 0 <= label <= _MAX_ID:
                raise ValueError(f"the id of {name!r} is {label}, outside 0 to {_MAX_ID:,}")
            message.item.add(id=operator.index(label), name=str(name))
        self._adopt(message, None)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> LabelMap:
        """Read a `.pbtxt` file. A syntax error is a `ValueError` with file, line and cause."""
        name = os.fsdecode(path)
        message = parse_text(read_text(name), label_map_pb2.LabelMap(), name)
        for action in message.label:
            message.item.add(id=action.label_id, name=action.name)
        message.ClearField("label")
        if not message.item:
            raise ValueError(f'{name} holds no class. Each needs: item {{ id: 1 name: "cat" }}')
        for item in message.item:
            if item.id < 0:
                raise ValueError(f"{name}: the id of {item.name!r} is {item.id}. Ids start at 1.")
        label_map = cls.__new__(cls)
        label_map._adopt(message, name)
        return label_map

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.pbtxt` file in UTF-8. A loaded map keeps its display names and keypoints."""
        Path(path).write_bytes(text_format.MessageToString(self._message, as_utf8=True).encode())

    def id_of(self, name: str) -> int | None:
        """The id that TensorFlow gives to this class text, or None if it is not in the map."""
        return self._ids.get(name)

    def _adopt(self, message: Any, path: str | None) -> None:
        self.path = path
        self._message = message
        names: dict[int, str] = {}
        for item in message.item:
            names.setdefault(item.id, item.display_name or item.name)
        self._names = dict(sorted(names.items()))
        # Within a field the last duplicate wins; between the two fields, the larger id.
        self._ids = {item.name: item.id for item in message.item if item.name}
        displayed = {item.display_name: item.id for item in message.item if item.display_name}
        for name, label in displayed.items():
            self._ids[name] = max(label, self._ids.get(name, 0))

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
        self._adopt(label_map_pb2.LabelMap.FromString(state[0]), state[1])


def as_label_map(label_map: LabelMapLike) -> LabelMap | None:
    """What every argument named `label_map` goes through."""
    if label_map is None or isinstance(label_map, LabelMap):
        return label_map
    if isinstance(label_map, str | os.PathLike):
        return LabelMap.load(label_map)
    return LabelMap(label_map)


def items_of(label_map: LabelMap) -> list[Any]:
    """The items as they were written, duplicates included."""
    return list(label_map._message.item)


def nearest_name(label_map: LabelMap, name: str) -> str | None:
    return near_match(name.strip()[:256], label_map._ids)
