"""HTTP, with the aiohttp session and the settings of fsspec's file system.

fsspec's own `info` and `cat_file` are not enough. They report any failure as "not found", accept
a whole file in place of a range, and discard the bytes of a response that is cut short.
"""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Any

from tfrecord_lite.storage.remote.backends import (
    Backend,
    Entry,
    check_unchanged,
    interrupted,
    is_gzip,
    no_ranges,
)
from tfrecord_lite.storage.remote.retries import PermanentError, StatusError
from tfrecord_lite.storage.urls import UrlParts

_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(\d+)?")
_ESCAPED_URL = re.compile(r"[!-~]*")
_TIMEOUT_SECONDS = 60
_PARTIAL_CONTENT, _RANGE_NOT_SATISFIABLE = 206, 416
_ACCEPTED_STATUSES = (200, 203, _PARTIAL_CONTENT, _RANGE_NOT_SATISFIABLE)


class HttpBackend(Backend):
    retries_by_itself = False

    def __init__(self, filesystem: Any, parts: UrlParts) -> None:
        super().__init__(filesystem, parts)
        self._options.setdefault("get_client", _new_session)

    def _look_up(self, name: str) -> Entry:
        async def probe(method: str, byte_range: str | None) -> Entry:
            async with await self._send(method, name, byte_range) as response:
                return _entry_from(response)

        # Not HEAD, because a signed URL is valid for one method only.
        entry: Entry = self._run(probe, "GET", "bytes=0-0")
        if not entry.is_folder and not entry.has_ranges:
            with suppress(Exception):
                if (size := self._run(probe, "HEAD", None).size or 0) > (entry.size or 0):
                    return entry._replace(size=size)
        return entry

    def _list(self, folder: str, **options: Any) -> dict[str, Entry]:
        """The links on an index page that lead one level down."""
        page = self.parts._replace(query="").address(folder.rstrip("/") + "/")
        links = (link.removeprefix(page) for link in self.filesystem.ls(page, detail=False))
        found = (re.fullmatch(r"(?:\./)?([^/?#:]+/?)", link) for link in links)
        return {match[1]: Entry(is_folder=match[1].endswith("/")) for match in found if match}

    def _transfer(self, name: str, entry: Entry, start: int, end: int | None) -> Iterator[bytes]:
        if entry.has_ranges or end is not None:
            return super()._transfer(name, entry, start, end)
        return self._download(name, entry, start)

    def _fetch(self, name: str, entry: Entry, start: int, end: int) -> bytes:
        if start and not entry.has_ranges:
            raise no_ranges(name)

        # One coroutine reads the whole body, as it arrives. aiohttp drops whatever is still
        # unread when a connection breaks.
        async def collect() -> bytes:
            chunks: list[bytes] = []
            try:
                async with aclosing(self._body(name, entry, start, end)) as body:
                    async for chunk in body:
                        chunks.append(chunk)
            except ConnectionError:
                if not chunks:
                    raise
            return b"".join(chunks)

        return bytes(self._run(collect))

    def _check_version(self, name: str, entry: Entry) -> None:
        """`_body` checks each response."""

    def _download(self, name: str, entry: Entry, start: int) -> Iterator[bytes]:
        """Stream from a server that ignores ranges."""
        # If this generator is dropped, the event loop closes `body` and its connection.
        body = self._body(name, entry, start, None)
        while chunk := self._run(anext, body, None):
            yield chunk

    async def _body(
        self, name: str, entry: Entry, start: int, end: int | None
    ) -> AsyncGenerator[bytes, None]:
        """One response's bytes from `start` to `end`."""
        byte_range = None if end is None else f"bytes={start}-{end - 1}"
        async with await self._send("GET", name, byte_range) as response:
            now = _entry_from(response)
            # A proxy may cut a body and give the shorter length. That is not a new version.
            is_cut = not now.has_ranges and (now.size or 0) < (entry.size or 0)
            check_unchanged(name, entry, now._replace(size=None) if is_cut else now)
            is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            if entry.size is None and now.size is None and not is_chunked:
                raise PermanentError(
                    f"cannot read {name}: its server gives no length, so a cut download would "
                    "look complete. Download the file, check its size, and read that copy."
                )
            position = _first_byte(response)
            if position is None or position > start:
                raise no_ranges(name)
            while end is None or position < end:
                try:
                    data = await response.content.readany()
                except Exception:
                    raise interrupted(max(position, start), entry) from None
                if not data:
                    break
                wanted = data[max(start - position, 0) : None if end is None else end - position]
                position += len(data)
                if wanted:
                    yield wanted
            if position < start:
                raise interrupted(position, entry)

    async def _send(self, method: str, name: str, byte_range: str | None) -> Any:
        import aiohttp
        import yarl

        filesystem, address = self.filesystem, self.parts.address(name)
        options = {"allow_redirects": True, **filesystem.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if byte_range:
            options["headers"]["Range"] = byte_range
        if "timeout" not in filesystem.client_kwargs:
            # aiohttp's default allows five minutes in total, however well a download is going.
            timeout = aiohttp.ClientTimeout(connect=_TIMEOUT_SECONDS, sock_read=_TIMEOUT_SECONDS)
            options.setdefault("timeout", timeout)
        # A signature covers the URL's exact spelling, so it must not be normalised.
        is_signed = bool(self.parts.query and _ESCAPED_URL.fullmatch(address))
        url = yarl.URL(address, encoded=is_signed or filesystem.encoded)
        session = await filesystem.set_session()
        response = await session.request(method, url, **options)
        if response.status not in _ACCEPTED_STATUSES:
            response.release()
            raise StatusError(response.status, response.reason or "", response.headers)
        return response


async def _new_session(**options: Any) -> Any:
    """aiohttp allows 100 connections by default, and `Shuffle` may keep more streams open."""
    import aiohttp

    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(**options)


def _first_byte(response: Any) -> int | None:
    """The offset in the file at which the response's body starts."""
    if response.status not in (_PARTIAL_CONTENT, _RANGE_NOT_SATISFIABLE):
        return 0
    match = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
    return int(match[1]) if match and match[1] else None


def _entry_from(response: Any) -> Entry:
    headers = response.headers
    if response.content_type == "text/html" and response.url.path.endswith("/"):
        return Entry(is_folder=True)
    key = next((key for key in ("ETag", "Last-Modified") if key in headers), None)
    version = (key, headers[key].removeprefix("W/")) if key else None
    match = _CONTENT_RANGE.match(headers.get("Content-Range", ""))
    total = int(match[2]) if match and match[2] else None
    if response.status == _RANGE_NOT_SATISFIABLE:
        return Entry(False, total or 0)
    is_encoded = is_gzip(headers.get("Content-Encoding"))
    if response.status == _PARTIAL_CONTENT:
        return Entry(False, total, version, total is not None, is_encoded)
    return Entry(False, response.content_length, version, False, is_encoded)
