"""A load under the same mask as the arithmetic that uses it."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import AVX512, fenced
from tilewright import te


def padded_formula(dtype, lanes, target):
    """With no lanes it is left to LLVM's vectorizer."""
    size, x, y = te.var("size"), te.var("x", dtype), te.var("y", dtype)
    data, places = te.placeholder((size,), dtype), te.placeholder((256,), "int32")

    def element(i):
        value = te.fma(data[i], x, y) if dtype.startswith("float") else data[i] * x + y
        inside = (i if lanes else places[i]) < size
        return te.if_then_else(inside, value, te.const(0, dtype))

    result = te.compute((256,), element)
    schedule = te.create_schedule(result.op)
    if lanes:
        schedule[result].vectorize(schedule[result].split(result.op.axis[0], lanes)[1])
    return tw.build(schedule, [data, places, x, y, result], target, check_bounds=False)


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [("float32", 16), ("float32", 0), ("float64", 24), ("float16", 32), ("int16", 6), ("uint8", 2)],
)
def test_it_stops_at_the_end_of_its_array(dtype, lanes):
    kernel = padded_formula(dtype, lanes, "llvm")
    for size in (1, 37):
        data, result = np.arange(size).astype(dtype), np.ones(256, dtype)
        kernel(fenced(data, at_end=True), np.arange(256, dtype="int32"), 2, 3, result)
        np.testing.assert_array_equal(result, np.pad(data * 2 + 3, (0, 256 - size)))


@pytest.mark.parametrize(("dtype", "lanes"), [("float32", 16), ("float64", 8), ("float32", 0)])
def test_it_keeps_its_mask_under_avx512(dtype, lanes):
    assembly = padded_formula(dtype, lanes, AVX512).get_source("asm")
    assert re.search(r"vmov\w+\s+\S*\(.*\), %zmm\d+ \{%k\d\} \{z\}", assembly)


def test_it_is_not_moved_past_the_end_of_its_buffer_to_a_select_with_the_same_mask():
    a, zero = te.placeholder((), "float64"), te.const(0, "float64")
    pair = te.compute((2,), lambda _: a[()])
    out = te.compute((6,), lambda i: te.if_then_else(te.all(i >= 2, i < 4), pair[i - 2], zero + 1))
    schedule = te.create_schedule(out.op)
    first = schedule.cache_write(pair, "global")
    outer, lanes = schedule[out].split(out.op.axis[0], 2)
    schedule[out].vectorize(lanes)
    packed = schedule[out].pack(pair, outer)
    schedule[pair].compute_at(schedule[packed], packed.op.axis[0])
    schedule[first].compute_at(schedule[out], outer)
    schedule[first].slide()
    result = np.zeros(6)
    tw.build(schedule, [a, out], cache=False)(np.array(7.0), result)
    np.testing.assert_array_equal(result, [1, 1, 7, 7, 1, 1])
