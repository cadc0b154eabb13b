"""`tvm.auto_scheduler`, over `auto_schedule` and the tuner. Its logs are Tilewright's records."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...driver.build import build
from ...driver.tuned.recorded import replayed
from ...driver.tuned.records import Record, allowed, as_path, best_record, computation_of, key_of
from ...ir.errors import Error
from ...ir.operation import ComputeOp
from ...ir.target import Target, as_target
from ...ir.tensor import Tensor
from ...runtime.nd import view_of
from ...runtime.timing import duration
from ...schedule.schedule import Schedule
from ...tune import record_files
from ...tune.counting import count_work
from ...tune.engine import INTERRUPTED, Budget
from ...tune.examples import aligned_copy, example_inputs
from ...tune.problem import Problem, make_problem, split_arguments
from ...tune.progress import progress_bar
from ...tune.tuner import tune_problem
from .autotvm.entities import refuse
from .autotvm.measure import RPCRunner, check_positive
from .autotvm.task import serialize_args

__all__ = [
    "ComputeDAG",
    "LocalBuilder",
    "LocalRPCMeasureContext",
    "LocalRunner",
    "PreloadMeasuredStates",
    "RPCRunner",
    "RandomModel",
    "RecordToFile",
    "SearchTask",
    "SketchPolicy",
    "TuningOptions",
    "XGBModel",
    "make_workload_key",
    "register_workload",
]

_workloads: dict[str, Callable[..., Any]] = {}


def register_workload(
    func_name: Any, f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Register a function that returns the list of its input and output tensors."""
    if callable(func_name):
        return register_workload(func_name.__name__, func_name)
    if f is None:
        return functools.partial(register_workload, func_name)
    _workloads[func_name] = f
    return f


def make_workload_key(func: Any, args: Sequence[Any]) -> str:
    names = (name for name, function in _workloads.items() if function is func)
    name = next(names, getattr(func, "__name__", func))
    return json.dumps([name, *serialize_args(args)], default=str)


def _call_workload(name: Any, arguments: Sequence[Any]) -> Any:
    if not callable(name) and name not in _workloads:
        raise refuse(f"there is no workload {name!r}", "decorate it with register_workload")
    return (name if callable(name) else _workloads[name])(*arguments)


class ComputeDAG:
    """A computation, from its tensors or its workload key. Print it to read it."""

    def __init__(self, compute_or_sche: Any):
        tensors = compute_or_sche
        if isinstance(tensors, str):
            name, *arguments = json.loads(tensors)
            tensors = _call_workload(name, arguments)
        if not isinstance(tensors, list | tuple) or not split_arguments(tensors)[1]:
            raise refuse(f"{tensors!r} is not a computation", "list its input and output tensors")
        self.tensors = list(tensors)
        self.ops = self._problem().operations

    def _problem(self, target: Any = None, name: str | None = None) -> Problem:
        return make_problem(*split_arguments(self.tensors), target, name=name)

    @property
    def flop_ct(self) -> float:
        operations = count_work(self._problem()).operations
        return -1.0 if operations is None else float(operations)

    def __str__(self) -> str:
        lines = []
        for op in self.ops:
            if isinstance(op, ComputeOp):
                axes = ", ".join(axis.name for axis in op.axis)
                lines += [f"{x.name}({axes}) = {op.body[x.value_index]}" for x in op.outputs]
            else:
                kind = type(op).__name__.removesuffix("Op").upper()
                lines += [f"{each.name} = {kind} {each.shape}" for each in op.outputs]
        return "\n".join(lines) + "\n"


@dataclass
class RecordToFile:
    filename: Any


@dataclass
class PreloadMeasuredStates:
    filename: Any


@dataclass
class LocalBuilder:
    """`build_func` has no effect."""

    timeout: float = 15
    n_parallel: int | None = None
    build_func: Any = "default"


@dataclass
class LocalRunner:
    """Only `timeout` has an effect: the tuner decides how long to time a candidate."""

    timeout: float = 10
    number: int = 3
    repeat: int = 1
    min_repeat_ms: float = 100
    cooldown_interval: float = 0.0
    enable_cpu_cache_flush: bool = False
    device: int = 0


class LocalRPCMeasureContext:
    """Holds a LocalRunner, which isolates crashes by itself."""

    def __init__(self, priority: int = 1, n_parallel: int = 1, *arguments: Any, **keywords: Any):
        self.runner = LocalRunner(*arguments, **keywords)


@dataclass
class TuningOptions:
    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64
    verbose: int = 1
    builder: Any = "local"
    runner: Any = "local"
    measure_callbacks: Sequence[Any] | None = None

    def _budget(self) -> Budget:
        builder = LocalBuilder() if self.builder == "local" else self.builder
        runner = LocalRunner() if self.runner == "local" else self.runner
        if not (isinstance(builder, LocalBuilder) and isinstance(runner, LocalRunner)):
            raise refuse(f"cannot measure with {builder!r} and {runner!r}", 'use "local" for both')
        check_positive(timeout=runner.timeout, num_measure_trials=self.num_measure_trials or None)
        check_positive(timeout=builder.timeout, n_parallel=builder.n_parallel)
        patience = self.early_stopping if (self.early_stopping or 0) > 0 else None
        budget = Budget(
            math.inf, self.num_measure_trials or 1, runner.timeout, patience or math.inf
        )
        return replace(budget, builders=builder.n_parallel, build_timeout=builder.timeout)


