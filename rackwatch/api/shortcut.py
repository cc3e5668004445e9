"""uvicorn's HTTP connection, with a shortcut for the request that each agent sends every second.

Through ASGI, that request would cost half as much as storing and judging all of its samples. The
shortcut needs no task and answers in one write. The parser, the checks of access and the answers
are the same either way, and whatever is out of the ordinary goes through ASGI.
"""

import asyncio
import socket
from contextlib import suppress
from functools import partial
from typing import Any

from fastapi import Response
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from rackwatch.api.access import INGEST_PATH, SENDER_SCOPE, Access, Headers
from rackwatch.api.errors import REFUSALS
from rackwatch.api.ingest import IngestRoute, is_small

_INGEST_URL = INGEST_PATH.encode()
_PARTING_S = 0.05  # How often a connection is looked at while the service stops.


class _Turn:
    """A request on the shortcut, with all that uvicorn asks of the request in progress.

    By it uvicorn queues the next request, and lets this one finish when the service stops.
    """

    message_event = asyncio.Event()  # Nothing waits for it.
    keep_alive, more_body = True, False
    response_started = response_complete = disconnected = False


class Connection(HttpToolsProtocol):
    """One client's connection. The application must be an `Access`."""

    # Of a request that may take the shortcut. uvicorn is told of it only if it does not.
    _pending: Headers | None = None

    def on_headers_complete(self) -> None:
        is_free = (not self.cycle or self.cycle.response_complete) and not self.flow.write_paused
        if self.url == _INGEST_URL and is_free and self._is_plain_post():
            headers = dict(self.headers)
            stated_bytes = int(headers.get(b"content-length", 0))
            if stated_bytes and is_small(headers, stated_bytes):
                self._pending = headers
                return
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if headers := self._pending:
            self._pending = None
            if len(body) == int(headers[b"content-length"]) and self._hand_in(headers, body):
                return
            super().on_headers_complete()
        super().on_body(body)

    def leave_shortcut(self) -> None:
        """Hands a request that still lacks its body to ASGI, which limits the wait for it.

        The server calls this every second, since a timer would be a cost to every request.
        """
        if self._pending:
            self._pending = None
            super().on_headers_complete()

    def shutdown(self) -> None:
        self.leave_shortcut()  # Or uvicorn would take the connection for idle.
        super().shutdown()
        if self.scheme == "https":
            self._part()

    def _part(self) -> None:
        """TLS waits for the client to close too, but an idle one does not read our farewell.

        Ending our own reading ends that wait. Unlike `abort`, it lets an answer's last bytes leave.
        """
        if self not in self.connections:
            return
        if not self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.loop.call_later(_PARTING_S, self._part)
        elif shared := self.transport.get_extra_info("socket"):
            with suppress(OSError), shared.dup() as own:  # The client may have just left.
                own.shutdown(socket.SHUT_RD)

    def _is_plain_post(self) -> bool:
        parser = self.parser
        return (
            parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (parser.should_upgrade() or self.expect_100_continue)
        )

    def _hand_in(self, headers: Headers, body: bytes) -> bool:
        access = self.config.app
        if not (isinstance(access, Access) and isinstance(access.app, IngestRoute)):
            return False
        scope: dict[str, Any] = {"method": "POST", "path": INGEST_PATH}
        turn: Any = _Turn()
        try:
            access.admit(scope, headers)
            access.app.take_small(body, scope[SENDER_SCOPE], partial(self._answer, turn))
        except REFUSALS:
            return False  # ASGI refuses it in the same words.
        self.cycle = turn
        return True

    def _answer(self, turn: _Turn, response: Response) -> None:
        turn.response_complete = True
        if self.transport.is_closing():
            return
        lines = [STATUS_LINE[response.status_code]]
        for header in (*self.server_state.default_headers, *response.raw_headers):
            lines.append(b"%b: %b\r\n" % header)
        lines += (
            b"\r\n" if turn.keep_alive else b"connection: close\r\n\r\n",
            bytes(response.body),
        )
        self.transport.write(b"".join(lines))
        if not turn.keep_alive:
            self.transport.close()
        self.on_response_complete()
