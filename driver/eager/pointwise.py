"""One kernel for every shape of a computation that works element by element.

Neighbouring dimensions that the same inputs follow are merged, and the rest become symbolic. So
a kernel depends on the formula, the dtypes and the pattern of broadcasting, and on no extent but
that of a great many short rows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ... import te
from ...ir.definition import Dimension, is_own_element
from ...ir.expr import Const, Expr, TensorLoad, Var
from ...ir.fingerprint import fingerprint
from ...ir.operation import ComputeOp, topological_order
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...ir.traverse import rebuild, substitute_all, transform
from ...runtime.threads import get_num_threads
from ..arrays import Shape
from ..caches.memory_cache import remember
from ..compile import compile

# A loop of symbolic length has a fixed overhead, so many short rows get a constant length.
_LONGEST_FIXED_ROW = 32
_FEWEST_ELEMENTS_TO_FIX_ROWS = 1 << 18

_kernels: dict[Hashable, Any] = {}


class Pointwise(NamedTuple):
    run: Callable[..., None]  # takes the inputs and then the outputs
    shapes: list[Shape | None]  # to give each argument; None for a scalar


class _NotPointwise(Exception):
    pass


def shape_of(tensor: Tensor) -> Shape:
    return tuple(int(extent.value) for extent in tensor.shape if isinstance(extent, Const))


def breaks(arrays: Iterable[Any]) -> frozenset[int]:
    """The dimensions, counted from the end, that some array's strides keep from the one before."""
    found = set()
    for array in arrays:
        shape, strides = array.shape, array.strides
        moving = [n for n in range(-len(shape), 0) if shape[n] != 1]
        found |= {y for x, y in itertools.pairwise(moving) if strides[x] != strides[y] * shape[y]}
    return frozenset(found)


def _formulas(outputs: Sequence[Tensor], elements: dict[Tensor, Expr]) -> list[Expr]:
    """An element of each output in terms of the `elements` of the inputs at its place."""
    for op in topological_order(each.op for each in outputs):
        if op.output(0) in elements:
            continue
        if not isinstance(op, ComputeOp) or op.reduction is not None:
            raise _NotPointwise
        own = [Dimension(axis, axis.var, axis.range.min, axis.range.extent) for axis in op.axis]
        counts = shape_of(op.output(0))

        def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
            if not isinstance(node, TensorLoad):
                return rebuild(node, operands)
            sides = zip(reversed(shape_of(node.tensor)), reversed(counts), strict=False)
            is_whole = all(extent in (1, count) for extent, count in sides)
            if not (is_whole and is_own_element(node, own, broadcasts=True)):
                raise _NotPointwise
            return elements[node.tensor]

        values = transform(op.body, visit)
        if any(axis.var in value.variables for axis in op.axis for value in values):
            raise _NotPointwise
        elements.update(zip(op.outputs, values, strict=True))
    return [elements[each] for each in outputs]


def pointwise(
    inputs: Sequence[Tensor | Var],
    outputs: Sequence[Tensor],
    target: Target,
    apart: Collection[int] = (),
) -> Pointwise | None:
    """The kernel for a computation on static shapes, if it works element by element.

    The dimensions `apart`, counted from the end, are not merged with the ones before them.
    """
    shape = shape_of(outputs[0])
    tensors = [each for each in inputs if isinstance(each, Tensor)]
    elements = {each: Var(each.name, each.dtype) for each in tensors}
    if any(shape_of(each) != shape or each.dtype.lanes > 1 for each in outputs):
        return None
    try:
        formulas = _formulas(outputs, dict(elements))
    except _NotPointwise:
        return None
    read = {x for x in tensors if any(elements[x] in each.variables for each in formulas)}

    def kind(position: int) -> tuple[set[Tensor], int]:
        followers = {x for x in read if x.ndim >= -position and shape_of(x)[position] != 1}
        return followers, sum(each <= position for each in apart)

    positions = [n for n in range(-len(shape), 0) if shape[n] != 1]
    runs = [
        (pattern, math.prod(shape[n] for n in group))
        for (pattern, _), group in itertools.groupby(positions, kind)
    ] or [(read, 1)]
    sizes: list[Any] = [te.size_var(f"n{n}", "int64") for n in range(len(runs))]
    if runs[-1][1] <= _LONGEST_FIXED_ROW and math.prod(shape) >= _FEWEST_ELEMENTS_TO_FIX_ROWS:
        sizes[-1] = runs[-1][1]
    parameters: list[Any] = []
    shapes: list[Shape | None] = []
    reads = {}
    for each in inputs:
        if isinstance(each, Var):
            parameters.append(each)
            shapes.append(None)
        elif each in read:
            own = [n for n, (pattern, _) in enumerate(runs) if each in pattern]
            parameters.append(te.placeholder([sizes[n] for n in own], each.dtype, each.name))
            shapes.append(tuple(runs[n][1] for n in own))
            reads[elements[each]] = (parameters[-1], own)
        else:
            parameters.append(te.placeholder([te.size_var("n", "int64")], each.dtype, each.name))
            shapes.append((math.prod(shape_of(each)),))

    def element(*index: Var) -> list[Expr]:
        values = {var: x(*(index[n] for n in own)) for var, (x, own) in reads.items()}
        return substitute_all(formulas, values)

    results = te.compute(sizes, element, outputs[0].op.name)
    results = list(results) if len(outputs) > 1 else [results]
    key = (fingerprint([results[0].op], parameters, False), target, get_num_threads())
    run = _kernels.get(key)
    if run is None:
        run = compile(parameters, results, target).module.entry_func
        remember(_kernels, key, run)
    return Pointwise(run, shapes + [tuple(extent for _, extent in runs)] * len(outputs))
