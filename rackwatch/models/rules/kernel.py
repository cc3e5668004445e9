"""What the kernel log says of the node itself."""

from rackwatch.models.rule import Rule

RULES: tuple[Rule, ...] = ()
