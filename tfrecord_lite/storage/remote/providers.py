"""What is special about S3, Google Cloud Storage, Azure and the Hugging Face Hub."""

from __future__ import annotations

import importlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from operator import methodcaller
from typing import Any, ClassVar

from tfrecord_lite.storage.remote.backends import (
    Backend,
    Entry,
    check_unchanged,
    folder_of,
    is_gzip,
    no_ranges,
)
from tfrecord_lite.storage.remote.retries import PermanentError, status_of
from tfrecord_lite.storage.urls import UrlParts

_COPY_POLL_SECONDS = 0.5
# How long an Azure copy may go without progress.
_COPY_TIMEOUT_SECONDS = 300
_HUB_TIMEOUT_SECONDS = 60
_HUB_HASH_HEADERS = ("X-Linked-Etag", "ETag", "X-Xet-Hash")
_METHOD_NOT_SUPPORTED = (405, 501)

# gcsfs logs a traceback for errors that it also raises. Without a handler, Python prints it.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class ObjectStoreBackend(Backend):
    """A store of buckets and objects."""

    # A cached listing would hide that a file has changed.
    required_options: ClassVar[Mapping[str, Any]] = {"use_listings_cache": False}
    is_object_store = True

    def _look_up(self, name: str) -> Entry:
        try:
            return super()._look_up(name)
        except FileNotFoundError:
            if "/" in self.path(name).strip("/"):
                raise
        # Clients may call an empty bucket missing, as gcsfs does if it cannot read its settings.
        # Listing fails only if it really is missing.
        self._list(name)
        return Entry(is_folder=True)

    def _bucket_and_prefix(self, folder: str, prefix: str) -> tuple[str, str]:
        bucket, _, start = f"{self.path(folder).rstrip('/')}/{prefix}".partition("/")
        return bucket, start


class S3Backend(ObjectStoreBackend):
    reports_encoding = False

    def with_encoding(self, name: str, entry: Entry) -> Entry:
        """S3's listings leave it out, and so does the `info` of s3fs."""
        filesystem = self.filesystem
        bucket, key, _ = filesystem.split_path(self.path(name))
        head = self.requester.retry(
            f"read {name}",
            lambda: filesystem.call_s3("head_object", Bucket=bucket, Key=key, **filesystem.req_kw),
        )
        return entry._replace(is_gzip_encoded=is_gzip(head.get("ContentEncoding")))

    def _list_prefix(self, folder: str, prefix: str) -> Iterable[str]:
        bucket, start = self._bucket_and_prefix(folder, prefix)
        page = self.filesystem.call_s3(
            "list_objects_v2", Bucket=bucket, Prefix=start, Delimiter="/"
        )
        return [item["Key"] for item in page.get("Contents", ())]


class GcsBackend(ObjectStoreBackend):
    def try_upload(self, name: str) -> None:
        """Start an upload and abandon it, since we may lack permission to delete a trial file."""
        from gcsfs.core import initiate_upload

        bucket, _, key = self.path(name).partition("/")
        self._run(initiate_upload, self.filesystem, bucket, key)

    def _list_prefix(self, folder: str, prefix: str) -> Iterable[str]:
        return self._list(folder, prefix=prefix)

    def _filesystem_for(self, entry: Entry) -> Any:
        if not entry.is_gzip_encoded:
            return self.filesystem
        # aiohttp would try to decompress each range by itself.
        session = {**(self._options.get("session_kwargs") or {}), "auto_decompress": False}
        return self._connect({**self._options, "session_kwargs": session})


