"""Where a kernel's time goes: a second build of it, which reads the clock between its loop nests.

That build also works out each nest's operations and bytes, so symbolic sizes need no solving here.
"""

from __future__ import annotations

import math
import numbers
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...ir.buffer import Buffer
from ...ir.definition import Definition
from ...ir.dtype import FLOAT32, FLOAT64, INT32, INT64, DType
from ...ir.errors import ArgumentError
from ...ir.expr import ONE, ZERO, Address, Call, Expr, Load, index_constant
from ...ir.indexing import to_index
from ...ir.operation import ComputeOp, Operation, ScanOp, ScatterOp
from ...ir.operators import binary, cast
from ...ir.statement import Evaluate, Function, Statement, Store, block
from ...ir.tensor import Tensor
from ...lower.stages.graph import Graph, Node, enclosing
from ...runtime.module import Module
from ...runtime.threads import get_num_threads
from ...runtime.timing import duration
from ...schedule.frozen import FrozenStage
from .roofline import Roofline, operations_at_a_point, roofline_of

__all__ = ["Profile", "StageProfile"]

# A row of the log is a struct timespec, then the work of the nest that starts at that time, then
# the clock to read.
_COLUMNS = _SECONDS, _NANOSECONDS, _OPERATIONS, _BYTES, _CLOCK = range(5)
_LEAST_RUNS = 3


@dataclass(frozen=True)
class StageProfile:
    """One loop nest: the stage `name`, with the stages that are `fused` into it.

    `operations` is None if their number depends on data or on a loop's position.
    """

    name: str
    shape: str
    fused: tuple[str, ...]
    seconds: float
    operations: int | None
    bytes: int
    roofline: Roofline | None


@dataclass(frozen=True)
class Profile:
    """A kernel's loop nests, in the order in which they run. It prints as a table."""

    stages: tuple[StageProfile, ...]

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)

    def __str__(self) -> str:
        rows = [["stage", "shape", "time", "share", "GFLOP/s", "GB/s", "of roofline"]]
        for stage in self.stages:
            seconds, limit = max(stage.seconds, 1e-9), stage.roofline
            name = stage.name if stage.name.isprintable() else repr(stage.name)
            rows.append([
                f"{name} +{len(stage.fused)}" if stage.fused else name,
                stage.shape,
                duration(stage.seconds),
                f"{stage.seconds / max(self.seconds, 1e-9):.1%}",
                f"{stage.operations / seconds / 1e9:.1f}" if stage.operations else "-",
                f"{stage.bytes / seconds / 1e9:.1f}",
                f"{limit.share:.0%} {limit.bound:7}" if limit else "-",
            ])  # fmt: skip
        rows.append(["total", "", duration(self.seconds), "", "", "", ""])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = "<<>>>>>"
        return "\n".join(
            "  ".join(f"{x:{y}{z}}" for x, y, z in zip(row, sides, widths, strict=True)).rstrip()
            for row in rows
        )


def _points(definition: Definition) -> Expr | None:
    axes = {each.var for each in definition.domain}
    if any(x.extent.reads_memory or x.extent.variables & axes for x in definition.domain):
        return None
    return math.prod((binary("max", x.extent, ZERO) for x in definition.domain), start=ONE)


def _elements(tensor: Tensor) -> Expr:
    return math.prod(map(to_index, tensor.shape), start=ONE)


def _element_bytes(tensor: Tensor) -> Expr:
    return index_constant(tensor.dtype.itemsize * tensor.dtype.lanes)


