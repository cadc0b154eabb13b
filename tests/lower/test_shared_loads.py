"""Records, windows and gathers that are read by whole vectors and shuffles."""

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import AVX2, NEON
from support.vector_kernels import (
    FAST_GATHERS,
    ICE_LAKE,
    TARGETS,
    across,
    assert_gives,
    final_function,
    random_array,
)
from tilewright import te
from tilewright.ir.interpreter import interpret

RECORDS = [
    ("uint8", 3),
    ("uint8", 4),
    ("uint16", 6),
    ("float32", 9),
    ("float32", 8),
    ("int32", 5),
]


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2, NEON])
@pytest.mark.parametrize(("dtype", "length"), RECORDS)
def test_the_fields_of_records_in_reverse(dtype, length, target):
    lanes = tw.Target(target).lanes(dtype)
    a = te.placeholder((2 * lanes, length), dtype)
    b = te.compute(a.shape, lambda i, c: a[i, length - 1 - c])
    data = random_array(a)
    assert_gives(data[:, ::-1].copy(), across(b, 0, lanes), [a, b], [data], target)
    text = str(final_function(across(b, 0, lanes), [a, b], target))
    assert f", {length}, {lanes})" not in text, text


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("stride", "taps"), [(1, (0, 1, 2, 19)), (2, range(5)), (4, (0, 1, 2))])
def test_a_window_reads_nothing_past_its_last_tap(stride, taps, target):
    a = te.placeholder((63 * stride + max(taps) + 1,), "int32")
    b = te.compute((64,), lambda i: sum(a[i * stride + tap] * (tap + 1) for tap in taps))
    data = random_array(a)
    wanted = sum(data[tap::stride][:64] * (tap + 1) for tap in taps)
    assert_gives(wanted, across(b, 0, 32), [a, b], [data], target)


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2])
@pytest.mark.parametrize("wide", ["int16", "int32", "float32"])
@pytest.mark.parametrize(
    ("dtype", "stride", "taps"), [("uint8", 4, 3), ("int8", 2, 5), ("int16", 2, 2)]
)
def test_fields_that_are_widened(dtype, stride, taps, wide, target):
    a = te.placeholder((63 * stride + taps,), dtype)
    b = te.compute(
        (64,),
        lambda i: sum(a[i * stride + x].astype(wide) * (x + 1) for x in range(taps)).astype(wide),
    )
    data = random_array(a)
    wanted = sum(data[x::stride][:64].astype(wide) * (x + 1) for x in range(taps))
    assert_gives(wanted, across(b, 0, 32), [a, b], [data], target)


def test_a_stencil_makes_few_loads_where_they_would_straddle_lines():
    a = te.placeholder((1026,), name="A")
    b = te.compute((1024,), lambda i: a[i] + a[i + 1] + a[i + 2])
    assembly = tw.build(across(b, 0, 64), [a, b], ICE_LAKE).get_source("asm")
    assert "valign" in assembly or "vpermt2" in assembly


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2, *FAST_GATHERS])
@pytest.mark.parametrize(
    ("dtype", "size", "length"),
    [("uint8", 256, 1), ("uint8", 41, 1), ("float32", 20, 1), ("float64", 37, 1), ("int16", 999, 1),
     ("uint8", 300, 3), ("float32", 300, 3), ("float32", 300, 2), ("float64", 300, 1)],
)  # fmt: skip
def test_gathers_of_adjacent_elements(dtype, size, length, target):
    table, places = te.placeholder((size, length), dtype), te.placeholder((37,), "int32")
    b = te.compute((length, 37), lambda c, i: table[places[i], c])
    schedule = across(b, 1, 16)
    schedule[b].reorder(*(schedule[b].leaf_iter_vars[at] for at in (1, 0, 2)))
    schedule[b].unroll(b.op.axis[0])
    chosen = np.random.default_rng(0).integers(0, size, 37, "int32")
    chosen[[1, 35]], chosen[[2, 36]] = 0, size - 1
    data = random_array(table)
    assert_gives(data[chosen].T.copy(), schedule, [table, places, b], [data, chosen], target)


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2, *FAST_GATHERS])
def test_a_guarded_gather_from_a_table_of_any_size(target):
    size = te.size_var("size")
    table, places = te.placeholder((size,)), te.placeholder((32,), "int32")

    def element(i):
        return te.if_then_else(te.all(places[i] >= 0, places[i] < size), table[places[i]], -1.0)

    b = te.compute((32,), element)
    chosen = np.array([0, -1, 4, 5, 2**31 - 1, -(2**31), 3, 10**6] * 4, "int32")
    wanted = np.where((chosen >= 0) & (chosen < 5), chosen, -1).astype("float32")
    arrays = [np.arange(5, dtype="float32"), chosen]
    assert_gives(wanted, across(b, 0, 16), [table, places, b], arrays, target)


