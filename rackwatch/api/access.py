"""Who may use the API, and under which name their changes are recorded."""

import ipaddress
import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from rackwatch.api.credentials import Credentials
from rackwatch.api.errors import refusal
from rackwatch.api.tokens import CLAIMED_USER_HEADER, Token, find_token, is_loopback
from rackwatch.core.settings.server import Right

logger = logging.getLogger(__name__)

INGEST_PATH, WRITE_PATH = "/api/v1/ingest", "/api/v1/write"
# The console's. The second kind goes on with a name or an id.
LIST_PAGES = ("/", "/incidents", "/queue", "/report", "/audit")
NAMED_PAGES = ("/incidents/", "/nodes/", "/racks/", "/jobs/")
ALERTS_PATH, PAGERDUTY_PATH = "/api/v1/alerts", "/api/v1/pagerduty"
SENDER_SCOPE = "rackwatch.sender_scope"  # A key of the ASGI scope.

# Anyone may ask how the service is, and PagerDuty's route checks a signature itself.
_UNGUARDED_PATHS = frozenset({"/healthz", "/readyz", PAGERDUTY_PATH})
# The console's own files hold no data, and must load before they can ask for a token.
_PAGE_PREFIXES = ("/console/", "/docs/", *NAMED_PAGES)
_READING_METHODS = frozenset({"GET", "HEAD"})
_MAX_USER_LENGTH = 128

Headers = Mapping[bytes, bytes]


def rights_for(method: str, path: str) -> tuple[Right, ...]:
    """Any one of them will do. A route is closed unless it is named here as open."""
    if path in (INGEST_PATH, WRITE_PATH, ALERTS_PATH):
        return ("ingest",)
    if path == "/api/v1/read":
        return ("read",)
    if path in _UNGUARDED_PATHS:
        return ()
    if method not in _READING_METHODS:
        return ("operate",)
    if path in LIST_PAGES or path.startswith(_PAGE_PREFIXES):
        return ()
    # An agent checks its token and its clock there.
    return ("read", "ingest") if path == "/api/v1/status" else ("read",)


class Access:
    """The middleware that decides who may use the API.

    For an operator's change it leaves a name in `request.user`, and for ingest it leaves the
    token's scope under `SENDER_SCOPE`.
    """

    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self.app, self._credentials = app, credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        try:
            if scope["path"] not in _UNGUARDED_PATHS:
                self.admit(scope, dict(scope["headers"]))
        except HTTPException as error:
            app = refusal(error)
        await app(scope, receive, send)

    def admit(self, scope: Scope, headers: Headers) -> None:
        """Raises `HTTPException` unless the request may go on."""
        rights = rights_for(scope["method"], scope["path"])
        token = None
        if not self._credentials.needs_token:
            _check_host(headers)
        elif rights:
            token = self._check_token(headers, rights)
        # With tokens too, since a proxy may add one to whatever a signed-in browser sends.
        if scope["method"] not in _READING_METHODS:
            _check_origin(headers)
        scope[SENDER_SCOPE] = token.scope if token else None
        if "operate" in rights:
            scope["user"] = self._name(scope, headers, token)
            logger.info("%s %r by %s", scope["method"], scope["path"], scope["user"])

    def _check_token(self, headers: Headers, rights: Sequence[Right]) -> Token:
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        tokens = self._credentials.tokens
        token = find_token(tokens, given.strip()) if scheme.lower() == b"bearer" else None
        if not token:
            cause = "the token is missing or wrong; send it as Authorization: Bearer TOKEN"
            raise HTTPException(401, cause, {"WWW-Authenticate": "Bearer"})
        if token.rights.isdisjoint(rights):
            cause = f"the token {token.name!r} lacks the right to {rights[0]}"
            challenge = 'Bearer error="insufficient_scope"'
            raise HTTPException(403, cause, {"WWW-Authenticate": challenge})
        return token

    def _name(self, scope: Scope, headers: Headers, token: Token | None) -> str:
        """It ends with how it is known, which no sender can choose."""
        if user := self._proxy_user(scope):
            return f"{user} (proxy, token {token.name})" if token else f"{user} (proxy)"
        if token:
            return f"{token.name} (token)"
        claimed = unquote(headers.get(CLAIMED_USER_HEADER.lower().encode(), b""))
        return f"{_user(claimed) or 'someone'} (unverified)"

    def _proxy_user(self, scope: Scope) -> str:
        proxy = self._credentials.proxy
        if not proxy or not scope.get("client"):
            return ""
        peer = ipaddress.ip_address(scope["client"][0])
        if not any(peer in network for network in proxy.addresses):
            return ""
        wanted = proxy.user_header.lower().encode()
        given = [value for name, value in scope["headers"] if name == wanted]
        if len(given) > 1:  # One of them is the browser's own.
            raise HTTPException(400, f"the proxy must replace {wanted.decode()}, not add to it")
        return _user(given[0].decode(errors="replace")) if given else ""


def _user(name: str) -> str:
    if len(name) > _MAX_USER_LENGTH or not name.isprintable():
        raise HTTPException(
            400, f"a user's name is at most {_MAX_USER_LENGTH} printable characters"
        )
    return name.strip()


def _check_host(headers: Headers) -> None:
    """A web page becomes our own origin if its owner points its name at loopback."""
    if not _is_local(headers.get(b"host", b"localhost").lower()):
        raise HTTPException(403, "without a token, the Host must be localhost or its address")


def _check_origin(headers: Headers) -> None:
    """Browsers set these two and pages cannot. The first survives a proxy that rewrites Host."""
    if site := headers.get(b"sec-fetch-site"):
        own = site == b"same-origin"
    elif origin := headers.get(b"origin"):
        own = origin.partition(b"://")[2].lower() == headers.get(b"host", b"localhost").lower()
    else:
        return
    if not own:
        raise HTTPException(403, "another site's page may not make changes")


@lru_cache(maxsize=16)
def _is_local(host: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host.decode()}").hostname or "")
    except ValueError:
        return False
