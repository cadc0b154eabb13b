"""What the speed of the large kernels rests on, as far as it shows without a GPU."""

import re

import numpy as np
import pytest

import tilewright as tw
from support.gpus import architectures_for, assemble, bind, find_ptxas, whole_numbers
from support.shared_banks import counting_conflicts
from tilewright import te, topi
from tilewright.plan.planner import plan_computation

H100 = "cuda -arch=sm_90 -max_shared_memory_per_block=232448"


def product(m, n, k, dtype, transposed=(False, False)):
    shapes = [x[::-1] if flip else x for x, flip in zip([(m, k), (k, n)], transposed, strict=True)]
    inputs = [te.placeholder(shape, dtype) for shape in shapes]
    return inputs, topi.nn.matmul(*inputs, transpose_a=transposed[0], transpose_b=transposed[1])


def aligned_kernels(ptx):
    """Those for arrays that start on 16 bytes, as every allocator's do."""
    entries = ptx.split(".entry ")[1:]
    return [entry for entry in entries if "_general" not in entry.partition("(")[0]]


def opcodes(kernel, pattern):
    return set(re.findall(rf"^\s*(?:@\S+\s+)?({pattern}\S*)", kernel, re.MULTILINE))


@pytest.fixture
def emulator(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.sweep), H100])
def test_the_4096_product_has_wide_loads_and_no_spills(dtype, target):
    ptx = tw.compile(*product(4096, 4096, 4096, dtype), target).get_source("ptx")
    (kernel,) = aligned_kernels(ptx)
    assert not opcodes(kernel, r"(?:ld\.global|ld\.local|st\.local|st\.shared)")
    copies = re.findall(r"cp\.async\.\w+\.shared\.global \[.*?\], \[.*?\], (\d+)", kernel)
    assert set(copies) == {"16"}
    if dtype == "float32":
        assert opcodes(kernel, r"(?:ld\.shared|mma)") == {"ld.shared.v4.b32"}
        assert opcodes(kernel, r"st\.global") == {"st.global.v4.b32"}
    else:
        assert not opcodes(kernel, r"(?:ld\.shared|fma)")
        assert opcodes(kernel, "mma") == {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"}
    if not find_ptxas():
        pytest.skip("ptxas is not installed")
    report = assemble(ptx, architectures_for(ptx)[0])
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)) == {"0"}


@pytest.mark.parametrize(
    ("dtype", "transposed", "target"),
    [
        ("float32", (False, False), H100),
        ("float16", (False, False), H100),
        *(
            pytest.param(dtype, transposed, "cuda", marks=pytest.mark.sweep)
            for dtype in ("float32", "float16")
            for transposed in [(False, True), (True, False)]
        ),
    ],
)
def test_the_tile_of_the_4096_product_has_no_bank_conflicts(dtype, transposed, target, emulator):
    large = plan_computation(product(4096, 4096, 4096, dtype, transposed)[1], target, (), 1)
    # One multiprocessor has as much use for a large tile on a small product.
    target = f"{target} -multiprocessors=1"
    inputs, output = product(256, 256, 256, dtype, transposed)
    small = plan_computation(output, target, (), 1)
    assert len({re.search("blocks .*", x.explanation())[0] for x in (small, large)}) == 1
    schedule = small.schedule
    a, b = whole_numbers(256, 256), whole_numbers(256, 256)[::-1].copy()
    with counting_conflicts() as counts:
        got = tw.compile(inputs, output, target, schedule=schedule)(
            a.astype(dtype), b.astype(dtype)
        )
    wanted = (a.T if transposed[0] else a) @ (b.T if transposed[1] else b)
    np.testing.assert_array_equal(got, wanted.astype(dtype))
    assert counts.requests > 1000
    assert counts.replays == 0


def test_the_count_finds_the_conflicts_that_padding_removes(emulator):
    x, values = te.placeholder((32, 32)), whole_numbers(32, 32)
    y = topi.transpose(x)
    s = te.create_schedule(y.op)
    tile = s.cache_read(x, "shared", [y])
    s[tile].compute_at(s[y], s[y].fuse())
    for stage in (s[y], s[tile]):
        bind(stage, ty=stage.op.axis[0], tx=stage.op.axis[1])
    for schedule, replays in [(s, 32 * 31), (None, 0)]:
        with counting_conflicts() as counts:
            assert (tw.compile([x], y, "cuda", schedule=schedule)(values) == values.T).all()
        assert (counts.requests, counts.replays) == (64, replays)


@pytest.mark.parametrize(
    ("operator", "launches"),
    [
        (lambda x, v: topi.nn.relu(x + v), 1),
        (lambda x, v: topi.nn.softmax(x), 1),
        (lambda x, v: topi.nn.layer_norm(x, v, v, [1]), 1),
        (lambda x, v: topi.sum(x, 1), 1),
        (lambda x, v: topi.sum(x), 3),
    ],
)
def test_kernels_that_are_bound_by_memory_load_16_bytes(operator, launches):
    x, v = te.placeholder((16384, 4096)), te.placeholder((4096,))
    kernels = aligned_kernels(tw.compile([x, v], operator(x, v), H100).get_source("ptx"))
    assert len(kernels) == launches
    loads = re.findall(r"ld\.(?:global|local)\S*", kernels[0])
    narrow = [each for each in loads if each != "ld.global.nc.v4.b32"]
    assert len(narrow) <= 1 < len(loads)  # a norm measures from the first element of its row
