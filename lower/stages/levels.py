"""A node's statements, level by level, and how they fold into nested loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from ...ir.buffer import Buffer
from ...ir.expr import TRUE, Expr
from ...ir.operators import binary
from ...ir.statement import NOTHING, Bind, Block, If, Statement, block
from .guards import Guard, guarded
from .nest import Loop


@dataclass(eq=False)
class Level:
    """What runs inside a loop, in the order of the fields. The next loop comes after `before`."""

    guards: list[Guard] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    producers: list[Statement] = field(default_factory=list)
    tiles: list[Buffer] = field(default_factory=list)
    before: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)


@dataclass(eq=False)
class Outline:
    """There is a level outside the loops and one inside each."""

    loops: list[Loop]
    levels: list[Level]
    body: Statement = NOTHING

    def fold(self, outermost: int = 0) -> Statement:
        """The statement at a level."""
        body = self.body
        for depth in range(len(self.loops), outermost - 1, -1):
            level = self.levels[depth]
            body = block([*level.before, body, *level.after], level.tiles)
            body = guarded(level.guards, scope(level.buffers, level.producers, body))
            if depth > outermost:
                body = self.loops[depth - 1].around(body)
        return body


def scope(buffers: Iterable[Buffer], producers: Iterable[Statement], last: Statement) -> Statement:
    """Producers and their reader in one Block, so that chains of attachments do not nest."""
    statements: list[Statement] = []
    buffers = list(buffers)
    for producer in producers:
        if isinstance(producer, Block) and not any(type(x) is Bind for x in producer.statements):
            statements += producer.statements
            buffers += producer.buffers
        else:
            statements.append(producer)
    return block([*statements, last], buffers)


def share_loops(host: Outline, guest: Outline, shared: int) -> Outline:
    """One outline that runs both in the first `shared` loops, whose variables they have in common.

    Each keeps its own guards and extents there, as conditions on its own statements.
    """
    members: Sequence[tuple[Outline, list[Guard]]] = ((host, []), (guest, []))
    loops, levels = [], []
    for depth in range(shared):
        level = Level()
        for outline, guards in members:
            own = outline.levels[depth]
            guards += own.guards
            level.buffers += own.buffers
            level.tiles += own.tiles
            level.producers += [guarded(guards, each) for each in own.producers]
            level.before += [guarded(guards, each) for each in own.before]
            level.after += [guarded(guards, each) for each in own.after]
        loop, other = host.loops[depth], guest.loops[depth]
        if loop.kind != other.kind:  # only one of them asks to be unrolled
            loop = replace(loop, kind="serial")
        if loop.extent is not other.extent:
            for outline, guards in members:
                guards.append(Guard(loop.var < outline.loops[depth].extent, depth + 1, False))
            loop = replace(loop, extent=binary("max", loop.extent, other.extent))
        loops.append(loop)
        levels.append(level)
    body = block(guarded(guards, outline.fold(shared)) for outline, guards in members)
    return Outline(loops, [*levels, Level()], body)


def only_if(condition: Expr, body: Statement, likely: bool = False) -> Statement:
    return body if condition is TRUE else If(condition, body, likely=likely)
