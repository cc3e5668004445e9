"""The tokens and the certificate that are in force."""

import ssl
from pathlib import Path
from typing import NoReturn

from rackwatch.api.tokens import load_tokens
from rackwatch.core.errors import InputError
from rackwatch.core.settings.server import ServerSettings, TlsSettings


class Credentials:
    """What the server asks of its clients, and what it shows them. Any thread may `reload` it."""

    def __init__(self, settings: ServerSettings) -> None:
        self.tokens, problems = load_tokens(settings)
        if problems:
            raise InputError("\n".join(problems))
        self.proxy = settings.proxy
        self.needs_token = bool(self.tokens)
        self.tls = self._newest_tls = _tls_context(settings.tls) if settings.tls else None
        if self.tls:
            self.tls.sni_callback = self._show_newest_certificate

    def reload(self, settings: ServerSettings) -> None:
        """Takes up all that is sound, and then raises if anything was not.

        A token that cannot be read stops working, since deleting its file is a way to revoke it.
        A certificate that cannot be read leaves the old one in use.
        """
        tokens, problems = load_tokens(settings)
        # Never back to False: revoking the last token must not let everyone in.
        self.needs_token |= bool(tokens or problems)
        self.tokens, self.proxy = tokens, settings.proxy
        if self.needs_token and not tokens:
            problems.append("server.tokens: none is left, so every request is refused; add one")
        try:
            if settings.tls:
                self._newest_tls = _tls_context(settings.tls)
        except InputError as error:
            problems.append(f"{error}; the old certificate stays in use")
        if problems:
            raise InputError("\n".join(problems))

    def _show_newest_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object
    ) -> None:
        """Runs in every handshake. Loading bad files into the listener's context would spoil it."""
        assert self._newest_tls
        connection.context = self._newest_tls


def _tls_context(files: TlsSettings) -> ssl.SSLContext:
    def wrong(setting: str, path: Path, cause: object) -> InputError:
        return InputError(f"server.tls.{setting}: {path}: {cause}")

    def refuse_to_prompt() -> NoReturn:
        raise wrong("key_file", files.key_file, "the key has a passphrase; give one without")

    for setting, path, mark, noun in (
        ("cert_file", files.cert_file, b"CERTIFICATE-----", "certificate"),
        ("key_file", files.key_file, b"PRIVATE KEY-----", "private key"),
    ):  # OpenSSL's own errors name neither file.
        try:
            if mark not in path.read_bytes():
                raise wrong(setting, path, f"it holds no {noun} in PEM")
        except OSError as error:
            raise wrong(setting, path, error.strerror) from None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(files.cert_file, files.key_file, refuse_to_prompt)
    except OSError as error:
        cause = f"it is not the key of {files.cert_file}, or one of them is damaged ({error})"
        raise wrong("key_file", files.key_file, cause) from None
    return context
