"""The rules that loop IR keeps from the first pass to the last: types, lanes and scopes."""

from __future__ import annotations

from collections.abc import Sequence

from .buffer import Buffer
from .dtype import BOOL, INDEX, INT32, DType
from .errors import InternalError
from .expr import Address, Apply, Call, Checked, Const, Expr, IntConst, Load, Shuffle, Text, Var
from .semantics import COMPARISONS, LANE_WISE, PREDICATES
from .statement import (
    Assert,
    Bind,
    Block,
    For,
    Function,
    If,
    Invoke,
    Prefetch,
    Statement,
    Store,
    While,
)
from .traverse import post_order

__all__ = ["verify"]

_ON_INTEGERS = {"floordiv", "floormod", "truncdiv", "truncmod", "shl", "shr", "popcount", "clz"}
_ON_BITS = {"and", "or", "xor", "not"}
_ON_NUMBERS = {"add", "sub", "mul", "neg", "abs"}
_BINARY = {
    *COMPARISONS, "add", "sub", "mul", "div", "floordiv", "floormod", "truncdiv", "truncmod",
    "min", "max", "and", "or", "xor", "shl", "shr", "copysign", "fmod", "nextafter",
    "atan2", "hypot", "pow", "accumulate",
}  # fmt: skip
_ARITY = dict.fromkeys(_BINARY, 2) | {"fma": 3, "fmuladd": 3}
_TESTS = {*COMPARISONS, *PREDICATES}
_NO_BUFFERS: frozenset[Buffer] = frozenset()


def _admits(operator: str, dtype: DType) -> bool:
    if operator in COMPARISONS or operator in ("min", "max"):
        return dtype.kind != "handle"
    if operator in _ON_NUMBERS:
        return dtype.is_integer or dtype.is_float
    if operator in _ON_BITS:
        return dtype.is_integer or dtype.is_bool
    if operator in _ON_INTEGERS:
        return dtype.is_integer
    return dtype.is_float and (operator in LANE_WISE)


def _is_well_typed(node: Apply) -> bool:
    operator, dtype = node.operator, node.dtype
    types = [operand.dtype for operand in node.operands]
    if not types:
        return False
    first, truth = types[0], BOOL.with_lanes(dtype.lanes)
    match operator:
        case "cast":
            return len(types) == 1 and first.lanes == dtype.lanes
        case "reinterpret":
            return len(types) == 1 and (first.lanes, first.bits) == (dtype.lanes, dtype.bits)
        case "select" | "if_then_else":
            return first in (truth, BOOL) and types[1:] == [dtype, dtype]
        case "ldexp":
            return dtype.is_float and types == [dtype, INT32.with_lanes(dtype.lanes)]
        case "broadcast":
            return types == [dtype.scalar]
        case "ramp":
            return types == [dtype.scalar] * 2 and not dtype.is_bool
        case "vector":
            return types == [dtype.scalar] * dtype.lanes
        case "extract":
            lane = node.operands[-1]
            inside = isinstance(lane, IntConst) and 0 <= lane.value < first.lanes
            return len(types) == 2 and first.scalar is dtype and inside
        case "any_lane":
            return len(types) == 1 and first.is_bool and dtype is BOOL
        case "max_lane" | "min_lane":
            return len(types) == 1 and first.is_integer and first.scalar is dtype
        case "lookup":
            entries = len(types) > 1 and all(each.scalar is dtype.scalar for each in types[1:])
            return entries and first.is_integer and first.lanes == dtype.lanes
    result = BOOL.with_lanes(first.lanes) if operator in _TESTS else first
    return (
        dtype is result and types == [first] * _ARITY.get(operator, 1) and _admits(operator, first)
    )


def _access_fault(buffer: Buffer, indices: Sequence[Expr], mask: Expr | None) -> str | None:
    if len(indices) not in (1, len(buffer.shape)):
        return f"{len(indices)} indices for {len(buffer.shape)} dimensions"
    if any(index.dtype.scalar is not INDEX for index in indices):
        return "an index is not of dtype index"
    lanes = max((index.dtype.lanes for index in indices), default=1)
    if lanes > 1 and len(indices) > 1:
        return "a vector access needs one flat index"
    if mask is not None and mask.dtype not in (BOOL, BOOL.with_lanes(lanes)):
        return f"a mask of {mask.dtype} for {lanes} lanes"
    return None


def _node_fault(node: Expr) -> str | None:
    if type(node) is Apply:
        if _is_well_typed(node):
            return None
        types = ", ".join(operand.dtype for operand in node.operands)
        return f"{node.operator}({types}) cannot give {node.dtype}"
    if isinstance(node, Load):
        return _access_fault(node.buffer, node.indices, node.mask)
    if isinstance(node, Shuffle):
        source = node.operands[0].dtype
        inside = min(node.picks) >= 0 and max(node.picks) < source.lanes * len(node.operands)
        is_alike = all(operand.dtype is source for operand in node.operands)
        return None if inside and is_alike else "it must pick lanes from vectors of one dtype"
    if isinstance(node, Checked | Address):
        indices = all(operand.dtype is INDEX for operand in node.operands)
        return None if indices else "its operands must be scalars of dtype index"
    if isinstance(node, Var | Const | Text | Call):
        return None
    return f"a {type(node).__name__} belongs to the front end"


