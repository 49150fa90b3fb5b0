"""The class of a box or of a whole image, from its stored id, its text and the label map.

As in TensorFlow, the text takes priority over the id that is stored with it.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.boxes import UNKNOWN_LABEL, Boxes
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.parse import counts_from_zero, text_of, values_under
from tfrecord_lite.detection.samples import Sample, box_groups, shallow_copy
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.tensors import decode_tensor, is_tensor
from tfrecord_lite.features.text import utf8_text, utf32_text
from tfrecord_lite.features.values import BYTES, FeatureList

# A class as a record has it: its text or "", and its id or None.
StoredClass: TypeAlias = tuple[str, int | None]
# A class's text, or its id if it has no text.
ClassKey: TypeAlias = str | int
NO_CLASS = "(no class)"
# A new class in every record must not fill the memory.
MAX_CLASSES = 100_000

# The keys of one group hold the id and the text of the same class. Earlier ones take precedence.
_LABEL_KEYS = (
    *(keys.IMAGE_TEXT, keys.IMAGE_LABEL, "label", "class"),
    *("label_name", "label_text", "label_id", "class_name", "class_text", "class_id"),
)
_CATEGORY_KEYS = ("category_name", "category", "category_id")
_NAME_KEYS = (keys.FILENAME, "filename", "file_name", "image_name", keys.SOURCE_ID)
# Patterns that match from the start of a word to the end of a key.
_TEXT_PATTERNS = ("^(image/)?(class|label|category)[/_]?(text|name)",)
_CLASS_PATTERNS = ("^(image/)?(labels?([/_](id|raw))?|class(es)?([/_]?(id|idx|index|label))?)",)
# These are guesses, since a key such as "coarse_label" or "predicted_class" may be another class.
_GUESSED_PATTERNS = (
    "(class|label|category)[/_]?(text|name)",
    "class[/_]label",
    "labels?([/_](id|raw))?|class(es)?([/_]?(id|idx|index))?|category(_id)?",
    "^targets?|^y|language_instruction|caption",
)
_NAME_PATTERNS = ("file_?name", "(image|img)[/_]?(name|id)|^name", "^id|source_id", "path")
MAX_GUESSED_CLASSES = 5
_MAX_CLASS_CHARACTERS = 256
# A longer list of ids is the pixels of a mask, or tokens.
_MAX_REPEATED_LABELS = 32
# Larger numbers are the bytes of a float or of a one-hot vector.
_MAX_ID_IN_BYTES = 2**16
_MAX_LABEL_BYTES, _MAX_LABEL_VALUES = 4096, 2**15
# Text in an encoding other than UTF-8. Bytes that are all 0xff are the integer -1.
_OTHER_TEXT = re.compile(rb"(?!\xff+\Z)[ -~\x80-\xff]{2,}")


def is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def without_background(label_map: Mapping[int, str] | None) -> dict[int, str]:
    """A label map's classes. Id 0 is not one if its name says that it is the background."""
    items = (label_map or {}).items()
    return {label: name for label, name in items if label or not is_background(name)}


def counted_from_one(labels: Array) -> Array:
    """The ids for labels that count from 0. A negative one, for no class, is kept."""
    return np.where(labels < 0, labels, labels + 1)


def map_for_labels_of(sample: Sample, label_map: LabelMap | None) -> LabelMap | None:
    """The label map with the sample's ids. TFDS's class 0 is class 1 in a map without a class 0."""
    if not label_map or (0 in label_map and not is_background(label_map[0])):
        return label_map
    return label_map._lowered if counts_from_zero(sample) else label_map


def with_ids_of_map(sample: Sample, label_map: LabelMap | None) -> Sample:
    """The reverse of `map_for_labels_of`: the sample with the map's ids. It is not for writing."""
    if map_for_labels_of(sample, label_map) is label_map:
        return sample
    sample = shallow_copy(sample)
    sample._stored = None  # So `counts_from_zero` is false, and nothing adds 1 again.
    for _, boxes in box_groups(sample):
        if boxes.labels is not None:
            boxes.labels = counted_from_one(boxes.labels)
    return sample


def next_free_ids(names: Iterable[str], taken: Iterable[int]) -> dict[int, str]:
    """Ids for new classes, in the order given: from 1, and above all that are taken."""
    return dict(enumerate(names, max([0, *taken]) + 1))


def class_id(text: str, label: int | None, label_map: LabelMap) -> int | None:
    """The id of a stored class in the label map, or None if the map lacks the class."""
    if label is not None and label in label_map and text in ("", label_map[label]):
        return label
    return label_map.id_of(text)


