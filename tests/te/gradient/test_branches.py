"""Gradients through branches: the side not taken, and smooth functions at ties and zeros."""

import itertools
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilewright as tw
from support.gradients import check_gradient, gradients, normal, placeholders
from tilewright import te, topi

nan, inf = math.nan, math.inf


def each(function):
    return lambda *tensors: te.compute(
        tensors[0].shape, lambda *i: function(*(x[i] for x in tensors))
    )


def derivatives(function, *values, orders=(0,), compiled=False, dtype="float64"):
    """The gradient of the sum, then that of its sum, and so on, for the arguments in `orders`."""
    arrays = [np.array(x, dtype) for x in values]
    inputs = placeholders(arrays)
    results = [function(*inputs)]
    for n in orders:
        results += te.gradient(topi.sum(results[-1]), inputs[n])
    return (tw.compile if compiled else tw.evaluate)(inputs, results[1:])(*arrays)


def where_positive(function):
    return lambda X: topi.where(topi.greater(X, 0), function(X), 0.0)


def guarded_sum(X):
    logs, k = topi.log(X), te.reduce_axis((0, 2))
    return te.compute((1,), lambda i: te.sum(logs[k], k, where=X[k] > 0))


def scaled_by_a_mask(X):
    return topi.sqrt(X * topi.cast(topi.greater(X, 0), X.dtype))


# The function, a point whose first element is not used, and the slope for the second.
NOT_TAKEN = {
    "log": (where_positive(topi.log), [0, 2], 0.5),
    "quotient": (where_positive(lambda X: 1.0 / X), [0, 2], -0.25),
    "deep": (where_positive(lambda X: topi.exp(topi.log(X) * 2.0) * topi.sqrt(X)), [-1, 4], 20),
    "square of NaN": (where_positive(lambda X: X * X), [nan, 2], 4),
    "moved": (where_positive(lambda X: topi.flip(topi.flip(topi.rsqrt(X), 0), 0)), [0, 4], -1 / 16),
    "overflow": (lambda X: topi.where(topi.less(X, 9), topi.exp(X), 0.0), [999, 0], 1),
    "maximum": (lambda X: topi.maximum(topi.log(X), -100.0), [0, 2], 0.5),
    "clip": (lambda X: topi.clip(topi.sqrt(X), 0.5, 9), [0, 4], 0.25),
    "max": (lambda X: topi.max(topi.log(X)), [0, 2], 0.5),
    "nanmax": (lambda X: topi.nanmax(topi.sqrt(X)), [-1, 4], 0.25),
    "slice": (lambda X: topi.strided_slice(topi.log(X) * X, [1], [2]), [0, 1], 1),
    "guarded sum": (guarded_sum, [0, 2], 0.5),
    "mask after": (lambda X: topi.sqrt(X) * topi.arange(2, dtype=X.dtype), [0, 4], 0.25),
    "mask before": (scaled_by_a_mask, [-1, 4], 0.25),
    "special": (where_positive(topi.special.lgamma), [0, 1], -np.euler_gamma),
    "sigmoid": (lambda X: 1.0 / (1.0 + topi.exp(-X)), [-999, 0], 0.25),
}


@pytest.mark.parametrize("name", NOT_TAKEN)
def test_an_unused_value_gives_no_nan(name):
    function, point, slope = NOT_TAKEN[name]
    first, second = derivatives(function, point, orders=(0, 0), compiled=name in ("deep", "max"))
    assert_allclose(first, [0, slope])
    assert second[0] == 0
    assert np.isfinite(second[1])


def test_a_used_value_keeps_its_nan_or_infinity():
    assert_allclose(derivatives(topi.sqrt, [-1, 0])[0], [nan, inf])
    assert_allclose(derivatives(each(te.cbrt), [0, -8])[0], [inf, 1 / 12])


def test_a_zero_adjoint_has_a_derivative():
    def function(X, G):
        return te.gradient(topi.exp(X), X, G)[0]

    assert_allclose(derivatives(function, [1], [0], orders=(1,))[0], [math.e])


