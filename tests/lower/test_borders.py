"""Windows that meet a border: no gather is left in their vectors, and their regions are tight."""

import functools
import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw
from support.evaluation import ints
from tilewright import te
from tilewright.ir.expr import Load
from tilewright.ir.interpreter import interpret
from tilewright.ir.statement import Block, all_expressions, walk
from tilewright.ir.target import as_target
from tilewright.ir.traverse import memory_nodes
from tilewright.lower.lane_patterns import Pattern
from tilewright.lower.pipeline import finalize

AVX2 = as_target("llvm -mtriple=x86_64-linux-gnu -mcpu=znver3")
# By the mode of NumPy's `pad` that each stands for.
INDICES = {
    "edge": lambda i, n: te.max(te.min(i, n - 1), 0),
    "reflect": lambda i, n: n - 1 - te.abs(n - 1 - te.abs(i)),
    "symmetric": lambda i, n: te.if_then_else(i < 0, -1 - i, te.min(i, 2 * n - 1 - i)),
    "wrap": lambda i, n: (i + n) % n,
}


def read(row, i, n, mode):
    if mode == "constant":
        return te.if_then_else(te.all(i >= 0, i < n), row(i), te.const(0, "uint8"))
    return row(INDICES[mode](i, n))


def box_sum(width, reach, mode, spelling, stride=1):
    a, r = te.placeholder((width,), "uint8", "A"), te.reduce_axis((-reach, reach + 1), "r")

    def element(x):
        if spelling == "where":
            return te.sum(a[x + r], axis=r, where=te.all(x + r >= 0, x + r < width))
        if spelling != "written out":
            return te.sum(read(a, stride * x + r, width, mode), axis=r)
        taps = (read(a, stride * x + n, width, mode) for n in range(-reach, reach + 1))
        return functools.reduce(operator.add, taps)

    out = te.compute((width // stride,), element, "out")
    s = te.create_schedule(out.op)
    outer, lanes = s[out].split(out.op.axis[0], 64)
    if spelling in ("rolled", "unrolled", "where"):
        s[out].reorder(outer, r, lanes)
        s.cache_write(out, "local", at=outer)
    if spelling == "unrolled":
        s[out].unroll(r)
    s[out].vectorize(lanes)
    return s, [a, out]


def expected(a, reach, mode):
    return sliding_window_view(np.pad(a, reach, mode), 2 * reach + 1).sum(1, dtype=a.dtype)


@pytest.mark.parametrize(
    ("mode", "spelling", "stride"),
    [
        *((mode, x, 1) for mode in (*INDICES, "constant") for x in ("rolled", "written out")),
        ("edge", "unrolled", 1),
        ("edge", "inside the lanes", 1),
        ("constant", "where", 1),
        ("reflect", "rolled", 2),
        ("reflect", "written out", 2),
    ],
)
def test_the_taps_of_a_long_window_are_plain_loads_at_the_edges_too(mode, spelling, stride):
    s, arguments = box_sum(646, 10, mode, spelling, stride)
    final = finalize(tw.lower(s, arguments)["main"], AVX2)
    loads = [x for x in memory_nodes(all_expressions(final.body)) if isinstance(x, Load)]
    awkward = [x for x in loads if Pattern.of(x.indices[0]) is None or x.mask.dtype.lanes > 1]
    assert len([x for x in awkward if x.buffer.name == "A"]) <= 8 * stride
    a, out = ints(646).astype("uint8"), np.zeros(646 // stride, "uint8")
    interpret(final, a, out)
    np.testing.assert_array_equal(out, expected(a, 10, mode)[::stride])


@pytest.mark.parametrize(
    ("mode", "spelling"), [("edge", "rolled"), ("wrap", "rolled"), ("edge", "written out")]
)
def test_a_row_of_any_length_has_the_right_edges(mode, spelling):
    kernel = tw.build(*box_sum(te.size_var("n"), 4, mode, spelling))
    for width in (1, 5, 64, 67, 200):
        a, out = ints(width).astype("uint8"), np.zeros(width, "uint8")
        kernel(a, out)
        np.testing.assert_array_equal(out, expected(a, 4, mode))


def test_the_lanes_of_interleaved_channels_are_staged():
    a, r = te.placeholder((100, 3), "uint8", "A"), te.reduce_axis((-5, 6))
    out = te.compute(a.shape, lambda x, c: te.sum(a[INDICES["edge"](x + r, 100), c], axis=r))
    s = te.create_schedule(out.op)
    outer, lanes = s[out].split(s[out].fuse(*out.op.axis), 48)
    s[out].reorder(outer, r, lanes)
    s[out].vectorize(lanes)
    final = finalize(tw.lower(s, [a, out])["main"], AVX2)
    assert "border" in str(final)
    image, result = ints(100, 3).astype("uint8"), np.zeros((100, 3), "uint8")
    interpret(final, image, result)
    np.testing.assert_array_equal(result.T, [expected(each, 5, "edge") for each in image.T])


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
@pytest.mark.parametrize("is_reduction", [False, True])
@pytest.mark.parametrize(("stride", "slides"), [(1, True), (2, True), (1, False)])
def test_a_producer_behind_a_border_keeps_a_few_rows(mode, is_reduction, stride, slides):
    height = te.size_var("h") if mode == "edge" else 40
    a, r = te.placeholder((height, 4), "int32"), te.reduce_axis((-2, 3))
    p = te.compute(a.shape, lambda y, x: a[y, x] * 3, "P")

    def element(y, x):
        def tap(n):
            return p[INDICES[mode](stride * y + n, height), x]

        return te.sum(tap(r), axis=r) if is_reduction else sum(map(tap, range(-2, 3)))

    out = te.compute((height // stride, 4), element)
    s = te.create_schedule(out.op)
    s[p].compute_at(s[out], out.op.axis[0])
    if slides:
        s[p].slide()
    function = tw.lower(s, [a, out])["main"]
    (rows,) = (x for each in walk(function.body) if isinstance(each, Block) for x in each.buffers)
    assert int(rows.shape[0]) == (8 if slides else 5)
    image, result = ints(40, 4), np.zeros((40 // stride, 4), "int32")
    interpret(function, image, result)
    np.testing.assert_array_equal(result.T, [expected(x * 3, 2, mode)[::stride] for x in image.T])
