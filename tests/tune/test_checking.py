"""The check must pass every legal schedule and catch small faults, on inputs that are valid."""

import itertools

import numpy as np
import pytest

from tilewright import te, topi
from tilewright.tune.checking import make_case, reference, widened
from tilewright.tune.counting import count_work
from tilewright.tune.loading import load_workload
from tilewright.tune.problem import make_problem


def cases(inputs, outputs, **options):
    problem = make_problem(inputs, outputs, **options)
    case = make_case(problem, reference(problem))
    return case, widened(case, reference(problem))


@pytest.mark.parametrize(
    "dtype, depth", [("float32", 3), ("float32", 20000), ("float64", 500), ("float16", 24)]
)
def test_any_order_of_a_sum_passes_and_a_lost_term_does_not(dtype, depth):
    a, b, k = (
        te.placeholder((9, depth), dtype),
        te.placeholder((depth, 8), dtype),
        te.reduce_axis((0, depth)),
    )
    for case in cases([a, b], te.compute((9, 8), lambda i, j: te.sum(a[i, k] * b[k, j], k))):
        left, right = case.inputs
        terms = left[:, None, :] * right.T
        exact = (left.astype(np.longdouble) @ right).astype(dtype)
        for result in (exact, terms.sum(2), terms[..., ::-1].cumsum(2)[..., -1]):
            assert case.mismatch([result]) is None
        assert "should be" in case.mismatch([terms[..., 1:].sum(2)])
        assert case.mismatch([case.outputs[0].blank()])


def test_a_long_sum_of_one_sign_may_be_more_exact_than_the_reference():
    a, k = te.placeholder((1 << 21,)), te.reduce_axis((0, 1 << 21))
    case, _ = cases([a], te.compute((), lambda: te.sum(a[k] * a[k] + 0.1, k)))
    exact = np.sum(case.inputs[0].astype("float64") ** 2 + 0.1)
    assert case.mismatch([np.array(exact, "float32")]) is None


def test_cancellation_is_excused_only_after_widening():
    a, b = te.placeholder((512,)), te.placeholder((512,))
    tight, wide = cases([a, b], te.compute((512,), lambda i: a[i] * b[i] - b[i] * a[i]))
    left, right = tight.inputs
    fused = (left.astype("float64") * right - left * right).astype("float32")
    assert tight.mismatch([fused])
    assert wide.mismatch([fused]) is None
    assert wide.mismatch([fused + np.float32(1e-3)])


def test_a_jump_excuses_only_the_elements_beside_it():
    a = te.placeholder((3,))
    problem = make_problem([a], te.compute((3,), lambda i: te.floor(a[i] * 3.0).astype("int32")))
    case = make_case(problem, reference(problem), [np.array([1, 0.5, 2.5], "float32")])
    wide = widened(case, reference(problem))
    assert wide.mismatch([np.array([2, 1, 7], "int32")]) is None
    assert "[1] is 2" in wide.mismatch([np.array([3, 2, 7], "int32")])


def test_a_float_sum_of_bytes_may_round_to_the_next_integer():
    a = te.placeholder((5, 200), "uint8")
    tight, wide = cases([a], [topi.cast(topi.sum(a * 0.1, 1), "int32"), topi.sum(a * 2, 1)])
    rounded, whole = (each.value for each in tight.outputs)
    assert tight.mismatch([rounded + 1, whole]) and not wide.mismatch([rounded + 1, whole])
    assert wide.mismatch([rounded + 2, whole]) and wide.mismatch([rounded, whole + 1])


def test_large_integers_and_special_values_are_compared_exactly():
    a, x = te.placeholder((4,), "int64"), te.placeholder((4,))
    outputs = [a + te.const(1 << 62, "int64"), te.compute((4,), lambda i: x[i] / 0.0)]
    for case in cases([a, x], outputs):
        whole, infinite = (each.value for each in case.outputs)
        assert case.mismatch([whole.copy(), infinite.copy()]) is None
        assert case.mismatch([whole + 1, infinite])
        assert case.mismatch([whole, -infinite])
        assert case.mismatch([whole, np.ones_like(infinite)])


def test_inputs_suit_logarithms_gathers_and_sparse_rows():
    x = te.placeholder((50,))
    assert np.isfinite(cases([x], topi.log(x))[0].outputs[0].value).all()
    index = te.placeholder((400,), "int32")
    case, _ = cases([x, index], te.compute((400,), lambda i: x[index[i]]))
    assert set(case.inputs[1]) == set(range(50))
    case, _ = cases([x, index], te.compute((400,), lambda i: x[2 * index[i] + 1]))
    assert case.inputs[1].max() == 24
    offsets = te.placeholder((11,), "int32")

    def row(i):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(x[index[k]], k)

    values, columns, starts = (case := cases([x, index, offsets], te.compute((10,), row))[0]).inputs
    assert (np.diff(starts) >= 0).all() and starts[-1] > 200
    sums = [values[columns[a:b]].sum() for a, b in itertools.pairwise(starts)]
    assert case.mismatch([np.array(sums)]) is None


def test_work_is_counted_exactly():
    work = count_work(load_workload("matmul", ["3", "5", "7"]))
    assert (work.operations, work.bytes, work.operations_formula) == (210, 4 * (21 + 35 + 15), None)
    assert count_work(load_workload("transpose", ["3", "5"])).operations == 0


def test_symbolic_and_triangular_work_has_a_closed_form():
    n = te.var("n")
    a = te.placeholder((n, n), "float64")

    def row(i):
        k = te.reduce_axis((0, i + 1))
        return te.sum(a[i, k] * a[k, i], k)

    work = count_work(make_problem([a], te.compute((n,), row), sizes={n: 10}))
    assert (work.operations, work.bytes) == (110, 880)
    assert (work.operations_formula, work.bytes_formula) == ("n*(n + 1)", "8*n*(n + 1)")
