"""The API's tokens, and where none is needed."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rackwatch.core.errors import InputError
from rackwatch.core.settings.server import RIGHTS, Right, ServerSettings

TOKEN_VARIABLE = "RACKWATCH_TOKEN"
CLAIMED_USER_HEADER = "Rackwatch-User"  # Counts only where there are no tokens. Percent-encoded.

_DEFAULT_NAME = "default"


@dataclass(frozen=True, slots=True)
class Token:
    """One API token as the service keeps it: a name, its rights, and a digest of the secret."""

    name: str
    rights: frozenset[Right]
    digest: bytes = field(repr=False)  # All of one length, so a comparison gives away no length.


def load_tokens(settings: ServerSettings) -> list[Token]:
    tokens = []
    if secret := read_token(settings.token_file):
        tokens.append(Token(_DEFAULT_NAME, frozenset(RIGHTS), _digest(secret.encode())))
    for name, named in settings.tokens.items():
        setting = f"server.tokens.{name}"
        if name == _DEFAULT_NAME:
            raise InputError(f"{setting}: that name is server.token_file's; choose another")
        given = str(read_token(named.file, f"{setting}.file")).encode()
        if twin := find_token(tokens, given):
            whose = f"{TOKEN_VARIABLE} or server.token_file"
            whose = whose if twin.name == _DEFAULT_NAME else f"server.tokens.{twin.name}"
            raise InputError(f"{setting}: it is the same token as {whose}; give each its own")
        tokens.append(Token(name, frozenset(named.rights), _digest(given)))
    return tokens


def find_token(tokens: Sequence[Token], given: bytes) -> Token | None:
    """Compares with every token, so the time taken says nothing of any."""
    digest = _digest(given)
    matches = [token for token in tokens if hmac.compare_digest(digest, token.digest)]
    return matches[0] if matches else None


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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
