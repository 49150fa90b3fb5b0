"""The `fix` commands that `check` and the gallery show."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import Any

from tfrecord_lite._wording import shell_command
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.shards import dataset_of, shard_names
from tfrecord_lite.storage.sources import find_files

_MAX_SOURCES_LISTED = 10
# Among the merged options of a code, this key says that `fix` cannot correct all its findings.
_INCOMPLETE = "incomplete"
# `fix` refuses each of these options unless the findings with this code are corrected too.
_NEEDS = {"clip": "box-in-pixels", "relabel": "text-unknown"}
# It also refuses these options while the data has a finding with one of these codes.
_UNREADABLE = ("unreadable-record", "list-lengths")
_STOPPED_BY = {
    "normalize": ("image-size-mismatch",),
    "swap_divisors": ("image-size-mismatch", *_UNREADABLE),
    "relabel": _UNREADABLE,
    "rename": _UNREADABLE,
}


def merge_options(options: dict[str, Any], more: Mapping[str, Any]) -> None:
    """Add one finding's `fix_options` to those of others."""
    for name, value in (more or {_INCOMPLETE: True}).items():
        if name == "rename":
            options.setdefault(name, {}).update(value)
        else:
            options[name] = value


class FixCommands:
    """Makes commands that read the files of a finished check, and write to a new folder."""

    def __init__(
        self,
        files: Sequence[RecordFile],
        reading: ReadOptions,
        label_maps: Iterable[LabelMap],
        unswapped_files: Container[str | None],
        options_by_code: Mapping[str, Mapping[str, Any]],
    ) -> None:
        self._options_by_code = options_by_code
        is_repeatable = all(file.is_repeatable for file in files)
        self._files = [*dict.fromkeys(file.name for file in files)] if is_repeatable else []
        self._swapped = [name for name in self._files if name not in unswapped_files]
        paths = {label_map.path for label_map in label_maps}
        self._label_map = paths.pop() if len(paths) == 1 else None
        self._reading = []
        if reading.compression != "auto":
            self._reading += ["--input-compression", reading.compression or "none"]
        if reading.max_record_bytes != MAX_RECORD_BYTES:
            self._reading += ["--max-record-bytes", str(reading.max_record_bytes)]
        if "unreadable-record" in options_by_code:
            self._reading.append("--skip-corrupt")
        folders = ("fixed" if number == 1 else f"fixed-{number}" for number in count(1))
        self._folder = next(name for name in folders if not os.path.lexists(name))

    @cached_property
    def _sources(self) -> list[str]:
        return _sources(self._files)

    @cached_property
    def _swapped_sources(self) -> list[str]:
        return _sources(self._swapped)

    def for_finding(self, code: str, options: Mapping[str, Any]) -> str | None:
        """The command for findings with this code. None if there is none that would work."""
        if code == "axes-swapped":
            return self._command(options, self._swapped)
        return None if self._is_caused_by_swap(code) else self._command(options, self._files)

    def for_all(self) -> str | None:
        """One command that combines the others. None if one of them already does all of it."""
        if "axes-swapped" in self._options_by_code and self._swapped != self._files:
            return None
        merged: dict[str, Any] = {}
        parts = []
        for code, options in self._options_by_code.items():
            # Only a look at the boxes can tell whether an image should be rotated.
            if code != "image-exif-rotated" and self.for_finding(code, options):
                parts.append(self._completed(options))
                merge_options(merged, parts[-1])
        return None if merged in parts else self._command(merged, self._files)

    def _is_caused_by_swap(self, code: str) -> bool:
        """Clipping boxes with swapped axes would hide the mistake, and lose their corners."""
        return code == "box-out-of-range" and "axes-swapped" in self._options_by_code

    def _completed(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`options` with the others that they need. Empty if `fix` would refuse them."""
        completed: dict[str, Any] = {}
        for option, code in _NEEDS.items():
            if option in options and (needed := self._options_by_code.get(code)):
                if _INCOMPLETE in needed:
                    return {}
                merge_options(completed, needed)
        merge_options(completed, options)
        completed.pop(_INCOMPLETE, None)
        stoppers = (code for option in completed for code in _STOPPED_BY.get(option, ()))
        return completed if self._options_by_code.keys().isdisjoint(stoppers) else {}

    def _command(self, options: Mapping[str, Any], files: Sequence[str]) -> str | None:
        options = self._completed(options)
        if not (options and files):
            return None
        sources = self._sources if files is self._files else self._swapped_sources
        name = os.path.basename(files[0]) if len(files) == 1 else ""
        words = ["tfrecord-lite", "fix", *sources, "-o", f"{self._folder}/{name}"]
        if "relabel" in options or "rename" in options:
            if self._label_map is None:
                return None
            words += ["--label-map", _as_argument(self._label_map)]
        for option, value in options.items():
            if option != "rename":
                words.append("--" + option.replace("_", "-"))
                continue
            for old, new in value.items():
                # A shell cannot pass NUL, and --rename splits at the last equals sign.
                if "\0" in old + new or "=" in new or "," in old.partition("=")[2]:
                    return None
                pair = f"{old}={new}"
                words += [f"--rename={pair}"] if old.startswith("-") else ["--rename", pair]
        return shell_command([*words, *self._reading])


def _sources(files: Sequence[str]) -> list[str]:
    """The names of the files, with each complete set of shards as `name@10`, or a glob."""
    names = dict(zip(files, files, strict=True))
    for (dataset, total), found in Counter(map(dataset_of, files)).items():
        if found == total and names.keys() >= set(shards := shard_names(dataset, found)):
            names.update(dict.fromkeys(shards, f"{dataset}@{total}"))
    sources = [*dict.fromkeys(names.values())]
    if len(sources) > _MAX_SOURCES_LISTED:
        start = os.path.commonprefix(list(files))  # noqa: RUF071 (part of a name is wanted)
        folder = start.removesuffix(os.path.basename(start))
        suffix = glob.escape(os.path.splitext(files[0])[1])
        patterns = (glob.escape(start) + "*" + suffix, glob.escape(folder) + "**/*" + suffix)
        for pattern in (*patterns, glob.escape(folder) + "**"):
            with suppress(OSError, ValueError):
                if [file.name for file in find_files(pattern)] == files:
                    return [_as_argument(pattern)]
    return [*map(_as_argument, sources)]


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
