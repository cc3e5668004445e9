"""Writes json/, which is committed so that nobody else needs Grafana's SDK."""

from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards import fabric, fleet, incidents, node, overview, pipeline, rack

DIRECTORY = Path(__file__).with_name("json")


def build() -> dict[str, str]:
    """Each file's text, by its name."""
    encoder = JSONEncoder(sort_keys=True, indent=1)
    boards = (each.build() for each in (fleet, rack, node, fabric, incidents, pipeline, overview))
    return {f"{board.uid}.json": encoder.encode(board) + "\n" for board in boards}


if __name__ == "__main__":
    for name, text in build().items():
        (DIRECTORY / name).write_text(text)
