"""Many small groups are sorted in another way than a few, and must give the same."""

import numpy as np
import pytest

from rackwatch.models.engine.groups import Groups


@pytest.mark.parametrize("size", range(1, 9))
@pytest.mark.parametrize("statistic", ["median", "median_of_others", "second_highest", "total"])
def test_a_groups_result_does_not_depend_on_how_many_others_there_are(size, statistic):
    rng = np.random.default_rng(size)
    labels = rng.permutation(300 * size) // size
    shape = 2, 3, len(labels)
    values = np.where(rng.random(shape) < 0.3, np.nan, rng.integers(0, 6, shape) / 10)
    found = getattr(Groups(labels), statistic)(values)
    for some in (labels // 10 == ten for ten in range(30)):
        apart = getattr(Groups(labels[some]), statistic)(values[..., some])
        np.testing.assert_array_equal(found[..., some], apart)


def test_the_low_median_is_one_of_the_members():
    values = np.array([4, 1, np.nan, 9, 2, np.nan, 7, 5, 6])
    found = Groups(np.array([0, 0, 0, 0, 0, 1, 2, 2, 2])).low_median(values)
    np.testing.assert_array_equal(found, [2, 2, 2, 2, 2, np.nan, 6, 6, 6])
