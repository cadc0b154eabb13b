"""Operations: the nodes of a computation. `te` checks what users give before it makes one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from .buffer import Buffer
from .definition import Definition, define
from .dtype import DType
from .errors import ExpressionError, user_location
from .expr import ONE, TRUE, ZERO, Expr, Reduce, TensorLoad, Var
from .indexing import to_index
from .statement import Statement
from .tensor import IterVar, Reducer, Tensor
from .traverse import memory_nodes


class Operation:
    """Something that produces tensors."""

    name: str
    axis: Sequence[IterVar] = ()
    reduce_axis: Sequence[IterVar] = ()

    # Left out of cache keys (see `fields`), which describe the outputs and requirements apart.
    incidental: ClassVar[tuple[str, ...]] = ("attrs", "location", "outputs", "reduce_axis", "tag")

    def __init__(
        self,
        name: str,
        results: Iterable[tuple[Sequence[Expr], DType]],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ):
        self.name = name
        self.tag = tag
        self.attrs = dict(attrs or {})
        self.location = user_location()
        self.outputs = tuple(
            Tensor(self, position, shape, dtype) for position, (shape, dtype) in enumerate(results)
        )

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        if not 0 <= index < len(self.outputs):
            raise ExpressionError(f"{self.name!r} has {len(self.outputs)} outputs, not {index + 1}")
        return self.outputs[index]

    @property
    def input_tensors(self) -> list[Tensor]:
        """The tensors that it reads, each once, in the order of its body."""
        return list(self._inputs)

    @cached_property
    def _inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(self._find_inputs()))

    def _find_inputs(self) -> Iterable[Tensor]:
        return ()

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def tensors_read(exprs: Iterable[Expr]) -> list[Tensor]:
    return [node.tensor for node in memory_nodes(exprs) if isinstance(node, TensorLoad)]


def _bounds(axes: Iterable[IterVar]) -> list[Expr]:
    return [bound for axis in axes for bound in (axis.range.min, axis.range.extent)]


class PlaceholderOp(Operation):
    """An input, or the state of a scan or a loop."""

    incidental = ("dtype", "shape")  # those of the output

    def __init__(self, name: str, shape: Sequence[Expr], dtype: DType):
        super().__init__(name, [(shape, dtype)])
        self.shape = list(shape)
        self.dtype = dtype


class ComputeOp(Operation):
    """Element `axis` of output n is `body[n]`.

    Either no body holds a Reduce, or body n is result n of one and the same reduction. The
    bounds of a reduce axis may use the spatial axes, earlier reduce axes and tensor elements.
    """

    body: list[Expr]
    incidental = ("reduction",)

    def __init__(
        self,
        name: str,
        axis: Sequence[IterVar],
        body: Sequence[Expr],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ):
        shape = [each.range.extent for each in axis]
        super().__init__(name, [(shape, value.dtype) for value in body], tag, attrs)
        self.axis = list(axis)
        self.body = list(body)
        self.reduction = body[0] if isinstance(body[0], Reduce) else None
        self.reduce_axis = [] if self.reduction is None else list(self.reduction.axis)

    def _find_inputs(self) -> Iterable[Tensor]:
        return tensors_read([*self.body, *_bounds(self.reduce_axis)])

    @cached_property
    def definition(self) -> Definition:
        return self._define(keeps_slopes=False)

    @cached_property
    def definition_with_slopes(self) -> Definition:
        return self._define(keeps_slopes=True)

    def _define(self, keeps_slopes: bool) -> Definition:
        index = [each.var for each in self.axis]
        if (reduction := self.reduction) is None:
            return define(self.axis, self.axis, index, self.body, TRUE, None, (), keeps_slopes)
        return define(
            self.axis,
            [*self.axis, *self.reduce_axis],
            index,
            reduction.source,
            reduction.condition,
            reduction.combiner,
            reduction.init or reduction.combiner.identity_element,
            keeps_slopes,
        )


class ScatterOp(Operation):
    """Elements start as `init`; then each point of `axis` sends `body` to element `index`.

    `init` is written over the axes `elements`. Points go in order, and only where `condition`
    holds. A point's value is folded in by `combiner`; with none, it replaces the element. An
    axis is DataPar only if points that differ in it never meet in an element; the others are
    CommReduce, or Ordered if there is no combiner.
    """

    elements: list[IterVar]
    init: list[Expr]
    index: list[Expr]
    body: list[Expr]
    condition: Expr
    combiner: Reducer | None

    def __init__(
        self,
        name: str,
        elements: Sequence[IterVar],
        init: Sequence[Expr],
        axis: Sequence[IterVar],
        index: Sequence[Expr],
        body: Sequence[Expr],
        condition: Expr,
        combiner: Reducer | None,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ):
        shape = [each.range.extent for each in elements]
        super().__init__(name, [(shape, value.dtype) for value in body], tag, attrs)
        self.elements = list(elements)
        self.init = list(init)
        self.axis = list(axis)
        self.index = list(index)
        self.body = list(body)
        self.condition = condition
        self.combiner = combiner

    def _find_inputs(self) -> Iterable[Tensor]:
        return tensors_read([*self.init, *self.index, *self.body, self.condition])

    @cached_property
    def definition(self) -> Definition:
        return self._define(keeps_slopes=False)

    @cached_property
    def definition_with_slopes(self) -> Definition:
        return self._define(keeps_slopes=True)

    def _define(self, keeps_slopes: bool) -> Definition:
        return define(
            self.elements,
            self.axis,
            self.index,
            self.body,
            self.condition,
            self.combiner,
            self.init,
            keeps_slopes,
        )


class ScanOp(Operation):
    """A recurrence along `dimension`: `init` gives the first rows and `update` each later one.

    Row t of an update reads only earlier rows of the state placeholders, which stand for the
    outputs. In `reverse`, the rows run from the last to the first, though `scan_axis` still counts
    upwards. Every init is a distinct output of a ComputeOp. An update may also be that of a
    scatter, or of a scan along another dimension.
    """

    scan_axis: IterVar
    init: list[Tensor]
    update: list[Tensor]
    state_placeholder: list[Tensor]
    inputs: list[Tensor]
    dimension: int
    reverse: bool
    # If its author says that the step is associative but for rounding: the values that it ignores.
    identity: tuple[Expr, ...] = ()

    def __init__(
        self,
        name: str,
        scan_axis: IterVar,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        state_placeholder: Sequence[Tensor],
        inputs: Sequence[Tensor] = (),
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
        dimension: int = 0,
        reverse: bool = False,
    ):
        super().__init__(name, [(each.shape, each.dtype) for each in update], tag, attrs)
        self.dimension, self.reverse = dimension, reverse
        self.scan_axis = scan_axis
        self.init = list(init)
        self.update = list(update)
        self.state_placeholder = list(state_placeholder)
        self.inputs = list(inputs)

    def _find_inputs(self) -> Iterable[Tensor]:
        return [*self.init, *self.update]

    @property
    def rows(self) -> Expr:
        return to_index(self.update[0].shape[self.dimension])

    @property
    def given_rows(self) -> Expr:
        return to_index(self.init[0].shape[self.dimension])

    @property
    def first_given_row(self) -> Expr:
        """The row of the result that is row 0 of its init."""
        return self.rows - self.given_rows if self.reverse else ZERO

    def row(self, step: Expr) -> Expr:
        """The row that is written at a position of `scan_axis`, and also the converse."""
        return self.rows - ONE - step if self.reverse else step

    @cached_property
    def cell(self) -> tuple[Operation, ...]:
        """What runs at each step, producers first: the updates and all that reads the state.

        A scan among those brings its own inits and cell.
        """
        inside = {tensor.op for tensor in (*self.state_placeholder, *self.update)}
        order = topological_order(update.op for update in self.update)
        for op in order:
            if op in inside or any(tensor.op in inside for tensor in op.input_tensors):
                inside.add(op)
        for scan in [op for op in inside if isinstance(op, ScanOp)]:
            inside.update(scan.parts)
        return tuple(op for op in order if op in inside and not isinstance(op, PlaceholderOp))

    @property
    def parts(self) -> list[Operation]:
        """The inits and the cell, which run wherever the scan does."""
        return list(dict.fromkeys([*(init.op for init in self.init), *self.cell]))

    @property
    def nested_scans(self) -> list[ScanOp]:
        """Those in its cell at any depth, the innermost first."""
        return [op for op in self.cell if isinstance(op, ScanOp)]

    @property
    def direct_cell(self) -> list[Operation]:
        """The cell without the parts of nested scans."""
        nested = {op for scan in self.nested_scans for op in scan.parts}
        return [op for op in self.cell if op not in nested]

    @property
    def outside_inputs(self) -> list[Tensor]:
        """What the cell reads, other than its own stages and the states."""
        states = (x.op for scan in (self, *self.nested_scans) for x in scan.state_placeholder)
        inside = {*self.cell, *states}
        reads = (tensor for op in self.cell for tensor in op.input_tensors)
        return list(dict.fromkeys(tensor for tensor in reads if tensor.op not in inside))


class IterateOp(Operation):
    """A state that starts as `init` and is replaced by `update`, `count` times at most.

    The updates read the state through its placeholders, and the number of the step through
    `counter`. All that depends on either runs at each step: see loops.py. The outputs are the last
    state. The updates are distinct, and each is a state's placeholder or is read only in the step.

    `stop` is the place of a state of rank 0 that ends the loop once it is true. `frozen` is that of
    a mask whose true elements are those that no later step changes; `stop` is then all of it.
    A loop with a `stop` may `resume`: that is the place of an integer of rank 0, which no step
    changes, and at which the counter starts.
    """

    counter: Var
    count: Expr
    init: list[Tensor]
    update: list[Tensor]
    state_placeholder: list[Tensor]
    stop: int | None
    frozen: int | None
    resume: int | None

    def __init__(
        self,
        name: str,
        counter: Var,
        count: Expr,
        init: Sequence[Tensor],
        update: Sequence[Tensor],
        state_placeholder: Sequence[Tensor],
        stop: int | None = None,
        frozen: int | None = None,
        resume: int | None = None,
    ):
        super().__init__(name, [(each.shape, each.dtype) for each in state_placeholder])
        self.counter = counter
        self.count = count
        self.init = list(init)
        self.update = list(update)
        self.state_placeholder = list(state_placeholder)
        self.stop = stop
        self.frozen = frozen
        self.resume = resume

    def _find_inputs(self) -> Iterable[Tensor]:
        return [*self.init, *self.state_placeholder, *self.update]


class ExternOp(Operation):
    """Outputs written by loop statements, in which buffers stand for the tensors.

    The statements use the front end's dtypes: their loop variables and indices need not be
    `index`. `normalize_statement` makes loop IR of them.
    """

    inputs: list[Tensor]
    input_placeholders: list[Buffer]
    output_placeholders: list[Buffer]
    body: Statement

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        input_placeholders: Sequence[Buffer],
        output_placeholders: Sequence[Buffer],
        body: Statement,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ):
        results = [(buffer.shape, buffer.dtype) for buffer in output_placeholders]
        super().__init__(name, results, tag, attrs)
        self.inputs = list(inputs)
        self.input_placeholders = list(input_placeholders)
        self.output_placeholders = list(output_placeholders)
        self.body = body

    def _find_inputs(self) -> Iterable[Tensor]:
        return self.inputs


def topological_order(
    roots: Iterable[Operation],
    producers: Callable[[Operation], Iterable[Operation]] | None = None,
) -> list[Operation]:
    """The roots and everything they depend on, producers first."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        op, expanded = stack.pop()
        if expanded:
            order.append(op)
        elif op not in seen:
            seen.add(op)
            stack.append((op, True))
            inputs = producers(op) if producers else (each.op for each in op.input_tensors)
            stack.extend([(producer, False) for producer in inputs][::-1])
    return order
