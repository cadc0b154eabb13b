"""`gradient`: one walk over the operations, from the output back to the inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from ...ir import operators
from ...ir.errors import ExpressionError, ExpressionValueError
from ...ir.expr import TRUE, Const, Expr, TensorLoad, operator_of
from ...ir.loops import dependents
from ...ir.operation import ComputeOp, IterateOp, Operation, ScanOp, ScatterOp, topological_order
from ...ir.requirements import attach, exact, require, requiring, stated_by
from ...ir.tensor import Tensor
from ...ir.traverse import post_order, rewrite
from ..checks import check_tensors
from .assembly import assemble, reaches_all
from .contributions import Contribution, Span, spans_of, spans_over, variables, whole
from .derivatives import Adjoint, Chain, guards_of, varying_nodes
from .folds import Fold, Head, Seeds, kind_of
from .loops import Loop, wide_dtype
from .padding import factors, unpadded
from .scans import scan_adjoints
from .stages import STAND_IN, Stages
from .ties import Ties
from .unused import cleared

_Reads = Iterator[tuple[TensorLoad, Adjoint]]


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
        _check_outside(op, wanted)
    stages = Stages(graph)
    seed = given[0] if given else _identity(output, stages)
    prefix = seed.shape[: seed.ndim - output.ndim]
    found = _Walk(stages, prefix, wanted, stops=(), times={}).run({output: seed}, False)
    results: dict[Tensor, Tensor] = {}
    for tensor in dict.fromkeys(wanted):
        result = found.get(tensor)
        if result is None:
            shape = [*prefix, *tensor.shape]
            result = assemble(f"{tensor.name}.grad", tensor.dtype, shape, [], stages)
        elif result is head or any(result is each for each in results.values()):
            copy = whole(result)  # each result must be able to be an output of its own
            (result,) = stages.compute(f"{tensor.name}.grad", copy.domain, copy.value)
        results[tensor] = result
    # A gradient need not read the operation whose operands had to match.
    counters = {op.counter.index for op in graph if isinstance(op, IterateOp)}
    stated = (each for each in stated_by(graph) if counters.isdisjoint(each.condition.variables))
    attach(stated, list(results.values()), [output, *wanted, *given])
    return [results[tensor] for tensor in wanted]


def _check_outside(op: Operation, wanted: Sequence[Tensor]) -> None:
    if not isinstance(op, ScanOp | IterateOp):
        return
    kind, part = ("scan", "cell") if isinstance(op, ScanOp) else ("loop", "step")
    inside = {state.op for state in op.state_placeholder}
    inside.update(op.cell if isinstance(op, ScanOp) else dependents(op))
    if names := [each.name for each in wanted if each.op in inside]:
        raise ExpressionError(
            f"gradient: {names[0]!r} is a part of the {part} of the {kind} {op.name!r}",
            f"ask for the {kind}'s result, an init, or a tensor that the {part} reads",
        )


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
    """Adjoints of the `wanted` tensors. Nothing flows back past the `stops`.

    A tensor is masked if some of its elements may be unused: behind a branch, or never read.
    """

    def __init__(
        self,
        stages: Stages,
        prefix: Sequence[Expr],
        wanted: Collection[Tensor],
        stops: Collection[Tensor],
        times: Mapping[Operation, int],
        may_clear: bool = True,
        loops: Sequence[Span] = (),
    ):
        """Unless it `may_clear`, no stage is made that looks at all the steps of an outer scan.

        `loops` are the counters of the loops whose step this is.
        """
        self.may_clear, self.loops = may_clear, loops
        # What later steps of those loops have added to some adjoints.
        self.totals: dict[Tensor, Tensor] = {}
        self.stages, self.prefix, self.times = stages, prefix, times
        self.wanted, self.stops = set(wanted), {each.op for each in stops}
        self.leading = spans_over(prefix, "row")
        self.varying: set[Tensor] = set(wanted)
        self.pending: dict[Tensor, list[Contribution]] = defaultdict(list)
        self.unmasked: dict[Tensor, list[Contribution]] = defaultdict(list)
        self._loop = cache(partial(Loop, stages=stages))

    def _inputs(self, op: Operation) -> Sequence[Tensor]:
        if op in self.stops:
            return ()
        if STAND_IN in op.attrs:
            return [op.attrs[STAND_IN]]
        if isinstance(op, IterateOp):
            return [*op.init, *self._loop(op).captured]
        return [*op.init, *op.outside_inputs] if isinstance(op, ScanOp) else op.input_tensors

    def _varies(self, op: Operation) -> bool:
        is_plain = op not in self.stops and STAND_IN not in op.attrs
        if is_plain and isinstance(op, ComputeOp | ScatterOp):
            definition = op.definition_with_slopes
            return bool(varying_nodes([*definition.values, *definition.initial], self.varying))
        return not self.varying.isdisjoint(self._inputs(op))

    def _mark(self, results: Iterable[Tensor]) -> tuple[list[Operation], set[Operation]]:
        """Find what varies. Gives all that the results need, and the operations that vary."""
        order = topological_order(
            (each.op for each in results), lambda op: (each.op for each in self._inputs(op))
        )
        active = set()
        for op in order:
            if self._varies(op):
                active.add(op)
                self.varying.update(each for each in op.outputs if each.dtype.is_float)
            if not self.varying.isdisjoint(self._inputs(op)):
                # Integers have no adjoint, but may hold the bits of floats that do.
                self.varying.update(each for each in op.outputs if each.dtype.is_integer)
        return order, active

    def run(self, seeds: Mapping[Tensor, Tensor], is_masked: bool) -> dict[Tensor, Tensor]:
        order, active = self._mark(seeds)
        for tensor, head in seeds.items():
            self._add(tensor, whole(head), is_masked)
        adjoints, ties = {}, Ties([op for op in order if op not in self.stops])
        for op in reversed(order):
            heads = {}
            for tensor in op.outputs:
                if contributions := self.pending.pop(tensor, None):
                    adjoint = self._assembled(tensor, contributions)
                    heads[tensor.value_index] = adjoints[tensor] = adjoint
            if heads and op in active:
                is_masked = any(self._is_masked(op.outputs[n]) for n in heads)
                self._through(op, heads, Chain(op, self.varying, ties, is_masked))
        return self.totals | adjoints

    def _assembled(self, tensor: Tensor, contributions: Sequence[Contribution]) -> Tensor:
        name, shape, dtype = f"{tensor.name}.grad", [*self.prefix, *tensor.shape], tensor.dtype
        if (total := self.totals.get(tensor)) is not None:
            contributions, dtype = [whole(total), *contributions], total.dtype
        return assemble(name, dtype, shape, contributions, self.stages, self.loops)

    def _add(self, tensor: Tensor, contribution: Contribution, is_masked: bool) -> None:
        self.pending[tensor].append(contribution)
        if not is_masked:
            self.unmasked[tensor].append(contribution)

    def _is_masked(self, tensor: Tensor) -> bool:
        shape = [*self.prefix, *tensor.shape]
        return not any(reaches_all(each, shape, self.stages) for each in self.unmasked[tensor])

    def _through(self, op: Operation, heads: Mapping[int, Tensor], chain: Chain) -> None:
        if any(each.dtype.lanes > 1 for each in (*op.outputs, *op.input_tensors)):
            raise ExpressionError(
                f"gradient: {op.name!r} works on vector dtypes", "use scalar ones", op.location
            )
        if STAND_IN in op.attrs:
            self._add(op.attrs[STAND_IN], whole(heads[0]), chain.is_masked)
        elif isinstance(op, ScanOp):
            is_masked = chain.is_masked or any(map(_branches, op.cell))
            backward = partial(self._in_cell, is_masked)
            for tensor, adjoint in scan_adjoints(op, heads, self.varying, self.stages, backward):
                self._add(tensor, whole(adjoint), True)  # the cell need not read all of it
        elif isinstance(op, IterateOp):
            self._through_loop(op, heads)
        elif isinstance(op, ComputeOp | ScatterOp):
            self._through_definition(op, {n: self._reader(x) for n, x in heads.items()}, chain)
        else:
            raise ExpressionError(
                f"gradient: {op.name!r} is made of loop statements, which are not differentiated",
                "write it with te.compute, te.scatter, te.scan or te.iterate",
                op.location,
            )

    def _in_cell(
        self,
        is_masked: bool,
        seeds: Mapping[Tensor, Tensor],
        leaves: Sequence[Tensor],
        times: Mapping[Operation, int],
    ) -> dict[Tensor, Tensor]:
        floats = [each for each in leaves if each.dtype.is_float]
        walk = _Walk(
            self.stages, self.prefix, floats, leaves, times, self.may_clear and not self.times
        )
        return walk.run(seeds, is_masked)

    def _in_step(self, op: IterateOp, heads: Iterable[int]) -> tuple[_Walk, list[Tensor]]:
        """A walk over one step, and the states and captured tensors that have adjoints in it."""
        loop, states = self._loop(op), op.state_placeholder
        leaves, loops = [*states, *loop.captured], [*self.loops, loop.steps]
        walk = _Walk(self.stages, self.prefix, (), leaves, {}, self.may_clear, loops)
        varying = [each for each in loop.captured if each in self.varying]
        varying += [x for x, init in zip(states, op.init, strict=True) if init in self.varying]
        while varying:
            walk.varying.update(varying)
            walk._mark(op.update)
            pairs = zip(states, op.update, strict=True)
            varying = [x for x, new in pairs if new in walk.varying and x not in walk.varying]
        updates = dict(zip(states, op.update, strict=True))
        pending = [states[n] for n in heads]
        while pending:
            tensor = pending.pop()
            if tensor in walk.varying and tensor.dtype.is_float and tensor not in walk.wanted:
                walk.wanted.add(tensor)
                pending += [updates[tensor]] if tensor in updates else walk._inputs(tensor.op)
        walk.wanted.intersection_update(leaves)
        return walk, [each for each in leaves if each in walk.wanted]

    def _through_loop(self, op: IterateOp, heads: Mapping[int, Tensor]) -> None:
        walk, leaves = self._in_step(op, heads)
        places = {state: n for n, state in enumerate(op.state_placeholder)}
        # The adjoint of a state is replaced at each step. That of a captured tensor is added to.
        last, before = [], []
        for leaf in leaves:
            name, shape = f"{leaf.name}.grad", [*self.prefix, *leaf.shape]
            given = heads.get(places[leaf]) if leaf in places else self.totals.get(leaf)
            if given is None:
                dtype = leaf.dtype if leaf in places else wide_dtype(leaf.dtype)
                given = self.stages.filled(f"{name}.init", shape, operators.zero(dtype))
            last.append(given)
            before.append(self.stages.placeholder(f"{name}.state", shape, given.dtype))
        carried = list(zip(leaves, before, strict=True))
        walk.totals = {x: y for x, y in carried if x not in places}
        # A later step may leave any part of the state unused.
        found = walk.run({op.update[places[x]]: y for x, y in carried if x in places}, True)
        after = [found[x] if x in found else walk._assembled(x, []) for x in leaves]
        firsts = self._loop(op).backwards(before, after, last) if leaves else ()
        for leaf, adjoint in zip(leaves, firsts, strict=True):
            if leaf in self.totals:
                self.totals[leaf] = adjoint
            elif (tensor := op.init[places[leaf]] if leaf in places else leaf) in self.varying:
                self._add(tensor, whole(adjoint), True)

    def _reader(self, adjoint: Tensor) -> Head:
        return lambda index: TensorLoad(adjoint, [*variables(self.leading), *index])

    def _through_definition(
        self, op: ComputeOp | ScatterOp, heads: dict[int, Head], chain: Chain
    ) -> None:
        definition = op.definition_with_slopes
        domain, written = spans_of(definition.domain), definition.write_index
        stored = []
        if isinstance(op, ComputeOp) and op.reduction is None:
            seeds = [(definition.values[n], Adjoint((), x(written))) for n, x in heads.items()]
            stored = [(definition.values[n], op.outputs[n](*written)) for n in heads]
        else:
            fold, where = Fold(op, self.stages), guards_of(definition.condition)
            in_place = fold.shares_in_place(heads, self.leading) if self.loops else None
            shares = in_place or fold.shares(heads)
            seeds = [(x, Adjoint(where + y.guards, y.value)) for x, y in shares.values]
            found = chain.adjoints_of_reads(shares.initial)
            self._send(spans_of(definition.elements), found, chain.is_masked)
        if chain.is_masked and isinstance(op, ComputeOp) and _is_contraction(op):
            found = self._of_contraction(op, seeds, chain)
        else:
            found = chain.adjoints_of_reads(seeds, stored)
        self._send(domain, found, chain.is_masked or not _is_box(domain))

    def _of_contraction(self, op: ComputeOp, seeds: Seeds, chain: Chain) -> _Reads:
        definition, head = op.definition_with_slopes, seeds[0][1].value
        domain = [*self.leading, *spans_of(definition.domain)]
        time = definition.elements[self.times[op]].var if op in self.times else None
        copies = {
            id(each): cleared(each, head, domain, self.stages, time, variables(self.loops))
            for each in factors(definition.values[0]) or ()
            if self.may_clear
        }
        for read, (guards, value) in chain._replace(is_masked=False).adjoints_of_reads(seeds):
            yield read, Adjoint(guards, rewrite(value, lambda node: copies.get(id(node), node)))

    def _send(self, domain: Sequence[Span], found: _Reads, is_masked: bool) -> None:
        for read, (guards, value) in found:
            is_guarded = bool(guards)
            is_plain = not any(each.reads_memory for each in read.operands)
            if is_plain and read.tensor not in self.wanted and (inner := unpadded(read)):
                read, guards = inner[0], guards + inner[1]
            index = (*variables(self.leading), *read.operands)
            contribution = Contribution((*self.leading, *domain), index, guards, value)
            self._add(read.tensor, contribution, is_masked or is_guarded)


def _is_box(domain: Sequence[Span]) -> bool:
    axes = set(variables(domain))
    bounds = (bound for span in domain for bound in (span.start, span.extent))
    return not any(each.reads_memory or axes & each.variables for each in bounds)


def _is_contraction(op: ComputeOp) -> bool:
    """Whether it is a dense sum of products of reads, or an outer product."""
    definition = op.definition_with_slopes
    reads = factors(definition.values[0]) or ()
    if len(definition.values) > 1 or len(reads) < 2:
        return False
    if definition.reducer is None:
        return all(each.variables < definition.values[0].variables for each in reads)
    is_sum = kind_of(definition.reducer, 0) == "add"
    return is_sum and definition.condition is TRUE and _is_box(spans_of(definition.domain))


def _branches(op: Operation) -> bool:
    """Whether a stage may leave some of what it reads unused, depending on the data."""
    if not isinstance(op, ComputeOp):
        return isinstance(op, ScatterOp)
    definition = op.definition_with_slopes
    results = definition.reducer.result if definition.reducer else ()
    return definition.condition is not TRUE or any(
        operator_of(node) in ("select", "if_then_else", "min", "max")
        for node in post_order([*definition.values, *results], lambda x: x.dtype.is_float)
    )
