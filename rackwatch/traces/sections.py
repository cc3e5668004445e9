"""Tables with their definitions, as text, CSV and HTML. What came from telemetry stays text."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

Json = Mapping[str, Any]
Cell = str | float | None

_WORDS = {"gpu_hours": "GPU-hours", "gpus": "GPUs", "_pct": " %"}
_SYMBOLS = {"c": "°C", "w": "W", "mhz": "MHz", "uuid": "UUID"}
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[=+\-@]")
_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2rem 0 0; font-size: 1.2rem }
p { margin: .25rem 0 .75rem; opacity: .8 }
.note { margin-bottom: .75rem; font-weight: 600 }
section { overflow-x: auto }
table { border-collapse: collapse }
th, td { padding: .25rem 1.5rem .25rem 0; text-align: left; border-bottom: 1px solid #8884 }
.number { text-align: right; font-variant-numeric: tabular-nums }
"""


def section(
    name: str,
    title: str,
    definition: str,
    columns: str,
    rows: Iterable[Sequence[Cell]],
    note: str | None = None,
) -> dict[str, Any]:
    """A row's first cell names it. None is a figure that cannot be given.

    `note` says what the figures do not cover. With no rows, it is shown in place of "None".
    """
    rounded = [[round(c, 3) if isinstance(c, float) else c for c in row] for row in rows]
    return {
        "name": name,
        "title": title,
        "definition": definition,
        "columns": columns.split(),
        "rows": rounded,
    } | ({"note": note} if note else {})


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _label(name: str) -> str:
    for part, words in _WORDS.items():
        name = name.replace(part, words)
    label = " ".join(_SYMBOLS.get(word, word) for word in name.split("_"))
    return label[0].upper() + label[1:]


def shown(cell: object) -> str:
    if cell is None:
        return "n/a"
    if isinstance(cell, float):
        return f"{cell:,.3f}".rstrip("0").rstrip(".")
    return f"{cell:,}" if isinstance(cell, int) else _CONTROLS.sub(" ", str(cell))


def _table(section: Json) -> tuple[list[list[str]], list[bool]]:
    """For people: the heading and the rows, and which columns hold numbers."""
    rows = [[shown(cell) for cell in row] for row in section["rows"]]
    if section["columns"][0] == "figure":
        rows = [[_label(name), value] for name, value in rows]
    numeric = [
        not any(isinstance(cell, str) for cell in column)
        for column in zip(*section["rows"], strict=True)
    ]
    return [[_label(name) for name in section["columns"]], *rows], numeric


def _note(section: Json) -> str:
    return section.get("note") or ("" if section["rows"] else "None.")


def as_text(heading: str, sections: Iterable[Json]) -> str:
    lines = [shown(heading)]
    for section in sections:
        lines += ["", section["title"], *textwrap.wrap(section["definition"], 96), ""]
        if note := _note(section):
            lines += [
                *(f"  {line}" for line in textwrap.wrap(note, 94)),
                *[""] * bool(section["rows"]),
            ]
        if not section["rows"]:
            continue
        table, numeric = _table(section)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for row in table:
            cells = zip(row, widths, numeric, strict=True)
            padded = (cell.rjust(n) if right else cell.ljust(n) for cell, n, right in cells)
            lines.append(f"  {'  '.join(padded)}".rstrip())
    return "\n".join(lines) + "\n"


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins as a formula does."""
    if not isinstance(cell, str):
        return cell
    text = _CONTROLS.sub(" ", cell)
    return f"'{text}" if _FORMULA.match(text) else text


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    output = io.StringIO()
    # Quoted, or a spreadsheet that splits at semicolons would start a cell inside our text.
    writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_inert, row) for row in rows)
    return output.getvalue()


def _html_table(section: Json) -> str:
    note = f'<div class="note">{escape(text)}</div>\n' if (text := _note(section)) else ""
    if not section["rows"]:
        return note
    table, numeric = _table(section)
    classes = [' class="number"' * each for each in numeric]
    lines = []
    for tag, row in zip(["th", *["td"] * len(section["rows"])], table, strict=True):
        cells = zip(row, classes, strict=True)
        lines.append("".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for cell, kind in cells))
    return f"{note}<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def as_html(heading: str, sections: Iterable[Json]) -> str:
    heading = escape(heading)
    body = "".join(
        f"<section>\n<h2>{escape(each['title'])}</h2>\n<p>{escape(each['definition'])}</p>\n"
        f"{_html_table(each)}\n</section>\n"
        for each in sections
    )
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{heading}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{heading}</h1>
{body}</body>
</html>
"""
