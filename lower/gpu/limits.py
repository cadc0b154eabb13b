"""What a GPU cannot run: too many threads, too much memory, or a stage with no threads at all."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ...ir.buffer import Buffer
from ...ir.errors import ScheduleError
from ...ir.expr import Const, Expr
from ...ir.statement import For, Origin
from ...ir.target import Target

MAXIMUM_DEPTH_IN_THREADS = 64  # threadIdx.z
MAXIMUM_LOCAL_BYTES = 256 << 10
MAXIMUM_PARAMETER_BYTES = 32764  # in CUDA


def size_in_bytes(buffer: Buffer) -> Expr:
    return buffer.size() * buffer.dtype.itemsize


def refusal(origin: Origin | None, reason: str, remedy: str) -> ScheduleError:
    stage = "a stage" if origin is None else f"stage {origin.stage!r}"
    return ScheduleError(
        f"{stage}: cannot run on a GPU: {reason}", remedy, origin.location if origin else None
    )


def unbound_stage(origin: Origin | None) -> ScheduleError:
    return refusal(
        origin,
        "none of its loops is bound to a block or a thread",
        "bind its loops to blockIdx and threadIdx, or inline it or attach it to a stage that is",
    )


def check_threads(loops: Sequence[For], target: Target) -> None:
    widths = {loop.kind: int(loop.stop) for loop in loops if isinstance(loop.stop, Const)}
    total, limit = prod(widths.values()), target.max_num_threads
    if total > limit:
        sides = ", ".join(f"{tag} = {width}" for tag, width in reversed(widths.items()))
        reason = f"a block has {total} threads ({sides}), and the limit is {limit}"
    elif (depth := widths.get("threadIdx.z", 1)) > MAXIMUM_DEPTH_IN_THREADS:
        reason = f"threadIdx.z has {depth} threads, and the limit is {MAXIMUM_DEPTH_IN_THREADS}"
    else:
        return
    widest = max(loops, key=lambda loop: widths[loop.kind])
    raise refusal(widest.origin, reason, "split the axis, and bind only one part to the threads")


def _listed(buffers: Sequence[Buffer]) -> str:
    return ", ".join(f"{buffer.name!r}: {size_in_bytes(buffer)}" for buffer in buffers)


def check_shared(buffers: Sequence[Buffer], total: int, origin: Origin | None, limit: int) -> None:
    if total > limit:
        raise refusal(
            origin,
            f"a block needs {total} bytes of shared memory ({_listed(buffers)}), "
            f"and the limit is {limit}",
            "use smaller tiles, attach the shared stages further in, or, for GPUs that all have "
            "more, give the target -max_shared_memory_per_block",
        )


def check_parameters(total: int, arrays: int, origin: Origin | None) -> None:
    if total > MAXIMUM_PARAMETER_BYTES:
        raise refusal(
            origin,
            f"its kernel takes {arrays} arrays, in {total} bytes of parameters, and the limit is "
            f"{MAXIMUM_PARAMETER_BYTES}",
            "combine the tensors in groups, each of which has a kernel of its own by compute_root",
        )


def check_local(buffers: Sequence[Buffer], origin: Origin | None) -> None:
    total, remedy = 0, "attach it further in, or give it a kernel of its own with compute_root"
    for buffer in buffers:
        if not isinstance(size := size_in_bytes(buffer), Const):
            reason = f"each thread needs `{size}` bytes for {buffer.name!r}, which is no constant"
            raise refusal(origin, reason, remedy)
        total += int(size)
    if total > MAXIMUM_LOCAL_BYTES:
        reason = (
            f"each thread needs {total} bytes of local memory ({_listed(buffers)}), "
            f"and the limit is {MAXIMUM_LOCAL_BYTES}"
        )
        raise refusal(origin, reason, remedy)