def recurrence(X, W):
    state = te.placeholder(X.shape, X.dtype)
    first = te.compute((1, *X.shape[1:]), lambda t, n, j: X[0, n, j])
    k = te.reduce_axis((0, 3))
    mixed = te.compute(X.shape, lambda t, n, j: te.sum(state[t - 1, n, k] * W[k, j], k))
    return te.scan(first, te.compute(X.shape, lambda *i: te.tanh(mixed[i] + X[i])), state)


def spelled_out(X, W):
    return topi.sum(topi.expand_dims(X, 2) * W, 1)


# The function, its shapes, which elements of the first input are NaN, and the results to drop.
LAYERS = {
    "dense": (lambda X, W: topi.tanh(topi.nn.dense(X, W)), [(4, 3), (5, 3)], np.s_[1], np.s_[1]),
    "weights": (lambda W, X: topi.matmul(X, W), [(3, 5), (4, 3)], np.s_[1, 2], np.s_[:, 2]),
    "spelled out": (spelled_out, [(4, 3), (3, 5)], np.s_[1], np.s_[1]),
    "convolution": (
        lambda X, W: topi.nn.conv1d_ncw(X, W, 2, 1),
        [(2, 2, 9), (3, 2, 3)],
        np.s_[1, :, 6:],
        np.s_[1, :, 3:],
    ),
    "softmax": (lambda X, W: topi.nn.softmax(X * W), [(3, 4), (4,)], np.s_[1], np.s_[1]),
    "layer norm": (
        lambda X, W: topi.nn.layer_norm(X, W, W, [1]),
        [(3, 4), (4,)],
        np.s_[1],
        np.s_[1],
    ),
    "product": (lambda X, W: topi.prod(X * W, 1), [(3, 4), (4,)], np.s_[1, 0], np.s_[1]),
    "attention": (
        lambda Q, K: topi.nn.attention(Q, K, K, causal=True),
        [(1, 4, 3), (1, 4, 3)],
        np.s_[:, 2],
        np.s_[:, 2],
    ),
    "scan": (recurrence, [(4, 2, 3), (3, 3)], np.s_[2:, 1], np.s_[2:, 1]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_nan_in_dropped_rows_changes_nothing(name):
    function, shapes, missing, dropped = LAYERS[name]
    arrays = normal(*shapes)
    output = function(*(inputs := placeholders(arrays)))
    (head,) = normal(tuple(map(int, output.shape)), seed=1)
    keep = np.ones(head.shape, bool)
    keep[dropped] = False
    wanted = gradients(output, inputs, arrays, head * keep)
    arrays[0][missing] = nan
    Keep = te.placeholder(output.shape, "bool")
    masked, compiled = topi.where(Keep, output, 0.0), name in ("dense", "scan")
    got = gradients(masked, [*inputs, Keep], [*arrays, keep], head, compiled)
    for one, other in zip(got, wanted, strict=True):
        assert_allclose(one, other, atol=1e-12)
    assert np.isnan(gradients(masked, [*inputs, Keep], [*arrays, keep | True], head)[1]).any()


def logistic(X):
    return topi.nn.relu(X) - X * 0.25 + topi.log1p(topi.exp(-topi.abs(X)))


def huber(X):
    inner = topi.minimum(topi.abs(X), 1.0)
    return 0.5 * inner * inner + (topi.abs(X) - inner)


def by_hand(X):
    other = topi.full_like(X, 0)
    return topi.maximum(X, other) + topi.log1p(topi.exp(-topi.abs(other - X)))


def folded(X):
    reducer = te.comm_reducer(topi.logaddexp, lambda dtype: te.const(-inf, dtype))
    k = te.reduce_axis((0, 2))
    return te.compute((1,), lambda i: reducer(X[0] * k.astype(X.dtype), k))


# The first three derivatives at zero, or as many as exist.
AT_ZERO = {
    "logistic loss": (logistic, [0.25, 0.25, 0]),
    "logistic loss in one stage": (
        each(lambda x: te.max(x, 0) - x * 0.25 + te.log1p(te.exp(-te.abs(x)))),
        [0.25, 0.25, 0],
    ),
    "with where": (
        lambda X: topi.where(topi.greater_equal(X, 0), X, 0.0) + topi.log1p(topi.exp(-topi.abs(X))),
        [0.5, 0.25, 0],
    ),
    "log sigmoid": (
        lambda X: topi.minimum(X, 0.0) - topi.log1p(topi.exp(-topi.abs(X))),
        [0.5, -0.25, 0],
    ),
    "logaddexp": (lambda X: topi.logaddexp(X, 0.0), [0.5, 0.25, 0]),
    "logaddexp by hand": (by_hand, [0.5, 0.25, 0]),
    "logaddexp as a reducer": (folded, [0.5, 0.25, 0]),
    "two relus": (lambda X: topi.nn.relu(X) - topi.nn.relu(-X), [1, 0, 0]),
    "huber": (huber, [0, 1, 0]),
    "cosine of abs": (lambda X: topi.cos(topi.abs(X)), [0, -1, 0]),
    "signed logarithm": (lambda X: topi.sign(X) * topi.log1p(topi.abs(X)), [1]),
    "copysign": (each(lambda x: te.copysign(te.tanh(te.abs(x)), -x)), [-1, 0, 2]),
    "sign": (topi.sign, [0]),
    "softplus": (topi.nn.softplus, [0.5, 0.25, 0]),
    "softsign": (topi.nn.softsign, [1]),
    "elu": (topi.nn.elu, [1]),
    "expm1": (topi.expm1, [1, 1, 1]),
    "te.expm1": (each(te.expm1), [1, 1, 1]),
    "xlogy": (lambda X: topi.xlogy(X, X + 2.0), [math.log(2), 1, -0.75]),
    "xlog1py": (lambda X: topi.xlog1py(X, X + 1.0), [math.log(2), 1, -0.75]),
    "xlogy of zeros": (lambda X: topi.xlogy(X, X), [0]),
    "xdivy": (lambda X: topi.xdivy(X, X + 2.0), [0.5, -0.5, 0.75]),
    "multiply_no_nan": (lambda X: topi.multiply_no_nan(X + 2.0, X), [2, 2, 0]),
    "divide_no_nan": (lambda X: topi.divide_no_nan(X + 2.0, X), [0]),
    "power": (lambda X: topi.power(X + 2.0, X), [math.log(2), math.log(2) ** 2 + 1]),
    "square as a power": (lambda X: topi.power(X, 2.0), [0, 2, 0]),
    "norm": (topi.norm, [0]),
    "length": (each(lambda x: te.length([x, x])), [0]),
    "angle": (lambda X: topi.atan2(X, X), [0]),
    "floor_mod at a multiple": (lambda X: topi.floor_mod(X - 4.0, 2.0), [1, 0]),
    "squared norm": (lambda X: topi.norm(X) * topi.norm(X), [0]),
    "erfc": (topi.special.erfc, [-2 / math.sqrt(math.pi), 0, 4 / math.sqrt(math.pi)]),
    "i0": (topi.special.i0, [0, 0.5]),
    "j1": (topi.special.j1, [0.5, 0]),
    "spence": (lambda X: topi.special.spence(X + 1.0), [-1, 0.5]),
    "igamma at its start": (lambda X: topi.special.igamma(1.0, X), [1]),
    "igamma at its peak": (
        lambda X: topi.special.igamma(30.0, X + 30.0),
        [30**29 * math.exp(-30) / math.factorial(29)],
    ),
    "betainc at its end": (lambda X: topi.special.betainc(2.0, 1.0, X + 1.0), [2]),
    "betainc at its peak": (
        lambda X: topi.special.betainc(30.0, 30.0, X + 0.5),
        [0.5**58 * math.factorial(59) / math.factorial(29) ** 2],
    ),
}


@pytest.mark.parametrize("name", AT_ZERO)
def test_a_smooth_function_where_its_formula_branches(name):
    function, wanted = AT_ZERO[name]
    got = derivatives(function, [0], orders=[0] * len(wanted), compiled="logistic" in name)
    assert_allclose(np.ravel(got), wanted, atol=1e-9)


def test_a_tie_between_two_elements_of_one_tensor():
    def ranking(X):
        return logistic(te.compute((1,), lambda i: X[i] - X[1 - i]))

    def pairwise(X):
        gaps = te.compute((2, 2), lambda i, j: X[i] - X[j])
        return topi.trilu(logistic(gaps), 1, True)

    for function in (ranking, pairwise):
        assert_allclose(derivatives(function, [3, 3])[0], [0.25, -0.25])


def test_logaddexp_of_infinities():
    (got,) = derivatives(topi.logaddexp, [-inf, inf, -inf, 1], [-inf, 1, 1, -inf])
    assert_allclose(got, [0.5, 1, 0, 1])


def segment_product(X):
    return topi.segment.prod(X, topi.full(X.shape, "int32", 0), 1)


@pytest.mark.parametrize("function", [topi.prod, segment_product])
def test_higher_derivatives_of_a_product_with_zeros(function):
    X = te.placeholder((4,), "float64")
    results = [topi.sum(function(X))]
    for _ in range(3):
        results += te.gradient(results[-1], X)
    kernel = tw.evaluate([X], results[1:])
    for x in np.array([[2, 0, 3, 5], [0, 2, 0, 5], [0, 0, 0, 5], [0, 0, 0, 0]], "float64"):
        for order, got in enumerate(kernel(x), 1):
            wanted = np.zeros([4] * order)
            for chosen in itertools.permutations(range(4), order):
                wanted[chosen] = np.delete(x, chosen).prod()
            assert_allclose(got, wanted, atol=1e-12)


@pytest.mark.parametrize("x", [[2, 0], [2, 0, 3, 5], [0, 2, 0, 5]])
def test_the_hessian_of_a_running_product(x):
    X = te.placeholder((len(x),), "float64")
    (hessian,) = te.gradient(te.gradient(topi.sum(topi.cumprod(X)), X)[0], X)
    wanted = np.zeros((len(x), len(x)))
    for pair in itertools.permutations(range(len(x)), 2):
        wanted[pair] = sum(np.delete(x[: n + 1], pair).prod() for n in range(max(pair), len(x)))
    assert_allclose(tw.evaluate([X], hessian)(np.float64(x)), wanted)


def test_second_derivatives_of_a_recurrent_layer():
    def slope(X, W):
        return te.gradient(topi.sum(recurrence(X, W)), W)[0]

    check_gradient(slope, normal((4, 2, 3), (3, 3)))


COMPLEX = {
    "exp": np.exp,
    "sqrt": lambda z: 0.5 / np.sqrt(z),
    "rsqrt": lambda z: -0.5 / z / np.sqrt(z),
    "log": lambda z: 1 / z,
    "log1p": lambda z: 1 / (1 + z),
    "sin": np.cos,
    "cos": lambda z: -np.sin(z),
    "tan": lambda z: np.cos(z) ** -2,
    "sinh": np.cosh,
    "cosh": np.sinh,
    "tanh": lambda z: np.cosh(z) ** -2,
    "asin": lambda z: 1 / np.sqrt(1 - z * z),
    "acos": lambda z: -1 / np.sqrt(1 - z * z),
    "atan": lambda z: 1 / (1 + z * z),
    "asinh": lambda z: 1 / np.sqrt(1 + z * z),
    "acosh": lambda z: 1 / np.sqrt(z - 1) / np.sqrt(z + 1),
    "atanh": lambda z: 1 / (1 - z * z),
    "power": lambda z: z**z * (np.log(z) + 1),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_a_complex_function_on_the_axes(name):
    z = np.array([2 if name == "acosh" else 0.5, 0.5j, -0.5j, 0.3 - 0.3j])
    X, Y = placeholders([z.real, z.imag])
    arguments = [topi.complex.from_parts(X, Y)] * (2 if name == "power" else 1)
    result, slope = getattr(topi, name)(*arguments), COMPLEX[name](z)
    found = [x for part in (result.real, result.imag) for x in te.gradient(topi.sum(part), [X, Y])]
    got = tw.evaluate([X, Y], found)(z.real.copy(), z.imag.copy())
    assert_allclose(got, [slope.real, -slope.imag, slope.imag, slope.real], atol=1e-12)


def test_stated_derivatives_survive_pickling():
    X = te.placeholder((1,))
    X, Y = pickle.loads(pickle.dumps((X, topi.logaddexp(X, 0.0))))
    assert_allclose(tw.evaluate([X], te.gradient(topi.sum(Y), X))(np.zeros(1, "float32")), [[0.5]])
