"""Whatever the planner chooses for a GPU, the answer is NumPy's."""

import re

import numpy as np
import pytest
from fuzz.checks import check as check_case
from fuzz.computations import draw_computation
from fuzz.graphs.cases import judge
from fuzz.script import Script

import tilewright as tw
from support.gpus import compile_for, whole_numbers
from support.kernel_zoo import ZOO, instantiate
from support.random_choices import RandomChoices
from tilewright import te, topi
from tilewright.graph.choices import Choices
from tilewright.plan.planner import plan_computation

pytestmark = pytest.mark.gpus("cuda", pytest.param("vulkan", marks=pytest.mark.sweep))

# It makes the planner vectorize, factor and take large tiles at the sizes of a test.
SMALL = "-multiprocessors=1 -max_num_threads=128 -max_shared_memory_per_block=16384"
SYMBOLIC = ("row_softmax", "total", "column_sums", "permutation", "running_sum")
SLOW_SYMBOLIC = ("gram_matrix", "convolution", "first_greatest", "channel_statistics")
MOVED = ("gram_matrix", "row_softmax", "permutation")


def swept(*values, unless=False):
    return pytest.param(*values, marks=() if unless else pytest.mark.sweep)


def try_zoo(name, symbolic, target, choices=None):
    inputs, outputs, reference, arrays = instantiate(name, symbolic)
    schedule, wanted = (
        plan_computation(outputs, target, (), 1, choices).schedule,
        reference(*arrays),
    )
    results = compile_for(target, inputs, outputs, schedule=schedule)(*arrays)
    for got, want in zip(results, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ZOO)
def test_default_schedule(kind, name):
    try_zoo(name, False, kind)


@pytest.mark.parametrize(
    "name", [swept(name, unless=name in SYMBOLIC) for name in SYMBOLIC + SLOW_SYMBOLIC]
)
def test_symbolic_sizes(kind, name):
    try_zoo(name, True, f"{kind} {SMALL}")


@pytest.mark.parametrize("name", [swept(name, unless=name in MOVED) for name in ZOO])
def test_random_moves(kind, name):
    try_zoo(name, False, f"{kind} {SMALL}", RandomChoices(len(name)))


@pytest.mark.parametrize("seed", [swept(x, unless=x < 104) for x in range(100, 130)])
@pytest.mark.gpus("cuda")
def test_random_graphs_under_random_moves(kind, seed):
    outcome = judge(seed, tuned=True, target=kind)
    assert outcome.verdict == "passed", outcome.details


@pytest.mark.parametrize("first", [swept(x, unless=x == 120) for x in range(120, 140, 5)])
@pytest.mark.gpus("cuda")
def test_every_random_computation_gets_a_legal_schedule(kind, first):
    for seed in range(first, first + 5):
        script, target = Script(seed), f"{kind} {SMALL}" if seed % 2 else kind
        draw_computation(script)
        values, choices = script.values, RandomChoices(seed) if seed % 3 else Choices()
        schedule = plan_computation(values["s"].outputs, target, (), 1, choices).schedule
        check_case(schedule, values["arguments"], values["data"], {}, ("replay",), target)


def launches(module):
    entries = module.get_source("ptx").split(".entry ")[1:]
    return sum("_general" not in entry.partition("(")[0] for entry in entries)


def convolution(layout, kernel_layout):
    return lambda x, w: topi.nn.relu(topi.nn.conv2d(x, w, 2, 1, 1, layout, kernel_layout))


