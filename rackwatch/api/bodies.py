"""The small bodies that webhooks post."""

from typing import TypeVar

from fastapi import Request
from pydantic import BaseModel, ValidationError

from rackwatch.api.sent_bodies import Bodies
from rackwatch.core.errors import InputError

M = TypeVar("M", bound=BaseModel)


async def read_body(request: Request, max_bytes: int) -> bytes:
    stated_bytes = int(request.headers.get("content-length", 0))
    return await Bodies(max_bytes).read(request.receive, stated_bytes)


def parse_body(shape: type[M], body: bytes, what: str) -> M:
    try:
        return shape.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise InputError(f"this is not {what}: {place}: {first['msg']}") from None
