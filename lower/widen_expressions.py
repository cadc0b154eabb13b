"""Compute a scalar expression for all the lanes of a vectorized loop at once.

What is the same in every lane stays scalar. Index arithmetic stays a `Pattern` for as long as it
can, and then runs in 32-bit lanes wherever its range is known to allow that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ..ir.arith.affine import linear_in
from ..ir.arith.analyzer import Analyzer
from ..ir.dtype import BOOL, INDEX, INT32
from ..ir.expr import TRUE, ZERO, Apply, Call, Const, Expr, Load, Var, broadcast, operator_of
from ..ir.operators import binary, cast, select, zero
from ..ir.semantics import COMPARISONS
from ..ir.traverse import post_order, rebuild
from .lane_patterns import Pattern, constant_vector, fits_in_int32

# A scalar that all lanes share, a vector, or an index vector whose shape is known.
Value = Expr | Pattern

_CLAMPS: dict[str, Callable[..., int]] = {"min": min, "max": max, "abs": abs}
_DIVISIONS = ("floordiv", "floormod")
_EXACT_IN_INT32 = {
    "add", "sub", "mul", "neg", "abs", "min", "max", "truncdiv", "truncmod", *_DIVISIONS,
}  # fmt: skip


def any_lane(mask: Expr) -> Expr:
    return mask if mask.dtype.lanes == 1 else Apply("any_lane", BOOL, mask)


def _to_expr(value: Value) -> Expr:
    return value.to_expr() if isinstance(value, Pattern) else value


def _is_uniform(value: Value) -> bool:
    return not isinstance(value, Pattern) and value.dtype.lanes == 1


def _collapsed(pattern: Pattern) -> Value:
    return pattern.base + pattern.offsets[0] if len(set(pattern.offsets)) == 1 else pattern


class Widener:
    """Widens over `var` in range(first, first + lanes), which is all that `analyzer` may assume
    of it. `vectors` gives the other variables that differ between lanes.
    """

    def __init__(
        self, var: Var, first: int, lanes: int, vectors: Mapping[Var, Expr], analyzer: Analyzer
    ):
        self.var = var
        self.first = first
        self.lanes = lanes
        self.vectors = vectors
        self.analyzer = analyzer
        self.values: dict[int, Value] = {}
        self.roots: list[Expr] = []  # keeps the ids in the table valid

    def varies(self, node: Expr) -> bool:
        return self.var in node.variables or not self.vectors.keys().isdisjoint(node.variables)

    def widen(self, roots: Sequence[Expr]) -> list[Expr]:
        values = self.values
        self.roots += roots

        def descend(node: Expr) -> bool:
            if id(node) in values:
                return False
            known = self._without_operands(node)
            if known is not None:
                values[id(node)] = known
            return known is None

        for node in post_order(roots, descend):
            if descend(node):
                values[id(node)] = self._visit(node, [values[id(each)] for each in node.operands])
        return [_to_expr(values[id(root)]) for root in roots]

    def _without_operands(self, node: Expr) -> Value | None:
        if not self.varies(node):
            return node
        if isinstance(node, Var) and node is not self.var:
            return self.vectors[node]
        if node.dtype is INDEX and operator_of(node) in (None, "add", "sub", "mul", "neg"):
            line = None if node.reads_memory else linear_in(node, self.var)
            if line is not None and not any(map(self.varies, line)):
                base, stride = line
                if not isinstance(stride, Const):
                    base = base + stride * self.first if self.first else base
                    return Apply("ramp", INDEX.with_lanes(self.lanes), base, stride)
                steps = range(self.first, self.first + self.lanes)
                return _collapsed(Pattern(base, tuple(int(stride) * step for step in steps)))
        return None

    def _vector(self, value: Value) -> Expr:
        return broadcast(_to_expr(value), self.lanes)

    def _visit(self, node: Expr, operands: list[Value]) -> Value:
        if all(map(_is_uniform, operands)):
            return rebuild(node, list(map(_to_expr, operands)))
        if isinstance(node, Load):
            index, mask = map(_to_expr, operands)
            if index.dtype.lanes > 1:
                return Load(node.buffer, [index], mask)
            return select(mask, Load(node.buffer, [index], any_lane(mask)), zero(node.dtype))
        dtype = node.dtype.with_lanes(self.lanes)
        if isinstance(node, Call):
            return Call(dtype, node.name, list(map(self._vector, operands)), node.kind)
        assert isinstance(node, Apply)
        operator = node.operator
        if node.operands[-1].dtype is INDEX:
            result = self._on_patterns(node, operands)
            result = self._in_int32(node, operands) if result is None else result
            if result is not None:
                return result
        if operator in ("and", "or") and node.dtype is BOOL:
            return self._connect(operator, *map(_to_expr, operands))
        vectors = list(map(self._vector, operands))
        if operator == "lookup":
            vectors[1:] = node.operands[1:]
        elif operator == "if_then_else":
            vectors[0] = _to_expr(operands[0])
            operator = operator if _is_uniform(operands[0]) else "select"
        return Apply(operator, dtype, *vectors)

    def _connect(self, operator: str, left: Expr, right: Expr) -> Expr:
        for one, other in ((left, right), (right, left)):
            if isinstance(one, Const):
                return other if (one is TRUE) == (operator == "and") else one
        if all(operator_of(each) == "vector" and not each.variables for each in (left, right)):
            pairs = zip(left.operands, right.operands, strict=True)
            return constant_vector(BOOL, [binary(operator, *pair) is TRUE for pair in pairs])
        return binary(operator, left, right)

    def _on_patterns(self, node: Apply, operands: list[Value]) -> Value | None:
        operator = node.operator
        patterns = [
            each if isinstance(each, Pattern) else Pattern(each, (0,) * self.lanes)
            for each in operands
            if isinstance(each, Pattern) or each.dtype is INDEX
        ]
        if len(patterns) != len(operands):
            return None
        left, right = patterns[0], patterns[-1]
        if operator in ("add", "sub"):
            return _collapsed(left.plus(right, 1 if operator == "add" else -1))
        if operator in COMPARISONS:
            difference = left.plus(right, -1)
            return difference.compared_with_zero(operator, self.analyzer)
        known = [(int(x.base), x.offsets) for x in patterns if isinstance(x.base, Const)]
        if operator in _CLAMPS and len(known) == len(patterns):
            # At the edge of a row, the lanes of a clamped or mirrored index are constants.
            lanes = ([base + offset for offset in offsets] for base, offsets in known)
            return _collapsed(Pattern(ZERO, tuple(map(_CLAMPS[operator], *lanes))))
        if operator == "neg":
            return left.times(-1)
        if operator == "cast" and node.dtype.is_integer and node.dtype.bits < 64:
            return left.wrapped_to(node.dtype)
        if operator == "mul" and isinstance(operands[0], Const):
            return _collapsed(right.times(int(operands[0])))
        if not isinstance(operands[-1], Const):
            if operator not in _DIVISIONS or isinstance(operands[-1], Pattern):
                return None
            results = left.within_one_row(right.base, self.analyzer)
            return results and _collapsed(results[_DIVISIONS.index(operator)])
        constant = int(operands[-1])
        if operator == "mul":
            return _collapsed(left.times(constant))
        if operator in _DIVISIONS and constant > 0:
            return self._divide(operator, left, constant)
        return None

    def _divide(self, operator: str, pattern: Pattern, divisor: int) -> Value | None:
        results = pattern.divided_by(divisor, self.analyzer)
        if results is not None:
            return _collapsed(results[_DIVISIONS.index(operator)])
        if not fits_in_int32(min(pattern.offsets), divisor + max(*pattern.offsets, 0)):
            return None
        # Only the remainder of the base takes part in the lanes' carries, and it is small.
        small = Pattern(pattern.base % divisor, pattern.offsets).wrapped_to(INT32)
        result = cast(binary(operator, small, Const(INT32, divisor)), INDEX.with_lanes(self.lanes))
        return result if operator == "floormod" else pattern.base // divisor + result

    def _fits(self, node: Expr) -> bool:
        return fits_in_int32(*self.analyzer.constant_bounds(node))

    def _narrowed(self, node: Expr, value: Value) -> Expr | None:
        """An index, or the condition of a choice between indices, without its 64-bit lanes."""
        if isinstance(value, Pattern):
            return value.wrapped_to(INT32) if self._fits(node) else None
        if node.dtype is not INDEX:
            return value
        if operator_of(value) == "cast" and value.operands[0].dtype.scalar is INT32:
            return value.operands[0]
        return cast(value, INT32.with_lanes(value.dtype.lanes)) if self._fits(node) else None

    def _in_int32(self, node: Apply, operands: list[Value]) -> Expr | None:
        operator = node.operator
        if node.dtype is INDEX:
            if not (operator == "select" or operator in _EXACT_IN_INT32) or not self._fits(node):
                return None
        elif operator != "cast" and operator not in COMPARISONS:
            return None
        narrow = []
        for operand, value in zip(node.operands, operands, strict=True):
            if (narrowed := self._narrowed(operand, value)) is None:
                return None
            narrow.append(broadcast(narrowed, self.lanes))
        dtype = node.dtype.with_lanes(self.lanes)
        if operator == "cast":
            return cast(narrow[0], dtype)
        if operator in COMPARISONS:
            return Apply(operator, dtype, *narrow)
        return cast(Apply(operator, INT32.with_lanes(self.lanes), *narrow), dtype)
