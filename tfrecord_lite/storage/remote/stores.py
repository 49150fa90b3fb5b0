"""From a URL to its file system, and from a name or pattern there to files."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from tfrecord_lite._extras import require
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.remote.backends import Backend, Entry
from tfrecord_lite.storage.remote.files import RemoteFile
from tfrecord_lite.storage.remote.http import WebBackend
from tfrecord_lite.storage.remote.requests import RefusalError, explained
from tfrecord_lite.storage.urls import (
    WEB_SCHEMES,
    Location,
    StorageOptions,
    Wrapping,
    is_opened_by_fsspec,  # noqa: F401  # REMOVE-ALIAS
    unwrap,
)

_PACKAGES = {
    **dict.fromkeys(WEB_SCHEMES, "aiohttp"),
    **dict.fromkeys(("s3", "s3a"), "s3fs"),
    **dict.fromkeys(("gs", "gcs"), "gcsfs"),
    **dict.fromkeys(("az", "abfs", "abfss", "adl"), "adlfs"),
    **dict.fromkeys(("sftp", "ssh"), "paramiko"),
    "hf": "huggingface_hub",
    "hdfs": "pyarrow",
}
_WILDCARD = re.compile(r"[*?\[]")
_PATTERN = re.compile(r"[*?\[]|@\d+(\.[^/]*)?$")


def locate(place: Any, storage_options: StorageOptions = None) -> Location:
    """Where a URL leads, or what `fsspec.open` returned."""
    if isinstance(place, str):
        name, wrapping = unwrap(place)
        filesystem = _filesystem_for(name, wrapping, dict(storage_options or {}))
    else:
        filesystem = place.fs
        name, wrapping = unwrap(filesystem.unstrip_protocol(place.path))
    is_web = wrapping.scheme in WEB_SCHEMES and hasattr(type(filesystem), "encode_url")
    return Location((WebBackend if is_web else Backend)(filesystem, wrapping), name)


def _filesystem_for(name: str, wrapping: Wrapping, options: dict[str, Any]) -> Any:
    scheme = wrapping.scheme
    packages = f"fsspec {_PACKAGES.get(scheme, '')}".strip()
    fsspec = require("fsspec", package=packages, purpose=f"a URL that starts with {scheme}://")
    for each in (scheme, *re.findall(r"::(\w+)://", wrapping.chain_after)):
        try:
            fsspec.get_filesystem_class(each)
        except ImportError as error:
            package = _PACKAGES.get(each)
            need = f"{package}: pip install {package}" if package else f"a package: {error}"
            raise ImportError(f"a URL that starts with {each}:// needs {need}") from error
        except ValueError:
            raise ValueError(
                f"cannot reach {name}: fsspec knows no {each}://. Check the spelling, or install "
                "the package that provides it."
            ) from None
    with explained(f"reach {name}", wrapping):
        if scheme in WEB_SCHEMES and not wrapping.chain_before:
            return fsspec.filesystem(scheme, **options)
        return fsspec.core.url_to_fs(wrapping.url(name), **options)[0]


class RemoteStore:
    """What `sources` needs to know of a file system. It serves one search, and remembers."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._entries: dict[str, Entry | None] = {}

    def file(self, name: str) -> RecordFile | None:
        entry = self._entry(name)
        return RemoteFile(self._backend, name, entry) if entry and not entry.is_folder else None

    def folder(self, name: str) -> list[RecordFile] | None:
        entry = self._entry(name)
        return self._matches(name, ["*"]) if entry and entry.is_folder else None

    def below(self, name: str) -> list[RecordFile]:
        return self._matches(name, ["**"])

    def glob(self, pattern: str) -> list[RecordFile]:
        """fsspec's own glob passes in silence over a folder that it fails to list."""
        scheme, _, rest = pattern.partition("://")
        parts = rest.split("/")
        host = int(scheme in WEB_SCHEMES)
        first = next((n for n in range(host, len(parts)) if _WILDCARD.search(parts[n])), None)
        if first is None:
            return []
        found = self._matches(f"{scheme}://" + "/".join([*parts[:first], ""]), parts[first:])
        return list({file.name: file for file in found}.values())

    def _entry(self, name: str) -> Entry | None:
        if name not in self._entries:
            try:
                self._entries[name] = self._backend.entry(name)
            except (PermissionError, RefusalError):
                # A store that may not be listed says this of every name that it lacks.
                if not _PATTERN.search(name):
                    raise
                self._entries[name] = None
        return self._entries[name]

    def _matches(
        self, folder: str, parts: list[str], listed: dict[str, Entry] | None = None
    ) -> list[RecordFile]:
        folder += "" if folder.endswith("/") else "/"
        listed = self._backend.listing(folder) if listed is None else listed
        part, rest = parts[0], parts[1:]
        found: list[RecordFile] = []
        if part == "**":
            found, rest = self._matches(folder, rest or ["*"], listed), parts
        # A folder such as "run[2]" that exists is no pattern.
        names = [part] if part in listed else [n for n in listed if self._fits(n, part)]
        if not rest:
            files = (name for name in names if not listed[name].is_folder)
            return [RemoteFile(self._backend, folder + name, listed[name]) for name in files]
        for name in names:
            if listed[name].is_folder:
                found += self._matches(folder + name, rest)
        return found

    def _fits(self, name: str, part: str) -> bool:
        if name.startswith("."):
            return False
        is_escaped = isinstance(self._backend, WebBackend)
        return fnmatchcase(unquote(name), unquote(part)) if is_escaped else fnmatchcase(name, part)
