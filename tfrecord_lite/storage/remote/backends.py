"""The requests that we make of an fsspec file system. Names are those of `urls.split_url`."""

from __future__ import annotations

import os
import re
import sys
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from tfrecord_lite._threads import Item, Result, thread_map
from tfrecord_lite.storage.publishing import hidden_beside
from tfrecord_lite.storage.remote.retries import PermanentError, Requester
from tfrecord_lite.storage.urls import UrlParts

# What the clients call a file's version, the most reliable first.
_VERSION_KEYS = ("generation", "ETag", "etag", "mtime", "modify", "created")
_MIN_REQUEST_BYTES = 1 << 20
_MAX_REQUEST_BYTES = 32 << 20
# The total for all open streams. `Shuffle` opens many.
_READ_AHEAD_BYTES = 256 << 20
# Hadoop marks a folder with an empty object whose name ends like this.
_HADOOP_FOLDER_SUFFIX = "_$folder$"

# A forked child must never garbage-collect its parent's connections. Closing them would also
# remove them from the parent's event loop, which would then wait forever.
_KEPT_ALIVE: dict[int, object] = {}


def _reset_event_loop() -> None:
    """A forked child lacks the loop's thread. Old versions of fsspec hang on that."""
    if reset := getattr(sys.modules.get("fsspec.asyn"), "reset_lock", None):
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_event_loop)


class Entry(NamedTuple):
    """What a store says about one name."""

    is_folder: bool
    size: int | None = None
    # A kind, such as "ETag", and its value. Only versions of the same kind can be compared.
    version: tuple[str, str] | None = None
    has_ranges: bool = True
    # The object is stored with `Content-Encoding: gzip`. Its size and ranges are the stored ones.
    is_gzip_encoded: bool = False


