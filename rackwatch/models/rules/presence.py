"""GPUs that vanish while their neighbours report, and nodes and sensors that fall silent."""

from collections.abc import Iterator

from rackwatch.models.engine.table import OWNERS
from rackwatch.models.engine.window import Window
from rackwatch.models.rule import Condition, HoldSettings, SampleRule, hold, seconds


class VanishedSettings(HoldSettings):
    """The timing of the rule for a GPU that stops reporting while its neighbours go on."""

    for_s: float = hold(20)


def _vanished(window: Window) -> Iterator[Condition]:
    # Only another GPU can vouch for the source: if all are missing, it may be the exporter.
    missing = window.overdue
    if missing.any():
        missing = missing & (window.nodes.total(window.heard) > 0)
    yield Condition(
        signal="vanished",
        kind="gpu.lost",
        severity="critical",
        bad=missing,
        known=missing | window.heard,
        summary="{device} has sent nothing for {quiet_s} s while the node's other GPUs report",
        advice="reboot the node, and replace the GPU if it stays away.",
        evidence={"quiet_s": window.quiet_s},
    )


class SilentSettings(HoldSettings):
    """The timing of the rule for nodes and sensors that stop reporting."""

    for_s: float = hold(60)
    clear_s: float = seconds(10, "How long it must report again to clear")


def _silent(window: Window) -> Iterator[Condition]:
    for signal, kind, which, advice in (
        ("node", "node.silent", window.on_node, "check the node and its agent"),
        ("plant", "telemetry.fault", ~window.on_node, "check its agent and its controller"),
    ):
        yield Condition(
            signal=f"silent {signal}",
            kind=kind,
            severity="warning",
            bad=window.overdue & which,
            known=window.overdue | window.heard,
            summary="{device} has sent nothing for {quiet_s} s",
            advice=f"{advice}.",
            evidence={"quiet_s": window.quiet_s},
        )


RULES = (
    SampleRule("gpu.vanished", VanishedSettings, {"gpu": ()}, _vanished),
    SampleRule("node.silent", SilentSettings, {OWNERS: ()}, _silent),
)
