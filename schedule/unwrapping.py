"""Margins for a chain of stencils whose borders wrap around.

A tile at one end of such a stage needs rows from the other, so no box smaller than the whole holds
what it reads. With a margin that continues each stage periodically, every read is a plain one.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ..ir.arith.analyzer import Analyzer
from ..ir.changes import inside_of
from ..ir.definition import Definition
from ..ir.expr import Const, Expr, Reduce, TensorLoad, Var, operator_of
from ..ir.indexing import to_index
from ..ir.operation import ComputeOp, Operation
from ..ir.tensor import IterVar, Range, Tensor
from ..ir.traverse import memory_nodes, rebuild, transform


def _wraps(load: TensorLoad, dimension: int) -> bool:
    index = load.operands[dimension]
    extent = to_index(load.tensor.shape[dimension])
    return operator_of(index) == "floormod" and index.operands[1] is extent


def _offset(load: TensorLoad, dimension: int, reader: Definition) -> Expr:
    """How far a read lies from the reader's own position, before it wraps around."""
    index = load.operands[dimension]
    index = index.operands[0] if _wraps(load, dimension) else index
    return Analyzer().simplify(index - reader.elements[dimension].var)


def _nearest(offset: Expr, load: TensorLoad, dimension: int) -> Expr:
    """`(i + n - 1) % n` is the same as `(i - 1) % n`."""
    shorter = Analyzer().simplify(offset - to_index(load.tensor.shape[dimension]))
    sizes = [Analyzer().constant_bounds(each)[1] for each in (offset, shorter)]
    is_nearer = sizes[1] is not None and (sizes[0] is None or abs(sizes[1]) < abs(sizes[0]))
    return shorter if _wraps(load, dimension) and is_nearer else offset


def reach_of(load: TensorLoad, dimension: int, reader: Definition) -> int | None:
    """The furthest that a read lies from the reader's position. None is unbounded."""
    offset = _nearest(_offset(load, dimension, reader), load, dimension)
    inside = inside_of(reader.domain, Analyzer())
    ends = inside.constant_bounds(inside.simplify(offset))
    return None if None in ends else max(abs(end or 0) for end in ends)


def _margins(
    chain: Sequence[ComputeOp], ends: Collection[Tensor], dimension: int
) -> dict[Operation, int]:
    """For each stage, or for none if the dimension does not wrap, or is read in another way."""
    margins: dict[Operation, int] = dict.fromkeys(chain, 0)
    extents, wraps = set(), False
    for op in reversed(chain):
        definition = op.definition
        if len(definition.elements) <= dimension or not _is_rectangular(definition):
            return {}
        extent = definition.elements[dimension].extent
        extents.add(int(extent) if isinstance(extent, Const) else 0)  # an empty one has no margin
        for load in memory_nodes(definition.expressions()):
            if isinstance(load, TensorLoad) and load.tensor.op in margins:
                offset, reach = (
                    _offset(load, dimension, definition),
                    reach_of(load, dimension, definition),
                )
                own = {each.var for each in definition.elements}
                if reach is None or offset.reads_memory or offset.variables & own:
                    return {}
                margins[load.tensor.op] = max(margins[load.tensor.op], margins[op] + reach)
                wraps |= _wraps(load, dimension)
    is_fit = (
        wraps
        and len(extents) == 1
        and all(extents)
        and not any(margins.get(end.op) for end in ends)
    )
    return margins if is_fit else {}


def _is_rectangular(definition: Definition) -> bool:
    own = {each.var for each in definition.domain}
    bounds = (bound for each in definition.domain for bound in (each.start, each.extent))
    return not any(bound.reads_memory or bound.variables & own for bound in bounds)


def _widened(
    op: ComputeOp,
    margins: Mapping[int, Mapping[Operation, int]],
    renamed: Mapping[Tensor, Tensor],
) -> ComputeOp:
    definition, axes = op.definition, list(op.axis)
    positions: dict[Var, Expr] = {}
    for dimension in (each for each in margins if margins[each][op]):
        margin, own, axis = margins[dimension][op], definition.elements[dimension], axes[dimension]
        axes[dimension] = IterVar(
            Range(axis.range.min, axis.range.extent + 2 * margin), axis.var, axis.iter_type
        )
        positions[own.var] = (own.var - margin) % own.extent

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        if type(node) is Var:
            return positions.get(node, node)
        if not (isinstance(node, TensorLoad) and node.tensor in renamed):
            return rebuild(node, operands)
        indices = list(operands)
        for dimension, sizes in margins.items():
            offset = _nearest(_offset(node, dimension, definition), node, dimension)
            shift = sizes[node.tensor.op] - sizes[op]
            indices[dimension] = definition.elements[dimension].var + offset + shift
        return TensorLoad(renamed[node.tensor], indices)

    condition, *body = transform([definition.condition, *definition.values], visit)
    if (reduction := op.reduction) is not None:
        init = transform(definition.initial, visit) if reduction.init else []
        places = range(len(body))
        body = [
            Reduce(reduction.combiner, body, op.reduce_axis, condition, init, n) for n in places
        ]
    result = ComputeOp(op.name, axes, body, op.tag)
    result.location = op.location
    return result


def unwrapped(
    chain: Sequence[ComputeOp], ends: Collection[Tensor]
) -> tuple[list[ComputeOp], dict[Tensor, Tensor]]:
    """The chain with margins where it wraps, and its new tensors. The `ends` keep their shape."""
    rank = min((len(op.axis) for op in chain), default=0)
    # Whole rows fit in a cache, and their two ends cost less than a tile's would.
    found = {n: _margins(chain, ends, n) for n in range(rank - (rank > 1))}
    if not (margins := {dimension: sizes for dimension, sizes in found.items() if sizes}):
        return list(chain), {}
    made, renamed = [], dict[Tensor, Tensor]()
    for op in chain:
        made.append(_widened(op, margins, renamed))
        renamed.update(zip(op.outputs, made[-1].outputs, strict=True))
    return made, renamed
