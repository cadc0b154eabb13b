"""Thread axes: which loops may be bound to them, and how a trace stores one."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..ir.dtype import INT32
from ..ir.errors import user_location
from ..ir.expr import Const, IntConst, Var
from ..ir.operation import ComputeOp, ScanOp
from ..ir.statement import HARDWARE_KINDS
from ..ir.tensor import IterVar, Range

if TYPE_CHECKING:
    from .stage_state import StageState

VIRTUAL_TAGS = ("vthread", "cthread")


def is_virtual(tag: str) -> bool:
    return tag.partition(".")[0] in VIRTUAL_TAGS


def fixed_width(thread: IterVar) -> int | None:
    """How many blocks or threads the axis asks for, if it gives a number."""
    extent = None if thread.dom is None else thread.dom.extent
    return int(extent) if isinstance(extent, IntConst) and int(extent) > 0 else None


def thread_from_data(tag: Any, width: Any) -> IterVar:
    if not isinstance(tag, str):
        raise TypeError(tag)
    bounds = None if width is None else Range(Const(INT32, 0), Const(INT32, int(width)))
    return IterVar(bounds, Var(tag, INT32), IterVar.ThreadIndex, tag)


def _tag(stage: StageState, action: str, thread: Any) -> str:
    if not (isinstance(thread, IterVar) and thread.thread_tag):
        remedy = 'make one with te.thread_axis("threadIdx.x")'
        stage.refuse(action, f"{thread!r} is not a thread axis", remedy)
    if thread.thread_tag not in HARDWARE_KINDS and not is_virtual(thread.thread_tag):
        remedy = f"use one of {', '.join(HARDWARE_KINDS)}, or vthread"
        stage.refuse(action, f"a GPU has no index {thread.thread_tag!r}", remedy)
    return thread.thread_tag


def bind(stage: StageState, axis: IterVar, thread: Any) -> None:
    tag = _tag(stage, f"bind axis {axis.name!r}", thread)
    action = f"bind axis {axis.name!r} to {tag}"
    if axis.iter_type not in (IterVar.DataPar, IterVar.CommReduce):
        stage.refuse(action, "its iterations must run in order", "bind another axis")
    reduces = axis.iter_type == IterVar.CommReduce and isinstance(stage.op, ComputeOp)
    if reduces and tag.startswith("block"):
        reason = "blocks would race to update the same elements"
        stage.refuse(action, reason, "make the axis spatial with s.rfactor, or use threadIdx")
    for other in stage.leaf_iter_vars:
        bound = stage.loops.threads.get(other)
        if other is not axis and bound and bound[0].thread_tag == tag and not is_virtual(tag):
            reason = f"axis {other.name!r} is bound to it already"
            stage.refuse(action, reason, "fuse the two axes, or use another index")
    threads = {**stage.loops.threads, axis: (thread, user_location())}
    stage.loops = replace(stage.loops, threads=threads)


def keep_threads(stage: StageState, threads: Any) -> None:
    if not isinstance(stage.op, ScanOp):
        stage.refuse("set env_threads", "it is not a scan", "use bind")
    for thread in threads if isinstance(threads, list | tuple) else [threads]:
        _tag(stage, "set env_threads", thread)
    stage.loops = replace(stage.loops, keeps_threads=True)
