"""Tiles of awkward widths, tiles stored across rows, and spread prefetches."""

import re

import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.driver.build import final_functions
from tilewright.ir.interpreter import interpret

HASWELL = tw.Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")


def tiled_product(rows, lanes, dtype, transposed):
    a, b = te.placeholder((2 * rows + 1, 5), dtype), te.placeholder((5, 2 * lanes + 3), dtype)
    k, shape = te.reduce_axis((0, 5)), (a.shape[0], b.shape[1])
    if transposed:
        c = te.compute(shape[::-1], lambda j, i: te.sum(a[i, k] * b[k, j], k), "C")
    else:
        c = te.compute(shape, lambda i, j: te.sum(a[i, k] * b[k, j], k), "C")
    s = te.create_schedule(c.op)
    _, column, row, lane = s[c].tile(*c.op.axis[:: -1 if transposed else 1], rows, lanes)
    s[c].reorder(k, row, lane)
    s[c].unroll(row)
    s[c].vectorize(lane)
    s.cache_write(c, "local", at=column)
    return s, [a, b, c], column, k


def assert_right(s, tensors, transposed):
    random = np.random.default_rng(0)
    a, b = (random.integers(0, 5, tuple(map(int, x.shape))).astype(x.dtype) for x in tensors[:2])
    result = tw.compile(tensors[:2], tensors[2], schedule=s)(a, b)
    np.testing.assert_array_equal(result.T if transposed else result, a @ b)


def final_text(s, tensors):
    target = tw.Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")
    return str(final_functions(list(tw.lower(s, tensors)._lowered.values()), target)[0])


@pytest.mark.parametrize(
    "rows,lanes,dtype",
    [(6, 16, "float32"), (7, 24, "float32"), (3, 6, "float64"), (9, 16, "int16")],
)
def test_a_tile_stored_across_rows(rows, lanes, dtype):
    assert_right(*tiled_product(rows, lanes, dtype, True)[:2], True)


def test_those_stores_are_short_rows():
    text = final_text(*tiled_product(4, 8, "float32", True)[:2])
    assert len(re.findall(r"C\[ramp\(.*, 1, 4\)\] =", text)) >= 8, text


def test_no_vector_is_several_registers_of_an_odd_count():
    s, tensors, _, _ = tiled_product(2, 24, "float32", False)
    assert_right(s, tensors, False)
    assert (
        "<24 x"
        not in tw.build(s, tensors, "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell").get_source()
    )


def test_a_spread_prefetch_runs_in_the_inner_loop():
    s, tensors, column, k = tiled_product(2, 16, "float32", False)
    packed = s[tensors[2]].pack(tensors[1])
    s[tensors[2]].prefetch(packed, column, 1, spread=k)
    lines = str(tw.lower(s, tensors)).splitlines()
    place = next(n for n, line in enumerate(lines) if "prefetch(" in line)
    assert "range(5)" in lines[place - 1] and "* 16 + 80]" in lines[place], lines[place]
    assert_right(s, tensors, False)


@pytest.mark.parametrize(
    "dtypes,depth", [(("uint8", "int8"), 67), (("int16", "int16"), 64), (("uint16", "uint8"), 33)]
)
def test_narrow_products_go_in_pairs_and_wrap_as_they_would_alone(dtypes, depth):
    shapes, random = [(21, depth), (depth, 45)], np.random.default_rng(0)
    inputs = [te.placeholder(*each) for each in zip(shapes, dtypes, strict=True)]
    result = tw.topi.nn.matmul(*inputs, None, "int32")
    extremes = [[np.iinfo(dtype).min, np.iinfo(dtype).max, 3] for dtype in dtypes]
    a, b = (random.choice(*x).astype(y) for *x, y in zip(extremes, shapes, dtypes, strict=True))
    wanted = (a.astype("int64") @ b).astype("int32")
    np.testing.assert_array_equal(tw.compile(inputs, result)(a, b), wanted)
    if "uint16" not in dtypes:
        haswell = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
        module = tw.build(tw.auto_schedule(result, haswell), [*inputs, result], haswell)
        assert "vpmaddwd" in module.get_source("asm")


def test_a_single_lane_left_over_from_a_column_of_symbolic_stride():
    a = te.placeholder((9, te.var("n")), "int32")
    b = te.compute((a.shape[1], 9), lambda i, j: a[j, i] + 1)
    s = te.create_schedule(b.op)
    s[b].vectorize(b.op.axis[1])
    data, result = np.arange(27, dtype="int32").reshape(9, 3), np.zeros((3, 9), "int32")
    interpret(
        final_functions(list(tw.lower(s, [a, b])._lowered.values()), HASWELL)[0], data, result
    )
    np.testing.assert_array_equal(result, data.T + 1)


def test_an_idle_lane_does_not_gather_at_an_unwritten_index():
    index, table = te.placeholder((4,), "int32"), te.placeholder((6,), "int32")
    b = te.compute(
        (4,), lambda j: te.if_then_else(te.all(index[j] >= 0, index[j] < 6), table[index[j]], 0)
    )
    s = te.create_schedule(b.op)
    s[s.cache_read(index, "local", [b])].transform_layout(lambda i: [i % 3, i // 3])
    outer, inner = s[b].split(b.op.axis[0], 3)
    s[b].vectorize(outer)
    s[b].unroll(inner)
    arrays = np.array([5, -1, 9, 2], "int32"), np.arange(10, 16, dtype="int32"), np.ones(4, "int32")
    lowered = tw.lower(s, [index, table, b])._lowered.values()
    interpret(final_functions(list(lowered), HASWELL)[0], *arrays)
    assert arrays[2].tolist() == [15, 0, 0, 12]


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_side_not_taken_does_not_gather_at_an_unwritten_index(vectorized):
    index, table = te.placeholder((3,), "int32"), te.placeholder((6,), "int32")

    def element(j):
        found = te.if_then_else(te.all(index[j] >= 0, index[j] < 6), table[index[j]], 0)
        return te.if_then_else(j < 3, found, -1)

    b = te.compute((4,), element)
    s = te.create_schedule(b.op)
    outer, inner = s[b].split(b.op.axis[0], 2)
    s[s.cache_read(index, "local", [b])].compute_at(s[b], outer)
    if vectorized:
        s[b].vectorize(inner)
    arrays = np.array([5, -1, 2], "int32"), np.arange(10, 16, dtype="int32"), np.ones(4, "int32")
    lowered = tw.lower(s, [index, table, b])._lowered.values()
    interpret(final_functions(list(lowered), HASWELL)[0], *arrays)
    assert arrays[2].tolist() == [15, 0, 12, -1]


def test_a_short_window_is_not_unrolled_into_a_full_tile():
    x, w = te.placeholder((64, 8)), te.placeholder((64, 3, 16))
    channel, tap = te.reduce_axis((0, 64)), te.reduce_axis((0, 3))
    y = te.compute(
        (6, 16), lambda i, j: te.sum(x[channel, i + tap] * w[channel, tap, j], [channel, tap])
    )
    s = te.create_schedule(y.op)
    whole, row = s[y].split(y.op.axis[0], 6)
    s[y].reorder(channel, tap, row, y.op.axis[1])
    s[y].unroll(row)
    s[y].vectorize(y.op.axis[1])
    s.cache_write(y, "local", at=whole)
    assembly = tw.build(s, [x, w, y], HASWELL).get_source("asm")
    assert assembly.count("vfmadd") == 12 and not re.search(r"ymm\d+, -?\d*\(%rsp\)", assembly)
