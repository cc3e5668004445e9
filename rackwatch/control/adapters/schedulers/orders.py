"""What every scheduler does with an order before it acts."""

import re
from collections.abc import Mapping

from rackwatch.control.adapters.protocols import NodeState, Order, Standing

_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")


def is_plain(name: str) -> bool:
    """Whether no program could read it as a list, a path, a flag or "all"."""
    return bool(_PLAIN.fullmatch(name)) and name.lower() != "all"


def plain_names(order: Order) -> list[str]:
    return list(filter(is_plain, dict.fromkeys(order.nodes)))


def free_to_take(order: Order, states: Mapping[str, NodeState]) -> list[str]:
    """One that is down from our reboot would otherwise come back into service untested."""
    return having("in_service", states) + (having("down", states) if order.rebooted else [])


def having(standing: Standing, states: Mapping[str, NodeState]) -> list[str]:
    return [name for name, state in states.items() if state.standing == standing]
