"""Masks with lanes that the code generator can work out, at every width of element and vector."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import (
    AVX2,
    buffer,
    compiled,
    fenced,
    index,
    kernel,
    ramp,
    vector,
)
from tilewright import te, topi
from tilewright.backends.cpu.compile import compile_functions
from tilewright.ir.expr import Load, Var, apply, broadcast
from tilewright.ir.statement import Block, If, Store
from tilewright.ir.target import Target
from tilewright.runtime.machine import host_machine

SIZE = 200
AVX = "llvm -mtriple=x86_64-linux-gnu -mcpu=sandybridge"
FAST_GATHERS = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake"


def known_lanes(lanes, count):
    """Runs that leave whole registers off, and then scattered lanes."""
    lane, random = np.arange(lanes), np.random.default_rng(lanes)
    late = (lane > lanes // 2) & (lane < max(lanes - 1, lanes // 2 + 2))
    runs = [late, late[::-1], lane >= lanes // 2, lane < lanes // 2, lane == lanes - 1]
    return [*runs, *(random.random(lanes) < 0.3 for _ in range(count))][:count]


def check_masks(dtype, lanes, target, count, strides):
    """A stride of None takes the indices from memory."""
    source, stored = buffer("source", dtype, SIZE), buffer("stored", dtype, SIZE)
    values, loaded = buffer("values", dtype, lanes), buffer("loaded", dtype, lanes)
    given, whole = buffer("given", "index", lanes), ramp(0, 1, lanes)
    case, base, limit = Var("case"), Var("base"), Var("limit")
    tests = [
        (broadcast(apply("lt", index(0), limit), lanes), lambda n: np.full(lanes, n > 0)),
        (apply("lt", whole, broadcast(limit, lanes)), lambda n: np.arange(lanes) < n),
    ]
    cases = list(itertools.product(strides, known_lanes(lanes, count), tests, ("and", "or")))
    branches = []
    for number, (stride, known, (test, _), joint) in enumerate(cases):
        place = Load(given, [whole]) if stride is None else ramp(base, stride, lanes)
        mask = apply(joint, test, vector("bool", known.tolist()))
        load = Store(loaded, (whole,), Load(source, [place], mask))
        store = Store(stored, (place,), Load(values, [whole]), mask)
        branches.append(If(apply("eq", case, index(number)), Block((load, store))))
    function = kernel([case, base, limit, given, source, values, loaded, stored], *branches)
    is_native = set(Target(target).features.split(",")) <= set(host_machine().features.split(","))
    run = compile_functions([function], target) if is_native else compiled(function, target)
    data, written = (np.arange(SIZE) % 99 + 1).astype(dtype), np.full(lanes, 111, dtype)
    for at_end in (False, True):
        read, result = fenced(data, at_end), fenced(data, at_end)
        for number, (stride, known, (_, truth), joint) in enumerate(cases):
            for n in (0, lanes // 2 + 2, lanes):
                active = truth(n) & known if joint == "and" else truth(n) | known
                offsets, start = np.arange(lanes) * (stride or 3), -SIZE
                if active.any():
                    start = SIZE - 1 - offsets[active].max() if at_end else -offsets[active].min()
                places, got, result[:] = start + offsets, np.ones(lanes, dtype), data
                run(number, int(start), n, places, read, written, got, result)
                want = np.where(active, data.take(places, mode="clip"), 0)
                assert got.tolist() == want.tolist(), (stride, known, joint, n)
                want = np.where(np.isin(np.arange(SIZE), places[active]), written[0], data)
                assert result.tolist() == want.tolist(), (stride, known, joint, n)


@pytest.mark.parametrize(("dtype", "lanes"), [("float64", 8), ("int64", 12), ("float32", 16)])
def test_lanes_that_are_known_to_be_off_stay_untouched(dtype, lanes):
    check_masks(dtype, lanes, AVX2, 2, [1])


@pytest.mark.sweep
@pytest.mark.parametrize("target", [AVX, FAST_GATHERS])
@pytest.mark.parametrize("lanes", [2, 3, 4, 6, 8, 12, 16, 32])
@pytest.mark.parametrize("dtype", ["float64", "int64", "float32", "int16", "uint8"])
def test_every_width(dtype, lanes, target):
    check_masks(dtype, lanes, target, 6 if lanes <= 8 else 2, [1, -2, None])


def test_the_padding_around_a_float64_sum():
    data, values = te.placeholder((128, 100, 2), "float64"), np.ones((128, 100, 2))
    padded = tw.compile([data], topi.nn.pad(topi.sum(data, 1), [0, 5], [1, 1]))(values)
    np.testing.assert_array_equal(padded, np.pad(values.sum(1), [(0, 1), (5, 1)]))
