"""`POST /api/v1/write`, which is Prometheus remote write."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from email.message import Message

from fastapi import APIRouter, HTTPException, Request, Response

from rackwatch.api.access import SENDER_SCOPE, WRITE_PATH
from rackwatch.api.errors import error_response
from rackwatch.api.sent_bodies import Bodies
from rackwatch.pipeline.remote_write.door import RemoteWrite
from rackwatch.pipeline.remote_write.requests import Version
from rackwatch.pipeline.remote_write.written import ENCODINGS, Encoding

_MEDIA_TYPE = "application/x-protobuf"
_VERSIONS: dict[str, Version] = {"prometheus.WriteRequest": 1, "io.prometheus.write.v2.Request": 2}
_THREADS = 4  # Enough to share syncs. Each may hold many times a body's size in memory.
_BODY = {"requestBody": {"required": True, "content": {_MEDIA_TYPE: {}}}}


def routes(door: RemoteWrite, bodies: Bodies) -> APIRouter:
    router, threads = APIRouter(), ThreadPoolExecutor(_THREADS, "remote-write")

    @router.post(WRITE_PATH, status_code=204, openapi_extra=_BODY)
    async def write(request: Request) -> Response:
        """Prometheus remote write, 1.0 or 2.0. A 204 means that it is durable."""
        headers, scope = request.headers, request.scope[SENDER_SCOPE]
        version = _version(headers.get("content-type", _MEDIA_TYPE))
        encoding = _encoding(headers.get("content-encoding", "snappy"))
        body = await bodies.read(request.receive, int(headers.get("content-length", 0)))
        try:
            job = threads.submit(door.take, body, version, encoding, scope)
            taken = await asyncio.wrap_future(job)
        finally:
            bodies.release(body)
        written = {
            "X-Prometheus-Remote-Write-Samples-Written": str(taken.samples),
            "X-Prometheus-Remote-Write-Histograms-Written": str(taken.histograms),
            "X-Prometheus-Remote-Write-Exemplars-Written": str(taken.exemplars),
        }
        if taken.complaint:
            return error_response(400, f"{taken.complaint}. The rest is kept", written)
        return Response(status_code=204, headers=written)

    return router


def _version(content_type: str) -> Version:
    parsed = Message()
    parsed["content-type"] = content_type
    proto = str(parsed.get_param("proto", next(iter(_VERSIONS))))
    if parsed.get_content_type() != _MEDIA_TYPE or proto not in _VERSIONS:
        protos = " or ".join(_VERSIONS)
        raise HTTPException(415, f"the Content-Type must be {_MEDIA_TYPE}, with proto={protos}")
    return _VERSIONS[proto]


def _encoding(given: str) -> Encoding:
    for encoding in (each for each in ENCODINGS if each == given.strip().lower()):
        return encoding
    raise HTTPException(415, f"the Content-Encoding must be {' or '.join(ENCODINGS)}")
