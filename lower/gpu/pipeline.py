"""The passes from the kernels that a schedule describes to those that a GPU backend emits.

`generate.py` has already interleaved virtual threads, pipelined fetches and placed barriers, so
that users can read the result of those.
"""

from __future__ import annotations

from ...ir.statement import Function
from ...ir.target import Target
from ...ir.verify import verify
from ..bind_arguments import bind_arguments, check_variables
from ..expand_math import expand_math
from ..flatten_buffers import flatten_buffers
from ..limits import check_limits
from ..shape_loops import shape_loops
from .contain_failures import contain_failures
from .expand_loops import expand_loops
from .keep_in_registers import keep_in_registers
from .kernels import split_kernels
from .move_large_locals import move_large_locals
from .resolve_calls import resolve_calls


def finalize_kernels(function: Function, target: Target) -> Function:
    """The host's statements for a tidied function, with a `Launch` for each kernel."""
    verify(check_variables(function))
    function = resolve_calls(function)
    function = contain_failures(function)
    if target.is_cuda:
        function = move_large_locals(function)
    function = keep_in_registers(function)
    function = check_limits(shape_loops(function, target))
    function = flatten_buffers(function)
    function = expand_loops(function)
    function = bind_arguments(function)
    function = expand_math(function, target)
    return split_kernels(function, target)
