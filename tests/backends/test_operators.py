"""Every operator on every dtype, compiled and interpreted, against `ir.semantics`."""

import functools
import shutil
import subprocess

import numpy as np
import pytest

from support.backend_kernels import AVX512, NEON, SSE2, buffer, compiled, kernel, ramp
from support.operator_cases import DTYPES, cases, edge_values
from tilewright.backends.cpu.compile import compile_functions, source_text
from tilewright.ir.dtype import BOOL, INDEX, as_dtype
from tilewright.ir.errors import InternalError
from tilewright.ir.expr import ZERO, Apply, Const, Load, Var, apply, constant
from tilewright.ir.interpreter import interpret
from tilewright.ir.semantics import evaluate_operator
from tilewright.ir.statement import Block, For, Store
from tilewright.ir.target import Target

# Calls a kernel on a count and on the arrays, of 2048 bytes each, that come on standard input.
RUNNER = """
#include <stdio.h>
#include <stdlib.h>
int ENTRY(long *, long *);
static long arrays[200][256], slots[201], context[9];
int main(int argc, char **argv) {
    size_t count = fread(arrays, 2048, 200, stdin);
    slots[0] = atol(argv[1]);
    for (size_t i = 0; i < count; i++) slots[i + 1] = (long)arrays[i];
    return ENTRY(slots, context) || fwrite(arrays, 2048, count, stdout) != count;
}
"""


@functools.cache
def program(name, lanes):
    """A kernel of every case on every pair of edge values, its inputs, and the answers."""
    dtype = as_dtype(name)
    values = edge_values(dtype)
    inputs = {"x": np.repeat(values, 16), "y": np.tile(values, 16)}
    sources = {key: buffer(key, dtype, 256) for key in inputs}
    count, position = Var("count"), Var("i")
    place, stores, expected = ramp(position * lanes, 1, lanes), [], {}
    for operator, result, operands in cases(dtype):
        arrays = [
            inputs[x] if x in inputs else np.array(Const(dtype, x).value, dtype.numpy)
            for x in operands
        ]
        nodes = [
            Load(sources[x], [place]) if x in inputs else constant(dtype.with_lanes(lanes), x)
            for x in operands
        ]
        output = buffer(f"{operator}{tuple(operands)} -> {result}", result, 256)
        stores.append(Store(output, (place,), Apply(operator, result.with_lanes(lanes), *nodes)))
        expected[output] = evaluate_operator(operator, result, *arrays)
    body = For(position, ZERO, count, Block(tuple(stores)))
    function = kernel([count, *sources.values(), *expected], body)
    return function, [256 // lanes, *inputs.values()], expected


def check(run, inputs, expected):
    outputs = [np.zeros_like(each) for each in expected.values()]
    run(*inputs, *outputs)
    for output, (place, want) in zip(outputs, expected.items(), strict=True):
        np.testing.assert_array_equal(output, want, err_msg=place.name)
        if want.dtype.kind == "f" and not place.name.startswith(("min", "max")):
            assert (np.signbit(output) == np.signbit(want))[want == 0].all(), place.name


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", DTYPES)
def test_compiled_operators(dtype, lanes):
    function, inputs, expected = program(dtype, lanes)
    check(compile_functions([function], "llvm"), inputs, expected)


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("dtype", DTYPES)
def test_interpreted_operators(dtype, lanes):
    function, inputs, expected = program(dtype, lanes)
    check(functools.partial(interpret, function), inputs, expected)


@pytest.mark.parametrize("target", [SSE2, AVX512, NEON])
def test_the_instructions_chosen_for_other_machines(target):
    function, inputs, expected = program("float32", 4)
    check(compiled(function, target), inputs, expected)


@pytest.mark.parametrize("target", [AVX512, NEON])
def test_no_operator_becomes_a_library_call(target):
    assembly = source_text([program("float32", 16)[0]], target, "asm")
    lines = [line.split() for line in assembly.splitlines() if line.strip()]
    called = {words[1] for words in lines if words[0] in ("callq", "bl")}
    called = {name for name in called if not name.startswith("*(")}  # the runtime's poll
    assert len(called) == 1 and called.pop().startswith("tw.body")


@pytest.mark.parametrize("run", [compiled, lambda f: functools.partial(interpret, f)])
def test_operators_across_lanes(run):
    source, out = buffer("source", "int32", 5), buffer("out", "int32", 19)
    dtype = source.dtype.with_lanes(5)
    value = Load(source, [ramp(0, 1, 5)])
    first = Apply("extract", source.dtype, value, Const(INDEX, 0))
    any_negative = Apply("any_lane", BOOL, apply("lt", value, constant(dtype, 0)))
    scalars = [first, *(Apply(name, source.dtype, value) for name in ("max_lane", "min_lane"))]
    scalars.append(Apply("cast", source.dtype, any_negative))
    table = [Const(source.dtype, 10 * entry) for entry in range(7)]
    results = [
        Apply("lookup", dtype, value, *table),
        Apply("lookup", dtype, value % 3, *table[:3]),
        Apply("ramp", dtype, first, first),
    ]
    stores = [Store(out, (ramp(5 * n, 1, 5),), each) for n, each in enumerate(results)]
    stores.append(Store(out, (ramp(15, 1, 4),), Apply("vector", dtype.with_lanes(4), *scalars)))
    result = np.zeros(19, "int32")
    run(kernel([source, out], *stores))(np.array([3, 6, 1, 2, 5], "int32"), result)
    assert result.tolist() == [30, 60, 10, 20, 50, 0, 0, 10, 20, 20, 3, 6, 9, 12, 15, 3, 6, 1, 0]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "int8", "uint64", "bool"])
