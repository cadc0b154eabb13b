"""What one read adds to the adjoint of the tensor that it reads. All indices are `index`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...ir.arith.analyzer import Analyzer
from ...ir.definition import Dimension
from ...ir.expr import FALSE, ZERO, Apply, Expr, TensorLoad, Var, apply
from ...ir.indexing import to_index
from ...ir.operators import zero
from ...ir.tensor import Tensor
from ...ir.traverse import memory_nodes, substitute_all


class Span(NamedTuple):
    """A variable over range(start, start + extent)."""

    var: Var
    extent: Expr
    start: Expr = ZERO


class Guard(NamedTuple):
    """A condition. If it is `protective`, what follows it may be evaluated only where it holds."""

    condition: Expr
    protective: bool = True


def spans_of(dimensions: Iterable[Dimension]) -> tuple[Span, ...]:
    return tuple(Span(each.var, each.extent, each.start) for each in dimensions)


def spans_over(shape: Iterable[Expr], prefix: str = "ax") -> tuple[Span, ...]:
    return tuple(Span(Var(f"{prefix}{n}"), to_index(extent)) for n, extent in enumerate(shape))


def variables(spans: Iterable[Span]) -> tuple[Var, ...]:
    return tuple(span.var for span in spans)


def within(spans: Iterable[Span], analyzer: Analyzer) -> Analyzer:
    for span in spans:
        analyzer = analyzer.with_range(span.var, span.start, span.start + span.extent)
    return analyzer


def guarded(guards: Sequence[Guard], value: Expr) -> Expr:
    """`value` where all the guards hold, and else zero or false."""
    otherwise = FALSE if value.dtype.is_bool else zero(value.dtype)
    for condition, protective in reversed(guards):
        value = apply("if_then_else" if protective else "select", condition, value, otherwise)
    return value


@dataclass(frozen=True, eq=False)
class Contribution:
    """For each point of `domain` where the guards hold, in order: `adjoint[index] += value`."""

    domain: tuple[Span, ...]
    index: tuple[Expr, ...]
    guards: tuple[Guard, ...]
    value: Expr

    def expressions(self) -> list[Expr]:
        return [self.value, *self.index, *(guard.condition for guard in self.guards)]

    def rebuilt(self, domain: Iterable[Span], expressions: Sequence[Expr]) -> Contribution:
        value, *rest = expressions
        conditions = zip(rest[len(self.index) :], self.guards, strict=True)
        guards = tuple(Guard(new, old.protective) for new, old in conditions)
        return Contribution(tuple(domain), tuple(rest[: len(self.index)]), guards, value)

    def changed(
        self, values: Mapping[Var, Expr], spans: Sequence[Span], conditions: Iterable[Expr] = ()
    ) -> Contribution:
        """The same sum, with some variables written as `values` of others, which are `spans`."""
        place = min(n for n, span in enumerate(self.domain) if span.var in values)
        later = [span for span in self.domain[place:] if span.var not in values]
        domain = [*self.domain[:place], *spans, *later]
        result = self.rebuilt(domain, substitute_all(self.expressions(), values))
        guards = (*map(Guard, conditions), *result.guards)
        return Contribution(result.domain, result.index, guards, result.value)


def scalars_read(index: Expr) -> list[Tensor] | None:
    """What an index reads, if that is only tensors of rank 0, which no guard has to protect."""
    reads = [node for node in memory_nodes([index]) if not isinstance(node, Apply)]
    tensors = [node.tensor for node in reads if isinstance(node, TensorLoad) and not node.operands]
    return tensors if len(tensors) == len(reads) else None


def whole(adjoint: Tensor) -> Contribution:
    """The contribution of a tensor that has the adjoint's own shape."""
    domain = spans_over(adjoint.shape)
    return Contribution(domain, variables(domain), (), adjoint(*variables(domain)))
