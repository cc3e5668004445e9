"""The API's tokens, and where none is needed."""

import hashlib
import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rackwatch.core.errors import InputError
from rackwatch.core.scopes import SenderScope
from rackwatch.core.settings.server import RIGHTS, Right, ServerSettings, TokenSettings

TOKEN_VARIABLE = "RACKWATCH_TOKEN"
CA_VARIABLE = "RACKWATCH_CA_FILE"
CLAIMED_USER_HEADER = "Rackwatch-User"  # Counts only where there are no tokens. Percent-encoded.

_DEFAULT_NAME = "default"


@dataclass(frozen=True, slots=True)
class Token:
    """One API token as the service keeps it: a name, its rights, and any limit on its telemetry."""

    name: str
    rights: frozenset[Right]
    scope: SenderScope | None = None


def load_tokens(settings: ServerSettings) -> tuple[dict[bytes, Token], list[str]]:
    """The sound tokens by the digests of their secrets, and what is wrong with the others."""
    tokens: dict[bytes, Token] = {}
    problems: list[str] = []
    twins: set[bytes] = set()
    for name, named in [(_DEFAULT_NAME, None), *settings.tokens.items()]:
        setting = f"server.tokens.{name}"
        try:
            if named and name == _DEFAULT_NAME:
                raise InputError(f"{setting}: that name is server.token_file's; choose another")
            if named:
                secret = read_token(named.file, f"{setting}.file")
            else:
                secret = read_token(settings.token_file)
        except InputError as error:
            problems.append(str(error))
            continue
        if not secret:
            continue
        if twin := tokens.get(digest := _digest(secret.encode())):
            whose = f"{TOKEN_VARIABLE} or server.token_file"
            whose = whose if twin.name == _DEFAULT_NAME else f"server.tokens.{twin.name}"
            problems.append(f"{setting}: it is the same token as {whose}; give each its own")
            twins.add(digest)  # Neither counts, or the narrower one's holders would gain rights.
        tokens[digest] = _named(name, named) if named else Token(name, frozenset(RIGHTS))
    return {digest: token for digest, token in tokens.items() if digest not in twins}, problems


def _named(name: str, settings: TokenSettings) -> Token:
    scope = SenderScope(name, settings.speaks_for, frozenset(settings.owners) or None)
    is_limited = settings.owners or settings.speaks_for != "all"
    return Token(name, frozenset(settings.rights), scope if is_limited else None)


def find_token(tokens: Mapping[bytes, Token], given: bytes) -> Token | None:
    """Only digests are compared, so the time taken says nothing of any secret."""
    return tokens.get(_digest(given))


def _digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def read_token(file: Path | None, setting: str = "server.token_file") -> str | None:
    """From the file if there is one, else from the environment."""
    try:
        token = file.read_text("latin-1") if file else os.environ.get(TOKEN_VARIABLE, "")
    except OSError as error:
        raise InputError(f"{setting}: {file}: {error.strerror}") from None
    token = token.strip()
    if file and not token:
        raise InputError(f"{setting}: {file} is empty")
    if not all("!" <= character <= "~" for character in token):
        raise InputError(f"{file or TOKEN_VARIABLE}: a token is one word of printable ASCII")
    return token or None


def ca_file() -> Path | None:
    """The CA that commands trust for the service's certificate, if not the system's."""
    name = os.environ.get(CA_VARIABLE)
    return Path(name) if name else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
