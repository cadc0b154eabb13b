"""The stores of a node inside a kernel."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from ...ir.buffer import Buffer
from ...ir.expr import ONE, TRUE, ZERO, Call, Checked, Expr, Load, TensorLoad, Var
from ...ir.operation import ScanOp
from ...ir.operators import all_of, select, zero
from ...ir.statement import Bind, If, Statement, block
from ...ir.tensor import Tensor
from ...ir.traverse import memory_nodes, rebuild, transform
from ...schedule.reassociation import is_plain
from ..stages.guards import Guards
from ..stages.levels import only_if
from ..stages.statements import Writer
from ..stages.storage import Element, Storage, write
from .statements import AtomicStore
from .thread_nest import ThreadNest


class ThreadWriter(Writer):
    nest: ThreadNest

    def __init__(
        self, guards: Guards, storages: Mapping[Tensor, Storage], filled: Collection[Buffer]
    ):
        """Every element of the `filled` buffers is written before they are read."""
        super().__init__(guards, storages)
        self.filled = filled
        # In a scan's step: for each state, its scan and the row that is being computed.
        self.steps: dict[Tensor, tuple[ScanOp, Expr]] = {}

    def resolve(
        self, exprs: Sequence[Expr], values: Mapping[Var, Expr] | None = None
    ) -> list[Expr]:
        """A box may hold elements that nothing needs. In a scan, those read no row that is
        unfinished, or whose place in a ring is being overwritten."""
        resolve = super().resolve
        if not self.steps:
            return resolve(exprs, values)

        def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
            read = rebuild(node, operands)
            if not isinstance(node, TensorLoad) or node.tensor not in self.steps:
                return read
            op, written = self.steps[node.tensor]
            rows = self.storages[node.tensor].spans[op.dimension]
            (row,) = resolve([operands[op.dimension]], values)
            age = row - written if op.reverse else written - row
            limits = [age > ZERO]
            if rows.folded and rows.ring is not ONE:
                limits.append(age < rows.ring)
            is_live = self.guards.contexts[-1].simplify(all_of(limits))
            return select(is_live, read, zero(node.dtype), "if_then_else")

        return resolve(transform(exprs, visit, lambda node: node.reads_memory), values)

    def update(self, targets: Sequence[Element], values: Mapping[Var, Expr]) -> Statement:
        nest, definition = self.nest, self.nest.definition
        if nest.shared_reduce_loops and not nest.reduces_across_threads:
            return self._atomic_update(targets, values)
        if nest.fills_box:
            inside = self.guards.contexts[-1].simplify(nest.inside_tensor())
            exprs = self.resolve([definition.condition, *definition.values], values)
            if inside is not TRUE and not self._is_safe_anywhere(exprs):
                if definition.reducer is not None:
                    return If(inside, super().update(targets, values))
                padded = [select(inside, x, zero(x.dtype), "if_then_else") for x in exprs[1:]]
                return write(targets, padded)
        return super().update(targets, values)

    def _is_safe_anywhere(self, exprs: Sequence[Expr]) -> bool:
        """Whether the reads stay in written memory even for an element outside the tensor."""
        for node in memory_nodes(exprs):
            if isinstance(node, Checked | Call):
                return False
            if isinstance(node, Load):
                if node.buffer not in self.filled or node.dtype.lanes > 1:
                    return False
                pairs = zip(node.indices, node.buffer.shape, strict=True)
                within = all_of(limit for i, n in pairs for limit in (i >= ZERO, i < n))
                if within.reads_memory or not self.guards.contexts[-1].can_prove(within):
                    return False
        return True

    def _atomic_update(self, targets: Sequence[Element], values: Mapping[Var, Expr]) -> Statement:
        nest, reducer = self.nest, self.nest.definition.reducer
        is_coupled = len(targets) > 1 and not (reducer and is_plain(reducer))
        if is_coupled or any(x.lanes > 1 or x.buffer.dtype.bits < 32 for x in targets):
            loop = next(iter(nest.shared_reduce_loops.values()))
            dtypes = ", ".join(value.dtype for value in nest.definition.values)
            nest.node.refuse(
                f"bind axis {loop.axis.name!r} to {loop.tag}",
                f"threads would race to update its elements, and no atomic update takes {dtypes}",
                "scatter values of 32 or 64 bits, or bind only the axes that index the result",
                loop.origin.location,
            )
        condition, *terms = self.resolve([self.condition, *nest.definition.values], values)
        sent = [Var("value", term.dtype) for term in terms]
        pairs = zip(targets, self.combine([each.load() for each in targets], sent), strict=True)
        updates = [AtomicStore(each.buffer, each.indices, combined) for each, combined in pairs]
        return only_if(condition, block([*map(Bind, sent, terms), *updates]))
