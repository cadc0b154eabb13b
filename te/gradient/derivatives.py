"""The chain rule inside one expression, from its roots down to the elements that it reads.

Each node is visited once. Its adjoint comes with the conditions under which the node counts, so
a side that was not taken gives neither a read out of bounds nor the NaN of 0 * inf. Conditions
do not reach the next stage, where a zero adjoint says the same, and so absorbs any slope.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ...ir import operators
from ...ir.arith.conditions import negate
from ...ir.arith.solve import conjuncts
from ...ir.errors import ExpressionError
from ...ir.expr import TRUE, Call, Const, Expr, TensorLoad, Var, apply, operator_of
from ...ir.operation import Operation, tensors_read
from ...ir.stated import Stated, differentiated_as
from ...ir.tensor import Tensor
from ...ir.traverse import post_order
from .contributions import Guard, guarded
from .ties import Ties, arguments_of, evenly

_STEPS = ("floor", "ceil", "trunc", "round")
_CHOICES = ("select", "if_then_else")
_PRODUCTS = ("mul", "fma", "fmuladd")
# Their slopes are finite constants.
_LINEAR = ("add", "sub", "neg", "cast", "nextafter", "ldexp")


# For each operand: the conditions under which it counts, and its adjoint.
_Shares = Iterator[tuple[Expr, tuple[Guard, ...], Expr]]


class Adjoint(NamedTuple):
    guards: tuple[Guard, ...]
    value: Expr


def absorbed(factor: Expr, product: Expr) -> Expr:
    """A product that is zero wherever `factor` is, even if the other factor is NaN or infinite."""
    nought = operators.zero(product.dtype)
    if isinstance(factor, Const) and factor.value:
        return product
    is_zero = factor.equal(operators.zero(factor.dtype))
    # An ordinary zero still has a derivative.
    repaired = operators.select(is_zero & operators.function("isnan", product), nought, product)
    return differentiated_as(operators.select(is_zero, nought, product), repaired)


def _partials(operator: str | None, g: Any, y: Any, operands: Sequence[Any]) -> Sequence[Any]:
    """What the adjoint `g` of the result `y` gives each operand. Empty if there is no rule."""
    a, b = operands[0], operands[min(1, len(operands) - 1)]

    def k(value: float) -> Expr:
        return Const(y.dtype, value)

    def call(name: str, *values: Expr) -> Expr:
        return operators.function(name, *values)

    def over_length(value: Expr, length: Expr) -> Expr:
        # Like `abs`, a length has no slope at the origin.
        return operators.select(length.equal(k(0)), k(0), value / length)

    def over_square(value: Expr) -> Expr:
        return over_length(over_length(value, call("hypot", a, b)), call("hypot", a, b))

    one = k(1)
    rules: dict[str | None, Callable[[], Sequence[Any]]] = {
        "add": lambda: (g, g),
        "sub": lambda: (g, -g),
        "div": lambda: (g / b, -g * y / b),
        "neg": lambda: (-g,),
        "cast": lambda: (operators.cast(g, a.dtype),),
        "fmod": lambda: (g, -g * call("round", (a - y) / b)),
        "nextafter": lambda: (g, None),
        "ldexp": lambda: (apply("ldexp", g, b), None),
        "sqrt": lambda: (g / (y + y),),
        "rsqrt": lambda: (g * k(-0.5) * y / a,),
        "exp": lambda: (g * y,),
        "exp2": lambda: (g * y * k(math.log(2)),),
        "exp10": lambda: (g * y * k(math.log(10)),),
        "log": lambda: (g / a,),
        "log2": lambda: (g / (a * k(math.log(2))),),
        "log10": lambda: (g / (a * k(math.log(10))),),
        "log1p": lambda: (g / (one + a),),
        "erf": lambda: (g * k(2 / math.sqrt(math.pi)) * call("exp", -a * a),),
        "sigmoid": lambda: (g * y * (one - y),),
        "sin": lambda: (g * call("cos", a),),
        "cos": lambda: (-g * call("sin", a),),
        "tan": lambda: (g * (one + y * y),),
        "sinh": lambda: (g * call("cosh", a),),
        "cosh": lambda: (g * call("sinh", a),),
        "tanh": lambda: (g * (one - y * y),),
        "asin": lambda: (g * call("rsqrt", (one - a) * (one + a)),),
        "acos": lambda: (-g * call("rsqrt", (one - a) * (one + a)),),
        "atan": lambda: (g / (one + a * a),),
        "asinh": lambda: (g / call("hypot", one, a),),
        "acosh": lambda: (g * call("rsqrt", a - one) * call("rsqrt", a + one),),
        "atanh": lambda: (g / ((one - a) * (one + a)),),
        "atan2": lambda: (g * over_square(b), -g * over_square(a)),
        "hypot": lambda: (g * over_length(a, y), g * over_length(b, y)),
        "pow": lambda: (
            g * absorbed(b, b * call("pow", a, b - one)),
            g * operators.select(a.equal(k(0)) & (b >= k(0)), k(0), y * call("log", a)),
        ),
    }
    return rules[operator]() if operator in rules else ()


def guards_of(condition: Expr, protective: bool = True) -> tuple[Guard, ...]:
    return tuple(Guard(each, protective) for each in conjuncts(condition))


class Chain(NamedTuple):
    """The chain rule for the expressions of `op`, with respect to `tensors`.

    Only if it `is_masked` do the adjoints hold zeros for values that are not used. Without them
    no infinite factor can go unnoticed in the result, and products are left plain.
    """

    op: Operation
    tensors: Container[Tensor]
    ties: Ties
    is_masked: bool

    def adjoints_of_reads(
        self, seeds: Sequence[tuple[Expr, Adjoint]], stored: Sequence[tuple[Expr, Expr]] = ()
    ) -> Iterator[tuple[TensorLoad, Adjoint]]:
        """The adjoint of each read of the tensors. `stored` pairs nodes with their values."""
        parts: dict[int, list[Adjoint]] = defaultdict(list)
        results = {id(node): read for node, read in stored}
        for root, adjoint in seeds:
            parts[id(root)].append(adjoint)
        nodes = varying_nodes([root for root, _ in seeds], self.tensors)
        varying = set(map(id, nodes))
        for node in reversed(nodes):
            if id(node) not in parts:
                continue
            adjoint = _merged(parts[id(node)])
            if isinstance(node, TensorLoad):
                yield node, adjoint
                continue
            shares = self._shares(node, results.get(id(node), node), adjoint.value, varying)
            for operand, guards, share in shares:
                parts[id(operand)].append(Adjoint(adjoint.guards + guards, share))

    def _shares(self, node: Expr, result: Expr, g: Expr, varying: Container[int]) -> _Shares:
        operator = operator_of(node)
        if isinstance(node, Stated):
            slopes = node.slopes(result, *node.arguments)
            for argument, slope in zip(node.arguments, slopes, strict=True):
                if slope is not None:
                    is_unit = isinstance(slope, Const) and slope.value == 1
                    share = g if is_unit else absorbed(g, g * operators.cast(slope, g.dtype))
                    yield argument, (), operators.cast(share, argument.dtype)
        elif operator in _CHOICES:
            condition, *sides = node.operands
            for side, taken in zip(sides, (condition, negate(condition)), strict=True):
                yield side, guards_of(taken, operator == "if_then_else"), g
        elif operator in ("min", "max"):
            yield from self._of_extreme(node, g)
        elif operator == "abs":
            yield node.operands[0], (), self._of_abs(node, g)
        elif operator == "copysign":
            size, source = node.operands
            one = Const(g.dtype, 1)
            sign = self._sign(node, source, operators.function("copysign", one, source))
            yield size, (), g * operators.function("copysign", one, size) * sign
        elif operator in _PRODUCTS:
            yield from self._of_product(node, g, varying)
        elif partials := _partials(operator, g, result, node.operands):
            for operand, partial in zip(node.operands, partials, strict=True):
                is_linear = operator in _LINEAR or (
                    operator == "div" and not self.is_masked and id(node.operands[1]) not in varying
                )
                if partial is not None:
                    yield operand, (), partial if is_linear else absorbed(g, partial)
        else:
            what = f"the external function {node.name!r}" if isinstance(node, Call) else operator
            raise ExpressionError(
                f"gradient: {self.op.name!r} uses {what}, whose derivative is not known",
                "write it with te's math functions; to sort, gather the values by their argsort",
                self.op.location,
            )

    def _of_product(self, node: Expr, g: Expr, varying: Container[int]) -> _Shares:
        first, second, *addends = node.operands
        for own, other in ((first, second), (second, first)):
            slope = self._sign(node, other, other)
            share = g * slope
            if id(own) in varying and not isinstance(other, Const):
                share = absorbed(g, share) if self.is_masked else share
                if id(other) not in varying and _may_be_a_mask(other, own):
                    share = absorbed(slope, share)
            yield own, (), share
        yield from ((each, (), g) for each in addends)

    def _sign(self, node: Expr, source: Expr, sign: Expr) -> Expr:
        """In `sign(x) * f(abs(x))`, the sign at zero must be that of the side that `abs` takes."""
        if (side := self.ties.sign_at_zero(node, source)) is None:
            return sign
        is_zero = source.equal(operators.zero(source.dtype))
        return operators.select(is_zero, Const(sign.dtype, side), sign)

    def _of_abs(self, node: Expr, g: Expr) -> Expr:
        (value,), side, select = node.operands, self.ties.side(node), operators.select
        nought = operators.zero(g.dtype)
        choice = select(value < nought, -g, g) if side.is_above else select(value > nought, g, -g)
        if side.is_binding:
            return choice
        return evenly(select(value > nought, g, select(value < nought, -g, nought)), choice)

    def _of_extreme(self, node: Expr, g: Expr) -> _Shares:
        (a, b), side = node.operands, self.ties.side(node)
        losses = (a < b, a >= b) if side.is_above else (a <= b, a > b)
        owners = (a, b) if operator_of(node) == "max" else (b, a)
        for own, loses in zip(owners, losses, strict=True):
            counts, share = negate(loses), g
            if not side.is_binding:
                counts = counts | a.equal(b)
                half = operators.select(a.equal(b), g * Const(g.dtype, 0.5), g)
                share = evenly(half, operators.select(loses, operators.zero(g.dtype), g))
            yield own, (Guard(counts, False),), share


def _may_be_a_mask(factor: Expr, other: Expr) -> bool:
    """Whether each element of `other` meets one element of `factor`, unlike in a contraction."""
    reads = (x for x in post_order([other]) if isinstance(x, TensorLoad))
    return factor.variables <= other.variables and all(
        isinstance(index, Var | Const) for read in reads for index in read.operands
    )


def _merged(parts: Sequence[Adjoint]) -> Adjoint:
    """One adjoint for a node that has several users."""
    if len(parts) == 1:
        return parts[0]
    shared = 0
    for column in zip(*(part.guards for part in parts), strict=False):
        if len({(id(guard.condition), guard.protective) for guard in column}) > 1:
            break
        shared += 1
    rests = [part.guards[shared:] for part in parts]
    values = (guarded(rest, part.value) for rest, part in zip(rests, parts, strict=True))
    total = reduce(lambda left, right: apply("add", left, right), values)
    alone = {id(rest[0].condition): rest[0].condition for rest in rests if len(rest) == 1}
    if not all(rests) or any(id(negate(each)) in alone for each in alone.values()):
        return Adjoint(parts[0].guards[:shared], total)
    anywhere = operators.any_of(guarded(rest[:-1], rest[-1].condition) for rest in rests)
    protective = any(guard.protective for rest in rests for guard in rest)
    last = () if anywhere is TRUE else (Guard(anywhere, protective),)
    return Adjoint(parts[0].guards[:shared] + last, total)


def varying_nodes(roots: Sequence[Expr], tensors: Container[Tensor]) -> list[Expr]:
    """The floats that change smoothly with the tensors, operands first."""
    found: dict[int, Expr] = {}
    for node in post_order(roots, lambda x: x.dtype.is_float and not isinstance(x, TensorLoad)):
        if isinstance(node, TensorLoad):
            varies = node.tensor in tensors
        elif operator_of(node) == "reinterpret":
            # Bits may carry a float unchanged, so zero would be a wrong answer. This is refused.
            varies = any(each in tensors for each in tensors_read([node]))
        else:
            is_moved = any(id(each) in found for each in arguments_of(node))
            varies = is_moved and operator_of(node) not in _STEPS
        if varies and node.dtype.is_float:
            found[id(node)] = node
    return list(found.values())
