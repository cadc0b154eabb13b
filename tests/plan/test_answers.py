"""Whatever the planner chooses, the answer is NumPy's."""

import numpy as np
import pytest
from fuzz.checks import check
from fuzz.computations import draw_computation
from fuzz.script import Script

import tilewright as tw
from support.kernel_zoo import ZOO, instantiate
from support.random_choices import RandomChoices
from tilewright import te, topi
from tilewright.graph.choices import Choices
from tilewright.plan.planner import plan_computation


class SmallCaches(tw.Target):
    """Makes the planner block, stage and stream at the sizes of a test."""

    cache_bytes = (1024, 8192, 32768)


def assert_right(kernel, arrays, wanted):
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    for result, want in zip(kernel(*arrays), wanted, strict=True):
        np.testing.assert_allclose(result, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", ZOO)
def test_default_schedule(name, symbolic):
    inputs, outputs, reference, arrays = instantiate(name, symbolic)
    assert_right(tw.compile(inputs, outputs), arrays, reference(*arrays))


def try_other_choices(name, seed):
    inputs, outputs, reference, arrays = instantiate(name, symbolic=seed % 3 == 2)
    fixed = {}
    if seed % 3 == 1:
        fixed = dict(zip(inputs[1:], arrays[1:], strict=True))
    schedule = plan_computation(
        outputs, SmallCaches("llvm"), fixed, 1 + seed % 5, RandomChoices(seed)
    ).schedule
    count = len(inputs) - len(fixed)
    kernel = tw.compile(inputs[:count], outputs, constants=fixed, schedule=schedule)
    assert_right(kernel, arrays[:count], reference(*arrays))


@pytest.mark.parametrize("name", ZOO)
def test_other_choices_with_constants(name):
    try_other_choices(name, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ZOO)
def test_more_choices(name):
    for seed in range(2, 8):
        try_other_choices(name, seed)


@pytest.mark.parametrize(
    "sizes", [(0, 5, 5), (5, 0, 5), (5, 5, 0), (1, 1, 1), (1, 40, 9), (7, 1, 300)]
)
def test_one_symbolic_product_serves_degenerate_sizes(sizes):
    inputs, outputs, _, _ = instantiate("product", symbolic=True)
    m, n, k = sizes
    a, b = np.full((m, k), 2, "float32"), np.full((k, n), 3, "float32")
    assert_right(tw.compile(inputs, outputs), [a, b], a @ b)


def try_random_computation(seed):
    script = Script(seed)
    draw_computation(script)
    values = script.values
    target = SmallCaches("llvm") if seed % 2 else tw.Target("llvm")
    choices = RandomChoices(seed) if seed % 4 > 1 else Choices()
    schedule = plan_computation(values["s"].outputs, target, (), 1 + seed % 3, choices).schedule
    check(schedule, values["arguments"], values["data"], {}, ("early", "native"))


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_every_random_computation_gets_a_legal_schedule(first):
    for seed in range(first, first + 10):
        try_random_computation(seed)


def test_edge_tile_whose_masked_store_is_half_full():
    # LLVM's pass against store-forwarding stalls ended the process on this one.
    inputs, outputs, reference, arrays = instantiate("product", False, m=174, n=247, k=623)
    schedule = plan_computation(outputs, "llvm", (), 1).schedule
    assert_right(tw.compile(inputs, outputs, schedule=schedule), arrays, reference(*arrays))


def test_reduction_with_a_fused_epilogue_can_still_be_an_argument():
    (a, b), (product,), _, arrays = instantiate("product", False)
    doubled = product * 2.0
    schedule = tw.auto_schedule(doubled)
    assert "epilogue=" in schedule.to_python()
    wanted = arrays[0] @ arrays[1]
    kernel = tw.compile([a, b], [product, doubled], schedule=schedule)
    assert_right(kernel, arrays, (wanted, 2 * wanted))


@pytest.mark.parametrize("rows,columns", [(150, 37), (9, 200), (64, 64)])
def test_a_transposition_of_interleaved_channels(rows, columns):
    planes = te.placeholder((2, rows, 2, columns))
    values = np.arange(4 * rows * columns, dtype="float32").reshape(2, rows, 2, columns)
    kernel = tw.compile([planes], topi.transpose(planes, (0, 3, 1, 2)))
    np.testing.assert_array_equal(kernel(values), values.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("rows", [211, te.size_var("m")])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_packed_left_operand(threads, rows, constant):
    random = np.random.default_rng(0)
    a, b = (random.integers(0, 5, (256, side)).astype("float32") for side in (211, 150))
    A, B = te.placeholder((256, rows), name="A"), te.placeholder(b.shape, name="B")
    product, fixed = topi.matmul(A, B, True), {B: b} if constant else {}
    schedule = plan_computation(product, SmallCaches("llvm"), fixed, threads).schedule
    kernel = tw.compile([A] if fixed else [A, B], product, constants=fixed, schedule=schedule)
    np.testing.assert_array_equal(kernel(a) if fixed else kernel(a, b), a.T @ b)
