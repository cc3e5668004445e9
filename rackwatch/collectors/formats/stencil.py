"""The blocks of one reading, kept so that the next, if it is like it, need only be copied in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from rackwatch.collectors.formats.cells import Cells
from rackwatch.collectors.formats.series import Samples
from rackwatch.core.arrays import Bools, Floats, Ints
from rackwatch.core.blocks import Block


@dataclass(frozen=True, slots=True)
class Stencil:
    """Where each sample of a reading goes. A reading is one instant's samples.

    A node's reading is so small that working this out costs ten times as much as following it.
    """

    reading: Samples
    watched: Ints  # The samples that tell of more than their own cells, and so must not change.
    copied: Ints  # The samples that fill a cell each.
    scale: Floats  # For each of those.
    constants: Floats  # The cells that no sample fills, the last of them NaN.
    # Each block, with its cells' places among the copied samples and then the constants.
    blocks: Sequence[tuple[Block, Ints]]

    @classmethod
    def cut(
        cls,
        reading: Samples,
        is_watched: Bools,
        cells: Cells,
        lay: Callable[[Cells], Iterable[Block]],
    ) -> Self | None:
        """None if several samples share a cell. `lay` makes blocks of cells.

        `cells` has one for each sample that is not NaN, which holds its scale, and then the rest.
        """
        count = len(cells.values)
        laid = list(lay(cells._replace(values=np.arange(count, dtype=np.float64))))
        if sum(block.sample_count for block in laid) < count:
            return None
        copied = np.flatnonzero(~np.isnan(reading.values))
        scale, constants = np.split(np.append(cells.values, np.nan), [len(copied)])
        blocks = [(b, np.nan_to_num(b.values, nan=count).astype(np.int64)) for b in laid]
        reading = Samples._make(each.copy() for each in reading)  # A slice would keep its page.
        return cls(reading, np.flatnonzero(is_watched), copied, scale, constants, blocks)

    def fits(self, samples: Samples) -> bool:
        """Whether they are a reading of the same series, in which only plain values differ."""
        series, time_ms, values = samples
        was = self.reading.values
        # Small arrays are compared several times as fast as bytes.
        return (
            series.tobytes() == self.reading.series.tobytes()
            and time_ms[1:].tobytes() == time_ms[:-1].tobytes()
            and np.isnan(values).tobytes() == np.isnan(was).tobytes()
            and values[self.watched].tobytes() == was[self.watched].tobytes()
        )

    def fill(self, samples: Samples) -> list[Block]:
        values = np.concatenate([samples.values[self.copied] * self.scale, self.constants])
        return [
            Block(b.schema, b.devices, b.device_index, samples.time_ms[: len(b)], values[places])
            for b, places in self.blocks
        ]