@pytest.mark.parametrize(
    ("operator", "shapes", "dtype", "count", "instruction"),
    [
        (lambda a, b, c: topi.nn.dense(a, b, c), [(37, 41), (29, 41), (29,)], "float16", 1, "mma"),
        (topi.nn.batch_matmul, [(3, 5, 24), (3, 9, 24)], "bfloat16", 1, "ldmatrix"),
        (convolution("NHWC", "HWIO"), [(2, 9, 9, 8), (3, 3, 8, 24)], "float16", 1, "mma"),
        (convolution("NCHW", "OIHW"), [(2, 5, 9, 9), (12, 5, 3, 3)], "float32", 1, "cp.async"),
        (topi.nn.matmul, [(9, 2100), (2100, 12)], "float16", 2, "mma"),
        (topi.nn.matmul, [(9, 2100), (2100, 12)], "float32", 2, "fma"),
        (topi.sum, [(70001,)], "float32", 2, "shfl"),
        (lambda x: topi.min(x, 0), [(3001, 33)], "int32", 2, "ld.shared"),
        (lambda x: x - topi.max(x, 1, keepdims=True), [(5, 3000)], "float64", 1, "shfl"),
        (lambda x: topi.transpose(x) + x, [(70, 70)], "int8", 1, "ld.shared"),
        (lambda x: x + x, [(66001,)], "float16", 1, "ld.global.nc.v4"),
    ],
)
def test_kernels_of_each_kind(check, kind, operator, shapes, dtype, count, instruction):
    inputs = [te.placeholder(shape, dtype) for shape in shapes]
    output = operator(*inputs)
    values = [whole_numbers(*shape).astype(inputs[0].dtype.numpy) for shape in shapes]
    module = check(tw.auto_schedule(output, kind), [*inputs, output], *values)
    if kind == "cuda":
        assert launches(module) == count
        assert instruction in module.get_source("ptx")


@pytest.mark.gpus("cuda")
def test_float32_takes_the_tensor_cores_only_on_request():
    (a, b), outputs, reference, arrays = instantiate("product", False)
    for target in ("cuda", "cuda -tf32", "cuda -tf32 -arch=sm_75"):
        kernel = tw.compile([a, b], outputs[0], target)
        assert ("mma" in kernel.module.get_source("ptx")) == (target == "cuda -tf32")
        np.testing.assert_array_equal(kernel(*arrays), reference(*arrays))


@pytest.mark.sweep
def test_one_symbolic_product_serves_degenerate_sizes(kind):
    (m, n, k), dtype = map(te.size_var, "mnk"), "float16"
    a, b = te.placeholder((m, k), dtype), te.placeholder((k, n), dtype)
    kernel = compile_for(kind, [a, b], topi.nn.matmul(a, b))
    for m, n, k in [(0, 5, 5), (5, 5, 0), (1, 1, 1), (7, 72, 80), (3, 9, 67)]:
        x, y = whole_numbers(m, k), whole_numbers(k, n)
        np.testing.assert_array_equal(kernel(x.astype(dtype), y.astype(dtype)), x @ y)


def test_jit_and_constants(kind):
    x, weight = whole_numbers(9, 20), whole_numbers(12, 20)
    layer = tw.jit(target=kind)(lambda x, weight: topi.nn.relu(topi.nn.dense(x, weight)))
    np.testing.assert_array_equal(layer(x, weight), np.maximum(x @ weight.T, 0))
    a, b = te.placeholder(x.shape), te.placeholder(weight.shape)
    kernel = compile_for(kind, [a], topi.nn.dense(a, b - topi.max(b)), constants={b: weight})
    np.testing.assert_array_equal(kernel(x), x @ (weight - weight.max()).T)


def test_an_inlined_stage_can_be_an_argument(check, kind):
    x = te.placeholder((9, 40))
    doubled = x * 2.0
    total = topi.sum(doubled, 1)
    check(tw.auto_schedule(total, kind), [x, doubled, total], whole_numbers(9, 40))


@pytest.mark.gpus("cuda")
def test_the_limits_come_from_the_target():
    a = te.placeholder((4096, 4096), "float16")
    outputs = [topi.nn.matmul(a, a), topi.nn.softmax(a), topi.transpose(a)]
    ptx = tw.compile([a], outputs, f"cuda {SMALL}").module.get_source("ptx")
    sides = [line.split(maxsplit=1)[1] for line in ptx.splitlines() if ".reqntid" in line]
    assert max(np.prod(list(map(int, each.split(",")))) for each in sides) == 128
    assert "use_tensor_cores" not in tw.auto_schedule(outputs, "vulkan").to_python()


