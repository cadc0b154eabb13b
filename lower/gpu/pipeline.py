"""The passes from the kernels that a schedule describes to those that a GPU backend emits.

`generate.py` has already interleaved virtual threads, pipelined fetches and placed barriers, so
that users can read the result of those.
"""

from __future__ import annotations

from functools import partial

from ...ir.statement import Function
from ...ir.target import Target
from ..bind_arguments import bind_arguments
from ..expand_math import expand_math
from ..flatten_buffers import flatten_buffers
from ..limits import check_limits
from ..passes import Pass, run_passes
from ..pipeline import verify_loops
from ..shape_loops import shape_loops
from .contain_failures import contain_failures
from .expand_loops import expand_loops
from .keep_in_registers import keep_in_registers
from .kernels import split_kernels
from .move_large_locals import move_large_locals
from .resolve_calls import resolve_calls


def gpu_passes(target: Target) -> list[Pass]:
    return [
        verify_loops,
        resolve_calls,
        contain_failures,
        *([move_large_locals] if target.is_cuda else []),
        keep_in_registers,
        partial(shape_loops, target=target),
        check_limits,
        flatten_buffers,
        expand_loops,
        bind_arguments,
        partial(expand_math, target=target),
        partial(split_kernels, target=target),
    ]


def finalize_kernels(function: Function, target: Target) -> Function:
    """The host's statements for a tidied function, with a `Launch` for each kernel."""
    return run_passes(gpu_passes(target), function)