class _Nest:
    """The nodes that run as one statement of the kernel."""

    def __init__(self, root: Node, nodes: Sequence[Node], graph: Graph, counted: set[FrozenStage]):
        self.name, self.nodes = root.name, nodes
        self.shape = " x ".join(map(str, root.outputs[0].shape))
        self.dtype: DType = FLOAT64 if root.outputs[0].dtype.scalar is FLOAT64 else FLOAT32
        self.stages = list(self._stages(graph.inlined, counted))
        self.fused = tuple(x.origin_op.name for x in self.stages if x is not root.stage)

    def _stages(
        self, inlined: Mapping[Operation, FrozenStage], counted: set[FrozenStage]
    ) -> Iterator[FrozenStage]:
        """An inlined stage counts once, for the first nest that evaluates it."""
        pending = [stage for node in self.nodes for stage in (node.result, node.stage)]
        while pending:
            if (stage := pending.pop()) not in counted:
                counted.add(stage)
                yield stage
                pending += [inlined[x.op] for x in stage.op.input_tensors if x.op in inlined]

    def operations(self) -> Expr:
        """-1 if they cannot be counted."""
        total: Expr = ZERO
        for op in (stage.op for stage in self.stages if not isinstance(stage.op, ScanOp)):
            if not isinstance(op, ComputeOp | ScatterOp):
                return index_constant(-1)
            if (points := _points(op.definition)) is None:
                return index_constant(-1)
            total = total + points * index_constant(operations_at_a_point(op.definition))
        return total

    def bytes(self) -> Expr:
        """What it reads from outside and leaves behind. A look-up reads only a part of a table."""
        made = {tensor for node in self.nodes for tensor in node.outputs}
        for op in (node.stage.op for node in self.nodes):
            made.update(op.state_placeholder if isinstance(op, ScanOp) else ())
        counts = {x: _elements(x) for node in self.nodes if not node.parent for x in node.outputs}
        for node in self.nodes:
            points = node.definition and _points(node.definition)
            for tensor in (each for each in node.inputs() if each not in made):
                size = _elements(tensor)
                is_bounded = points is not None and not isinstance(node.stage.op, ScanOp)
                read = counts.get(tensor, ZERO) + points if is_bounded else size
                counts[tensor] = binary("min", size, read)
        return sum((count * _element_bytes(x) for x, count in counts.items()), ZERO)


class Probes:
    """Statements that fill a log, which becomes the kernel's last parameter."""

    def __call__(self, graph: Graph) -> dict[Node, Statement]:
        """The statement to run before each nest."""
        members: dict[Node, list[Node]] = {}
        for node in graph.nodes:
            root = [node, *(outer for outer, _ in enclosing(node))][-1]
            members.setdefault(root.host or root, []).append(node)
        # Nodes that share loops run where the last of them stands.
        places = {node: place for place, node in enumerate(graph.nodes)}
        roots = sorted(members, key=lambda root: places[members[root][-1]])
        counted: set[FrozenStage] = set()
        self.nests = [_Nest(root, members[root], graph, counted) for root in roots]
        self.shape = (len(roots) + 1, len(_COLUMNS))
        self.log = Buffer("profile", INT64, tuple(map(index_constant, self.shape)))
        return {
            nest.nodes[-1]: block([
                self._note(row, _OPERATIONS, nest.operations()),
                self._note(row, _BYTES, nest.bytes()),
                self._read_clock(row),
            ])
            for row, nest in enumerate(self.nests)
        }  # fmt: skip

    def _note(self, row: int, column: int, value: Expr) -> Statement:
        return Store(self.log, (index_constant(row), index_constant(column)), cast(value, INT64))

    def _read_clock(self, row: int) -> Statement:
        place = Address(self.log, index_constant(row * len(_COLUMNS)))
        clock = cast(Load(self.log, (index_constant(row), index_constant(_CLOCK))), INT32)
        return Evaluate(Call(INT32, "clock_gettime", (clock, place), "extern"))

    def completed(self, function: Function) -> Function:
        return replace(
            function,
            parameters=(*function.parameters, self.log),
            body=block([function.body, self._read_clock(len(self.nests))]),
            outputs=function.outputs | {self.log},
        )


class Profiler:
    """`build` makes the kernel again, with probes."""

    def __init__(self, build: Callable[[Probes], Module]):
        self._build, self._probes = build, Probes()

    @cached_property
    def _module(self) -> Module:
        return self._build(self._probes)

    def __call__(self, arguments: Sequence[Any], seconds: float) -> Profile:
        if not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < math.inf:
            raise ArgumentError(f"seconds must be a number that is not negative, not {seconds!r}")
        module, log = self._module, np.zeros(self._probes.shape, "int64")
        # A lone thread's own clock leaves out the time that other programs take from it.
        alone = get_num_threads() == 1
        log[:, _CLOCK] = time.CLOCK_THREAD_CPUTIME_ID if alone else time.CLOCK_MONOTONIC
        least = np.full(len(self._probes.nests), np.iinfo("int64").max)
        runs, end = 0, time.perf_counter() + seconds
        while runs < _LEAST_RUNS or time.perf_counter() < end:
            module(*arguments, log)
            times = np.diff(log[:, _SECONDS] * 10**9 + log[:, _NANOSECONDS])
            least, runs = np.minimum(least, times), runs + 1
        stages = []
        for nest, taken, row in zip(self._probes.nests, least.tolist(), log.tolist(), strict=False):
            operations, size = None if row[_OPERATIONS] < 0 else row[_OPERATIONS], row[_BYTES]
            limit = roofline_of(operations, size, nest.dtype, taken * 1e-9)
            stages.append(
                StageProfile(
                    nest.name, nest.shape, nest.fused, taken * 1e-9, operations, size, limit
                )
            )
        return Profile(tuple(stages))
