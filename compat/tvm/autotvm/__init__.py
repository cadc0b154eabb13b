"""`tvm.autotvm`: schedule templates with knobs, tuned by Tilewright's engine."""

from types import SimpleNamespace

from . import callback, measure, record, task, tuner
from .dispatch import ApplyConfig, DispatchContext, FallbackContext
from .measure import (
    LocalBuilder,
    LocalRunner,
    MeasureErrorNo,
    MeasureInput,
    MeasureResult,
    RPCRunner,
    measure_option,
)
from .record import ApplyHistoryBest, apply_history_best
from .space import ConfigEntity, ConfigSpace
from .task import create, get_config, template
from .topi_integration import register_topi_compute, register_topi_schedule

# Templates read `in_tuning` to leave out work. Ours checks answers, so it needs all of the work.
GLOBAL_SCOPE = SimpleNamespace(in_tuning=False, silent=False)

__all__ = [
    "GLOBAL_SCOPE",
    "ApplyConfig",
    "ApplyHistoryBest",
    "ConfigEntity",
    "ConfigSpace",
    "DispatchContext",
    "FallbackContext",
    "LocalBuilder",
    "LocalRunner",
    "MeasureErrorNo",
    "MeasureInput",
    "MeasureResult",
    "RPCRunner",
    "apply_history_best",
    "callback",
    "create",
    "get_config",
    "measure",
    "measure_option",
    "record",
    "register_topi_compute",
    "register_topi_schedule",
    "task",
    "template",
    "tuner",
]
