"""An HTTP server and an S3 server on loopback, which can be told to misbehave."""

import hashlib
import json
import logging
import os
import random
import re
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlsplit

import pytest

from tests.frames import framed
from tests.storage.remote.guard import sitecustomize

RECORDS = [b"%04d" % number * 21 for number in range(200)]
DATA = framed(RECORDS)
FRAME = len(DATA) // len(RECORDS)


def large_records(megabytes, seed=0):
    """Random records whose frames take 64 KiB each."""
    generator = random.Random(seed)
    return [generator.randbytes((64 << 10) - 16) for _ in range(16 * megabytes)]


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.address = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, request, client_address):
        # Clients disconnect in the middle of a body on purpose.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=None):
        self.send(status, body, {"Content-Length": len(body), **(headers or {})})

    def send(self, status, body, headers):
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Web(Server):
    def __init__(self):
        super().__init__(_WebHandler)
        self.url = self.address
        self.files = {}
        self.requests = []
        self.has_ranges = True
        self.file_headers = {}
        # How the end of a body is marked: "length", "chunks", or "closing".
        self.ending = "length"
        self.head_gives_length = False
        # The next `drops` bodies that reach the file's byte `drop_at` stop there.
        self.drop_at, self.drops = 0, 0
        self.length_matches_drop = False
        # Every body stops after this many bytes.
        self.max_body_bytes = None
        self.status_for = lambda request: None
        self.error_headers = {}


class _WebHandler(Handler):
    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path)[1:]
        server.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        below = {
            "".join(other[len(name) :].partition("/")[:2])
            for other in server.files
            if other.startswith(name)
        }
        if status := server.status_for(self):
            self.answer(status, b"", server.error_headers)
        elif name in server.files:
            self._send_file(server.files[name])
        elif "/" in below:
            self.answer(301, b"", {"Location": f"/{quote(name)}/"})
        elif below and name[-1:] in ("/", ""):
            links = ["?C=N;O=D", "../", "https://example.invalid/", *map(quote, below)]
            page = "".join(f'<a href="{link}">link</a>' for link in links)
            self.answer(200, f"<html>{page}</html>".encode(), {"Content-Type": "text/html"})
        else:
            self.answer(404, b"")

    do_HEAD = do_GET

    def _send_file(self, data):
        server, headers = self.server, {"ETag": f'"{hashlib.md5(data[:4096]).hexdigest()}"'}
        headers |= server.file_headers
        status, start, end = 200, 0, len(data)
        if server.has_ranges and (
            asked := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            status, start, end = 206, int(asked[1]), min(int(asked[2]) + 1, end)
            if start >= end:
                return self.answer(416, b"", {"Content-Range": f"bytes */{len(data)}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        is_head = self.command == "HEAD"
        is_dropped = server.drops and start <= server.drop_at < end and not is_head
        server.drops -= bool(is_dropped)
        body = data[start : server.drop_at if is_dropped else end]
        if server.max_body_bytes and len(body) > server.max_body_bytes:
            body, is_dropped = body[: server.max_body_bytes], True
        if server.ending == "length" or (is_head and server.head_gives_length):
            headers["Content-Length"] = len(body) if server.length_matches_drop else end - start
        elif server.ending == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n" % (len(body), body) if body else b""
            body += b"" if is_dropped else b"0\r\n\r\n"
        if is_dropped or server.ending == "closing":
            headers["Connection"] = "close"
        self.send(status, body, headers)


class S3:
    """moto's server, wrapped so that it logs each request and may refuse it."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._handle, threaded=True)
        self.options = {
            "key": "made-up-key",
            "secret": "made-up-secret",
            "endpoint_url": f"http://127.0.0.1:{self.server.server_port}",
            "client_kwargs": {"region_name": "eu-west-1"},
            "config_kwargs": {"retries": {"max_attempts": 0}},
        }
        self.requests = []
        self.refuses = lambda request: False

    def start_test(self, monkeypatch):
        """A new bucket at `url`, and the settings for this process and the ones it starts."""
        import fsspec

        self.refuses = lambda request: False
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("FSSPEC_S3", json.dumps(self.options))
        monkeypatch.setitem(fsspec.config.conf, "s3", self.options)
        self.url = f"s3://bucket-{os.urandom(4).hex()}"
        self.fs = fsspec.filesystem("s3", use_listings_cache=False)
        self.fs.mkdir(self.url)
        self.requests.clear()

    def _handle(self, environ, start_response):
        from werkzeug import Request

        request = Request(environ, populate_request=False, shallow=True)
        self.requests.append(request)
        if not self.refuses(request):
            return self._moto(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/xml")])
        body = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        return [] if request.method == "HEAD" else [body]


@contextmanager
def loopback_only():
    """A client that has lost its endpoint must fail the test, and not reach the real service."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "refused")
        log.touch()
        patch.setenv(sitecustomize.LOG, str(log))
        patch.setenv("PYTHONPATH", os.path.dirname(sitecustomize.__file__), prepend=os.pathsep)
        # A proxy on loopback would forward requests to any host.
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("no_proxy", "*")
        yield
        refused = log.read_text().split()
        assert not refused, f"a client tried to contact {refused}"


@contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


@contextmanager
def s3_server():
    s3 = S3()
    with running(s3.server):
        yield s3


class Folder:
    """A folder at `url`, filled and inspected without the code under test."""

    def __init__(self, url, filesystem):
        self.url, self._filesystem = url, filesystem

    def put(self, files):
        for name, data in files.items():
            self._filesystem.pipe_file(f"{self.url}/{name}", data)

    def contents(self):
        root = self._filesystem._strip_protocol(self.url) + "/"
        paths = self._filesystem.find(self.url)
        return {path.removeprefix(root): self._filesystem.cat_file(path) for path in paths}
