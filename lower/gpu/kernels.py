"""Separate the kernels from the host's statements.

Requires final loop IR in all else. Each nest of hardware loops becomes a `Launch`. A kernel that
assumes aligned arrays or modest sizes comes with a second one that does not, and the host chooses.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...ir.arith.affine import affine
from ...ir.arith.analyzer import Analyzer
from ...ir.buffer import Buffer
from ...ir.dtype import BOOL
from ...ir.expr import (
    ONE,
    TRUE,
    ZERO,
    Address,
    Call,
    Checked,
    Const,
    Expr,
    Load,
    Var,
    index_constant,
)
from ...ir.operators import all_of
from ...ir.statement import (
    IS_SAME_ARRAY,
    Assert,
    Bind,
    For,
    Function,
    If,
    Invoke,
    Origin,
    Statement,
    Store,
    all_expressions,
    block,
    buffers_used,
    map_children,
    walk,
)
from ...ir.target import Target
from ...ir.traverse import memory_nodes
from ..loop_tools import layout_variables
from .copies import redeclare
from .externs import is_host_call
from .grid import BLOCK_TAGS, THREAD_TAGS
from .limits import (
    check_local,
    check_parameters,
    check_shared,
    check_threads,
    size_in_bytes,
    unbound_stage,
)
from .narrow_indices import Narrower
from .pack_accesses import WIDEST_ACCESS_BYTES, alignment_condition
from .place_barriers import verify_barriers
from .statements import declared_buffers, is_hardware_loop, is_local, is_shared

# A host condition: whether the buffer of its first operand starts on a multiple of its second.
IS_ALIGNED = "is_aligned"
_ADDRESS_BYTES = 8


@dataclass(frozen=True, eq=False)
class Kernel:
    """What one thread runs. Its loops are serial, and their variables may be int32."""

    name: str
    arrays: Mapping[Buffer, bool]  # in global memory, and whether it writes each
    scalars: tuple[Var, ...]
    indices: Mapping[str, Var]  # the int32 variable of each hardware index that it uses
    block: tuple[int, int, int]
    # Where each shared buffer starts, in bytes, if they are laid out one after another.
    shared: Mapping[Buffer, Expr]
    shared_bytes: Expr
    local: tuple[Buffer, ...]
    body: Statement
    # Whether vectors in global memory are aligned to their whole width, as those in shared are.
    is_aligned: bool

    @property
    def may_fail(self) -> bool:
        return any(isinstance(each, Assert) for each in walk(self.body))

    @property
    def parameter_bytes(self) -> int:
        """Those of the arrays' addresses, the scalars and the status, each aligned to its size."""
        end = _ADDRESS_BYTES * len(self.arrays)
        for size in [var.dtype.itemsize for var in self.scalars] + [_ADDRESS_BYTES] * self.may_fail:
            end += -end % size + size
        return end


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Launch(Statement):
    kernel: Kernel
    grid: tuple[Expr, ...]

    def expressions(self) -> tuple[Expr, ...]:
        return self.grid

    def rebuilt(self, expressions: Sequence[Expr], children: Sequence[Statement]) -> Statement:
        return Launch(self.kernel, tuple(expressions))


def _vector_accesses(body: Statement) -> Iterator[tuple[Buffer, Expr]]:
    loads = (x for x in memory_nodes(all_expressions(body)) if isinstance(x, Load))
    accesses: list[Load | Store] = [*loads, *(x for x in walk(body) if isinstance(x, Store))]
    return ((x.buffer, x.indices[0]) for x in accesses if x.indices[0].dtype.lanes > 1)


def _is_known_to_host(node: Expr) -> bool:
    if isinstance(node, Load):
        return not (node.buffer.shape or node.dtype.is_float)
    return node.name == IS_SAME_ARRAY if isinstance(node, Call) else not isinstance(node, Checked)


