"""What every scheduler does with an order before it acts."""

import re
from collections.abc import Mapping

from rackwatch.control.adapters.protocols import NodeState, Order, Standing

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")


def plain_names(order: Order) -> list[str]:
    """Its nodes, without any that a scheduler could read as a list, a path, a flag or "all"."""
    names = dict.fromkeys(order.nodes)
    return [name for name in names if _PLAIN.fullmatch(name) and name.lower() != "all"]


def having(standing: Standing, states: Mapping[str, NodeState]) -> list[str]:
    return [name for name, state in states.items() if state.standing == standing]
