"""Publishing at a URL. Records gather on the local disk, and go up only when all are there."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress

from tfrecord_lite.storage.partials import hidden_name
from tfrecord_lite.storage.remote.requests import RefusalError, explained, retry
from tfrecord_lite.storage.remote.stores import Location
from tfrecord_lite.storage.urls import WEB_SCHEMES

# These show an object only once its upload is complete. Elsewhere a failure leaves half a file.
_ATOMIC_SCHEMES = ("s3", "s3a", "gs", "gcs")


class RemoteDestination:
    """Uploads under hidden names, and then renames."""

    # There is no folder to lock.
    folder = None
    # Other users share the temporary folder.
    staging_mode = 0o600

    def __init__(self, location: Location) -> None:
        self._backend, self._name = location
        if self._backend.wrapping.scheme in WEB_SCHEMES or self._backend.is_layered:
            raise ValueError(
                f"cannot write {self._name}: web servers, archives and caches are only read. "
                "Name the store itself, as in s3://bucket/name, or write a local file."
            )
        self._is_folder = self._name.endswith("/")
        self._refuse_in_advance()

    def neighbours(self) -> list[str]:
        return list(self._backend.listing(_folder_of(self._name)))

    def staging_place(self, name: str) -> str:
        if name == self._name and self._is_folder:
            raise IsADirectoryError(f"cannot write {name}: it is a folder. Name a file in it.")
        return os.path.join(tempfile.gettempdir(), "tfrecord_lite")

    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        """Upload each partial file under its name. If one fails, the earlier files stay."""
        if len(names) == 1 and self._backend.wrapping.scheme in _ATOMIC_SCHEMES:
            self._upload(partials[0], names[0], shown=names[0])
        else:
            uploads = []
            try:
                for partial, name in zip(partials, names, strict=True):
                    uploads.append(_hidden_beside(name, "partial"))
                    self._upload(partial, uploads[-1], shown=name)
                self.rename(uploads, names)
            finally:
                self.remove(uploads)
        for partial in partials:
            os.remove(partial)

    def rename(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        """Give files that are in the store their names, all or none. They may stay behind too."""
        backend = self._backend
        earlier: dict[str, str] = {}
        # One file is replaced in one step, so there is nothing to undo.
        if len(names) > 1:
            existing = zip(names, backend.each(backend.entry, names), strict=True)
            earlier = {name: _hidden_beside(name, "earlier") for name, entry in existing if entry}
        saved: list[str] = []
        touched: list[str] = []

        def replace(pair: tuple[str, str]) -> None:
            source, name = pair
            if name in earlier:
                self._transfer(name, earlier[name], shown=name)
                saved.append(name)
            touched.append(name)
            self._transfer(source, name, shown=name)

        try:
            list(backend.each(replace, zip(hidden, names, strict=True)))
        except BaseException:
            if len(names) > 1:
                self._undo({name: earlier[name] for name in saved}, touched)
            self.remove(earlier.values())
            raise
        self.remove(earlier.values())

    def remove(self, hidden: Iterable[str]) -> None:
        """As far as the store allows: readers pass over what is left."""
        with suppress(OSError):
            list(self._backend.each(self._delete, hidden))

    def _refuse_in_advance(self) -> None:
        """So that a wrong bucket or key does not come to light after hours of writing."""
        backend, name = self._backend, self._name
        try:
            entry = backend.entry(name)
        except PermissionError:
            # Credentials that may only write get this answer too.
            trial = _hidden_beside(name, "trial")
            with explained(f"write {name}", backend.wrapping):
                backend.filesystem.pipe_file(backend.path(trial), b"")
            self.remove([trial])
            return
        self._is_folder |= bool(entry and entry.is_folder)
        if entry is None and backend.wrapping.scheme in _ATOMIC_SCHEMES:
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
                filesystem.makedirs(backend.path(_folder_of(name)), exist_ok=True)
            filesystem.put_file(partial, path)
            if backend.wrapping.scheme not in _ATOMIC_SCHEMES:
                filesystem.invalidate_cache(path)
                if filesystem.size(path) != os.path.getsize(partial):
                    raise OSError("only a part of the upload arrived")

        retry(upload, f"write {shown}", backend.wrapping)

    def _transfer(self, source: str, target: str, *, shown: str) -> None:
        """Rename where the store can. Object stores copy instead, on their own side."""
        from fsspec import AbstractFileSystem

        backend = self._backend
        filesystem, paths = backend.filesystem, (backend.path(source), backend.path(target))
        if backend.is_async or type(filesystem).mv is AbstractFileSystem.mv:
            retry(lambda: filesystem.cp_file(*paths), f"write {shown}", backend.wrapping)
        else:
            with explained(f"write {shown}", backend.wrapping):
                filesystem.mv(*paths)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError), explained(f"remove {name}", self._backend.wrapping):
            self._backend.filesystem.rm_file(self._backend.path(name))

    def _undo(self, earlier: dict[str, str], touched: list[str]) -> None:
        failures: list[OSError] = []

        def restore(name: str) -> None:
            try:
                if name in earlier:
                    self._transfer(earlier[name], name, shown=name)
                else:
                    self._delete(name)
            except OSError as error:
                failures.append(error)

        list(self._backend.each(restore, touched))
        if failures:
            raise RefusalError(
                f"{failures[0]}. Publishing failed midway and could not be undone, so old and new "
                "shards may be mixed: write them again. Old shards that were replaced are kept "
                f"in {_folder_of(self._name)} under hidden names that end in .earlier."
            )


def _folder_of(name: str) -> str:
    return name[: name.rindex("/") + 1]


def _hidden_beside(name: str, suffix: str) -> str:
    return _folder_of(name) + hidden_name(name.rpartition("/")[2], suffix)
