"""Whom a client trusts."""

import ssl
from collections.abc import Callable
from pathlib import Path


def tls_context(ca_file: Path | None, failure: Callable[[str], Exception]) -> ssl.SSLContext:
    """Trusts `ca_file`, or else the system's CAs. Those are slow to load, so skip it for HTTP."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise failure(f"{ca_file}: not PEM, or it holds no certificate") from None
    except OSError as error:
        raise failure(f"{ca_file}: {error.strerror}") from None
