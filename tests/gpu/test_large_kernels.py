"""Kernels with more local memory, or more parameters, than CUDA gives cheaply."""

import re

import pytest

import tilewright as tw
from support.gpus import bind, whole_numbers
from tilewright import te, tir
from tilewright.lower.gpu import limits, move_large_locals


def local_bytes(module):
    return max(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", module.get_source())), default=0)


def buffered_rows(shape, columns, lanes=4):
    """Each thread doubles a row into a buffer of its own, and picks from it by an index."""
    A = te.placeholder((*shape, columns), name="A")
    picks = te.placeholder((*shape, 2), "int32", "picks")
    D = te.compute(A.shape, lambda *i: A[i] * 2, "D")
    B = te.compute(picks.shape, lambda i, j, k, n: D[i, j, k, picks[i, j, k, n] % columns], "B")
    s = te.create_schedule(B.op)
    i, j, k, _ = B.op.axis
    outer, inner = s[B].split(k, 2)
    bind(s[B], by=i, bx=j, ty=outer, tx=inner)
    s[D].compute_at(s[B], inner)
    s[D].vectorize(s[D].split(D.op.axis[-1], lanes)[1])
    return s, [A, picks, B]


def rows_and_picks(shape, columns):
    return whole_numbers(*shape, columns), whole_numbers(*shape, 2, dtype="int32") * 97


@pytest.mark.parametrize(("columns", "expected"), [(1024, 4096), (1025, 0), (65536, 0)])
def test_only_an_affordable_buffer_is_in_local_memory(build, columns, expected):
    assert local_bytes(build(*buffered_rows((2, 3, 4), columns))) == expected


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("blocks_at_once", [4, 100])
def test_large_buffers_are_in_scratch_of_a_bounded_size(
    check, device, monkeypatch, is_symbolic, blocks_at_once
):
    monkeypatch.setattr(move_large_locals, "_AFFORDABLE_BYTES", 64)
    monkeypatch.setattr(move_large_locals, "_SCRATCH_BYTES", blocks_at_once * 4 * 30 * 4)
    shape = (te.var("m"), te.var("n"), 3) if is_symbolic else (2, 5, 3)
    s, arguments = buffered_rows(shape, 30)
    module = check(s, arguments, *rows_and_picks((2, 5, 3), 30))
    assert local_bytes(module) == 0
    if is_symbolic:
        for other in [(0, 5, 3), (1, 1, 3), (4, 1, 3)]:
            check(s, arguments, *rows_and_picks(other, 30), module=module)
    sizes, allocate = [], device.accelerator().allocate
    monkeypatch.setattr(device.accelerator(), "allocate", lambda n: sizes.append(n) or allocate(n))
    given = [*rows_and_picks((2, 5, 3), 30), whole_numbers(2, 5, 3, 2)]
    given = [tw.nd.array(each, device) for each in given]
    sizes.clear()
    module(*given)
    assert max(sizes) == min(blocks_at_once, 10) * 4 * 30 * 4


def gathered(count):
    """A kernel that takes `count` arrays and its result."""
    inputs = [te.placeholder((1,), name=f"A{n}") for n in range(count)]

    def body(ins, outs):
        builder = tir.ir_builder.create()
        result = builder.buffer_ptr(outs[0])
        for place, each in enumerate(ins):
            result[place] = builder.buffer_ptr(each)[0]
        return builder.get()

    B = te.extern((count,), inputs, body, name="B", dtype="float32")
    return te.create_schedule(B.op), [*inputs, B]


def test_many_parameters_take_the_ptx_that_allows_them(check):
    module = check(*gathered(550), *whole_numbers(550, 1))
    assert float(re.search(r"^\.version (.*)", module.get_source(), re.MULTILINE)[1]) >= 8.1


def test_too_many_parameters_are_refused_when_building(build, monkeypatch):
    monkeypatch.setattr(limits, "MAXIMUM_PARAMETER_BYTES", 80)
    assert ".version 7.0" in build(*gathered(9), "cuda -arch=sm_80").get_source()
    with pytest.raises(tw.ScheduleError, match=r"'B'.*11 arrays, in 88 bytes"):
        build(*gathered(10))
