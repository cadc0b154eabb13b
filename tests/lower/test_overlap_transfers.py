"""Prefetches for the next tile of a fused kernel, followed by running its loops in Python."""

import operator

import numpy as np
import pytest

from support.vector_kernels import ICE_LAKE, assert_gives, final_function, random_array
from tilewright import te
from tilewright.ir.expr import Const, Load, Var, operator_of
from tilewright.ir.statement import Bind, For, If, Prefetch, Store, walk
from tilewright.ir.traverse import memory_nodes

OPERATORS = vars(operator) | {
    "floormod": operator.mod, "and": operator.and_, "or": operator.or_, "min": min, "max": max,
    "select": lambda condition, a, b: a if condition else b, "cast": int,
}  # fmt: skip


def value(expr, known):
    if isinstance(expr, Const | Var):
        return known[expr] if isinstance(expr, Var) else expr.value
    return OPERATORS[expr.operator](*(value(each, known) for each in expr.operands))


def events(statement, known):
    """(statement or load, element) for each prefetch and each contiguous vector, in order."""
    if isinstance(statement, For):
        for each in range(value(statement.start, known), value(statement.stop, known)):
            yield from events(statement.body, known | {statement.var: each})
    elif isinstance(statement, If):
        yield from events(statement.children()[not value(statement.condition, known)], known)
    elif isinstance(statement, Bind):
        known[statement.var] = value(statement.value, known)
    elif isinstance(statement, Prefetch):
        yield statement, value(statement.indices[0], known)
    elif isinstance(statement, Store):
        for each in (*memory_nodes([statement.value]), statement):
            if isinstance(each, Load | Store) and operator_of(each.indices[0]) == "ramp":
                yield each, value(each.indices[0].operands[0], known)
    else:
        for each in statement.children():
            yield from events(each, known)


def fused(planes, height, width, rows, columns):
    """The sum of the planes, plus the row above it. Tiles of one row slide."""
    a = te.placeholder((planes, height, width), name="A")
    b = te.compute(a.shape[1:], lambda y, x: sum(a[c, y, x] for c in range(planes)), "B")
    c = te.compute(b.shape, lambda y, x: b[te.max(y - 1, 0), x] + b[y, x], "C")
    s = te.create_schedule(c.op)
    y, x, row, column = s[c].tile(*c.op.axis, rows, columns)
    s[c].reorder(x, y, row, column)
    s[b].compute_at(s[c], y)
    if rows == 1:
        s[b].slide()
    for stage, axis in ((s[b], b.op.axis[1]), (s[c], column)):
        stage.vectorize(stage.split(axis, 16)[1])
    return s, [a, c], y


def prefetches(schedule, tensors):
    body = final_function(schedule, tensors, ICE_LAKE).body
    return [each for each in walk(body) if isinstance(each, Prefetch)]


@pytest.mark.parametrize(("planes", "rows", "columns"), [(2, 1, 256), (1, 4, 512), (1, 3, 192)])
def test_lines_are_requested_shortly_before_their_first_use(planes, rows, columns):
    schedule, tensors, _ = fused(planes, 160, 512, rows, columns)
    requested, first_used = {}, {}
    body = final_function(schedule, tensors, ICE_LAKE).body
    for time, (access, element) in enumerate(events(body, {})):
        line = access.buffer.name, element // 16
        if isinstance(access, Prefetch):
            assert access.for_writing == (access.buffer.name == "C")
            requested.setdefault(line, []).append(time)
        elif access.buffer.name != "B":
            first_used.setdefault(line, time)
    early = [
        any(0 < used - time < 1500 for time in requested.get(line, ()))
        for line, used in first_used.items()
    ]
    assert len(early) == (planes + 1) * 160 * 32
    assert np.mean(early) > 0.9 and sum(map(len, requested.values())) < 2.5 * len(early)
    data = random_array(tensors[0])
    total = sum(data[plane] for plane in range(planes))
    assert_gives(total[[0, *range(159)]] + total, schedule, tensors, [data], ICE_LAKE)


def test_every_stage_carries_requests_for_inputs_and_outputs():
    schedule, tensors, _ = fused(1, 160, 512, 4, 128)
    loops = [x for x in walk(final_function(schedule, tensors, ICE_LAKE).body) if type(x) is For]
    carried = [{x.buffer.name for x in y.body.children() if type(x) is Prefetch} for y in loops]
    assert [each for each in carried if each] == [{"A", "C"}] * 2


def test_the_number_of_rows_may_be_symbolic():
    a = te.placeholder((te.var("n"), 512), name="A")
    b = te.compute(a.shape, lambda y, x: a[y, x] * 2)
    c = te.compute(a.shape, lambda y, x: b[y, x] + 1, "C")
    s = te.create_schedule(c.op)
    s[b].compute_at(s[c], c.op.axis[0])
    for each in (b, c):
        s[each].vectorize(s[each].split(each.op.axis[1], 16)[1])
    assert {each.buffer.name for each in prefetches(s, [a, c])} == {"A", "C"}


@pytest.mark.parametrize(
    ("height", "width", "rows"),
    [(32, 512, 4), (512, 256, 64), (8192, 256, 2048), (160, te.var("n"), 4)],
    ids=["small tensors", "tensors in L2, tiles beyond L1", "tiles beyond L2", "symbolic rows"],
)
def test_nothing_is_requested_where_it_would_not_help(height, width, rows):
    requests = prefetches(*fused(1, height, width, rows, 128)[:2])
    assert all(each.buffer.name == "B" for each in requests)  # a long sweep of the scratch


def test_a_loop_that_the_schedule_prefetches_for_is_left_alone():
    schedule, (a, c), y = fused(1, 160, 512, 4, 128)
    schedule[c].prefetch(c, y, 1)
    assert {each.buffer.name for each in prefetches(schedule, [a, c])} == {"C"}
