"""Move a thread's large buffers from CUDA's local memory to global scratch.

The driver reserves a kernel's local memory for every thread that the GPU can hold, whatever the
grid, and keeps it: 1 GiB for each 4 KiB on an H100. Scratch is needed only for the threads of one
launch, and a grid that would need too much runs as several launches that reuse it.

Requires buffers that are not yet flat.
"""

from __future__ import annotations

from math import prod

from ...ir.buffer import Buffer
from ...ir.expr import ONE, ZERO, Const, Expr, Var, index_constant
from ...ir.operators import binary
from ...ir.statement import For, Function, Statement, block, buffers_used, map_children
from ...schedule.relations import ceiling_quotient
from ..loop_tools import substitute_statement
from .copies import redeclare, use_copy, with_copies
from .grid import BLOCK_TAGS
from .limits import MAXIMUM_LOCAL_BYTES, size_in_bytes
from .statements import declared_buffers, is_hardware_loop, is_shared

_AFFORDABLE_BYTES = 4 << 10  # of local memory, for a thread
_SCRATCH_BYTES = 256 << 20  # for a launch


def _to_move(body: Statement) -> dict[Buffer, int]:
    """The fewest buffers that leave an affordable rest, with their bytes."""
    used = buffers_used(body)
    sizes = {
        buffer: int(size)
        for buffer in declared_buffers(body)
        if buffer in used and not is_shared(buffer)
        if isinstance(size := size_in_bytes(buffer), Const)
    }
    moved, rest = {}, sum(sizes.values())
    if rest <= MAXIMUM_LOCAL_BYTES:  # more is refused later
        for buffer in sorted(sizes, key=lambda each: -sizes[each]):
            if rest > _AFFORDABLE_BYTES:
                moved[buffer], rest = sizes[buffer], rest - sizes[buffer]
    return moved


def _kernel(root: For) -> Statement:
    blocks: list[For] = []
    threads: list[For] = []
    body: Statement = root
    while is_hardware_loop(body):
        (blocks if body.kind in BLOCK_TAGS else threads).append(body)
        body = body.body
    if not (moved := _to_move(body)):
        return root
    width = prod(int(loop.stop) for loop in threads if isinstance(loop.stop, Const))
    most = index_constant(max(_SCRATCH_BYTES // (width * sum(moved.values())), 1))
    total = prod((binary("max", loop.stop, ZERO) for loop in blocks), start=ONE.as_expr())
    wave, place = Var("wave"), Var("blockIdx.x")
    waves = ceiling_quotient(total, most)
    first = ZERO if waves is ONE else wave * most

    slot: Expr = place
    for loop in threads:
        slot = slot * loop.stop + loop.var
    count = binary("min", total, most) * width
    scratch = {buffer: with_copies(buffer, count, "global") for buffer in moved}
    body = redeclare(use_copy(body, scratch, slot), dict.fromkeys(scratch))

    values, rest = {}, first + place
    for loop in blocks[:-1]:
        values[loop.var], rest = rest % loop.stop, rest // loop.stop
    body = substitute_statement(body, {**values, blocks[-1].var: rest})
    for loop in reversed(threads):
        body = loop.rebuilt(loop.expressions(), [body])
    body = For(place, ZERO, binary("min", total - first, most), body, "blockIdx.x", root.origin)
    if waves is not ONE:
        body = For(wave, ZERO, waves, body, "serial", root.origin)
    return block([body], scratch.values())


def move_large_locals(function: Function) -> Function:
    def visit(statement: Statement) -> Statement:
        return _kernel(statement) if is_hardware_loop(statement) else map_children(statement, visit)

    return function.with_body(visit(function.body))
