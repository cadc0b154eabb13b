"""Derive the size variables from the arguments, and check that the arguments agree.

Afterwards each dimension of a buffer parameter is a constant or a variable of its own, and the
body starts by binding every other variable that it uses.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.buffer import Buffer
from ..ir.errors import ArgumentError
from ..ir.expr import ONE, ZERO, Const, Expr, Var
from ..ir.indexing import to_index
from ..ir.operators import any_of
from ..ir.requirements import Requirement, literal
from ..ir.sizes import Solved, solving_steps
from ..ir.statement import Assert, Bind, Block, For, Function, Statement, block, walk
from ..ir.tensor import Tensor
from .loop_tools import layout_variables, replace_buffers


class _Dimension(NamedTuple):
    buffer: Buffer
    position: int
    declared: Expr
    received: Var


def free_variables(function: Function) -> set[Var]:
    used: set[Var] = set()
    bound: set[Var] = set()
    buffers = [parameter for parameter in function.parameters if isinstance(parameter, Buffer)]
    for statement in walk(function.body):
        used.update(*(expr.variables for expr in statement.expressions()))
        if isinstance(statement, For | Bind):
            bound.add(statement.var)
        elif isinstance(statement, Block):
            buffers += statement.buffers
    return used.union(*map(layout_variables, buffers)) - bound


def internal_function(
    name: str, buffers: Sequence[Buffer], body: Statement, outputs: Iterable[Buffer]
) -> Function:
    """A function of the buffers, and then of the variables that they and the body use."""
    function = Function(name, tuple(buffers), body, frozenset(outputs), is_internal=True)
    free = free_variables(function)
    free |= {var.index for var in free if var.dtype.is_integer or var.dtype.is_bool}
    return replace(function, parameters=(*buffers, *sorted(free, key=lambda var: var.serial)))


def _dimensions(function: Function) -> list[_Dimension]:
    return [
        _Dimension(parameter, position, extent, Var(str(extent), is_size=True))
        for parameter in function.parameters
        if isinstance(parameter, Buffer)
        for position, extent in enumerate(parameter.shape)
        if not isinstance(extent, Const)
    ]


def _non_negative(size: Var, source: str) -> Statement:
    message = f"the size {literal(size.name)} must not be negative, but {source} makes it {{0}}"
    return Assert(size >= ZERO, "ArgumentError", message, (size,))


def _agreement(dimension: _Dimension, known: dict[Var, str]) -> Statement:
    sizes = sorted(dimension.declared.variables, key=lambda size: size.serial)
    sources = "; ".join(f"{literal(size.name)} comes from {known[size]}" for size in sizes)
    message = (
        f"argument {literal(dimension.buffer.name)}: expected dimension {dimension.position} "
        f"to be {literal(dimension.declared)} = {{0}}, but got {{1}} ({sources})"
    )
    details = (dimension.declared, dimension.received)
    return Assert(dimension.declared.equal(dimension.received), "ArgumentError", message, details)


def _bindings(
    function: Function, dimensions: list[_Dimension]
) -> tuple[list[Statement], Collection[Var]]:
    """The statements that find the variables and check the arguments, and those variables."""
    statements: list[Statement] = []
    known: dict[Var, str] = {}  # where each variable comes from, ready for a message
    for scalar in function.parameters:
        if isinstance(scalar, Var):
            known[scalar] = source = f"argument {literal(scalar.name)}"
            known[scalar.index] = source  # a parameter brings its twin with it
            if scalar.is_size:
                # A plain variable, since a size is taken to pass this test.
                given = Var(scalar.name)
                statements += [Bind(given, scalar.index), _non_negative(given, source)]
    for step in solving_steps([each.declared for each in dimensions], known):
        dimension = dimensions[step.position]
        if not isinstance(step, Solved):
            statements.append(_agreement(dimension, known))
            continue
        size, value = step.size, step.value(dimension.received)
        known[size] = source = f"dimension {dimension.position} of {literal(dimension.buffer.name)}"
        if size.is_size and size is not dimension.declared:
            given = Var(size.name)
            statements += [Bind(given, value), _non_negative(given, source)]
        statements.append(Bind(size, value))
    return statements, known.keys()


def _prologue(function: Function, dimensions: list[_Dimension]) -> list[Statement]:
    statements, known = _bindings(function, dimensions)
    if unbound := sorted(free_variables(function).difference(known), key=lambda x: x.serial):
        raise ArgumentError(
            f"the arguments of {function.name} do not determine "
            + ", ".join(var.name for var in unbound),
            "add each such variable to the argument list, or use it as a dimension of an argument",
        )
    return statements


def with_requirements(
    function: Function, requirements: Sequence[Requirement], stretched: Sequence[Tensor]
) -> Function:
    """`function`, which first tests the requirements on the sizes that its arguments determine.

    The others concern tensors that it does not read. An extent of a `stretched` input may be 1.
    """
    if not requirements:
        return function
    _, known = _bindings(function, _dimensions(function))
    stretching = [to_index(extent) for tensor in stretched for extent in tensor.shape]
    checks = []
    for each in requirements:
        if each.condition.variables.issubset(known):
            ones = (x.equal(ONE) for x in stretching if x.variables & each.condition.variables)
            condition = any_of([each.condition, *ones])
            checks.append(replace(each.assertion(), condition=condition))
    return function.with_body(block([*checks, function.body]))


def check_variables(function: Function) -> Function:
    """Return `function` unless it uses a variable that its arguments do not determine."""
    _prologue(function, _dimensions(function))
    return function


def bind_arguments(function: Function) -> Function:
    if function.is_internal:
        return function
    dimensions = _dimensions(function)
    prologue = _prologue(function, dimensions)
    shapes = {dimension.buffer: list(dimension.buffer.shape) for dimension in dimensions}
    for dimension in dimensions:
        shapes[dimension.buffer][dimension.position] = dimension.received
    buffers = {buffer: replace(buffer, shape=tuple(shape)) for buffer, shape in shapes.items()}
    return replace(
        function,
        parameters=tuple(
            buffers.get(parameter, parameter) if isinstance(parameter, Buffer) else parameter
            for parameter in function.parameters
        ),
        outputs=frozenset(buffers.get(buffer, buffer) for buffer in function.outputs),
        body=block([*prologue, replace_buffers(function.body, buffers)]),
    )
