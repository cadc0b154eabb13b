"""The machine's limits, measured with our own kernels, and where a kernel stands against them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ... import te
from ...ir.definition import Definition
from ...ir.dtype import FLOAT32, INDEX, DType
from ...ir.expr import Apply, Expr, operator_of
from ...ir.target import Target
from ...ir.traverse import post_order, rebuild, transform
from ...runtime import disk_cache
from ...runtime.module import Module
from ...runtime.nd import aligned_empty
from ...runtime.threads import get_num_threads
from ..build import build

MAIN_MEMORY_BYTES = 1 << 28
_LEAST_BYTES = 1 << 15
_SAMPLES, _SAMPLE_MILLISECONDS = 40, 0.5
_FREE = {"cast", "reinterpret", "select", "if_then_else", "broadcast", "ramp", "vector", "extract"}


@dataclass(frozen=True)
class Roofline:
    """Rates are per second. `share` is the least time that they allow, over the time taken."""

    peak_operations: float
    bandwidth: float | None
    bound: str  # "compute" or "memory"
    share: float

    def __str__(self) -> str:
        if self.bound == "compute" or self.bandwidth is None:
            limit = f"peak, {self.peak_operations / 1e9:.0f} GFLOP/s"
        else:
            limit = f"bandwidth for data of this size, {self.bandwidth / 1e9:.0f} GB/s"
        return f"{self.share:.0%} of the measured {limit}"


def _remembered(what: str, measure: Callable[[], float], again: bool) -> float:
    """Other programs only ever slow a measurement, so the best that was ever seen is kept."""
    host = Target("llvm")
    key, known = f"limit 1 {what} {host.cpu} {host.features} {get_num_threads()}", 0.0
    with contextlib.suppress(ValueError):
        known = float(disk_cache.load(key) or 0)
    if again or not known:
        known = max(known, measure())
        disk_cache.store(key, repr(known).encode())
    return known


def _least_seconds(module: Module, dtype: DType, *shapes: tuple[int, ...]) -> float:
    arrays = [aligned_empty(shape, dtype.numpy) for shape in shapes]
    for array in arrays:
        array.fill(1)
    # Many short samples, so that some fall where no other program is running.
    samples = _SAMPLES if sum(array.nbytes for array in arrays) < 1 << 24 else 4
    timer = module.time_evaluator(module.entry_name, None, 1, samples, _SAMPLE_MILLISECONDS)
    return timer(*arrays).min


def _measure_operations(dtype: DType) -> float:
    """An outer product that fills the registers, over operands that stay in the L1 cache."""
    host, tasks = Target("llvm"), 8 * get_num_threads()
    lanes, rows, depth, passes = host.lanes(dtype), host.vector_registers * 3 // 8, 64, 256
    a, b = te.placeholder((depth, rows), dtype), te.placeholder((depth, 2 * lanes), dtype)
    again, k = te.reduce_axis((0, passes)), te.reduce_axis((0, depth))
    shape = (tasks, rows, 2 * lanes)
    c = te.compute(shape, lambda t, i, j: te.sum(a[k, i] * b[k, j], axis=[again, k]))
    schedule = te.create_schedule(c.op)
    stage, (task, i, j) = schedule[c], c.op.axis
    vectors, vector = stage.split(j, lanes)
    stage.reorder(task, again, k, i, vectors, vector)
    stage.parallel(task)
    stage.unroll(i)
    stage.unroll(vectors)
    stage.vectorize(vector)
    schedule.cache_write(c, "local", at=task)
    module = build(schedule, [a, b, c], host)
    seconds = _least_seconds(module, dtype, (depth, rows), (depth, 2 * lanes), shape)
    return 2 * math.prod(shape) * depth * passes / seconds


def _measure_bandwidth(size: int) -> float:
    """The best of reading, copying, and copying past the caches."""
    host, rates = Target("llvm"), []
    width, threads = 4 * host.lanes(FLOAT32), get_num_threads() if size > 1 << 17 else 1
    count = te.size_var("count")
    for streams, kind in ((8, "read"), (1, "copy"), (1, "stream")):
        rows = max(size // (threads * streams * width * (4 if kind == "read" else 8)), 1)
        a = te.placeholder((threads, streams, count, width), FLOAT32)
        shape = (threads, streams, rows, width)
        if kind == "read":
            row, stream = te.reduce_axis((0, count)), te.reduce_axis((0, streams))
            b = te.compute(
                (threads, width), lambda t, j: te.sum(a[t, stream, row, j], [row, stream])
            )
        else:
            b = te.compute(a.shape, lambda *index: a[index] + 1)
        schedule = te.create_schedule(b.op)
        stage, task, vector = schedule[b], b.op.axis[0], b.op.axis[-1]
        if kind == "read":
            stage.reorder(task, row, stream, vector)
            stage.unroll(stream)
            schedule.cache_write(b, "local", at=task)
        elif kind == "stream":
            stage.store_non_temporal()
        stage.vectorize(vector)
        stage.parallel(task)
        result = (threads, width) if kind == "read" else shape
        seconds = _least_seconds(build(schedule, [a, b], host), FLOAT32, shape, result)
        rates.append(4 * (math.prod(shape) + math.prod(result)) / seconds)
    return max(rates)


def peak_operations(dtype: DType = FLOAT32, again: bool = False) -> float:
    """Operations a second on the current number of threads; a multiply-add is two."""
    return _remembered(dtype, lambda: _measure_operations(dtype), again)


def bandwidth(size: int = MAIN_MEMORY_BYTES, again: bool = False) -> float:
    """Bytes a second for data of about `size` bytes, from whichever cache holds that much."""
    size = min(1 << (max(size, _LEAST_BYTES).bit_length() - 1), MAIN_MEMORY_BYTES)
    return _remembered(f"{size} bytes", lambda: _measure_bandwidth(size), again)


def _is_arithmetic(node: Expr) -> bool:
    return isinstance(node, Apply) and node.dtype is not INDEX


def _one_side(roots: Sequence[Expr]) -> list[Expr]:
    """Where a point's position selects between values, only the deepest of them."""
    depths: dict[int, int] = {}

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if operator_of(node) in ("select", "if_then_else") and not operands[0].reads_memory:
            return max(operands[1:], key=lambda side: depths.get(id(side), 0))
        result = rebuild(node, operands)
        depths[id(result)] = 1 + max((depths.get(id(each), 0) for each in operands), default=0)
        return result

    return transform(roots, visit, _is_arithmetic)