class AzureBackend(ObjectStoreBackend):
    def copy(self, source: str, target: str) -> None:
        """Azure copies in the background, and adlfs does not wait. Meanwhile `target` is empty."""
        super().copy(source, target)
        properties = methodcaller("get_blob_properties")
        blob = self._with_blob(target, properties)
        last_progress = time.monotonic()
        while blob.copy.status == "pending":
            if time.monotonic() - last_progress > _COPY_TIMEOUT_SECONDS:
                # A pending copy blocks every other write to its target.
                with suppress(Exception):
                    self._with_blob(target, methodcaller("abort_copy", blob.copy.id))
                raise PermanentError(
                    f"cannot write {target}: Azure's copy made no progress for "
                    f"{_COPY_TIMEOUT_SECONDS} seconds. Try again later."
                )
            time.sleep(_COPY_POLL_SECONDS)
            before, blob = blob, self._with_blob(target, properties)
            if blob.copy.progress != before.copy.progress:
                last_progress = time.monotonic()
        if blob.copy.status in ("failed", "aborted") or blob.size != self._look_up(source).size:
            raise OSError(f"Azure did not complete the copy (status: {blob.copy.status})")

    def delete(self, name: str) -> None:
        """Old versions of adlfs have no working `rm_file`."""
        self._with_blob(name, methodcaller("delete_blob"))

    def _look_up(self, name: str) -> Entry:
        # adlfs drops a final "?" and anything after a "#", which would find another blob.
        if not self.parts.query and "#" in name:
            raise PermanentError(f"cannot reach {name}: adlfs cannot handle '#'. Rename the blob.")
        if not self.parts.query and name.endswith("?"):
            raise FileNotFoundError(name)
        return super()._look_up(name)

    def _list(self, folder: str, **options: Any) -> dict[str, Entry]:
        if not self.path(folder).strip("/"):
            return super()._list(folder)
        return self._by_base_name(folder, self._list_blobs(folder, ""))

    def _list_prefix(self, folder: str, prefix: str) -> Iterable[str]:
        return self._by_base_name(folder, self._list_blobs(folder, prefix))

    def _list_blobs(self, folder: str, prefix: str) -> list[dict[str, Any]]:
        """If a blob has the folder's own name, adlfs lists that blob and nothing else."""
        filesystem = self.filesystem
        container, start = self._bucket_and_prefix(folder, prefix)

        def info_of(blob: Any) -> dict[str, Any]:
            metadata = {key.lower(): value for key, value in (blob.get("metadata") or {}).items()}
            is_folder = "true" in (metadata.get("hdi_isfolder"), metadata.get("is_directory"))
            return {
                "name": f"{container}/{blob.name}",
                "type": "directory" if is_folder else "file",
                "size": blob.get("size"),
                "etag": blob.get("etag"),
                "content_settings": blob.get("content_settings"),
            }

        async def list_blobs() -> list[dict[str, Any]]:
            async with filesystem.service_client.get_container_client(container) as client:
                blobs = client.walk_blobs(name_starts_with=start, include=["metadata"])
                return [info_of(blob) async for blob in blobs]

        return list(self._run(list_blobs))

    def _fetch(self, name: str, entry: Entry, start: int, end: int) -> bytes:
        if not entry.is_gzip_encoded:
            return super()._fetch(name, entry, start, end)

        # Through adlfs, the client would try to decompress each range by itself.
        async def download(client: Any) -> Any:
            stream = await client.download_blob(start, end - start, decompress=False)
            return await stream.readall()

        return bytes(self._with_blob(name, download))

    def _with_blob(self, name: str, request: Callable[[Any], Awaitable[Any]]) -> Any:
        """Make a request with Azure's own `BlobClient`, for what adlfs does not offer."""
        service = self.filesystem.service_client
        container, _, blob = self.path(name).partition("/")

        async def call() -> Any:
            async with service.get_blob_client(container, blob) as client:
                return await request(client)

        return self._run(call)


class HubBackend(Backend):
    """The Hugging Face Hub, where listing a folder is slow and counts against a rate limit."""

    # The client does not wait when a look-up meets the rate limit.
    retries_by_itself = False

    def __init__(self, filesystem: Any, parts: UrlParts) -> None:
        super().__init__(filesystem, parts)
        # The client's cached listings of these folders date from this call, so they are current.
        self._listed: set[str] = set()

    def _look_up(self, name: str) -> Entry:
        if folder_of(name) in self._listed:
            return self._entry_from(self.filesystem.info(self.path(name), expand_info=False))
        return self._look_up_now(name)

    def _look_up_now(self, name: str) -> Entry:
        try:
            # With these options the client asks about the one path, and keeps its hashes.
            info = self.filesystem.info(self.path(name), refresh=True, expand_info=True)
        except Exception as error:
            # That is a POST, which a read-only mirror may not support.
            if status_of(error) not in _METHOD_NOT_SUPPORTED:
                raise
            self._listed.add(folder_of(name))
            return super()._look_up(name)
        return self._entry_from(info)

    def _list(self, folder: str, **options: Any) -> dict[str, Entry]:
        if folder in self._listed:
            infos = self.filesystem.ls(self.path(folder), detail=True, expand_info=False)
            return self._by_base_name(folder, infos)
        listing = super()._list(folder, expand_info=False)
        self._listed.add(folder)
        return listing

    def _entry_from(self, info: Mapping[str, Any]) -> Entry:
        large_file = info.get("lfs")
        content_hash = large_file.sha256 if large_file else info.get("blob_id")
        content_hash = content_hash or info.get("xet_hash")
        entry = super()._entry_from(info)
        return entry._replace(version=("hash", content_hash)) if content_hash else entry

    def _fetch(self, name: str, entry: Entry, start: int, end: int) -> bytes:
        """The client's `cat_file` reads 5 MiB ahead, and hides which version it got."""
        utils = importlib.import_module("huggingface_hub.utils")
        filesystem = self.filesystem
        headers = utils.build_hf_headers(token=filesystem.token)
        headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        url = self._download_url(name)
        response = utils.get_session().get(url, headers=headers, timeout=_HUB_TIMEOUT_SECONDS)
        # Large files are redirected to a CDN. Their hash is in the Hub's own response.
        hashes = {
            each.headers[header].removeprefix("W/").strip('"')
            for each in (*response.history, response)
            for header in _HUB_HASH_HEADERS
            if header in each.headers
        }
        if hashes and entry.version and entry.version[1] not in hashes:
            check_unchanged(name, entry, self._look_up_now(name))
        utils.hf_raise_for_status(response)
        if len(response.content) > end - start:
            raise no_ranges(name)
        return bytes(response.content)

    def _download_url(self, name: str) -> str:
        from huggingface_hub import hf_hub_url

        filesystem = self.filesystem
        file = filesystem.resolve_path(self.path(name))
        if not hasattr(file, "repo_id"):
            # A Hub bucket. This call lists the file's folder, so repositories avoid it.
            return str(filesystem.url(self.path(name)))
        return hf_hub_url(
            file.repo_id,
            file.path_in_repo,
            repo_type=file.repo_type,
            revision=file.revision,
            endpoint=filesystem.endpoint,
        )

    def _check_version(self, name: str, entry: Entry) -> None:
        """`_fetch` checks each response."""
