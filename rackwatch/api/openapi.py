"""Completes FastAPI's description with what it cannot see: ingest, access and our refusals."""

from typing import Any

from fastapi import FastAPI

from rackwatch.api.access import INGEST_PATH, WRITE_PATH, rights_for
from rackwatch.api.remote_write import MEDIA_TYPE

Json = dict[str, Any]


def _json(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(**properties: Json) -> Json:
    return {"type": "object", "required": list(properties), "properties": properties}


_TEXT, _COUNT = {"type": "string"}, {"type": "integer", "minimum": 0}
_REFUSAL = _json(
    "400 for bad input, 401 or 403 for access, 404, 413 over a limit, or 503: try again later",
    _object(error=_TEXT),
)
_ACKNOWLEDGED = _object(
    samples=_COUNT,
    rejected=_COUNT,
    refused={"type": "array", "items": _object(frame=_COUNT, reason=_TEXT)},
)
_INGEST = {
    "summary": "Ingest",
    "operationId": "ingest",
    "description": "Frames end to end, or a plain CSV. Either may have `Content-Encoding: gzip`.",
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {}, "text/csv": {"schema": _TEXT}},
    },
    "responses": {"200": _json("It is durable. Sending it again changes nothing", _ACKNOWLEDGED)},
}
_WRITE = {
    "summary": "Write",
    "operationId": "write",
    "description": "Prometheus remote write, 1.0 or 2.0.",
    "requestBody": {"required": True, "content": {MEDIA_TYPE: {}}},
    "responses": {"204": {"description": "It is durable. Sending it again changes nothing"}},
}


def describe(app: FastAPI, has_ingest: bool) -> None:
    """Call it once every route is in. The work waits for the first reader."""
    generate = app.openapi

    def complete() -> Json:
        document = generate()
        if has_ingest:
            document["paths"][INGEST_PATH] = {"post": _INGEST}
            document["paths"][WRITE_PATH] = {"post": _WRITE}
        components = document.setdefault("components", {})
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for name in ("HTTPValidationError", "ValidationError"):
            components.get("schemas", {}).pop(name, None)
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                rights = rights_for(method.upper(), path)
                operation["security"] = [{"token": [right]} for right in rights]
                operation["responses"].pop("422", None)
                operation["responses"]["default"] = _REFUSAL
        return document

    app.openapi = complete  # type: ignore[method-assign]
