"""Loop IR: the statements that a schedule is lowered to.

Statements are immutable and nest at most `MAXIMUM_DEPTH` loops deep, so passes may recurse over
them (but never over expressions). A statement evaluates all its expressions before it takes
effect.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import ClassVar, Literal, get_args

from .buffer import Buffer
from .errors import Location
from .expr import TRUE, Address, Expr, Load, Var
from .hooks import printing
from .traverse import memory_nodes

MAXIMUM_DEPTH = 64
# The name of a call on two addresses: whether they are equal.
IS_SAME_ARRAY = "tilewright.is_same_array"

# The GPU's own indices. A loop of such a kind starts at zero, and each iteration is a block or a
# thread. No pass may change its bounds or move a statement out of it.
HardwareKind = Literal[
    "blockIdx.x", "blockIdx.y", "blockIdx.z", "threadIdx.x", "threadIdx.y", "threadIdx.z"
]
HARDWARE_KINDS: tuple[HardwareKind, ...] = get_args(HardwareKind)
LoopKind = Literal["serial", "parallel", "vectorized", "unrolled", "vthread", HardwareKind]


class Statement:
    __slots__ = ()

    def expressions(self) -> tuple[Expr, ...]:
        """The expressions that this statement itself holds."""
        return ()

    def children(self) -> tuple[Statement, ...]:
        return ()

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        """The same statement over other `expressions()` and `children()`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return printing.format_statement(self)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Store(Statement):
    """Write the lanes of `value` whose mask is true, in lane order. Indexed like a Load."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr = TRUE
    non_temporal: bool = False
    remark: ClassVar[str] = ""  # what a subclass does differently, for the printer

    def expressions(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value, self.mask)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        *indices, value, mask = expressions
        return Store(self.buffer, tuple(indices), value, mask, self.non_temporal)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Bind(Statement):
    """Give `var` a value for the rest of the enclosing Block."""

    var: Var
    value: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return Bind(self.var, expressions[0])


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Origin:
    """The stage and the user's line that a loop comes from, for refusals."""

    stage: str
    location: Location | None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class For(Statement):
    """Run `body` for `var` in range(start, stop); the bounds are evaluated once.

    The iterations of a parallel or vectorized loop are independent. Final loop IR has only
    serial and parallel loops.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Statement
    kind: LoopKind = "serial"
    origin: Origin | None = None
    incidental: ClassVar[tuple[str, ...]] = ("origin",)  # left out of cache keys

    def expressions(self) -> tuple[Expr, ...]:
        return (self.start, self.stop)

    def children(self) -> tuple[Statement, ...]:
        return (self.body,)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return For(self.var, expressions[0], expressions[1], children[0], self.kind, self.origin)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class While(Statement):
    condition: Expr
    body: Statement

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def children(self) -> tuple[Statement, ...]:
        return (self.body,)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return While(expressions[0], children[0])


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Block(Statement):
    """Statements in order, with scratch buffers that start uninitialised and end with them.

    A buffer's shape uses only variables that are bound outside the Block. Its memory is needed
    only from the first of the statements that uses it to the last.
    """

    statements: tuple[Statement, ...] = ()
    buffers: tuple[Buffer, ...] = ()

    def children(self) -> tuple[Statement, ...]:
        return self.statements

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return block(children, self.buffers)


NOTHING = Block()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class If(Statement):
    """A branch on a scalar condition.

    A `likely` condition holds except at the edges of the loops around it, which are worth
    splitting off.
    """

    condition: Expr
    then: Statement
    otherwise: Statement = NOTHING
    likely: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def children(self) -> tuple[Statement, ...]:
        return (self.then, self.otherwise)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return If(expressions[0], children[0], children[1], self.likely)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Assert(Statement):
    """End the call with an error unless the scalar `condition` holds.

    `message` is a `str.format` template whose fields {0}, {1}... take the `details`: at most
    four scalars of dtype `index`.
    """

    condition: Expr
    error: Literal["ArgumentError", "BoundsError"]
    message: str
    details: tuple[Expr, ...] = ()

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition, *self.details)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return Assert(expressions[0], self.error, self.message, tuple(expressions[1:]))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Evaluate(Statement):
    """Evaluate an expression for the calls in it."""

    value: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return Evaluate(expressions[0])


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Prefetch(Statement):
    """Ask for the cache line of one element, which need not be inside the buffer."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    for_writing: bool = False

    def expressions(self) -> tuple[Expr, ...]:
        return self.indices

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return Prefetch(self.buffer, tuple(expressions), self.for_writing)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Invoke(Statement):
    """Run an internal function, outside all loops. A buffer is passed whole, as its `Address`."""

    function: Function
    arguments: tuple[Expr, ...]

    def expressions(self) -> tuple[Expr, ...]:
        return self.arguments

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return Invoke(self.function, tuple(expressions))

    def buffers(self) -> dict[int, Buffer]:
        """The caller's buffer at each position that takes one."""
        return {at: x.buffer for at, x in enumerate(self.arguments) if isinstance(x, Address)}


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """A kernel.

    In final loop IR, each dimension of a buffer parameter is a constant or an `index` variable
    of its own, which the caller supplies. An internal function is called only by `Invoke`: its
    dimensions stay expressions of its scalar parameters, and it checks none of them.
    """

    name: str
    parameters: tuple[Buffer | Var, ...]
    body: Statement
    # The buffer parameters that it writes.
    outputs: frozenset[Buffer] = frozenset()
    # Positions (input, output) of parameters that may be the very same array.
    in_place: frozenset[tuple[int, int]] = frozenset()
    # LLVM assembly that defines functions the body calls.
    imports: tuple[str, ...] = ()
    is_internal: bool = False
    # Positions of the parameters for which every call gives scratch memory, which is aligned.
    aligned: frozenset[int] = frozenset()

    def with_body(self, body: Statement) -> Function:
        return replace(self, body=body)

    def script(self, with_called: bool = False) -> str:
        """The function as Python-like text, and perhaps those that it calls."""
        return printing.format_function(self, with_called)

    __repr__ = script


