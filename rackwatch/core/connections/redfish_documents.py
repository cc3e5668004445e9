"""Reading Redfish's JSON, in which anything may be missing, null or of the wrong type."""

from collections.abc import Callable, Iterator
from typing import Any

ROOT = "/redfish/v1"

Document = dict[str, Any]
Get = Callable[[str], Document]  # A path's resource, which is empty if it cannot be had.

_MAX_PAGES = 1000


def section(document: Document, key: str) -> Document:
    found = document.get(key)
    return found if isinstance(found, dict) else {}


def entries(document: Document, key: str) -> list[Document]:
    found = document.get(key)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def text(document: Document, key: str) -> str:
    found = document.get(key)
    return found if isinstance(found, str) else ""


def link(document: Document, key: str) -> str:
    return text(section(document, key), "@odata.id").rstrip("/")


def links(document: Document, key: str) -> list[str]:
    found = (text(each, "@odata.id").rstrip("/") for each in entries(document, key))
    return list(filter(None, found))


def members(get: Get, path: str) -> list[str]:
    found: list[str] = []
    seen: set[str] = set()
    while path and path not in seen and len(seen) < _MAX_PAGES:
        seen.add(path)
        page = get(path)
        found += links(page, "Members")
        path = text(page, "Members@odata.nextLink")
    return list(dict.fromkeys(found))


def resources(get: Get, paths: list[str]) -> Iterator[tuple[str, Document]]:
    return ((path, document) for path in paths if (document := get(path)))
