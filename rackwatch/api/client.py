"""The commands' side of the API."""

import getpass
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import quote

import httpx

from rackwatch.api.tokens import (
    CA_VARIABLE,
    CLAIMED_USER_HEADER,
    TOKEN_VARIABLE,
    ca_file,
    is_loopback,
    read_token,
)
from rackwatch.core.connections.tls import tls_context
from rackwatch.core.errors import InputError, UnavailableError

_PAGE = 1000


def incident_path(incident_id: str) -> str:
    return f"incidents/{quote(incident_id, safe='')}"


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class Client:
    """The command line's connection to a service's API.

    Paths are below /api/v1/, and parameters that are None are left out.
    """

    def __init__(self, url: str, timeout_s: float = 120) -> None:
        try:
            base = httpx.URL(f"{url.rstrip('/')}/api/v1/")
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or base.userinfo:
            raise InputError("--url: give the service's address, such as http://127.0.0.1:8460")
        token = read_token(None)
        verify: ssl.SSLContext | bool = True
        if base.scheme == "https" and (trusted := ca_file()):
            verify = tls_context(trusted, lambda cause: InputError(f"{CA_VARIABLE}: {cause}"))
        self._url = url
        self._http = httpx.Client(
            base_url=base,
            verify=verify,
            headers={CLAIMED_USER_HEADER: quote(_user(), errors="replace")}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=httpx.Timeout(timeout_s, connect=5),
            trust_env=not is_loopback(base.host),  # A proxy's loopback is not ours.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, **parameters: Any) -> Any:
        with self._ask(path, parameters) as response:
            return self._json(response)

    def post(self, path: str, body: Any = None) -> Any:
        with self._ask(path, {}, "POST", body) as response:
            return self._json(response)

    def items(self, path: str, **parameters: Any) -> Iterator[Any]:
        """Every page of a list."""
        cursor = None
        while True:
            page = self.get(path, limit=_PAGE, cursor=cursor, **parameters)
            yield from page["items"]
            if not (cursor := page["next"]):
                return

    def download(self, path: str, **parameters: Any) -> Iterator[bytes]:
        with self._ask(path, parameters) as response:
            yield from response.iter_bytes()

    @contextmanager
    def _ask(
        self, path: str, parameters: dict[str, Any], method: str = "GET", body: Any = None
    ) -> Iterator[httpx.Response]:
        given = {name: value for name, value in parameters.items() if value is not None}
        try:
            with self._http.stream(method, path, params=given, json=body) as response:
                if response.status_code == httpx.codes.UNAUTHORIZED:
                    raise InputError(f"{self._url} needs one of its tokens in {TOKEN_VARIABLE}")
                if not response.is_success:
                    shape = UnavailableError if response.is_server_error else InputError
                    raise shape(f"{self._url}: {self._json(response).get('error')}")
                yield response
        except httpx.ConnectError as error:
            cure = "start `rackwatch serve`, or give --url"
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cure = f"use a name that its certificate has, and name its CA in {CA_VARIABLE}"
            raise UnavailableError(f"cannot reach {self._url} ({error}); {cure}") from None
        except httpx.TransportError as error:
            hint = "; if it has a certificate, use https" if self._url.startswith("http:") else ""
            raise UnavailableError(f"{self._url} broke off: {error}{hint}") from None

    def _json(self, response: httpx.Response) -> Any:
        response.read()
        try:
            return response.json()
        except ValueError:
            status = f"{response.status_code} {response.reason_phrase}"
            raise UnavailableError(f"{self._url} answered {status}, and not in JSON") from None
