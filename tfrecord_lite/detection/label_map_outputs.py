"""The label map that `pack` and `fix` write beside their records.

Other records may rely on a label map that is already there. So a command replaces only one that
it wrote itself, as its first line shows, and only along with all the records that may use it.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.textproto import MAX_TEXT_BYTES
from tfrecord_lite.errors import argument
from tfrecord_lite.storage.atomic import already_exists, atomic_file, destination_for
from tfrecord_lite.storage.folders import is_hidden, may_hold_records
from tfrecord_lite.storage.paths import Location, name_of, read_text, with_name
from tfrecord_lite.storage.shards import shards_named
from tfrecord_lite.storage.sources import store_and_name

LABEL_MAP_NAME = "label_map.pbtxt"


class LabelMapFile(NamedTuple):
    """Where a label map goes. `text` is None if the file already holds it."""

    path: str | Location
    text: str | None
    warning: str | None = None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Write the records inside this block. The label map appears only if they do."""
        if self.text is None:
            yield
        else:
            with atomic_file(self.path) as stream:
                stream.write(self.text.encode())
                yield
        if self.warning:
            warn_caller(self.warning)


class LabelMapOutput:
    """Chooses the file for the label map of records that are about to be written.

    Args:
        command: The command that writes them.
        outputs: The record files, without shard numbers.
        given: The label map that the command read. Its file is never replaced.
        append: The outputs keep the records that they hold.
        overwrite: The user allows existing files to change.
        is_folder: The user named only the folder of the outputs.

    Attributes:
        name: The path or URL of `label_map.pbtxt` in the folder that holds all the outputs.
    """

    def __init__(
        self,
        command: Literal["pack", "fix"],
        outputs: Sequence[str | Location],
        given: LabelMap | None,
        *,
        append: bool = False,
        overwrite: bool = False,
        is_folder: bool = False,
    ) -> None:
        self._command, self._given, self._overwrite = command, given, overwrite
        self._replaces = overwrite and not append
        self._mark = (
            f"# Written by tfrecord-lite {command}, which replaces it along with the records.\n"
        )
        self._outputs = [name_of(output) for output in outputs]
        self._folder = _common_folder(self._outputs)
        self._stem = "" if is_folder else os.path.basename(self._outputs[0]).partition(".")[0]
        self.name = self._folder + LABEL_MAP_NAME
        self._path = with_name(outputs[0], self.name)

    def kept_text(self) -> str | None:
        """The text of `label_map.pbtxt`, if there is one whose ids must not change."""
        return self._kept_text(self._path)

    def choose(self, text: str, *, extends_kept: bool = False) -> LabelMapFile:
        """The file for the label map in `text`, which may be `kept_text` with classes added."""
        labels = LabelMap._from_text(text, self.name)
        if self._is_free(self._path):
            # `fix` never replaces a file of this name, so it leaves no mark there.
            return LabelMapFile(self._path, self._mark + text if self._command == "pack" else text)
        if _holds(self._path, labels):
            return LabelMapFile(self._path, None)
        if extends_kept:
            if not (self._overwrite or text.startswith(self._mark)):
                raise FileExistsError(
                    f"{self.name} lacks some of the classes. Give {argument('overwrite', True)} "
                    "to add them to it, or write to another folder."
                )
            return LabelMapFile(self._path, text)

        name = f"{self._folder}{self._stem or 'fixed'}_{LABEL_MAP_NAME}"
        path = with_name(self._path, name)
        warning = f"{self.name} holds other classes, so the label map of the new records is {name}."
        if _holds(path, labels):
            return LabelMapFile(path, None, warning)
        if self._is_free(path, self._stem):
            return LabelMapFile(path, self._mark + text, warning)
        if is_stored_at(self._given, name):
            raise ValueError(
                f"the new label map would overwrite the input {name}. Choose another output."
            )
        if not self._overwrite and not self._has_other_records(self._stem):
            with suppress(ValueError):
                if read_text(path, limit=MAX_TEXT_BYTES).startswith(self._mark):
                    raise already_exists(name)
        raise FileExistsError(f"{self.name} and {name} hold other classes: use another folder")

    def _is_free(self, path: str | Location, stem: str = "") -> bool:
        try:
            return not self._kept_text(path, stem)
        except ValueError:
            return False

    def _kept_text(self, path: str | Location, stem: str = "") -> str | None:
        """`stem` starts the names of the record files that may use this label map."""
        try:
            text = read_text(path, limit=MAX_TEXT_BYTES)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_ours = text.startswith(self._mark) and not is_stored_at(self._given, name_of(path))
        return None if is_ours and self._replaces and not self._has_other_records(stem) else text

    def _has_other_records(self, stem: str) -> bool:
        names = set(destination_for(self._path).neighbours())
        for output in map(os.path.basename, self._outputs):
            names -= {output, *shards_named(output, names)}
        store, _ = store_and_name(self._path)
        users = (name for name in names if not stem or name.partition(".")[0] == stem)
        files = (store.file(self._folder + name) for name in users if not is_hidden(name))
        return any(file is not None and may_hold_records(file) for file in files)


def is_stored_at(label_map: LabelMap | None, name: str) -> bool:
    """Whether the label map was loaded from this path or URL."""
    if label_map is None or label_map.path is None:
        return False
    if os.path.exists(label_map.path) and os.path.exists(name):
        return os.path.samefile(label_map.path, name)
    return label_map.path == name


def _holds(path: str | Location, label_map: LabelMap) -> bool:
    try:
        return LabelMap.load(path)._items() == label_map._items()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False


def _common_folder(names: Sequence[str]) -> str:
    """The folder that holds all these paths or URLs, with its final separator."""
    folder = names[0].removesuffix(os.path.basename(names[0]))
    while not all(name.startswith(folder) for name in names):
        folder = folder[:-1].removesuffix(os.path.basename(folder[:-1]))
    return folder
