"""What a node's own counters say of its health."""

from rackwatch.models.rule import Rule

RULES: tuple[Rule, ...] = ()
