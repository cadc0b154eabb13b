"""What Python and NumPy say an expression means is what the kernel computes, or it is refused."""

import cmath
import itertools
import math
import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import te, tir, topi

COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def like(array):
    return te.placeholder(array.shape, str(array.dtype))


def each_element(formula, *arrays, run=tw.evaluate):
    """`formula(i, *elements)` over arrays of rank 1."""
    inputs = list(map(like, arrays))
    result = te.compute(arrays[0].shape, lambda i: formula(i, *(x[i] for x in inputs)))
    return run(inputs, result)(*arrays)


class TestEquality:
    def test_tensors_compare_elementwise(self):
        a, b = np.int32([[1, 2, 3], [3, 2, 1]]), np.int32([3, 2, 0])
        got = tw.jit(lambda a, b: (a == b, a != b, a == 2, np.int32(3) != a, ~(a == a)))(a, b)
        for each, want in zip(got, (a == b, a != b, a == 2, a != 3, a != a), strict=True):
            assert_array_equal(each, want, strict=True)

    def test_a_comparison_is_its_operations_own_result(self):
        A = te.placeholder((4,))
        same, out = A == 1, np.empty(4, bool)
        assert same.op.output(0) is same
        tw.build(te.create_schedule(same.op), [A, same])(np.float32([0, 1, 2, 1]), out)
        assert out.tolist() == [False, True, False, True]

    def test_tensors_of_rank_0_compare(self):
        a = np.float32([1, 5, 5])
        assert tw.jit(lambda a: topi.max(a) == topi.sum(a) - 6)(a)

    def test_axes_compare(self):
        A, j, k = te.placeholder((3, 3)), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
        bodies = [
            lambda i: te.sum(A[j, k], axis=[j, k], where=j == k),
            lambda i: te.sum(A[j, k] * (j != k).astype("float32"), axis=[j, k]),
            lambda i: te.sum(te.if_then_else((k == i) | (k == 2), A[i, k], 0.0), axis=k),
        ]
        a = np.arange(9, dtype="float32").reshape(3, 3)
        got = tw.compile([A], [te.compute((3,), body) for body in bodies])(a)
        assert [each.tolist() for each in got] == [[12] * 3, [24] * 3, [2, 9, 8]]

    def test_a_truth_test_asks_for_identity(self):
        tensors = [te.placeholder(shape) for shape in [(), (), (2,), (3,), (3,)]]
        things = [*tensors, te.reduce_axis((0, 2)), te.reduce_axis((0, 2)), None, "A", 0]
        for position, each in enumerate(things):
            assert things.index(each) == position
            assert sum(bool(each != other) for other in things) == len(things) - 1

    @pytest.mark.parametrize("test", [lambda A: A > 0, topi.sum, lambda A: max(A, A + 1)])
    def test_the_truth_of_data_is_refused(self, test):
        with pytest.raises(tw.ExpressionError, match="not known until the kernel runs"):
            bool(test(te.placeholder((3,))))


@pytest.mark.parametrize(
    "call",
    [
        lambda A: np.clip(A, 1, 2),
        lambda A: np.dot(A, A),
        lambda A: np.concatenate([A, A]),
        lambda A: np.sum([A, A], axis=0),
        lambda A: np.where(A[0] == 0, 1, 2),
        lambda A: np.maximum(A[0], 0),
        lambda A: np.ones(3) == A[0],
        lambda A: (np.ones(3) != A).shape,
        lambda A: operator.iadd(np.ones(3), A),
        np.mean,
        np.exp,
        np.add.reduce,
        np.asarray,
        np.zeros_like,
    ],
)
def test_numpy_does_not_take_a_tensor_for_one_object(call):
    with pytest.raises(tw.ExpressionError):
        call(te.placeholder((3,)))


def test_numpy_still_works_on_shapes_and_scalars():
    A = te.placeholder((3, 4), "float16")
    assert (np.ndim(A), int(np.prod(A.shape)), np.tile(1, A.shape[0]).size) == (2, 12, 3)
    assert (np.float16(2) * A).dtype == "float16"
    assert (np.float16(2) < A[0, 0]).dtype == "bool"


