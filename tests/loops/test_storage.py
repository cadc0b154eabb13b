"""What a loop stores, read from its loop IR, and what an update in place touches."""

import ctypes
import math
import mmap

import numpy as np
import pytest
from loops import programs

import tilewright as tw
from tilewright import te
from tilewright.ir.expr import Const
from tilewright.ir.statement import Block, buffers_used, called_functions, walk


def large_buffers(program, elements):
    """The scratch buffers that can hold so many elements, whatever the step."""
    schedule = tw.auto_schedule(program.outputs, "llvm -mcpu=haswell")
    main = tw.lower(schedule, [*program.inputs, *program.outputs])["main"]
    blocks = [
        statement
        for function in (main, *called_functions(main.body))
        for statement in walk(function.body)
        if isinstance(statement, Block)
    ]
    return [
        buffer.name
        for block in blocks
        for buffer in block.buffers
        if math.prod(int(x) if isinstance(x, Const) else math.isqrt(elements) for x in buffer.shape)
        >= elements
        and buffer in buffers_used(block)
        and "packed" not in buffer.name
    ]


@pytest.mark.parametrize(
    ("name", "sizes", "count"),
    [
        ("jacobi", dict(n=1300, m=1300, steps=8), 1),
        ("leapfrog", dict(n=100), 1),
        ("floyd_warshall", dict(n=200), 0),
        ("mandelbrot", dict(n=200, m=200, limit=3), 0),
    ],
)
def test_a_loop_keeps_few_arrays_beside_its_results(name, sizes, count):
    program = programs.PROGRAMS[name](**sizes)
    assert len(large_buffers(program, sizes["n"] ** 2)) <= count


@pytest.mark.parametrize("name", ["pivoted_lu", "blocked_lu", "lu_by_scatters"])
def test_a_factorisation_works_in_its_result(name):
    assert large_buffers(programs.PROGRAMS[name](n=96), 96 * 96) == []


def scattered(cache, row, position):
    return te.scatter(cache.shape, row.shape, lambda j: (position, j), row, init=cache)


def added(cache, row, position):
    def value(j):
        return cache[position, j] + row[j]

    return te.scatter(cache.shape, row.shape, lambda j: (position, j), value, init=cache)


def chosen(cache, row, position):
    return te.compute(cache.shape, lambda i, j: te.if_then_else(i == position, row[j], cache[i, j]))


@pytest.mark.parametrize("spelling", [scattered, added, chosen])
def test_writing_a_row_in_place_touches_no_other(spelling):
    """Every other row is a page that faults."""
    width, position = mmap.PAGESIZE // 4, te.var("position")
    cache, row = te.placeholder((200, width)), te.placeholder((width,))
    kernel = tw.compile([cache, row, position], spelling(cache, row, position))
    rows = np.frombuffer(mmap.mmap(-1, 200 * mmap.PAGESIZE), "float32").reshape(200, width)
    new = np.arange(width, dtype="float32")

    def protect(part, access):
        start, size = ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.nbytes)
        assert ctypes.CDLL(None).mprotect(start, size, access) == 0

    protect(rows, 0)
    protect(rows[7], mmap.PROT_READ | mmap.PROT_WRITE)
    try:
        kernel(rows, new, 7, out=rows)
    finally:
        protect(rows, mmap.PROT_READ | mmap.PROT_WRITE)
    expected = np.zeros_like(rows)
    expected[7] = new
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_array_equal(kernel(np.zeros_like(rows), new, 7), expected)
