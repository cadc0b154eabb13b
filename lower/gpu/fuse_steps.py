"""Move a scan's loop over time into its kernel, which saves a launch for each step.

That is done only where each thread reads, of the rows that the kernel writes, just the elements
that it wrote itself.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Load, Var
from ...ir.statement import Block, For, If, Statement, Store, map_children, walk
from ...ir.traverse import memory_nodes
from .statements import declared_buffers, is_hardware_loop, is_shared


def _keeps_to_own_columns(body: Statement, time: Var, dimension: int) -> bool:
    own = declared_buffers(body)
    stores = [x for x in walk(body) if isinstance(x, Store) and x.buffer not in own]
    if any(map(is_shared, own)) or len(stores) != 1:
        return False
    (store,) = stores
    columns = {n: index for n, index in enumerate(store.indices) if n != dimension}
    return all(time not in index.variables for index in columns.values()) and all(
        statement is store and all(node.indices[n] is index for n, index in columns.items())
        for statement in walk(body)
        for node in memory_nodes(statement.expressions())
        if isinstance(node, Load) and node.buffer is store.buffer
    )


def _sink(loop: For, kernel: Statement, dimension: int) -> Statement | None:
    if not is_hardware_loop(kernel):
        is_private = _keeps_to_own_columns(kernel, loop.var, dimension)
        return replace(loop, body=kernel) if is_private else None
    inner = None if loop.var in kernel.stop.variables else _sink(loop, kernel.body, dimension)
    return inner and replace(kernel, body=inner)


def fuse_steps(steps: Statement, dimension: int) -> Statement:
    """`dimension` is that of time in the scan's states."""
    if is_hardware_loop(steps) or not isinstance(steps, For | If | Block):
        return steps
    fused = map_children(steps, lambda child: fuse_steps(child, dimension))
    if isinstance(fused, For) and is_hardware_loop(fused.body):
        return _sink(fused, fused.body, dimension) or fused
    return fused
