"""Splitting a URL, so that messages can name a file without showing its secrets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

# Settings for the fsspec file system behind a URL, such as credentials. Local paths ignore them.
StorageOptions: TypeAlias = Mapping[str, Any] | None

WEB_SCHEMES = ("http", "https")

# A scheme has two letters or more, so `C://data` is a path. `::` chains file systems in fsspec.
_START = re.compile(r"((?:\w+::)*)([a-z][a-z0-9+._-]+)://", re.IGNORECASE | re.ASCII)
# The `::` in an IPv6 address does not count.
_NEXT_IN_CHAIN = re.compile(r"::(?![0-9a-f:.]*\])", re.IGNORECASE)
# A password may contain an unescaped slash. Digits alone after the colon are a port.
_USER_AND_PASSWORD = r"[^/@:\[\s]*:(?!\d*(?:/|$))[^@]*@(?:[^/@]*@)*"
_LOGIN = re.compile(_USER_AND_PASSWORD)
_WEB_LOGIN = re.compile(rf"{_USER_AND_PASSWORD}|[^/]*@")
_QUERY = re.compile(r"\?[\w.-]+=")
_WEB_QUERY = re.compile(r"[?#]")


class UrlParts(NamedTuple):
    """The parts of a URL besides its name. They apply to every file found through that URL."""

    scheme: str
    chain_before: str = ""
    login: str = ""
    query: str = ""
    chain_after: str = ""

    def address(self, name: str) -> str:
        """`name` with the login and the query put back."""
        return name.replace("://", "://" + self.login, 1) + self.query

    def url(self, name: str) -> str:
        """The address of `name`, with the chained file systems put back too."""
        return self.chain_before + self.address(name) + self.chain_after


def is_url(name: object) -> bool:
    return isinstance(name, str) and _START.match(name) is not None


def as_local(name: str) -> str:
    """The path that a `file://` URL stands for. Any other name is returned as it is."""
    match = re.fullmatch(r"file://(?:localhost(?=/))?(.*)", name, re.IGNORECASE | re.DOTALL)
    if match is None:
        return name
    path = match[1]
    if os.name == "nt":
        path = re.sub(r"^/(?=[A-Za-z]:)", "", path)
        # file://server/share is a network path.
        if (host := re.match(r"([^/\\:]+)/", path)) and not os.path.isdir(host[1]):
            path = "//" + path
    return path if os.path.lexists(path) else unquote(path)


def split_url(url: str) -> tuple[str, UrlParts]:
    """The name `scheme://host/path`, which may be a pattern and is safe to show, and the rest."""
    start = _START.match(url)
    assert start is not None
    scheme, rest = start[2].lower(), url[start.end() :]
    is_web = scheme in WEB_SCHEMES
    rest, chain_after = (rest, "") if is_web else _split_before(rest, _NEXT_IN_CHAIN)
    rest, query = _split_before(rest, _WEB_QUERY if is_web else _QUERY)
    found = (_WEB_LOGIN if is_web else _LOGIN).match(rest)
    login = found[0] if found and scheme != "memory" else ""
    return f"{scheme}://{rest[len(login) :]}", UrlParts(scheme, start[1], login, query, chain_after)


def _split_before(text: str, separator: re.Pattern[str]) -> tuple[str, str]:
    found = separator.search(text)
    return (text[: found.start()], text[found.start() :]) if found else (text, "")
