"""Host lists in sentences."""

from rackwatch.core import hostlist


def test_a_list_is_whole_if_it_folds_and_else_counts_what_it_leaves_out():
    assert hostlist.some(f"n{i}" for i in range(1, 3001)) == "n[1-3000]"
    odd = (f"n{i}" for i in range(1, 3001, 2))
    assert hostlist.some(odd) == "n[1,3,5,7,9,11,13,15] and 1,492 more"
