"""Predicting which candidates are worth measuring. A lower score is faster."""

from __future__ import annotations

import importlib.util
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir.errors import ArgumentError
from .space import Candidate

# With fewer measurements than this, trees know less than the analytic model does.
_LEAST_EXAMPLES = 12
_MOST_EXAMPLES = 1000
# Importing XGBoost takes most of a second, which a run this near its end would not win back.
_WORTH_IMPORTING_SECONDS = 3.0
# Telling a slow candidate from a very slow one is of no use.
_SLOWEST = 3.0


class Measured(NamedTuple):
    candidate: Candidate
    seconds: float  # infinite if it failed


class Proposal(NamedTuple):
    candidate: Candidate
    parent: Measured | None


class AnalyticModel:
    """The parent's measured time, scaled by what the auto-scheduler expects of the change."""

    name = "analytic"

    def scores(
        self, proposals: Sequence[Proposal], measured: Sequence[Measured], seconds_left: float
    ) -> list[float]:
        rates = sorted(each.seconds / each.candidate.estimate for each in measured)
        usual = min(rates[len(rates) // 2], 1e9) if rates else 1.0
        return [
            each.estimate * (parent.seconds / parent.candidate.estimate if parent else usual)
            for each, parent in proposals
        ]


class BoostedModel(AnalyticModel):
    """Gradient-boosted trees over the knobs and the analytic estimate, fitted as results arrive."""

    name = "xgboost"

    def __init__(self) -> None:
        self._columns: dict[str, int] = {}
        self._booster: Any = None
        self._fitted_on = 0

    def _matrix(self, candidates: Sequence[Candidate]) -> Any:
        rows = np.zeros((len(candidates), max(len(self._columns), 1)), np.float32)
        for row, candidate in zip(rows, candidates, strict=True):
            for name, value in candidate.features.items():
                if name in self._columns:
                    row[self._columns[name]] = value
        return rows

    def _fit(self, examples: Sequence[Measured]) -> None:
        import xgboost

        names = dict.fromkeys(name for each in examples for name in each.candidate.features)
        self._columns = {name: column for column, name in enumerate(names)}
        best = min(each.seconds for each in examples)
        labels = np.log([min(each.seconds / best, _SLOWEST) for each in examples])
        # One thread: workers are forked, which OpenMP's threads would not survive.
        data = xgboost.DMatrix(
            self._matrix([each.candidate for each in examples]),
            labels,
            weight=np.exp(-2 * labels),
            nthread=1,
        )
        settings = {"max_depth": 4, "eta": 0.25, "min_child_weight": 0.3, "lambda": 0.5}
        self._booster = xgboost.train(settings | {"nthread": 1, "verbosity": 0}, data, 24)

    def scores(
        self, proposals: Sequence[Proposal], measured: Sequence[Measured], seconds_left: float
    ) -> list[float]:
        prior = super().scores(proposals, measured, seconds_left)
        examples = measured[-_MOST_EXAMPLES:]
        if "xgboost" not in sys.modules and seconds_left < _WORTH_IMPORTING_SECONDS:
            return prior
        if sum(math.isfinite(each.seconds) for each in examples) < _LEAST_EXAMPLES:
            return prior
        if len(measured) > 1.1 * self._fitted_on:
            self._fit(examples)
            self._fitted_on = len(measured)
        predicted = self._booster.inplace_predict(self._matrix([x.candidate for x in proposals]))
        # Trees score alike all that they have not seen; the analytic model orders those.
        return list(predicted + 0.1 * np.log(prior))


def cost_model(name: str | None) -> AnalyticModel:
    """The model of that name. None is XGBoost's if it is installed."""
    installed = importlib.util.find_spec("xgboost") is not None
    if name == "xgboost" and not installed:
        raise ArgumentError("XGBoost is not installed", "pip install xgboost")
    return BoostedModel() if installed and name != "analytic" else AnalyticModel()
