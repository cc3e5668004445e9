"""The report as text, CSV and HTML."""

from collections.abc import Iterator

from rackwatch.traces import sections
from rackwatch.traces.sections import Cell, Json


def _heading(report: Json) -> str:
    start, end = (report[edge][:16].replace("T", " ") for edge in ("start", "end"))
    return f"Rackwatch report, {start} to {end} UTC"


def as_text(report: Json) -> str:
    return sections.as_text(_heading(report), report["sections"])


def as_html(report: Json) -> str:
    return sections.as_html(_heading(report), report["sections"])


def as_csv(report: Json) -> str:
    """A row for each figure, so that all sections share one header and weeks can be appended."""
    rows = (
        [report["start"], report["end"], section["name"], *figure]
        for section in report["sections"]
        for figure in _figures(section)
    )
    return sections.as_csv([["start", "end", "section", "item", "measure", "value"], *rows])


def _figures(section: Json) -> Iterator[tuple[Cell, str, Cell]]:
    if note := section.get("note"):
        yield "(note)", "note", note
    for item, *cells in section["rows"]:
        for measure, cell in zip(section["columns"][1:], cells, strict=True):
            yield item, measure, cell


FORMATS = {"text": as_text, "csv": as_csv, "html": as_html}
