"""Which faults a silence covers."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache

from rackwatch.core import hostlist
from rackwatch.core.holds import Silence
from rackwatch.core.kinds import LEAK
from rackwatch.core.names import Listing, host_of
from rackwatch.core.settings.actions import ActionSettings
from rackwatch.core.times import to_ms


def covers(
    silence: Silence, names: Collection[str], kinds: Collection[str], has_namesake: bool = False
) -> bool:
    """Whatever the time. A person may have spelt a node otherwise than its telemetry does."""
    if LEAK in kinds and silence.kind != LEAK:
        return False
    if not any(fnmatchcase(kind, silence.kind or "*") for kind in kinds):
        return False
    hosts = _hosts(silence.targets)
    for name in names:
        owner, slash, part = name.partition("/")
        spellings = (owner,) if has_namesake else (owner, host_of(owner), hosts.name_of(owner))
        if any(each + slash + part in hosts.names for each in spellings):
            return True
    return not silence.targets


@lru_cache(maxsize=1024)
def _hosts(host_lists: tuple[str, ...]) -> Listing:
    return Listing(host for each in host_lists for host in hostlist.expand(each))


def maintenance_of(settings: ActionSettings) -> list[Silence]:
    """The site file's windows."""
    return [
        Silence("", w.targets, w.kind, to_ms(w.start), to_ms(w.end), "the site file", w.why)
        for w in settings.maintenance
    ]
