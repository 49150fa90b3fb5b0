"""HTTP, on the session and with the settings of fsspec's file system.

Its own calls hide what matters here: they report any failure as "not found", and take a whole
file for the range that was asked for.
"""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from tfrecord_lite.storage.remote.backends import (
    NEVER_COLLECTED,
    Backend,
    Entry,
    check_unchanged,
    cut_short,
    no_ranges,
)
from tfrecord_lite.storage.remote.requests import retry

_CONTENT_RANGE = re.compile(r"bytes[ =](?:(\d+)-\d+|\*)/(\d+)?")
_ESCAPED = re.compile(r"[!-~]*")
_PIECE_BYTES = 1 << 20
_PATIENCE_SECONDS = 60
_PARTIAL, _NO_SUCH_RANGE = 206, 416


class WebBackend(Backend):
    def entry(self, name: str) -> Entry | None:
        try:
            return retry(lambda: self._look_up(name), f"reach {name}", self.wrapping)
        except FileNotFoundError:
            return None

    def chunks(self, name: str, entry: Entry, start: int) -> Iterator[bytes]:
        if entry.has_ranges:
            yield from super().chunks(name, entry, start)
            return
        # Where only a closed connection marks the end, it has to close there twice.
        end = yield from self._body(name, entry, start)
        while end is not None:
            earlier, end = end, (yield from self._body(name, entry, end))
            if end == earlier:
                warnings.warn(
                    f"The server gave no length for {name}, so nothing proves that it is "
                    f"complete. Two downloads both ended at byte {end:,}.",
                    stacklevel=1,
                )
                return

    def _look_up(self, name: str) -> Entry:
        # A signed URL is good for one method only, so this is no HEAD.
        with self._request("GET", name, "bytes=0-0") as response:
            entry = _entry_from(response)
        if entry.is_folder or entry.has_ranges:
            return entry
        with suppress(OSError), self._request("HEAD", name) as response:
            if (response.content_length or 0) > (entry.size or 0):
                return entry._replace(size=response.content_length)
        return entry

    def _list(self, folder: str) -> dict[str, Entry]:
        """The links on an index page that lead one step down."""
        page = self.wrapping._replace(query="").address(folder.rstrip("/") + "/")
        links = (link.removeprefix(page) for link in self.filesystem.ls(page, detail=False))
        found = (re.fullmatch(r"(?:\./)?([^/?#:]+)(/?)", link) for link in links)
        return {match[1]: Entry(is_folder=bool(match[2])) for match in found if match}

    def _fetch(self, name: str, entry: Entry, start: int, end: int) -> bytes:
        if start and not entry.has_ranges:
            raise no_ranges(name)
        pieces: list[bytes] = []
        try:
            with closing(self._body(name, entry, start, end)) as body:
                for piece in body:
                    pieces.append(piece)
        except ConnectionError:
            # What has arrived is kept. A fault that lasts is met again by the next request.
            if not pieces:
                raise
        return b"".join(pieces)

    def _confirm(self, name: str, entry: Entry) -> None:
        """Each response says which version it is of."""

    def _body(
        self, name: str, entry: Entry, start: int, end: int | None = None
    ) -> Generator[bytes, None, int | None]:
        """One response's bytes from `start` on. Returns where it stopped, if that is in doubt."""
        wanted = None if end is None else f"bytes={start}-{end - 1}"
        with self._request("GET", name, wanted, is_long=end is None) as response:
            now = _entry_from(response)
            # A smaller length is a body that was cut on its way, and is asked for again.
            is_cut = not now.has_ranges and (now.size or 0) < (entry.size or 0)
            check_unchanged(name, entry, now._replace(size=None) if is_cut else now)
            position = _first_byte(response)
            if position is None or position > start:
                raise no_ranges(name)
            while end is None or position < end:
                try:
                    data = self._wait_for(response.content.read, _PIECE_BYTES)
                except Exception:
                    raise cut_short(max(position, start), entry) from None
                if not data:
                    break
                piece = data[max(start - position, 0) : None if end is None else end - position]
                position += len(data)
                if piece:
                    yield piece
            if position < start:
                raise cut_short(position, entry)
            is_chunked = "chunked" in response.headers.get("Transfer-Encoding", "").lower()
            is_proven = is_chunked or entry.size is not None or now.size is not None
            return None if is_proven else position

    @contextmanager
    def _request(
        self, method: str, name: str, wanted: str | None = None, *, is_long: bool = False
    ) -> Iterator[Any]:
        import asyncio

        filesystem, process = self.filesystem, os.getpid()
        url, options = self._url_and_options(name, wanted)
        opened: list[Any] = []

        async def send() -> Any:
            session = await filesystem.set_session()
            # Responses that stay open would use up the shared session's hundred connections.
            if is_long and "connector" not in filesystem.client_kwargs:
                session = await filesystem.get_client(**filesystem.client_kwargs)
                opened.append(session)
            opened.append(await session.request(method, url, **options))
            return opened[-1]

        async def release() -> None:
            for each in reversed(opened):
                await each.__aexit__(None, None, None)

        try:
            yield _accepted(self._wait_for(send))
        finally:
            if os.getpid() != process:
                NEVER_COLLECTED[id(opened)] = opened
            elif not sys.is_finalizing():
                # The garbage collector may get here on the loop's own thread, which can't wait.
                with suppress(Exception):
                    asyncio.run_coroutine_threadsafe(release(), filesystem.loop).result(1)

    def _url_and_options(self, name: str, wanted: str | None) -> tuple[Any, dict[str, Any]]:
        import aiohttp
        import yarl

        filesystem, address = self.filesystem, self.wrapping.address(name)
        options = {"allow_redirects": True, **filesystem.kwargs, "auto_decompress": False}
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if wanted:
            options["headers"]["Range"] = wanted
        if "timeout" not in filesystem.client_kwargs:
            # The default allows five minutes in all, however well a download is going.
            patience = _PATIENCE_SECONDS
            options.setdefault(
                "timeout", aiohttp.ClientTimeout(sock_connect=patience, sock_read=patience)
            )
        # A signature covers the URL's exact spelling, which must not be tidied.
        is_signed = bool(self.wrapping.query and _ESCAPED.fullmatch(address))
        return yarl.URL(address, encoded=is_signed or filesystem.encoded), options

    def _wait_for(self, function: Any, *arguments: Any) -> Any:
        from fsspec.asyn import sync

        return sync(self.filesystem.loop, function, *arguments)


def _accepted(response: Any) -> Any:
    status = response.status
    if status in (200, 203, _PARTIAL, _NO_SUCH_RANGE):
        return response
    answer = f"the server answered {status} {response.reason or ''}".rstrip()
    if status in (404, 410):
        raise FileNotFoundError(answer)
    # Stores answer a signature that has run out with a 400 as well.
    raise (PermissionError if status in (400, 401, 403) else OSError)(answer)


def _first_byte(response: Any) -> int | None:
    if response.status not in (_PARTIAL, _NO_SUCH_RANGE):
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
    if response.status == _NO_SUCH_RANGE:
        return Entry(False, total or 0)
    if response.status == _PARTIAL:
        return Entry(False, total, version, has_ranges=total is not None)
    return Entry(False, response.content_length, version, has_ranges=False)
