"""Make sure that no operation touches an element outside its tensor.

Requires an operation's definition, or an extern's normalized body, before any scheduling.
Afterwards each index is one of: proved in range; in range whenever the returned assertions on
the sizes hold; or wrapped in `Checked`. One that is out of range whatever the sizes is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.arith import integer_sets
from ..ir.arith.analyzer import Analyzer
from ..ir.arith.conditions import negate
from ..ir.buffer import Buffer
from ..ir.definition import Definition
from ..ir.dtype import BOOL, INDEX
from ..ir.errors import BoundsError
from ..ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Apply,
    Checked,
    Expr,
    Load,
    TensorLoad,
    Var,
    apply,
    index_constant,
    operator_of,
)
from ..ir.indexing import to_index
from ..ir.operation import ExternOp, Operation, PlaceholderOp, ScatterOp
from ..ir.statement import Assert, Statement, Store
from ..ir.traverse import rebuild, substitute_all
from .scopes import Scope, child_scopes, definition_scopes, memory_scopes, outermost_scope

_REMEDY = "guard it with te.if_then_else, clamp the index, or correct the shapes"


def _literal(text: object) -> str:
    return str(text).replace("{", "{{").replace("}", "}}")


class _Access(NamedTuple):
    """One dimension of a read or a write, in the words of a message."""

    verb: str
    name: str
    dimension: int | None  # None for a flat index
    extent: Expr

    def describe(self, op: Operation) -> str:
        where = "" if self.dimension is None else f" in dimension {self.dimension}"
        return f"{op.name!r} {self.verb} {self.name!r} out of bounds{where}"


class _Checker:
    def __init__(self, op: Operation, check_bounds: bool, known: Expr):
        self.op = op
        # An array cannot have a negative extent, but a computed tensor can: it is then empty.
        self.outer = outermost_scope(
            tensor.shape for tensor in op.input_tensors if isinstance(tensor.op, PlaceholderOp)
        ).where(known)
        self.check_bounds = check_bounds
        self.assertions: dict[int, Assert] = {}
        self.place = "" if op.location is None else f"\n  at {_literal(op.location)}"

    def is_safe(self, index: Expr, access: _Access, scopes: Sequence[Scope]) -> bool:
        """Whether `index` can do without a check of its own. Raises if it is sure to fail."""
        verdicts = [self._is_safe(index, access, scope) for scope in scopes]
        return all(verdicts) or not self.check_bounds

    def checked(self, index: Expr, access: _Access) -> Expr:
        reason = f"{_literal(access.describe(self.op))}: the index is {{0}}, the extent {{1}}"
        return Checked(index, access.extent, reason + self.place)

    def _is_safe(self, index: Expr, access: _Access, scope: Scope) -> bool:
        analyzer, extent = scope.analyzer, access.extent
        sides = [apply("ge", index, ZERO), apply("lt", index, extent)]
        doubts = [side for side in sides if not analyzer.can_prove(side)]
        if not doubts or self._proved_by_shapes(doubts, scope):
            return True
        outside = analyzer.simplify(negate(apply("and", doubts[0], doubts[-1])))
        if index.reads_memory or extent.reads_memory:
            # An index that is clamped goes wrong only in an empty tensor, as any index would.
            filled = analyzer.assuming(extent > ZERO)
            if not scope.is_exact or extent.reads_memory or not all(map(filled.can_prove, doubts)):
                return False
            outside = extent <= ZERO
        constraints = scope.constraints()
        if integer_sets.satisfy([*constraints, outside]).status == "empty":
            return True
        if not scope.is_exact:
            return False
        failing = integer_sets.project([*constraints, outside], scope.ranges())
        if failing is None:
            return False
        self._refuse_if_certain(index, access, scope, outside, failing)
        self._assert_at_entry(index, access, failing)
        return True

    def _proved_by_shapes(self, claims: Sequence[Expr], scope: Scope) -> bool:
        """Try again with no extent negative, as a reshape needs, and assert that if it helps."""
        analyzer, premises = self.outer.analyzer, []
        for tensor in (*self.op.input_tensors, *self.op.outputs):
            for extent in map(to_index, tensor.shape):
                if extent.variables and not analyzer.can_prove(premise := extent >= ZERO):
                    reason = f"the extent `{extent}` of {tensor.name!r} must not be negative"
                    message = f"{_literal(reason)}, but it is {{0}}{self.place}"
                    premises.append(Assert(premise, "ArgumentError", message, (extent,)))
                    analyzer = analyzer.assuming(premise)
        for each in scope.chain(self.outer) if premises else ():
            analyzer = each.enter(analyzer)
        if not premises or not all(map(analyzer.can_prove, claims)):
            return False
        self.assertions.update((id(each.condition), each) for each in premises)
        return True

    def _refuse_if_certain(
        self, index: Expr, access: _Access, scope: Scope, outside: Expr, failing: Expr
    ) -> None:
        """Raise if the only sizes that avoid the fault are those that leave nothing to compute."""
        loops = next((each for each in reversed(scope.chain()) if each.var is not None), self.outer)
        if integer_sets.satisfy([*loops.constraints(), negate(failing)]).status != "empty":
            return
        answer = integer_sets.satisfy([*scope.constraints(), outside])
        if answer.status == "empty":
            return
        reason = f"{access.describe(self.op)}: `{index}` leaves range({access.extent})"
        if answer.status == "found":
            point = {var: index_constant(value) for var, value in answer.witness.items()}
            value, extent = Analyzer().simplify_all(substitute_all([index, access.extent], point))
            at = f"at {answer.describe()} " if point else ""
            reason += f"; {at}the index is {value} and the extent {extent}"
        raise BoundsError(reason, _REMEDY, self.op.location)

    def _assert_at_entry(self, index: Expr, access: _Access, failing: Expr) -> None:
        failing = self.outer.analyzer.simplify(failing)
        if failing is FALSE or id(failing) in self.assertions:
            return
        sizes: list[Var] = [var for var in failing.variables if var.dtype is INDEX]
        sizes = sorted(sizes, key=lambda var: var.serial)[:4]
        values = ", ".join(f"{_literal(var.name)} = {{{at}}}" for at, var in enumerate(sizes))
        reason = f"{access.describe(self.op)}: `{index}` leaves range({access.extent})"
        message = f"{_literal(reason)}{f' when {values}' if values else ''}{self.place}"
        passing = Apply("not", BOOL, failing)  # keeps `failing` alive, and so its id valid
        self.assertions[id(failing)] = Assert(passing, "BoundsError", message, tuple(sizes))

    def rewrite(
        self,
        roots: Sequence[tuple[Expr, Scope]],
        guard: Callable[[Expr, list[Expr], Sequence[Scope]], Sequence[Expr]],
    ) -> list[Expr]:
        """The roots, with the operands of each node that reads memory passed through `guard`."""
        done: dict[int, Expr] = {}
        for node, scopes in memory_scopes(roots):
            operands = [done.get(id(operand), operand) for operand in node.operands]
            done[id(node)] = rebuild(node, guard(node, operands, scopes))
        return [done.get(id(root), root) for root, _ in roots]

    def tensor_indices(
        self,
        verb: str,
        name: str,
        shape: Sequence[Expr],
        indices: Sequence[Expr],
        scopes: Sequence[Scope],
    ) -> list[Expr]:
        guarded = []
        for dimension, (index, extent) in enumerate(zip(indices, shape, strict=True)):
            access = _Access(verb, name, dimension, to_index(extent))
            is_safe = self.is_safe(index, access, scopes)
            guarded.append(index if is_safe else self.checked(index, access))
        return guarded

    def buffer_indices(
        self,
        verb: str,
        buffer: Buffer,
        indices: Sequence[Expr],
        mask: Expr,
        scopes: Sequence[Scope],
    ) -> list[Expr]:
        shape, strides = (tuple(map(to_index, each)) for each in (buffer.shape, buffer.strides))
        accesses = [_Access(verb, buffer.name, at, extent) for at, extent in enumerate(shape)]
        if len(indices) == 1 != len(shape):
            size = replace(buffer, shape=shape, strides=strides).size()
            accesses = [_Access(verb, buffer.name, None, size)]
        pairs = zip(indices, accesses, strict=True)
        return [self._lanes(index, access, mask, scopes) for index, access in pairs]

    def _lanes(self, index: Expr, access: _Access, mask: Expr, scopes: Sequence[Scope]) -> Expr:
        """Guard a scalar or vector index in the lanes that its mask selects."""
        lanes = index.dtype.lanes
        if lanes == 1:
            if self.is_safe(index, access, [scope.where(mask) for scope in scopes]):
                return index
            checked = self.checked(index, access)
            return checked if mask is TRUE else apply("if_then_else", mask, checked, ZERO)
        masks = [_lane(mask, lane) for lane in range(lanes)]
        if operator_of(index) == "ramp" and mask.dtype.lanes == 1:
            # The ends of a ramp bound it, and checking them through its base keeps it a ramp.
            base, stride = index.operands
            span = stride * index_constant(lanes - 1)
            last = self._lanes(base, access, mask, scopes) + span
            guarded = self._lanes(last, access, mask, scopes)
            is_safe = guarded is base + span
            return index if is_safe else index.with_operands([guarded - span, stride])
        scalars = [_lane(index, lane) for lane in range(lanes)]
        each = [
            self._lanes(one, access, on, scopes) for one, on in zip(scalars, masks, strict=True)
        ]
        is_safe = all(new is old for new, old in zip(each, scalars, strict=True))
        return index if is_safe else Apply("vector", index.dtype, *each)

    def results(self) -> list[Assert]:
        simplify = self.outer.analyzer.simplify
        return [
            replace(each, condition=simplify(each.condition)) for each in self.assertions.values()
        ]


def _lane(vector: Expr, lane: int) -> Expr:
    if vector.dtype.lanes == 1:
        return vector
    if operator_of(vector) == "ramp" and vector.dtype.scalar is INDEX:
        return vector.operands[0] + vector.operands[1] * index_constant(lane)
    return Apply("extract", vector.dtype.scalar, vector, index_constant(lane))


def check_reads(
    op: Operation, definition: Definition, check_bounds: bool = True, known: Expr = TRUE
) -> tuple[Definition, list[Assert]]:
    """The definition with its doubtful indices checked, and what to assert at entry.

    Without `check_bounds`, the checks on each element are left out and the rest stays.
    `known` holds of the counters of the loops around it.
    """
    checker = _Checker(op, check_bounds, known)

    def guard(node: Expr, operands: list[Expr], scopes: Sequence[Scope]) -> Sequence[Expr]:
        if not isinstance(node, TensorLoad):
            return operands
        tensor = node.tensor
        return checker.tensor_indices("reads", tensor.name, tensor.shape, operands, scopes)

    roots = definition_scopes(definition, checker.outer)
    exprs = checker.rewrite(roots, guard)
    if isinstance(op, ScatterOp):
        shape, inside = op.outputs[0].shape, roots[0][1]
        rank = len(shape)
        exprs[:rank] = checker.tensor_indices("writes", op.name, shape, exprs[:rank], [inside])
    if any(new is not old for new, (old, _) in zip(exprs, roots, strict=True)):
        definition = definition.map(lambda _: exprs)
    return definition, checker.results()


def check_statement(
    op: ExternOp, body: Statement, check_bounds: bool = True, known: Expr = TRUE
) -> tuple[Statement, list[Assert]]:
    """The same for the loads and stores of an extern's normalized body. Calls are trusted."""
    checker = _Checker(op, check_bounds, known)

    def guard(node: Expr, operands: list[Expr], scopes: Sequence[Scope]) -> Sequence[Expr]:
        if not isinstance(node, Load):
            return operands
        *indices, mask = operands
        return [*checker.buffer_indices("reads", node.buffer, indices, mask, scopes), mask]

    def visit(statement: Statement, scope: Scope) -> Statement:
        exprs = checker.rewrite([(expr, scope) for expr in statement.expressions()], guard)
        if isinstance(statement, Store):
            buffer, mask = statement.buffer, exprs[-1]
            exprs[:-2] = checker.buffer_indices("writes", buffer, exprs[:-2], mask, [scope])
        scopes = child_scopes(statement, scope)
        return statement.rebuilt(exprs, list(map(visit, statement.children(), scopes)))

    return visit(body, checker.outer), checker.results()
