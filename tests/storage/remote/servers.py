"""An HTTP server and an S3 server on loopback, which can be told to misbehave."""

import hashlib
import json
import logging
import os
import random
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlsplit

from tests.frames import framed

RECORDS = [b"%04d" % number * 21 for number in range(200)]
DATA = framed(RECORDS)
FRAME = len(DATA) // len(RECORDS)


def noise(megabytes, seed=0):
    """Records of 64 KiB, with their frames."""
    generator = random.Random(seed)
    return [generator.randbytes((64 << 10) - 16) for _ in range(16 * megabytes)]


class Web(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.has_ranges = True
        # How the end of a body is marked: "length", "chunks", or "closing".
        self.ending = "length"
        self.head_gives_length = False
        # The next `drops` bodies that reach the file's byte `drop_at` stop there.
        self.drop_at, self.drops = 0, 0
        self.admits_to_drop = False
        self.status_for = lambda request: None

    def handle_error(self, request, client_address):
        """Clients hang up in the middle of a body on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, name = self.server, unquote(urlsplit(self.path).path)[1:]
        server.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        below = {
            "".join(other[len(name) :].partition("/")[:2])
            for other in server.files
            if other.startswith(name)
        }
        if status := server.status_for(self):
            self._answer(status, b"")
        elif name in server.files:
            self._send_file(server.files[name])
        elif "/" in below:
            self._answer(301, b"", {"Location": f"/{quote(name)}/"})
        elif below and name[-1:] in ("/", ""):
            links = ["?C=N;O=D", "../", "https://example.invalid/", *map(quote, below)]
            page = "".join(f'<a href="{link}">link</a>' for link in links)
            self._answer(200, f"<html>{page}</html>".encode(), {"Content-Type": "text/html"})
        else:
            self._answer(404, b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass

    def _send_file(self, data):
        server, headers = self.server, {"ETag": f'"{hashlib.md5(data[:4096]).hexdigest()}"'}
        status, start, end = 200, 0, len(data)
        if server.has_ranges and (
            asked := re.match(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        ):
            status, start, end = 206, int(asked[1]), min(int(asked[2]) + 1, end)
            if start >= end:
                return self._answer(416, b"", {"Content-Range": f"bytes */{len(data)}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        is_head = self.command == "HEAD"
        is_dropped = server.drops and start <= server.drop_at < end and not is_head
        server.drops -= bool(is_dropped)
        body = data[start : server.drop_at if is_dropped else end]
        if server.ending == "length" or (is_head and server.head_gives_length):
            headers["Content-Length"] = len(body) if server.admits_to_drop else end - start
        elif server.ending == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n" % (len(body), body) if body else b""
            body += b"" if is_dropped else b"0\r\n\r\n"
        if is_dropped or server.ending == "closing":
            headers["Connection"] = "close"
        self._send(status, body, headers)

    def _answer(self, status, body, headers=None):
        self._send(status, body, {"Content-Length": len(body), **(headers or {})})

    def _send(self, status, body, headers):
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class S3:
    """moto's server, behind a gate that notes each request and may refuse it."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._gate, threaded=True)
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

    def _gate(self, environ, start_response):
        from werkzeug import Request

        request = Request(environ, populate_request=False, shallow=True)
        self.requests.append(request)
        if not self.refuses(request):
            return self._moto(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "application/xml")])
        body = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        return [] if request.method == "HEAD" else [body]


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


class Place:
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
