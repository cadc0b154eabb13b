"""Which rows of a scan are stored, and which part of it an attached scan computes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.evaluation import ints
from support.schedules import RunningSum, refused, run, scratch
from tilewright import te
from tilewright.ir.interpreter import interpret
from tilewright.schedule.scans import independent_dimensions, live_rows
from tilewright.schedule.skewing import skew_slope


class Recurrence:
    """The scan R of 9 rows, and L, which adds its `last` rows. `rule(at, t, i, j)` is the step."""

    def __init__(self, rule, lag=1, last=1, rows=9):
        x = self.x = ints(lag, 5, 7)
        X = self.X = te.placeholder(x.shape, "int32", "X")
        S = self.S = te.placeholder((rows, 5, 7), "int32", "S")
        self.first = te.compute(x.shape, lambda t, i, j: X[t, i, j], "first")
        self.U = te.compute(S.shape, lambda t, i, j: rule(S, t, i, j), "U")
        R = self.R = te.scan(self.first, self.U, S, name="R")
        self.L = te.compute(
            (5, 7), lambda i, j: sum(R[rows - 1 - n, i, j] for n in range(last)), "L"
        )
        self.s, self.arguments = te.create_schedule(self.L.op), [X, self.L]
        history = np.concatenate([x, np.zeros((9 - lag, 5, 7), "int32")])
        for t, i, j in np.ndindex(9 - lag, 5, 7):
            history[t + lag, i, j] = rule(lambda *index: history[index], t + lag, i, j)
        self.want = history[-last:].sum(axis=0)

    def check(self):
        assert_array_equal(run(self.s, self.arguments, self.x), self.want)
        return scratch(self.s, self.arguments)["R"]


def pointwise(at, t, i, j):
    return at(t - 1, i, j) * 2 + j


def along_rows(at, t, i, j):
    return at(t - 1, i, j) - at(t - 1, (i + 1) % 5, j)


@pytest.mark.parametrize(
    ("rule", "lag", "last", "rows", "independent"),
    [
        (pointwise, 1, 1, 1, [1, 2]),
        (pointwise, 1, 3, 3, [1, 2]),
        (pointwise, 2, 1, 2, [1, 2]),
        (pointwise, 1, 9, None, [1, 2]),
        (along_rows, 1, 1, 2, [2]),
        (lambda at, t, i, j: at(t - 1, i, 6 - j) + at(t - 2, i, j), 2, 1, 3, [1]),
        (lambda at, t, i, j: at(t - 1, i, j) + at(0, i, j), 1, 1, None, [1, 2]),
        (lambda at, t, i, j: at(t - 1, j % 5, i) + 1, 1, 1, 2, []),
    ],
)
def test_only_live_rows_and_the_needed_box_are_stored(rule, lag, last, rows, independent):
    case = Recurrence(rule, lag, last)
    assert live_rows(case.s, case.R.op) == rows
    assert independent_dimensions(case.R.op) == independent
    assert case.check() == [rows or 9, 5, 7]
    _, column, *_ = case.s[case.L].tile(*case.L.op.axis, 2, 4)
    case.s[case.R].compute_at(case.s[case.L], column)
    case.s[case.L].parallel(column)
    case.s[case.U].vectorize(case.U.op.axis[2])
    assert case.check() == [rows or 9, 2 if 1 in independent else 5, 4 if 2 in independent else 7]


def test_a_ring_serves_a_symbolic_number_of_steps():
    count = te.var("count")
    case = Recurrence(along_rows, rows=count)
    assert scratch(case.s, [*case.arguments, count])["R"] == [2, 5, 7]
    kernel, got = tw.build(case.s, [*case.arguments, count]), np.zeros((5, 7), "int32")
    for rows, want in ((9, case.want), (1, case.x[0])):
        kernel(case.x, got, rows)
        assert_array_equal(got, want)


def test_an_update_that_repeats_elements_is_not_in_place():
    case = Recurrence(pointwise)
    case.s[case.U].split(case.U.op.axis[2], 4, tail="shift")
    assert case.check() == [2, 5, 7]


@pytest.mark.parametrize(("is_attached", "rows"), [(False, 1), (True, 2)])
def test_a_state_is_updated_in_place_only_after_its_other_readers(is_attached, rows):
    case = Recurrence(along_rows)
    case.s[case.U].pack(case.S, case.U.op.axis[1] if is_attached else None, access=1)
    assert case.check() == [rows, 5, 7]


def test_of_two_states_that_swap_only_the_later_is_in_place():
    x = ints(2, 6)
    X = te.placeholder(x.shape, "int32", "X")
    A, B = (te.placeholder((4, 6), "int32") for _ in range(2))
    firsts = [te.compute((1, 6), lambda t, j: X[n, j]) for n in range(2)]
    steps = [te.compute((4, 6), lambda t, j: other[t - 1, j] + 1) for other in (B, A)]
    P, Q = te.scan(firsts, steps, [A, B], name="R")
    L = te.compute((6,), lambda j: P[3, j] * 10 + Q[3, j], "L")
    s = te.create_schedule(L.op)
    assert sorted(scratch(s, [X, L]).values()) == [[1, 6], [2, 6]]
    assert_array_equal(run(s, [X, L], x), (x[1] + 3) * 10 + x[0] + 3)


def test_a_stage_of_the_step_stays_inside_the_box_of_its_scan():
    case = Recurrence(pointwise)
    cache = case.s.cache_write(case.U, "local")
    case.s[cache].compute_at(case.s[case.U], case.s[case.U].split(case.U.op.axis[2], 3)[0])
    case.s[case.R].compute_at(case.s[case.L], case.s[case.L].split(case.L.op.axis[1], 4)[0])
    assert case.check()[1:] == [1, 4]


def test_a_scan_that_is_an_output_is_tiled_through_its_cache():
    case = RunningSum()
    cache = case.s.cache_write(case.R, "local")
    time, column = case.s[case.R].op.axis
    outer, inner = case.s[case.R].split(column, 2)
    case.s[case.R].reorder(outer, time, inner)
    case.s[cache].compute_at(case.s[case.R], outer)
    case.check()
    assert case.scratch() == {"R.local": [6, 2]}
    replayed = te.create_schedule(case.R.op)
    replayed.replay(case.s.trace())
    assert replayed.to_python() == case.s.to_python()


def test_what_an_attached_scan_cannot_do_is_refused():
    case = Recurrence(pointwise)
    case.s[case.R].compute_at(case.s[case.L], case.L.op.axis[0])
    with refused("R", None, "all of it is needed", "compute_at("):
        tw.lower(case.s, [*case.arguments, case.R])
    with refused("R", None, "the host runs a scan's steps", "compute_at("):
        tw.build(case.s, case.arguments, "cuda")
    both = te.compute((5, 7), lambda i, j: case.L[i, j] + case.first[0, 4 - i, j], "both")
    s = te.create_schedule(both.op)
    s[case.R].compute_at(s[case.L], case.L.op.axis[0])
    with refused("R", None, "'both' reads its init", "compute_at("):
        tw.lower(s, [case.X, both])
    s[case.R].compute_root()
    assert_array_equal(run(s, [case.X, both], case.x), case.want + case.x[0, ::-1])


def test_an_init_longer_than_a_symbolic_state_is_cut_short():
    X = te.placeholder((te.var("n"),), "int32", "X")
    S = te.placeholder(X.shape, "int32", "S")
    R = te.scan(
        te.compute((3,), lambda t: t + 5), te.compute(X.shape, lambda t: S[t - 1] + X[t]), S
    )
    assert_array_equal(run(te.create_schedule(R.op), [X, R], ints(2), shapes=[[2]]), [5, 6])


def test_a_ragged_split_of_a_fused_step_does_not_compute_the_next_row():
    state, x = te.placeholder((6, 7), "int32"), te.placeholder((6, 7), "int32")
    first = te.compute((1, 7), lambda t, j: x[0, j])
    later = te.compute((6, 7), lambda t, j: te.if_then_else(state[t - 1, j] > 20, 0, x[t, j] + 15))
    result = te.scan(first, later, state)
    s = te.create_schedule(result.op)
    cache = s.cache_write(later, "global")
    s[cache].compute_at(s[later], s[later].split(s[later].fuse(*later.op.axis), 3)[0])
    data = np.arange(42, dtype="int32").reshape(6, 7)
    wanted, got = data.copy(), np.zeros_like(data)
    for t in range(1, 6):
        wanted[t] = np.where(wanted[t - 1] > 20, 0, data[t] + 15)
    interpret(tw.lower(s, [x, result])["main"], data, got)
    np.testing.assert_array_equal(got, wanted)


def stencil(at, t, i, j):
    clamp = (
        (lambda x: min(max(x, 0), 4)) if isinstance(i, int) else lambda x: te.min(te.max(x, 0), 4)
    )
    return at(t - 1, clamp(i - 1), j) - at(t - 1, clamp(i + 2), 6 - j) + i


@pytest.mark.parametrize(("steps", "rows"), [(3, 2), (20, 1)])
def test_a_skewed_stencil_keeps_its_ring(steps, rows):
    case = Recurrence(stencil)
    assert skew_slope(case.R.op) == 2
    case.s[case.R].skew(steps, rows)
    assert case.check() == [2, 5, 7]
    # A band would overwrite what the next one packs, so the state is not updated in place.
    case.s[case.U].pack(case.S)
    assert case.check() == [2, 5, 7]


def test_staggered_updates_are_skewed_in_place():
    x = ints(2, 11)
    X = te.placeholder(x.shape, "int32", "X")
    E, H = (te.placeholder((8, 11), "int32") for _ in range(2))
    e = te.compute(E.shape, lambda t, i: E[t - 1, i] - H[t - 1, te.max(i - 1, 0)], "e")
    h = te.compute(H.shape, lambda t, i: H[t - 1, i] + e[t, te.min(i + 1, 10)], "h")
    firsts = [te.compute((1, 11), lambda t, i: X[n, i]) for n in range(2)]
    P, Q = te.scan(firsts, [e, h], [E, H], name="R")
    L = te.compute((11,), lambda i: P[7, i] * 3 + Q[7, i], "L")
    s = te.create_schedule(L.op)
    s[P].skew(4, 3)
    one, other = x
    for _ in range(7):
        one = one - np.r_[other[0], other[:-1]]
        other = other + np.r_[one[1:], one[-1]]
    assert list(scratch(s, [X, L]).values()) == [[1, 11], [1, 11]]
    assert_array_equal(run(s, [X, L], x), one * 3 + other)


def test_a_skew_that_cannot_keep_reads_after_writes_is_refused():
    case = Recurrence(lambda at, t, i, j: at(t - 1, j % 5, i))
    assert skew_slope(case.R.op) is None
    with refused("U", None, "it is not a scan", "skew("):
        case.s[case.U].skew(2, 2)
    case.s[case.R].skew(2, 2)
    with refused("R", None, "no fixed distance", "skew("):
        case.check()
    case = Recurrence(stencil)
    case.s[case.R].skew(2, 2)
    case.s[case.R].split(case.R.op.scan_axis, 2)
    with refused("R", None, "scheduled already", "skew("):
        case.check()
