"""Reads the bodies of senders' requests, within one budget of memory."""

import asyncio
import io

from fastapi import HTTPException
from starlette.types import Receive

from rackwatch.core.errors import LimitError, UnavailableError

MAX_BODY_BYTES = 32 * 2**20
MAX_HELD_BYTES = 128 * 2**20
BODY_TIMEOUT_S = 60
SMALL_BYTES = 256 * 2**10


def too_large(max_bytes: int = MAX_BODY_BYTES) -> str:
    return f"the body is larger than {max_bytes} bytes, which is the limit; split it"


class Bodies:
    """The reader of bodies. Large ones cannot crowd out the agents'."""

    def __init__(self, max_bytes: int = MAX_BODY_BYTES) -> None:
        self._max_bytes, self._held_bytes = max_bytes, 0

    async def read(self, receive: Receive, stated_bytes: int) -> bytes:
        """The body counts against the budget until it is released."""
        held = self._hold(0, stated_bytes)
        try:
            body, more = io.BytesIO(), True
            async with asyncio.timeout(BODY_TIMEOUT_S):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise HTTPException(408, "the sender left before the body's end")
                    held = self._hold(held, body.tell() + len(message["body"]))
                    body.write(message["body"])
                    more = message.get("more_body", False)
            held -= body.tell()
            return body.getvalue()
        except TimeoutError:
            raise HTTPException(408, f"the body took over {BODY_TIMEOUT_S} s") from None
        finally:
            self._held_bytes -= held

    def hold(self, body: bytes) -> None:
        """Counts a body that came whole against the budget, until it is released."""
        self._hold(0, len(body))

    def release(self, body: bytes) -> None:
        self._held_bytes -= len(body)

    def _hold(self, held: int, size: int) -> int:
        if size <= held:
            return held
        if size > self._max_bytes:
            raise LimitError(too_large(self._max_bytes))
        budget = MAX_HELD_BYTES - (MAX_BODY_BYTES if size > SMALL_BYTES else 0)
        if self._held_bytes + size - held > budget:
            raise UnavailableError("too many bodies are waiting to be read")
        self._held_bytes += size - held
        return size