def _fits(call: Invoke) -> bool:
    parameters = call.function.parameters
    return len(parameters) == len(call.arguments) and all(
        isinstance(given, Address) and given.buffer.dtype is wanted.dtype
        if isinstance(wanted, Buffer)
        else given.dtype is wanted.dtype
        for wanted, given in zip(parameters, call.arguments, strict=True)
    )


class _Verifier:
    def __init__(self, function: Function):
        self.function = function
        self.variables: set[Var] = set()
        self.buffers: set[Buffer] = set()
        # The buffers under each node that has been checked: its types need no second look.
        self.checked: dict[int, frozenset[Buffer]] = {}

    def fail(self, reason: str, culprit: object) -> InternalError:
        excerpt = "\n".join(repr(culprit)[:400].splitlines()[:4])
        return InternalError(f"invalid loop IR in {self.function.name!r}: {reason}, in\n{excerpt}")

    def expressions(self, roots: Sequence[Expr], owner: object) -> None:
        checked = self.checked
        for node in post_order(roots, lambda node: id(node) not in checked):
            if id(node) in checked:
                continue
            if fault := _node_fault(node):
                raise self.fail(fault, node)
            buffers = _NO_BUFFERS
            if node.reads_memory:
                own = [node.buffer] if isinstance(node, Load | Address) else []
                buffers = buffers.union(own, *(checked[id(each)] for each in node.operands))
            checked[id(node)] = buffers
        for root in roots:
            for var in root.variables - self.variables:
                raise self.fail(f"the variable {var.name!r} is not bound", owner)
            for buffer in checked[id(root)] - self.buffers:
                raise self.fail(f"the buffer {buffer.name!r} is not in scope", owner)

    def declare(self, buffer: Buffer) -> None:
        if buffer in self.buffers:
            raise self.fail("a buffer is declared inside its own scope", buffer)
        extents = (*buffer.shape, *buffer.strides)
        if buffer.dtype.lanes > 1 or any(extent.dtype is not INDEX for extent in extents):
            raise self.fail("a buffer needs scalar elements and a shape of dtype index", buffer)
        self.expressions(extents, buffer)
        self.buffers.add(buffer)

    def bind(self, var: Var, owner: Statement) -> None:
        if var in self.variables:
            raise self.fail(f"the variable {var.name!r} is bound inside its own scope", owner)
        self.variables.add(var)

    def statement(self, statement: Statement) -> None:
        self.expressions(statement.expressions(), statement)
        if fault := self._statement_fault(statement):
            raise self.fail(fault, statement)
        if isinstance(statement, Block):
            for buffer in statement.buffers:
                self.declare(buffer)
            bound = []
            for inner in statement.statements:
                self.statement(inner)
                if isinstance(inner, Bind):
                    self.bind(inner.var, inner)
                    bound.append(inner.var)
            self.variables.difference_update(bound)
            self.buffers.difference_update(statement.buffers)
        elif isinstance(statement, For):
            self.bind(statement.var, statement)
            self.statement(statement.body)
            self.variables.remove(statement.var)
        else:
            for child in statement.children():
                self.statement(child)

    def _statement_fault(self, statement: Statement) -> str | None:
        if isinstance(statement, Store | Prefetch) and statement.buffer not in self.buffers:
            return f"the buffer {statement.buffer.name!r} is not in scope"
        match statement:
            case Store(buffer=buffer, indices=indices, value=value):
                wanted = buffer.dtype.with_lanes(indices[-1].dtype.lanes if indices else 1)
                if value.dtype is not wanted:
                    return f"{value.dtype} is stored where {wanted} belongs"
                return _access_fault(buffer, indices, statement.mask)
            case Invoke() if not _fits(statement):
                return "the arguments do not fit the function that is called"
            case Prefetch():
                return _access_fault(statement.buffer, statement.indices, None)
            case Bind(var=var, value=value) if var.dtype is not value.dtype:
                return f"a variable of {var.dtype} is bound to {value.dtype}"
            case For():
                if any(
                    each.dtype is not INDEX for each in (statement.var, *statement.expressions())
                ):
                    return "a loop's variable and bounds must be of dtype index"
            case If() | While() | Assert() if statement.condition.dtype is not BOOL:
                return "a condition must be a scalar bool"
            case Assert(details=details):
                if len(details) > 4 or any(each.dtype is not INDEX for each in details):
                    return "an assertion takes at most four details of dtype index"
        return None


def verify(function: Function) -> None:
    """Raise InternalError unless `function` is well-formed loop IR, early or final."""
    verifier = _Verifier(function)
    for parameter in function.parameters:
        if isinstance(parameter, Var):
            verifier.variables.add(parameter)
            if parameter.dtype.is_integer or parameter.dtype.is_bool:
                verifier.variables.add(parameter.index)
        else:
            for extent in (*parameter.shape, *parameter.strides):
                verifier.variables |= extent.variables
    for parameter in function.parameters:
        if isinstance(parameter, Buffer):
            verifier.declare(parameter)
    verifier.statement(function.body)
