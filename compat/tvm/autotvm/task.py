"""`tvm.autotvm.task`: templates, and a template with its arguments and target."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from .... import te
from ....ir.expr import Const, Var
from ....ir.target import Target, as_target
from ....ir.tensor import Tensor
from ....schedule.schedule import Schedule
from ....tune.counting import count_work
from ....tune.problem import Problem, split_arguments
from . import dispatch as dispatcher
from . import space
from .dispatch import ApplyConfig, DispatchContext
from .entities import InstantiationError, refuse
from .space import ConfigEntity, ConfigSpace

__all__ = [
    "ApplyConfig",
    "ConfigEntity",
    "ConfigSpace",
    "DispatchContext",
    "Task",
    "create",
    "dispatcher",
    "get_config",
    "space",
    "template",
]

_templates: dict[str, Callable[..., Any]] = {}


def serialize_args(value: Any) -> Any:
    """Arguments as values that can be hashed and logged."""
    if isinstance(value, Tensor):
        return "TENSOR", serialize_args(value.shape), str(value.dtype)
    if isinstance(value, list | tuple):
        return tuple(map(serialize_args, value))
    if isinstance(value, Const):
        return value.value
    if isinstance(value, str):
        return str(value)
    if value is None or isinstance(value, bool | Var):
        return value
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise refuse(f"a template cannot take {value!r}", "give numbers, strings, tuples and tensors")


def _restored(value: Any) -> Any:
    is_tensor = isinstance(value, tuple) and len(value) == 3 and value[0] == "TENSOR"
    return te.placeholder(value[1], value[2]) if is_tensor else value


def template(task_name: Any, func: Callable[..., Any] | None = None) -> Any:
    """Register a function that returns (schedule, arguments), and calls `get_config`."""
    if callable(task_name):  # the older form, with no name
        return template(task_name.__name__, task_name)
    if func is None:
        return functools.partial(template, task_name)
    _templates[task_name] = func

    @functools.wraps(func)
    def configured(*arguments: Any) -> Any:
        workload = (task_name, *serialize_args(arguments))
        with ApplyConfig(DispatchContext.current.query(None, workload)):
            return func(*arguments)

    vars(configured)["task_name"] = task_name
    return configured


def get_config() -> ConfigSpace:
    """The configuration of the template that is running."""
    return DispatchContext.current.query(None, None)


class Task:
    def __init__(self, name: str, args: Sequence[Any], target: Target | None = None):
        self.name, self.args, self.target = name, serialize_args(args), target
        self.kwargs: dict[str, Any] = {}
        self.target_host: Target | None = None
        self.config_space = ConfigSpace()
        self.flop: float = 0

    @property
    def workload(self) -> tuple[Any, ...]:
        return (self.name, *self.args)

    def instantiate(self, config: ConfigSpace) -> tuple[Schedule, list[Any]]:
        """The template's schedule and arguments under `config`."""
        if self.name not in _templates:
            raise refuse(f"there is no template {self.name!r}", "register it with autotvm.template")
        config.flop, config.errors = 0, []
        with ApplyConfig(config), as_target(self.target):
            result = _templates[self.name](*map(_restored, self.args))
        match result:
            case [Schedule() as schedule, [*arguments]] if all(
                isinstance(each, Tensor | Var) for each in arguments
            ):
                return schedule, arguments
        raise refuse(f"the template {self.name!r} must return a schedule and a list of tensors")

    def instantiate_valid(self, config: ConfigSpace) -> tuple[Schedule, list[Any]]:
        result = self.instantiate(config)
        if config.errors:
            raise InstantiationError("; ".join(map(str, config.errors)))
        return result

    def problem(self, arguments: Sequence[Any]) -> Problem:
        inputs, outputs = split_arguments(arguments)
        if not outputs:
            raise refuse(f"the template {self.name!r} lists no computed tensor")
        return Problem(inputs, outputs, as_target(self.target), self.name)

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args}, workload={self.workload})"


def create(task_name: Any, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    """A task, whose `config_space` holds the knobs that the template defines for `args`."""
    machine = Target(as_target(target), target_host)
    task = Task(getattr(task_name, "task_name", task_name), args, machine)
    task.target_host = machine.host
    _, arguments = task.instantiate(task.config_space)
    task.flop = task.config_space.flop or float(count_work(task.problem(arguments)).operations or 0)
    return task