class _Splitter:
    def __init__(self, function: Function, target: Target):
        self.target = target
        parameters = enumerate(function.parameters)
        self.arguments = {each for place, each in parameters if place not in function.aligned}

    def visit(self, statement: Statement, origin: Origin | None = None) -> Statement:
        if is_hardware_loop(statement):
            return self._launch(statement)
        if isinstance(statement, Invoke) or is_host_call(statement):
            return statement
        origin = (statement.origin if isinstance(statement, For) else None) or origin
        if isinstance(statement, Store) and not is_local(statement.buffer):
            raise unbound_stage(origin or Origin(statement.buffer.name, None))
        if not all(map(_is_known_to_host, memory_nodes(statement.expressions()))):
            raise unbound_stage(origin)
        return map_children(statement, lambda child: self.visit(child, origin))

    def _alignment(self, body: Statement, arrays: Mapping[Buffer, bool], host: set[Var]) -> Expr:
        conditions: dict[int, Expr] = {}
        widths: dict[Buffer, int] = {}
        for buffer, ramp in _vector_accesses(body):
            if buffer in arrays:
                lanes = ramp.dtype.lanes
                condition = alignment_condition(affine(ramp.operands[0]), lanes, host)
                assert condition is not None
                conditions[id(condition)] = condition
                widths[buffer] = max(widths.get(buffer, 0), lanes * buffer.dtype.itemsize)
        starts = [
            Call(BOOL, IS_ALIGNED, [Address(buffer, ZERO), index_constant(width)], "pure_extern")
            for buffer, width in widths.items()
            if buffer in self.arguments
        ]
        return all_of([*starts, *conditions.values()])

    def _lay_out(self, buffers: Sequence[Buffer]) -> tuple[dict[Buffer, Expr], Expr]:
        offsets: dict[Buffer, Expr] = {}
        end: Expr = ZERO
        for buffer in sorted(buffers, key=lambda each: not isinstance(each.size(), Const)):
            units = (size_in_bytes(buffer) + (WIDEST_ACCESS_BYTES - 1)) // WIDEST_ACCESS_BYTES
            offsets[buffer], end = end, Analyzer().simplify(end + units * WIDEST_ACCESS_BYTES)
        return offsets, end

    def _launch(self, root: For) -> Statement:
        loops: dict[str, For] = {}
        body: Statement = root
        while is_hardware_loop(body):
            loops[body.kind], body = body, body.body
        origin = root.origin
        name = origin.stage if origin else "kernel"
        threads = [loop for tag, loop in loops.items() if tag in THREAD_TAGS]
        check_threads(threads, self.target)
        verify_barriers(body, {loop.var for loop in threads})
        used, declared = buffers_used(body), declared_buffers(body)
        local = [each for each in declared if each in used and not is_shared(each)]
        check_local(local, origin)
        shared, shared_bytes = self._lay_out([x for x in declared if x in used and is_shared(x)])
        checks, limit = [], self.target.max_shared_memory_per_block
        if isinstance(shared_bytes, Const):
            check_shared(list(shared), int(shared_bytes), origin, limit)
        else:
            stage = repr(name).replace("{", "{{").replace("}", "}}")
            message = f"stage {stage} needs {{0}} bytes of shared memory, and the limit is {limit}"
            checks.append(Assert(shared_bytes <= limit, "ArgumentError", message, (shared_bytes,)))

        arrays = {buffer: written for buffer, written in used.items() if buffer not in declared}
        inner = {each.var for each in walk(root) if isinstance(each, For | Bind)}
        needed = {x for expr in (*all_expressions(body), shared_bytes) for x in expr.variables}
        needed -= inner
        host = needed.union(*map(layout_variables, used))
        host.update(*(loop.stop.variables for loop in loops.values()))
        grid = tuple(loops[tag].stop if tag in loops else ONE for tag in BLOCK_TAGS)
        x, y, z = (int(loops[tag].stop) if tag in loops else 1 for tag in THREAD_TAGS)  # type: ignore[call-overload]
        scalars = tuple(sorted(needed, key=lambda var: var.serial))

        def launch(is_fast: bool) -> tuple[Launch, Expr]:
            narrower = Narrower(host, may_assume=is_fast)
            indices = {tag: narrower.hardware_index(loop) for tag, loop in loops.items()}
            kernel = Kernel(
                name if is_fast else f"{name}.general",
                arrays,
                scalars,
                indices,
                (x, y, z),
                shared,
                shared_bytes,
                tuple(local),
                narrower.visit(body),
                is_aligned=is_fast,
            )
            return Launch(kernel, grid), all_of(narrower.conditions.values())

        fast, is_modest = launch(True)
        if self.target.is_cuda:
            check_parameters(fast.kernel.parameter_bytes, len(arrays), origin)
        condition = all_of([self._alignment(body, arrays, host), is_modest])
        chosen = fast if condition is TRUE else If(condition, fast, launch(False)[0])
        return block([*checks, chosen])


def split_kernels(function: Function, target: Target) -> Function:
    used = buffers_used(function.body)
    unused = [buffer for buffer in declared_buffers(function.body) if buffer not in used]
    body = redeclare(function.body, dict.fromkeys(unused)) if unused else function.body
    return function.with_body(_Splitter(function, target).visit(body))
