"""What an importer learns of one node."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

Warn = Callable[[str], None]


@dataclass
class Node:
    """What an importer learns of one node.

    Whatever the source does not say is empty, and is left as the site file has it.
    """

    name: str  # As the agent knows it.
    scheduler_name: str = ""
    rack: str = ""
    likely_rack: str = ""  # A block or a leaf switch, which stands in where no rack is known.
    cdu: str = ""
    domain: str = ""
    switch: str = ""
    profile: str = ""
    state: str = ""
    rails: dict[str, str] = field(default_factory=dict)
    addresses: set[str] = field(default_factory=set)  # And any other names that its host has.
    gpus: int = 0  # A scheduler may count slices and shares as GPUs.
    model: str = ""


def by_host_name(pairs: Iterable[tuple[Node, str]], short: bool, warn: Warn) -> list[Node]:
    """Renames nodes that bear the scheduler's names to their hosts', as the agent would."""
    hosts = [
        (node, host.partition(".")[0] if short and not re.fullmatch(r"[0-9.]+", host) else host)
        for node, host in pairs
    ]
    uses = Counter(host for _, host in hosts)
    for node, host in hosts:
        node.scheduler_name = node.name
        if uses[host] == 1:
            node.name = host
    if shared := [host for host, count in uses.items() if count > 1]:
        warn(f"several nodes have the host name {shared[0]!r}, so they keep the scheduler's names")
    return [node for node, _ in hosts]
