"""Keeping the NaN of 0 * inf out of a sum of products, where the zero marks an unused value.

An adjoint tensor holds zeros where a later stage took the other side. Testing each product for
them would cost the dense inner loop, so the factors are cleared beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir import operators
from ...ir.expr import Expr, TensorLoad, Var
from ...ir.traverse import substitute
from .. import reducers
from .assembly import assemble
from .contributions import Contribution, Span, spans_over, variables
from .stages import Stages


def cleared(
    factor: TensorLoad,
    head: Expr,
    domain: Sequence[Span],
    stages: Stages,
    kept: Var | None,
    counters: Sequence[Var],
) -> TensorLoad:
    """`factor` in a copy that has 0 for each NaN or infinity that meets only zeros of `head`.

    `domain` is a box. The adjoints of different values of `kept` are not looked at together.
    Of a factor such as X[t, i, k], where t is among the `counters` of loops, only row t is copied.
    """
    tensor, axes = factor.tensor, set(variables(domain))
    shared = head.variables & factor.variables & axes
    outer = [span for span in domain if span.var in shared]
    folded = [span for span in domain if span.var in head.variables and span.var not in shared]
    if kept in variables(folded):
        return factor
    name, size = f"{tensor.name}.use", operators.unary("abs", head)
    if folded:
        boxed = {span.var: span.var + span.start for span in outer}
        elements = [Span(span.var, span.extent) for span in outer]
        adding = reducers.sum.instantiate([size.dtype], False)
        (total,) = stages.reduce(name, elements, folded, adding, [substitute(size, boxed)])
        size = TensorLoad(total, [span.var - span.start for span in outer])
    # Along the other dimensions every element meets the same adjoints.
    places = [n for n, index in enumerate(factor.operands) if index.variables & shared]
    index = tuple(factor.operands[n] for n in places)
    spans = tuple(x for x in domain if any(x.var in each.variables for each in index))
    shape = [tensor.shape[n] for n in places]
    use = assemble(name, size.dtype, shape, [Contribution(spans, index, (), size)], stages)
    elements = list(spans_over(tensor.shape))
    rows = {
        n: index
        for n, index in enumerate(factor.operands)
        if axes.isdisjoint(index.variables) and not index.variables.isdisjoint(counters)
    }
    value = TensorLoad(tensor, [rows.get(n, span.var) for n, span in enumerate(elements)])
    is_unused = TensorLoad(use, [elements[n].var for n in places]).equal(operators.zero(use.dtype))
    # A finite value stays, for the sake of the derivative with respect to the adjoint.
    is_cleared = is_unused & ~operators.function("isfinite", value)
    element = operators.select(is_cleared, operators.zero(value.dtype), value)
    copied = [n for n in range(tensor.ndim) if n not in rows]
    (copy,) = stages.compute(f"{tensor.name}.used", [elements[n] for n in copied], element)
    return TensorLoad(copy, [factor.operands[n] for n in copied])
