"""A reducer is folded in another order only where that gives the same answer."""

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, topi
from tilewright.schedule.reassociation import may_reassociate
from tilewright.te.tir import Select


def reducer(combine, *identity):
    return te.comm_reducer(combine, lambda *dtypes: list(identity))


def pick(wins, x, y):
    return [Select(wins, one, other) for one, other in zip(x, y, strict=True)]


def welford(x, y):
    count, step = x[0] + y[0], y[1] - x[1]
    share = Select(count == 0, 0.0, y[0] / count)
    return count, x[1] + step * share, x[2] + y[2] + step * step * x[0] * share


def log_sum(x, y):
    return Select(x > y, x + te.log1p(te.exp(y - x)), y + te.log1p(te.exp(x - y)))


def by_position(x, y):
    return pick((x[1] > y[1]) | ((x[1] == y[1]) & (x[0] < y[0])), x, y)


# Each with what it folds, as a function of the position and the element.
ALONE, NUMBERED, WHOLE = (lambda k, a: a), (lambda k, a: (k, a)), (lambda k, a: a.astype("int32"))
FIRST_LARGEST = reducer(lambda x, y: Select(te.abs(y) > te.abs(x), y, x), 0.0), ALONE
LAST_NONZERO = reducer(lambda x, y: Select(y == 0, x, y), 0.0), ALONE
DECAY = reducer(lambda x, y: x * 0.5 + y, 0.0), ALONE
FIRST_ARGMAX = reducer(lambda x, y: pick(x[1] >= y[1], x, y), -1, -np.inf), NUMBERED
ARGMAX = reducer(by_position, -1, -np.inf), NUMBERED
WELFORD = reducer(welford, 0.0, 0.0, 0.0), lambda k, a: (1.0, a, 0.0)
IN_ORDER = {
    "first of greatest magnitude": FIRST_LARGEST,
    "last that is not zero": LAST_NONZERO,
    "decay": DECAY,
    "first argmax": FIRST_ARGMAX,
    "argmax that forgets at a NaN": ARGMAX,
    "halfway": (reducer(lambda x, y: (x + y) / 2, 0.0), ALONE),
    "clamped sum": (reducer(lambda x, y: te.min(x + y, 20.0), 0.0), ALONE),
    "sum clamped far out": (reducer(lambda x, y: te.min(x + y, 65504.0), 0.0), ALONE),
    "saturating sum": (reducer(lambda x, y: te.max(te.min(x + y, 32767), -32768), 0), WHOLE),
    "sum that restarts": (reducer(lambda x, y: Select((x + y) >> 12 > 0, 0, x + y), 0), WHOLE),
    "sum of squares": (reducer(lambda x, y: x + y * y, 0.0), ALONE),
    "sum from one": (reducer(lambda x, y: x + y, 1.0), ALONE),
    "first past a far limit": (reducer(lambda x, y: Select(x > 1e6, x, x + y), 0.0), ALONE),
}
ANY_ORDER = {
    "max by a choice": (reducer(lambda x, y: Select(y > x, y, x), -np.inf), ALONE),
    "norm": (reducer(lambda x, y: te.sqrt(x * x + y * y), 0.0), ALONE),
    "union of chances": (reducer(lambda x, y: x + y - x * y, 0.0), ALONE),
    "logarithm of a sum": (reducer(log_sum, -1e30), ALONE),
    "integer argmax": (reducer(by_position, -1, -(2**31)), lambda k, a: (k, a.astype("int32"))),
}


def rows(kind, length=96):
    fold, terms = kind
    A, k = te.placeholder((6, length)), te.reduce_axis((0, length))
    results = te.compute((6,), lambda i: fold(terms(k, A[i, k]), axis=k))
    return A, results[0] if isinstance(results, tuple | list) else results


def data(*shape):
    return np.random.default_rng(1).integers(-3, 4, shape).astype("float32")


@pytest.mark.parametrize("name", [*IN_ORDER, *ANY_ORDER])
def test_only_a_reducer_that_is_shown_to_commute_may_be_reordered(name):
    _, B = rows((IN_ORDER | ANY_ORDER)[name])
    assert may_reassociate(B.op.definition) == (name in ANY_ORDER)


def reductions_in(tensor):
    found = [tensor.op] if getattr(tensor.op, "reduction", None) is not None else []
    return found + [op for each in tensor.op.input_tensors for op in reductions_in(each)]


def test_the_operators_own_reducers_may_be_reordered():
    X, Z = te.placeholder((1, 2, 2048, 8)), te.placeholder((64,), "complex64")
    results = [topi.argmax(X, 2), topi.argmin(X, 2, select_last_index=True), topi.prod(Z).real]
    results += [topi.nn.attention(X, X, X), *te.gradient(topi.max(X, (1, 2)), [X])]
    for result in results:
        assert all(may_reassociate(op.definition) for op in reductions_in(result))


