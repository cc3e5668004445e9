import numpy as np
import pytest

from rackwatch.core.arrays import alike, extended_at, grouped


@pytest.mark.parametrize("length", [0, 1, 40, 2000])
@pytest.mark.parametrize("span", [0, 5, 2**26, 2**62])
def test_equal_rows_are_grouped_however_many_and_wide(length, span):
    columns = np.random.default_rng(length).choice([-span, 0, span // 2, span], (2, length))
    rows = [*map(tuple, columns.T.tolist())]
    for group, distinct in ((grouped, sorted(set(rows))), (alike, [*dict.fromkeys(rows)])):
        firsts, which = group(*columns)
        assert firsts.tolist() == [*map(rows.index, distinct)]
        assert which.tolist() == [*map(distinct.index, rows)]


def test_a_filled_array_keeps_what_it_had_as_it_grows():
    array = np.empty(0, np.int64)
    for start in range(0, 90, 3):
        array = extended_at(array, start, start + np.arange(3))
    assert (array[:90].tolist(), array[90:].any()) == ([*range(90)], False)
