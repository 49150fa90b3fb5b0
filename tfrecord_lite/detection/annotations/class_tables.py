"""The classes of the records that are unpacked."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfrecord_lite.detection.annotations.problems import Notices
from tfrecord_lite.detection.label_maps import LabelMap

# A class as stored: its name or "", and its id or None.
StoredClass = tuple[str, int | None]


@dataclass
class ClassTable:
    """Gathers the classes as records have them, and then gives each one id and one name."""

    given: LabelMap | None
    ids: dict[StoredClass, int] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)

    def see(self, stored: StoredClass) -> None:
        self.ids.setdefault(stored, 0)

    def settle(self, notices: Notices) -> None:
        """As in TensorFlow, text counts for more than the id stored with it."""
        self.names = dict(self.given or {})
        by_name = {name: self.given.id_of(name) if self.given else None for name, _ in self.ids}
        for name, label in self.ids:
            if name and by_name[name] is None and label is not None and label not in self.names:
                by_name[name], self.names[label] = label, name
        bare = {label for name, label in self.ids if not name and label is not None}
        for label in bare - set(self.names):
            self.names[label] = str(label)
            notices.add("named by its id, for want of a name in --label-map", f"class {label}")
        by_name.pop("", None)
        if ("", None) in self.ids:
            by_name.setdefault("object", None)
        unnumbered = sorted(name for name, label in by_name.items() if label is None)
        for label, name in enumerate(unnumbered, max([0, *self.names]) + 1):
            by_name[name], self.names[label] = label, name
            if self.given or bare:
                notices.add("given a new id, for want of one in --label-map", repr(name))
        for name, label in self.ids:
            settled = label if not name and label is not None else by_name[name or "object"]
            self.ids[name, label] = settled or 0
            if label not in (None, settled):
                notice = (
                    "text and id disagree with the label map or other records. The text is used"
                )
                notices.add(notice, f"{name!r} with id {label}")
        self.names = dict(sorted(self.names.items()))
