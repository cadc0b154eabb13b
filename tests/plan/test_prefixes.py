"""Prefixes, in each of their spellings, are carried along their axis and give NumPy's answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from support.gpus import compile_for, some_gpu
from tilewright import te, topi
from tilewright.plan.planner import plan_computation

AFFINE = te.comm_reducer(
    lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]),
    lambda a, b: (te.const(1, a), te.const(0, b)),
    "affine",
)
DOUBLING = te.comm_reducer(lambda x, y: x * 2 + y, lambda dtype: te.const(0, dtype), "doubling")
PEAK = te.comm_reducer(lambda x, y: te.max(x, te.abs(y)), lambda dtype: te.const(0, dtype), "peak")


def integers(*shape, dtype="int32"):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def like(x, symbolic=False):
    shape = [te.var(f"n{place}") for place in range(x.ndim)] if symbolic else x.shape
    return te.placeholder(shape, str(x.dtype), "X")


def over(X, bounds, term=None, reducer=te.sum, where=None, extra=0, init=None):
    """Element i folds `term(i, k)` for k in range(*bounds(i, n))."""

    def element(i):
        k = te.reduce_axis(bounds(i, X.shape[0]), "k")
        options = {"where": where and where(i, k), "init": init and init(i)}
        return reducer(term(i, k) if term else X[k], axis=k, **options)

    return te.compute((X.shape[0] + extra,), element, "P")


def recurrence(X, step, axis=0, reverse=False):
    S, by = te.placeholder(X.shape, X.dtype), 1 if reverse else -1

    def at(i, row):
        return (*i[:axis], row, *i[axis + 1 :])

    first = te.compute(at(X.shape, 1), lambda *i: X(*at(i, X.shape[axis] - 1 if reverse else 0)))
    update = te.compute(X.shape, lambda *i: step(S(*at(i, i[axis] + by)), X(*i)))
    return te.scan(first, update, S, axis=axis, reverse=reverse)


def backward(X, axis=0, exclusive=False):
    return topi.flip(topi.cumsum(topi.flip(X, axis), axis, None, exclusive), axis)


def folded(x, step, start):
    results = []
    with np.errstate(over="ignore"):
        for value in x:
            results.append(start := step(start, value))
    return np.array(results, x.dtype)


def suffix(x):
    return x[::-1].cumsum(0)[::-1]


def planned(inputs, result, threads=1, target=None):
    schedule = plan_computation(result, target, (), threads).schedule
    carries = any(stage.loops.carries for stage in schedule.stages)
    return tw.compile(inputs, result, target, schedule=schedule), carries


def up_to(i, n):
    return 0, i + 1


def whole(i, n):
    return 0, n


SPELLINGS = {
    "range": (lambda X: over(X, up_to), np.cumsum),
    "exclusive": (lambda X: over(X, lambda i, n: (0, i), extra=1), lambda x: np.r_[0, x.cumsum()]),
    "led": (lambda X: over(X, lambda i, n: (0, i + 4), extra=-3), lambda x: x.cumsum()[3:]),
    "suffix": (lambda X: over(X, lambda i, n: (i, n)), suffix),
    "where": (
        lambda X: over(X, whole, where=lambda i, k: te.all(k <= i, X[k] > 0)),
        lambda x: x.clip(0).cumsum(),
    ),
    "term": (
        lambda X: over(X, whole, lambda i, k: te.if_then_else(k > i, X[k], 0)),
        lambda x: suffix(x) - x,
    ),
    "init": (lambda X: over(X, up_to, init=lambda i: X[i]), lambda x: x.cumsum() + x),
    "prepared": (lambda X: over(X, up_to, reducer=PEAK), lambda x: np.maximum.accumulate(abs(x))),
    "in order": (
        lambda X: over(X, up_to, reducer=DOUBLING),
        lambda x: folded(x, lambda s, v: s * np.int32(2) + v, np.int32(0)),
    ),
    "linear": (
        lambda X: over(X, up_to, lambda i, k: (X[k], X[k] + 1), AFFINE)[1],
        lambda x: folded(x, lambda s, v: s * v + v + np.int32(1), np.int32(0)),
    ),
    "scan": (lambda X: recurrence(X, lambda s, x: 2 * x + s - x), np.cumsum),
    "scan back": (
        lambda X: recurrence(X, lambda s, x: s ^ x, reverse=True),
        lambda x: np.bitwise_xor.accumulate(x[::-1])[::-1],
    ),
    "cumsum": (lambda X: backward(X, exclusive=True) * 2, lambda x: (suffix(x) - x) * 2),
    "in a loop": (
        lambda X: te.iterate(lambda t, s: topi.cumsum(s), X, 2),
        lambda x: x.cumsum().cumsum(),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_carried(name):
    define, reference = SPELLINGS[name]
    X = like(integers(1), symbolic=True)
    kernel, carries = planned([X], define(X))
    assert carries
    for length in (4, 16, 17, 203):
        assert_array_equal(kernel(x := integers(length)), reference(x))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_rows_and_columns(axis):
    X = like(x := integers(13, 21, 3))
    results = [backward(X, axis), recurrence(X, te.max, axis)]
    sums, peaks = planned([X], results)[0](x)
    assert_array_equal(sums, np.flip(np.flip(x, axis).cumsum(axis), axis))
    assert_array_equal(peaks, np.maximum.accumulate(x, axis))


def test_a_sum_over_a_growing_box_is_two_prefixes():
    X = like(x := integers(600, 700))

    def element(i, j):
        k, m = te.reduce_axis((0, i + 1)), te.reduce_axis((j, 700))
        return te.sum(X[k, m], axis=[k, m])

    assert_array_equal(planned([X], te.compute(X.shape, element))[0](x), suffix(x.cumsum(0).T).T)


def test_a_prefix_in_the_step_of_a_scan():
    X = like(x := integers(5, 40))
    S, want = te.placeholder(X.shape, "int32"), x.copy()

    def least(t, j):
        k = te.reduce_axis((0, j + 1))
        return te.min(S[t - 1, k] - k, axis=k)

    M = te.compute(X.shape, least)
    step = te.compute(X.shape, lambda t, j: te.if_then_else(j > 0, M[t, j - 1], 0) + X[t, j])
    kernel, carries = planned([X], te.scan(te.compute((1, 40), lambda t, j: X[t, j]), step, S))
    for t in range(1, 5):
        want[t, 1:] += np.minimum.accumulate(want[t - 1] - np.arange(40))[:-1]
    assert carries
    assert_array_equal(kernel(x), want)


def test_a_scan_of_floats_keeps_its_bits():
    X = like(x := np.random.default_rng(0).standard_normal(500).astype("float32"))
    kernel, carries = planned([X], recurrence(X, lambda s, x: s + x))
    assert not carries
    assert_array_equal(kernel(x), x.cumsum())
    assert_array_equal(topi.scanop(x, te.add, 0, "in_order"), x.cumsum())


def test_blocks_give_one_answer_on_any_threads_and_never_fall():
    generator, before = np.random.default_rng(0), tw.get_num_threads()
    x = generator.random(400_001) * (generator.random(400_001) < 0.01)
    X = like(x)
    kernel, _ = planned([X], topi.cumsum(X), threads=3)
    assert "parallel" in kernel.schedule.to_python()
    try:
        results = [(tw.set_num_threads(count), kernel(x))[1] for count in (1, 2)]
    finally:
        tw.set_num_threads(before)
    assert_array_equal(*results)
    assert_allclose(results[0], x.cumsum(), 1e-13)
    assert_array_equal(np.diff(results[0]) == 0, x[1:] == 0)


@pytest.mark.parametrize("name", ["cumsum", "linear", "suffix"])
def test_rounds_of_blocks(name):
    define, reference = SPELLINGS[name]
    X = like(integers(1), symbolic=True)
    P = define(X)
    s = te.create_schedule(P.op)
    scans = [stage.op.output(0) for stage in s.stages if isinstance(stage.op, te.ScanOp)]
    s.carry(carried := [*scans, P][0])
    blocks, inner = s[carried].split(s[carried].op.axis[0], 24)
    s[carried].parallel(s[carried].split(blocks, 3)[1])
    s[carried].vectorize(inner)
    kernel = tw.compile([X], P, schedule=s)
    for length in (0, 100, 216, 217, 500):
        assert_array_equal(kernel(x := integers(length)), reference(x))


def test_special_floats():
    x = np.float32([-0.0] * 20 + [1, np.inf, 2, np.nan] + [3] * 20)
    assert topi.cumsum(x)[:23].tobytes() == x.cumsum()[:23].tobytes()
    assert_array_equal(topi.cummax(x), np.maximum.accumulate(x))
    y = np.float32([-np.inf] * 3 + [*np.linspace(-200, 200, 40)])
    assert_allclose(topi.logcumsumexp(y), np.logaddexp.accumulate(y), 1e-6, 1e-5)


@pytest.mark.parametrize("kind", ["cuda", "vulkan"])
@pytest.mark.parametrize("name", ["cumsum", "linear", "where"])
def test_on_a_gpu_a_long_prefix_runs_in_blocks(name, kind):
    define, reference = SPELLINGS[name]
    X = like(x := integers(301))
    with some_gpu(kind):
        kernel = compile_for(kind, [X], define(X))
        assert "block=" in kernel.schedule.to_python()
        assert_array_equal(kernel(x), reference(x))


def test_refusals():
    X, F = like(integers(40)), like(integers(40, dtype="float32"))
    for result, reason in [
        (over(X, lambda i, n: (te.max(i - 3, 0), i + 1)), "one more"),
        (over(X, up_to, lambda i, k: X[i - k]), "one more"),
        (over(X, lambda i, n: (i, n), reducer=DOUBLING), "depends on the grouping"),
        (recurrence(F, lambda s, x: s + x), "exact operator"),
    ]:
        with pytest.raises(tw.ScheduleError, match=reason):
            te.create_schedule(result.op).carry(result)
    for reducer, primitive, reason in [
        (DOUBLING, lambda stage, i, k: stage.vectorize(i), "depends on the grouping"),
        (te.sum, lambda stage, i, k: stage.reorder(k, i), "starts outside"),
    ]:
        P = over(X, up_to, reducer=reducer)
        s = te.create_schedule(P.op)
        primitive(s[s.carry(P)], *s[P].leaf_iter_vars)
        with pytest.raises(tw.ScheduleError, match=reason):
            tw.build(s, [X, P])
