"""`serve`: the gallery on a local web server, for datasets of any size.

The server listens on 127.0.0.1 and only reads. The token in its URL keeps out other users of the
machine, and the check of the Host header keeps out web pages that point a name of theirs at this
address. No request names a file: there are five fixed paths, and records go by number.
"""

from __future__ import annotations

import os
import re
import secrets
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from tfrecord_lite._arguments import check_int
from tfrecord_lite._threads import start_thread
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.sample_sources import SampleSource
from tfrecord_lite.errors import TFRecordError, argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.viz.gallery.background import ServedRecords
from tfrecord_lite.viz.gallery.cards import to_json
from tfrecord_lite.viz.gallery.html_file import page_html
from tfrecord_lite.viz.options import Sort, ViewOptions
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE

_ADDRESS = "127.0.0.1"
# The port may be any, since an SSH tunnel can have another one at its near end.
_ALLOWED_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", re.IGNORECASE)
_MAX_PORT = 65535
_MAX_IDS_PER_REQUEST = 1000
# A mistake that shows this soon is raised. A later one is shown on the page.
_START_SECONDS = 1
_POLL_SECONDS = 0.1
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(
    source: SampleSource,
    *,
    port: int = 0,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    where: Where = None,
    start: int = 0,
    limit: int | None = None,
    sample_size: int | None = None,
    seed: int = 0,
    sort: Sort = None,
    min_score: float = DEFAULT_MIN_SCORE,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: str | Sequence[int | str] | None = None,
    compression: Compression = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> GalleryServer:
    """Serve a gallery of any number of records on 127.0.0.1, in the background.

    It returns without waiting for a pass over the data. Reading continues after damage, which the
    page shows as a marked tile.

    Args:
        source: The records, as for `read_records`, or any iterable of samples. Samples are all
            taken before this returns.
        port: The port to listen on. 0 takes any free one.
        where, start, limit, sample_size, seed: See `copy`. By default, all records are served.
        sort: With "errors", the page opens with the worst records first.
        label_map, images, min_score, image_key, label_key, shape: See `view`.
        compression, max_record_bytes, storage_options: See `read_records`.

    Returns:
        The running server. Close it, or use it in a `with` statement.

    Raises:
        OSError: The port is in use.
        ValueError: The first records have no image or box.

    Example:
        with viz.serve("train@64", label_map="label_map.pbtxt") as server:
            print(server.url)
            server.wait()
    """
    if check_int(argument("port"), port, minimum=0) > _MAX_PORT:
        raise ValueError(f"{argument('port')} must be at most {_MAX_PORT}, not {port}")
    options = ViewOptions(
        source,
        ReadOptions(compression, "raise", max_record_bytes, storage_options),
        Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed),
        label_map=label_map,
        images=images,
        sort=sort,
        min_score=min_score,
        image_key=image_key,
        label_key=label_key,
        shape=shape,
    )
    return GalleryServer(_Server(int(port), options))


class GalleryServer:
    """A running gallery, as `serve` returns it. Leaving a `with` block closes it.

    Attributes:
        url: The page's address. Whoever has it and can reach the port can see the records.
    """

    def __init__(self, server: _Server) -> None:
        self.url = f"http://{_ADDRESS}:{server.server_address[1]}/{server.token}/"
        self._server = server
        self._closed = threading.Event()
        start_thread(lambda: server.serve_forever(_POLL_SECONDS))

    def wait(self) -> None:
        """Block until another thread closes the server, or Ctrl+C raises `KeyboardInterrupt`."""
        # On Windows, a wait without a timeout cannot be interrupted.
        while not self._closed.wait(_POLL_SECONDS):
            pass

    def close(self) -> None:
        """Stop serving and reading, and free the temporary files."""
        self._server.is_closed = True
        self._server.shutdown()
        self._server.server_close()
        self._server.records.close()
        self._closed.set()

    def __enter__(self) -> GalleryServer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<GalleryServer at {self.url}>"


class _Server(ThreadingTCPServer):
    """Not `ThreadingHTTPServer`, which looks up the machine's name, and that can take seconds."""

    # On Windows, this would let two servers have one port.
    allow_reuse_address = os.name != "nt"
    request_queue_size = 64
    is_closed = False

    def __init__(self, port: int, options: ViewOptions) -> None:
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except OSError as error:
            raise OSError(
                f"cannot listen on port {port}: {error.strerror}. Give another "
                f"{argument('port')}, or none to take any free one."
            ) from None
        self.token = secrets.token_hex(16)
        self.page = b"".join(page_html(options, None))
        with ExitStack() as on_failure:
            on_failure.callback(self.server_close)
            self.records = ServedRecords(options)
            on_failure.callback(self.records.close)
            self.records.check_start(_START_SECONDS)
            on_failure.pop_all()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Unlike the base class's threads, ours name arguments as the caller of `serve` does."""
        start_thread(lambda: self.process_request_thread(request, client_address))


class _Handler(BaseHTTPRequestHandler):
    """It has no method but GET, so the base class refuses all others."""

    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # The page was closed.
            super().handle()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        if self.server.is_closed:
            self.close_connection = True
        elif not _ALLOWED_HOST.fullmatch(self.headers.get("Host", "")):
            self._send(HTTPStatus.FORBIDDEN, f"Use the host name {_ADDRESS} or localhost.")
        elif not secrets.compare_digest(token.encode(), self.server.token.encode()):
            self._send(HTTPStatus.FORBIDDEN, "Open the whole URL that the server has printed.")
        elif not slash:
            self._send(HTTPStatus.FOUND, "", Location=f"/{self.server.token}/")
        elif not name:
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        elif name in ("overview", "status", "list", "record"):
            self._send_data(name, dict(parse_qsl(query)))
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send_data(self, name: str, parameters: dict[str, str]) -> None:
        try:
            with self.server.records.answering():
                text = to_json(self._data(name, parameters))
        except (TFRecordError, OSError, MemoryError) as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, f"Cannot read the records: {error}")
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            self._send(HTTPStatus.BAD_REQUEST, f"The request is not valid: {error!r}")
        else:
            self._send(HTTPStatus.OK, text, "application/json")

    def _data(self, name: str, parameters: dict[str, str]) -> Any:
        def number(key: str) -> int | None:
            return check_int(key, int(parameters[key]), minimum=0) if key in parameters else None

        records = self.server.records
        if name == "overview":
            return records.overview(number("step") or 0)
        if name == "status":
            return records.status()
        if name == "record":
            is_full_size = parameters.get("size") == "full"
            return records.record(int(parameters["id"]), is_full_size=is_full_size)
        return records.listing(
            parameters["query"],
            size=number("rows"),
            start=number("start") or 0,
            limit=min(number("limit") or 0, _MAX_IDS_PER_REQUEST),
            find=number("find"),
        )

    def _send(
        self, status: HTTPStatus, body: str | bytes, kind: str = "text/plain", **headers: str
    ) -> None:
        data = body.encode(errors="backslashreplace") if isinstance(body, str) else body
        headers |= {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(data))}
        self.send_response(status)
        for header in (_HEADERS | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)
