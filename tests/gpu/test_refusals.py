"""What no GPU can run is refused, with the stage and the numbers."""

import pytest

import tilewright as tw
from support.gpus import bind, spread
from tilewright import te
from tilewright.runtime.device_limits import resolve_target


def doubled(*shape):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A[i] * 2, "B")
    return te.create_schedule(B.op), A, B


def refused(s, arguments, pattern, target="cuda"):
    with pytest.raises(tw.ScheduleError, match=pattern):
        tw.build(s, arguments, target)


def test_an_unbound_stage():
    s, A, B = doubled(8)
    refused(s, [A, B], r"(?s)'B'.*none of its loops is bound.*test_refusals")
    refused(tw.lower(s, [A, B]), None, "'B'.*none of its loops is bound")
    s.cache_read(A, "shared", [B])
    spread(s[B])
    refused(s, [A, B], "'A.shared'.*none of its loops is bound")


def test_too_many_threads():
    s, A, B = doubled(40, 70)
    bind(s[B], ty=B.op.axis[0], tx=B.op.axis[1])
    refused(s, [A, B], r"'B'.*2800 threads \(threadIdx.x = 70, threadIdx.y = 40\).*1024")
    s, A, B = doubled(65)
    bind(s[B], tz=B.op.axis[0])
    refused(s, [A, B], "65 threads, and the limit is 64")


@pytest.mark.parametrize(
    ("scope", "columns", "target", "pattern"),
    [
        ("shared", 60000, "cuda", r"240000 bytes of shared memory \('A.shared': 240000\).*{limit}"),
        ("shared", 50000, "cuda -arch=sm_90 -max_shared_memory_per_block=166912", "166912"),
        ("shared", 20000, "cuda -arch=sm_75", "80000 bytes of shared memory.*65536"),
        # PTX also runs on later GPUs, some of which have less. That for sm_90a does not.
        ("shared", 20000, "cuda -arch=sm_70", "65536"),
        ("shared", 30000, "cuda -arch=sm_80", "(?s)101376.*-max_shared_memory_per_block"),
        ("shared", 30000, "cuda -arch=sm_90", "101376"),
        ("shared", 60000, "cuda -arch=sm_90a", "232448"),
        ("local", 100000, "cuda", "400000 bytes of local memory"),
        ("local", te.var("n"), "cuda", "'A.local', which is no constant"),
    ],
)
def test_too_much_memory(scope, columns, target, pattern):
    s, A, B = doubled(4, columns)
    row = s.cache_read(A, scope, [B])
    bind(s[B], bx=B.op.axis[0])
    s[row].compute_at(s[B], B.op.axis[0])
    limit = resolve_target(target).max_shared_memory_per_block
    refused(s, [A, B], pattern.format(limit=limit), target)


def test_bindings_that_would_race():
    A, k = te.placeholder((4, 8), name="A"), te.reduce_axis((0, 8), "k")
    S = te.compute((4,), lambda i: te.sum(A[i, k], axis=k), "S")
    s = te.create_schedule(S.op)
    with pytest.raises(tw.ScheduleError, match="blocks would race"):
        bind(s[S], bx=k)
    with pytest.raises(tw.ScheduleError, match=r"no index 'threadIdx\.w'"):
        bind(s[S], tw=k)
    bind(s[S], tx=k)
    with pytest.raises(tw.ScheduleError, match="'k' is bound to it already"):
        bind(s[S], tx=S.op.axis[0])
    with pytest.raises(tw.ScheduleError, match="not a scan"):
        s[S].env_threads([te.thread_axis("threadIdx.x")])
    with pytest.raises(tw.ScheduleError, match="not a condition"):
        s[S].set_store_predicate(3)


def test_scatters_that_would_race():
    keys = te.placeholder((9,), "int32", "keys")
    last = te.scatter((4,), (9,), keys, keys)
    with pytest.raises(tw.ScheduleError, match="must run in order"):
        spread(te.create_schedule(last.op)[last])
    counts = te.scatter((4,), (9,), keys, te.const(1, "int8"), te.sum)
    s = te.create_schedule(counts.op)
    spread(s[counts])
    refused(s, [keys, counts], "no atomic update takes int8")


def test_an_attached_stage_cannot_span_blocks():
    s, A, B = doubled(64)
    tile = s.cache_read(A, "shared", [B])
    s[tile].compute_at(s[B], spread(s[B]))
    bind(s[tile], by=s[tile].op.axis[0])
    refused(s, [A, B], "computed inside 'B', and so by one block")


def test_no_barrier_in_a_loop_that_threads_leave_at_different_times():
    A = te.placeholder((32,), name="A")

    def prefix(i):
        k = te.reduce_axis((0, i), "k")
        return te.sum(A[k], axis=k)

    S = te.compute((32,), prefix, "S")
    s = te.create_schedule(S.op)
    tile = s.cache_read(A, "shared", [S])
    bind(s[S], tx=S.op.axis[0])
    s[tile].compute_at(s[S], S.op.reduce_axis[0])
    refused(s, [A, S], "differs between them")


def test_targets():
    s, A, B = doubled(8)
    spread(s[B])
    with pytest.raises(tw.TargetError, match="which a CPU does not have"):
        tw.build(s, [A, B], "llvm")
    with pytest.raises(tw.TargetError, match="'sm_81' is not a known CUDA architecture"):
        tw.build(s, [A, B], "cuda -arch=sm_81")


def test_a_kernel_cannot_call_c():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: tw.tir.call_pure_extern("float32", "cbrtf", A[i]), "B")
    s = te.create_schedule(B.op)
    spread(s[B])
    with pytest.raises(tw.TargetError, match="cannot call 'cbrtf'"):
        tw.build(s, [A, B], "cuda")
