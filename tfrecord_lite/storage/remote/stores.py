"""From a URL to its file system, and from a name or pattern there to files."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from tfrecord_lite._extras import require
from tfrecord_lite._threads import Item, Result
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.folders import Store, is_hidden
from tfrecord_lite.storage.remote.backends import Backend, Entry, folder_of, is_chained
from tfrecord_lite.storage.remote.files import RemoteFile
from tfrecord_lite.storage.remote.http import HttpBackend
from tfrecord_lite.storage.remote.providers import (
    AzureBackend,
    GcsBackend,
    HubBackend,
    S3Backend,
)
from tfrecord_lite.storage.remote.retries import PermanentError, Requester, is_subclass
from tfrecord_lite.storage.urls import WEB_SCHEMES, StorageOptions, UrlParts, split_url

_PACKAGES = {
    **dict.fromkeys(WEB_SCHEMES, "aiohttp"),
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss", "adl"), "adlfs"),
    **dict.fromkeys(("sftp", "ssh"), "paramiko"),
    "hf": "huggingface_hub",
    "hdfs": "pyarrow",
}
# By the file system's class, since another package may be registered for the same scheme.
_BACKENDS: dict[str, type[Backend]] = {
    "fsspec.implementations.http.HTTPFileSystem": HttpBackend,
    "s3fs.core.S3FileSystem": S3Backend,
    "gcsfs.core.GCSFileSystem": GcsBackend,
    "adlfs.spec.AzureBlobFileSystem": AzureBackend,
    "huggingface_hub.hf_file_system.HfFileSystem": HubBackend,
}
_WILDCARD = re.compile(r"[*?\[]")
_GLOB_OR_SHARD_SET = re.compile(r"[*?\[]|@\d+(\.[^/]*)?$")


def locate(url: Any, storage_options: StorageOptions = None) -> tuple[Backend | None, str]:
    """The backend and name of a URL, or of what `fsspec.open` returns. A local path has none."""
    if isinstance(url, str):
        name, parts = split_url(url)
        filesystem = _connect(name, parts, storage_options or {})
    else:
        filesystem = url.fs
        name, parts = split_url(filesystem.unstrip_protocol(url.path))
        if parts.scheme == "file":
            return None, str(url.path)
    backend_class = Backend if is_chained(filesystem) else _backend_class(type(filesystem))
    return backend_class(filesystem, parts), name


def _backend_class(filesystem_class: type) -> type[Backend]:
    found = (backend for name, backend in _BACKENDS.items() if is_subclass(filesystem_class, name))
    return next(found, Backend)


def _connect(name: str, parts: UrlParts, storage_options: Mapping[str, Any]) -> Any:
    packages = f"fsspec {_PACKAGES.get(parts.scheme, '')}".strip()
    fsspec = require(
        "fsspec", package=packages, purpose=f"a URL that starts with {parts.scheme}://"
    )
    if not isinstance(storage_options, Mapping):
        raise TypeError(f"storage_options must be a dict, not {type(storage_options).__name__}")
    schemes = [
        *re.findall(r"\w+", parts.chain_before),
        parts.scheme,
        *re.findall(r"::(\w+)(?=://|::)", parts.chain_after),
    ]
    classes = {scheme: _filesystem_class(name, scheme) for scheme in schemes}
    options = _options_by_scheme(classes, storage_options)

    def connect() -> Any:
        if parts.scheme in WEB_SCHEMES and not parts.chain_before:
            # `url_to_fs` would split an IPv6 address or a query at "::".
            return fsspec.filesystem(parts.scheme, **options[parts.scheme])
        return fsspec.core.url_to_fs(parts.url(name), **options)[0]

    return Requester(parts, storage_options).once(f"reach {name}", connect)


def _filesystem_class(name: str, scheme: str) -> type:
    import fsspec

    try:
        found: type = fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        package = _PACKAGES.get(scheme)
        need = f"{package}: pip install {package}" if package else f"a package: {error}"
        raise ImportError(f"a URL that starts with {scheme}:// needs {need}") from error
    except ValueError:
        raise ValueError(
            f"cannot reach {name}: fsspec does not know {scheme}://. Check the spelling, or "
            "install the package that provides it."
        ) from None
    return found


def _options_by_scheme(
    classes: Mapping[str, type], storage_options: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Assign each option to one file system of a chain, which is listed outermost first.

    `{"s3": {...}}` is for that scheme alone. Any other option is for the store at the end of the
    chain, unless an archive or a cache before it has a parameter of that name.
    """
    import fsspec

    known_schemes = set(fsspec.available_protocols()) | set(classes)
    options: dict[str, dict[str, Any]] = {scheme: {} for scheme in classes}
    *wrappers, store = classes
    for key, value in storage_options.items():
        if key not in known_schemes or not isinstance(value, Mapping):
            accepting = (scheme for scheme in wrappers if _has_parameter(classes[scheme], key))
            options[next(accepting, store)].setdefault(key, value)
            continue
        for scheme in classes:
            # "gs" and "gcs" are one file system, as are "http" and "https".
            if _PACKAGES.get(key, key) == _PACKAGES.get(scheme, scheme):
                options[scheme].update(value)
    for scheme, filesystem_class in classes.items():
        options[scheme].update(_backend_class(filesystem_class).required_options)
    return options


