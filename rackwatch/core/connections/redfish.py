"""A logged-in connection to one Redfish service, which several threads share."""

import json
import logging
import threading
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from rackwatch.core.connections import web
from rackwatch.core.connections.redfish_documents import ROOT, Document, link, section
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.node_access import Bmc
from rackwatch.core.settings.sources import RedfishSettings

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger(__name__)

_MAX_BYTES = 2**24
_MAX_REDIRECTS = 3
_LOGIN_PAUSE_S = 60  # A BMC locks an account after a few wrong passwords.
_NO_SESSIONS = (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.NOT_IMPLEMENTED)
_HEADERS = {"Accept": "application/json", "OData-Version": "4.0"}


class LoginError(UnavailableError):
    """The error for a login that the service has refused."""


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _document(body: bytes) -> Document:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) and "error" not in found else {}


class Client:
    """A logged-in connection to one Redfish service, which several threads share."""

    def __init__(self, settings: RedfishSettings | Bmc, closes: int) -> None:
        """It logs out, and refuses further requests, once `close` has been called so often."""
        self.url = urljoin(settings.url, "/")
        self._settings = settings
        self._lock = threading.Lock()
        self._http: httpx.Client | None = None
        self._access: dict[str, Any] | None = None  # What a request needs; None before a login.
        self._session: str | None = None
        self._refused: tuple[float, str] | None = None  # When, and the password that was wrong.
        self._closes_left = closes

    def get(self, path: str) -> Document:
        """Empty for a broken link, an error body or another host's resource."""
        url = self._own(path)
        for _ in range(_MAX_REDIRECTS):
            if url is None:
                break
            reply = self._get_logged_in(url)
            if reply.status >= 500 or reply.status == HTTPStatus.TOO_MANY_REQUESTS:
                raise web.NoReplyError(f"{url} answered {reply.status}")
            if reply.status == HTTPStatus.FORBIDDEN:
                raise web.NoReplyError(f"{url} is forbidden; give the user a role that may read it")
            if not 300 <= reply.status < 400:
                return _document(reply.body) if reply.status == HTTPStatus.OK else {}
            url = self._own(reply.headers.get("location", ""))
        return {}

    def post(self, path: str, body: Document) -> web.Reply:
        """An action may not be safe to repeat, so this follows no redirect and renews no login."""
        if (url := self._own(path)) is None:
            raise UnavailableError(f"{path!r} is not a path of {self.url}")
        http, access = self._log_in(expired=None)
        return web.fetch(http, "POST", url, _MAX_BYTES, json=body, **access)

    def owns(self, path: str) -> bool:
        return self._own(path) is not None

    def _own(self, target: str) -> str | None:
        try:
            url = urljoin(self.url, target).partition("#")[0]
            is_own = _origin(url) == _origin(self.url) and "@" not in urlsplit(url).netloc
        except ValueError:
            return None
        return url if target and is_own and url.isprintable() else None

    def _get_logged_in(self, url: str) -> web.Reply:
        expired = None
        for _ in range(2):  # A session ends when it is idle, or when the BMC restarts.
            http, access = self._log_in(expired)
            reply = web.fetch(http, "GET", url, _MAX_BYTES, **access)
            if reply.status != HTTPStatus.UNAUTHORIZED:
                return reply
            expired = access
            if "headers" not in access:
                break
        with self._lock:
            raise self._refuse()

    def _log_in(self, expired: dict[str, Any] | None) -> tuple["httpx.Client", dict[str, Any]]:
        with self._lock:
            if self._closes_left <= 0:
                raise UnavailableError(f"the connection to {self.url} is closed")
            if self._http is None:
                self._http = web.connect(self._settings)
                self._http.headers.update(_HEADERS)
            if self._access is None or self._access is expired:
                self._access = None
                self._access = self._new_access(self._http)
            return self._http, self._access

    def _new_access(self, http: "httpx.Client") -> dict[str, Any]:
        auth = web.basic_auth(self._settings)
        if auth is None:
            return {}
        when_s, password = self._refused or (0, None)
        if password == auth[1] and time.monotonic() - when_s < _LOGIN_PAUSE_S:
            raise self._refusal()
        if self._settings.auth == "basic":
            return {"auth": auth}
        root = _document(web.fetch(http, "GET", urljoin(self.url, ROOT), _MAX_BYTES).body)
        sessions = self._own(link(section(root, "Links"), "Sessions"))
        sessions = sessions or urljoin(self.url, f"{ROOT}/SessionService/Sessions")
        login = {"UserName": auth[0], "Password": auth[1]}
        reply = web.fetch(http, "POST", sessions, _MAX_BYTES, json=login)
        if reply.status in _NO_SESSIONS:
            return {"auth": auth}
        if reply.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._refuse()
        if not (token := reply.headers.get("x-auth-token")):
            raise UnavailableError(
                f"{self.url} answered a login with {reply.status} and no token; its sessions may"
                " all be in use, so try `auth: basic`"
            )
        self._session = self._own(reply.headers.get("location", ""))
        return {"headers": {"X-Auth-Token": token}}

    def _refuse(self) -> LoginError:
        if auth := web.basic_auth(self._settings):
            self._refused = time.monotonic(), auth[1]
        self._log_out()
        return self._refusal()

    def _refusal(self) -> LoginError:
        if user := self._settings.user:
            return LoginError(f"{self.url} refused the user {user!r}; check `password_file`")
        return LoginError(f"{self.url} wants a login; set `user` and `password_file`")

    def _log_out(self) -> None:
        """A BMC has few sessions, and keeps a forgotten one for half an hour."""
        session, access, self._session, self._access = self._session, self._access, None, None
        if self._http and session and access:
            try:
                web.fetch(self._http, "DELETE", session, _MAX_BYTES, timeout=2, **access)
            except UnavailableError as error:
                logger.warning("could not log out: %s", error)

    def close(self) -> None:
        with self._lock:
            self._closes_left -= 1
            if self._closes_left:
                return
            self._log_out()
            if self._http:
                self._http.close()
