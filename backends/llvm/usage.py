"""What each statement takes from around it, worked out once for the whole kernel."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...ir.buffer import Buffer
from ...ir.expr import Address, Load, Var
from ...ir.statement import Bind, Block, For, Invoke, Prefetch, Statement, Store, While
from ...ir.traverse import memory_nodes


@dataclass(slots=True)
class Usage:
    variables: set[Var] = field(default_factory=set)
    written: set[Buffer] = field(default_factory=set)
    # These two are ordered sets, so that the same program always gives the same code.
    buffers: dict[Buffer, None] = field(default_factory=dict)
    scratch: dict[Buffer, None] = field(default_factory=dict)  # declared outside parallel loops
    nests: int = 0  # outermost loops
    has_vectors: bool = False
    has_streaming_stores: bool = False


class Usages:
    def __init__(self) -> None:
        self._known: dict[Statement, Usage] = {}

    def __getitem__(self, statement: Statement) -> Usage:
        if statement not in self._known:
            self._known[statement] = self._measure(statement)
        return self._known[statement]

    def _measure(self, statement: Statement) -> Usage:
        usage = Usage()
        for child in statement.children():
            inner = self[child]
            usage.variables |= inner.variables
            usage.written |= inner.written
            usage.buffers |= inner.buffers
            usage.scratch |= inner.scratch
            usage.nests += inner.nests
            usage.has_vectors |= inner.has_vectors
            usage.has_streaming_stores |= inner.has_streaming_stores
        expressions = statement.expressions()
        if isinstance(statement, For | While | Invoke):
            usage.nests = 1
        if isinstance(statement, For):
            usage.variables.discard(statement.var)
            if statement.kind == "parallel":
                usage.scratch = {}
        elif isinstance(statement, Block):
            usage.variables -= {each.var for each in statement.statements if isinstance(each, Bind)}
            for buffer in statement.buffers:
                if buffer in usage.buffers:
                    del usage.buffers[buffer]
                    usage.scratch[buffer] = None
                    expressions += (*buffer.shape, *buffer.strides)
        elif isinstance(statement, Store | Prefetch):
            usage.buffers[statement.buffer] = None
        if isinstance(statement, Store):
            usage.written.add(statement.buffer)
            usage.has_streaming_stores = statement.non_temporal
        for expression in expressions:
            usage.variables |= expression.variables
            usage.has_vectors |= expression.dtype.lanes > 1
        for node in memory_nodes(expressions):
            if isinstance(node, Load | Address):
                usage.buffers[node.buffer] = None
                usage.has_vectors |= node.dtype.lanes > 1
            if isinstance(node, Address):
                usage.written.add(node.buffer)
        return usage
