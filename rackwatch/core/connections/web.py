"""HTTP to an endpoint: TLS, secrets from files, a cap on replies, and errors with their cure."""

import ssl
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from rackwatch.core.connections.secrets import read_secret
from rackwatch.core.connections.tls import tls_context
from rackwatch.core.errors import UnavailableError
from rackwatch.core.settings.sources import Endpoint, Exporter

if TYPE_CHECKING:
    import httpx


class NoReplyError(UnavailableError):
    """The error for a request that the server took and then failed.

    The server may still answer others.
    """


class Reply(NamedTuple):
    """The status, headers and whole body of one HTTP response."""

    status: int
    headers: "httpx.Headers"
    body: bytes


def basic_auth(endpoint: Endpoint) -> tuple[str, str] | None:
    if endpoint.user and endpoint.password_file:
        return endpoint.user, read_secret(endpoint.password_file)
    return None


def connect(endpoint: Endpoint) -> "httpx.Client":
    """It uses no proxy and follows no redirect, so that credentials go to one host only."""
    import httpx

    verify: ssl.SSLContext | bool = False
    if endpoint.verify and endpoint.url.lower().startswith("https"):
        verify = tls_context(endpoint.ca_file, lambda cause: UnavailableError(f"ca_file: {cause}"))
    http = httpx.Client(verify=verify, timeout=endpoint.timeout_s, trust_env=False)
    if isinstance(endpoint, Exporter):  # At each request, so that a secret can be changed.
        http.event_hooks["request"].append(partial(_add_headers, endpoint))
    return http


def _add_headers(exporter: Exporter, request: "httpx.Request") -> None:
    request.headers.update(exporter.headers)
    for name, path in exporter.header_files.items():
        secret = read_secret(path).strip()
        if not (secret.isascii() and secret.isprintable()):
            raise UnavailableError(
                f"{path} must hold one line of ASCII text, for the header {name}"
            )
        request.headers[name] = secret


def fetch(http: "httpx.Client", method: str, url: str, max_bytes: int, **request: Any) -> Reply:
    import httpx

    try:
        with http.stream(method, url, **request) as response:
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > max_bytes:
                    raise NoReplyError(f"{url} sent more than {max_bytes >> 20} MiB")
            return Reply(response.status_code, response.headers, bytes(body))
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL) as error:
        certificate = "CERTIFICATE_VERIFY_FAILED" in str(error)
        cure = "give its CA as `ca_file`" if certificate else "check the `url`, and that it runs"
        raise UnavailableError(f"cannot reach {url} ({error}); {cure}") from None
    except httpx.TimeoutException:
        raise NoReplyError(f"{url} did not answer in time; see `timeout_s`") from None
    except httpx.LocalProtocolError:  # Its text would quote the secret.
        raise UnavailableError(f"the token for {url} must be one line of text") from None
    except httpx.HTTPError as error:
        raise NoReplyError(f"{url} broke off: {error}") from None
