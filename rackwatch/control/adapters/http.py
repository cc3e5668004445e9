"""Posts JSON to one URL, and sorts each failure into "try later" or "refused".

A URL may itself be a secret, so this uses httpx's transport and not its client, which logs URLs.
The transport also follows no redirect, and takes no proxy or password from the environment.
"""

import base64
import hmac
import json
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from rackwatch.control.adapters.protocols import Refused, TryLater
from rackwatch.core.connections import secrets
from rackwatch.core.connections.tls import tls_context
from rackwatch.core.settings.outbound import Addressed, Outbound, SignedWebhook
from rackwatch.core.settings.urls import check_url

if TYPE_CHECKING:
    import httpx

WEBHOOK_VERSION = 1
MAX_REPLY_BYTES = 64 << 20
LONGEST_WAIT_S = 600  # A wrong Retry-After must not hold a page back for hours.


def read_secret(path: Path) -> str:
    """One that is fit for a header or a URL."""
    secret = secrets.read_secret(path, TryLater).strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise TryLater(f"{path} must hold one line of ASCII text")
    return secret


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


class Sender:
    """A poster of JSON to one URL.

    Every failure is `TryLater` or `Refused`, and quotes no secret. It keeps no connection, so
    threads may share it.
    """

    def __init__(self, name: str, url: str | Path, settings: Outbound, busy_s: float = 0) -> None:
        """`url` may be the file that holds it. `busy_s` is the wait after a bare 429."""
        self.name = name
        self._url = url
        self._settings = settings
        self._busy_s = busy_s

    @classmethod
    def to(cls, name: str, settings: Addressed) -> "Sender":
        return cls(name, settings.url_file or str(settings.url), settings)

    def post(
        self, body: bytes, headers: Mapping[str, str] | None = None, secrets: Sequence[str] = ()
    ) -> bytes:
        """The body of a 2xx reply. `secrets` are struck from whatever an error quotes."""
        url = self._address()
        parts = urlsplit(url)
        response, reply = self._exchange(url, body, headers or {})
        if response.is_success:
            return reply
        status, said = response.status_code, reply[:4096].decode(errors="replace")
        if isinstance(self._url, Path):  # A server may quote any part of what it was asked for.
            pieces = (*parts.path.split("/"), *parts.query.replace("=", "&").split("&"))
            secrets = [*secrets, *(piece for piece in pieces if len(piece) > 3)]
        for secret in sorted(secrets, key=len, reverse=True):
            said = said.replace(secret, "***")
        if 300 <= status < 400:
            said = "redirects are not followed, so give the final URL"
        problem = f"{self.name} answered {status}: {' '.join(said.split())[:200]}".rstrip(": ")
        if status in (408, 425, 429) or status >= 500:
            wait_s = _seconds(response.headers.get("retry-after", ""))
            raise TryLater(problem, wait_s or (self._busy_s if status == 429 else 0) or None)
        raise Refused(problem)

    def _address(self) -> str:
        if isinstance(self._url, str):
            return self._url
        url = read_secret(self._url)
        try:
            return check_url(url)
        except ValueError:
            raise TryLater(f"{self._url} must hold a URL such as https://HOST/PATH") from None

    def _exchange(
        self, url: str, body: bytes, headers: Mapping[str, str]
    ) -> tuple["httpx.Response", bytes]:
        import httpx

        timeout_s = self._settings.timeout_s
        headers = {"Content-Type": "application/json", "User-Agent": "rackwatch", **headers}
        limits = {"timeout": httpx.Timeout(timeout_s).as_dict()}
        trust = urlsplit(url).scheme == "https" and tls_context(self._settings.ca_file, TryLater)
        try:
            request = httpx.Request("POST", url, content=body, headers=headers, extensions=limits)
            with httpx.HTTPTransport(trust, proxy=self._settings.proxy) as transport:
                response, reply = transport.handle_request(request), bytearray()
                deadline = time.monotonic() + timeout_s
                for chunk in response.iter_bytes():
                    reply += chunk
                    if len(reply) > MAX_REPLY_BYTES or time.monotonic() > deadline:
                        raise TryLater(f"{self.name} sent a reply that did not end")
                return response, bytes(reply)
        except httpx.TimeoutException:
            raise TryLater(f"{self.name} did not answer within {timeout_s:g} s") from None
        except httpx.ConnectError as error:  # Its text is the system's, and has no path in it.
            cure = "; give its CA as `ca_file`" if "CERTIFICATE_VERIFY" in str(error) else ""
            raise TryLater(f"cannot reach {self.name}: {error}{cure}") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:  # These may quote it.
            raise TryLater(f"the request to {self.name} failed: {type(error).__name__}") from None


def _seconds(retry_after: str) -> float:
    """A Retry-After header is a number of seconds or a date. Anything else gives 0."""
    try:
        if retry_after.isdecimal():
            return min(int(retry_after), LONGEST_WAIT_S)
        wait_s = parsedate_to_datetime(retry_after).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(wait_s, 0), LONGEST_WAIT_S)


class SignedSender:
    """A poster of signed messages to one webhook.

    It signs as the Standard Webhooks specification says, so that its libraries can verify.
    """

    def __init__(self, name: str, settings: SignedWebhook) -> None:
        self._sender = Sender.to(name, settings)
        self._secret_file = settings.secret_file

    def post(self, message_type: str, message_id: str, fields: Mapping[str, Any]) -> bytes:
        """A retry keeps its id, and gets a new timestamp."""
        body = encode({"version": WEBHOOK_VERSION, "type": message_type, **fields})
        timestamp = str(int(time.time()))
        digest = hmac.digest(self._key(), f"{message_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "Webhook-Id": message_id,
            "Webhook-Timestamp": timestamp,
            "Webhook-Signature": f"v1,{base64.b64encode(digest).decode()}",
            "Idempotency-Key": message_id,
        }
        return self._sender.post(body, headers)

    def _key(self) -> bytes:
        secret = read_secret(self._secret_file)
        if not secret.startswith("whsec_"):
            return secret.encode()
        try:
            return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        except ValueError:
            raise TryLater(f"{self._secret_file}: what follows whsec_ must be base64") from None
