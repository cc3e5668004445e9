"""The addresses of the console's pages, and its files. They hold no data, so need no token."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse

from rackwatch.api.access import LIST_PAGES, NAMED_PAGES
from rackwatch.api.console import files

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


def routes() -> APIRouter:
    router = APIRouter()

    def page(request: Request) -> Response:
        """A page of the console. Its links are relative, so a proxy can serve it below any path."""
        depth = request.scope["raw_path"].count(b"/") - 1
        html = files()["index.html"].replace("{root}", "../" * depth or "./")
        return HTMLResponse(html, headers=_HEADERS)

    # A storm's page links to an incident with no id, and a Kubernetes job's id has a slash.
    named = ("/incidents/", *(f"{each}{{name}}" for each in NAMED_PAGES), "/jobs/{name:path}")
    for path in (*LIST_PAGES, *named):
        router.get(path, response_class=HTMLResponse, include_in_schema=False)(page)

    @router.get("/console/{name}", response_class=Response)
    def asset(name: str) -> Response:
        media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
        if not media_type or name not in files():
            raise HTTPException(404, "the console has no such file")
        return Response(files()[name], 200, _HEADERS, media_type)

    return router