def test_pixels_of_a_scratch_buffer_are_read_as_four_channels_inside_it():
    a, places = te.placeholder((90, 3), name="A"), te.placeholder((16,), "int32")
    doubled = te.compute(a.shape, lambda i, c: a[i, c] * 2, "doubled")
    b = te.compute((16, 3), lambda i, c: doubled[places[i], c])
    function = final_function(across(b, 0, 8), [a, places, b], AVX2)
    data, chosen = random_array(a), np.arange(74, 90, dtype="int32")
    interpret(function, data, chosen, result := np.empty((16, 3), "float32"))
    np.testing.assert_array_equal(result, data[chosen] * 2)
    assert "float32[271]" in str(function)


@pytest.mark.parametrize(("rows", "tile", "count"), [(512, 512, 2), (512, 128, 0), (8, 512, 0)])
def test_only_sweeps_of_whole_rows_of_large_buffers_are_prefetched(rows, tile, count):
    a = te.placeholder((rows + 1, 512))
    b = te.compute((rows, 512), lambda y, x: a[y, x] + a[y + 1, x])
    schedule = te.create_schedule(b.op)
    outer, inner = schedule[b].split(b.op.axis[1], tile)
    schedule[b].reorder(outer, b.op.axis[0], inner)
    schedule[b].vectorize(schedule[b].split(inner, 16)[1])
    assert str(final_function(schedule, [a, b], ICE_LAKE)).count("prefetch(") == count
    data = random_array(a)
    assert_gives(data[:-1] + data[1:], schedule, [a, b], [data], ICE_LAKE)


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_a_row_resampled_by_a_table_whose_lanes_are_near_or_far(dtype, target):
    a, places = te.placeholder((3, 300), dtype), te.placeholder((448,), "int32")
    b = te.compute((3, 440), lambda y, x: a[y, places[x]])
    lanes, window = np.arange(64), 2 * tw.Target(target).lanes(dtype)
    parts = [lanes * 3 // 2, 299 - lanes, 236 + lanes, lanes * 4, lanes // 3]
    parts += [lanes % 2 * (window - 1), lanes % 2 * window]
    data, chosen = random_array(a), np.concatenate(parts).astype("int32")
    assert_gives(
        data[:, chosen[:440]].copy(), across(b, 1, 32), [a, places, b], [data, chosen], target
    )


def test_a_step_holds_whole_pixels():
    a, gains = te.placeholder((100, 3)), te.placeholder((3,))
    b = te.compute(a.shape, lambda x, c: a[x, c] * gains[c])
    schedule = te.create_schedule(b.op)
    schedule[b].vectorize(schedule[b].fuse(*b.op.axis))
    assert "% broadcast" not in str(final_function(schedule, [a, gains, b], AVX2))
    arrays = [random_array(a), random_array(gains)]
    assert_gives(arrays[0] * arrays[1], schedule, [a, gains, b], arrays, AVX2)


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2])
@pytest.mark.parametrize("border", ["clamp", "zero"])
@pytest.mark.parametrize(("dtype", "channels"), [("int32", 1), ("uint8", 3), ("int32", 2)])
def test_neighbouring_taps_at_and_beyond_the_edges(dtype, channels, border, target):
    a, places = te.placeholder((400, channels), dtype), te.placeholder((32,), "int32")

    def tap(x, c):
        if border == "clamp":
            return a[te.max(te.min(x, 399), 0), c]
        return te.if_then_else(te.all(x >= 0, x < 400), a[x, c], te.const(0, dtype))

    b = te.compute((32, channels), lambda i, c: tap(places[i], c) - tap(places[i] + 1, c))
    edges = [-2, -1, 0, 1, 397, 398, 399, 400]
    chosen = np.array([*edges * 3, *edges[:5], 2**31 - 1, -(2**31), 2**31 - 2], "int32")
    data = random_array(a)
    padded = np.pad(data, [(1, 1), (0, 0)], "edge" if border == "clamp" else "constant")
    first, second = (padded[np.clip(chosen.astype("int64") + x, -1, 400) + 1] for x in (0, 1))
    assert_gives(first - second, across(b, 0, 8), [a, places, b], [data, chosen], target)
    interpret(final_function(across(b, 0, 8), [a, places, b], target), data, chosen, first)


def test_a_next_tap_whose_position_wraps():
    a, places = te.placeholder((400,)), te.placeholder((16,), "uint8")
    b = te.compute((16,), lambda i: a[places[i]] - a[places[i] + te.const(1, "uint8")])
    data, chosen = random_array(a), np.arange(240, 256, dtype="uint8")
    assert "any_lane" in str(final_function(across(b, 0, 8), [a, places, b], AVX2))
    assert_gives(
        data[chosen] - data[chosen + 1], across(b, 0, 8), [a, places, b], [data, chosen], AVX2
    )


def test_the_edge_of_a_clamp_over_fused_channels_is_not_gathered():
    a = te.placeholder((8, 640, 3), "uint8")
    b = te.compute(a.shape, lambda y, x, c: a[y, te.max(x - 1, 0), c])
    schedule = te.create_schedule(b.op)
    schedule[b].vectorize(schedule[b].split(schedule[b].fuse(*b.op.axis[1:]), 64)[1])
    assert tw.build(schedule, [a, b], ICE_LAKE).get_source("asm").count("vpinsrb") < 20
    data = random_array(a)
    assert_gives(data[:, [0, *range(639)]].copy(), schedule, [a, b], [data], ICE_LAKE)
