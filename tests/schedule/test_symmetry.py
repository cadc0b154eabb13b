"""Which reductions are symmetric, which of those are mirrored, and that no value changes."""

import numpy as np
import pytest

import tilewright as tw
from support.evaluation import ints, like
from tilewright import te, topi

X = np.random.default_rng(0).standard_normal((9, 5)).astype("float32")


def pairs(term, x, **options):
    k = te.reduce_axis((0, x.shape[1]), "k")

    def element(i, j):
        extra = {name: option(i, j, k) for name, option in options.items()}
        return te.sum(term(x[i, k], x[j, k]), axis=k, **extra)

    return te.compute((x.shape[0],) * 2, element, "pairs")


def results(s, x, out, array):
    tw.build(s, [x, out])(array, result := np.empty([*map(int, out.shape)], str(out.dtype)))
    return result


def differences(x):
    return topi.expand_dims(x, 1) - topi.expand_dims(x, 0)


@pytest.mark.parametrize(
    "define",
    [
        lambda x: pairs(lambda a, b: a * b, x),
        lambda x: pairs(lambda a, b: te.abs(a - b) / (te.abs(a) + te.abs(b)), x),
        lambda x: pairs(lambda a, b: ((a - b) / 3) * ((a - b) / 3), x),
        lambda x: pairs(lambda a, b: (a - b) ** 2, x, where=lambda i, j, k: k <= i + j),
        lambda x: topi.matmul(y := x + 1, topi.transpose(y)),
        lambda x: topi.max(topi.abs(differences(x)), 2),
    ],
)
def test_a_mirrored_reduction_keeps_every_bit(define):
    out = define(x := like(X))
    s = te.create_schedule(out.op)
    whole = results(s, x, out, X)
    s.mirror(out)
    np.testing.assert_array_equal(results(s.normalize(), x, out, X), whole)


@pytest.mark.parametrize(
    ("dtype", "term", "options"),
    [
        ("float32", lambda a, b: a - b, {}),
        ("float32", lambda a, b: 3 * a * b, {}),
        ("float32", lambda a, b: te.abs(a - b + 1), {}),
        ("float32", lambda a, b: te.abs(te.exp(a - b)), {}),
        ("uint8", lambda a, b: te.abs(a - b), {}),
        ("uint8", lambda a, b: te.abs((a - b).astype("int32")), {}),
        ("int32", lambda a, b: a * b, {"where": lambda i, j, k: k < i}),
        ("int32", lambda a, b: a * b, {"init": lambda i, j, k: i}),
    ],
)
def test_what_is_not_exactly_symmetric_is_refused(dtype, term, options):
    out = pairs(term, te.placeholder((9, 5), dtype), **options)
    with pytest.raises(tw.ScheduleError, match="not proved to be symmetric"):
        te.create_schedule(out.op).mirror(out)


def is_mirrored(out):
    return any(step[0] == "mirror" for step in tw.auto_schedule(out).trace())


def test_only_a_deep_and_whole_product_is_mirrored_automatically():
    array = ints(2, 131, 260).astype("float64")
    x, k = like(array), te.reduce_axis((0, 260))
    gram = te.compute((2, 131, 131), lambda b, i, j: te.sum(x[b, i, k] * x[b, j, k], axis=k))
    assert is_mirrored(gram)
    np.testing.assert_array_equal(tw.compile([x], gram)(array), array @ array.swapaxes(1, 2))
    upper = te.compute(gram.shape, lambda b, i, j: te.if_then_else(j > i, gram[b, i, j], 0.0))
    assert not is_mirrored(upper)
    assert not is_mirrored(pairs(lambda a, b: a * b, te.placeholder((500, 16))))
