"""The structure that the planner picks, for a fixed machine so that the host does not matter."""

import pytest

import tilewright as tw
from support.kernel_zoo import instantiate
from tilewright import te, topi
from tilewright.plan.planner import plan_computation

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"


def code(name, target=HASWELL, symbolic=False, **sizes):
    _, outputs, _, _ = instantiate(name, symbolic, **sizes)
    return plan_computation(outputs, target, (), 4).schedule.to_python()


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    "name,sizes",
    [
        ("product", {"m": 500, "n": 501, "k": 502}),
        ("min_plus", {"n": 500}),
        ("distances", {"m": 500, "n": 501, "k": 200}),
    ],
)
def test_any_contraction_gets_a_tile_a_pack_and_threads(name, sizes, symbolic):
    text = code(name, symbolic=symbolic, **sizes)
    assert all(step in text for step in ("cache_write(", ".pack(", ".vectorize(", ".parallel("))


@pytest.mark.parametrize(
    "target,floats",
    [
        (HASWELL, 16 * 8),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", 32 * 16),
        ("llvm -mtriple=aarch64-linux-gnu", 32 * 4),
    ],
)
def test_the_tile_fills_most_of_the_targets_registers(target, floats):
    inputs, outputs, _, _ = instantiate("product", False, m=960, n=960, k=960)
    loops = str(tw.lower(tw.auto_schedule(outputs, target), inputs + outputs))
    rows, columns = map(
        int, loops.partition("_tile = allocate(float32[")[2].split("]")[0].split(",")
    )
    assert floats / 2 < rows * columns < floats


def test_an_elementwise_reader_becomes_the_epilogue():
    assert "epilogue=" in code("distances", m=200, n=200, k=100)


def test_softmax_is_one_pass_over_its_rows():
    assert code("row_softmax", rows=500, columns=600).count("compute_at(") == 3


def test_a_stencil_pipeline_slides():
    assert ".slide()" in code("stencil_pipeline", height=2000, width=2000)


def test_a_full_reduction_is_shared_among_threads():
    text = code("total", symbolic=True, rows=2000, columns=2000)
    assert "rfactor(" in text and ".parallel(" in text
    assert "_blocks].parallel(" in code("total", rows=2000, columns=2000)


@pytest.mark.parametrize("name", ["product", "row_softmax", "total"])
def test_tiny_work_gets_no_threads(name):
    sizes = {"m": 9, "n": 9, "k": 9} if name == "product" else {"rows": 9, "columns": 20}
    assert ".parallel(" not in code(name, **sizes)


def test_the_printed_code_rebuilds_the_schedule():
    inputs, (output,), _, _ = instantiate("convolution", False)
    schedule, names = tw.auto_schedule(output), {output.name: output}
    exec(schedule.to_python(), names)
    assert str(tw.lower(names["s"], [*inputs, output])) == str(
        tw.lower(schedule, [*inputs, output])
    )


def test_a_thousand_diamonds_are_cut_into_stages_of_bounded_size():
    stage = first = te.placeholder((64,), "int32")
    for _ in range(1000):
        stage = te.compute((64,), lambda i: te.max(stage[i] - 3, 11 - stage[i]))
    schedule = tw.auto_schedule(stage)
    stored = [each for each in schedule.stages[1:] if not each.storage.inlined]
    assert 1 < len(stored) < 50
    assert "max(" in str(tw.lower(schedule, [first, stage]))


@pytest.mark.parametrize("columns,streams", [(4096, True), (4099, False)])
def test_only_aligned_rows_are_stored_past_the_caches(columns, streams):
    X, bias = te.placeholder((1 << 15, columns)), te.placeholder((columns,))
    assert ("store_non_temporal" in tw.auto_schedule(X + bias, HASWELL).to_python()) == streams


def test_a_transposed_left_operand_is_packed():
    A, B = te.placeholder((1500, 1024), name="A"), te.placeholder((1500, 700), name="B")
    assert ".pack(A" in tw.auto_schedule(topi.matmul(A, B, True), HASWELL).to_python()


def test_a_small_table_does_not_keep_the_passes_of_a_transform_apart():
    spectrum = topi.fft.rfft(te.placeholder((256, 128))).pairs
    kernel = tw.explain(spectrum, HASWELL).partition("kernel T_rfft")[2]
    assert "dft_pass" in kernel.partition("\n\n")[0]


def test_a_pad_of_short_rows_is_inlined_only_where_masks_are_cheap():
    X, W = te.placeholder((1, 8, 14, 14)), te.placeholder((8, 1, 3, 3))
    Y = topi.nn.depthwise_conv2d_nchw(X, W, 1, 1, 1)
    masked = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
    assert "compute_inline" in tw.auto_schedule(Y, masked).to_python()
    assert "compute_inline" not in tw.auto_schedule(Y, HASWELL).to_python()
