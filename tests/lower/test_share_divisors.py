"""Quotients by way of a reciprocal, against NumPy's division, bit for bit."""

import numpy as np
import pytest

from support.vector_kernels import ICE_LAKE, across, assert_gives, final_function
from tilewright import te


def near_ties(dtype, count, seed):
    """Pairs whose quotients are as near as can be to halfway between two floats."""
    precision, pairs = np.finfo(dtype).nmant + 1, []
    random, half = np.random.default_rng(seed), 1 << precision - 1
    divisors = [2 * half - 1, half + 1, *(random.integers(half, 2 * half, count) | 1).tolist()]
    for divisor in divisors:
        for shift in (precision, precision + 1):
            for miss in (-1, 1):
                # dividend * 2**shift = divisor * (an odd number) + miss
                dividend = miss * pow(1 << shift, -1, divisor) % divisor
                dividend += divisor * (shift == precision)
                pairs.append((dividend if dividend < 2 * half else divisor, divisor))
    return np.array(pairs, dtype).T


def assert_quotients(dividends, divisors):
    count = len(divisors) // 16 * 16
    a, b = te.placeholder((4, count), divisors.dtype), te.placeholder((count,), divisors.dtype)
    c = te.compute(a.shape, lambda row, i: a[row, i] / b[i])
    schedule = across(c, 1, 64 // divisors.itemsize)
    schedule[c].reorder(*(schedule[c].leaf_iter_vars[at] for at in (1, 0, 2)))
    schedule[c].unroll(c.op.axis[0])
    assert "fma(" in str(final_function(schedule, [a, b, c], ICE_LAKE))
    with np.errstate(all="ignore"):
        rows = np.array([dividends, -dividends, np.nextafter(dividends, 0), dividends * 0])
        arrays = [rows[:, :count].copy(), divisors[:count]]
        assert_gives(arrays[0] / arrays[1], schedule, [a, b, c], arrays, ICE_LAKE)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_quotients_that_are_nearly_ties(dtype):
    dividends, divisors = near_ties(dtype, 500, 0)
    assert_quotients(
        dividends, divisors * np.resize(np.array([1, -1, 2**-30], dtype), len(divisors))
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_range_of_both_operands(dtype):
    info = np.finfo(dtype)
    middle, top = info.maxexp // 2, info.maxexp
    edges = [0, *range(middle - 7, middle + 3), top - 30, top - 2, top - 1, top + 5, top + 60]
    exponents = np.array([sign * edge for edge in edges for sign in (1, -1)])
    # The lanes of one vector have the same exponents, so that none hides behind another.
    grids = (np.repeat(x.ravel(), 16) for x in np.meshgrid(exponents, exponents))
    fractions = np.resize(near_ties(dtype, 2, 1).T, (16 * len(exponents) ** 2, 2)).T
    with np.errstate(all="ignore"):
        dividends, divisors = (
            np.ldexp(np.frexp(x)[0], y) for x, y in zip(fractions, grids, strict=True)
        )
    divisors[5], dividends[21] = np.nan, np.nan
    assert_quotients(dividends, divisors)


def test_a_divisor_that_the_loop_does_not_change():
    a = te.placeholder((256,), "uint8")
    b = te.compute((256,), lambda i: a[i].astype("float32") / 255)
    assert "fma(" in str(final_function(across(b, 0, 32), [a, b], ICE_LAKE))
    data = np.arange(256, dtype="uint8")
    assert_gives(data / np.float32(255), across(b, 0, 32), [a, b], [data], ICE_LAKE)


def test_a_division_that_other_work_hides_is_kept():
    a = te.placeholder((256,))
    b = te.compute((256,), lambda i: te.exp(te.exp(a[i])) / 3)
    assert "/ broadcast(3.0" in (text := str(final_function(across(b, 0, 32), [a, b], ICE_LAKE)))
    assert "any_lane" not in text
