"""A template in two parts, as TOPI's are written: an operator, and the schedule of what uses it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from ....ir.operation import Operation, PlaceholderOp
from ....ir.tensor import Tensor
from .dispatch import DispatchContext
from .entities import refuse
from .space import ConfigSpace
from .task import serialize_args, template

__all__ = ["args_to_workload", "get_workload", "register_topi_compute", "register_topi_schedule"]

Function = Callable[..., Any]

_operators: dict[str, Function] = {}
# The schedule must see the knobs that its operator defined, even where there is no record.
_configurations: WeakKeyDictionary[Operation, ConfigSpace] = WeakKeyDictionary()


def args_to_workload(args: Any, task_name: str | None = None) -> tuple[Any, ...]:
    return (*([] if task_name is None else [task_name]), *serialize_args(args))


def _listed(outs: Any) -> list[Tensor]:
    return [outs] if isinstance(outs, Tensor) else list(outs)


def _operations(outs: Any) -> Iterator[Operation]:
    """Breadth first from the outputs, which is the order of a task's arguments in TVM."""
    found = list(dict.fromkeys(tensor.op for tensor in _listed(outs)))
    seen = set(found)
    for op in found:
        yield op
        for tensor in op.input_tensors:
            if tensor.op not in seen:
                seen.add(tensor.op)
                found.append(tensor.op)


def _registered(outs: Any, task_name: str | None) -> Operation | None:
    marked = [op for op in _operations(outs) if "workload" in op.attrs]
    return next((op for op in marked[::-1] if task_name in (None, op.attrs["workload"][0])), None)


def get_workload(outs: Any, task_name: str | None = None) -> Any:
    """The name and arguments of a registered operator that `outs` come from, or None."""
    op = _registered(outs, task_name)
    return None if op is None else op.attrs["workload"]


def register_topi_compute(task_name: str, func: Function | None = None) -> Any:
    """Register `func(cfg, *arguments)`, and give a function of the arguments alone."""
    if func is None:
        return functools.partial(register_topi_compute, task_name)

    @functools.wraps(func)
    def operator(*arguments: Any) -> Any:
        workload = args_to_workload(arguments, task_name)
        config = DispatchContext.current.query(None, workload)
        result = func(config, *arguments)
        op = _listed(result)[0].op
        op.attrs["workload"], _configurations[op] = workload, config
        return result

    _operators[task_name] = operator
    return operator


def register_topi_schedule(task_name: str, func: Function | None = None) -> Any:
    """Register `func(cfg, outs)`. With the operator of that name, it makes a task to tune."""
    if func is None:
        return functools.partial(register_topi_schedule, task_name)

    @functools.wraps(func)
    def schedule(outs: Any, *others: Any, **options: Any) -> Any:
        if (op := _registered(outs, task_name)) is None:
            raise refuse(
                f"these tensors do not come from the operator {task_name!r}",
                "register it with autotvm.register_topi_compute, and schedule what it returns",
            )
        return func(_configurations[op], outs, *others, **options)

    def whole(*arguments: Any) -> Any:
        if task_name not in _operators:
            raise refuse(
                f"the task {task_name!r} has a schedule but no operator",
                "register one with autotvm.register_topi_compute",
            )
        outs = _listed(_operators[task_name](*arguments))
        inputs = [op.output(0) for op in _operations(outs) if isinstance(op, PlaceholderOp)]
        return schedule(outs), [*outs, *inputs]

    template(task_name, whole)
    return schedule
