"""What each exporter calls our metrics, from the shipped mappings."""

from functools import cache
from pathlib import Path

from rackwatch.core import aliases
from rackwatch.core.settings.base import load

DCGM, NODE_EXPORTER = "dcgm", "node-exporter"


@cache
def names_in(exporter: str) -> dict[tuple[str, str], list[str]]:
    """Its names for each kind and metric, the best first."""
    file = Path(aliases.__file__).with_name("mappings") / f"{exporter}.yaml"
    return {
        (kind, metric): [each.name for each in spellings]
        for kind, metrics in load(aliases.Mapping, file).metrics.items()
        for metric, spellings in metrics.items()
    }
