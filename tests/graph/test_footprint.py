"""Footprints, against the elements that the indices really take."""

import itertools

import pytest

from tilewright import te
from tilewright.graph.body import node_of
from tilewright.graph.context import Context
from tilewright.graph.dataflow import views_of
from tilewright.graph.footprint import Reach, extent_of, footprint_of, reach_of
from tilewright.ir.target import Target

# Each takes the functions for a minimum, a maximum and an absolute value, and then the axis.
INDICES = {
    "shifted": lambda low, high, size, x: [x + 1, x + 3, x + 4],
    "strided": lambda low, high, size, x: [2 * x, 2 * x + 1, 2 * x + 2],
    "reversed": lambda low, high, size, x: [300 - x, 302 - x],
    "clamped": lambda low, high, size, x: [high(low(x + d, 99), 0) for d in (-2, 0, 2)],
    "mirrored": lambda low, high, size, x: [99 - size(99 - size(x + d)) for d in (-2, -1, 2)],
    "halved": lambda low, high, size, x: [x // 2 + 1, x // 2 + 2 * (x % 2)],
}


def windows(read, shape):
    T = te.placeholder(shape)
    result = te.compute((100,), lambda x: read(T, x))
    context = Context(te.create_schedule(result), Target("llvm"), 1, None)
    (view,) = views_of(context).values()
    return node_of(context, view).body.reads


@pytest.mark.parametrize("name", INDICES)
@pytest.mark.parametrize("count", [2, 8, 20])
def test_a_reach_covers_what_an_interior_tile_reads_and_little_more(name, count):
    indices = INDICES[name]
    found = windows(lambda T, x: sum(T[i] for i in indices(te.min, te.max, te.abs, x)), (400,))
    read = {i for x in range(40, 40 + count) for i in indices(min, max, abs, x)}
    reaches = [reach_of(x.indices[0], {0: Reach(0, 1, 0, 0)}, [100]) for x in found]
    span = max(read) - min(read) + 1
    assert span <= max(reach.elements(count) for reach in reaches) <= span + 1


def test_a_table_scatters_a_read_over_the_whole_tensor():
    places = te.placeholder((100,), "int32")
    _, window = windows(lambda T, x: T[places[x]], (5000,))
    assert window.strides == (None,) and extent_of(window.indices[0], [8]) == (8, 5000)


def test_runs_are_counted_as_a_cache_sees_them():
    (window,) = windows(lambda T, x: T[x, 0] + T[x, 1], (100, 50))
    lines = {(x * 50 + j) * 4 // 64 for x, j in itertools.product(range(0, 80, 8), range(2))}
    assert footprint_of(window.indices, 4, [10], 64) == (len(lines), 8, 200)
    (window,) = windows(lambda T, x: T[x, 0] + T[x, 1], (100, 4))
    assert footprint_of(window.indices, 4, [10], 64)[:2] == (1, 9 * 16 + 8)
