"""The reference evaluator: what a computation means, in NumPy, with no schedule and no LLVM.

Every element of every tensor that the outputs depend on is computed, and reductions fold in the
order of their axes. Beyond the tensors themselves, memory use is bounded.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...ir.errors import ArgumentError
from ...ir.expr import ZERO, Var
from ...ir.loops import (
    body_of,
    check_outside,
    counters_of,
    enclosing_loops,
    tensors_needed,
    variables_of,
)
from ...ir.operation import (
    ComputeOp,
    ExternOp,
    IterateOp,
    Operation,
    ScanOp,
    ScatterOp,
    topological_order,
)
from ...ir.requirements import requirements_of
from ...ir.sizes import size_values
from ...ir.tensor import Tensor
from ...te.checks import as_list
from ..complex_arrays import has_complex, on_complex_arrays, real_tensors
from .arguments import bind_arguments, check_requirements
from .external import run_extern
from .iterations import run_loop
from .operations import run_compute, run_scan, run_scatter
from .program import Environment

__all__ = ["evaluate"]


def evaluate(inputs: Any, outputs: Any) -> Callable[..., Any]:
    """A function that takes an array for each tensor in `inputs` and a number for each variable.

    It returns the NumPy array of `outputs`, or a tuple of them if that is a list. A read outside
    a tensor raises BoundsError, unless it is on the side of an `if_then_else` that is not taken.
    """
    if has_complex(inputs, outputs):
        real = evaluate(real_tensors(inputs), real_tensors(outputs))
        return on_complex_arrays(real, inputs, outputs)
    parameters, results = as_list(inputs), as_list(outputs)
    _check_lists(parameters, results)
    given = {each for each in parameters if isinstance(each, Tensor)}

    def producers(op: Operation) -> Iterable[Operation]:
        return (tensor.op for tensor in tensors_needed(op) if tensor not in given)

    order = topological_order((each.op for each in results if each not in given), producers)
    if any(isinstance(op, IterateOp) for op in order):
        every = topological_order(each.op for each in results if each not in given)
        check_outside(enclosing_loops({op: op for op in every}), results, parameters)
    _check_complete(parameters, order)
    last_use = {tensor: op for op in order for tensor in tensors_needed(op)}
    kept = given | set(results)
    requirements = requirements_of(order, parameters)

    def run(*arguments: Any) -> Any:
        environment = bind_arguments(parameters, arguments)
        check_requirements(requirements, order, environment)
        supplied = dict(environment.arrays)
        for op in order:
            _run(op, environment)
            for tensor in op.outputs:
                if tensor in given:
                    environment.arrays[tensor] = supplied[tensor]
            for tensor in tensors_needed(op):
                if last_use[tensor] is op and tensor not in kept:
                    del environment.arrays[tensor]
        arrays = [environment.arrays[each] for each in results]
        arrays = [
            array if tensor.dtype.lanes > 1 else array[..., 0]
            for tensor, array in zip(results, arrays, strict=True)
        ]
        arrays = [a.copy() if t in given else a for t, a in zip(results, arrays, strict=True)]
        return tuple(arrays) if isinstance(outputs, list | tuple) else arrays[0]

    return run


def _run(op: Operation, environment: Environment) -> None:
    if isinstance(op, ComputeOp):
        run_compute(op, environment)
    elif isinstance(op, ScatterOp):
        run_scatter(op, environment)
    elif isinstance(op, ScanOp):
        run_scan(op, environment)
    elif isinstance(op, IterateOp):
        run_loop(op, environment, _run)
    else:
        assert isinstance(op, ExternOp)
        run_extern(op, environment)


def _check_lists(parameters: Sequence[Any], results: Sequence[Any]) -> None:
    for each in parameters:
        if not isinstance(each, Tensor | Var):
            raise ArgumentError(f"an input must be a tensor or a variable, not {each!r}")
    if len(set(map(id, parameters))) < len(parameters):
        raise ArgumentError("the same input is listed twice")
    for each in results:
        if not isinstance(each, Tensor):
            raise ArgumentError(f"an output must be a tensor, not {each!r}")


def _variables(op: Operation) -> set[Var]:
    if isinstance(op, IterateOp):
        inner = map(_variables, body_of(op).operations)
        return variables_of(op).union(*inner).difference(counters_of(op))
    return variables_of(op).union(*map(_variables, op.cell if isinstance(op, ScanOp) else ()))


def _check_complete(parameters: Sequence[Tensor | Var], order: Sequence[Operation]) -> None:
    tensors = [each for each in parameters if isinstance(each, Tensor)]
    extents = [extent for tensor in tensors for extent in tensor.shape]
    known = {each for each in parameters if isinstance(each, Var)}
    known |= {var.index for var in known}
    known.update(size_values([(extent, ZERO) for extent in extents], {var: var for var in known}))
    used = {var for extent in extents for var in extent.variables}
    for op in order:
        if not isinstance(op, ComputeOp | ScatterOp | ScanOp | IterateOp | ExternOp):
            raise ArgumentError(
                f"the outputs depend on the placeholder {op.name!r}, which is not an input",
                "add it to the inputs",
                op.location,
            )
        used |= _variables(op)
    if unknown := used - known:
        raise ArgumentError(
            f"nothing gives the variable {min(unknown, key=lambda var: var.serial).name!r} a value",
            "add it to the inputs, or use it in a dimension of an input",
        )