def block(statements: Iterable[Statement], buffers: Iterable[Buffer] = ()) -> Statement:
    """A sequence, with the nested Blocks that open no scope merged into it."""
    flat: list[Statement] = []
    for statement in statements:
        if isinstance(statement, Block) and not _opens_scope(statement):
            flat.extend(statement.statements)
        else:
            flat.append(statement)
    buffers = tuple(buffers)
    if not flat:
        return NOTHING
    if len(flat) == 1 and not buffers and not isinstance(flat[0], Bind):
        return flat[0]
    return Block(tuple(flat), buffers)


def _opens_scope(statement: Block) -> bool:
    return bool(statement.buffers) or any(type(inner) is Bind for inner in statement.statements)


def walk(root: Statement) -> Iterator[Statement]:
    """Every statement, parents first and in program order."""
    stack = [root]
    while stack:
        statement = stack.pop()
        yield statement
        stack.extend(reversed(statement.children()))


def map_children(statement: Statement, visit: Callable[[Statement], Statement]) -> Statement:
    """`statement` with each child replaced by `visit(child)`."""
    old = statement.children()
    new = [visit(child) for child in old]
    return statement if all(map(is_, old, new)) else statement.rebuilt(statement.expressions(), new)


def map_expressions(
    statement: Statement, visit: Callable[[Sequence[Expr]], Sequence[Expr]]
) -> Statement:
    """Replace the expressions of every statement by `visit(expressions)`."""
    old = statement.expressions()
    children = [map_expressions(child, visit) for child in statement.children()]
    new = visit(old) if old else old
    if all(map(is_, old, new)) and all(map(is_, children, statement.children())):
        return statement
    return statement.rebuilt(new, children)


def called_functions(root: Statement) -> list[Function]:
    return list({each.function: None for each in walk(root) if isinstance(each, Invoke)})


def map_called(function: Function, visit: Callable[[Function], Function]) -> Function:
    """`function`, calling `visit(each)` in place of each function. Each is visited once."""
    visited = {each: visit(each) for each in called_functions(function.body)}

    def redirect(statement: Statement) -> Statement:
        if isinstance(statement, Invoke):
            return Invoke(visited[statement.function], statement.arguments)
        return map_children(statement, redirect)

    return function.with_body(redirect(function.body)) if visited else function


def all_expressions(root: Statement) -> list[Expr]:
    return [expr for statement in walk(root) for expr in statement.expressions()]


def buffers_used(root: Statement) -> dict[Buffer, bool]:
    """The buffers that `root` touches, and whether it may write each."""
    used: dict[Buffer, bool] = {}
    for node in memory_nodes(all_expressions(root)):
        if isinstance(node, Load | Address):
            used[node.buffer] = used.get(node.buffer, False) or isinstance(node, Address)
    for statement in walk(root):
        if isinstance(statement, Store | Prefetch):
            written = used.get(statement.buffer, False) or isinstance(statement, Store)
            used[statement.buffer] = written
    return used
