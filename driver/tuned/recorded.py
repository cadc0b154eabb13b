"""Building a computation under its best tuning record, or else under those of its kernels."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from ...ir.errors import ScheduleError
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...plan.planner import Planning, plan_computation
from ...plan.sharing import KernelChoices
from ...runtime.threads import get_num_threads
from ...schedule.schedule import Schedule, create_schedule
from ...schedule.trace import steps_from_data
from .json_lines import RecordWarning
from .records import Place, allowed, as_path, best_record, key_of, load_records

Built = TypeVar("Built")


def replayed(outputs: Sequence[Tensor], trace: Any) -> Schedule:
    """The schedule that a trace from a file describes."""
    for step in steps_from_data(trace):
        values = [*step.arguments, *step.keywords.values()]
        if step.primitive == "pragma" and any("import" in str(value) for value in values):
            raise ScheduleError("a tuning record may not import code")
    schedule = create_schedule(list(outputs))
    schedule.replay(trace)
    return schedule


def build_recorded(
    outputs: Sequence[Tensor],
    constants: Collection[Tensor],
    target: Target,
    place: Place | None,
    build: Callable[[Schedule], Built],
    winograd: bool = False,
) -> Built | None:
    """`build` of the best record's schedule. None if there is no record or, with a warning, if
    it cannot be used. Records that use Winograd's method count only with `winograd`."""
    path = as_path(place)
    try:
        if not path.exists():
            if place is not None:
                warnings.warn(f"there is no record file {path}", RecordWarning, stacklevel=3)
            return None
        key = key_of(outputs, constants, target, get_num_threads())
        record = best_record(allowed(load_records(place, key, winners_suffice=True), winograd))
    except OSError as error:
        warnings.warn(f"cannot read {path}: {error.strerror}", RecordWarning, stacklevel=3)
        return None
    if record is None:
        return None
    try:
        return build(replayed(outputs, record.trace))
    except Exception as error:  # a file may hold anything; the user's own faults will come again
        reason = str(error).partition("\n")[0]
        message = f"the tuning record of {outputs[0].name!r} in {path} is not used: {reason}"
        warnings.warn(message, RecordWarning, stacklevel=3)
        return None


def plan_recorded(
    outputs: Sequence[Tensor],
    constants: Collection[Tensor],
    target: Target,
    threads: int,
    recorded: KernelChoices,
    winograd: bool = False,
) -> Planning:
    """The planning in which each kernel takes its recorded choices, if they are still on offer."""
    planning = plan_computation(outputs, target, list(constants), threads, None, winograd, recorded)
    for name in planning.changes.misfits:
        message = f"the tuning record of the kernel {name!r} does not fit it, and is not used"
        warnings.warn(message, RecordWarning, stacklevel=3)
    return planning
