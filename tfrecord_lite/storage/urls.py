"""Taking a URL apart, so that messages can name a file without giving its secrets away."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

# Settings for the fsspec file system behind a URL, such as credentials. Local paths ignore them.
StorageOptions: TypeAlias = Mapping[str, Any] | None

# A scheme has two letters or more, so `C://data` is a path. `::` chains file systems in fsspec.
_START = re.compile(r"((?:\w+::)*)([a-z][a-z0-9+._-]+)://", re.IGNORECASE | re.ASCII)
_NEXT_IN_CHAIN = re.compile(r"::(?![0-9a-f:.]*\])", re.IGNORECASE)
# A password may hold a slash that nobody escaped. A port is no password.
_USER_AND_PASSWORD = r"[^/@:\[\s]*:(?!\d*(?:/|$))[^@]*@(?:[^/@]*@)*"
_LOGIN = re.compile(_USER_AND_PASSWORD)
_WEB_LOGIN = re.compile(rf"{_USER_AND_PASSWORD}|[^/]*@")
_QUERY = re.compile(r"\?[\w.-]+=")
_WEB_QUERY = re.compile(r"[?#]")
_SECRETS_IN_TEXT = re.compile(r"(?<=://)[^/\s]*@|\?[\w.%-]+=[^\s'\"]*")
WEB_SCHEMES = ("http", "https")


def is_url(name: object) -> bool:
    return isinstance(name, str) and _START.match(name) is not None


def is_opened_by_fsspec(value: object) -> bool:
    """True for what `fsspec.open` returns: a path with its file system, not yet a stream."""
    return hasattr(value, "fs") and hasattr(value, "path") and not hasattr(value, "read")


class Location(NamedTuple):
    """A remote name that is safe to show, and the backend that holds its secrets."""

    # A `remote.backends.Backend`, which local reads must not import.
    backend: Any
    name: str

    def identity(self) -> tuple[Any, str]:
        """Equal for two spellings of one URL, with or without a cache in front."""
        filesystem = self.backend.filesystem
        return getattr(filesystem, "fs", filesystem).protocol, self.backend.path(self.name)


def as_local(name: str) -> str:
    """The path that a `file://` URL stands for. Any other name is returned as it is."""
    match = re.fullmatch(r"file://(?:localhost(?=/))?(.*)", name, re.IGNORECASE | re.DOTALL)
    if match is None:
        return name
    path = re.sub(r"^/(?=[A-Za-z]:)", "", match[1]) if os.name == "nt" else match[1]
    return path if os.path.lexists(path) else unquote(path)


class Wrapping(NamedTuple):
    """What a URL holds besides its name. Files that are found through the URL share it."""

    scheme: str
    chain_before: str = ""
    login: str = ""
    query: str = ""
    chain_after: str = ""

    def address(self, name: str) -> str:
        """`name` as its own file system needs it."""
        return name.replace("://", "://" + self.login, 1) + self.query

    def url(self, name: str) -> str:
        return self.chain_before + self.address(name) + self.chain_after

    def scrub(self, text: str) -> str:
        """`text`, such as a backend's message, without the secrets of this URL or any other."""
        # A backend may take the start of a login for a bucket, and quote that.
        for secret in (self.query, self.login, self.login.rstrip("@").partition("/")[0]):
            text = text.replace(secret, "")
        return _SECRETS_IN_TEXT.sub("", text)


def unwrap(url: str) -> tuple[str, Wrapping]:
    """The name `scheme://host/path`, which may be a pattern and is safe to show, and the rest."""
    start = _START.match(url)
    assert start is not None
    scheme, rest = start[2].lower(), url[start.end() :]
    is_web = scheme in WEB_SCHEMES
    rest, chain_after = (rest, "") if is_web else _cut(rest, _NEXT_IN_CHAIN)
    rest, query = _cut(rest, _WEB_QUERY if is_web else _QUERY)
    found = (_WEB_LOGIN if is_web else _LOGIN).match(rest)
    login = found[0] if found and scheme != "memory" else ""
    return f"{scheme}://{rest[len(login) :]}", Wrapping(scheme, start[1], login, query, chain_after)


def _cut(text: str, mark: re.Pattern[str]) -> tuple[str, str]:
    found = mark.search(text)
    return (text[: found.start()], text[found.start() :]) if found else (text, "")
