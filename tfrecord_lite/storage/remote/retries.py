"""Failed requests: which ones to retry, and errors that are clear and show no secrets."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from tfrecord_lite._threads import Result
from tfrecord_lite.storage.urls import UrlParts

RETRY_DELAYS: Sequence[float] = (0.05, 0.25, 1.0)
# The Hugging Face Hub counts requests in windows of five minutes.
MAX_RETRY_AFTER_SECONDS = 360

# Stores answer an expired signature with 400.
_DENIED_STATUSES = (400, 401, 403)
_MISSING_STATUSES = (404, 410)
_TOO_MANY_REQUESTS = 429
_CREDENTIAL_ERRORS = (
    "azure.core.exceptions.ClientAuthenticationError",
    "botocore.exceptions.CredentialRetrievalError",
    "botocore.exceptions.NoCredentialsError",
    "botocore.exceptions.PartialCredentialsError",
    "google.auth.exceptions.DefaultCredentialsError",
    "google.auth.exceptions.RefreshError",
    "paramiko.AuthenticationException",
)
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?[\w.%-]+=[^\s'\"]*")
# fsspec adds these options to say what a chained file system reads from.
_CHAIN_OPTIONS = ("fo", "target_protocol")
_MIN_OPTION_LENGTH = 4
_MIN_OPTION_PART_LENGTH = 8


class PermanentError(OSError):
    """A failure that a retry would not fix. Its message is complete and has no secrets."""


class StatusError(Exception):
    """An HTTP response that is not a success."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str]) -> None:
        super().__init__(f"the server answered {status} {reason}".rstrip())
        self.status = status
        self.headers = headers


class Requester:
    """Runs the requests for one URL. It knows their secrets, to keep them out of errors."""

    def __init__(self, parts: UrlParts, options: Mapping[str, Any]) -> None:
        # A client may take a part of a login for a bucket or a port, and quote that.
        self._url_secrets = (parts.query, parts.login, parts.login.rstrip("@").partition("/")[0])
        values = _strings_in([options, re.split("[:/@]", parts.login)])
        self._secret_values = sorted(set(values), key=len, reverse=True)

    def once(self, action: str, request: Callable[[], Result]) -> Result:
        """Like `retry`, with one attempt."""
        return self.retry(action, request, delays=())

    def retry(
        self, action: str, request: Callable[[], Result], delays: Sequence[float] | None = None
    ) -> Result:
        """Call `request` until it succeeds. A failure is an `OSError`: "cannot `action`: ..."."""
        remaining = list(RETRY_DELAYS if delays is None else delays)
        while True:
            try:
                return request()
            except (PermanentError, MemoryError, Warning):
                raise
            except Exception as cause:
                error, wait = self._translate(action, cause), _retry_after(cause)
            # Raised out here, so that the cause and its secrets are not attached.
            if type(error) is not OSError or not remaining:
                raise error
            if wait > MAX_RETRY_AFTER_SECONDS:
                raise OSError(f"{error}. It asks to be tried again in {wait:,.0f} seconds.")
            time.sleep(max(remaining.pop(0), wait))

    def _translate(self, action: str, error: Exception) -> Exception:
        """A new error of a standard class, since `BrokenPipeError` would mean a closed stdout."""
        detail = self._redact(str(error)).rstrip(". \n") or type(error).__name__
        if isinstance(error, ImportError):
            return ImportError(f"cannot {action}: {detail}")
        if isinstance(error, FileNotFoundError) or status_of(error) in _MISSING_STATUSES:
            return FileNotFoundError(f"cannot {action}: not found ({detail})")
        if _is_denied(error):
            return PermissionError(
                f"cannot {action}: {detail}. Check the credentials, and that they have not expired."
            )
        return OSError(f"cannot {action}: {detail}")

    def _redact(self, text: str) -> str:
        for secret in self._url_secrets:
            text = text.replace(secret, "")
        text = _LOGIN_OR_QUERY.sub("", text)
        for value in self._secret_values:
            text = text.replace(value, "***")
        return text


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind a client's error. Each client keeps it under another name."""
    for holder in (error, getattr(error, "response", None), error.__cause__):
        for attribute in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, attribute, None), int):
                return status
    return None


def is_subclass(found: type, class_name: str) -> bool:
    """`issubclass` for a class of an optional package, without importing that package."""
    module, _, name = class_name.rpartition(".")
    return issubclass(found, getattr(sys.modules.get(module), name, ()))


def _is_denied(error: Exception) -> bool:
    return (
        isinstance(error, PermissionError)
        or status_of(error) in _DENIED_STATUSES
        or any(is_subclass(type(error), name) for name in _CREDENTIAL_ERRORS)
        # gcsfs reports 403 as a bare OSError, and only this word identifies it.
        or (type(error) is OSError and str(error).startswith("Forbidden"))
    )


def _retry_after(error: Exception) -> float:
    """The seconds that the server asked us to wait. `Retry-After` holds seconds or a date."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    if date := parsedate_tz(value):
        return mktime_tz(date) - time.time()
    if status_of(error) != _TOO_MANY_REQUESTS:
        return 0
    # As in `"api";r=0;t=55`: for each quota, the requests left and the seconds until it is reset.
    quotas = [
        dict(re.findall(r";\s*([rt])=([0-9]+)", quota))
        for quota in headers.get("RateLimit", "").split(",")
    ]
    used_up = [quota for quota in quotas if quota.get("r") == "0"] or quotas
    # The seconds may have been rounded down.
    return max((float(quota["t"]) + 1 for quota in used_up if "t" in quota), default=0)


def _strings_in(value: object) -> Iterator[str]:
    """All text in some options, and the parts of values like "Bearer x" and "Name=x;Key=y"."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if isinstance(value, str):
        if len(value) >= _MIN_OPTION_LENGTH:
            yield value
        for part in re.split(r"[\s;&=]+", value):
            if len(part) >= _MIN_OPTION_PART_LENGTH:
                yield part
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key not in _CHAIN_OPTIONS:
                yield from _strings_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(item)
