"""Which HTTP endpoints a source reads, and what each is called."""

from collections.abc import Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from rackwatch.core.settings.base import parse
from rackwatch.core.settings.sources import Endpoint

E = TypeVar("E", bound=Endpoint)


def endpoints(shape: type[E], listed: Sequence[E], urls: Sequence[str]) -> list[E]:
    """Those that flags name, or else the site file's. A flag's URL keeps its settings there."""
    by_url = {each.url.rstrip("/"): each for each in listed}
    place = ["--" + shape.__name__.removesuffix("Settings").lower()]
    named = [by_url.get(url.rstrip("/")) or parse(shape, {"url": url}, place) for url in urls]
    return named or list(listed)


def address(endpoint: Endpoint) -> str:
    return urlsplit(endpoint.url).netloc
