"""Conditions on symbolic sizes, which a kernel tests once, before it computes anything.

An operator states the rules for its extents with `require`. Those that only a call can decide are
kept on the operations of its results. So they hold under any schedule, and leave the bodies as
they are: inner loops pay nothing, and the key of a tuning record does not cover them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

from .arith.analyzer import Analyzer
from .complex_tensor import ComplexTensor
from .dtype import INDEX, INT32
from .expr import FALSE, TRUE, Const, Expr, IntConst, Var, operator_of
from .indexing import to_index
from .operation import ComputeOp, Operation, ScatterOp
from .statement import Assert
from .tensor import Tensor
from .traverse import post_order, substitute

Function = TypeVar("Function", bound=Callable[..., Any])

_ATTRIBUTE = "requires"
_MOST_SIZES = 4  # as many values as a failed check can report


class Requirement(NamedTuple):
    """`condition` is over variables of dtype `index`. `reason` says what is wrong if it fails."""

    condition: Expr
    reason: str

    @property
    def sizes(self) -> list[Var]:
        """The variables whose values fill the fields of `message`."""
        return sorted(self.condition.variables, key=lambda var: var.serial)[:_MOST_SIZES]

    @property
    def message(self) -> str:
        values = (f"{literal(var.name)} = {{{n}}}" for n, var in enumerate(self.sizes))
        return f"{literal(self.reason)}; here {', '.join(values)}"

    def assertion(self) -> Assert:
        details = tuple(map(to_index, self.sizes))
        return Assert(self.condition, "ArgumentError", self.message, details)


_stated: ContextVar[list[Requirement] | None] = ContextVar("requirements", default=None)


def literal(text: object) -> str:
    """A template for `str.format` that gives `text`."""
    return str(text).replace("{", "{{").replace("}", "}}")


def exact(extent: Any) -> Any:
    """An extent or an axis in arithmetic that does not wrap: a Python int, or an `index`."""
    if isinstance(extent, IntConst):
        return int(extent)
    return to_index(extent.as_expr()) if hasattr(extent, "as_expr") else extent


def require(condition: Any, reason: Callable[[], str]) -> bool:
    """False if a condition on `exact` extents never holds. One that may is left to the kernel."""
    if isinstance(condition, Expr) and condition.variables:
        condition = Analyzer().simplify(condition)
        if not isinstance(condition, Const):
            # Outside `requiring` no operation is being made, only a shape worked out.
            if (stated := _stated.get()) is not None and not condition.reads_memory:
                stated.append(Requirement(condition, reason()))
            return True
    return bool(condition)


def _operations(value: Any) -> Iterator[Operation]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _operations(each)
    elif isinstance(value, ComplexTensor):
        yield from _operations(value._parts)
    elif isinstance(value, Tensor):
        yield value.op


def attach(requirements: Iterable[Requirement], results: Any, given: Any = ()) -> None:
    """Make every kernel that computes one of the `results` test the requirements.

    A result that is among the `given` tensors was there before, and may serve other computations.
    """
    if added := tuple(requirements):
        for op in set(_operations(results)) - set(_operations(given)):
            op.attrs[_ATTRIBUTE] = (*op.attrs.get(_ATTRIBUTE, ()), *added)


def with_values(attrs: Mapping[str, Any], values: Mapping[Var, Expr]) -> dict[str, Any]:
    """The attributes of an operation, for a copy in which some variables have other values."""
    found = tuple(
        Requirement(substitute(each.condition, values), each.reason)
        for each in attrs.get(_ATTRIBUTE, ())
    )
    return {**attrs, _ATTRIBUTE: found} if found else dict(attrs)


def requiring(operator: Function) -> Function:
    """`operator`, whose results keep what it passes to `require`."""

    @functools.wraps(operator)
    def call(*arguments: Any, **keywords: Any) -> Any:
        stated: list[Requirement] = []
        outer = _stated.set(stated)
        try:
            results = operator(*arguments, **keywords)
        finally:
            _stated.reset(outer)
        attach(stated, results, [*arguments, *keywords.values()])
        return results

    return cast(Function, call)


def stated_by(operations: Iterable[Operation]) -> list[Requirement]:
    """The requirements that some operations keep, each once."""
    found: dict[int, Requirement] = {}
    for op in operations:
        for each in op.attrs.get(_ATTRIBUTE, ()):
            found.setdefault(id(each.condition), each)
    return list(found.values())


def requirements_of(operations: Collection[Operation], arguments: Any) -> list[Requirement]:
    """All that a kernel of some operations must test. `arguments` are its tensors and variables."""
    extents = (x for each in arguments if isinstance(each, Tensor) for x in each.shape)
    sizes = {var for extent in extents for var in extent.variables}
    found = {id(each.condition): each for each in stated_by(operations)}
    for op in operations if sizes else ():
        for each in _counts_fit(op, sizes):
            found.setdefault(id(each.condition), each)
    return list(found.values())


def _counts_fit(op: Operation, sizes: set[Var]) -> Iterator[Requirement]:
    """An int32 count or axis must not have wrapped where it is converted, as in `x / (n * m)`."""
    if not isinstance(op, ComputeOp | ScatterOp):
        return
    definition = op.definition
    ends = {x.var: x.start + x.extent - 1 for x in (*definition.elements, *definition.domain)}
    twins = {var.index for var in sizes}
    for node in post_order(definition.expressions()):
        if operator_of(node) != "cast" or node.dtype is INDEX:
            continue
        (count,) = node.operands
        if count.dtype is not INT32 or count.reads_memory or node.dtype.scalar is INT32:
            continue
        if not (node.dtype.is_float or node.dtype.bits == 64):
            continue
        greatest = to_index(count)
        if isinstance(greatest, Var) and greatest in ends:
            greatest = ends[greatest]
        if greatest.variables and greatest.variables <= twins and not greatest.reads_memory:
            fits = Analyzer().simplify(greatest <= INT32.limits[1])
            if fits is not TRUE and fits is not FALSE:
                reason = f"{op.name!r} converts `{greatest}` from int32, which cannot hold it"
                yield Requirement(fits, f'{reason}: declare the sizes with dtype="int64"')
