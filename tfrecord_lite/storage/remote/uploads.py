"""Writing to a URL. Files are completed on the local disk, and only then uploaded."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tfrecord_lite._threads import Item, Result
from tfrecord_lite.storage.publishing import Destination, hidden_beside
from tfrecord_lite.storage.remote.backends import Backend, folder_of
from tfrecord_lite.storage.urls import WEB_SCHEMES


class RemoteDestination(Destination):
    """Uploads under hidden names, and then renames."""

    # Other users share the temporary folder.
    staging_mode = 0o600

    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._name = backend, name
        if backend.parts.scheme in WEB_SCHEMES or backend.is_chained:
            raise ValueError(
                f"cannot write {name}: web servers, archives and caches are read-only. "
                "Name the store itself, as in s3://bucket/name, or write a local file."
            )
        # In an object store, a failed copy may destroy its target.
        self.has_atomic_move = not backend.is_object_store
        self._is_folder = name.endswith("/")
        self._check_access()

    def neighbours(self) -> list[str]:
        return [name.removesuffix("/") for name in self._backend.listing(folder_of(self._name))]

    def names_starting_with(self, prefix: str) -> list[str]:
        return self._backend.names_starting_with(folder_of(self._name), prefix)

    def staging_path(self, name: str) -> str:
        if name == self._name and self._is_folder:
            raise IsADirectoryError(f"cannot write {name}: it is a folder. Name a file in it.")
        return os.path.join(tempfile.gettempdir(), "tfrecord_lite")

    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        if len(names) == 1 and self._backend.is_object_store:
            self._upload(partials[0], names[0], shown=names[0])
            self.remove_markers(names)
        else:
            uploads = []
            try:
                for partial, name in zip(partials, names, strict=True):
                    uploads.append(hidden_beside(name, "partial"))
                    self._upload(partial, uploads[-1], shown=name)
                self.rename(uploads, names)
            finally:
                self.remove(uploads)
        for partial in partials:
            os.remove(partial)

    def move(self, source: str, name: str) -> None:
        self._move(source, name, shown=name)

    def back_up(self, name: str) -> str | None:
        if self._backend.entry(name) is None:
            return None
        backup = hidden_beside(name, "earlier")
        try:
            self._move(name, backup, shown=name)
        except BaseException:
            self.remove([backup])
            raise
        return backup

    def restore(self, source: str, name: str, backup: str | None) -> None:
        if backup:
            self.move(backup, name)
        else:
            self._delete(name)

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self._backend.each(request, items)

    def exists(self, name: str) -> bool:
        try:
            entry = self._backend.entry(name)
        except PermissionError:
            return False
        return entry is not None and not entry.is_folder

    def create(self, name: str, data: bytes) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "upload")
            file.write_bytes(data)
            self._upload(str(file), name, shown=self._name)

    def remove(self, names: Iterable[str]) -> None:
        def try_delete(name: str) -> None:
            with suppress(OSError):
                self._delete(name)

        list(self.each(try_delete, names))

    def _check_access(self) -> None:
        """Report a wrong bucket or key now, and not after hours of writing."""
        backend, name = self._backend, self._name
        try:
            entry = backend.entry(name)
        except PermissionError:
            # Credentials that may only write get this answer too.
            backend.requester.once(f"write {name}", lambda: backend.try_upload(name))
            return
        self._is_folder |= bool(entry and entry.is_folder)
        if entry is None and backend.is_object_store:
            bucket = "/".join(name.split("/")[:3])
            with suppress(PermissionError):
                if backend.entry(bucket) is None:
                    raise FileNotFoundError(
                        f"cannot write {name}: there is no bucket {bucket}. Create it."
                    )

    def _upload(self, partial: str, name: str, *, shown: str) -> None:
        backend = self._backend

        def upload() -> None:
            filesystem, path = backend.filesystem, backend.path(name)
            if not backend.is_async:
                filesystem.makedirs(backend.path(folder_of(name)), exist_ok=True)
            filesystem.put_file(partial, path)
            if not backend.is_object_store:
                filesystem.invalidate_cache(path)
                if filesystem.size(path) != os.path.getsize(partial):
                    raise OSError("only a part of the upload arrived")

        backend.requester.retry(f"write {shown}", upload)

    def _move(self, source: str, target: str, *, shown: str) -> None:
        """Rename if the store can, and otherwise copy."""
        from fsspec import AbstractFileSystem

        backend, action = self._backend, f"write {shown}"
        filesystem = backend.filesystem
        if backend.is_async or type(filesystem).mv is AbstractFileSystem.mv:
            backend.requester.retry(action, lambda: backend.copy(source, target))
        else:
            paths = backend.path(source), backend.path(target)
            backend.requester.once(action, lambda: filesystem.mv(*paths))

    def _delete(self, name: str) -> None:
        backend = self._backend
        with suppress(FileNotFoundError):
            backend.requester.once(f"remove {name}", lambda: backend.delete(name))
