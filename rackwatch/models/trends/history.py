"""What a rule over stored history is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rackwatch.models.trends.card_records import CardRecord
from rackwatch.models.trends.cards import Cards
from rackwatch.models.trends.days import Days
from rackwatch.models.trends.failing_jobs import JobEnds
from rackwatch.models.trends.faults import Fault


@dataclass(frozen=True, slots=True)
class FleetHistory:
    """The fleet's past, as the store had it at one moment."""

    now_ms: int
    cards: Cards
    days: Days
    faults: Sequence[Fault]  # Oldest first.
    job_ends: JobEnds = field(default_factory=JobEnds)
    card_records: Sequence[CardRecord] = ()
