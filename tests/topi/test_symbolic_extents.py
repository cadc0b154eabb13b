"""Symbolic extents follow the rules of fixed ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from support.adapter_cases import cases_in
from support.convolution_cases import CONVOLUTIONS
from support.fixed_point_cases import FIXED_POINT_LAYERS
from support.layer_cases import LAYERS
from support.mismatches import disagreements
from support.network_cases import NETWORKS
from support.tensor_case import Draw
from support.tensor_operator_cases import CASES
from support.vision_cases import VISION
from tilewright import te, topi
from tilewright.compat import popops, tf, tosa

SAMPLE = ["add", "concatenate", "einsum", "matmul", "gather", "dense", "layer_norm", "BiasAdd"]
# Without axes these take their rank from the extents, so they keep every symbolic one.
RANK_FROM_EXTENTS = ("squeeze", "Squeeze")


def sampled(cases):
    marks = {True: (), False: pytest.mark.sweep}
    kept = [x for x in cases if x.name not in RANK_FROM_EXTENTS]
    return [pytest.param(x, id=x.name, marks=marks[x.name in SAMPLE]) for x in kept]


@pytest.mark.parametrize("case", sampled(CASES))
def test_tensor_operators(case):
    arrays = [np.asarray(each) for each in case.inputs(Draw(case.dtypes[0], 3, 4, 5))]
    assert not disagreements(case.ours, arrays)


@pytest.mark.parametrize(
    "case", sampled([*CONVOLUTIONS, *NETWORKS, *VISION, *LAYERS, *FIXED_POINT_LAYERS])
)
def test_layers(case):
    def drawn(shape):
        values = np.random.default_rng(0).integers(-12, 13, [2 if x == "n" else x for x in shape])
        return (values / 8).astype("float32")

    arrays = [drawn(each) if isinstance(each, tuple) else each for each in case.inputs]
    assert not disagreements(case.call, arrays)


def check_adapter(function, case):
    arguments = case.draw(case.dtypes[0])
    for role, (source, measure) in function.sized.items():
        arguments.setdefault(role, measure(arguments[source]))
    groups = {x: arguments[x] for x in sorted(function.operands) if x in arguments}
    groups = {x: y if isinstance(y, list) else [y] for x, y in groups.items()}
    groups = {x: y for x, y in groups.items() if all(isinstance(z, np.ndarray) for z in y)}

    def define(*tensors):
        given, remaining = dict(arguments), iter(tensors)
        for role, group in groups.items():
            own = [next(remaining) for _ in group]
            given[role] = own if isinstance(arguments[role], list) else own[0]
        return function(**given)

    assert not disagreements(define, [each for group in groups.values() for each in group])


def first_cases(package):
    cases = [case for family in cases_in(package).values() for case in family]
    return sampled({case.op: case for case in reversed(cases)}.values())


@pytest.mark.parametrize("case", first_cases("support.tf_cases"))
def test_tensorflow(case):
    check_adapter(getattr(tf, case.op), case)


@pytest.mark.parametrize("case", first_cases("support.tosa_cases"))
def test_tosa(case):
    check_adapter(getattr(tosa, case.op), case)


def matrices():
    return [te.placeholder((te.var(rows), te.var(columns))) for rows, columns in ("ab", "cd")]


def slope(x, y):
    return te.gradient(topi.sum(x + y), [x])[0]


@pytest.mark.parametrize(
    "ours, reference",
    [
        (topi.nn.matmul, np.matmul),
        (lambda x, y: topi.einsum("ij,jk->ik", x, y), np.matmul),
        (lambda x, y: topi.nn.relu(x + y) * 2, lambda x, y: 2 * (x + y)),
        (lambda x, y: popops.map(te.max, x, y), np.maximum),
        (slope, lambda x, y: np.ones_like(x)),
        (lambda x, y: te.gradient(x * x, [x], y)[0], lambda x, y: 2 * x * y),
    ],
    ids=["matmul", "einsum", "inlined", "map", "gradient", "head"],
)
def test_a_kernel_compares_the_extents(ours, reference):
    inputs, x = matrices(), np.arange(16, dtype="float32").reshape(4, 4)
    kernel = tw.compile(inputs, ours(*inputs))
    assert_array_equal(kernel(x[:3, :3], x[1:, 1:]), reference(x[:3, :3], x[1:, 1:]))
    for first, second in [(x[:3, :3], x), (x, x[:3, :3]), (x[:1, :1], x)]:
        with pytest.raises(tw.ArgumentError, match="; here "):
            kernel(first, second)


def test_a_schedule_by_hand_keeps_the_rule():
    A, B = te.placeholder((te.var("n"),)), te.placeholder((te.var("m"),))
    total = A + B
    C = total * 2
    schedule = te.create_schedule(C.op)
    schedule[total].compute_inline()
    module, x = tw.build(schedule, [A, B, C]), np.ones(5, "float32")
    with pytest.raises(tw.ArgumentError, match="do not broadcast"):
        module(x[:4], x, x[:4].copy())


def test_the_cache_tells_a_checked_sum_from_a_plain_one():
    A, B = te.placeholder((te.var("n"),)), te.placeholder((te.var("m"),))
    checked, x = topi.add(A, B), np.ones(5, "float32")
    plain = te.compute(A.shape, lambda ax0: A[ax0] + B[ax0], checked.name, checked.op.tag)
    assert_array_equal(tw.compile([A, B], plain)(x[:4], x), 2 * x[:4])
    with pytest.raises(tw.ArgumentError):
        tw.compile([A, B], checked)(x[:4], x)


def test_counts_do_not_wrap():
    n, m = te.var("n"), te.var("m")
    A, B, x = te.placeholder((n,)), te.placeholder((m,)), np.ones(50_000, "float32")
    pairs = topi.expand_dims(A, 1) * B
    assert tw.compile([A, B], topi.ndarray_size(pairs, "int64"))(x, x) == 50_000**2
    last = topi.adv_index(topi.reshape(pairs, [-1]), [topi.full((1,), "int32", -1)])
    assert tw.compile([A, B], last)(x, x.cumsum()) == 50_000
    for result in (topi.ndarray_size(pairs), topi.argmax(pairs)):
        with pytest.raises(tw.ArgumentError, match="int32 counts only to"):
            tw.compile([A, B], result)(x, x)
    share = tw.compile([A, B], te.compute((n,), lambda i: A[i] / (n * m)))
    assert_allclose(share(x[:4], x[:5]), 1 / 20)
    with pytest.raises(tw.ArgumentError, match='dtype="int64"'):
        share(x, x)


def test_the_terms_of_a_long_sum_are_not_stored():
    A = te.placeholder((te.var("n"), te.var("m")))
    terms = topi.exp(A)
    kernel = tw.compile([A], topi.sum(terms, 1))
    assert ".compute_inline()" in kernel.schedule.to_python()
    assert_allclose(kernel(np.ones((3, 5000), "float32")), 5000 * np.e, 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_tile_takes_no_room_for_rows_that_are_absent(axis):
    A = te.placeholder((te.var("n"), te.var("m")))
    powers = topi.exp(A)
    kernel = tw.compile([A], topi.max(powers, axis) + topi.min(powers, axis))
    for shape in [(1, 20_000_000), (3, 5), (4099, 7)]:
        x = np.random.default_rng(0).random(shape if axis else shape[::-1], "float32")
        assert_allclose(kernel(x), np.exp(x.max(axis)) + np.exp(x.min(axis)), 1e-6)
