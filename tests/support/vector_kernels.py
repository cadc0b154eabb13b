"""Running one schedule as the code of several processors, in fenced arrays."""

import numpy as np

import tilewright as tw
from support.backend_kernels import AVX2, AVX512, NEON, SSE2, compiled, fenced
from tilewright import te
from tilewright.driver.build import final_functions
from tilewright.ir.interpreter import interpret
from tilewright.ir.verify import verify

ICE_LAKE = "llvm -mtriple=x86_64-linux-gnu -mcpu=icelake-server"
FAST_GATHERS = [
    "llvm -mtriple=x86_64-linux-gnu -mcpu=alderlake -mattr=-avxvnni",
    "llvm -mtriple=x86_64-linux-gnu -mcpu=sapphirerapids -mattr=-avxvnni,-avx512bf16,-avx512fp16",
]
TARGETS = [ICE_LAKE, AVX512, AVX2, SSE2, NEON]


def runs_here(target):
    host, wanted = tw.Target("llvm"), tw.Target(target)
    return all(host.has_feature(name[1:]) for name in wanted.features.split(","))


def final_function(schedule, tensors, target):
    lowered = list(tw.lower(schedule, tensors)._lowered.values())
    (function,) = final_functions(lowered, tw.Target(target))
    verify(function)
    return function


def across(result, axis, lanes):
    """A schedule with `lanes` along one axis, and the axes after it unrolled."""
    schedule, axes = te.create_schedule(result.op), list(result.op.axis)
    stage, short = schedule[result], axes[axis:][1:]
    outer, inner = stage.split(axes[axis], lanes)
    stage.reorder(outer, *short, inner)
    for each in short:
        stage.unroll(each)
    stage.vectorize(inner)
    return schedule


def assert_gives(wanted, schedule, tensors, arrays, target):
    """What this machine cannot run is compiled, and its loop IR is interpreted."""
    kernel = tw.build(schedule, tensors, target, cache=False)
    if not runs_here(target):
        function = final_function(schedule, tensors, target)
        kernel = (
            compiled(function, target) if target == NEON else lambda *x: interpret(function, *x)
        )
    for at_end in (True, False):
        given = [
            fenced(x.ravel(), at_end).reshape(x.shape) for x in (*arrays, np.ones_like(wanted))
        ]
        kernel(*given)
        np.testing.assert_array_equal(given[-1], wanted)
        if wanted.dtype.kind == "f":
            known = ~np.isnan(wanted)
            np.testing.assert_array_equal(np.signbit(given[-1][known]), np.signbit(wanted[known]))


def random_array(tensor, seed=0):
    """Integers span their dtype, and are often at its limits."""
    random, shape = np.random.default_rng(seed), tuple(map(int, tensor.shape))
    if tensor.dtype.is_float:
        return random.standard_normal(shape).astype(tensor.dtype)
    least, greatest = tensor.dtype.limits
    values = random.integers(least, greatest, shape, tensor.dtype, endpoint=True)
    extremes = random.choice(np.array([least, greatest], tensor.dtype), shape)
    return np.where(random.random(shape) < 0.5, values, extremes)
