"""The loop IR that only GPUs have.

A kernel is a perfect nest of hardware loops, of which the outermost is over `blockIdx.x`; all that
is outside kernels runs on the host. A buffer that is declared inside one belongs to the block if
its scope is "shared", and otherwise to the thread. One that is declared outside is in device
memory, unless its scope is "local": then it is an integer variable of the host. Of device memory
the host reads only integers and truth values of rank 0, and it waits to do so.

A `Call` of kind "warp" is made by all the threads of a warp together:

- `shuffle(value, lane)`: the value of that lane of the warp;
- `shuffle_down(value, distance)`: that of a later lane, or the thread's own if there is none.

With tensor cores, a register holds a thread's part of a block of 8 rows: thread t has row t // 4.

- `load_blocks(element)`: a register for each of 2 or 4 blocks of 16-bit elements. In lanes 8n to
  8n + 7, `element` is a load of the first of the 8 aligned elements of a row of block n, in shared
  memory. `load_blocks_transposed` takes those as columns;
- `multiply_float16`, `multiply_bfloat16` and `multiply_tf32`: from 4 registers of a left factor, 2
  of a right one and the thread's 4 sums, its new sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from ...ir.buffer import Buffer
from ...ir.expr import Expr, Load, Var
from ...ir.statement import HARDWARE_KINDS, Block, For, Statement, Store, walk
from ...ir.traverse import rebuild, transform


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Barrier(Statement):
    """Wait for every thread of the block. Each then sees what the others wrote to shared memory."""

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return self


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class AsyncStore(Store):
    """A store to shared memory that need not land until a `WaitForCopies` covers its group."""

    remark = "asynchronous"

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        *indices, value, mask = expressions
        return AsyncStore(self.buffer, tuple(indices), value, mask)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class CommitCopies(Statement):
    """Close a group of the thread's asynchronous stores, which may be empty."""

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return self


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class WaitForCopies(Statement):
    """Wait for all the thread's groups but the newest `pending`, which is a constant."""

    pending: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return (self.pending,)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return self


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class AtomicStore(Store):
    """An update in one step: every load of the buffer in `value` is of the element itself."""

    remark = "atomic"

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        *indices, value, mask = expressions
        return AtomicStore(self.buffer, tuple(indices), value, mask)


def update_of(store: Store) -> tuple[Var, Expr, Expr | None]:
    """For an atomic store: a variable for the old value, and the new one in terms of it.

    If that is one operator on the old value and a term without it, the term too.
    """
    old = Var("old", store.buffer.dtype)

    def visit(node: Expr, operands: Sequence[Expr]) -> Expr:
        is_element = isinstance(node, Load) and node.buffer is store.buffer
        return old if is_element else rebuild(node, operands)

    (value,) = transform([store.value], visit)
    terms = [operand for operand in value.operands if operand is not old]
    return old, value, terms[0] if len(terms) == 1 and old not in terms[0].variables else None


def is_hardware_loop(statement: Statement) -> TypeGuard[For]:
    return isinstance(statement, For) and statement.kind in HARDWARE_KINDS


def is_shared(buffer: Buffer) -> bool:
    return buffer.scope == "shared"


def is_local(buffer: Buffer) -> bool:
    return buffer.scope == "local"


def declared_buffers(root: Statement) -> list[Buffer]:
    blocks = (each for each in walk(root) if isinstance(each, Block))
    return list(dict.fromkeys(buffer for each in blocks for buffer in each.buffers))
