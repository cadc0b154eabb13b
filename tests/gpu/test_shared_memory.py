"""Tiles in shared memory and in registers, and the barriers between their writers and readers."""

import re

import pytest

import tilewright as tw
from support.gpus import architectures_for, assemble, bind, find_ptxas, spread, whole_numbers
from tilewright import te
from tilewright.runtime.device_limits import resolve_target

pytestmark = pytest.mark.gpus("cuda", "vulkan")


def matmul(m, n, k, stages=None):
    """Blocks of 32 x 32, of which each of 4 x 4 threads takes four tiles of 4 x 4."""
    A, B = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), "r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), "C")
    s = te.create_schedule(C.op)
    shared = [s.cache_read(each, "shared", [C]) for each in (A, B)]
    local = [s.cache_read(each, "local", [C]) for each in shared]
    total = s.cache_write(C, "local")
    by, bx, i, j = s[C].tile(*C.op.axis, 32, 32)
    vy, vx, i, j = s[C].tile(i, j, 16, 16)
    ty, tx, i, j = s[C].tile(i, j, 4, 4)
    bind(s[C], by=by, bx=bx, v0=vy, v1=vx, ty=ty, tx=tx)
    s[C].vectorize(j)
    s[total].compute_at(s[C], tx)
    outer, inner = s[total].split(r, 4)
    s[total].reorder(outer, inner, *s[total].op.axis)
    for each in local:
        s[each].compute_at(s[total], inner)
    s[local[1]].vectorize(s[local[1]].op.axis[1])
    for each in shared:
        s[each].compute_at(s[total], outer)
        vectors, lanes = s[each].split(s[each].fuse(*s[each].op.axis), 4)
        rows, tx = s[each].split(vectors, 4)
        bind(s[each], tx=tx, ty=s[each].split(rows, 4)[1])
        s[each].vectorize(lanes)
        if stages:
            s[each].double_buffer(stages)
    return s, [A, B, C]


def operands(m, n, k):
    return whole_numbers(m, k), whole_numbers(k, n)


@pytest.mark.parametrize(("shape", "stages"), [((64, 32, 12), None), ((37, 45, 11), 3)])
def test_matmul(check, kind, shape, stages):
    ptx = check(*matmul(*shape, stages), *operands(*shape)).get_source()
    if kind == "cuda":
        assert ".local" not in ptx and "ld.shared.v4" in ptx
        assert ("cp.async.wait_group \t1" in ptx) == bool(stages)


@pytest.mark.gpus("cuda", pytest.param("vulkan", marks=pytest.mark.sweep))
def test_matmul_of_symbolic_sizes(check, kind):
    s, arguments = matmul(te.var("m"), te.var("n"), te.var("k"), 2)
    module = check(s, arguments, *operands(33, 36, 8))
    if kind == "cuda":
        assert "cp.async.cg.shared.global" in module.get_source()
    for shape in [(5, 35, 7), (2, 4, 0)]:
        check(s, arguments, *operands(*shape), module=module)


@pytest.mark.gpus("cuda")
def test_virtual_threads_share_one_fetch_and_a_double_buffer_needs_one_barrier():
    for stages, barriers, fetches in [(None, 2, 1), (2, 1, 2)]:
        loops = str(tw.lower(*matmul(64, 64, 64, stages)))
        assert loops.count("Barrier()") == barriers
        assert loops.count("= A[") == fetches


@pytest.mark.gpus("cuda")
def test_older_gpus_double_buffer_with_ordinary_stores(check):
    module = check(*matmul(32, 32, 12, 2), *operands(32, 32, 12), target="cuda -arch=sm_75")
    assert "cp.async" not in module.get_source()


@pytest.mark.skipif(not find_ptxas(), reason="ptxas is missing: pip install nvidia-cuda-nvcc")
@pytest.mark.gpus("cuda")
def test_register_tiles_do_not_spill():
    ptx = tw.build(*matmul(1000, 1001, 999, 2), "cuda").get_source()
    for architecture in architectures_for(ptx):
        sizes = re.findall(r"(\d+) bytes (?:stack frame|spill)", assemble(ptx, architecture))
        assert set(sizes) == {"0"}


def blur(n, scope, threads, fetchers=None):
    A = te.placeholder((n + 2,), name="A")
    B = te.compute((n + 2,), lambda i: A[i] * 2, "B")
    C = te.compute((n,), lambda i: B[i] + B[i + 1] + B[i + 2], "C")
    s = te.create_schedule(C.op)
    s[B].set_scope(scope)
    rounds, tx = s[C].split(C.op.axis[0], threads)
    bind(s[C], bx=s[C].split(rounds, 2)[0], tx=tx)
    s[B].compute_at(s[C], tx)
    if fetchers:
        s[B].bind(B.op.axis[0], te.thread_axis(fetchers))
    return s, [A, C]


