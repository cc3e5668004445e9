"""The runbooks that incidents link to."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from rackwatch.core.kinds import kind_of
from rackwatch.pipeline.service import Service

_HERE = Path(__file__).resolve()
# A wheel has its copy beside this file, and a checkout has the original.
_PLACES = (_HERE.with_name("runbooks.md"), _HERE.parents[2] / "docs" / "runbooks.md")


@cache
def _text() -> str:
    return next(filter(Path.is_file, _PLACES)).read_text("utf-8")


def runbook_of(kind: str) -> str:
    """Its section's Markdown."""
    return _text().partition(f"\n## {kind_of(kind).runbook}\n")[2].partition("\n## ")[0].strip()


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/docs/runbooks.md", response_class=PlainTextResponse)
    def runbooks() -> str:
        """One for each kind of incident. It is sent as plain text, which every browser shows."""
        return _text()

    return router