def _has_parameter(filesystem_class: type, name: str) -> bool:
    constructors = (vars(base).get("__init__") for base in filesystem_class.__mro__[:-1])
    return any(name in inspect.signature(each).parameters for each in constructors if each)


class RemoteStore(Store):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._entries: dict[str, Entry | None] = {}
        self._listings: dict[str, dict[str, Entry]] = {}

    def file(self, name: str) -> RecordFile | None:
        entry = self._entry(name)
        return RemoteFile(self._backend, name, entry) if entry and not entry.is_folder else None

    def folder(self, name: str) -> list[RecordFile] | None:
        entry = self._entry(name)
        return self._match(_with_slash(name), ["*"]) if entry and entry.is_folder else None

    def subfolders(self, name: str) -> list[str]:
        folder = _with_slash(name)
        found = [folder + each[:-1] for each in self._listing(folder) if each.endswith("/")]
        self._entries.update(dict.fromkeys(found, Entry(is_folder=True)))
        return found

    def glob(self, pattern: str) -> list[RecordFile]:
        """fsspec's own glob silently skips a folder that it fails to list."""
        scheme, _, rest = pattern.partition("://")
        segments = rest.split("/")
        # The brackets of an IPv6 host are not a wildcard.
        candidates = range(1 if scheme in WEB_SCHEMES else 0, len(segments))
        first = next((n for n in candidates if _WILDCARD.search(segments[n])), None)
        if first is None:
            return []
        found = self._match(f"{scheme}://" + "/".join([*segments[:first], ""]), segments[first:])
        return list({file.name: file for file in found}.values())

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self._backend.each(request, items)

    def _entry(self, name: str) -> Entry | None:
        if name not in self._entries:
            self._entries[name] = self._find_entry(name)
        return self._entries[name]

    def _find_entry(self, name: str) -> Entry | None:
        base_name = name.rpartition("/")[2]
        if base_name and (listing := self._listings.get(folder_of(name))) is not None:
            return listing.get(base_name) or listing.get(base_name + "/")
        try:
            entry = self._backend.entry(name)
        except (PermissionError, PermanentError):
            # Without permission to list, a store denies access to every name that is missing.
            if _GLOB_OR_SHARD_SET.search(name):
                return None
            raise
        if entry and entry.size == 0 and self._backend.is_object_store:
            # Some tools mark a folder with an empty object of the same name.
            with suppress(PermissionError):
                if self._listing(_with_slash(name)):
                    return Entry(is_folder=True)
        return entry

    def _listing(self, folder: str) -> dict[str, Entry]:
        if folder not in self._listings:
            listing = self._backend.listing(folder)
            self._listings[folder] = {
                name: entry
                for name, entry in listing.items()
                if not (entry.size == 0 and f"{name}/" in listing)
            }
        return self._listings[folder]

    def _match(self, folder: str, segments: list[str]) -> list[RecordFile]:
        """The files below `folder` that match a pattern, which is split at its slashes."""
        listing, (segment, *rest) = self._listing(folder), segments
        found: list[RecordFile] = []
        if segment == "**":
            found, rest = self._match(folder, rest or ["*"]), segments
        # A name that exists, such as "run[2]", is not a pattern.
        literal = f"{segment}/" if rest else segment
        names = (
            [literal] if literal in listing else [n for n in listing if self._matches(n, segment)]
        )
        for name in names:
            if rest and listing[name].is_folder:
                found += self._match(folder + name, rest)
            elif not rest and not listing[name].is_folder:
                found.append(RemoteFile(self._backend, folder + name, listing[name]))
        return found

    def _matches(self, name: str, pattern: str) -> bool:
        name = name.removesuffix("/")
        if isinstance(self._backend, HttpBackend):
            name, pattern = unquote(name), unquote(pattern)
        return not is_hidden(name) and fnmatchcase(name, pattern)


def _with_slash(folder: str) -> str:
    return folder if folder.endswith("/") else folder + "/"