class RandomModel:
    """Random search."""

    _search: str | None = "random"

    def __init__(self, *arguments: Any, **keywords: Any):
        self._files: list[Any] = []

    def update_from_file(self, file_name: Any, n_lines: int | None = None) -> None:
        """Resume from the records in a file."""
        self._files += record_files.files_of(file_name)


class XGBModel(RandomModel):
    """The default search, which the planner's cost function guides."""

    _search = None


class SketchPolicy:
    def __init__(
        self,
        task: SearchTask,
        program_cost_model: RandomModel | None = None,
        params: Any = None,
        seed: int | None = None,
        verbose: int = 1,
        init_search_callbacks: Sequence[Any] | None = None,
    ):
        self._model, self._seed = program_cost_model or XGBModel(), seed
        self._files = _filenames(init_search_callbacks, PreloadMeasuredStates)


def _filenames(callbacks: Sequence[Any] | None, kind: Any) -> list[Any]:
    if others := [each for each in callbacks or () if not isinstance(each, kind)]:
        raise refuse(f"the callback {others[0]!r} is not offered", f"use {kind.__name__}")
    return [each.filename for each in callbacks or ()]


class SearchTask:
    """A computation and a target. `task_inputs` gives arrays to placeholders, by name."""

    def __init__(
        self,
        func: Any = None,
        args: Sequence[Any] | None = None,
        compute_dag: ComputeDAG | None = None,
        workload_key: str | None = None,
        target: Any = None,
        target_host: Any = None,
        hardware_params: Any = None,
        layout_rewrite_option: Any = None,
        task_inputs: Mapping[str, Any] | None = None,
        task_inputs_overwrite: bool = False,
        task_inputs_save_to_file: bool = False,
        desc: str = "",
    ):
        if func is not None:
            compute_dag = compute_dag or ComputeDAG(_call_workload(func, args or ()))
            workload_key = make_workload_key(func, args or ())
        self.compute_dag = compute_dag or ComputeDAG(workload_key)
        self.workload_key, self.desc = workload_key, desc
        self.target = Target(as_target(target), target_host)
        self._inputs = dict(task_inputs or {})

    def _examples(self, problem: Problem) -> list[Any] | None:
        if not self._inputs:
            return None
        values = next(example_inputs(problem))
        places = {x.name: place for place, x in enumerate(problem.inputs) if isinstance(x, Tensor)}
        for name, given in self._inputs.items():
            if name not in places or (array := view_of(given, name)) is None:
                raise refuse(f"task_inputs has {name!r}", f"give arrays for any of {list(places)}")
            values[places[name]] = aligned_copy(array)
        return values

    def tune(
        self,
        tuning_options: TuningOptions,
        search_policy: SketchPolicy | None = None,
        adaptive_training: bool = False,
    ) -> None:
        """Tune into the file of a RecordToFile, resuming from it; else into the user's store."""
        budget, policy = tuning_options._budget(), search_policy or SketchPolicy(self)
        log, *copies = _filenames(tuning_options.measure_callbacks, RecordToFile) or [None]
        problem = self.compute_dag._problem(self.target, self.workload_key)
        for copy in copies:  # a file that cannot take the records is refused before any tuning
            record_files.prepare_file(copy, computation_of(problem.outputs, ()))
        record_files.merge([*policy._files, *policy._model._files], log)
        search, examples = policy._model._search, self._examples(problem)
        with progress_bar(budget, problem.name, None if tuning_options.verbose else False) as watch:
            result = tune_problem(problem, budget, log, search, policy._seed, None, examples, watch)
        for copy in copies:
            record_files.merge([result.records], copy)
        if result.stopped == INTERRUPTED:
            raise KeyboardInterrupt
        if tuning_options.verbose:
            best = f"{duration(result.seconds)}, {result.speedup:.2f}x the untuned speed"
            print(f"{problem.name}: {len(result.trials)} trials, best {best}")

    def _best(self, log_file: Any) -> Record:
        problem = self.compute_dag._problem(self.target)
        key = key_of(problem.outputs, (), problem.target, problem.threads)
        found = record_files.read_all([log_file]) if as_path(log_file).exists() else []
        groups = record_files.by_key(x for x in allowed(found, False) if x.key[:2] == key[:2])
        # TVM's logs do not depend on the number of threads, so the nearest will do.
        for each in sorted(groups, key=lambda each: abs(each.threads - key.threads)):
            if (best := best_record(groups[each])) is not None:
                return best
        raise Error(
            f"Cannot find any valid schedule for {self.workload_key} in file {log_file}",
            "call tune with RecordToFile for this task and target; TVM's own logs do not apply",
        )

    def apply_best(
        self, log_file: Any, include_compatible: bool = False, layout_rewrite_option: Any = None
    ) -> tuple[Schedule, list[Any]]:
        """The best recorded schedule, and the arguments to build it with."""
        tensors = self.compute_dag.tensors
        return replayed(split_arguments(tensors)[1], self._best(log_file).trace), list(tensors)

    def print_best(self, log_file: Any, print_mode: str = "schedule") -> str:
        """The best schedule as Python, or for "cuda" its device code."""
        if print_mode not in ("schedule", "cuda"):
            raise refuse(f"print_mode is {print_mode!r}", 'use "schedule" or "cuda"')
        schedule, arguments = self.apply_best(log_file)
        if print_mode == "schedule":
            return schedule.to_python()
        module = build(schedule, arguments, self.target)
        return (module.imported_modules or [module])[0].get_source()
