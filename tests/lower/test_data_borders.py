"""Borders that data places: the steady state is plain, and every offset gives NumPy's answer."""

import numpy as np
import pytest

import tilewright as tw
from support.loop_checks import AVX2, accesses, found, is_plain, numbers
from tilewright import te
from tilewright.ir.interpreter import interpret
from tilewright.ir.statement import Assert, For
from tilewright.lower.pipeline import finalize

WIDTH = 43
columns = np.arange(WIDTH)


def padded(inside, read):
    return te.if_then_else(inside, read, 0.0)


def picked(row, inside, places):
    return np.where(inside, row[np.clip(places, 0, WIDTH - 1)], 0)


# Each of an element `a(x)` and an offset: the definition, and the whole row in NumPy.
BORDERS = {
    "guard": (
        lambda a, x, s: padded(te.all(x - s >= 0, x - s < WIDTH), a(x - s)),
        lambda a, s: picked(a, (columns >= s) & (columns - WIDTH < s), columns - s),
    ),
    "other side": (
        lambda a, x, s: te.if_then_else(te.any(x < s, x - WIDTH >= s), 0.0, a(x - s)),
        lambda a, s: picked(a, (columns >= s) & (columns - WIDTH < s), columns - s),
    ),
    "length": (lambda a, x, s: padded(x < s, a(x)), lambda a, s: np.where(columns < s, a, 0)),
    "clamp": (
        lambda a, x, s: a(te.max(te.min(x + s, WIDTH - 1), 0)),
        lambda a, s: a[np.clip(columns + s, 0, WIDTH - 1)],
    ),
    "wrap": (lambda a, x, s: a((x - s) % WIDTH), lambda a, s: np.roll(a, s % WIDTH)),
    "reversed wrap": (lambda a, x, s: a((s - x) % WIDTH), lambda a, s: a[(s - columns) % WIDTH]),
}
OFFSETS = [0, 1, -1, 8, -9, 21, WIDTH - 1, WIDTH, -WIDTH, 100, 2**31 - 50, 50 - 2**31]


def rows(element, dtype="int32", width=WIDTH, is_summed=False):
    """Each row under its own offset, or the sum of those rows with the lanes outside it."""
    a, offsets = te.placeholder((len(OFFSETS), width), name="A"), te.placeholder((12,), dtype, "s")
    k = te.reduce_axis((0, len(OFFSETS)), "k")

    def point(y, x):
        return element(lambda column: a[y, column], x, offsets[y])

    if is_summed:
        out = te.compute((width,), lambda x: te.sum(point(k, x), axis=k), "out")
    else:
        out = te.compute(a.shape, point, "out")
    s = te.create_schedule(out.op)
    outer, lanes = s[out].split(out.op.axis[-1], 8)
    if is_summed:
        s[out].reorder(outer, k, lanes)
    s[out].vectorize(lanes)
    return s, [a, offsets, out]


def has_plain_loop(function):
    return any(
        not found(loop, Assert)
        and any(each.indices[0].dtype.lanes > 1 for each in accesses(loop))
        and all(map(is_plain, accesses(loop)))
        for loop in found(function, For)
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("is_summed", [False, True])
@pytest.mark.parametrize("border", BORDERS)
def test_every_offset_gives_numpys_answer(border, is_summed, dtype):
    element, reference = BORDERS[border]
    function = finalize(tw.lower(*rows(element, dtype, is_summed=is_summed))["main"], AVX2)
    assert has_plain_loop(function) or is_summed or "wrap" in border
    a = numbers(len(OFFSETS), WIDTH)
    expected = np.stack(list(map(reference, a, OFFSETS)))
    expected = expected.sum(0) if is_summed else expected
    out = np.empty(expected.shape, "float32")
    interpret(function, a, np.array(OFFSETS, dtype), out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("width", [WIDTH, te.var("n")])
@pytest.mark.parametrize("is_summed", [False, True])
def test_a_wrap_is_read_contiguously_wherever_it_is(width, is_summed):
    s, arguments = rows(lambda a, x, s: a((x - s) % width), width=width, is_summed=is_summed)
    function = finalize(tw.lower(s, arguments)["main"], AVX2)
    assert any(is_plain(each) for each in accesses(function) if each.buffer.name == "A")
    a = numbers(len(OFFSETS), WIDTH)
    expected = np.stack(list(map(BORDERS["wrap"][1], a, OFFSETS)))
    out = np.empty(expected.shape[is_summed:], "float32")
    tw.build(s, arguments)(a, np.array(OFFSETS, "int32"), out)
    np.testing.assert_array_equal(out, expected.sum(0) if is_summed else expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "int32", "int64"])
def test_a_comparison_still_wraps_in_its_own_dtype(dtype):
    limits = np.iinfo(dtype)
    offsets = np.array([limits.min, limits.min + 9, limits.max, limits.max - 9, 0, 7] * 2, dtype)
    kernel = tw.build(*rows(lambda a, x, s: padded(x.astype(dtype) + s < 20, a(x)), dtype))
    a = numbers(len(offsets), WIDTH)
    kernel(a, offsets, out := np.empty_like(a))
    np.testing.assert_array_equal(out, a * (columns.astype(dtype) + offsets[:, None] < 20))


def test_a_failing_check_names_the_first_bad_index():
    s, arguments = rows(lambda a, x, s: padded(x >= s, a(x - s)))
    assert has_plain_loop(finalize(tw.lower(s, arguments)["main"], AVX2))
    kernel, a = tw.build(s, arguments), numbers(len(OFFSETS), WIDTH)
    for offset, index in [(-1, WIDTH), (-20, WIDTH), (-500, 500)]:
        with pytest.raises(tw.BoundsError, match=f"'A' .* index is {index}, the extent {WIDTH}"):
            kernel(a, np.array([3] * 11 + [offset], "int32"), np.empty_like(a))


def test_an_offset_that_a_guard_protects_is_not_read_before_it():
    a, offsets = te.placeholder((4, WIDTH), name="A"), te.placeholder((3,), "int32", "s")
    out = te.compute(a.shape, lambda y, x: padded(y > 0, padded(x < offsets[y - 1], a[y, x])))
    function = finalize(tw.lower(te.create_schedule(out.op), [a, offsets, out])["main"], AVX2)
    x = numbers(4, WIDTH)
    interpret(function, x, np.array([5, 50, -1], "int32"), result := np.empty_like(x))
    np.testing.assert_array_equal(result, x * (columns < np.array([[0], [5], [50], [-1]])))
