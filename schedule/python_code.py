"""Printing a trace as the Python that would record it."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..ir.operation import ScanOp
from ..ir.tensor import IterVar, Tensor
from .layout import IndexMap
from .stage import Stage
from .trace import Step, apply_step

if TYPE_CHECKING:
    from .schedule import Schedule

_SHORT_PARTS = {"outer": "o", "inner": "i", "fused": "f"}


class _Writer:
    """Replays steps on a fresh schedule, naming each object when it is first needed."""

    def __init__(self, schedule: Schedule):
        self.schedule = schedule
        self.taken = {"s", "te", "float"}
        self.names: dict[int, str] = {}
        self.alive: list[Any] = []  # keeps the ids in the tables valid
        outputs = [self.name(op.output(0), op.name) for op in schedule.outputs]
        ops = ", ".join(f"{name}.op" for name in outputs)
        self.lines = [
            "from tilewright import te",
            "",
            f"s = te.create_schedule({ops if len(outputs) == 1 else f'[{ops}]'})",
        ]

    def name(self, value: Any, hint: str) -> str:
        base = re.sub(r"[^0-9A-Za-z_]+", "_", hint)[:40] or "tensor"
        base = f"_{base}" if base[0].isdigit() or keyword.iskeyword(base) else base
        name, count = base, 1
        while name in self.taken:
            count += 1
            name = f"{base}_{count}"
        self.taken.add(name)
        self.names[id(value)] = name
        self.alive.append(value)
        return name

    def name_axis(self, axis: IterVar) -> str:
        first, *parts = axis.name.split(".")
        suffix = "".join(_SHORT_PARTS.get(part, f"_{part}_") for part in parts)
        return self.name(axis, f"{first}_{suffix}".replace("__", "_").strip("_") or "axis")

    def tensor(self, stage: Stage, place: int = 0) -> str:
        tensor = stage.origin_op.output(place)
        if id(tensor) not in self.names:
            source = f"s.stages[{self.schedule.stages.index(stage)}].origin_op.output({place})"
            self.lines.append(f"{self.name(tensor, tensor.name)} = {source}")
        return self.names[id(tensor)]

    def member(self, number: int) -> str:
        member = self.schedule.numbered[number]
        return f"s[{self.tensor(member)}]" if isinstance(member, Stage) else self.names[id(member)]

    def axis(self, stage: Stage, place: int) -> str:
        axis, op = stage.all_iter_vars[place], stage.op
        if id(axis) not in self.names:
            field = "axis" if axis in op.axis else "reduce_axis"
            source = f"s[{self.tensor(stage)}].op"
            if isinstance(op, ScanOp):
                self.lines.append(f"{self.name_axis(axis)} = {source}.scan_axis")
            elif axis in getattr(op, field):
                names = [self.name_axis(each) for each in getattr(op, field)]
                self.lines.append(f"{_unpacking(names)} = {source}.{field}")
            else:
                source = f"s[{self.tensor(stage)}].all_iter_vars[{place}]"
                self.lines.append(f"{self.name_axis(axis)} = {source}")
        return self.names[id(axis)]

    def argument(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self.argument, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if not isinstance(value, dict):
            return repr(value)
        ((kind, content),) = value.items()
        numbered: Sequence[Any] = self.schedule.numbered
        match kind:
            case "stage":
                return self.member(content)
            case "tensor":
                return self.tensor(numbered[content[0]], content[1])
            case "operation":
                return f"{self.tensor(numbered[content])}.op"
            case "axis":
                return self.axis(numbered[content[0]], content[1])
            case "index_map":
                return repr(IndexMap(*content))
            case "thread":
                tag, width = content
                return f"te.thread_axis({'' if width is None else f'(0, {width}), '}{tag!r})"
        return repr(content)

    def write(self, step: Step) -> None:
        owner = "s" if step.owner is None else self.member(step.owner)
        arguments = [self.argument(value) for value in step.arguments]
        arguments += [f"{key}={self.argument(value)}" for key, value in step.keywords.items()]
        call = f"{owner}.{step.primitive.lstrip('_')}({', '.join(arguments)})"
        result = apply_step(step, self.schedule)
        several = isinstance(result, list | tuple)
        values = list(result) if several else [result]
        if result is None or all(id(value) in self.names for value in values):
            self.lines.append(call)
            return
        names = [
            self.name_axis(value)
            if isinstance(value, IterVar)
            else self.name(value, value.name if isinstance(value, Tensor) else "group")
            for value in values
        ]
        self.lines.append(f"{_unpacking(names) if several else names[0]} = {call}")


def _unpacking(names: Sequence[str]) -> str:
    return f"({names[0]},)" if len(names) == 1 else ", ".join(names)


def to_python(steps: Sequence[Step], fresh: Schedule) -> str:
    writer = _Writer(fresh)
    for step in steps:
        writer.write(step)
    return "\n".join(writer.lines) + "\n"
