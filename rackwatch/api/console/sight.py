"""What Rackwatch cannot see now, so that no page says that all is well while it is blind."""

from typing import Any

from fastapi import APIRouter

from rackwatch.api.places.readings import FRESH_MS
from rackwatch.core.accounts import sentences
from rackwatch.core.times import now_ms
from rackwatch.pipeline.service import Service
from rackwatch.pipeline.store.nodes import has_gpu_readings

_BLINDING_PARTS = ("controller", "detectors", "log")


def routes(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/sight")
    def sight() -> dict[str, Any]:
        """Why a fault could go unseen, and which detectors have nothing to judge."""
        has_readings = has_gpu_readings(service.store.database, now_ms(), FRESH_MS)
        return describe(service.status(), has_readings)

    return router


def describe(status: dict[str, Any], has_readings: bool) -> dict[str, Any]:
    """`blind` spoils all that is shown, `troubles` only a part, and `gaps` are the site's own."""
    workers, troubles = status["workers"], status["troubles"]
    blind = [why for part, why in troubles.items() if part in _BLINDING_PARTS]
    if not has_readings:
        doubt = ", and is catching up" if workers.get("writer", {}).get("lag") else ""
        blind.append(f"the store has no GPU's reading from the last {FRESH_MS // 1000} s{doubt}")
    stalled = [
        f"the {name} is waiting: {worker['trouble']}"
        for name, worker in workers.items()
        if worker["trouble"]
    ]
    gaps: dict[tuple[str, str], list[str]] = {}
    for each in status["coverage"]["detectors"]:
        if not each["judged"]:
            gaps.setdefault((each["why"], each["advice"]), []).append(each["name"])
    return {
        "blind": list(map(sentences, blind)),
        "stalled": list(map(sentences, stalled)),
        "troubles": [sentences(why) for why in troubles.values() if why not in blind],
        "nothing_judged": status["coverage"]["nothing_judged"],
        "gaps": [
            {"why": why, "advice": sentences(advice), "detectors": names}
            for (why, advice), names in gaps.items()
        ],
    }