class _RequestSizes:
    """A stream's first request is small, so that the first record arrives quickly."""

    _in_use: ClassVar[weakref.WeakSet[_RequestSizes]] = weakref.WeakSet()

    def __init__(self) -> None:
        self._last = 0
        self._in_use.add(self)

    def next(self) -> int:
        limit = min(_READ_AHEAD_BYTES // len(self._in_use), _MAX_REQUEST_BYTES)
        self._last = max(min(self._last * 8, limit), _MIN_REQUEST_BYTES)
        return self._last


class Backend:
    """Any fsspec file system. Subclasses handle what is special about one service.

    It keeps the file system's class and options, not its connections, so it survives pickling
    and forks.
    """

    # Options that the file system always gets.
    required_options: ClassVar[Mapping[str, Any]] = {}
    # Whether names start with a bucket, and a file appears only once its upload is complete.
    is_object_store = False
    # Whether look-ups and listings give the `Content-Encoding`. If not, `with_encoding` does.
    reports_encoding = True
    # Whether the client itself retries look-ups and listings, as those of the clouds do.
    retries_by_itself = True

    def __init__(self, filesystem: Any, parts: UrlParts) -> None:
        self.parts = parts
        self.is_async = bool(filesystem.async_impl)
        self._class = type(filesystem)
        self._arguments = filesystem.storage_args
        self._options = {**filesystem.storage_options, **self.required_options}
        self._options.pop("asynchronous", None)
        self.is_chained = is_chained(filesystem)
        self.requester = Requester(parts, self._options)

    @property
    def filesystem(self) -> Any:
        return self._connect(self._options)

    def path(self, name: str) -> str:
        """What the file system calls `name`."""
        return str(self.filesystem._strip_protocol(self.parts.address(name)))

    def identity(self, name: str) -> Hashable:
        """Equal for all spellings of one URL."""
        filesystem = self.filesystem
        # A cache keeps the file system behind it as `fs`.
        return getattr(filesystem, "fs", filesystem).protocol, self.path(name)

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, on threads where the client allows it."""
        return thread_map(request, items) if self.is_async else map(request, items)

    def entry(self, name: str) -> Entry | None:
        """What is at `name` now, if anything."""
        try:
            return self._ask(f"reach {name}", lambda: self._look_up(name))
        except FileNotFoundError:
            return None

    def with_encoding(self, name: str, entry: Entry) -> Entry:
        """`entry` with `is_gzip_encoded` filled in, where that takes a request of its own."""
        return entry

    def listing(self, folder: str) -> dict[str, Entry]:
        """What is in a folder now, by base name. Empty if there is no such folder.

        A folder's name ends with a slash, since a store may hold a file of the same name too.
        """
        try:
            return self._ask(f"list {folder}", lambda: self._list(folder))
        except FileNotFoundError:
            return {}

    def names_starting_with(self, folder: str, prefix: str) -> list[str]:
        """The base names in a folder that have this prefix. In a huge folder, only the first."""
        found = self._ask(f"list {folder}", lambda: self._list_prefix(folder, prefix))
        names = (name.rstrip("/").rpartition("/")[2] for name in found)
        return [name for name in names if name.startswith(prefix)]

    def chunks(
        self, name: str, entry: Entry, start: int, end: int | None = None
    ) -> Iterator[bytes]:
        """Every byte from `start` to `end`. A failed transfer resumes after its last byte."""
        position, stop = start, (entry.size or 0) if end is None else end
        transfer: Iterator[bytes] | None = None

        def next_chunk() -> bytes:
            nonlocal transfer
            # If this attempt fails, the next one starts a new transfer.
            current, transfer = transfer or self._transfer(name, entry, position, end), None
            chunk = next(current, b"")
            if not chunk and position < stop:
                raise interrupted(position, entry)
            transfer = current
            return chunk

        try:
            while chunk := self.requester.retry(f"read {name}", next_chunk):
                position += len(chunk)
                yield chunk
        except OSError as error:
            # A file that was replaced by a shorter one makes requests fail in many ways.
            if type(error) is OSError:
                self.requester.once(f"read {name}", lambda: self._check_version(name, entry))
            raise

    def ranges(
        self, name: str, entry: Entry, starts: Sequence[int], ends: Sequence[int]
    ) -> list[bytes]:
        """The bytes of each range, which must lie inside the file."""

        def read(bounds: tuple[int, int]) -> bytes:
            return b"".join(self.chunks(name, entry, *bounds))

        results = list(self.each(read, zip(starts, ends, strict=True)))
        self.requester.retry(f"read {name}", lambda: self._check_version(name, entry))
        return results

    def copy(self, source: str, target: str) -> None:
        """Copy a file within the store, and return when the copy is complete."""
        self.filesystem.cp_file(self.path(source), self.path(target))

    def delete(self, name: str) -> None:
        self.filesystem.rm_file(self.path(name))

    def try_upload(self, name: str) -> None:
        """Raise if the credentials cannot create a file beside `name`."""
        trial = hidden_beside(name, "trial")
        self.filesystem.pipe_file(self.path(trial), b"")
        with suppress(Exception):
            self.delete(trial)

    def _connect(self, options: Mapping[str, Any]) -> Any:
        """fsspec caches one file system per process, or per thread if it is not thread-safe."""
        filesystem = self._class(*self._arguments, **options)
        layer = filesystem
        while hasattr(layer, "async_impl"):
            if layer.async_impl:
                _KEPT_ALIVE[id(layer)] = layer
            # A cache keeps the next file system as `fs`, and an archive as `of.fs`.
            layer = getattr(vars(layer).get("of"), "fs", None) or vars(layer).get("fs")
        return filesystem

    def _ask(self, action: str, request: Callable[[], Result]) -> Result:
        """Run a look-up or a listing."""
        run = self.requester.once if self.retries_by_itself else self.requester.retry
        return run(action, request)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Await `function(*arguments)` on fsspec's event loop."""
        from fsspec.asyn import sync

        return sync(self.filesystem.loop, function, *arguments)

    def _look_up(self, name: str) -> Entry:
        filesystem, path = self.filesystem, self.path(name)
        # A client may answer from its cached listing of the parent folder.
        filesystem.invalidate_cache(path)
        filesystem.invalidate_cache(path.rpartition("/")[0])
        entry = self._entry_from(filesystem.info(path))
        if entry.size is None and self.is_chained and not entry.is_folder:
            with filesystem.open(path, "rb") as file, suppress(OSError, TypeError, ValueError):
                return entry._replace(size=file.seek(0, os.SEEK_END))
        return entry

    def _list(self, folder: str, **options: Any) -> dict[str, Entry]:
        filesystem, path = self.filesystem, self.path(folder).rstrip("/") or self.path(folder)
        filesystem.invalidate_cache(path)
        return self._by_base_name(folder, filesystem.ls(path, detail=True, **options))

    def _by_base_name(self, folder: str, infos: Iterable[Mapping[str, Any]]) -> dict[str, Entry]:
        listing, path = {}, self.path(folder)
        for info in infos:
            name, entry = info["name"].strip("/"), self._entry_from(info)
            if name != path.strip("/") and not name.endswith(_HADOOP_FOLDER_SUFFIX):
                base_name = name.rpartition("/")[2]
                listing[f"{base_name}/" if entry.is_folder else base_name] = entry
        return listing

    def _list_prefix(self, folder: str, prefix: str) -> Iterable[str]:
        return self._list(folder)

    def _entry_from(self, info: Mapping[str, Any]) -> Entry:
        # Cloud consoles mark a folder with an empty object whose name ends with a slash.
        if info["type"] == "directory" or (info["name"].endswith("/") and not info.get("size")):
            return Entry(is_folder=True)
        version = None
        if key := next((key for key in _VERSION_KEYS if info.get(key)), None):
            value = info[key].timestamp() if isinstance(info[key], datetime) else info[key]
            version = key, str(value).strip('"')
        azure_settings = info.get("content_settings") or {}
        is_encoded = is_gzip(info.get("contentEncoding") or azure_settings.get("content_encoding"))
        # A link's size is not its target's, and a cache holds an encoded object decompressed.
        if info.get("size") is None or info["type"] == "link" or (is_encoded and self.is_chained):
            return Entry(False, None, version)
        return Entry(False, int(info["size"]), version, is_gzip_encoded=is_encoded)

    def _transfer(self, name: str, entry: Entry, start: int, end: int | None) -> Iterator[bytes]:
        """One attempt at `chunks`, which may stop early."""
        if self.is_chained or (entry.size is None and end is None):
            # In an archive, each separate request would decompress from the start again.
            yield from self._read_opened(name, start, end)
        elif end is not None:
            while start < end and (data := self._fetch(name, entry, start, end)):
                start += len(data)
                yield data
        else:
            sizes, size = _RequestSizes(), entry.size or 0
            while start < size:
                data = self._fetch(name, entry, start, min(start + sizes.next(), size))
                self._check_version(name, entry)
                start += len(data)
                yield data

    def _read_opened(self, name: str, start: int, end: int | None) -> Iterator[bytes]:
        # An archive closes when its file system is garbage-collected.
        filesystem = self.filesystem
        with filesystem.open(self.path(name), "rb") as file:
            if start:
                file.seek(start)
            while data := file.read(_MIN_REQUEST_BYTES if end is None else max(end - start, 0)):
                start += len(data)
                yield data

    def _fetch(self, name: str, entry: Entry, start: int, end: int) -> bytes:
        """One request for a range. The result may be short."""
        data = bytes(self._filesystem_for(entry).cat_file(self.path(name), start=start, end=end))
        if len(data) > end - start:
            raise no_ranges(name)
        return data

    def _filesystem_for(self, entry: Entry) -> Any:
        return self.filesystem

    def _check_version(self, name: str, entry: Entry) -> None:
        """Raise if the file has changed, since records of two versions could mix unnoticed."""
        if not self.is_chained:
            check_unchanged(name, entry, self._look_up(name))


def is_chained(filesystem: Any) -> bool:
    """Whether it is an archive or a cache on top of another file system."""
    return "fo" in filesystem.storage_options or "target_protocol" in filesystem.storage_options


def is_gzip(content_encoding: str | None) -> bool:
    return bool({"gzip", "x-gzip"} & set(re.split(r"[,\s]+", (content_encoding or "").lower())))


def folder_of(name: str) -> str:
    """With its final slash."""
    return name[: name.rindex("/") + 1]


def check_unchanged(name: str, before: Entry, now: Entry) -> None:
    sizes = {before.size, now.size} - {None}
    old, new = before.version, now.version
    if len(sizes) > 1 or (old and new and old[0] == new[0] and old != new):
        raise PermanentError(f"{name} changed after it was opened. Open it again.")


def interrupted(position: int, entry: Entry) -> ConnectionError:
    total = "" if entry.size is None else f" of {entry.size:,}"
    return ConnectionError(f"the transfer keeps stopping at byte {position:,}{total}")


def no_ranges(name: str) -> PermanentError:
    return PermanentError(
        f"cannot read a part of {name}: its server ignores range requests. Read it from the "
        "start, or put `simplecache::` before the URL to download it."
    )
