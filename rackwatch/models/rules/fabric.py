"""A GPU's place in its NVLink fabric."""

from rackwatch.models.rule import Rule

RULES: tuple[Rule, ...] = ()
