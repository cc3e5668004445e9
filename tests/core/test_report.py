import numpy as np
import pytest

from rackwatch.core.blocks import Block, Schema
from rackwatch.core.report import Tally


@pytest.mark.parametrize("rows", [[1], [5, 5, 5], [6, 0, 5, 6], [300, 1, 40, 2, 1, 1]])
def test_each_devices_extremes_however_many_rows_it_has(rows):
    rng = np.random.default_rng(0)
    device = rng.permutation(np.repeat(np.arange(len(rows)), rows))
    values = np.where(rng.random((len(device), 2)) < [0, 0.3], np.nan, rng.random((len(device), 2)))
    names, tally = tuple(f"n/gpu{at}" for at in range(len(rows))), Tally()
    for _ in range(2):
        tally.add_block(Block(Schema("", "gpu", ("a", "b")), names, device, device, values))
    found = {each["id"]: each["metrics"] for each in tally.report().devices}
    for at, name in enumerate(names):
        columns = zip("ab", (c[~np.isnan(c)] for c in values[device == at].T), strict=True)
        assert found[name] == {
            metric: {"count": 2 * len(own), "min": own.min(), "max": own.max()}
            for metric, own in columns
            if len(own)
        }
