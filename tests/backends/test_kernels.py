"""Control flow, scratch memory, failures, calls, and the quality of the code."""

import ctypes
import functools
import itertools
import re

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import AVX2, AVX512, NEON, buffer, fenced, index, kernel, loop, ramp
from tilewright.backends.cpu.compile import compile_functions, source_text
from tilewright.ir.dtype import FLOAT32, FLOAT64, INT32, as_dtype
from tilewright.ir.errors import ArgumentError, BoundsError, ExpressionError, TargetError
from tilewright.ir.expr import (
    ONE,
    ZERO,
    Address,
    Apply,
    Call,
    Checked,
    Const,
    Load,
    Text,
    Var,
    apply,
    broadcast,
    constant,
)
from tilewright.ir.interpreter import interpret
from tilewright.ir.operators import cast
from tilewright.ir.statement import Assert, Bind, Block, Evaluate, For, Function, If, Store, While
from tilewright.runtime.jit import LinkedObject


def build(function):
    return compile_functions([function], "llvm")


both_ways = pytest.mark.parametrize(
    "runner", [build, lambda f: functools.partial(interpret, f)], ids=["compiled", "interpreted"]
)


@both_ways
def test_while_if_and_bind(runner):
    state, half = buffer("state", "int32", 2), Var("half", INT32)
    value, steps = Load(state, [ZERO]), Load(state, [ONE])
    step = If(value % 2 == 0, Store(state, (ZERO,), half), Store(state, (ZERO,), value * 3 + 1))
    body = Block((Bind(half, value // 2), Store(state, (ONE,), steps + 1), step))
    result = np.array([27, 0], "int32")
    runner(kernel([state], While(value != 1, body)))(result)
    assert result.tolist() == [1, 111]


@both_ways
@pytest.mark.parametrize("rows", [0, 1, 37])
def test_nested_parallel_loops_capture_what_they_use(runner, rows):
    n, scale, row = Var("n"), Var("scale", FLOAT32), Var("row")
    out, steps = buffer("out", "float32", n, 12), Var("steps", FLOAT32.with_lanes(4))
    inner = loop(
        3,
        lambda j: Store(out, (ramp(row * 12 + j * 4, 1, 4),), steps + cast(row, FLOAT32)),
        "parallel",
    )
    first = Bind(steps, Apply("ramp", steps.dtype, scale, scale))
    result = np.zeros((rows, 12), "float32")
    runner(kernel([out, scale], first, For(row, ONE, n, inner, "parallel")))(result, 0.5)
    want = np.arange(rows)[:, None] + np.tile([0.5, 1, 1.5, 2], 3)
    assert not result[:1].any() and result[1:].tolist() == want[1:].tolist()


@both_ways
def test_only_the_taken_side_is_evaluated(runner):
    source, out = buffer("source", "int32", 4), buffer("out", "int32", 8)

    def body(i):
        read = Load(source, [Checked(i, index(4), "{0} is not below {1}")])
        taken = apply("if_then_else", i < 4, read + 1, Const(INT32, 0))
        return Store(out, (i,), taken + apply("if_then_else", i < 2, read, Const(INT32, -1)))

    result = np.zeros(8, "int32")
    runner(kernel([source, out], loop(8, body)))(np.arange(4, dtype="int32"), result)
    assert result.tolist() == [1, 3, 2, 3, -1, -1, -1, -1]


@both_ways
def test_nested_diamonds_and_deep_chains(runner):
    data = buffer("data", "int32", 1)
    value, want = Load(data, [ZERO]), 5
    for _ in range(40):
        value = apply("if_then_else", Load(data, [ZERO]) > 0, value + 3, value - value)
        want += 3
    for _ in range(1500):
        value, want = value + 1, want + 1
    result = np.array([5], "int32")
    runner(kernel([data], Store(data, (ZERO,), value)))(result)
    assert result[0] == want


def test_conditions_that_share_a_read_do_not_multiply_it():
    source, out, i = buffer("source", "int32", 4), buffer("out", "int32", 8), Var("i")
    value, zero = Load(source, [i]), Const(INT32, 0)
    for _ in range(30):
        value = apply("if_then_else", i < 4, value, zero) + apply(
            "if_then_else", i < 1, value, zero
        )
    result = np.zeros(8, "int32")
    run = build(kernel([source, out], For(i, ZERO, index(8), Store(out, (i,), value))))
    run(fenced(np.array([1, 2, 3, 4], "int32"), at_end=True), result)
    assert result.tolist() == [2**30, 2, 3, 4, 0, 0, 0, 0]


def scratch_kernel():
    """Two heap buffers are live around a check in a parallel loop, which has a third."""
    size, failing, out = Var("size"), Var("failing"), buffer("out", "float32", 4)
    first, second = buffer("first", "float32", size), buffer("second", "float32", size, size)
    inner = buffer("inner", "float32", 10**5)

    def body(i):
        return Block(
            (
                Store(inner, (i,), Load(first, [ZERO]) + Load(second, [ZERO])),
                Assert(i != failing, "BoundsError", "failed at {0} of {1}", (i, size)),
                Store(out, (i,), Load(inner, [i])),
            ),
            (inner,),
        )

    fills = [Store(each, (ZERO,), Const(FLOAT32, 1)) for each in (first, second)]
    return kernel([size, failing, out], *fills, loop(4, body, "parallel"), scratch=[first, second])


def test_failures_raise_their_errors():
    run, result = build(scratch_kernel()), np.zeros(4, "float32")
    with pytest.raises(BoundsError, match="failed at 2 of 5"):
        run(5, 2, result)
    with pytest.raises(MemoryError):
        run(2**62, -1, result)  # as bytes, both sizes wrap around to zero
    run(5, -1, result)
    assert result.tolist() == [2] * 4


@pytest.mark.parametrize(
    ("failing", "granted", "status"), [(-1, 9, 0), (2, 9, 1), (-1, 0, -1), (-1, 1, -1), (-1, 2, -1)]
)
def test_every_path_releases_its_memory(failing, granted, status):
    word, function = ctypes.c_int64, ctypes.CFUNCTYPE
    held, requests = {}, []

    def allocate(size):
        requests.append(size)
        if len(requests) > granted:
            return 0
        block = np.zeros(size + 64, "uint8")
        address = block.ctypes.data + -block.ctypes.data % 64
        held[address] = block
        return address

    def parallel_for(context, task, closure, count):
        return function(ctypes.c_int32, *[word] * 4)(task)(context, closure, 0, count)

    services = [
        function(ctypes.c_int32, *[word] * 4)(parallel_for),
        function(word, word)(allocate),
        function(None, word)(lambda address: held.pop(address, None) is None and None),
    ]
    context = (word * 9)(*(ctypes.cast(each, ctypes.c_void_p).value for each in services))
    module, result = build(scratch_kernel()), np.zeros(4, "float32")
    symbol = module.signatures[0].symbol
    linked = LinkedObject(module.object_code, [symbol], {})
    entry = function(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)(linked.address(symbol))
    assert entry((word * 3)(5, failing, result.ctypes.data), context) == status
    assert not held
    # The third buffer is allocated once for the task, not once for each iteration.
    assert requests == [20, 100, 400000][: granted + 1]


@both_ways
def test_checks_report_their_details(runner):
    n, data = Var("n"), buffer("data", "int32", 4)
    check = Assert(n != 9, "ArgumentError", "n is {0}", (n,))
    store = Store(data, (Checked(n, index(4), "{0} is outside {1}"),), Const(INT32, 1))
    run = runner(kernel([n, data], check, store))
    with pytest.raises(ArgumentError, match="n is 9"):
        run(9, np.zeros(4, "int32"))
    with pytest.raises(BoundsError, match="-1 is outside 4"):
        run(-1, np.zeros(4, "int32"))


def test_a_long_pipeline_shares_code():
    stages = [buffer(f"stage{number}", "float32", 10000) for number in range(200)]
    nests = [
        loop(10000, lambda i: Store(after, (i,), Load(before, [i]) + 1.0))
        for before, after in itertools.pairwise(stages)
    ]
    module = build(kernel([stages[0], stages[-1]], *nests, scratch=stages[1:-1]))
    result = np.zeros(10000, "float32")
    module(np.ones(10000, "float32"), result)
    assert (result == 200).all()
    assert module.get_source("ll").count("define ") <= 5


def test_arrays_that_may_be_the_same_are_not_promised_apart():
    source, out = buffer("source", "int32", 2), buffer("out", "int32", 2)
    first = Store(out, (ZERO,), Load(source, [ZERO]) + 1)
    second = Store(out, (ONE,), Load(source, [ZERO]))
    data = np.array([5, 0], "int32")
    build(kernel([source, out], first, second, in_place=frozenset([(0, 1)])))(data, data)
    assert data.tolist() == [6, 6]


def test_c_functions_are_called_for_each_lane():
    data, whole = buffer("data", "float64", 3), ramp(0, 1, 3)
    length = cast(Call(as_dtype("uint64"), "strlen", [Text('é"\\')], "pure_extern"), FLOAT64)
    call = Call(FLOAT64.with_lanes(3), "fdim", [Load(data, [whole]), length], "pure_extern")
    values = np.array([1.0, 8, 27])
    build(kernel([data], Store(data, (whole,), call)))(values)
    assert values.tolist() == [0, 4, 23]


SETTER = """
define void @set(ptr %place, i32 %value) "target-cpu"="no-such-cpu" {
  store i32 %value, ptr %place
  ret void
}
"""


def calling(name, *arguments, imports=()):
    data = buffer("data", "int32", 2)
    call = Call(INT32, name, [Address(data, ONE), *arguments], "extern")
    return kernel([data], Evaluate(call), imports=imports)


def test_imported_functions_are_linked():
    values = np.zeros(2, "int32")
    build(calling("set", index(7), imports=(SETTER,)))(values)
    assert values.tolist() == [0, 7]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (calling("not_in_any_library"), TargetError, "no such C function"),
        (calling("llvm.trap"), ExpressionError, "not the name of a C function"),
        (calling("set", imports=(SETTER,)), ExpressionError, "is imported as void"),
        (calling("set", imports=("define junk",)), TargetError, "not valid LLVM"),
        (
            calling("set", imports=('define void @set(ptr) { call void asm "?", ""() ret void }',)),
            TargetError,
            "cannot be compiled",
        ),
    ],
)
def test_bad_calls_are_refused(function, error, message):
    with pytest.raises(error, match=message):
        build(function)


def test_packed_calls_pass_arrays_scalars_and_text():
    seen = []

    def record(array, text, *scalars):
        seen.append((array.numpy().tolist(), text, *scalars))
        return 2.5

    tw.register_func("tests.backends.record", record, override=True)
    data = buffer("data", "float32", 4)
    halves = [Const(as_dtype("float16"), value) for value in (-1.5, 2**-24, np.inf)]
    scalars = [Const(INT32, -3), Const(as_dtype("bfloat16"), -3.0), *halves]
    arguments = [Address(data, ONE, [index(2)]), Text("label"), *scalars]
    call = Call(FLOAT32, "tests.backends.record", arguments, "packed")
    values = np.arange(4, dtype="float32")
    build(kernel([data], Store(data, (ZERO,), call)))(values)
    assert seen == [([1, 2], "label", -3, -3.0, -1.5, 2**-24, np.inf)]
    assert values[0] == 2.5


@pytest.mark.parametrize(
    ("target", "rows", "lanes"), [(AVX2, 6, 8), (AVX512, 14, 16), (NEON, 8, 4)]
)
def test_a_micro_kernel_keeps_its_accumulators_in_registers(target, rows, lanes):
    depth, dtype = Var("depth"), FLOAT32.with_lanes(lanes)
    left, right, out = (buffer(name, "float32", 1 << 20) for name in ("left", "right", "out"))
    tile = buffer("tile", "float32", rows * 2 * lanes)
    places = [ramp(part * lanes, 1, lanes) for part in range(rows * 2)]

    def update(k, part):
        column = Load(right, [ramp((k * 2 + part % 2) * lanes, 1, lanes)])
        row = broadcast(Load(left, [k * rows + part // 2]), lanes)
        return Store(
            tile, (places[part],), apply("fmuladd", row, column, Load(tile, [places[part]]))
        )

    function = kernel(
        [depth, left, right, out],
        *(Store(tile, (place,), constant(dtype, 0)) for place in places),
        loop(depth, lambda k: Block(tuple(update(k, part) for part in range(rows * 2)))),
        *(Store(out, (place,), Load(tile, [place])) for place in places),
        scratch=[tile],
    )
    blocks = re.split(r"\.LBB\w+:", source_text([function], target, "asm"))
    (hot,) = (block for block in blocks if re.search("vfmadd|fmla", block))
    hot = re.split(r"\tjne|\tjl|\tb\.", hot)[0]
    assert len(re.findall("vfmadd|fmla", hot)) == rows * 2
    assert not re.search(r"%rsp|%rbp|\[sp|vmovaps\t%|\tmov\tv", hot)
    assert ("zmm" in hot) == (target == AVX512)


def test_scalar_loops_are_vectorized():
    n = Var("n")
    source, out = buffer("source", "float32", n), buffer("out", "float32", Var("m"))
    function = kernel([source, out], loop(n, lambda i: Store(out, (i,), Load(source, [i]) + 1.0)))
    assert re.search(r"vaddps.*zmm", source_text([function], AVX512, "asm"))


def test_any_string_names_a_kernel():
    out = buffer('a"\0\n', "int32", 1)
    names = ['"\0 é', "main", "main "]
    body = [Store(out, (ZERO,), Const(INT32, number)) for number in range(3)]
    functions = [
        Function(name, (out,), each, frozenset([out]))
        for name, each in zip(names, body, strict=True)
    ]
    module, result = compile_functions(functions, "llvm"), np.full(1, -1, "int32")
    for number, name in enumerate(names):
        module[name](result)
        assert result[0] == number


def test_unknown_formats_are_refused():
    with pytest.raises(ArgumentError, match="format"):
        source_text([kernel([])], "llvm", "ptx")


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_index_of_a_scatter_saturates_like_any_conversion(source, dtype):
    data = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, -(2.0**31), 2.9, -0.9, -1.5] * 3, source)
    a = tw.te.placeholder(data.shape, source)
    counts = tw.te.scatter(
        (9,),
        data.shape,
        lambda i: tw.te.max(tw.te.min(a[i].astype(dtype), 4), -4) + 4,
        1,
        tw.te.sum,
    )
    kernel = tw.compile([a], counts, schedule=tw.te.create_schedule(counts.op))
    assert kernel(data).tolist() == [9, 0, 0, 3, 6, 0, 3, 0, 6]
