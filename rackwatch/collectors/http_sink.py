"""Sends frames to `rackwatch serve`. It uses `http.client`, for which a node pays 8 MB less."""

import http.client
import json
import logging
import ssl
import time
from collections.abc import Callable, Sequence
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from rackwatch.core.connections.tls import tls_context
from rackwatch.core.errors import InputError, LimitError, UnavailableError

_TIMEOUT_S = 10
_MAX_REPLY_BYTES = 2**22
_REFUSALS_EVERY_S = 60

log = logging.getLogger(__name__)


class _Reply(NamedTuple):
    status: int
    document: dict[str, Any]  # Empty if the body is no JSON object, as a proxy's is not.
    date: str | None


class _Http(http.client.HTTPConnection):
    """A connection that sends a request's head with its body, and so wakes the service once."""

    _head: bytes | None = None

    def endheaders(self, message_body: Any = None, *, encode_chunked: bool = False) -> None:
        self._head = b""
        super().endheaders()
        head, self._head = self._head, None
        self.send(head + (message_body or b""))

    def send(self, data: Any) -> None:
        if self._head is None:
            super().send(data)
        else:
            self._head += data


class _Https(_Http, http.client.HTTPSConnection):
    """The same, over TLS."""


class HttpSink:
    """The sink that posts frames to `rackwatch serve`.

    `token` is asked for again whenever the service rejects it or a frame, so it can be
    changed live.
    """

    def __init__(self, url: str, token: Callable[[], str | None], ca_file: Path | None) -> None:
        parts = urlsplit(url)
        self._url, self._prefix = url, parts.path.rstrip("/")
        self._read_token, self._token = token, token()
        self._refused, self._report_at = 0, 0.0
        self._connection: _Http
        if parts.scheme == "https":
            context = tls_context(ca_file, lambda cause: InputError(f"agent.ca_file: {cause}"))
            self._connection = _Https(parts.netloc, timeout=_TIMEOUT_S, context=context)
        else:
            self._connection = _Http(parts.netloc, timeout=_TIMEOUT_S)

    def send(self, frames: Sequence[tuple[str, bytes]]) -> None:
        reply = self._ask("POST", "/api/v1/ingest", b"".join(frame for _, frame in frames))
        # Only the service's own verdict on each frame is final. A proxy's 200 or 400 is not.
        refused = reply.document.get("refused")
        if refused and self._renew_token():
            self.send(frames)  # The new token's scope may cover them.
        elif isinstance(refused, list):
            self._report(refused)
        elif reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            raise LimitError(self._describe(reply))
        else:
            raise UnavailableError(self._describe(reply))

    def clock_offset_s(self) -> float | None:
        """Checks the address and the token, and says how far ahead of the service our clock is."""
        reply = self._ask("GET", "/api/v1/status")
        if "ready" not in reply.document:
            raise UnavailableError(self._describe(reply))
        if not reply.date:
            return None
        # The header is cut to whole seconds, and the server renews it once a second.
        return time.time() - parsedate_to_datetime(reply.date).timestamp() - 1

    def close(self) -> None:
        self._connection.close()

    def _renew_token(self) -> bool:
        """Returns whether it has changed."""
        old, self._token = self._token, self._read_token()
        return self._token != old

    def _ask(self, method: str, path: str, body: bytes | None = None) -> _Reply:
        headers = {"Content-Type": "application/octet-stream"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        was_open = self._connection.sock is not None
        try:
            self._connection.request(method, self._prefix + path, body, headers)
            with self._connection.getresponse() as response:
                text = response.read(_MAX_REPLY_BYTES)
        except (OSError, http.client.HTTPException) as error:
            self.close()
            if was_open and isinstance(error, ConnectionError | ssl.SSLEOFError):
                return self._ask(method, path, body)  # The other end had closed it while idle.
            untrusted = isinstance(error, ssl.SSLCertVerificationError)
            cure = "set `agent.ca_file`" if untrusted else "is `rackwatch serve` there?"
            raise UnavailableError(f"cannot reach {self._url} ({error}); {cure}") from None
        if response.status == HTTPStatus.UNAUTHORIZED:
            self._renew_token()
            raise UnavailableError(f"{self._url} needs its token: put it in `agent.token_file`")
        try:
            document = json.loads(text)
        except ValueError:
            document = None
        document = document if isinstance(document, dict) else {}
        return _Reply(response.status, document, response.getheader("Date"))

    def _describe(self, reply: _Reply) -> str:
        cause = reply.document.get("error", "that is not how Rackwatch answers")
        return f"{self._url} answered {reply.status}: {cause}"

    def _report(self, refused: list[dict[str, Any]]) -> None:
        self._refused += len(refused)
        if refused and time.monotonic() >= self._report_at:
            self._report_at = time.monotonic() + _REFUSALS_EVERY_S
            message = "%s refused frames for good (%d so far), and they are dropped: %s"
            log.error(message, self._url, self._refused, refused[0].get("reason"))
