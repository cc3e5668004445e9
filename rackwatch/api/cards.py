"""Cards: each physical GPU, whichever slots it has been in."""

from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from rackwatch.api.pagination import Limit, Listed, listed, paged
from rackwatch.core.clock import service_ms
from rackwatch.core.devices import owner_of
from rackwatch.core.errors import InputError
from rackwatch.models.trends.card_records import CardRecord, name_of
from rackwatch.models.trends.cards import Cards
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store import cards, spellings


class CardList(Listed):
    """One page of cards, and counts over all of them, of note or not."""

    counts: dict[str, int]


def settle_card(known: Cards, text: str) -> str:
    """The one name of the card that has this UUID or serial."""
    found = known.named(text)
    if not found:
        raise HTTPException(404, f"no card has the UUID or serial {text!r}")
    if found[1:]:
        each = ", ".join(f"{name_of(known, c)} in {known.stays[c][-1].device}" for c in found[:8])
        raise InputError(f"{len(found)} GPUs have the serial {text!r}; give one's UUID: {each}")
    return name_of(known, found[0])


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1")
    records: list[CardRecord] = []  # Read for a first page, and kept for the pages after it.

    @router.get("/cards")
    def list_cards(
        limit: Limit = 100,
        cursor: str | None = None,
        every: Annotated[bool, Query(alias="all", description="Those with no past too")] = False,
        node: Annotated[str | None, Query(description="All that are or have been in it")] = None,
    ) -> CardList:
        """Those with faults, repairs or a mark, or that meet the criteria; most urgent first."""
        nonlocal records
        database = service.store.database
        if not (cursor and records):
            records = cards.read(database, service_ms()).records
        among = records
        if node is not None:
            spelt = set(spellings.of_devices(database, [node]))
            among = [each for each in among if spelt.intersection(map(owner_of, _slots(each)))]
        shown: list[Any] = [each for each in among if every or node is not None or each.is_of_note]
        page = listed(paged(shown, limit, cursor))
        return CardList(items=page.items, next=page.next, counts=_counts(among))

    @router.get("/cards/{card:path}")
    def card(card: str) -> dict[str, Any]:
        """By its UUID or its serial, in any case, or by the slot that it is in."""
        if "/" in card:
            now_ms = service_ms()
            card = cards.known(service.store.database, now_ms).at(card, now_ms)
        register = cards.read(service.store.database, service_ms(), only=card)
        by_name = {each.name: each for each in register.records}
        is_slot = card in by_name and not by_name[card].stays
        return by_name[card if is_slot else settle_card(register.cards, card)].to_dict()

    return router


def _slots(record: CardRecord) -> list[str]:
    return [stay.device for stay in record.stays] or [record.name]


def _counts(records: list[CardRecord]) -> dict[str, int]:
    meets = [each.criteria[0] for each in records]
    return {
        "cards": len(records),
        "meet_criteria": meets.count(True),
        "criteria_not_known": meets.count(None),
        "returned": sum(bool(each.returned) for each in records),
        "turned_up": sum(each.turned_up for each in records),
    }
