"""Where retention ends, given a clock and the times that hold data."""

import pytest

from rackwatch.pipeline.store.retention import horizon_ms
from tests.support.stores import DAY, HOUR, T0

WEEK = [T0 - hours * HOUR for hours in range(7 * 24 + 3)]


@pytest.mark.parametrize(
    ("held_ms", "now_ms", "expected_ms"),
    [
        pytest.param(WEEK, T0, T0 - 7 * DAY, id="steady"),
        pytest.param(WEEK[::24], T0, T0 - 7 * DAY, id="one sample a day"),
        pytest.param(WEEK, T0 + 500 * DAY, T0 - 7 * DAY, id="the clock is ahead"),
        pytest.param(WEEK, T0 - 2 * DAY, T0 - 9 * DAY, id="the clock is behind"),
        pytest.param([*WEEK, T0 + DAY], T0, T0 - 7 * DAY, id="a sender is ahead"),
        pytest.param([*WEEK, T0 + 500 * DAY], T0 + 500 * DAY, T0 - 7 * DAY + HOUR, id="both are"),
        pytest.param([0, *WEEK], T0, T0 - 7 * DAY, id="a stray from long ago"),
        pytest.param([], T0, 0, id="empty"),
    ],
)
def test_a_week_is_counted_in_the_data(held_ms, now_ms, expected_ms):
    assert horizon_ms(held_ms, now_ms, 7 * DAY, HOUR) == expected_ms
