"""TVM has a schedule for each operator and target. Here all of them are the auto-scheduler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .... import te
from ....ir.target import Target
from ....ir.tensor import Tensor
from ....plan.planner import auto_schedule
from ....schedule.inlining import AutoInlineInjective
from ....schedule.schedule import Schedule, create_schedule

_THREADS = 256


def _target(fallback: str | None) -> Target:
    """The target in effect, unless it is a GPU where a CPU is meant or the other way round."""
    current = Target.current()
    if current is not None and (fallback is None or current.is_gpu == (fallback != "llvm")):
        return current
    return Target(fallback or "llvm")


def automatic(name: str, fallback: str | None) -> Callable[..., Schedule]:
    """The function that stands for one of TVM's `schedule_` functions."""

    def schedule(outs: Any, *hints: Any, **named_hints: Any) -> Schedule:
        """The automatic schedule of a tensor or a list of them. Layouts need not be given."""
        return auto_schedule(outs, _target(fallback))

    def schedule_stage(sch: Schedule, out: Tensor) -> Schedule:
        """Spread the elements of one stage of a schedule over the target's threads."""
        stage = sch[out]
        elements = stage.fuse(*stage.op.axis)
        if _target(fallback).is_gpu:
            blocks, threads = stage.split(elements, _THREADS)
            stage.bind(blocks, te.thread_axis("blockIdx.x"))
            stage.bind(threads, te.thread_axis("threadIdx.x"))
        else:
            stage.parallel(elements)
        return sch

    function = schedule_stage if name.endswith("_from_existing") else schedule
    function.__name__ = function.__qualname__ = name
    return function


def default_schedule(outs: Any, auto_inline: bool) -> Schedule:
    """The plain loops of a tensor or a list of them."""
    schedule = create_schedule([each.op for each in ([outs] if isinstance(outs, Tensor) else outs)])
    if auto_inline:
        AutoInlineInjective(schedule)
    return schedule
