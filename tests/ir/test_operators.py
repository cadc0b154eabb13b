import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.evaluation import apply, apply_each
from tilewright import te
from tilewright.ir import operators
from tilewright.ir.errors import ExpressionError


def of(value):
    return te.var("x", value) if isinstance(value, str) else value


@pytest.mark.parametrize(
    "left,right,want",
    [
        ("int8", 1, "int32"), ("uint8", 1, "int32"), ("float16", 0.5, "float32"),
        ("int32", 0.5, "float32"), ("int64", "float16", "float16"), ("int32", "uint32", "uint32"),
        ("uint32", "int64", "int64"), ("int32", 2**31, "int64"), ("bool", "int8", "int8"),
        ("float16", "bfloat16", "float32"), ("float32x4", "float64", "float64x4"),
        ("float32", np.sqrt(2), "float32"), ("int32", np.prod([2, 3]), "int32"),
        ("float16", np.float16(2), "float16"),
    ],
)  # fmt: skip
def test_promotion(left, right, want):
    assert (of(left) * of(right)).dtype == (of(right) * of(left)).dtype == want


def test_float_literal_keeps_its_double_value():
    assert apply_each(lambda x: x * 0.1, np.ones(1))[0] == 0.1


def test_equality_is_both_identity_and_an_expression():
    x, y, size = te.var("x"), te.var("x"), te.const(4)
    assert x + 1 == x + 1 and x != y and x != 4 and (x == y).dtype == "bool"
    assert size == 4 and size < 5 and {4: "found"}[size] == "found" and x != "x"
    assert not te.reduce_axis((0, 1)) == 0  # noqa: SIM201
    with pytest.raises(ValueError, match="truth"):
        bool(x < y)
    assert not operator.eq(te.placeholder(()), te.placeholder(()))


@pytest.mark.parametrize(
    "build", [lambda: of("int32") / 2, lambda: of("float32") // 2, lambda: ~of("float32"),
              lambda: of("float32x4") + of("float32x2"), lambda: of("int32") + None]
)  # fmt: skip
def test_refused_operators(build):
    with pytest.raises(ExpressionError):
        build()


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


EXACT = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda a, b: b and a // b,
    "floormod": lambda a, b: b and a % b,
    "truncdiv": lambda a, b: b and truncated(a, b),
    "truncmod": lambda a, b: b and a - b * truncated(a, b),
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_folding_and_evaluation_of_integers_at_the_edges(name, dtype):
    info = np.iinfo(dtype)
    values = [v for v in (info.min, -7, -1, 0, 1, 3, info.bits, info.max) if v >= info.min]
    pairs = [(a, b) for a in values for b in values]
    want = [(EXACT[name](a, b) - info.min) % 2**info.bits + info.min for a, b in pairs]
    folded = [operators.binary(name, te.const(a, dtype), te.const(b, dtype)) for a, b in pairs]
    assert [each.value for each in folded] == want
    got = apply_each(lambda a, b: operators.binary(name, a, b), *np.array(pairs, dtype).T)
    assert got.tolist() == want


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_float_to_integer_saturates(dtype):
    info = np.iinfo(dtype)
    x = np.array([math.nan, -math.inf, 1e30, 2.9, -0.9], "float32")
    assert apply_each(lambda v: v.astype(dtype), x).tolist() == [0, info.min, info.max, 2, 0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_nan_survives_min_max_and_identities(dtype):
    x = np.array([math.nan, 1], of(dtype).dtype.numpy)
    for function in (te.min, te.max, lambda a, b: a * 0 + (b - b)):
        assert np.isnan(apply_each(function, x, x[::-1])).all()


def test_indices_are_exact_and_values_wrap():
    def both(A):
        return te.compute(
            (3,), lambda i: (A[i * 2**30 * 4 // 2**16 // 2**16], i * 2**30 * 4, i * 2**30 >= 0)
        )

    element, value, comparison = apply(both, np.int32([5, 6, 7]))
    assert_array_equal(element, [5, 6, 7])
    assert not value.any() and comparison.all()


def test_operators_on_whole_tensors():
    a, b, scale = np.float32([[1], [2]]), np.int32([1, 2, 3]), np.array(2, "int32")
    got = apply(lambda A, B, S: 1 - A / B.astype("float32") * (S + 1), a, b, scale)
    assert_array_equal(got, 1 - a / b.astype("float32") * 3)
    got = apply(lambda B, S: te.compute((3,), lambda i: S * B[i] + (S - 1)), b, scale)
    assert_array_equal(got, 2 * b + 1)
