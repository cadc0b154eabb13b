"""The host's part of a GPU function, as the plain data that the runtime follows."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import filterfalse

from ..ir.buffer import Buffer
from ..ir.dtype import INDEX
from ..ir.errors import InternalError, TargetError
from ..ir.expr import Address, Apply, Call, Const, Expr, Load, Text, Var
from ..ir.semantics import INDEX_LIMIT
from ..ir.statement import (
    IS_SAME_ARRAY,
    Assert,
    Bind,
    Block,
    Evaluate,
    For,
    Function,
    If,
    Invoke,
    Statement,
    Store,
    While,
)
from ..ir.traverse import post_order
from ..lower.gpu.kernels import IS_ALIGNED, Kernel, Launch
from ..lower.gpu.limits import size_in_bytes
from ..lower.gpu.statements import is_local
from ..runtime import device_program as steps
from ..runtime.device_program import Formula, Step
from ..runtime.signature import Check, PackedCall, Signature
from .signatures import describe_call, describe_parameters, dtype_name

# Emits a kernel of a function, given the numbers of the checks, to which it may add. It returns the
# kernel's symbol and its dynamic shared bytes. The kernel takes its arrays, then its scalars, and
# then the status if it may fail.
EmitKernel = Callable[[Function, Kernel, dict[Check, int]], tuple[str, Expr]]

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "floordiv": "//", "floormod": "%", "min": "min",
    "max": "max", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
    "and": "&", "or": "|", "xor": "^", "select": "select", "if_then_else": "select",
}  # fmt: skip
_TESTS_OF_ARRAYS = {IS_ALIGNED: "aligned", IS_SAME_ARRAY: "same"}


def _magnitude(value: Formula) -> Formula:
    return ("max", value, ("-", 0, value))


def _total(terms: Sequence[Formula]) -> Formula:
    """Their sum, as a shallow tree."""
    half = len(terms) // 2
    return ("+", _total(terms[:half]), _total(terms[half:])) if half else terms[0]


def _unwrapped(node: Apply, operands: Sequence[Formula]) -> Formula | None:
    first, last, bits = operands[0], operands[-1], node.dtype.bits
    match node.operator:
        case "cast" if node.dtype.is_bool:
            return ("!=", first, 0)
        case "cast" if node.dtype is INDEX:
            return ("max", ("min", first, INDEX_LIMIT), -INDEX_LIMIT)
        case "cast" | "reinterpret":
            return first
        case "neg":
            return ("-", 0, first)
        case "abs":
            return _magnitude(first)
        case "not":
            return ("not", first) if node.dtype.is_bool else ("-", -1, first)
        case "shl" | "shr":
            count = ("select", ("<", last, 0), bits, ("min", last, bits))
            return ("<<" if node.operator == "shl" else ">>", first, count)
        case "clz":
            return _total([("==", (">>", first, place), 0) for place in range(bits)])
        case "popcount":
            return _total([("&", (">>", first, place), 1) for place in range(bits)])
        case "truncdiv" | "truncmod":
            size = ("//", _magnitude(first), _magnitude(last))
            quotient = ("select", ("<", ("*", first, last), 0), ("-", 0, size), size)
            rest = ("select", ("==", last, 0), 0, ("-", first, ("*", quotient, last)))
            return quotient if node.operator == "truncdiv" else rest
    return (_OPERATORS[node.operator], *operands) if node.operator in _OPERATORS else None


class _Translator:
    def __init__(self, function: Function, emit_kernel: EmitKernel):
        self.function, self.emit_kernel = function, emit_kernel
        self.emitted: dict[Kernel, tuple[str, Expr]] = {}
        self.names: dict[Var | Buffer, str] = {}
        self.checks: dict[Check, int] = {}
        self.packed_calls: list[PackedCall] = []
        self.temporaries = 0

    def name(self, owner: Var | Buffer) -> str:
        return self.names.setdefault(owner, f"{owner.name}#{len(self.names)}")

    def _temporary(self) -> str:
        self.temporaries += 1
        return f"#{self.temporaries}"

    def _read(self, load: Load, before: list[Step]) -> Formula:
        name = self._temporary()
        before.append(steps.Read(name, self.name(load.buffer), load.dtype.itemsize))
        return ("wrap", name, load.dtype.bits, 1) if load.dtype.is_signed else name

    def _formula(self, node: Expr, operands: Sequence[Formula], before: list[Step]) -> Formula:
        if isinstance(node, Const):
            return float(node) if node.dtype.is_float else int(node)
        if isinstance(node, Var | Address):
            return self.name(node if isinstance(node, Var) else node.buffer)
        if isinstance(node, Load):
            return self.name(node.buffer) if is_local(node.buffer) else self._read(node, before)
        if isinstance(node, Call) and node.name in _TESTS_OF_ARRAYS:
            return (_TESTS_OF_ARRAYS[node.name], *operands)
        is_whole = not any(each.dtype.is_float for each in (node, *node.operands))
        formula = _unwrapped(node, operands) if isinstance(node, Apply) and is_whole else None
        if formula is not None and node.dtype.is_integer and node.dtype is not INDEX:
            return ("wrap", formula, node.dtype.bits, int(node.dtype.is_signed))
        if formula is not None:
            return formula
        raise TargetError(
            f"the host cannot compute `{node}` before it launches a kernel",
            "pass the value as a scalar argument",
        )

    def formulas(self, roots: Sequence[Expr], before: list[Step]) -> list[Formula]:
        """Parts that are more than one operator deep get names, in steps added to `before`."""
        found: dict[int, Formula] = {}
        for node in post_order(roots):
            operands = [found[id(operand)] for operand in node.operands]
            found[id(node)] = formula = self._formula(node, operands, before)
            if isinstance(formula, tuple) and any(isinstance(x, tuple) for x in operands):
                found[id(node)] = name = self._temporary()
                before.append(steps.Let(name, formula))
        return [found[id(root)] for root in roots]

    def steps(self, statement: Statement) -> tuple[Step, ...]:
        result: list[Step] = []
        if isinstance(statement, Block):
            for buffer in filterfalse(is_local, statement.buffers):
                (size,) = self.formulas([size_in_bytes(buffer)], result)
                result.append(steps.Allocate(self.name(buffer), size))
            return (*result, *(step for each in statement.statements for step in self.steps(each)))
        if isinstance(statement, Evaluate) and isinstance(statement.value, Call):
            return self._packed_call(statement.value)
        if isinstance(statement, Invoke):
            return self._invoke(statement)
        values = self.formulas(statement.expressions(), result)
        match statement:
            case Bind():
                last: Step = steps.Let(self.name(statement.var), values[0])
            case Store():
                last = steps.Let(self.name(statement.buffer), values[-2])
            case While():
                last = steps.While(values[0], (*self.steps(statement.body), *result))
            case Assert():
                check = Check(statement.error, statement.message)
                number = self.checks.setdefault(check, len(self.checks))
                last = steps.Require(values[0], number, tuple(values[1:]))
            case If():
                last = steps.If(values[0], *map(self.steps, statement.children()))
            case For():
                extent = ("-", values[1], values[0])
                name = self.name(statement.var)
                last = steps.Loop(name, values[0], extent, self.steps(statement.body))
            case Launch():
                last = self._launch(statement.kernel, values, result)
            case _:
                raise InternalError(f"a {type(statement).__name__} was left on the host")
        return (*result, last)

    def _invoke(self, call: Invoke) -> tuple[Step, ...]:
        """The steps of the function that is called, with its parameters named as the arguments."""
        result: list[Step] = []
        values = self.formulas(call.arguments, result)
        for parameter, value in zip(call.function.parameters, values, strict=True):
            if isinstance(parameter, Buffer):
                self.names[parameter] = str(value)
            elif value != self.name(parameter):
                result.append(steps.Let(self.name(parameter), value))
        caller, self.function = self.function, call.function
        result += self.steps(call.function.body)
        self.function = caller
        return tuple(result)

    def _packed_call(self, call: Call) -> tuple[Step, ...]:
        result: list[Step] = []
        slots = [
            slot
            for operand in call.operands
            if not isinstance(operand, Text)
            for slot in (operand, *(operand.shape or () if isinstance(operand, Address) else ()))
        ]
        values = tuple(self.formulas(slots, result))
        self.packed_calls.append(describe_call(call))
        return (*result, steps.CallPacked(len(self.packed_calls) - 1, values))

    def _launch(self, kernel: Kernel, grid: Sequence[Formula], before: list[Step]) -> Step:
        if kernel not in self.emitted:
            self.emitted[kernel] = self.emit_kernel(self.function, kernel, self.checks)
        symbol, shared_bytes = self.emitted[kernel]
        arguments = [
            *(steps.Argument(steps.BUFFER, self.name(buffer)) for buffer in kernel.arrays),
            *(steps.Argument(dtype_name(var.dtype), self.name(var)) for var in kernel.scalars),
            *([steps.Argument(steps.BUFFER, steps.STATUS)] if kernel.may_fail else []),
        ]
        x, y, z = grid
        (dynamic,) = self.formulas([shared_bytes], before)
        return steps.Launch(symbol, (x, y, z), kernel.block, tuple(arguments), dynamic)


def kernel_symbol(number: int, kernel: Kernel) -> str:
    return f"kernel{number}_{re.sub(r'[^A-Za-z0-9]', '_', kernel.name[-64:])}"


def shared_arrays(function: Function) -> set[Buffer]:
    """The parameters that a call may give the same array as another."""
    paired = (function.parameters[position] for pair in function.in_place for position in pair)
    return {each for each in paired if isinstance(each, Buffer)}


def device_function(function: Function, emit_kernel: EmitKernel) -> steps.DeviceFunction:
    translator, slots, twins = _Translator(function, emit_kernel), [], []
    for parameter in function.parameters:
        slots.append(translator.name(parameter))
        if isinstance(parameter, Buffer):
            slots += [translator.name(each) for each in parameter.shape if isinstance(each, Var)]
        elif parameter.dtype is not INDEX and not parameter.dtype.is_float:
            twins.append(Bind(parameter.index, Apply("cast", INDEX, parameter)))
    body = translator.steps(Block((*twins, function.body)))
    signature = Signature(
        function.name,
        "",
        describe_parameters(function),
        tuple(translator.checks),
        tuple(translator.packed_calls),
        tuple(sorted(function.in_place)),
    )
    return steps.DeviceFunction(signature, tuple(slots), body)
