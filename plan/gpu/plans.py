"""Plans for a GPU: how one launch runs, as an immutable value.

The axes are fused into four dimensions, any of which may be empty, and three levels cut them:

    blocks     a block's tile, with operands fetched into shared memory
    rounds     the steps in which the block's threads go through that tile together
    threads    the run of neighbouring elements that a thread has, or on tensor cores a warp

                      OUTER    DOWN              ACROSS            DEPTH
    map, scatter                                 the elements
    reduction                                    the results       their terms
    softmax                                      the rows          a row
    transposition     others   read contiguous   write contiguous
    matrix product    batch    rows              columns           the terms

One block has all of DEPTH. An axis that is in no dimension stays a serial loop in each thread.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ...schedule.tensor_cores import WARP
from ..frame import Dimensions
from ..plans import WHOLE, Level

OUTER, DOWN, ACROSS, DEPTH = EVERY = (0, 1, 2, 3)


class Cut(NamedTuple):
    """The levels along one dimension, as counts. Their product is the side of a block's tile."""

    rounds: int = 1
    threads: int = 1
    run: int = 1


class Launch(NamedTuple):
    dimensions: Dimensions
    blocks: Level
    rounds: Level
    threads: Level  # neighbouring threads differ in the last dimension of its order
    precision: str | None = None  # the format of the factors, on tensor cores
    copies: int = 1  # of each tile in shared memory, so that later ones are fetched meanwhile
    unrolls: bool = False  # the rounds of DEPTH

    @property
    def packed(self) -> tuple[int, ...]:
        return self.blocks.placed

    @property
    def is_product(self) -> bool:
        return bool(self.packed and self.dimensions[DEPTH])

    @property
    def workers(self) -> int:
        """A block's threads, or its warps if they use the tensor cores."""
        return math.prod(self.rounds.steps) // math.prod(self.threads.steps)

    @property
    def block_threads(self) -> int:
        return self.workers * (WARP if self.precision else 1)

    def cut(self, dimension: int) -> Cut:
        tile, step, run = (x.steps[dimension] for x in (self.blocks, self.rounds, self.threads))
        return Cut(WHOLE if tile == WHOLE else tile // step, step // run, run)

    def with_cut(self, dimension: int, cut: Cut) -> Launch:
        return self._replace(
            blocks=self.blocks.with_step(dimension, min(math.prod(cut), WHOLE)),
            rounds=self.rounds.with_step(dimension, cut.threads * cut.run),
            threads=self.threads.with_step(dimension, cut.run),
        )


def launch_of(
    dimensions: Dimensions,
    cuts: tuple[Cut, Cut, Cut],
    order: tuple[int, int],
    packed: tuple[int, ...] = (),
) -> Launch:
    """`cuts` are those of DOWN, ACROSS and DEPTH. A block has one position of OUTER."""
    return Launch(
        dimensions,
        Level(EVERY, (1, *(min(math.prod(x), WHOLE) for x in cuts)), packed),
        Level(EVERY, (1, *(x.threads * x.run for x in cuts))),
        Level(order, (1, *(x.run for x in cuts))),
    )


# A scan has a launch for each of its stages, and every other kernel has one.
Plan = tuple[Launch, ...]