# Each is written once, for `te` and for Python, which gives the reference.
LITERAL_FORMULAS = {
    "product with an axis": lambda m, i, x: x * ((i + 1) * 0.1),
    "quotient": lambda m, i, x: x + i / 3.0,
    "function": lambda m, i, x: x * m.sqrt(2.0),
    "functions": lambda m, i, x: x - m.exp(-m.sin(i * 0.1)) / m.log(10.0),
    "composite functions": lambda m, i, x: x * m.expm1(i * 1e-9) * m.erfc(0.3),
    "choice": lambda m, i, x: x * m.if_then_else(x > 0, 0.1, m.if_then_else(i > 3, 0.2, 1)),
    "maximum": lambda m, i, x: x * m.max(i * 0.1, 0.35),
    "power": lambda m, i, x: x * 0.9**i,
    "absolute value": lambda m, i, x: x * abs(0.7 - i),
    "tiny": lambda m, i, x: x * (1e-60 * (i + 1)),
    "condition": lambda m, i, x: m.if_then_else(i * 0.1 > 0.3, x, -x),
    "floor": lambda m, i, x: x * m.floor(i * 0.7 + 1e9),
    "comparison": lambda m, i, x: m.if_then_else(x * 0 + 0.1 * 3 == i * 0.1, x, 0.1),
    "complex": lambda m, i, x: x * m.exp(-2j * math.pi * i / 7),
}


class Python:
    sqrt, sin, log, expm1, erfc = math.sqrt, math.sin, math.log, math.expm1, math.erfc
    floor, max = math.floor, max

    def exp(x):
        return (cmath if isinstance(x, complex) else math).exp(x)

    def if_then_else(condition, taken, otherwise):
        return taken if condition else otherwise


@pytest.mark.parametrize("name", LITERAL_FORMULAS)
def test_python_floats_keep_their_digits_beside_float64(name):
    formula, x = LITERAL_FORMULAS[name], np.random.default_rng(0).normal(size=12)
    got = each_element(lambda i, x: formula(te, i, x), x, run=tw.compile)
    assert_allclose(got, [formula(Python, i, float(x[i])) for i in range(12)], rtol=1e-14)


def test_other_spellings_of_a_python_float_keep_their_digits():
    x, n = np.ones(2), te.var("n")
    for tenth in (tir.const(0.1), np.array(0.1), tir.Select(n > 0, 0.1, 0.2), 0.2 / n):
        X = te.placeholder((n,), "float64")
        assert tw.evaluate([X], X * tenth)(x).tolist() == [0.1, 0.1]
    assert each_element(lambda i, x: (i * 0.1).astype("float64"), x).tolist() == [0, 0.1]


def test_literals_are_float32_alone_and_beside_float32():
    x = np.random.default_rng(0).normal(size=99).astype("float32")
    position = np.arange(99, dtype="float32") * np.float32(0.1)
    assert_array_equal(each_element(lambda i, x: i * 0.1, x), position, strict=True)
    assert_array_equal(each_element(lambda i, x: x * (i * 0.1), x), x * position, strict=True)
    widened = each_element(lambda i, x: (x * (i * 0.1)).astype("float64"), x)
    assert_array_equal(widened, x * position)
    assert pickle.loads(pickle.dumps(te.sqrt(4.0))).value == 2


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_a_position_and_its_fraction_agree(dtype):
    data = np.random.default_rng(0).integers(0, 255, 200).astype(dtype)
    A = like(data)

    def interpolated(i):
        position = i * 0.7  # whole in one precision and just below it in the other, at times
        low, fraction = te.floor(position).astype("int32"), position - te.floor(position)
        return A[low].astype("float64") * (1 - fraction) + A[low + 1].astype("float64") * fraction

    got = tw.evaluate([A], te.compute((280,), interpolated))(data)
    assert_allclose(got, np.interp(np.arange(280) * 0.7, np.arange(200), data), atol=1e-9)


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("number", [16777216.5, 16777217.0, -0.5, 1.7e18])
def test_an_integer_is_compared_with_all_the_digits_of_a_python_float(compare, number):
    x = np.int64([-1, 0, 16777216, 16777217, 17 * 10**17, 17 * 10**17 + 1])
    got = each_element(lambda i, x: [compare(x, number), compare(number, x)], x)
    assert got[0].tolist() == [compare(each, number) for each in x.tolist()]
    assert got[1].tolist() == [compare(number, each) for each in x.tolist()]


