"""Find the outputs that may be given the very same array as an input.

Requires scalar, multi-dimensional loop IR. A pair is reported only with a proof that no element
of the input is read after that element of the output has been written.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ..ir.arith.affine import affine, constant_difference
from ..ir.arith.injectivity import determined_variables
from ..ir.buffer import Buffer
from ..ir.dtype import BOOL
from ..ir.expr import FALSE, ZERO, Address, Call, Expr, Load, Var
from ..ir.statement import (
    IS_SAME_ARRAY,
    NOTHING,
    Block,
    For,
    Function,
    If,
    Invoke,
    Statement,
    Store,
    While,
    buffers_used,
    map_children,
    walk,
)
from ..ir.traverse import memory_nodes
from .scopes import Scope, outermost_scope, statement_scopes


def _top_level(statement: Statement) -> Iterator[Statement]:
    if isinstance(statement, Block):
        for child in statement.statements:
            yield from _top_level(child)
    else:
        yield statement


def _same(left: Sequence[Expr], right: Sequence[Expr]) -> bool:
    pairs = zip(left, right, strict=False)
    return len(left) == len(right) and all(constant_difference(*pair) == 0 for pair in pairs)


def _fixed_part(buffer: Buffer) -> object:
    return buffer.dtype, *(None if x.variables else affine(x).constant for x in buffer.shape)


def _loops(scope: Scope) -> list[Scope]:
    return [each for each in scope.chain() if each.bounds is not None]


def _read_just_in_time(root: Statement, output: Buffer, inputs: set[Buffer]) -> set[Buffer]:
    """Those of `inputs` that `root` reads only at the element it is about to store."""
    if isinstance(root, Invoke):
        passed, pairs = root.buffers(), find_in_place(root.function)
        targets = [at for at, buffer in passed.items() if buffer is output]
        # A buffer may be passed twice, as when a loop's step also reads the loop's init.
        return inputs - {
            x for at, x in passed.items() if any((at, y) not in pairs for y in targets)
        }
    if any(isinstance(statement, While) for statement in walk(root)):
        return set()
    outer = outermost_scope([output.shape])
    statements = list(statement_scopes(root, outer))
    stores = [
        (position, each, scope)
        for position, (each, scope) in enumerate(statements)
        if isinstance(each, Store) and each.buffer is output
    ]
    if len(stores) != 1:
        return set()
    stored_at, store, inside = stores[0]
    safe, loops, context = set(inputs), _loops(inside), inside
    for position, (statement, scope) in enumerate(statements):
        for node in memory_nodes(statement.expressions()):
            if isinstance(node, Address) and node.buffer is output:
                return set()
            if isinstance(node, Load | Address) and node.buffer in safe:
                is_in_time = position <= stored_at and _loops(scope) == loops
                if not (
                    is_in_time and isinstance(node, Load) and _same(node.indices, store.indices)
                ):
                    safe.remove(node.buffer)
                elif scope is not inside:
                    # The read may happen where the store's own guards do not hold.
                    context = loops[-1] if loops else outer
    if not safe or any(index.reads_memory for index in store.indices):
        return set()
    # A loop that stored an element twice would read its own result the second time.
    determined = determined_variables(store.indices, inside.ranges(), context.analyzer)
    return safe if all(loop.var in determined for loop in loops) else set()


def find_in_place(function: Function) -> frozenset[tuple[int, int]]:
    """Positions (input, output) of the parameters that may be one array."""
    buffers = {at: each for at, each in enumerate(function.parameters) if isinstance(each, Buffer)}
    inputs_like: dict[object, list[int]] = {}
    for source, buffer in buffers.items():
        if buffer not in function.outputs:
            inputs_like.setdefault(_fixed_part(buffer), []).append(source)
    candidates: dict[int, list[int]] = {}
    for target, output in buffers.items():
        for source in (
            inputs_like.get(_fixed_part(output), ()) if output in function.outputs else ()
        ):
            buffer = buffers[source]
            if _same(buffer.shape, output.shape) and _same(buffer.strides, output.strides):
                candidates.setdefault(target, []).append(source)
    if not candidates:
        return frozenset()
    statements = list(_top_level(function.body))
    first_write: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for position, statement in enumerate(statements):
        for buffer, is_written in buffers_used(statement).items():
            last_use[buffer] = position
            if is_written:
                first_write.setdefault(buffer, position)
    pairs: set[tuple[int, int]] = set()
    for target, sources in candidates.items():
        written = first_write.get(buffers[target], len(statements))
        inputs = {buffers[source] for source in sources}
        safe = {buffer for buffer in inputs if last_use.get(buffer, -1) < written}
        if meeting := {buffer for buffer in inputs if last_use.get(buffer) == written}:
            safe |= _read_just_in_time(statements[written], buffers[target], meeting)
        pairs.update((source, target) for source in sources if buffers[source] in safe)
    return frozenset(pairs)


def _is_copy(statement: Statement, pairs: Collection[tuple[Buffer | Var, Buffer | Var]]) -> Expr:
    """If it only copies an input to the output that may be the same array: whether it is."""
    stores = [x for x in walk(statement) if not isinstance(x, For | If) and x is not NOTHING]
    if len(stores) != 1 or not isinstance(store := stores[0], Store):
        return FALSE
    if not isinstance(load := store.value, Load) or (load.buffer, store.buffer) not in pairs:
        return FALSE
    addresses = [Address(each.buffer, ZERO) for each in (load, store)]
    is_same = Call(BOOL, IS_SAME_ARRAY, addresses, "pure_extern")
    return is_same if _same(load.indices, store.indices) else FALSE


def _with_pairs(function: Function, pairs: frozenset[tuple[int, int]]) -> Function:
    aliased = {(function.parameters[x], function.parameters[y]) for x, y in pairs}

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Block):
            return map_children(statement, visit)
        if not isinstance(statement, Invoke):
            is_needless = _is_copy(statement, aliased)
            return statement if is_needless is FALSE else If(~is_needless, statement)
        passed = statement.buffers().items()
        own = frozenset((i, j) for i, x in passed for j, y in passed if (x, y) in aliased)
        return Invoke(_with_pairs(statement.function, own), statement.arguments)

    return replace(function, in_place=pairs, body=visit(function.body)) if pairs else function


def with_in_place(function: Function) -> Function:
    """`function` with its pairs. It skips the copy from one to the other if they are one array.

    A call that passes both of a pair gets a copy of the function that it calls, so the other
    calls still know that their buffers do not overlap.
    """
    return _with_pairs(function, find_in_place(function))
