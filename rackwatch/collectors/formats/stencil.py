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

    watched: Ints  # The samples that tell of more than their own cells, and so must not change.
    outline: tuple[bytes, ...]
    scale: Floats  # For each sample.
    constants: Floats  # The cells that no sample fills, the last of them NaN.
    # Each block, with its cells' places among the samples and then the constants.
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
        copied, scale = np.flatnonzero(~np.isnan(reading.values)), np.ones(len(reading.values))
        scale[copied], constants = np.split(np.append(cells.values, np.nan), [len(copied)])
        places = np.append(copied, len(scale) + np.arange(len(constants)))
        laid = list(lay(cells._replace(values=places[:-1].astype(np.float64))))
        if sum(block.sample_count for block in laid) < len(cells.values):
            return None
        blocks = [(b, np.nan_to_num(b.values, nan=places[-1]).astype(np.int64)) for b in laid]
        watched = np.flatnonzero(is_watched)
        return cls(watched, _outline(reading, watched), scale, constants, blocks)

    def fits(self, samples: Samples) -> bool:
        """Whether they are a reading of the same series, in which only plain values differ."""
        return (
            len(samples.values) == len(self.scale)
            and _outline(samples, self.watched) == self.outline
            and samples.time_ms[1:].tobytes() == samples.time_ms[:-1].tobytes()
        )

    def fill(self, samples: Samples) -> list[Block]:
        values = np.concatenate([samples.values * self.scale, self.constants])
        return [
            Block(b.schema, b.devices, b.device_index, samples.time_ms[: len(b)], values[places])
            for b, places in self.blocks
        ]


def _outline(reading: Samples, watched: Ints) -> tuple[bytes, ...]:
    """All that must stay the same. Small arrays are compared several times as fast as bytes."""
    series, _, values = reading
    return series.tobytes(), np.isnan(values).tobytes(), values[watched].tobytes()