@pytest.mark.parametrize(
    ("scope", "fetchers"),
    [
        ("shared", "threadIdx.x"),  # more elements than threads
        ("shared", "threadIdx.y"),  # threads that the reader does not use
        ("shared", None),  # one thread fetches
        ("local", "threadIdx.x"),  # a thread would read what only its neighbour had
        ("warp", "threadIdx.x"),
        ("local", None),
    ],
)
def test_any_way_to_fetch_gives_the_answer_in_a_ragged_block(check, scope, fetchers):
    check(*blur(70, scope, 16, fetchers), whole_numbers(72))


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.gpus("cuda")
def test_both_barriers_of_a_loop_are_needed(build, device, which):
    if not device.is_emulator:
        pytest.skip("only the emulator reports races")
    module = build(*blur(256, "shared", 64, "threadIdx.x"))
    lines = module.get_source().splitlines()
    barriers = [number for number, line in enumerate(lines) if "bar.sync" in line]
    del lines[barriers[-1 - which]]
    broken = module.with_ptx("\n".join(lines))
    with pytest.raises(tw.Error, match=r"race|uninitialised"):
        broken(whole_numbers(258), whole_numbers(256))


def test_a_transpose_pads_its_tile(check, kind):
    A = te.placeholder((40, 70), name="A")
    B = te.compute((70, 40), lambda i, j: A[j, i], "B")
    s = te.create_schedule(B.op)
    tile = s.cache_read(A, "shared", [B])
    by, bx, i, j = s[B].tile(*B.op.axis, 32, 32)
    bind(s[B], by=by, bx=bx, ty=s[B].split(i, 8)[1], tx=j)
    s[tile].compute_at(s[B], bx)
    bind(s[tile], ty=s[tile].op.axis[0], tx=s[tile].op.axis[1])
    s[tile].storage_align(s[tile].op.axis[0], 32, 1)
    module = check(s, [A, B], whole_numbers(40, 70))
    if kind == "cuda":
        assert "[4224]" in module.get_source()


def reversed_rows(columns):
    A = te.placeholder((2, columns), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, columns - 1 - j], "B")
    s = te.create_schedule(B.op)
    row = s.cache_read(A, "shared", [B])
    bind(s[B], bx=B.op.axis[0], tx=s[B].split(B.op.axis[1], 1024)[1])
    s[row].compute_at(s[B], B.op.axis[0])
    bind(s[row], tx=s[row].op.axis[1])
    return s, [A, B]


@pytest.mark.gpus("cuda")
def test_shared_memory_beyond_48_kibibytes(check):
    check(*reversed_rows(13000), whole_numbers(2, 13000))


def test_shared_memory_of_symbolic_size_is_checked_at_the_call(check, kind):
    s, arguments = reversed_rows(te.var("n"))
    module = check(s, arguments, whole_numbers(2, 1500))
    check(s, arguments, whole_numbers(2, 1700), module=module)
    limit = resolve_target(kind).max_shared_memory_per_block
    with pytest.raises(tw.ArgumentError, match=f"400000 bytes of shared memory.*{limit}"):
        module(whole_numbers(2, 100000), whole_numbers(2, 100000))


def test_a_padded_convolution_reads_through_shared_memory(check):
    X, W = te.placeholder((3, 9, 8), name="X"), te.placeholder((3, 3), name="W")
    P = te.compute(
        (3, 11, 8),
        lambda c, x, n: te.if_then_else(te.all(x >= 1, x < 10), X[c, x - 1, n], 0.0),
        "P",
    )
    c, r = te.reduce_axis((0, 3), "c"), te.reduce_axis((0, 3), "r")
    Y = te.compute((9, 8), lambda x, n: te.sum(P[c, x + r, n] * W[c, r], axis=[c, r]), "Y")
    s = te.create_schedule(Y.op)
    s[P].compute_inline()
    tile, total = s.cache_read(P, "shared", [Y]), s.cache_write(Y, "local")
    s[total].compute_at(s[Y], spread(s[Y], 32))
    s[tile].compute_at(s[total], c)
    vectors, lanes = s[tile].split(s[tile].fuse(*s[tile].op.axis), 4)
    bind(s[tile], tx=vectors)
    s[tile].vectorize(lanes)
    s[tile].double_buffer()
    check(s, [X, W, Y], whole_numbers(3, 9, 8), whole_numbers(3, 3))
