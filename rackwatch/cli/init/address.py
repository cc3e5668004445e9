"""Where the service will listen, and how other hosts will reach it."""

import socket
from typing import NamedTuple
from urllib.parse import urlsplit

from rackwatch.api.listener import host_and_port
from rackwatch.api.tokens import is_loopback
from rackwatch.cli.topology.found import Warn
from rackwatch.core.errors import InputError
from rackwatch.core.settings.server import DEFAULT_LISTEN
from rackwatch.core.settings.urls import check_no_query, check_url

PROMETHEUS_TOKEN = "rackwatch-prometheus.token"
AGENT_TOKEN = "rackwatch-agent.token"
OPERATOR_TOKEN = "rackwatch-operator.token"

_EVERY_HOST = ("", "0.0.0.0", "::")
_LOOPBACK, _PORT = host_and_port(DEFAULT_LISTEN)


class Address(NamedTuple):
    """The service's address, as it listens and as others write it."""

    listen: str
    url: str

    @property
    def needs_tokens(self) -> bool:
        hosts = host_and_port(self.listen)[0], urlsplit(self.url).hostname or ""
        return not all(map(is_loopback, hosts))


def check(listen: str | None, url: str | None) -> None:
    if listen is not None and not host_and_port(listen)[1]:
        raise InputError(f"--listen {listen}: others must know the port, so it cannot be 0")
    if url is not None:
        try:
            check_no_query(check_url(url))
        except ValueError as error:
            raise InputError(f"--url: {error}") from None


def choose(listen: str | None, url: str | None, own_host: str, warn: Warn) -> Address:
    """`own_host` is this machine's address on the way to Prometheus, if there is one."""
    if url:
        listen = listen or _behind(url)
    else:
        is_near = not own_host or is_loopback(own_host)
        listen = listen or _joined(_LOOPBACK if is_near else own_host, _PORT)
        host, port = host_and_port(listen)
        if host in _EVERY_HOST:
            host = socket.gethostname() if is_near else own_host
        url = f"http://{_joined(host, port)}"
    address = Address(listen, url.rstrip("/"))
    if not address.needs_tokens:
        who = "an agent on another node" + (", or a Prometheus in a container" if own_host else "")
        warn(
            f"Only this machine can reach {address.url}. For {who}, run init with"
            f" --url http://THIS-HOST:{host_and_port(listen)[1]}, which also makes tokens"
        )
    elif urlsplit(url).scheme == "https":
        warn(f"For {address.url}, set server.tls or put a proxy before {listen}; see docs/api.md")
    else:
        warn("Tokens cross the network in the clear until you set server.tls; see docs/api.md")
    return address


def _behind(url: str) -> str:
    """A name may stand for a proxy or a NAT, and so be no address of this machine's."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    return _joined(host if is_loopback(host) else "0.0.0.0", parts.port or _PORT)


def _joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