@pytest.mark.parametrize(
    ("signed", "unsigned"), [(8, 8), (8, 32), (32, 8), (32, 32), (32, 64), (64, 64)]
)
def test_signed_and_unsigned_values_compare_as_numbers(signed, unsigned):
    limits = [np.iinfo(f"int{signed}"), np.iinfo(f"uint{unsigned}")]
    values = [{x.min, x.max, x.max // 2 + 1, max(x.min, -1), 0, 5} for x in limits]
    pairs = list(itertools.product(*values))
    a, b = (np.array(x, y.dtype) for x, y in zip(zip(*pairs, strict=True), limits, strict=True))

    def results(a, b, least, greatest):
        functions = [*COMPARISONS, least, greatest]
        return [function(*each) for function in functions for each in ((a, b), (b, a), (b, -1))]

    got = each_element(lambda i, a, b: results(a, b, te.min, te.max), a, b, run=tw.compile)
    want = [results(*pair, min, max) for pair in pairs]
    assert list(map(list, zip(*(each.tolist() for each in got), strict=True))) == want


def test_a_constant_keeps_digits_and_refuses_a_mask():
    assert te.const(te.const(3) * 0.1, "float64").value == 3 * 0.1
    with pytest.raises(tw.ExpressionError):
        te.const(np.ma.masked)


def test_a_fixed_extent_is_a_number_to_math_and_numpy():
    def scaled(x):
        n = x.shape[0]
        return x * math.sqrt(n * 0.1) / np.sqrt(n) * np.maximum(n, 2) * np.log(n * 0.7)

    assert_array_equal(tw.jit(scaled)(np.ones(3)), scaled(np.ones(3)))


@pytest.mark.parametrize("other", [[1, 2], (1, 2), Fraction(1)])
def test_a_comparison_that_cannot_be_built_is_refused(other):
    A = te.placeholder((2,))
    assert A not in [other]
    with pytest.raises(tw.ExpressionError):
        topi.where(other == A, A, 0.0)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_floats_at_the_ends_of_the_integers(dtype):
    x = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    for compare, bound in itertools.product(COMPARISONS, [2.0**63, 2.0**64, -(2.0**63) - 2048]):
        A = like(x)
        assert tw.evaluate([A], compare(A, bound))(x).tolist() == [
            compare(each, bound) for each in x.tolist()
        ]


def test_clamp_does_not_wrap_its_bounds():
    got = each_element(lambda i, x, y: te.clamp(x, y, y), np.uint8([5, 5]), np.int8([-3, 9]))
    assert got.tolist() == [-3, 9]
    x = np.uint8([0, 100, 255])
    assert each_element(lambda i, x: te.clamp(x, -1, 300), x).tolist() == [0, 100, 255]
    assert each_element(lambda i, x: te.clamp(x, 1, 200), x).dtype == "uint8"


@pytest.mark.parametrize("exponent", [0, 1, 2, 2.0, 3, 7, -1, -2, 0.5, 1.5])
def test_a_float_to_a_constant_power(exponent):
    x = np.float32([-np.inf, -2, -0.0, 0.3, 5, np.nan])
    with np.errstate(all="ignore"):
        assert_allclose(each_element(lambda i, x: x**exponent, x), x**exponent, rtol=3e-7)


def test_powers_of_integers_wrap_as_numpy_does():
    x, y = np.int32([-3, -1, 0, 2, 7, 0]), np.int32([5, 70, 3, 31, 40, 0])
    got = tw.jit(lambda x, y: (x**y, x**13, 2**y, 3**y, abs(x), +x))(x, y)
    for each, want in zip(got, (x**y, x**13, 2**y, 3**y, abs(x), x), strict=True):
        assert_array_equal(each, want, strict=True)
    assert each_element(lambda i, x: x ** (x * 0 - 3), x).tolist() == [0, -1, 0, 0, 0, 0]
    with pytest.raises(tw.ExpressionError, match="negative power"):
        like(x) ** -1


def test_literals_keep_their_digits_in_an_init_and_in_a_scatter():
    A, k = te.placeholder((3,), "float64"), te.reduce_axis((0, 3))
    a, steps = np.array([1.0, 2.0, 4.0]), np.arange(3) * 0.1
    results = [
        te.compute((3,), lambda i: te.max(-A[k], axis=k, init=i * 0.1)),
        te.compute((3,), lambda i: A[i] * te.const(0.1)),
        te.scatter((3,), (3,), lambda i: i, A, te.sum, init=lambda i: i * 0.1),
        te.scatter((3,), (3,), lambda i: i, lambda i: i * 0.1, te.sum, init=A),
        te.scatter((3,), (3,), lambda i: i, A, where=lambda i: (i + 2) * 0.1 > 0.3),
    ]
    wanted = [steps, a * 0.1, a + steps, a + steps, a * ((np.arange(3) + 2) * 0.1 > 0.3)]
    np.testing.assert_array_equal(tw.compile([A], results)(a), wanted)
