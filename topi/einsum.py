"""Sums of products over named dimensions."""

from __future__ import annotations

import itertools
import math
import numbers
import re
from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from .. import te
from ..ir import operators
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from . import nn
from .operands import Operands, listed
from .roles import roles
from .stages import accumulator, narrowed, stage
from .summation import count_of, is_long_product, reduce_over
from .transform import transpose
from .utils import equal_const_int, get_const_int, get_const_tuple

# What a symbolic extent counts as, when choosing the order of the products.
_ASSUMED_EXTENT = 1000


class _Term(NamedTuple):
    tensor: Tensor
    labels: Sequence[Hashable]


def _fold(
    name: str,
    terms: Sequence[_Term],
    kept: Sequence[Hashable],
    extents: Mapping[Any, Any],
    dtype: Any,
) -> _Term:
    """The product of the terms, summed over the labels that are not kept."""
    labels = dict.fromkeys(label for term in terms for label in term.labels)
    summed = {x: te.reduce_axis((0, extents[x]), f"k_{x}") for x in labels if x not in kept}

    def product(index: Mapping[Any, Any]) -> Any:
        def read(term: _Term) -> Expr:
            pairs = zip(term.labels, term.tensor.shape, strict=True)
            return term.tensor([0 if equal_const_int(n, 1) else index[x] for x, n in pairs])

        return reduce(te.multiply, (read(term).astype(dtype) for term in terms))

    def element(indices: list[Var]) -> Any:
        value = product({**dict(zip(kept, indices, strict=True)), **summed})
        return te.sum(value, axis=list(summed.values())) if summed else value

    reuses = all(set(kept).difference(term.labels) for term in terms)
    if is_long_product(count_of([extents[x] for x in summed]), reuses):
        # The labels of the largest term keep their order, since blocks follow the last one.
        order = [*dict.fromkeys([*max((x.labels for x in terms), key=len), *labels])]
        total = reduce_over(
            f"T_{name}",
            [extents[x] for x in order],
            [order.index(x) for x in summed],
            lambda i, k: te.sum(product(dict(zip(order, i, strict=True))), k),
        )
        left = [x for x in order if x in kept]
        return _Term(total if left == [*kept] else transpose(total, [*map(left.index, kept)]), kept)
    return _Term(stage([extents[label] for label in kept], element, f"T_{name}", name), kept)


def _contract(name: str, terms: list[_Term], result: Sequence[Hashable]) -> Tensor:
    """Multiplies two terms at a time, the pair with the least work first."""
    extents: dict[Hashable, Any] = {}
    shapes = " and ".join(str(get_const_tuple(each.tensor.shape)) for each in terms)
    for term in terms:
        for label, extent in zip(term.labels, get_const_tuple(term.tensor.shape), strict=True):
            known = extents.setdefault(label, extent)
            if not (equal_const_int(known, 1) or equal_const_int(extent, 1)):
                reason = f"the shapes {shapes} give {label!r} the extents {known} and {extent}"
                Operands(name).require(exact(known) == exact(extent), reason)
            if equal_const_int(known, 1) or not (isinstance(known, int) or extent == 1):
                extents[label] = extent
    dtype = reduce(operators.common_dtype, (term.tensor.dtype for term in terms))

    def work(pair: Sequence[int]) -> int:
        sizes = [extents[x] for x in {label for n in pair for label in terms[n].labels}]
        return math.prod(size if isinstance(size, int) else _ASSUMED_EXTENT for size in sizes)

    def combined(chosen: Sequence[int]) -> _Term:
        needed = {
            *result,
            *(x for n, term in enumerate(terms) if n not in chosen for x in term.labels),
        }
        own = dict.fromkeys(label for n in chosen for label in terms[n].labels)
        if len(chosen) == 1 and needed.issuperset(own):
            return terms[chosen[0]]
        kept = [label for label in own if label in needed]
        return _fold(name, [terms[n] for n in chosen], kept, extents, accumulator(dtype))

    if len(terms) > 1:
        terms = [combined([n]) for n in range(len(terms))]
    while len(terms) > 2:
        pair = min(itertools.combinations(range(len(terms)), 2), key=work)
        terms = [*(term for n, term in enumerate(terms) if n not in pair), combined(pair)]
    return narrowed(_fold(name, terms, result, extents, accumulator(dtype)).tensor, dtype)


def _labels(text: str, rank: int) -> list[Hashable] | None:
    """A label for each dimension. Those under an ellipsis are numbered from its end."""
    match = re.fullmatch(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)", text)
    unnamed = rank - len(text.replace("...", ""))
    if match is None or unnamed < 0 or (unnamed and not match[2]):
        return None
    return [*match[1], *range(-unnamed, 0), *match[3]]


@roles()
def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    """NumPy's `einsum`: "ij,jk->ik" multiplies the operands and sums over j.

    "..." stands for any further dimensions, and extents of 1 broadcast. Without "->", the result
    has the letters that appear once, in alphabetical order.
    """
    shapes = Operands("einsum", operand=operand).shapes("operand")
    inputs, arrow, output = str(subscripts).replace(" ", "").partition("->")
    texts = inputs.split(",")
    parsed = [_labels(text, len(shape)) for text, shape in zip(texts, shapes, strict=False)]
    if len(texts) != len(shapes) or None in parsed:
        raise ExpressionValueError(f"einsum: {subscripts!r} does not describe the shapes {shapes}")
    terms = [_Term(tensor, labels or []) for tensor, labels in zip(operand, parsed, strict=True)]
    used = [label for term in terms for label in term.labels]
    if not arrow:
        output = "..." + "".join(
            sorted(x for x in used if isinstance(x, str) and used.count(x) == 1)
        )
    unnamed = len({label for label in used if isinstance(label, int)})
    result = _labels(output, len(output.replace("...", "")) + unnamed)
    if result is None or len(set(result) & set(used)) < len(result):
        raise ExpressionValueError(
            f"einsum: {output!r} cannot be the result of {inputs!r} for the shapes {shapes}",
            'use letters of the operands, each once, and "..." if they have it',
        )
    return _contract("einsum", terms, result)


@roles(attributes="axes")
def tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    """The sum of products over the last `axes` dimensions of `a` and the first of `b`.

    `axes` may also be a pair that lists the dimensions of each. The result has the other
    dimensions of `a`, then those of `b`.
    """
    operands = Operands("tensordot", a=a, b=b)
    left, right = operands.shape("a"), operands.shape("b")
    if isinstance(axes, numbers.Integral | Expr) and get_const_int(axes) >= 0:
        axes = range(-get_const_int(axes), 0), range(get_const_int(axes))
    if len(listed(axes)) != 2:
        raise operands.refuse(f"axes must be a count or a pair, not {axes}")
    ours, theirs = (
        operands.axes("axes", *pair) for pair in zip(axes, (a.ndim, b.ndim), strict=True)
    )
    role = f"the axes {theirs} of b together"
    operands.same_shape(role, [right[n] for n in theirs], [left[n] for n in ours])
    first = list(range(a.ndim))
    second = [ours[theirs.index(n)] if n in theirs else a.ndim + n for n in range(b.ndim)]
    result = [label for label in (*first, *second) if label not in ours]
    return _contract("tensordot", [_Term(a, first), _Term(b, second)], result)


@roles()
def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    """The product of two matrices, either of which may be transposed first."""
    operands = Operands("matmul", a=a, b=b)
    operands.shape("a", 2)
    operands.shape("b", 2)
    dtype = operators.common_dtype(a.dtype, b.dtype)
    return nn.matmul(a, b, None, dtype, transp_a, transp_b)
