"""The console, and the same incident pages as one file."""

import json
from functools import cache
from pathlib import Path

from rackwatch.core.kinds import KINDS


@cache
def files() -> dict[str, str]:
    """The console's files by name: `static/`, its styles as one sheet, and the kinds' titles."""
    static = sorted(filter(Path.is_file, Path(__file__).with_name("static").iterdir()))
    titles = json.dumps({name: kind.title for name, kind in KINDS.items()})
    texts = {path.name: path.read_text("utf-8") for path in static}
    styles = "\n".join(texts.pop(path.name) for path in static if path.suffix == ".css")
    return texts | {"console.css": styles, "kinds.js": f"export const KIND_TITLES = {titles};\n"}