def number_classes(
    classes: Collection[StoredClass], label_map: LabelMap | None = None
) -> tuple[dict[str, int], list[str]]:
    """One id for each text, and the texts whose id is new.

    A text gets its id in the label map, or else the first id stored with it that no other class
    has. The rest get the next free ids, in sorted order.
    """
    ids: dict[str, int] = {}
    taken = set(label_map or ())
    for text, label in classes:
        if label_map and (mapped := label_map.id_of(text)) is not None:
            ids[text] = mapped
        elif text and text not in ids and label is not None and label not in taken:
            ids[text] = label
            taken.add(label)
    taken.update(label for text, label in classes if not text and label is not None)
    new = sorted({text for text, _ in classes if text} - ids.keys())
    return ids | {text: label for label, text in next_free_ids(new, taken).items()}, new


def paired(labels: Sequence[int], texts: Sequence[str]) -> list[StoredClass]:
    """Two lists as classes. If their lengths differ, only the texts count, unless all are empty."""
    if len(labels) == len(texts):
        return list(zip(texts, labels, strict=True))
    return [(text, None) for text in texts if text] or [("", label) for label in labels]


def box_classes(boxes: Boxes) -> list[StoredClass]:
    """The stored class of each box."""
    labels = [None] * len(boxes) if boxes.labels is None else boxes.labels.tolist()
    return list(zip(boxes.names or [""] * len(boxes), labels, strict=True))


def class_key(text: str, label: int | None) -> ClassKey:
    return text or (NO_CLASS if label is None else label)


def class_keys(boxes: Boxes) -> Sequence[ClassKey]:
    """The text of each box, or else its id. Empty if the boxes have neither list."""
    if not boxes.names:
        return [] if boxes.labels is None else boxes.labels.tolist()
    if all(boxes.names):
        return boxes.names
    return [class_key(text, label) for text, label in box_classes(boxes)]


def classes_of(boxes: Boxes) -> Sequence[ClassKey]:
    """`class_keys`, with one for each box in any case."""
    return class_keys(boxes) or [NO_CLASS] * len(boxes)


class ClassNames:
    """Names class ids: by the label map, or else by the text that boxes have beside their id.

    Attributes:
        label_map: The label map, or None.
        pairs: Each (id, text) that was seen on one box, in order of first appearance.
    """

    def __init__(self, label_map: LabelMap | None = None) -> None:
        self.label_map = label_map
        self.pairs: dict[tuple[int, str], None] = {}
        self._texts: dict[int, str] = {}
        self._ids: dict[str, int] = {}

    def learn(self, classes: Iterable[StoredClass]) -> None:
        for text, label in classes:
            if (label, text) in self.pairs:
                continue
            if text and label is not None and label != UNKNOWN_LABEL:
                self.pairs[label, text] = None
                self._texts.setdefault(label, text)
                self._ids.setdefault(text, label)

    def conflict(self, text: str, label: int) -> tuple[str, int] | None:
        """The first text and id that were learned with this id or text, if they are others."""
        first = (self._texts.get(label, text), label), (text, self._ids.get(text, label))
        return next((pair for pair in first if pair != (text, label)), None)

    def resolve(self, key: ClassKey) -> ClassKey:
        """The class's name, which is its display name if it has one. An unknown id stays an id."""
        if not self.label_map:
            return key if isinstance(key, str) else self._texts.get(key, key)
        label = self.id_of(key)
        return key if label is None else self.label_map.get(label) or key

    def resolve_all(self, keys: Sequence[ClassKey]) -> list[ClassKey]:
        if not self.label_map:
            return [*map(self.resolve, keys)] if self._texts else list(keys)
        resolved = {key: self.resolve(key) for key in set(keys)}
        return [resolved[key] for key in keys]

    def name(self, key: ClassKey) -> str:
        """The name to show. An unknown id 7 is "7", or "id 7" if a class is named "7"."""
        resolved = self.resolve(key)
        is_taken = isinstance(resolved, int) and self.id_of(str(resolved)) is not None
        return f"id {resolved}" if is_taken else str(resolved)

    def id_of(self, key: ClassKey) -> int | None:
        if isinstance(key, int):
            return key
        return self.label_map.id_of(key) if self.label_map else self._ids.get(key)

    def named_ids(self) -> dict[int, ClassKey]:
        """The name of each id that was seen beside a text."""
        return {label: self.resolve(label) for label in self._texts}

    def in_order(self, keys: Iterable[ClassKey]) -> list[str]:
        """The names of these classes and the label map's, sorted by id and then by name."""
        listed = without_background(self.label_map)
        ids = {self.name(key): self.id_of(key) for key in (*keys, *listed)}
        return sorted(ids, key=lambda name: (ids[name] is None, ids[name] or 0, name))


