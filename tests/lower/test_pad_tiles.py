"""Idle lanes of a padded tile hold zeros, since stray subnormals would slow the arithmetic."""

import numpy as np

from support.backend_kernels import AVX512, buffer, compiled, index, kernel
from tilewright.ir.expr import ZERO, Const, Load, Var
from tilewright.ir.statement import Block, For, Store, walk
from tilewright.ir.target import Target
from tilewright.lower.pad_tiles import pad_tiles
from tilewright.lower.pipeline import finalize


def test_the_padding_of_a_copied_row_is_cleared():
    source, tile, out = (buffer(name, "float32", 27) for name in ("source", "tile", "out"))

    def copy(into, origin):
        lane = Var("lane")
        return For(lane, ZERO, index(27), Store(into, (lane,), Load(origin, [lane])), "vectorized")

    function = kernel([source, out], Block((copy(tile, source), copy(out, tile)), (tile,)))
    loops = [x for x in walk(pad_tiles(function, Target(AVX512)).body) if isinstance(x, For)]
    first = loops[0]
    assert (int(first.start), int(first.stop)) == (27, 32)
    assert first.body.value is Const(tile.dtype, 0)
    values, result = np.arange(27, dtype="float32"), np.zeros(27, "float32")
    compiled(finalize(function, Target(AVX512)), AVX512)(values, result)
    np.testing.assert_array_equal(result, values)
