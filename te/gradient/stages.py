"""Making ordinary operations, in the front end's dtypes, from expressions over `index`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ...ir import operators
from ...ir.dtype import INDEX, INT32, INT64, DType
from ...ir.expr import TRUE, ZERO, Apply, Expr, IntConst, Reduce, Var
from ...ir.indexing import to_index
from ...ir.operation import ComputeOp, IterateOp, Operation, PlaceholderOp, ScatterOp
from ...ir.tensor import IterVar, Range, Reducer, Tensor
from ...ir.traverse import rebuild, transform
from ..checks import register_axis
from ..iteration import own_updates
from .contributions import Span, spans_over

# An attribute that names an equal tensor, whose definition is the one to differentiate.
STAND_IN = "differentiate_as"


class Stages:
    """Builds stages for a graph, whose size variables it knows."""

    def __init__(self, graph: Iterable[Operation]):
        self._sizes: dict[Var, Var] = {}
        for op in graph:
            exprs = [extent for tensor in op.outputs for extent in tensor.shape]
            exprs += [x for axis in (*op.axis, *op.reduce_axis) for x in vars(axis.range).values()]
            if isinstance(op, ComputeOp):
                exprs += op.body
            elif isinstance(op, ScatterOp):
                exprs += [*op.init, *op.index, *op.body, op.condition]
            elif isinstance(op, IterateOp):
                exprs += [op.counter, op.count]
            found = (var for expr in exprs for var in expr.variables if var.dtype.is_integer)
            self._sizes.update({var.index: var for var in found})

    def _lifted(self, roots: Sequence[Expr], axes: dict[Var, Var]) -> list[Expr]:
        def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
            if isinstance(node, Var):
                return axes[node] if node in axes else _signed(self._sizes.get(node, node), node)
            if isinstance(node, IntConst) and node.dtype is INDEX:
                return operators.as_expr(node.value)
            if not isinstance(node, Apply) or all(
                each.dtype is not INDEX for each in (node, *node.operands)
            ):
                return rebuild(node, operands)
            if node.operator == "cast":
                if node.dtype is INDEX:
                    return _signed(operands[0], node)
                return operators.cast(operands[0], node.dtype)
            if len(operands) == 3:
                return operators.select(operands[0], operands[1], operands[2], node.operator)
            if len(operands) == 2:
                return operators.binary(node.operator, *operands)
            return operators.unary(node.operator, operands[0])

        return transform(roots, visit)

    def _axes(self, spans: Iterable[Span], kind: int, known: dict[Var, Var]) -> list[IterVar]:
        axes = []
        for span in spans:
            start, extent = operators.promote(*self._lifted([span.start, span.extent], known))
            known[span.var] = var = Var(span.var.name, extent.dtype)
            axes.append(register_axis(IterVar(Range(start, extent), var, kind)))
        return axes

    def compute(self, name: str, elements: Sequence[Span], *values: Expr) -> tuple[Tensor, ...]:
        known: dict[Var, Var] = {}
        axes = self._axes(elements, IterVar.DataPar, known)
        return ComputeOp(name, axes, self._lifted(values, known)).outputs

    def placeholder(self, name: str, shape: Sequence[Expr], dtype: DType) -> Tensor:
        return PlaceholderOp(name, self._lifted(shape, {}), dtype).output(0)

    def zero_like(self, tensor: Tensor) -> Tensor:
        """Zeros with the derivatives of `tensor`, which is known to be zero and is not computed."""
        axes = self._axes(spans_over(tensor.shape), IterVar.DataPar, {})
        body = [operators.zero(tensor.dtype)]
        return ComputeOp(tensor.name, axes, body, attrs={STAND_IN: tensor}).output(0)

    def reduce(
        self,
        name: str,
        elements: Sequence[Span],
        folded: Sequence[Span],
        reducer: Reducer,
        values: Sequence[Expr],
        condition: Expr = TRUE,
        initial: Sequence[Expr] = (),
    ) -> tuple[Tensor, ...]:
        known: dict[Var, Var] = {}
        axes = self._axes(elements, IterVar.DataPar, known)
        inner = self._axes(folded, IterVar.CommReduce, known)
        where, *source = self._lifted([condition, *values], known)
        init = self._lifted(initial, known)
        body = [Reduce(reducer, source, inner, where, init, n) for n in range(len(source))]
        return ComputeOp(name, axes, body).outputs

    def scatter(
        self,
        name: str,
        elements: Sequence[Span],
        domain: Sequence[Span],
        index: Sequence[Expr],
        reducer: Reducer | None,
        values: Sequence[Expr],
        condition: Expr,
        initial: Sequence[Expr],
    ) -> tuple[Tensor, ...]:
        known: dict[Var, Var] = {}
        places = self._axes(elements, IterVar.DataPar, known)
        init = self._lifted(initial or (reducer.identity_element if reducer else ()), known)
        axes = self._axes(domain, IterVar.CommReduce if reducer else IterVar.Ordered, known)
        for span, axis in zip(domain, axes, strict=True):
            if any(each is span.var for each in index):
                axis.iter_type = IterVar.DataPar
        where, *body = self._lifted([condition, *values], known)
        target = self._lifted(index, known)
        return ScatterOp(name, places, init, axes, target, body, where, reducer).outputs

    def filled(self, name: str, shape: Sequence[Expr], value: Expr) -> Tensor:
        return self.compute(name, spans_over(shape), value)[0]

    def iterate(
        self,
        name: str,
        count: Expr,
        inits: Sequence[Tensor],
        step: Callable[[Expr, Sequence[Tensor]], Sequence[Tensor]],
        stop: int | None = None,
        first: Expr = ZERO,
        end: Expr | None = None,
    ) -> Sequence[Tensor]:
        """A loop from step `first`, which ends at `count` and at `end` or its state `stop`.

        Unlike `count`, `first` and `end` may read tensors.
        """
        (steps,) = self._lifted([count], {})
        counter = Var("t", steps.dtype, is_size=True)
        self._sizes[counter.index] = counter
        states = [self.placeholder(f"{name}.state", x.shape, x.dtype) for x in inits]
        starts, updates = list(inits), list(step(counter.index, list(states)))

        def add(role: str, start: Expr, update: Expr | None = None) -> int:
            starts.append(self.filled(f"{name}.{role}.init", (), start))
            states.append(self.placeholder(f"{name}.{role}", (), start.dtype))
            if update is None:
                updates.append(states[-1])
            else:
                updates.append(self.filled(f"{name}.{role}.next", (), update))
            return len(states) - 1

        resume = None if first is ZERO else add("first", operators.cast(first, INT64))
        if stop is None and (end is not None or resume is not None):
            end = to_index(steps) if end is None else end
            stop = add("stop", first >= end, counter.index + 1 >= end)
        updates = own_updates(updates, states, counter)
        loop = IterateOp(name, counter, steps, starts, updates, states, stop, None, resume)
        return loop.outputs[: len(inits)]


def _signed(value: Expr, original: Expr) -> Expr:
    """What stood for an `index`, in a dtype whose index arithmetic is exact."""
    if original.dtype is not INDEX:
        return value
    return operators.cast(value, INT32 if value.dtype.limits[1] <= INT32.limits[1] else INT64)
