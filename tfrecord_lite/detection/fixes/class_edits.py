"""Renaming, merging and selecting classes, and the label map that matches the result.

Classes keep their ids, so that splits that are fixed separately, and any model that was trained on
them, still agree. A renamed class keeps its id, and merged classes take one of theirs.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches

from tfrecord_lite._wording import listed
from tfrecord_lite.detection.classes import ClassKey, StoredClass, next_free_ids, number_classes
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.errors import argument
from tfrecord_lite.features.advice import near_match

_MAX_NAMES_SHOWN = 10


class ClassEdits:
    """Gives each class name its new name, or None if the class is dropped.

    All renames happen at once, so two classes can be exchanged. `classes` holds the new names.
    With a `label_map`, an item's `name` and `display_name` stand for the same class.

    Args:
        names: The class names in the data.
        rename: The new name for each old one.
        classes: The classes to keep, or None for all.
        label_map: The label map of the data, whose classes count as present too.

    Raises:
        ValueError: A name in `rename` or `classes` matches no class. The nearest one is given.
    """

    def __init__(
        self,
        names: Iterable[str],
        *,
        rename: Mapping[str, str] | None = None,
        classes: Iterable[str] | None = None,
        label_map: LabelMap | None = None,
    ) -> None:
        self._label_map = LabelMap({}) if label_map is None else label_map
        items = self._label_map._items()
        in_map = [name for item in items for name in (item.name, item.display_name) if name]
        known = dict.fromkeys([*names, *in_map])

        self._renames: dict[ClassKey, str] = {}
        for old, new in _checked_renames(rename).items():
            _require_known(old, known, "rename")
            if self._renames.setdefault(self._identity(old), new) != new:
                raise ValueError(f"{argument('rename')} gives the class {old!r} two new names")
        self._selected = _checked_classes(classes)
        remaining = dict.fromkeys(map(self._renamed, known))
        for name in self._selected or ():
            if name in known and name not in remaining:
                raise ValueError(
                    f"{argument('classes')} takes the names after renaming: give "
                    f"{self._renamed(name)!r} instead of {name!r}"
                )
            _require_known(name, remaining, "classes")
        self._kept = {self._identity(name) for name in self._selected or ()}

    def __call__(self, name: str) -> str | None:
        new = self._renamed(name)
        return new if self._selected is None or self._identity(new) in self._kept else None

    def is_renamed(self, name: str) -> bool:
        return self._renamed(name) != name

    def new_label_map(self) -> LabelMap:
        """The label map after the edits. Items that are kept keep their keypoints."""
        items = sorted(self._label_map._items(), key=lambda item: item.id)
        unchanged = {item.id for item in items if item.id not in self._renames}
        result, added = [], set()
        for item in items:
            name = self(item.name or item.display_name)
            if name is None:
                continue
            if item.id in unchanged:
                result.append(item)
            elif self._label_map.id_of(name) not in unchanged and name not in added:
                added.add(name)
                renamed = copy.deepcopy(item)
                renamed.ClearField("display_name")
                renamed.name = name
                result.append(renamed)
        # Classes that were asked for, but that the label map lacks, get the next free ids.
        known = LabelMap._from_items(result)
        wanted = dict.fromkeys(self._selected or self._renames.values())
        missing = [name for name in wanted if known.id_of(name) is None]
        extra = LabelMap(next_free_ids(missing, self._label_map))
        return LabelMap._from_items([*result, *extra._items()])

    def _identity(self, name: str) -> ClassKey:
        label = self._label_map.id_of(name)
        return name if label is None else label

    def _renamed(self, name: str) -> str:
        return self._renames.get(self._identity(name), name)


def label_map_from_pairs(
    pairs: Collection[StoredClass], rename: Mapping[str, str] | None
) -> LabelMap:
    """The label map that the (name, label) pairs in the data imply.

    Names that never have a label get the next free ids, in sorted order. Two names may have the
    same label only if `rename` merges them.
    """
    renames = _checked_renames(rename)
    names: dict[int, str] = {}
    labels: dict[str, int] = {}
    labelled = [(name, label) for name, label in pairs if name and label is not None]
    # Renamed classes come last, so that a label gets the name that stays.
    for name, label in sorted(labelled, key=lambda pair: (pair[0] in renames, pair)):
        first = names.setdefault(label, name)
        if label < 0:
            conflict = f"{name!r} has the label {label}"
        elif renames.get(first, first) != renames.get(name, name):
            conflict = f"label {label} is both {first!r} and {name!r}"
        elif labels.setdefault(name, label) != label:
            conflict = f"{name!r} has both label {labels[name]} and label {label}"
        else:
            continue
        raise ValueError(
            f"no label map matches these records: {conflict}. Give the right one with "
            f"{argument('label_map')}, and add {argument('relabel', True)}."
        )
    ids, _ = number_classes([pair for pair in pairs if pair[0] not in labels], LabelMap(names))
    return LabelMap(names | {label: name for name, label in ids.items()})


def _checked_renames(rename: Mapping[str, str] | None) -> Mapping[str, str]:
    if rename is None:
        return {}
    if not isinstance(rename, Mapping) or not all(
        isinstance(name, str) for pair in rename.items() for name in pair
    ):
        raise TypeError(f'rename takes a dict of names, such as {{"puppy": "dog"}}, not {rename!r}')
    for old, new in rename.items():
        if not new.strip():
            raise ValueError(
                f"the new name of {old!r} is empty. To drop a class, list the others in "
                f"{argument('classes')}."
            )
    return rename


def _checked_classes(classes: Iterable[str] | None) -> list[str] | None:
    if classes is None:
        return None
    names = [] if isinstance(classes, str) else list(classes)
    if isinstance(classes, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f'classes takes a list of names, such as ["cat", "dog"], not {classes!r}')
    if not names:
        raise ValueError(f"{argument('classes')} is empty, which would drop every box")
    return names


def _require_known(name: str, known: Collection[str], option: str) -> None:
    if name in known:
        return
    # The name is certainly wrong, so a looser match than `near_match` gives still helps.
    text = name.strip()[:256]
    if not known:
        advice = f"The data has no class names: give them with {argument('label_map')}."
    elif near := near_match(text, known) or "".join(get_close_matches(text, known, n=1)):
        advice = f"Did you mean {near!r}?"
    else:
        advice = f"The classes are {listed(map(repr, sorted(known)), _MAX_NAMES_SHOWN)}."
    raise ValueError(f"{argument(option)} names {name!r}, but there is no such class. {advice}")
