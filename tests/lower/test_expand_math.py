"""What the pass leaves for the backends. The numbers are checked in math/."""

import re
from functools import reduce

import numpy as np
import pytest

from support.math_kernels import HOST, MACHINES, elementwise, run
from tilewright.backends.cpu.compile import source_text
from tilewright.ir.dtype import FLOAT16, FLOAT32
from tilewright.ir.expr import Apply, apply, constant
from tilewright.ir.semantics import APPROXIMATE
from tilewright.ir.statement import all_expressions
from tilewright.ir.target import Target
from tilewright.ir.traverse import post_order
from tilewright.ir.verify import verify
from tilewright.lower.expand_math import expand_math

CALLS = sorted(APPROXIMATE.keys() | {"fmod", "nextafter"})
BINARY = ("pow", "atan2", "hypot", "fmod", "nextafter")


def expanded(formula, dtypes, lanes=8, target=HOST):
    function = expand_math(elementwise(formula, dtypes, lanes), target)
    verify(function)
    return [node for node in post_order(all_expressions(function.body)) if type(node) is Apply]


def float_operators(formula, dtypes):
    nodes = expanded(formula, dtypes, lanes=1)
    return sorted(node.operator for node in nodes if node.dtype.is_float)


def everything(x, y):
    for name in [*CALLS, "floor", "sqrt", "neg"]:
        x = apply(name, x, y) if name in BINARY else apply(name, x)
    return x


def test_a_function_with_nothing_to_expand_is_returned_as_it_is():
    function = elementwise(lambda x, y, n: x * y * (n * n + n), ["float32", "float32", "int32"])
    assert expand_math(function, HOST) is function


@pytest.mark.parametrize(
    ("formula", "operators"),
    [
        (lambda a, b, c: a * b + c, ["add", "mul"]),
        (lambda a, b, c: c - a * b, ["mul", "sub"]),
        (lambda a, b, c: apply("accumulate", c, a * b), ["fmuladd"]),
        (lambda a, b, c: apply("accumulate", a * b, c), ["add", "mul"]),
    ],
)
def test_only_the_term_of_a_reduction_fuses(formula, operators):
    assert float_operators(formula, ["float32"] * 3) == operators


def test_the_product_that_ends_an_expansion_does_not_fuse():
    # exp(89) overflows in its last product; fused, the sum would be finite.
    x, y = np.float32([89]), np.float32([-3e38])
    assert run(lambda x, y: apply("accumulate", y, apply("exp", x)), x, y)[0] == np.inf


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nothing_is_left_that_a_baseline_processor_would_call_out_for(dtype):
    nodes = expanded(everything, [dtype] * 2, target=MACHINES["baseline"].expand_for)
    assert {node.operator for node in nodes}.isdisjoint([*CALLS, "fma", "floor"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("cpu", ["x86-64", "haswell"])
def test_16_bit_floats_are_only_moved(dtype, cpu):
    target = Target(f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}")
    for node in expanded(everything, [dtype] * 2, target=target):
        types = {each.dtype.scalar for each in (node, *node.operands)}
        if dtype in types and node.operator not in ("reinterpret", "select"):
            assert (node.operator, cpu, types) == ("cast", "haswell", {FLOAT16, FLOAT32})


@pytest.mark.parametrize(
    ("options", "dtype", "lanes"),
    [
        ("-mtriple=x86_64-linux-gnu -mcpu=x86-64", "float16", 1),
        ("-mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "bfloat16", 16),
        ("-mtriple=aarch64-linux-gnu", "float64", 2),
    ],
)
def test_machine_code_calls_no_library(options, dtype, lanes):
    target = Target(f"llvm {options}")
    function = expand_math(elementwise(everything, [dtype] * 2, lanes), target)
    assembly = source_text([function], target, "asm")
    callees = set(re.findall(r"^\s*(?:callq?|bl)\s+(\S+)", assembly, re.M))
    callees = {name for name in callees if not name.startswith("*(")}  # the runtime's poll
    assert [name for name in callees if f"\n{name}:" not in assembly] == []


def test_squares_and_square_roots_need_no_logarithm():
    def power(exponent):
        return float_operators(lambda x: apply("pow", x, constant(x.dtype, exponent)), ["float32"])

    assert power(2) == ["mul"]
    assert power(0.5) == ["abs", "select", "sqrt"]


def test_a_deep_shared_graph_grows_in_proportion():
    def size(depth):
        def chain(x):
            return reduce(lambda y, _: apply("tanh", y) * y + y, range(depth), x)

        return len(expanded(chain, ["float32"]))

    assert size(1001) - size(1) == 1000 * (size(2) - size(1))


def test_nested_slow_paths_compile_and_agree():
    def chain(x):
        return reduce(lambda y, _: apply("log", apply("abs", y)), range(24), x)

    want = x = np.array([0, 5e-324, 0.5, 3, -7, np.inf])
    with np.errstate(all="ignore"):
        for _ in range(24):
            want = np.log(np.abs(want))
    np.testing.assert_allclose(run(chain, x), want, rtol=1e-6)
