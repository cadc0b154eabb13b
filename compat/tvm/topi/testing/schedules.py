"""Choosing an operator's schedule by target."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from .....driver.build import build
from .....ir.target import as_target
from .....plan.planner import auto_schedule
from .....runtime import nd
from .....schedule.schedule import Schedule
from .....te import placeholder
from ...testing.checks import assert_allclose
from ..operators import conv2d_nchw

Choice = TypeVar("Choice")


def dispatch(target: Any, dispatch_map: Mapping[str, Choice]) -> Choice:
    """The entry for the first of the target's keys that has one, or else for "generic"."""
    keys = (key for key in as_target(target).keys if key in dispatch_map)
    return dispatch_map[next(keys, "generic")]


def get_injective_schedule(target: Any) -> Callable[[Any], Schedule]:
    """A function from a tensor, or a list of them, to the automatic schedule for `target`."""
    return lambda outs: auto_schedule(outs, as_target(target))


get_broadcast_schedule = get_elemwise_schedule = get_reduce_schedule = get_injective_schedule


def get_conv2d_nchw_implement(target: Any) -> tuple[Any, Callable[[Any], Schedule]]:
    """The operator and its schedule."""
    return conv2d_nchw, get_injective_schedule(target)


def compare_numpy_tvm(
    inputs: Sequence[Any],
    output: Any,
    target: Any,
    device: Any,
    compute: Callable[..., Any],
    schedule: Callable[[Any], Schedule],
) -> None:
    """Assert that `compute`, built with `schedule`, turns the arrays `inputs` into `output`."""
    tensors = [placeholder(each.shape, str(each.dtype)) for each in inputs]
    with as_target(target):
        result = compute(*tensors)
        kernel = build(schedule([result]), [*tensors, result])
    arrays = [nd.array(each, device) for each in (*inputs, np.zeros_like(output))]
    kernel(*arrays)
    assert_allclose(arrays[-1].numpy(), output, rtol=1e-4, atol=1e-4)
