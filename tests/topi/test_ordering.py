"""Sorting at the lengths where its blocks, runs and tasks end."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.tensor_case import Draw
from support.tensor_indexing_cases import stable_order, top
from tilewright import te, topi

LENGTHS = [0, 1, 2, 31, 32, 33, 63, 64, 65, 128, 129, 1000, 8193, 16384, 16385, 50_001]


def rows_of(dtype, length):
    """Random, tied, ordered, reversed, and full of the extremes that also pad a block."""
    draw = Draw(dtype, length, 0, 0)
    bits = draw.random.integers(0, 256, length * draw.dtype.itemsize, "uint8").view(draw.dtype)
    if draw.dtype.kind == "f":
        extremes = np.array([-np.inf, np.nan, -np.nan, np.inf, 0.0, -0.0], dtype)
    else:
        extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    ordered = np.sort(bits)
    return np.array(
        [bits, draw.x(length), ordered, ordered[::-1], draw.random.choice(extremes, length)]
    )


@pytest.mark.parametrize(
    "dtype,ascends",
    [
        ("float32", True),
        pytest.param("float64", False, marks=pytest.mark.sweep),
        pytest.param("int32", False, marks=pytest.mark.sweep),
        pytest.param("uint64", True, marks=pytest.mark.sweep),
    ],
)
def test_one_kernel_sorts_every_length(dtype, ascends):
    X = te.placeholder((te.size_var(), te.size_var()), dtype)
    kernel = tw.compile([X], [topi.sort(X, 1, ascends), topi.argsort(X, None, 1, ascends, "int64")])
    for length in LENGTHS:
        x = rows_of(dtype, length)
        values, order = kernel(x)
        assert_array_equal(order, stable_order(x, 1, ascends))
        assert_array_equal(values, np.take_along_axis(x, order, 1))
        bits = f"u{x.itemsize}"
        assert_array_equal(np.sort(values.view(bits)), np.sort(x.view(bits)))


@pytest.mark.parametrize(
    "dtype,length,k,ascends",
    [
        ("float32", 1001, 7, False),
        pytest.param("int64", 4099, 100, True, marks=pytest.mark.sweep),
        pytest.param("uint8", 17, 1, True, marks=pytest.mark.sweep),
    ],
)
def test_top_few_of_a_long_row(dtype, length, k, ascends):
    x = rows_of(dtype, length)
    X = te.placeholder(x.shape, dtype)
    results = tw.compile([X], topi.topk(X, k, is_ascend=ascends))(x)
    for got, wanted in zip(results, top(x, k, -1, ascends), strict=True):
        assert_array_equal(got, wanted, strict=True)


def test_a_symbolic_k_and_a_64_bit_extent():
    k, X = te.size_var("k"), te.placeholder((te.size_var("n", "int64"),))
    function = tw.evaluate([X, k], topi.topk(X, k, ret_type="indices"))
    x = rows_of("float32", 9)[0]
    assert_array_equal(function(x, 4), top(x, 4, 0, False)[1])
    with pytest.raises(tw.ArgumentError, match="k = 10, n = 9"):
        function(x, 10)
