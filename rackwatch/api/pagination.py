"""Every list has one shape, and comes in pages."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field

from rackwatch.core.errors import InputError
from rackwatch.core.holds import Capacity
from rackwatch.pipeline.store import MAX_PAGE, ResultPage

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]


class Listed(BaseModel):
    """One page of a list, with the cursor for the next."""

    items: list[dict[str, Any]]
    next: str | None = Field(description="Pass it as `cursor`, until it is null")


def listed(page: ResultPage[Any]) -> Listed:
    return Listed(items=[item.to_dict() for item in page.items], next=page.next)


def paged(groups: Sequence[Capacity], limit: int, cursor: str | None) -> ResultPage[Any]:
    """For a list that is not in the store. A cursor is the name of the last item given."""
    names = [group.name for group in groups]
    if cursor and cursor not in names:
        raise InputError("`cursor` must be the `next` of an earlier page")
    start = names.index(cursor) + 1 if cursor else 0
    end = start + limit
    return ResultPage(list(groups[start:end]), names[end - 1] if end < len(names) else None)
