"""What an attached stage computes: enough, and not much more."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from support.evaluation import ints, like
from support.schedules import Blur, RunningSum, refused, run, scratch
from tilewright import te
from tilewright.ir.interpreter.memory import Memory


@pytest.mark.parametrize(("outer", "inner"), [(12, 5), (7, 3), (4, 9), (1, 2)])
def test_ragged_splits_of_a_reader_and_its_producer(outer, inner):
    e = Blur(29, 2)
    e.s[e.P].compute_at(e.s[e.Q], e.s[e.Q].split(e.i, outer)[0])
    e.s[e.P].vectorize(e.s[e.P].split(e.P.op.axis[0], inner)[1])
    assert e.scratch() == {"P": [outer + 2, 2]}
    e.check()


def fused_then_split(shape):
    A = te.placeholder(shape, "int32", "A")
    P = te.compute(shape, lambda *i: A[i] * 5, "P")
    Q = te.compute(shape, lambda *i: P[i] - i[-1], "Q")
    s = te.create_schedule(Q.op)
    s[P].compute_at(s[Q], s[Q].split(s[Q].fuse(*Q.op.axis), 12)[0])
    return s, [A, Q]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shape", [(3, 401), (3, 5, 67), (2, 7, 9, 11)])
def test_a_run_of_a_fused_loop_computes_little_more_than_it_needs(shape, symbolic, monkeypatch):
    s, arguments = fused_then_split([te.var() for _ in shape] if symbolic else shape)
    stores, store, a = [], Memory.store, ints(*shape)
    monkeypatch.setattr(Memory, "store", lambda x, *rest: (stores.append(x.name), store(x, *rest)))
    assert_array_equal(run(s, arguments, a, shapes=[shape]), a * 5 - np.arange(shape[-1]))
    assert a.size <= stores.count("P") <= 7 * a.size


def test_a_run_of_a_fused_loop_is_stored_in_the_rows_that_it_can_touch():
    assert scratch(*fused_then_split((500, 101))) == {"P": [2, 101]}


def test_an_index_that_depends_on_data_needs_the_whole_dimension():
    a, rows = ints(9, 4), ints(5, high=9)
    A, Rows = like(a), like(rows, "Rows")
    P = te.compute(a.shape, lambda y, x: A[y, x] + 1, "P")
    Q = te.compute((5, 4), lambda i, j: P[Rows[i], j], "Q")
    s = te.create_schedule(Q.op)
    s[P].compute_at(s[Q], Q.op.axis[1])
    assert scratch(s, [A, Rows, Q]) == {"P": [9, 1]}
    assert_array_equal(run(s, [A, Rows, Q], a, rows), a[rows] + 1)


def test_a_stage_that_init_reads_cannot_be_inside_the_reduction():
    A = te.placeholder((4, 5), "int32", "A")
    P = te.compute((4,), lambda i: A[i, 0], "P")
    k = te.reduce_axis((0, 5), "k")
    B = te.compute((4,), lambda i: te.sum(A[i, k], k, init=P[i]), "B")
    s = te.create_schedule(B.op)
    s[P].compute_at(s[B], k)
    with refused("P", "k", "read by the initial value", "compute_at(s[B], k)"):
        scratch(s, [A, B])


@pytest.mark.parametrize("place", ["inline", "attach", "inline around a cache"])
def test_an_intermediate_that_is_an_argument_comes_back_whole(place):
    a = ints(12)
    A = like(a)
    P = te.compute((12,), lambda x: A[x] * 3, "P")
    Q = te.compute((4,), lambda i: P[2 * i], "Q")
    s = te.create_schedule(Q.op)
    if place != "inline":
        attached = P if place == "attach" else s.cache_write(P, "local")
        s[attached].compute_at(s[Q], Q.op.axis[0])
    if place != "attach":
        s[P].compute_inline()
    p, q = run(s, [A, P, Q], a)
    assert_array_equal(p, a * 3)
    assert_array_equal(q, a[:8:2] * 3)


def test_an_argument_attached_to_a_step_has_the_rows_that_no_step_reads():
    x = ints(5)
    X, S = like(x, "X"), like(x, "S")
    P = te.compute((5,), lambda t: X[t] * 2, "P")
    U = te.compute((5,), lambda t: S[t - 1] + P[t], "U")
    R = te.scan(te.compute((1,), lambda t: X[0]), U, S)
    s = te.create_schedule(R.op)
    s[P].compute_at(s[U], U.op.axis[0])
    assert_array_equal(run(s, [X, P, R], x)[0], x * 2)


@pytest.mark.parametrize("primitive", ["pack", "cache_write", "cache_read"])
def test_caches_of_a_step_whose_time_axis_is_split(primitive):
    e = RunningSum()
    e.s[e.U].split(e.U.op.axis[0], 4)
    if primitive == "pack":
        e.s[e.U].pack(e.S)
    elif primitive == "cache_write":
        e.s.cache_write(e.U, "local")
    else:
        e.s.cache_read(e.S, "local", [e.U])
    e.check()


def test_a_stage_inside_a_vectorized_loop_over_rows_of_symbolic_length():
    a = ints(2, 5)
    A = te.placeholder((te.var("n"), te.var("m")), "int32", "A")
    k = te.reduce_axis((0, A.shape[0]), "k")
    P = te.compute(A.shape, lambda y, x: A[y, x] + 1, "P")
    Q = te.compute(A.shape[1:], lambda j: te.sum(P[k, j], k), "Q")
    s = te.create_schedule(Q.op)
    s[P].fuse(*P.op.axis)
    cache = s.cache_write(P, "local")
    s[P].compute_inline()
    s[cache].compute_at(s[Q], Q.op.axis[0])
    s[Q].vectorize(Q.op.axis[0])
    assert_array_equal(run(s, [A, Q], a, shapes=[(5,)]), (a + 1).sum(axis=0))


@pytest.mark.parametrize(("n", "depth"), [(3, 2), (33, 9), (5, 0)])
def test_a_pack_of_a_symbolic_block_is_filled_only_as_far_as_it_is_read(n, depth):
    a, b = ints(2, depth), ints(depth, n)
    A = te.placeholder((2, te.var("depth")), "int32", "A")
    B = te.placeholder((A.shape[1], te.var("n")), "int32", "B")
    k = te.reduce_axis((0, A.shape[1]), "k")
    C = te.compute((2, B.shape[1]), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    s, (i, j) = te.create_schedule(C.op), C.op.axis
    tiles, lanes = s[C].split(j, 4)
    (block, tile), (panel, step) = s[C].split(tiles, 7), s[C].split(k, 6)
    s[C].reorder(block, panel, i, tile, step, lanes)
    s[C].pack(B, panel)
    s[C].vectorize(lanes)
    s.cache_write(C, "local", at=tile)
    filling = str(tw.lower(s, [A, B, C])).partition("B_packed[")[0]
    assert "B_packed" in filling and "range(7)" not in filling and "range(6)" not in filling
    assert_array_equal(run(s, [A, B, C], a, b, shapes=[(2, n)]), a @ b)
