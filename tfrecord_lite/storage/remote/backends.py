"""What is asked of an fsspec file system. Files go by their names, as `urls.unwrap` gives them."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from tfrecord_lite._threads import Item, thread_map
from tfrecord_lite.storage.remote.requests import RefusalError, Result, explained, retry
from tfrecord_lite.storage.urls import Wrapping

# What the backends call a file's version, the most telling first.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "mtime", "modify", "created")
_SMALLEST_REQUEST = 1 << 20
_LARGEST_REQUEST = 32 << 20
# Shared by all files that are being read, which under `Shuffle` are many.
_READ_AHEAD_BYTES = 256 << 20

# A forked child must never collect its parent's connections: closing them would also take them
# off the parent's event loop, which would then wait for ever.
NEVER_COLLECTED: dict[int, object] = {}


def _forget_the_parents_loop() -> None:
    """Its thread is gone. Recent versions of fsspec see to this themselves; older ones hang."""
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_loop)


class Entry(NamedTuple):
    is_folder: bool
    size: int | None = None
    # The kind of version and its value. A listing may give another kind than a look-up does.
    version: tuple[str, str] | None = None
    has_ranges: bool = True


class RequestSizes:
    """The first request is small, so that the first record comes at once."""

    _in_use: ClassVar[weakref.WeakSet[RequestSizes]] = weakref.WeakSet()

    def __init__(self) -> None:
        self._last = 0
        self._in_use.add(self)

    def next(self) -> int:
        share = min(_READ_AHEAD_BYTES // len(self._in_use), _LARGEST_REQUEST)
        self._last = max(min(self._last * 8, share), _SMALLEST_REQUEST)
        return self._last


class Backend:
    """Holds how to make the file system, not the file system, so it pickles and survives a fork."""

    def __init__(self, filesystem: Any, wrapping: Wrapping) -> None:
        self.wrapping = wrapping
        self.is_async = bool(filesystem.async_impl)
        self._class = type(filesystem)
        self._arguments = filesystem.storage_args
        self._options = dict(filesystem.storage_options)
        self._options.pop("asynchronous", None)
        # A file in an archive or a cache is read in one go: each request would start over.
        self.is_layered = "fo" in self._options or "target_protocol" in self._options

    @property
    def filesystem(self) -> Any:
        """fsspec keeps one for each process, and for each thread where they cannot share."""
        filesystem = self._class(*self._arguments, **self._options)
        if self.is_async:
            NEVER_COLLECTED[id(filesystem)] = filesystem
        return filesystem

    def path(self, name: str) -> str:
        return str(self.filesystem._strip_protocol(self.wrapping.address(name)))

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return thread_map(request, items) if self.is_async else map(request, items)

    def entry(self, name: str) -> Entry | None:
        """What is at `name` now, if anything."""
        try:
            with explained(f"reach {name}", self.wrapping):
                return self._look_up(name)
        except FileNotFoundError:
            return None

    def listing(self, folder: str) -> dict[str, Entry]:
        """What is in a folder now, by the last part of each name. Empty if there is no folder."""
        try:
            with explained(f"list {folder}", self.wrapping):
                return self._list(folder)
        except FileNotFoundError:
            return {}

    def chunks(self, name: str, entry: Entry, start: int) -> Iterator[bytes]:
        """The file from `start` on. The caller checks that it is all there, and asks again."""
        sizes = RequestSizes()
        if self.is_layered or entry.size is None:
            with self._opened_at(name, start) as file:
                yield from iter(lambda: file.read(_SMALLEST_REQUEST), b"")
            return
        while start < entry.size:
            data = self._fetch(name, entry, start, min(start + sizes.next(), entry.size))
            self._confirm(name, entry)
            if not data:
                return
            yield data
            start += len(data)

    def ranges(
        self, name: str, entry: Entry, starts: Sequence[int], ends: Sequence[int]
    ) -> list[bytes]:
        """All the bytes of each range, which must lie inside the file."""

        def fetch_whole(start: int, end: int) -> bytes:
            data = b""
            while start + len(data) < end:
                more = self._fetch(name, entry, start + len(data), end)
                if not more:
                    self._confirm(name, entry)
                    raise cut_short(start + len(data), entry)
                data += more
            return data

        def fetch(bounds: tuple[int, int]) -> bytes:
            return retry(lambda: fetch_whole(*bounds), f"read {name}", self.wrapping)

        pieces = list(self.each(fetch, zip(starts, ends, strict=True)))
        retry(lambda: self._confirm(name, entry), f"read {name}", self.wrapping)
        return pieces

    def _look_up(self, name: str) -> Entry:
        filesystem, path = self.filesystem, self.path(name)
        filesystem.invalidate_cache(path)
        return _entry_from(filesystem.info(path))

    def _list(self, folder: str) -> dict[str, Entry]:
        filesystem, path = self.filesystem, self.path(folder)
        filesystem.invalidate_cache(path)
        return {
            info["name"].rstrip("/").rpartition("/")[2]: _entry_from(info)
            for info in filesystem.ls(path, detail=True)
            if info["name"].strip("/") != path.strip("/")
        }

    def _fetch(self, name: str, entry: Entry, start: int, end: int) -> bytes:
        """Bytes from `start` on, which may stop short of `end`."""
        if self.is_layered:
            with self._opened_at(name, start) as file:
                return bytes(file.read(end - start))
        data = bytes(self.filesystem.cat_file(self.path(name), start=start, end=end))
        if len(data) > end - start:
            raise no_ranges(name)
        return data

    def _confirm(self, name: str, entry: Entry) -> None:
        """Ranges of two versions would mix unnoticed wherever their records line up."""
        if not self.is_layered:
            check_unchanged(name, entry, self._look_up(name))

    @contextmanager
    def _opened_at(self, name: str, start: int) -> Iterator[Any]:
        # An archive is closed when its file system is collected.
        filesystem = self.filesystem
        with filesystem.open(self.path(name), "rb") as file:
            if start:
                file.seek(start)
            yield file


def check_unchanged(name: str, before: Entry, now: Entry) -> None:
    sizes = {before.size, now.size} - {None}
    old, new = before.version, now.version
    if len(sizes) > 1 or (old and new and old[0] == new[0] and old != new):
        raise RefusalError(f"{name} changed after it was opened. Open it again.")


def cut_short(position: int, entry: Entry) -> ConnectionError:
    total = "" if entry.size is None else f" of {entry.size:,}"
    return ConnectionError(f"the transfer keeps breaking off at byte {position:,}{total}")


def no_ranges(name: str) -> RefusalError:
    return RefusalError(
        f"cannot read a part of {name}: its server ignores range requests. Read it from the "
        "start with `read`, or download it, for which `simplecache::` before the URL is enough."
    )


def _entry_from(info: dict[str, Any]) -> Entry:
    key = next((key for key in _VERSION_KEYS if info.get(key)), None)
    value = info[key] if key else ""
    text = str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
    # A link's own size says nothing about the file that it leads to.
    size = None if info.get("size") is None or info["type"] == "link" else int(info["size"])
    return Entry(info["type"] == "directory", size, (key, text) if key else None)
