"""A card's record in words and as CSV, from the JSON form that the API gives."""

from collections.abc import Iterable, Iterator

from rackwatch.traces import sections
from rackwatch.traces.sections import Json

_ANSWERS = {True: "yes", False: "no", None: "not known"}
_MARKS = {"return_card": "returned", "keep_card": "kept"}


def _moment(iso: str) -> str:
    return f"{iso[:10]} {iso[11:19]}Z"


def whereabouts(card: Json) -> str:
    if not card["device"]:
        return f"removed from {card['slots'][-1]['device']}"
    return f"{'last seen ' * bool(card['returned'] and not card['turned_up'])}in {card['device']}"


def standing(card: Json) -> Iterator[str]:
    if card["turned_up"]:
        before = "".join(f", after {each['device']}" for each in card["slots"][-2:-1])
        yield f"a bad card that has turned up again{before}"
    if mark := card["returned"]:
        yield f"returned on {mark['at'][:10]}: {mark['why']}".rstrip(": ")
    yield f"meets the criteria for return: {_ANSWERS[card['meets_criteria']]} ({card['reason']})"


def in_full(card: Json) -> Iterator[str]:
    yield f"{card['card']}  {whereabouts(card)}"
    yield from (f"  {name}: {card[name] or 'not reported'}" for name in ("model", "serial", "uuid"))
    yield from (f"  {line}" for line in standing(card))
    reports = filter(None, dict.fromkeys(each["evidence"] for each in card["repairs"]))
    lists = {
        "Slots": map(_slot, card["slots"]),
        "Faults": map(_fault, card["faults"]),
        "Repairs": map(_repair, card["repairs"]),
        "nvidia-bug-report": reports,
        "Marks": map(_mark, card.get("marks", ())),
    }
    for title, lines in lists.items():
        if indented := [f"  {line}" for line in lines]:
            yield from ("", title, *indented)


def _slot(slot: Json) -> str:
    until = f" until {_moment(slot['until'])}" if slot["until"] else ""
    return f"{_moment(slot['since'])}  {slot['device']}{until}"


def _fault(fault: Json) -> str:
    what = f"{fault['severity']} {fault['kind']} (id {fault['incident']})"
    return f"{_moment(fault['at'])}  {fault['device']}  {what}: {fault['summary']}"


def _repair(repair: Json) -> str:
    step = repair["step"].replace("_", " ") + " by hand" * repair["by_hand"]
    outcome = f"{repair['state']}: {repair['detail']}".rstrip(": ")
    return f"{_moment(repair['started_at'])}  {repair['device']}  {step}, {outcome}"


def _mark(mark: Json) -> str:
    told = f"{_MARKS[mark['verb']]} by {mark['who']}: {mark['why']}".rstrip(": ")
    return f"{_moment(mark['at'])}  {told}"


def as_csv(cards: Iterable[Json]) -> str:
    header = (
        "serial uuid model device meets_criteria reason faults fault_kinds first_fault last_fault "
        "repairs returned_at returned_why turned_up slots"
    )
    return sections.as_csv([header.split(), *map(_row, cards)])


def _row(card: Json) -> list[object]:
    faults, returned = card["faults"], card["returned"] or {}
    return [
        *(card[name] for name in ("serial", "uuid", "model", "device")),
        _ANSWERS[card["meets_criteria"]],
        card["reason"],
        len(faults),
        " ".join(dict.fromkeys(each["kind"] for each in faults)),
        *(faults[end]["at"] if faults else None for end in (0, -1)),
        len(card["repairs"]),
        returned.get("at"),
        returned.get("why"),
        _ANSWERS[card["turned_up"]],
        " ".join(each["device"] for each in card["slots"]),
    ]
