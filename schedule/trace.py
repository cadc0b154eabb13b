"""The trace: every primitive that was applied to a schedule, as data that replays.

Stages are numbered in order of creation and axes by their place in `all_iter_vars`, so a trace
fits any computation of the same structure, whatever its names.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from ..ir.errors import ScheduleError
from ..ir.expr import IntConst
from ..ir.operation import Operation
from ..ir.tensor import IterVar, Tensor
from .binding import fixed_width, thread_from_data
from .layout import IndexMap, LayoutError

if TYPE_CHECKING:
    from .schedule import Schedule

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Owner = TypeVar("Owner", bound="Traced")

# Replay calls nothing but these, so a stored trace cannot run other code.
_PRIMITIVES: set[tuple[str, str]] = set()


class Traced:
    """A schedule, or one of its stages or groups."""

    schedule: Schedule
    number: int | None = None


@dataclass(frozen=True)
class Step:
    """One call. Arguments are JSON values, in which a dictionary stands for an object."""

    primitive: str
    owner: int | None  # None for a method of the schedule itself
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


def recorded(
    method: Callable[Concatenate[Owner, Parameters], Result],
) -> Callable[Concatenate[Owner, Parameters], Result]:
    """Add each successful call of a primitive to the trace, unless another primitive made it."""
    owner_class, name = method.__qualname__.split(".")
    _PRIMITIVES.add((owner_class, name))

    @functools.wraps(method)
    def wrapper(owner: Owner, /, *values: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        schedule = owner.schedule
        if schedule.is_recording:
            return method(owner, *values, **keywords)
        # Encoded first: the primitive may replace the axes that it is given.
        encoder = _Encoder(owner, [*values, *keywords.values()])
        step = Step(
            name,
            owner.number,
            tuple(map(encoder.encode, values)),
            {key: encoder.encode(value) for key, value in keywords.items()},
        )
        schedule.is_recording = True
        try:
            result = method(owner, *values, **keywords)
        finally:
            schedule.is_recording = False
        schedule.steps.append(step)
        return result

    return wrapper


class _Encoder:
    def __init__(self, owner: Traced, values: Sequence[Any]):
        self.schedule = owner.schedule
        # Stages may share a reduce axis, so those that the call names are searched first.
        self.nearby: list[Any] = [value for value in values if isinstance(value, Traced)]
        self.nearby.append(owner)
        for value in values:
            if isinstance(value, Tensor) and value.op in self.schedule.stage_map:
                self.nearby.append(self.schedule[value])

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, IntConst):
            return int(value)
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, IndexMap):
            return {"index_map": [value.rank, value.trees]}
        if isinstance(value, Traced) and value.schedule is self.schedule:
            return {"stage": value.number}
        if isinstance(value, Tensor) and value.op in self.schedule.stage_map:
            return {"tensor": [self.schedule[value].number, value.value_index]}
        if isinstance(value, Operation) and value in self.schedule.stage_map:
            return {"operation": self.schedule[value].number}
        if isinstance(value, IterVar) and value.iter_type == IterVar.ThreadIndex:
            return {"thread": [value.thread_tag, fixed_width(value)]}
        if isinstance(value, IterVar):
            for stage in self.nearby:
                axis = getattr(stage, "aliases", {}).get(value, value)
                if axis in getattr(stage, "all_iter_vars", ()):
                    return {"axis": [stage.number, stage.all_iter_vars.index(axis)]}
        return {"object": value}


def decode(value: Any, schedule: Schedule) -> Any:
    """The argument that an encoded one stands for in `schedule`."""
    if isinstance(value, list):
        return [decode(item, schedule) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    numbered: Sequence[Any] = schedule.numbered
    match kind:
        case "stage":
            return numbered[content]
        case "tensor":
            return numbered[content[0]].origin_op.output(content[1])
        case "operation":
            return numbered[content].origin_op
        case "axis":
            return numbered[content[0]].all_iter_vars[content[1]]
        case "thread":
            return thread_from_data(*content)
        case "index_map":
            return IndexMap(*content)
        case "object":
            return content
    raise KeyError(kind)


def apply_step(step: Step, schedule: Schedule) -> Any:
    try:
        owner = schedule if step.owner is None else schedule.numbered[step.owner]
        if (type(owner).__name__, step.primitive) not in _PRIMITIVES:
            raise KeyError(step.primitive)
        method = getattr(owner, step.primitive)
        values = [decode(value, schedule) for value in step.arguments]
        keywords = {key: decode(value, schedule) for key, value in step.keywords.items()}
        return method(*values, **keywords)
    except ScheduleError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, LayoutError) as error:
        raise ScheduleError(
            f"the step {step.primitive!r} of a trace does not fit this computation ({error!r})",
            "replay a trace on a computation with the structure that it was recorded on",
        ) from None


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return not (isinstance(value, dict) and "object" in value)


def steps_to_data(steps: Iterable[Step]) -> list[list[Any]]:
    """The steps as JSON values."""
    data = []
    for step in steps:
        if not _is_data([*step.arguments, *step.keywords.values()]):
            raise ScheduleError(
                f"the step {step.primitive!r} cannot be stored: it holds a symbolic value or a "
                "tensor intrinsic"
            )
        data.append([step.primitive, step.owner, list(step.arguments), dict(step.keywords)])
    return data


def steps_from_data(data: Any) -> list[Step]:
    try:
        steps = [
            Step(str(primitive), owner, tuple(arguments), dict(keywords))
            for primitive, owner, arguments, keywords in data
        ]
        steps_to_data(steps)
    except (TypeError, ValueError, RecursionError) as error:
        raise ScheduleError(f"this is not a schedule trace ({error})") from None
    return steps
