"""`POST /api/v1/write`, which is Prometheus remote write."""

from email.message import Message
from functools import lru_cache

from fastapi import HTTPException, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from rackwatch.api.access import SENDER_SCOPE, WRITE_PATH
from rackwatch.api.errors import REFUSALS, error_response, refusal
from rackwatch.api.lane import Lane
from rackwatch.api.parameters import refuse_others
from rackwatch.api.sent_bodies import Bodies
from rackwatch.pipeline.remote_write.door import RemoteWrite, Sent, Taken
from rackwatch.pipeline.remote_write.requests import Version
from rackwatch.pipeline.remote_write.written import ENCODINGS, Encoding

MEDIA_TYPE = "application/x-protobuf"

_VERSIONS: dict[str, Version] = {"prometheus.WriteRequest": 1, "io.prometheus.write.v2.Request": 2}
_GATHERED = 32
_GATHER_S = 0.005  # It is short, since each of a sender's shards waits for its answer.


class WriteRoute:
    """The handler of `POST /api/v1/write`, which passes every other path on.

    It stands before FastAPI, whose routing would cost as much as reading a request's samples.
    """

    def __init__(self, others: ASGIApp, door: RemoteWrite, bodies: Bodies) -> None:
        self._others, self._bodies = others, bodies
        self._lane = Lane("remote-write", door.take_together, _GATHERED, lambda _: _GATHER_S)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._others
        if scope["path"] == WRITE_PATH:
            try:
                app = _reply(await self._take(scope, receive))
            except REFUSALS as error:
                app = refusal(error)
        await app(scope, receive, send)

    async def _take(self, scope: Scope, receive: Receive) -> Taken:
        if scope["method"] != "POST":
            raise HTTPException(405, "send remote write with POST", {"Allow": "POST"})
        if scope["query_string"]:
            refuse_others(Request(scope), [])
        headers = dict(scope["headers"])
        version = _version(headers.get(b"content-type", MEDIA_TYPE.encode()))
        encoding = _encoding(headers.get(b"content-encoding", b"snappy"))
        body = await self._bodies.read(receive, int(headers.get(b"content-length", 0)))
        try:
            outcome = await self._lane.take(Sent(body, version, encoding, scope[SENDER_SCOPE]))
        finally:
            self._bodies.release(body)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


@lru_cache(maxsize=16)  # A busy sender's requests are all of one size.
def _reply(taken: Taken) -> Response:
    written = {
        "X-Prometheus-Remote-Write-Samples-Written": str(taken.samples),
        "X-Prometheus-Remote-Write-Histograms-Written": str(taken.histograms),
        "X-Prometheus-Remote-Write-Exemplars-Written": str(taken.exemplars),
    }
    if taken.complaint:
        return error_response(400, f"{taken.complaint}. The rest is kept", written)
    return Response(status_code=204, headers=written)


@lru_cache(maxsize=16)
def _version(content_type: bytes) -> Version:
    parsed = Message()
    parsed["content-type"] = content_type.decode("latin-1")
    proto = str(parsed.get_param("proto", next(iter(_VERSIONS))))
    if parsed.get_content_type() != MEDIA_TYPE or proto not in _VERSIONS:
        protos = " or ".join(_VERSIONS)
        raise HTTPException(415, f"the Content-Type must be {MEDIA_TYPE}, with proto={protos}")
    return _VERSIONS[proto]


@lru_cache(maxsize=16)
def _encoding(given: bytes) -> Encoding:
    for encoding in (each for each in ENCODINGS if each.encode() == given.strip().lower()):
        return encoding
    raise HTTPException(415, f"the Content-Encoding must be {' or '.join(ENCODINGS)}")