def matrix_product(fold, A, init):
    k = te.reduce_axis((0, 48))
    return te.compute((48, 48), lambda i, j: fold(A[i, k] * A[k, j], axis=k, init=init(i, j)))


def columns(fold, A, init):
    k = te.reduce_axis((0, 48))
    return te.compute((48,), lambda j: fold(A[k, j], axis=k, init=init(0, j)))


def axes_against_memory(fold, A, init):
    j, k = te.reduce_axis((0, 48)), te.reduce_axis((0, 40))
    return te.compute((), lambda: fold(A[k, j], axis=[j, k], init=init(0, 0)))


def window(fold, A, init):
    y, x = te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    return te.compute((46, 46), lambda i, j: fold(A[i + x, j + y], axis=[y, x], init=init(i, j)))


def convolution(fold, A, init):
    c, x = te.reduce_axis((0, 40)), te.reduce_axis((0, 3))

    def term(f, j):
        return fold(A[c, j + x] * A[f, 3 * (c // 3) + x], axis=[x, c], init=init(f, j))

    return topi.nn.relu(te.compute((48, 46), term))


@pytest.mark.parametrize("target", ["llvm", "cuda"])
@pytest.mark.parametrize("has_init", [False, True])
@pytest.mark.parametrize(
    "shape", [matrix_product, columns, axes_against_memory, window, convolution]
)
def test_the_automatic_schedule_keeps_the_order(shape, has_init, target, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    fold = reducer(lambda x, y: (x * 3 + y) % 1009, 0)
    A, a = te.placeholder((48, 48), "int32"), data(48, 48).astype("int32")
    B = shape(fold, A, lambda i, j: A[i, j] if has_init else None)
    np.testing.assert_array_equal(tw.compile([A], B, target=target)(a), tw.evaluate([A], B)(a))


def vectorize(schedule, B):
    schedule[B].vectorize(schedule[B].split(B.op.reduce_axis[0], 8)[1])


def reorder(schedule, B):
    schedule[B].reorder(*schedule[B].split(B.op.reduce_axis[0], 8)[::-1])


def fuse_backwards(schedule, B):
    outer, inner = schedule[B].split(B.op.reduce_axis[0], 8)
    schedule[B].reorder(inner, outer)
    schedule[B].fuse(inner, outer)


def factor_inner(schedule, B):
    schedule.rfactor(B, schedule[B].split(B.op.reduce_axis[0], 8)[1])


def factor_outer(schedule, B):
    schedule.rfactor(B, schedule[B].split(B.op.reduce_axis[0], 8)[0])


def tile_inside(schedule, B):
    schedule.cache_write(B, "local", at=schedule[B].split(B.op.reduce_axis[0], 8)[0])


def keep_order(schedule, B):
    outer, inner = schedule[B].split(B.op.reduce_axis[0], 7)
    schedule[B].reorder(outer, B.op.axis[0], inner)
    schedule[B].unroll(inner)


REGROUPING = [factor_outer, tile_inside]
STEPS = [vectorize, reorder, fuse_backwards, factor_inner, *REGROUPING, keep_order]


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("kind", "allowed"),
    [
        (DECAY, [keep_order]),
        (FIRST_LARGEST, [keep_order, *REGROUPING]),
        (LAST_NONZERO, [keep_order, *REGROUPING]),
        (ARGMAX, STEPS),
        (WELFORD, STEPS),
    ],
)
def test_a_schedule_is_refused_or_keeps_the_answer(kind, allowed, step):
    A, B = rows(kind)
    outputs = [B.op.output(n) for n in range(B.op.num_outputs)]

    def build():
        schedule = te.create_schedule(B.op)
        step(schedule, B)
        return tw.compile([A], outputs, schedule=schedule)

    if step in allowed:
        a = data(6, 96)
        np.testing.assert_allclose(build()(a), tw.evaluate([A], outputs)(a), 1e-5, 1e-5)
    else:
        with pytest.raises(tw.ScheduleError, match=r"depends on the (order|grouping)"):
            build()


def test_tvm_s_argmax_may_be_factored_but_not_vectorized():
    A, B = rows(FIRST_ARGMAX)
    a = np.random.default_rng(0).permutation(6 * 96).reshape(6, 96).astype("float32")
    schedule = te.create_schedule(B.op)
    factor_inner(schedule, B)
    np.testing.assert_array_equal(tw.compile([A], B, schedule=schedule)(a), a.argmax(1))
    schedule = te.create_schedule(B.op)
    vectorize(schedule, B)
    with pytest.raises(tw.ScheduleError, match="depends on the order"):
        tw.compile([A], B, schedule=schedule)
