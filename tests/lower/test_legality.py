"""Scans read only their past, and concurrent iterations keep to their own elements."""

import itertools
import random

import pytest

from tilewright import te
from tilewright.ir.errors import ExpressionError, ScheduleError
from tilewright.ir.indexing import normalize_statement
from tilewright.lower.legality import check_concurrent_loops, needed_elements
from tilewright.te import ir_builder

n, m = te.var("n"), te.var("m")
PICKS = te.placeholder((n,), "int32", name="picks")


def scan_of(update):
    state = te.placeholder((n, m), name="state")
    return te.scan(te.compute((1, m), lambda t, i: 1.0), update(state), state).op


def direct(row):
    return lambda state: te.compute((n, m), lambda t, i: state[row(t), i])


def staged(inner_row, outer_row):
    def update(state):
        inner = te.compute((m, n), lambda i, t: state[inner_row(t), i])
        return te.compute((n, m), lambda t, i: inner[i, outer_row(t)])

    return update


def history(stop, stage=lambda state: state):
    def update(state):
        k, source = te.reduce_axis((0, n), "k"), stage(state)
        return te.compute((n, m), lambda t, i: te.sum(source[k, i], axis=k, where=k < stop(t)))

    return update


@pytest.mark.parametrize(
    "update",
    [
        direct(lambda t: t - 1),
        direct(lambda t: t // 2),
        direct(lambda t: t * 0),
        direct(lambda t: te.min(PICKS[t], t - 1)),
        staged(lambda t: t - 1, lambda t: t),
        staged(lambda t: t, lambda t: t - 1),
        staged(lambda t: t + 1, lambda t: t // 2 - 1),
        history(lambda t: t),
        history(lambda t: t, direct(lambda t: t)),
    ],
)
def test_scans_that_read_their_past(update):
    needed_elements(scan_of(update))


@pytest.mark.parametrize(
    "update",
    [
        direct(lambda t: n - t),
        direct(lambda t: (t + 1) // 2),
        direct(lambda t: PICKS[t]),
        staged(lambda t: t * 2, lambda t: t - 1),
        staged(lambda t: t - 1, lambda t: n - 1),
        history(lambda t: t + 1),
        history(lambda t: t + 1, direct(lambda t: t)),
    ],
)
def test_scans_that_read_ahead_are_refused(update):
    with pytest.raises(ExpressionError, match=r"reads row .* of 'state'"):
        needed_elements(scan_of(update))


def check(write, extent=n, kind="parallel"):
    def build(ins, outs):
        builder = ir_builder.create()
        with builder.for_range(0, extent, name="i", kind=kind) as i:
            write(builder, i, builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0]))
        return builder.get()

    op = te.extern((n, m), [PICKS], build, dtype="int32", name="custom").op
    check_concurrent_loops(op, normalize_statement(op.body))


def rows(builder, i, picks, out):
    with builder.for_range(0, m) as j:
        out[i * m + j] = 0
    with builder.for_range(1, m) as j:
        out[i, j] += out[i, j - 1]


def columns(builder, i, picks, out):
    with builder.for_range(0, m) as j:
        out[j * n + i] += 1


def own_row_by_data(builder, i, picks, out):
    position = builder.allocate("int32", (1,))
    position[0] = 0
    with builder.while_loop(position[0] < picks[i]):
        out[i, position[0]] = 1
        position[0] += 1


def interleaved(builder, i, picks, out):
    out[picks[0] + i * 2] = out[picks[0] + i * 4 + 1]


def first_only(builder, i, picks, out):
    with builder.if_scope(i == 0):
        out[0] = 1


@pytest.mark.parametrize("write", [rows, columns, own_row_by_data, interleaved, first_only])
def test_independent_iterations(write):
    assert check(write) is None


def total(builder, i, picks, out):
    out[0] += picks[i]


def histogram(builder, i, picks, out):
    out[picks[i]] += 1


def carried(builder, i, picks, out):
    out[i + 1, 0] = out[i, 0]


def private_offset(builder, i, picks, out):
    offset = builder.allocate("int32", (1,))
    offset[0] = -i
    out[offset[0] + i] = 1


def bound_offset(builder, i, picks, out):
    out[builder.let("offset", picks[i]) + i] = 1


@pytest.mark.parametrize("kind", ["parallel", "vectorize"])
@pytest.mark.parametrize("write", [total, histogram, carried, private_offset, bound_offset])
def test_conflicts_are_refused(write, kind):
    with pytest.raises(ScheduleError, match="loop 'i' of 'custom' cannot be"):
        check(write, kind=kind)
    check(write, kind="serial")


def test_linear_accesses_are_refused_exactly_when_they_collide():
    verdicts = set()
    for seed in range(60):
        draw = random.Random(seed)
        a, b, c, d, e = (draw.choice([0, 1, 2, 3, 6, 6]) for _ in range(5))

        def write(builder, i, picks, out):
            with builder.for_range(0, 3) as j:
                out[i * a + j * b] = out[i * c + j * d + e]

        points = itertools.product(range(4), range(3), repeat=2)
        collides = any(
            i != other and i * a + j * b in (other * a + k * b, other * c + k * d + e)
            for i, j, other, k in points
        )
        verdicts.add(collides)
        if collides:
            with pytest.raises(ScheduleError, match=r"as at .*i = "):
                check(write, 4)
        else:
            check(write, 4)
    assert verdicts == {True, False}
