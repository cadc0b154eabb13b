"""`tvm.autotvm.tuner`. Unlike TVM's, these tuners check what each candidate computes."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from ....tune.engine import INTERRUPTED, TRIAL_SECONDS, Budget, Engine, Entry
from ....tune.measuring import Outcome
from ....tune.search import Evolution, Search
from ....tune.space import Candidate
from . import callback
from .entities import refuse
from .measure import MeasureErrorNo, MeasureInput, MeasureResult
from .task import Task
from .template_space import IndexSearch, TemplateSpace, shuffled

__all__ = [
    "DropletTuner",
    "GATuner",
    "GridSearchTuner",
    "RandomTuner",
    "Tuner",
    "XGBTuner",
    "callback",
]

_logger = logging.getLogger("autotvm")
_ERRORS = {
    "ok": MeasureErrorNo.NO_ERROR,
    "refused": MeasureErrorNo.INSTANTIATION_ERROR,
    "failed": MeasureErrorNo.COMPILE_HOST,
    "crashed": MeasureErrorNo.RUNTIME_DEVICE,
    "wrong": MeasureErrorNo.WRONG_ANSWER,
    "timeout": MeasureErrorNo.RUN_TIMEOUT,
}


class _Reporter:
    def __init__(self, tuner: Tuner, callbacks: Sequence[callback.Callback], si_prefix: str):
        self.tuner, self.callbacks, self.si_prefix = tuner, callbacks, si_prefix
        self.scale, self.previous = callback.scale_of(si_prefix), time.time()

    def trial(self, candidate: Candidate, outcome: Outcome) -> None:
        tuner, task, now = self.tuner, self.tuner.task, time.time()
        given = MeasureInput(task.target, task, task.config_space.get(candidate.recipe))
        costs = tuple(outcome.rounds) or (outcome.detail,)
        result = MeasureResult(costs, _ERRORS[outcome.status], now - self.previous, now)
        self.previous, tuner._count = now, tuner._count + 1
        if result.mean < (tuner.best_measure_pair[1].mean if tuner.best_measure_pair else math.inf):
            tuner.best_config, tuner.best_measure_pair = given.config, (given, result)
            tuner.best_flops, tuner.best_iter = task.flop / result.mean, tuner._count - 1
        if outcome.status == "wrong":
            message = "%s computes something else than the first configuration of %s: %s"
            _logger.warning(message, given.config, task.name, outcome.detail)
        rates = task.flop / result.mean / self.scale, tuner.best_flops / self.scale
        message = "No: %d\t%sFLOPS: %.2f/%.2f\tresult: %s\t%s"
        _logger.debug(message, tuner._count, self.si_prefix, *rates, result, given.config)
        for each in self.callbacks:
            each(tuner, [given], [result])

    def winner(self, entry: Entry, beaten: Sequence[Candidate], speedup: float) -> None:
        """TVM's logs have no place for a winner."""


class Tuner:
    """Evolution over a template's knobs. A second call of `tune` goes on from the first."""

    def __init__(self, task: Task):
        if not isinstance(task, Task):
            raise refuse(f"{task!r} is not a task", "make one with autotvm.task.create")
        self.task = task
        self.best_config: Any = None
        self.best_measure_pair: tuple[MeasureInput, MeasureResult] | None = None
        self.best_flops, self.best_iter, self._count = 0.0, 0, 0
        self._space = TemplateSpace(task)
        self._search: Search = Evolution(self._space)

    def tune(
        self,
        n_trial: int,
        measure_option: dict[str, Any],
        early_stopping: int | None = None,
        callbacks: Iterable[callback.Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        """Try `n_trial` configurations, or all, or until `early_stopping` bring no gain."""
        builder, runner = measure_option["builder"], measure_option["runner"]
        reporter = _Reporter(self, list(callbacks or ()), si_prefix)
        budget = Budget(
            trials=n_trial,
            timeout=runner.timeout,
            patience=early_stopping or math.inf,
            builders=builder.n_parallel,
            build_timeout=builder.timeout,
            trial_seconds=max(TRIAL_SECONDS, runner.repeat * runner.min_repeat_ms / 1000),
            trial_rounds=int(runner.repeat),
        )
        if n_trial < 1 or not (first := self._search.propose(1, math.inf)):
            return
        baseline, arguments = self._space.definition()
        problem = self.task.problem(arguments)
        engine = Engine(problem, self._space, self._search, budget, reporter, strict=False)
        if engine.run(first, baseline) == INTERRUPTED:
            raise KeyboardInterrupt

    def load_history(
        self, data_set: Iterable[tuple[MeasureInput, MeasureResult]], min_seed_records: int = 500
    ) -> None:
        """Learn from earlier results of this task, and do not measure those again."""
        knobs, results = self.task.config_space, {}
        for given, result in data_set:
            index = given.config.index
            is_own = given.task.workload == self.task.workload and isinstance(index, int)
            if is_own and knobs.is_index_valid(index):
                results[str(index)] = self._space.at(index).changes, result.mean
        if isinstance(self._search, Evolution):
            self._search.remember(results)


def _indices(task: Task, range_idx: Sequence[int] | None) -> range:
    length = task.config_space.range_length
    first, last = range_idx or (0, length - 1)
    if not 0 <= first <= last:
        raise refuse(f"range_idx is {range_idx!r}", "give the first and the last index")
    return range(first, min(last + 1, length))


class GridSearchTuner(Tuner):
    """Every configuration in order, or those from `range_idx[0]` to `range_idx[1]`."""

    def __init__(self, task: Task, range_idx: Sequence[int] | None = None):
        super().__init__(task)
        self._search = IndexSearch(self._space, iter(_indices(task, range_idx)))


class RandomTuner(Tuner):
    """The same as GridSearchTuner, in a random order."""

    def __init__(self, task: Task, range_idx: Sequence[int] | None = None):
        super().__init__(task)
        self._search = IndexSearch(self._space, shuffled(_indices(task, range_idx), Random()))


class GATuner(Tuner):
    """The settings have no effect."""

    def __init__(
        self, task: Task, pop_size: int = 100, elite_num: int = 3, mutation_prob: float = 0.1
    ):
        super().__init__(task)


class DropletTuner(Tuner):
    """Evolution that starts from the knobs' positions in `start_position`."""

    def __init__(
        self, task: Task, start_position: Sequence[int] | None = None, pvalue: float = 0.05
    ):
        super().__init__(task)
        positions, sizes = (
            start_position or [0] * len(self._space.knobs.dims),
            self._space.knobs.dims,
        )
        if len(positions) != len(sizes) or not all(
            map(range.__contains__, map(range, sizes), positions)
        ):
            raise refuse(f"start_position is {positions!r}", f"give positions below {sizes}")
        start = dict(zip(task.config_space.space_map, positions, strict=True))
        self._search = Evolution(self._space, start=start)


class XGBTuner(Tuner):
    """The settings have no effect."""

    def __init__(
        self,
        task: Task,
        plan_size: int = 64,
        feature_type: str = "itervar",
        loss_type: str = "reg",
        num_threads: int | None = None,
        optimizer: Any = "sa",
        diversity_filter_ratio: float | None = None,
        log_interval: int = 50,
    ):
        super().__init__(task)
