"""`gradient`: one walk over the operations, from the output back to the inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...ir import operators
from ...ir.errors import ExpressionError, ExpressionValueError
from ...ir.expr import Const, Expr, TensorLoad
from ...ir.operation import ComputeOp, Operation, ScanOp, ScatterOp, topological_order
from ...ir.requirements import attach, exact, require, requiring, stated_by
from ...ir.tensor import Tensor
from ..checks import check_tensors
from .assembly import assemble
from .contributions import Contribution, Span, spans_of, spans_over, variables, whole
from .derivatives import Adjoint, adjoints_of_reads, guards_of, varying_nodes
from .folds import Fold, Head, Seeds
from .padding import unpadded
from .scans import outside_inputs, scan_adjoints
from .stages import Stages

# An attribute that names an equal tensor, whose definition is the easier to differentiate.
_STAND_IN = "differentiate_as"


@requiring
def gradient(output: Tensor, inputs: Any, head: Tensor | None = None) -> list[Tensor]:
    """The gradient of `output` with respect to each of `inputs`, as ordinary tensors.

    `head` is the gradient of some loss with respect to `output`. Its shape is
    `prefix + output.shape`, and each result has the shape `prefix + input.shape`. Without a head,
    the results are whole Jacobians, for which the prefix is `output.shape`.
    """
    if not isinstance(output, Tensor):
        raise ExpressionError(f"gradient: the output is a {type(output).__name__}, not a tensor")
    wanted = check_tensors(inputs, "the inputs of gradient")
    for tensor in (output, *wanted):
        if not tensor.dtype.is_float or tensor.dtype.lanes > 1:
            raise ExpressionError(
                f"gradient: {tensor.name!r} is {tensor.dtype}, but it must be a scalar float",
                'convert it with astype("float32")',
            )
    given = [] if head is None else [_checked_head(head, output)]
    graph = topological_order(each.op for each in (output, *wanted, *given))
    for op in graph:
        if isinstance(op, ScanOp):
            inside = {*op.cell, *(state.op for state in op.state_placeholder)}
            if names := [each.name for each in wanted if each.op in inside]:
                raise ExpressionError(
                    f"gradient: {names[0]!r} is a part of the cell of the scan {op.name!r}",
                    "ask for the scan's result, an init, or a tensor that the cell reads",
                )
    stages = Stages(graph)
    seed = given[0] if given else _identity(output, stages)
    prefix = seed.shape[: seed.ndim - output.ndim]
    found = _Walk(stages, prefix, wanted, stops=()).run({output: seed})
    results: dict[Tensor, Tensor] = {}
    for tensor in dict.fromkeys(wanted):
        result = found.get(tensor)
        if result is None:
            result = assemble(tensor, [*prefix, *tensor.shape], [], stages)
        elif result is head or any(result is each for each in results.values()):
            copy = whole(result)  # each result must be able to be an output of its own
            (result,) = stages.compute(f"{tensor.name}.grad", copy.domain, copy.value)
        results[tensor] = result
    # A gradient need not read the operation whose operands had to match.
    attach(stated_by(graph), list(results.values()), [output, *wanted, *given])
    return [results[tensor] for tensor in wanted]


def _checked_head(head: Any, output: Tensor) -> Tensor:
    if not isinstance(head, Tensor):
        raise ExpressionError(f"gradient: the head is a {type(head).__name__}, not a tensor")
    pairs = zip(head.shape[::-1], output.shape[::-1], strict=False)
    reason = (
        f"gradient: the shape {tuple(head.shape)} of the head {head.name!r} must end with "
        f"the shape {tuple(output.shape)} of the output {output.name!r}"
    )
    matches = (require(exact(x) == exact(y), lambda: reason) for x, y in pairs)
    if head.ndim < output.ndim or not all(matches):
        raise ExpressionValueError(reason)
    if head.dtype is not output.dtype:
        raise ExpressionError(
            f"gradient: the head {head.name!r} is {head.dtype}, but the output is {output.dtype}",
            f'convert it with astype("{output.dtype}")',
        )
    return head


def _identity(output: Tensor, stages: Stages) -> Tensor:
    rows, columns = spans_over(output.shape, "row"), spans_over(output.shape)
    same = operators.all_of(x.var.equal(y.var) for x, y in zip(rows, columns, strict=True))
    value = operators.select(same, Const(output.dtype, 1), Const(output.dtype, 0))
    return stages.compute("identity", [*rows, *columns], value)[0]


class _Walk:
    """Adjoints of the `wanted` tensors. Nothing flows back past the `stops`."""

    def __init__(
        self,
        stages: Stages,
        prefix: Sequence[Expr],
        wanted: Collection[Tensor],
        stops: Collection[Tensor],
    ):
        self.stages, self.prefix = stages, prefix
        self.wanted, self.stops = set(wanted), {each.op for each in stops}
        self.leading = spans_over(prefix, "row")
        self.varying: set[Tensor] = set(wanted)
        self.pending: dict[Tensor, list[Contribution]] = defaultdict(list)

    def _inputs(self, op: Operation) -> Sequence[Tensor]:
        if op in self.stops:
            return ()
        if _STAND_IN in op.attrs:
            return [op.attrs[_STAND_IN]]
        return [*op.init, *outside_inputs(op)] if isinstance(op, ScanOp) else op.input_tensors

    def _varies(self, op: Operation) -> bool:
        is_plain = op not in self.stops and _STAND_IN not in op.attrs
        if is_plain and isinstance(op, ComputeOp | ScatterOp):
            definition = op.definition
            return bool(varying_nodes([*definition.values, *definition.initial], self.varying))
        return not self.varying.isdisjoint(self._inputs(op))

    def run(self, seeds: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        order = topological_order(
            (each.op for each in seeds), lambda op: (each.op for each in self._inputs(op))
        )
        active = set()
        for op in order:
            if self._varies(op):
                active.add(op)
                self.varying.update(each for each in op.outputs if each.dtype.is_float)
            if not self.varying.isdisjoint(self._inputs(op)):
                # Integers have no adjoint, but may hold the bits of floats that do.
                self.varying.update(each for each in op.outputs if each.dtype.is_integer)
        for tensor, head in seeds.items():
            self.pending[tensor].append(whole(head))
        adjoints = {}
        for op in reversed(order):
            heads = {}
            for tensor in op.outputs:
                if contributions := self.pending.pop(tensor, None):
                    shape = [*self.prefix, *tensor.shape]
                    adjoint = assemble(tensor, shape, contributions, self.stages)
                    heads[tensor.value_index] = adjoints[tensor] = adjoint
            if heads and op in active:
                self._through(op, heads)
        return adjoints

    def _through(self, op: Operation, heads: Mapping[int, Tensor]) -> None:
        if any(each.dtype.lanes > 1 for each in (*op.outputs, *op.input_tensors)):
            raise ExpressionError(
                f"gradient: {op.name!r} works on vector dtypes", "use scalar ones", op.location
            )
        if _STAND_IN in op.attrs:
            self.pending[op.attrs[_STAND_IN]].append(whole(heads[0]))
        elif isinstance(op, ScanOp):
            pairs = scan_adjoints(op, heads, self.varying, self.stages, self._in_cell)
            for tensor, adjoint in pairs:
                self.pending[tensor].append(whole(adjoint))
        elif isinstance(op, ComputeOp | ScatterOp):
            self._through_definition(op, {n: self._reader(each) for n, each in heads.items()})
        else:
            raise ExpressionError(
                f"gradient: {op.name!r} is made of loop statements, which are not differentiated",
                "write it with te.compute, te.scatter or te.scan",
                op.location,
            )

    def _in_cell(
        self, seeds: Mapping[Tensor, Tensor], leaves: Sequence[Tensor]
    ) -> dict[Tensor, Tensor]:
        floats = [each for each in leaves if each.dtype.is_float]
        return _Walk(self.stages, self.prefix, floats, leaves).run(seeds)

    def _reader(self, adjoint: Tensor) -> Head:
        return lambda index: TensorLoad(adjoint, [*variables(self.leading), *index])

    def _through_definition(self, op: ComputeOp | ScatterOp, heads: dict[int, Head]) -> None:
        definition = op.definition
        domain, written = spans_of(definition.domain), definition.write_index
        if isinstance(op, ComputeOp) and op.reduction is None:
            seeds = [(definition.values[n], Adjoint((), x(written))) for n, x in heads.items()]
            stored = [(definition.values[n], op.outputs[n](*written)) for n in heads]
            self._send(op, domain, seeds, stored)
            return
        shares, where = Fold(op, self.stages).shares(heads), guards_of(definition.condition)
        self._send(op, domain, [(x, Adjoint(where + y.guards, y.value)) for x, y in shares.values])
        self._send(op, spans_of(definition.elements), shares.initial)

    def _send(
        self,
        op: Operation,
        domain: Sequence[Span],
        seeds: Seeds,
        stored: Sequence[tuple[Expr, Expr]] = (),
    ) -> None:
        for read, (guards, value) in adjoints_of_reads(seeds, self.varying, op, stored):
            is_plain = not any(each.reads_memory for each in read.operands)
            if is_plain and read.tensor not in self.wanted and (inner := unpadded(read)):
                read, guards = inner[0], guards + inner[1]
            index = (*variables(self.leading), *read.operands)
            contribution = Contribution((*self.leading, *domain), index, guards, value)
            self.pending[read.tensor].append(contribution)
