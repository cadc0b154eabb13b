"""Give the index of each gather the form "a scalar base plus a vector of steps".

Requires explicit vectors and flat indices. The constant part of an index goes into the base, so
gathers of adjacent elements have the same steps. The steps are int32 wherever they can be, which
halves the arithmetic and doubles the lanes of a gather instruction.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from ..ir.arith.affine import Affine, affine
from ..ir.dtype import INDEX, INT32, DType
from ..ir.expr import ZERO, Apply, Const, Expr, Load, apply, broadcast, constant, operator_of
from ..ir.statement import Function, all_expressions, map_expressions
from ..ir.traverse import memory_nodes, post_order, rebuild, transform
from .lane_patterns import Pattern

_LARGEST_SMALL_BUFFER = 1 << 30


def _factor(node: Expr) -> int | None:
    node = node.operands[0] if operator_of(node) == "broadcast" else node
    return int(node) if isinstance(node, Const) else None


def _terms(node: Expr, wraps: bool) -> list[tuple[Expr, int]]:
    """`node` as a sum of its operands, if it is one. With `wraps`, modulo 2**32."""
    operator, operands = operator_of(node), node.operands
    if node.dtype.lanes == 1 or not (node.dtype.scalar is INDEX or wraps):
        return []
    if operator in ("add", "sub"):
        return [(operands[0], 1), (operands[1], 1 if operator == "add" else -1)]
    if operator == "mul":
        for scaled, other in (operands, operands[::-1]):
            if (factor := _factor(other)) is not None:
                return [(scaled, factor)]
    is_move = operator == "cast" and wraps and operands[0].dtype.scalar in (INT32, INDEX)
    # A 64-bit integer saturates when it becomes an index, so that cast is not looked through.
    return [(operands[0], 1)] if is_move else []


def _split(index: Expr, wraps: bool) -> tuple[Affine, list[tuple[Expr, int]]]:
    """What the lanes of an index share, and the vectors that it sums, with their factors."""
    shared, vectors, factors = Affine(), [], {id(index): 1}
    for node in reversed(post_order([index], lambda node: bool(_terms(node, wraps)))):
        factor, operator = factors.get(id(node), 0), operator_of(node)
        if terms := _terms(node, wraps):
            for term, scale in terms:
                factors[id(term)] = factors.get(id(term), 0) + factor * scale
        elif factor and operator in ("broadcast", "ramp"):
            start = _converted(node.operands[0], INDEX)
            shared = shared.plus(affine(start), factor)
            if operator == "ramp":
                zero = Const(node.dtype.scalar, 0)
                vectors.append((node.with_operands([zero, node.operands[1]]), factor))
        elif factor:
            vectors.append((node, factor))
    return shared, vectors


def _converted(value: Expr, scalar: DType) -> Expr:
    if isinstance(value, Const):
        return Const(scalar, value.value)
    source = value.operands[0] if operator_of(value) == "cast" else value
    # A cast that only widens can be left out, and so can a scalar's cast from index.
    if source.dtype.is_integer and source.dtype.bits < value.dtype.bits:
        value = source
    elif source.dtype is scalar is INDEX and value.dtype is INT32:
        return source
    dtype = scalar.with_lanes(value.dtype.lanes)
    return value if value.dtype is dtype else Apply("cast", dtype, value)


def _sum(vectors: Sequence[tuple[Expr, int]], scalar: DType) -> Expr:
    terms = [(_converted(vector, scalar), factor) for vector, factor in vectors]
    scaled = (x if n == 1 else apply("mul", x, constant(x.dtype, n)) for x, n in terms)
    return reduce(lambda left, right: apply("add", left, right), scaled)


def _is_narrow(vector: Expr) -> bool:
    source = vector.operands[0].dtype if operator_of(vector) == "cast" else INDEX
    return source.scalar is INT32 or (source.is_integer and source.bits < 32)


def _shaped(load: Load) -> Load:
    (index,), size = load.indices, load.buffer.size()
    # A lane that is read lies inside the buffer. If that is small, the low bits tell where.
    wraps = isinstance(size, Const) and int(size) <= _LARGEST_SMALL_BUFFER
    shared, vectors = _split(index, False)
    # Constant steps, as at the edge of a clamp, let a backend use whole loads and shuffles.
    wraps &= any(vector.variables or vector.reads_memory for vector, _ in vectors)
    if wraps:
        shared, vectors = _split(index, True)
    if not vectors or (wraps and abs(shared.constant) >= _LARGEST_SMALL_BUFFER):
        return load
    if wraps:
        moving = (shared - shared.constant).to_expr()
        if moving is not ZERO:
            vectors.append((broadcast(_converted(moving, INT32), index.dtype.lanes), 1))
        shared = Affine(None, shared.constant)
    if wraps or (len(vectors) == 1 and vectors[0][1] == 1 and _is_narrow(vectors[0][0])):
        steps: Expr = Apply("cast", index.dtype, _sum(vectors, INT32))
    else:
        steps = _sum(vectors, INDEX)
    base = broadcast(shared.to_expr(), index.dtype.lanes)
    return Load(load.buffer, [apply("add", base, steps)], load.mask)


def _is_gather(node: Expr) -> bool:
    if type(node) is not Load or node.dtype.lanes == 1:
        return False
    return operator_of(node.indices[0]) not in ("ramp", "vector") and not Pattern.of(
        node.indices[0]
    )


def shape_gathers(function: Function) -> Function:
    if not any(map(_is_gather, memory_nodes(all_expressions(function.body)))):
        return function

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        node = rebuild(node, operands)
        return _shaped(node) if isinstance(node, Load) and _is_gather(node) else node

    body = map_expressions(function.body, lambda x: transform(x, visit, lambda y: y.reads_memory))
    return function.with_body(body)