def test_scalar_arguments_round_to_their_dtype(name):
    value, out = Var("value", as_dtype(name)), buffer("out", name, 1)
    run, result = (
        compiled(kernel([value, out], Store(out, (ZERO,), value))),
        np.zeros(1, out.dtype.numpy),
    )
    values = edge_values(as_dtype("float64") if value.dtype.is_float else value.dtype).tolist()
    if value.dtype.is_float:
        values += [0.1, 2049.0, 2051.0, 2049.0001, 65519.9, 65520.0, 3e-8, 2**-25, 6.1e-5, 257.0]
    for each in values:
        run(each, result)
        assert repr(result.tolist()[0]) == repr(Const(value.dtype, each).value)


def test_float16_conversions():
    half, single = buffer("half", "float16", 8), buffer("single", "float32", 8)
    place = ramp(0, 1, 8)
    doubled = Apply("cast", single.dtype.with_lanes(8), Load(half, [place])) * 2.0
    function = kernel(
        [half], Store(half, (place,), Apply("cast", half.dtype.with_lanes(8), doubled))
    )
    with pytest.raises(InternalError, match="unexpanded"):
        compile_functions([function], SSE2)
    values = np.array([0, 1, -0.1, 6e-8, 4e4, np.inf, np.nan, 3], "float16")
    want = np.array([0, 2, -0.2, 1.2e-7, np.inf, np.inf, np.nan, 6], "float16")
    (
        compiled(function)
        if Target("llvm").has_float16_conversion
        else functools.partial(interpret, function)
    )(values)
    np.testing.assert_array_equal(values, want)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs aarch64-linux-gnu-gcc and qemu-aarch64",
)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_operators_on_aarch64(dtype, tmp_path):
    function, inputs, expected = program(dtype, 4)
    module = compile_functions([function], NEON)
    (tmp_path / "kernel.o").write_bytes(module.object_code)
    (tmp_path / "main.c").write_text(RUNNER.replace("ENTRY", module.signatures[0].symbol))
    link = ["aarch64-linux-gnu-gcc", "-static", "main.c", "kernel.o", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)

    def run(count, *arrays):
        data = b"".join(array.tobytes().ljust(2048) for array in arrays)
        command = ["qemu-aarch64", tmp_path / "main", str(count)]
        data = subprocess.run(command, input=data, capture_output=True, check=True).stdout
        for position, array in enumerate(arrays[2:], 2):
            array[:] = np.frombuffer(data, array.dtype, 256, position * 2048)

    check(run, inputs, expected)
