"""The service's socket."""

import errno
import resource
import socket
from urllib.parse import urlsplit

from rackwatch.api.tokens import TOKEN_VARIABLE, is_loopback
from rackwatch.core.errors import InputError

BACKLOG = 4096  # A fleet's agents all reconnect at once after a restart.
_OPEN_FILES = 65_536


def host_and_port(listen: str) -> tuple[str, int]:
    wrong = InputError(f"cannot listen on {listen!r}: give HOST:PORT, such as 127.0.0.1:8460")
    try:
        parts = urlsplit(f"//{listen}")
        if parts.port is None or parts.netloc != listen or "@" in listen:
            raise wrong
    except ValueError:
        raise wrong from None
    return parts.hostname or "", parts.port


def listen_on(listen: str, has_token: bool) -> socket.socket:
    """An empty host means every address, and port 0 any free port."""
    host, port = host_and_port(listen)
    if not has_token and not is_loopback(host):
        raise InputError(
            f"{listen} is open to other machines, so it needs a token: set {TOKEN_VARIABLE}, "
            "server.token_file or server.tokens, or listen on 127.0.0.1"
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = "127.0.0.1" if host == "localhost" else host, port
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        cause = "the port is in use; stop what holds it, or choose another with --listen"
        raise InputError(f"cannot listen on {listen}: {cause if busy else error}") from None


def allow_many_connections() -> None:
    """Each agent keeps one open, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def reachable_url(url: str) -> str:
    """Nobody can open a link to the address that means every address."""
    parts = urlsplit(url)
    if parts.hostname not in ("0.0.0.0", "::"):
        return url
    return f"{parts.scheme}://{socket.gethostname()}:{parts.port}"


def url_of(listener: socket.socket, has_tls: bool) -> str:
    host, port = listener.getsockname()[:2]
    scheme = "https" if has_tls else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