def _arithmetic(roots: Sequence[Expr]) -> int:
    nodes = post_order(_one_side(roots), _is_arithmetic)
    return sum(
        node.dtype.lanes
        for node in nodes
        if isinstance(node, Apply)
        and node.operator not in _FREE
        and node.dtype is not INDEX
        and not node.dtype.is_bool
    )


def operations_at_a_point(definition: Definition) -> int:
    """Index arithmetic, comparisons and selections count as nothing, and `exp` as one."""
    combining = max(_arithmetic(definition.reducer.result), 1) if definition.reducer else 0
    return _arithmetic(definition.values) + combining


def roofline_of(operations: int | None, size: int, dtype: DType, seconds: float) -> Roofline | None:
    """Where so many operations on `size` bytes stand, if they took `seconds` on this CPU."""
    if not seconds > 0:
        return None
    speed, peak = (operations or 0) / seconds, peak_operations(dtype)
    if speed > peak:  # the machine was busy when the limit was measured
        peak = peak_operations(dtype, again=True)
    # With this many operations for each byte no memory is the limit, and measuring one is slow.
    if (operations or 0) > 32 * size:
        return Roofline(peak, None, "compute", speed / peak)
    rate = bandwidth(size)
    if size / seconds > rate:
        rate = bandwidth(size, again=True)
    compute, memory = speed / peak, size / seconds / rate
    return Roofline(peak, rate, "compute" if compute > memory else "memory", max(compute, memory))