def planning_of(operator, *shapes, dtype="float32", choices=None):
    inputs = [te.placeholder(shape, dtype) for shape in shapes]
    return plan_computation(operator(*inputs), "cuda", (), 1, choices)


@pytest.mark.gpus("cuda")
@pytest.mark.parametrize(
    ("operator", "shapes", "dtype", "term"),
    [
        (topi.add, [(4096, 4096)] * 2, "float32", "main memory"),
        (topi.add, [(4, 4)] * 2, "float32", "launches"),
        (topi.nn.matmul, [(2048, 2048)] * 2, "float32", "arithmetic"),
        (topi.nn.matmul, [(2048, 2048)] * 2, "float16", "tensor cores"),
        (lambda x: topi.scanop(x, te.subtract, 0, "rest", 0), [(512, 4096)], "float32", "latency"),
    ],
)
def test_the_explanation_leads_with_what_limits_a_kernel(operator, shapes, dtype, term):
    assert f"cost: {term} " in planning_of(operator, *shapes, dtype=dtype).explanation()


@pytest.mark.gpus("cuda")
@pytest.mark.parametrize(
    "operator", [topi.transpose, lambda x: topi.sum(x, 1), lambda x: topi.matmul(x, x)]
)
def test_the_plain_launch_is_an_option_and_is_priced(operator):
    usual = Choices()
    cycles = planning_of(operator, (2048, 2048), choices=usual).cycles
    ((knob, options),) = (each for each in usual.options.items() if each[0].endswith("launch"))
    (plain,) = (x for x in options if re.fullmatch(r"blocks (\S+) 256; threads \1 256", x))
    assert planning_of(operator, (2048, 2048), choices=Choices({knob: plain})).cycles > 2 * cycles


@pytest.mark.gpus("cuda")
@pytest.mark.parametrize(
    ("shape", "is_fused"),
    [
        ((1, 1000), True),
        ((4096, 4096), True),
        ((4096, "n"), True),
        ((2, 1 << 22), False),
        ((2, "n"), False),
    ],
)
def test_a_row_stays_in_one_block_only_if_that_leaves_few_idle(shape, is_fused):
    shape = [te.size_var(x) if x == "n" else x for x in shape]
    planning = planning_of(lambda x: x - topi.max(x, 1, keepdims=True), shape)
    assert ("in each row" in planning.explanation().split("\n\n")[-1]) == is_fused


def test_triangles_and_merged_scatters_keep_their_answers(kind):
    a, places = te.placeholder((70, 70)), te.placeholder((5000,), "int32")

    def below(i, j):
        k = te.reduce_axis((i + 1, 70))
        return te.sum(a[i, k] * a[k, j], axis=k)

    product = te.compute(a.shape, below)
    lower = te.compute(a.shape, lambda i, j: te.if_then_else(j <= i, product[i, j], 0.0))
    counts = [te.scatter((9,), (5000,), places, value, te.sum) for value in (1, 2.0)]
    matrix, bins = whole_numbers(70, 70), np.arange(5000, dtype="int32") ** 2 % 9
    assert re.search(r"merged.*\.bind\(", tw.auto_schedule(counts, kind).to_python())
    got = compile_for(f"{kind} {SMALL}", [a, places], [lower, *counts])(matrix, bins)
    np.testing.assert_array_equal(got[0], np.tril(np.triu(matrix, 1) @ matrix))
    np.testing.assert_array_equal(got[1:], np.bincount(bins, minlength=9) * [[1], [2]])


@pytest.mark.gpus("cuda")
def test_a_reduction_of_constants_is_no_part_of_a_launch():
    weight, x = te.placeholder((64, 512), name="weight"), te.placeholder((64,))
    assert "weight" not in tw.explain(topi.sum(weight, 1) + x, "cuda", constants=[weight])
