"""Give some of a function's arrays the strides of a view.

Requires early loop IR, in which each access has an index for each dimension. Guarantees that the
same operations happen in the same order. The steps that are not constants become scalar parameters
after all the others, by array and then by dimension.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..ir.buffer import Buffer, ViewBuffer
from ..ir.expr import Address, Call, Expr, Load, Var, index_constant, operator_of
from ..ir.semantics import COMPARISONS
from ..ir.statement import (
    IS_SAME_ARRAY,
    NOTHING,
    Function,
    Invoke,
    Prefetch,
    Statement,
    Store,
    all_expressions,
    called_functions,
    map_children,
    walk,
)
from ..ir.strides import NeedsCompact, Patterns, StridePattern
from ..ir.traverse import memory_nodes, post_order
from .loop_tools import replace_buffers


def _is_flat(access: Load | Store | Prefetch) -> bool:
    return len(access.indices) != len(access.buffer.shape)


def _compact_buffers(function: Function) -> Iterator[Buffer]:
    """Those that are indexed as one row, or whose address goes to code that is not ours."""
    for statement in walk(function.body):
        if isinstance(statement, Invoke):
            inner, parameters = (
                set(_compact_buffers(statement.function)),
                statement.function.parameters,
            )
            yield from (x for at, x in statement.buffers().items() if parameters[at] in inner)
            continue
        if isinstance(statement, Store) and _is_flat(statement):
            yield statement.buffer
        nodes = memory_nodes(statement.expressions())
        # Two views that a caller may pass start at one address only if they are one array.
        tests = (x for x in nodes if isinstance(x, Call) and x.name == IS_SAME_ARRAY)
        compared = {id(address) for test in tests for address in test.operands}
        for node in (each for each in nodes if id(each) not in compared):
            if isinstance(node, Address) or (isinstance(node, Load) and _is_flat(node)):
                yield node.buffer


def _may_become_product(term: Expr) -> bool:
    sides = term.operands[1:] if operator_of(term) in ("select", "if_then_else") else ()
    return any(operator_of(side) == "mul" or _may_become_product(side) for side in sides)


def _tests_position(term: Expr) -> bool:
    sides = (y for x in post_order([term]) if operator_of(x) in COMPARISONS for y in x.operands)
    return any(x.dtype.is_integer and x.variables and not x.reads_memory for x in sides)


def _rounds_by_borders(function: Function) -> bool:
    """A sum of `a * b if inside else 0` is fused only where the border has been cut off, and
    strides have a say in where that is."""
    nodes = memory_nodes(all_expressions(function.body))
    terms = (each.operands[1] for each in nodes if operator_of(each) == "accumulate")
    return any(_may_become_product(x) and _tests_position(x) for x in terms) or any(
        map(_rounds_by_borders, called_functions(function.body))
    )


def _view(buffer: Buffer, pattern: StridePattern) -> ViewBuffer:
    strides = tuple(
        Var(f"{buffer.name}.stride{place}", is_size=True) if step is None else index_constant(step)
        for place, step in enumerate(pattern.steps)
    )
    return ViewBuffer(
        buffer.name, buffer.dtype, buffer.shape, buffer.scope, strides, backward=pattern.backward
    )


def _variables(view: Buffer) -> list[Var]:
    return [each for each in view.strides if isinstance(each, Var)]


def _with_views(
    function: Function, patterns: Patterns, known: dict[tuple[Function, Patterns], Function]
) -> Function:
    pairs = zip(function.parameters, patterns, strict=False)
    given = {x: pattern for x, pattern in pairs if pattern and isinstance(x, Buffer)}
    views: dict[Buffer, Buffer] = {x: _view(x, pattern) for x, pattern in given.items()}

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Prefetch) and statement.buffer in views and _is_flat(statement):
            return NOTHING
        if not isinstance(statement, Invoke):
            return map_children(statement, visit)
        passed = statement.buffers()
        own = tuple(
            given.get(passed[at]) if at in passed else None
            for at in range(len(statement.arguments))
        )
        if not any(own):
            return statement
        if (statement.function, own) not in known:
            known[statement.function, own] = _with_views(statement.function, own, known)
        steps: list[Expr] = [
            x for each in passed.values() if each in views for x in _variables(views[each])
        ]
        return Invoke(known[statement.function, own], (*statement.arguments, *steps))

    parameters = [views.get(x, x) if isinstance(x, Buffer) else x for x in function.parameters]
    return replace(
        function,
        parameters=(*parameters, *(x for view in views.values() for x in _variables(view))),
        outputs=frozenset(views.get(each, each) for each in function.outputs),
        body=replace_buffers(visit(function.body), views),
    )


def require_strides_allowed(function: Function, patterns: Patterns) -> None:
    """Raise NeedsCompact if some of the arrays cannot have strides."""
    compact = set(
        function.parameters if _rounds_by_borders(function) else _compact_buffers(function)
    )
    pairs = enumerate(zip(function.parameters, patterns, strict=True))
    if refused := [place for place, (each, pattern) in pairs if pattern and each in compact]:
        raise NeedsCompact(refused)


def stride_arguments(function: Function, patterns: Patterns) -> Function:
    require_strides_allowed(function, patterns)
    return _with_views(function, patterns, {})
