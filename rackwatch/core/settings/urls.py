"""URLs in settings. Any part of one may be a secret, so no error here quotes it."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

_NO_CREDENTIALS = "keep credentials out of the URL; use a `password_file` or a `token_file`"


def check_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # Its text quotes the host or the port.
        is_http = False
    if not is_http:
        raise ValueError("not an HTTP address such as http://HOST:PORT or https://HOST")
    if "@" in parts.netloc:
        raise ValueError(_NO_CREDENTIALS)
    return url


def check_no_query(url: str) -> str:
    """For a URL that paths are added to, and that messages show."""
    if "@" in url or urlsplit(url).query:
        raise ValueError(_NO_CREDENTIALS)
    return url


Url = Annotated[str, AfterValidator(check_url)]
