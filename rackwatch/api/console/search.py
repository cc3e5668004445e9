"""The search box: a node, GPU, rack, CDU, job, card or incident, by any part of its name."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query

from rackwatch.api.console.cache import Cache
from rackwatch.core.hostlist import natural_order
from rackwatch.core.kinds import kind_of
from rackwatch.core.names import likeness_of
from rackwatch.core.times import now_ms
from rackwatch.core.topology import Topology
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import cards, search
from rackwatch.pipeline.store.database import Database
from rackwatch.pipeline.store.nodes import reported_racks

MOST_FOUND = 12
MAX_TEXT = 256

_MOST_INCIDENTS = 4
_SHORTEST_SERIAL = 4  # Any less is part of some UUID, and would crowd the names out.


class Found(NamedTuple):
    """One answer. `name` is what its page goes by; a card's is the slot that it was last in."""

    type: Literal["node", "gpu", "rack", "cdu", "job", "card", "incident"]
    name: str
    label: str
    detail: str = ""


class Index:
    """Every name that can be searched for in memory, as it stood at one moment."""

    def __init__(self, database: Database, topology: Topology, at_ms: int) -> None:
        self._database, self._at_ms = database, at_ms
        places = list(_places(database, topology, at_ms))
        self._alike: dict[str, list[Found]] = {}
        for spelling, found in places:
            self._alike.setdefault(likeness_of(spelling), []).append(found)
        running = sorted(search.recent_jobs(database, at_ms), key=natural_order)
        self._names = [(spelling.lower(), found) for spelling, found in places]
        self._names += [(job.lower(), Found("job", job, job)) for job in running]
        self._serials = list(_cards(database, at_ms))

    def find(self, text: str) -> list[Found]:
        """Whole names come first, then those that start so, and then those that have it."""
        wanted = text.lower()
        names = self._names + self._serials if len(text) >= _SHORTEST_SERIAL else self._names
        having = [(name, found) for name, found in names if wanted in name]
        job = search.job_named(self._database, text)
        whole = [
            *(found for name, found in having if name == wanted),
            *self._alike.get(likeness_of(text), ()),
            *self._gpus(wanted),
            *([Found("job", job, job)] if job else []),
        ]
        having.sort(key=lambda each: not each[0].startswith(wanted))
        named = list(dict.fromkeys([*whole, *(found for _, found in having[: 4 * MOST_FOUND])]))
        incidents = [
            Found(
                "incident",
                each.id,
                f"{kind_of(each.kind).title} on {each.target}",
                f"{each.severity}, {'open' if each.resolved_ms is None else 'ended'}",
            )
            for each in search.incidents(self._database, text, _MOST_INCIDENTS)
        ]
        return named[: MOST_FOUND - len(incidents)] + incidents

    def _gpus(self, wanted: str) -> Iterator[Found]:
        """For `n025/gpu2` or `n25/2`. Any other device leads to its node or rack."""
        owner, slash, part = wanted.partition("/")
        owners = dict.fromkeys(self._alike.get(likeness_of(owner), ())) if slash else {}
        for place in list(owners)[:3]:
            known = search.gpus_of(self._database, place.name, self._at_ms)
            for gpu in sorted(known, key=natural_order):
                if gpu.partition("/")[2].startswith((part, f"gpu{part}")):
                    yield Found("gpu", gpu, gpu, place.detail)
            yield place


def _places(database: Database, topology: Topology, at_ms: int) -> Iterable[tuple[str, Found]]:
    """Each under every spelling."""
    said = reported_racks(database)
    names = {name: name for name in topology.listing.names} | search.spellings(database)
    racks = {*topology.racks, *said.values(), *search.plant(database, at_ms)}
    for spelling in sorted(names, key=natural_order):
        name = names[spelling]
        place = topology.place(name, "loop" if name in racks else "host", said.get(name, ""))
        if place.node:
            yield spelling, Found("node", name, name, place.rack and f"in {place.rack}")
        elif place.rack:
            yield spelling, Found("rack", name, name, place.cdu and f"cooled by {place.cdu}")
        else:
            yield spelling, Found("cdu", name, name)


def _cards(database: Database, at_ms: int) -> Iterator[tuple[str, Found]]:
    """Each under its serial and its UUID."""
    known = cards.known(database, at_ms)
    for card, stays in known.stays.items():
        gpu = known.gpu(card)
        for stay in stays[-1:]:
            where = f"{'in' if stay.end_ms is None else 'was in'} {stay.device}"
            if gpu.serial:
                yield gpu.serial.lower(), Found("card", stay.device, gpu.serial, where)
            if gpu.uuid:
                yield f"gpu-{gpu.bare_uuid}", Found("card", stay.device, gpu.uuid, where)


def routes(service: Service) -> APIRouter:
    router = APIRouter()
    index = Cache(5, lambda _: Index(service.store.database, service.topology, now_ms()))

    @router.get("/search")
    def find(text: Annotated[str, Query(alias="q", max_length=MAX_TEXT)]) -> dict[str, Any]:
        """The likeliest few things of this name."""
        found = index.get().find(text.strip()) if text.strip() else []
        return {"items": [each._asdict() for each in found]}

    return router
