"""Compute integer vectors, and store integer scratch buffers, in the fewest bits that hold them.

Requires explicit vectors and flat indices. The front end widens arithmetic on pixels to int32,
where a sum of nine of them fits in 16 bits, and so in half the registers. No value changes: an
operator is narrowed only if its result, and each operand whose high bits matter, fits.
"""

from __future__ import annotations

from dataclasses import replace

from ..ir.buffer import Buffer
from ..ir.dtype import DType, as_dtype
from ..ir.expr import Apply, Const, Expr, Load, apply, broadcast, operator_of
from ..ir.semantics import COMPARISONS
from ..ir.statement import (
    Block,
    Function,
    Prefetch,
    Statement,
    Store,
    all_expressions,
    map_children,
)
from ..ir.traverse import post_order, rebuild
from .value_ranges import Range, ValueRanges, holds, is_data_integer, union

_NARROW = [as_dtype(name) for name in ("uint8", "int8", "uint16", "int16", "int32")]
# The low bits of their results depend only on the low bits of their operands.
_WRAPPING = ("add", "sub", "mul", "neg", "and", "or", "xor", "select")
_DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")
_SHIFTS = ("shl", "shr")
_EXACT = ("min", "max", "abs", *_SHIFTS, *_DIVISIONS, *COMPARISONS)
# Processors have no instructions for these on bytes.
_NOT_ON_BYTES = ("mul", *_SHIFTS, *_DIVISIONS)


def _narrowest(bounds: Range, least_bits: int, dtype: DType) -> DType:
    fitting = (x for x in _NARROW if least_bits <= x.bits < dtype.bits and holds(x, bounds))
    return next(fitting, dtype.scalar).with_lanes(dtype.lanes)


def _unwidened(value: Expr) -> Expr:
    """The narrower integer or the bool that `value` is a cast of, or else `value`."""
    source = value.operands[0] if operator_of(value) == "cast" else value
    is_whole = is_data_integer(source.dtype) or source.dtype.is_bool
    return source if is_whole and holds(value.dtype, source.dtype.limits) else value


def _converted(value: Expr, dtype: DType) -> Expr:
    if value.dtype is dtype:
        return value
    if isinstance(value, Const):
        return Const(dtype, value.value)
    if operator_of(value) == "broadcast":
        return broadcast(_converted(value.operands[0], dtype.scalar), dtype.lanes)
    source = _unwidened(value)
    return source if source.dtype is dtype else Apply("cast", dtype, source)


def _is_invariant(value: Expr) -> bool:
    return operator_of(value) == "broadcast" or not (value.variables or value.reads_memory)


def _saturating(operator: str, inner: Expr, limit: Range | None) -> Expr | None:
    """A clamped sum or a distance of two unsigned values, without leaving their dtype.

    LLVM finds the saturating instructions in these forms.
    """
    if operator_of(inner) not in ("add", "sub"):
        return None
    left, right = map(_unwidened, inner.operands)
    dtype = left.dtype
    if right.dtype is not dtype or dtype.kind != "uint" or dtype.bits >= inner.dtype.bits:
        return None
    match operator, operator_of(inner):
        case "min", "add" if limit == (dtype.limits[1],) * 2:
            return apply("add", apply("min", left, apply("not", right)), right)
        case "max", "sub" if limit == (0, 0) and inner.dtype.is_signed:
            return apply("sub", apply("max", left, right), right)
        case "abs", "sub" if inner.dtype.is_signed:
            return apply("sub", apply("max", left, right), apply("min", left, right))
    return None


