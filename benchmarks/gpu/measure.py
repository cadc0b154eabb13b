"""Checking a row against PyTorch in float64, and timing it on the device's own clock."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

import tilewright as tw
from tilewright import te

from .rows import Row

Call = Callable[[], Any]

# Of the largest result. For the narrow dtypes it is a little over their rounding of it.
_TOLERANCES = {"float32": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}
_ROUNDS, _CALLS = 7, 10
_HEAD_START_CYCLES = 20_000_000


class Prepared(NamedTuple):
    inputs: list[Any]
    ours: Call
    bytes: int  # each input read once, and the result written once
    error: float  # as a share of what is allowed


def prepare(row: Row, target: Any, device: str, is_small: bool) -> Prepared:
    shapes = row.small_shapes if is_small else row.shapes
    generator = torch.Generator(device).manual_seed(0)
    # With a positive mean, no sum is all cancellation.
    drawn = (torch.rand(shape, generator=generator, device=device) - 0.4 for shape in shapes)
    inputs = [each.to(getattr(torch, row.dtype)) for each in drawn]
    tensors = [te.placeholder(shape, row.dtype) for shape in shapes]
    kernel = tw.compile(tensors, row.ours(*tensors), target)
    result, wanted = kernel(*inputs), row.theirs(*(each.double() for each in inputs))
    error = float("inf")
    if result.shape == wanted.shape:
        allowed = _TOLERANCES[row.dtype] * wanted.abs().max()
        error = float(((result.double() - wanted).abs().max() / allowed).nan_to_num(error))
    size = sum(each.nbytes for each in (*inputs, result))
    return Prepared(inputs, partial(kernel, *inputs, out=result), size, error)


def _sample(call: Call) -> float:
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The calls queue up behind this, so that nobody's Python is timed.
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    for _ in range(_CALLS):
        call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) * 1e-3 / _CALLS


def time_in_turn(calls: Mapping[str, Call]) -> dict[str, float]:
    """The median seconds of each. Taking turns spreads a change of clock speed over all."""
    if tw.cuda(0).is_emulator:
        raise tw.TargetError("the CUDA emulator's running time says nothing about a GPU's")
    rounds = [{name: _sample(call) for name, call in calls.items()} for _ in range(_ROUNDS + 1)]
    return {name: statistics.median(each[name] for each in rounds[1:]) for name in calls}