def find_classes(
    features: Mapping[str, Any], key: str | None = None, *, guess: bool = False
) -> tuple[str, list[StoredClass]]:
    """The key that holds the classes of the whole image, and those classes. There may be none.

    Without `key`, the usual keys are tried. `guess` is only for showing a record: if there is no
    class, it takes keys with similar names, captions, a sequence's steps and fractions.
    """
    if guess and (strict := find_classes(features, key))[1]:
        return strict
    groups: list[Sequence[str]] = [[key]] if key is not None else []
    if key is None:
        all_keys = tuple(features)
        groups += [(*_LABEL_KEYS, *_matching_keys(all_keys, _TEXT_PATTERNS)), _CATEGORY_KEYS]
        patterns = _CLASS_PATTERNS + (_GUESSED_PATTERNS if guess else ())
        groups += [[each] for each in _matching_keys(all_keys, patterns)]
    for group in groups:
        found = ""
        labels: list[int] = []
        texts: list[str] = []
        for each in filter(features.__contains__, group):
            if isinstance(features[each], FeatureList) and not (guess or key):
                continue
            values = _class_values(features[each], each, is_named=key is not None)
            if all(isinstance(value, int) for value in values):
                labels = labels or values
            elif guess or all(map(_is_short_text, values)):
                texts = texts or [*map(_as_text, values)]
            found = found or (each if labels or texts else "")
        if found:
            return found, list(dict.fromkeys(paired(labels, texts)))
    return "", []


def _class_values(feature: Any, key: str, *, is_named: bool) -> list[Any]:
    """The classes in a feature. A one-hot or multi-hot vector gives the positions that are set."""
    values = _label_values(feature)
    distinct = set(values)
    is_list_of_classes = key in (keys.IMAGE_LABEL, keys.IMAGE_TEXT) and len(distinct) == len(values)
    if is_list_of_classes or len(values) < 2:
        return values
    # Steps with one value each are a series of classes, not a vector.
    is_series = isinstance(feature, FeatureList) and len(feature) == len(values)
    if distinct in ({0}, {0, 1}) and not is_series:
        values = [label for label, is_set in enumerate(values) if is_set]
    elif len(values) > _MAX_REPEATED_LABELS and not is_series and isinstance(values[0], int):
        return values if is_named and len(distinct) == len(values) else []
    # Many distinct values are a mask or a regression target.
    return values if is_named or len(set(values)) <= MAX_GUESSED_CLASSES else []


def _is_short_text(value: object) -> bool:
    return isinstance(value, str) and len(value) <= _MAX_CLASS_CHARACTERS


def find_name(features: Mapping[str, Any], *, guess: bool = False) -> str:
    """The image's file name or id, or "". `guess` also takes keys with similar names."""
    for key in _NAME_KEYS:
        if (texts := values_under(features, key, BYTES)) and (name := text_of(texts[0]).strip()):
            return name
    if guess:
        for key in _matching_keys(tuple(features), _NAME_PATTERNS):
            if len(values := _label_values(features[key])) == 1:
                return _as_text(values[0])
    return ""


@functools.lru_cache(maxsize=64)
def _matching_keys(all_keys: tuple[str, ...], patterns: tuple[str, ...]) -> list[str]:
    own = sorted(key for key in all_keys if "object" not in key and "detection/" not in key)
    searches = [re.compile(rf"(^|[^a-z])({each})$", re.IGNORECASE).search for each in patterns]
    return [key for search in searches for key in own if search(key)]


def _label_values(feature: Any) -> list[Any]:
    """A feature's numbers or strings. Images and other long or binary values give none."""
    if isinstance(feature, FeatureList):
        return [value for step in feature for value in _label_values(step)]
    if isinstance(feature, np.ndarray):
        if feature.dtype == object:
            return _label_values(feature.ravel().tolist())
        values = feature.ravel().tolist() if feature.size <= _MAX_LABEL_VALUES else []
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    return [value for data in feature or () for value in _values_in_bytes(data)]


def _values_in_bytes(data: bytes) -> list[Any]:
    if not data or len(data) > _MAX_LABEL_BYTES:
        return []
    if is_tensor(data):
        try:
            return _label_values(decode_tensor(data, None, 8 * _MAX_LABEL_BYTES))
        except DecodeError:
            return []
    if (utf8_text(data) or utf32_text(data) or "").strip() or _OTHER_TEXT.fullmatch(data):
        return [text_of(data)]
    # A NumPy integer, stored with tobytes().
    label = int.from_bytes(data, "little", signed=len(data) > 1)
    return [label] if len(data) in (1, 4, 8) and abs(label) < _MAX_ID_IN_BYTES else []


def _as_text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
