"""Loopback mocks of Google Cloud Storage, Azure Blob Storage and the Hugging Face Hub.

The tests drive them with the real clients. Each mock has just the calls that those clients make.
"""

import base64
import gzip
import hashlib
import itertools
import json
import os
import re
import sys
from contextlib import contextmanager
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree.ElementTree import Element, SubElement, tostring

import pytest

from tests.storage.remote.servers import Handler, Server, Web, running

# The clients read some of these when they are imported. Without them, they would contact a
# metadata service, open gRPC connections, send telemetry or use the developer's own token.
os.environ.update(
    DO_NOT_TRACK="1",
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_UPDATE_CHECK="1",
    HF_HUB_DISABLE_IMPLICIT_TOKEN="1",
    HF_HUB_DISABLE_XET="1",
)


@contextmanager
def made_up_accounts():
    """Replace the developer's cloud accounts with made-up ones, at an empty server on loopback."""
    with pytest.MonkeyPatch.context() as patch, running(Web()) as server:
        for name in list(os.environ):
            if re.match(r"AWS_|AZURE_|GOOGLE_|FSSPEC_|HF_TOKEN", name):
                patch.delenv(name)
        azure = f"AccountName=me;AccountKey={Azure.key};BlobEndpoint={server.address}/me"
        settings = {
            "AWS_ACCESS_KEY_ID": "made-up-key",
            "AWS_SECRET_ACCESS_KEY": "made-up-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": server.address,
            "AZURE_STORAGE_CONNECTION_STRING": azure,
            "FSSPEC_GS": json.dumps({"token": "anon"}),
            "STORAGE_EMULATOR_HOST": server.address,
            "HF_ENDPOINT": server.address,
            "HF_TOKEN": Hub.token,
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        # fsspec reads its variables only on import.
        if fsspec := sys.modules.get("fsspec"):
            patch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
            patch.setitem(fsspec.config.conf, "hf", {"endpoint": server.address})
        yield


class Cloud(Server):
    """Files by name. `answer` turns a request into a status, a body and headers."""

    def __init__(self):
        super().__init__(_CloudHandler)
        self._versions = itertools.count(1)
        self.reset()

    def reset(self):
        self.files = {}
        self.requests = []
        # May return an answer to give in place of the usual one.
        self.intercept = lambda request: None

    def put(self, files, **details):
        for name, data in files.items():
            self.files[name] = SimpleNamespace(data=data, version=next(self._versions), **details)

    def contents(self):
        return {name: file.data for name, file in self.files.items()}

    def _children(self, prefix, delimiter):
        """The files and the folders whose names start with `prefix`."""
        names = sorted(name for name in list(self.files) if name.startswith(prefix))
        files = [name for name in names if not delimiter or "/" not in name[len(prefix) :]]
        folders = {name[: name.index("/", len(prefix)) + 1] for name in set(names) - set(files)}
        return files, sorted(folders)


class _CloudHandler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        request = SimpleNamespace(
            method=self.command,
            path=unquote(url.path),
            query=dict(parse_qsl(url.query)),
            headers=self.headers,
            body=self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        self.server.requests.append(request)
        status, body, headers = self.server.intercept(request) or self.server.answer(request)
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json", **headers}
        request.bytes_sent = len(body)
        self.answer(status, body, headers)

    do_HEAD = do_POST = do_PUT = do_DELETE = do_GET


def _ranged(data, byte_range, headers):
    if not byte_range:
        return 200, data, headers
    first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", byte_range).groups()
    start, end = int(first), min(int(last or len(data)) + 1, len(data))
    if start >= end:
        return 416, b"", headers
    return 206, data[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}


class Gcs(Cloud):
    """One bucket behind the JSON API, with IAM's permissions."""

    url = "gs://bucket"

    def reset(self):
        super().reset()
        self.permissions = {"get", "list", "create", "delete", "get bucket"}
        self.options = {"token": "anon", "endpoint_url": self.address}

    def start_test(self, monkeypatch):
        import fsspec

        self.reset()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", self.address)
        for scheme in ("gs", "gcs"):
            monkeypatch.setitem(fsspec.config.conf, scheme, self.options)
            monkeypatch.setenv(f"FSSPEC_{scheme.upper()}", json.dumps(self.options))

    @staticmethod
    def error(status, message):
        return status, {"error": {"code": status, "message": message}}, {}

    def answer(self, request):
        bucket, objects, name = re.search(r"/b/([^/]*)(/o)?/?(.*)", request.path, re.S).groups()
        if bucket != "bucket":
            return self.error(404, "no such bucket")
        if not objects:
            return self._denial("get bucket") or (200, {"name": bucket}, {})
        if request.path.startswith("/upload"):
            return self._denial("create") or self._upload(request)
        if not name:
            return self._denial("list") or self._listing(request.query)
        name, _, target = name.partition("/rewriteTo/b/bucket/o/")
        if denial := self._denial("delete" if request.method == "DELETE" else "get"):
            return denial
        if name not in self.files:
            # Only those who may list are told that a name does not exist.
            return self._denial("list") or self.error(404, "no such object")
        if request.method == "DELETE":
            del self.files[name]
            return 204, b"", {}
        if target:
            self.put({target: self.files[name].data})
            return 200, {"done": True, "resource": self._metadata(target)}, {}
        if request.query.get("alt") == "media":
            return self._download(self.files[name], request.headers)
        return 200, self._metadata(name), {}

    def _denial(self, permission):
        if permission not in self.permissions:
            return self.error(403, f"the caller lacks the permission to {permission}")
        return None

    def _metadata(self, name):
        file = self.files[name]
        metadata = {"kind": "storage#object", "bucket": "bucket", "name": name}
        metadata |= {"size": str(len(file.data)), "generation": str(file.version)}
        return metadata | ({"contentEncoding": "gzip"} if hasattr(file, "encoded") else {})

    def _listing(self, query):
        files, folders = self._children(query.get("prefix", ""), query.get("delimiter"))
        items = [self._metadata(name) for name in files if name in self.files]
        return 200, {"kind": "storage#objects", "items": items, "prefixes": folders}, {}

    def _upload(self, request):
        if request.query["uploadType"] == "resumable":
            return 200, b"", {"Location": f"{self.address}/unused"}
        boundary = request.headers.get_param("boundary").encode()
        _, description, content, _ = request.body.split(b"--" + boundary)
        name = json.loads(description.partition(b"\n\n")[2])["name"]
        self.put({name: content.partition(b"\n\n")[2].removesuffix(b"\n")})
        return 200, self._metadata(name), {}

    def _download(self, file, headers):
        if not hasattr(file, "encoded"):
            return _ranged(file.data, headers["Range"], {})
        if "gzip" in (headers["Accept-Encoding"] or ""):
            return _ranged(file.data, headers["Range"], {"Content-Encoding": "gzip"})
        return 200, gzip.decompress(file.data), {}


class Azure(Cloud):
    """One container of block blobs."""

    url = "az://box"
    key = base64.b64encode(b"a made-up account key").decode()

    def reset(self):
        super().reset()
        # For a copy to some name, the statuses that its next look-ups report.
        self.copy_statuses = lambda name: []
        self._copies = {}
        connection = f"AccountName=me;AccountKey={self.key};BlobEndpoint={self.address}/me"
        self.options = {"connection_string": connection}

    def start_test(self, monkeypatch):
        self.reset()
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", self.options["connection_string"])

    @staticmethod
    def error(status, code):
        return status, b"", {"x-ms-error-code": code}

    def answer(self, request):
        container, _, name = request.path.removeprefix("/me/").partition("/")
        dated = {"Last-Modified": formatdate(0, usegmt=True)}
        if container != "box":
            return self.error(404, "ContainerNotFound")
        if request.query.get("comp") == "list":
            return 200, self._listing(request.query), {"Content-Type": "application/xml"}
        if not name:
            return 200, b"", dated
        if request.method == "PUT":
            return self._write(name, request)
        if name not in self.files:
            return self.error(404, "BlobNotFound")
        if request.method == "DELETE":
            del self.files[name]
            return 202, b"", {}
        headers = dated | self._advance_copy(name)
        file = self.files[name]
        headers |= {"ETag": f'"{file.version}"', "x-ms-blob-type": "BlockBlob"}
        if hasattr(file, "encoded"):
            headers["Content-Encoding"] = "gzip"
        return _ranged(file.data, request.headers["x-ms-range"], headers)

    def _write(self, name, request):
        if request.query.get("comp") == "copy":
            del self._copies[name]
            return 204, b"", {}
        if name in self._copies:
            return self.error(409, "PendingCopyOperation")
        if not (source := request.headers["x-ms-copy-source"]):
            self.put({name: request.body})
            return 201, b"", {}
        source = unquote(urlsplit(source).path).removeprefix("/me/box/")
        statuses = self.copy_statuses(name) if source.endswith(".partial") else []
        self.put({name: b"" if statuses else self.files[source].data})
        if statuses:
            self._copies[name] = source, iter(statuses)
        return 202, b"", {"x-ms-copy-status": "pending" if statuses else "success"}

    def _advance_copy(self, name):
        if name not in self._copies:
            return {}
        source, statuses = self._copies[name]
        status = next(statuses)
        if status != "pending":
            del self._copies[name]
        if status == "success":
            self.put({name: self.files[source].data})
        return {"x-ms-copy-status": status, "x-ms-copy-id": "7"}

    def _listing(self, query):
        files, folders = self._children(query.get("prefix", ""), query.get("delimiter"))
        root = Element("EnumerationResults", ServiceEndpoint=self.address, ContainerName="box")
        SubElement(root, "Prefix").text = query.get("prefix")
        SubElement(root, "Delimiter").text = query.get("delimiter")
        blobs = SubElement(root, "Blobs")
        for name in folders:
            SubElement(SubElement(blobs, "BlobPrefix"), "Name").text = name
        for name in files:
            blob = SubElement(blobs, "Blob")
            SubElement(blob, "Name").text = name
            properties = SubElement(blob, "Properties")
            SubElement(properties, "Etag").text = str(self.files[name].version)
            SubElement(properties, "Content-Length").text = str(len(self.files[name].data))
            SubElement(properties, "BlobType").text = "BlockBlob"
            if hasattr(self.files[name], "encoded"):
                SubElement(properties, "Content-Encoding").text = "gzip"
        return tostring(root)


class Hub(Cloud):
    """One dataset repository. As on the Hub, large files are redirected to a CDN."""

    url = "hf://datasets/me/data"
    token = "hf_made_up_token"
    page_size = 10

    def reset(self):
        super().reset()
        self.options = {"endpoint": self.address, "token": self.token}

    def start_test(self, monkeypatch):
        monkeypatch.setenv("HF_ENDPOINT", self.address)
        import fsspec
        import huggingface_hub

        self.reset()
        huggingface_hub.HfFileSystem.clear_instance_cache()
        # The client fixes its API's address and, separately, its download URLs at import.
        downloads = self.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", self.address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        example = huggingface_hub.hf_hub_url("me/data", "a", endpoint=self.address)
        assert example.startswith(self.address)
        monkeypatch.setitem(fsspec.config.conf, "hf", self.options)

    def answer(self, request):
        missing = 404, {"error": "no such entry"}, {"X-Error-Code": "EntryNotFound"}
        if (name := request.path.removeprefix("/cdn/")) != request.path:
            return _ranged(self.files[name].data, request.headers["Range"], {"ETag": '"cdn"'})
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 403, {"error": "no access"}, {}
        call = re.search(r"/(tree|resolve|paths-info)/main/?(.*)", request.path)
        if not call:
            return 200, {"id": "me/data"}, {}
        if call[1] == "tree":
            return self._page(call[2], int(request.query.get("from", 0))) or missing
        if call[1] == "paths-info":
            names = [value for key, value in parse_qsl(request.body.decode()) if key == "paths"]
            return 200, [info for name in names if (info := self._info(name))], {}
        if call[2] not in self.files:
            return missing
        info = self._info(call[2])
        if "lfs" in info:
            headers = {"Location": f"/cdn/{quote(call[2])}", "X-Linked-Etag": info["lfs"]["oid"]}
            return 302, b"", headers
        data = self.files[call[2]].data
        return _ranged(data, request.headers["Range"], {"ETag": f'"{info["oid"]}"'})

    def _info(self, name):
        if name not in self.files:
            is_folder = any(other.startswith(f"{name}/") for other in self.files)
            return {"type": "directory", "path": name, "oid": "0"} if is_folder else None
        data = self.files[name].data
        info = {"type": "file", "path": name, "size": len(data)}
        info["oid"] = hashlib.sha1(data).hexdigest()
        if len(data) > 10_000:
            digest = hashlib.sha256(data).hexdigest()
            info["lfs"] = {"oid": digest, "size": len(data), "pointerSize": 130}
        return info

    def _page(self, folder, start):
        files, folders = self._children(f"{folder}/" if folder else "", "/")
        names, end = [name.rstrip("/") for name in folders + files], start + self.page_size
        link = f"<{self.address}/api/datasets/me/data/tree/main/{folder}?from={end}>; rel=next"
        headers = {"Link": link} if end < len(names) else {}
        return (200, [self._info(name) for name in names[start:end]], headers) if names else None