class _Narrower:
    def __init__(self, ranges: ValueRanges, buffers: dict[Buffer, Buffer]):
        self.ranges, self.buffers = ranges, buffers
        # For each node, an expression of the same dtype, and one of the same value in any dtype.
        self.same: dict[int, Expr] = {}
        self.narrow: dict[int, Expr] = {}

    def visit(self, node: Expr) -> None:
        same = narrow = rebuild(node, [self.same[id(operand)] for operand in node.operands])
        if isinstance(same, Load) and same.buffer in self.buffers:
            narrow = Load(self.buffers[same.buffer], same.indices, same.mask)
            same = _converted(narrow, node.dtype)
        elif isinstance(node, Apply) and node.dtype.lanes > 1:
            found = self._narrowed(node) if is_data_integer(node.operands[-1].dtype) else None
            narrow = _unwidened(same) if found is None else found
            # One operation on widened loads gains nothing if it is widened in turn, and a product
            # of that form is one instruction.
            if found is not None and not self._is_on_leaves(node):
                same = _converted(found, node.dtype)
        self.same[id(node)], self.narrow[id(node)] = same, narrow

    def _is_on_leaves(self, node: Apply) -> bool:
        if node.operator not in ("add", "sub", "mul"):
            return False
        return all(_is_invariant(x) or operator_of(x) in (None, "cast") for x in node.operands)

    def _narrowed(self, node: Apply) -> Expr | None:
        operator, ranges = node.operator, self.ranges
        values = node.operands[operator == "select" :]
        operands = [self.narrow[id(value)] for value in values]
        if operator == "cast" and is_data_integer(node.dtype):
            is_kept = (
                holds(node.dtype, ranges.of(values[0])) and operands[0].dtype.bits < node.dtype.bits
            )
            return operands[0] if is_kept else _converted(operands[0], node.dtype)
        if operator not in _WRAPPING and operator not in _EXACT:
            return None
        bounds = [ranges.of(value) for value in values]
        if (saturated := _saturating(operator, operands[0], bounds[-1])) is not None:
            return saturated
        needed = bounds * (operator in _EXACT) + [ranges.of(node)] * (not node.dtype.is_bool)
        least = 16 if operator in _NOT_ON_BYTES else 8
        if operator in _SHIFTS:
            least = max(least, bounds[1][1] + 1 if bounds[1][0] >= 0 else 64)
        # Packing an operand into narrower lanes would cost more than the operator saves.
        least = max([least, *(x.dtype.bits for x in operands if not _is_invariant(x))])
        dtype = _narrowest(union(needed), least, values[0].dtype)
        if dtype is values[0].dtype:
            return None
        converted = [_converted(operand, dtype) for operand in operands]
        conditions = [self.same[id(node.operands[0])]] * (operator == "select")
        return apply(operator, *conditions, *converted)

    def statement(self, statement: Statement) -> Statement:
        statement = map_children(statement, self.statement)
        exprs = [self.same[id(expr)] for expr in statement.expressions()]
        buffers = self.buffers
        if isinstance(statement, Store) and statement.buffer in buffers:
            buffer, value = buffers[statement.buffer], self.narrow[id(statement.value)]
            exprs[-2] = _converted(value, buffer.dtype.with_lanes(value.dtype.lanes))
        result = statement.rebuilt(exprs, statement.children()) if exprs else statement
        if isinstance(result, Store | Prefetch) and result.buffer in buffers:
            return replace(result, buffer=buffers[result.buffer])
        if isinstance(result, Block) and result.buffers:
            return Block(result.statements, tuple(buffers.get(x, x) for x in result.buffers))
        return result


def _has_narrow_source(node: Expr) -> bool:
    source = node.operands[0].dtype if operator_of(node) == "cast" else node.dtype
    return source.bits <= 16


def narrow_integers(function: Function) -> Function:
    nodes = post_order(all_expressions(function.body))
    integers = [node for node in nodes if is_data_integer(node.dtype)]
    if not any(map(_has_narrow_source, integers)) or all(x.dtype.lanes == 1 for x in integers):
        return function
    ranges = ValueRanges(function.body)
    narrowed = {
        buffer: _narrowest(bounds, 8, buffer.dtype) for buffer, bounds in ranges.buffers.items()
    }
    buffers = {x: replace(x, dtype=dtype) for x, dtype in narrowed.items() if dtype is not x.dtype}
    narrower = _Narrower(ranges, buffers)
    for node in nodes:
        narrower.visit(node)
    return function.with_body(narrower.statement(function.body))
