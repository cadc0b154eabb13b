"""Evaluating an extern operation, by making its packed call or interpreting its statements."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ...ir.buffer import Buffer
from ...ir.errors import BoundsError, ExpressionError
from ...ir.expr import ZERO, Address, Call, Expr, Text, index_constant
from ...ir.indexing import normalize_statement, to_index
from ...ir.interpreter import InvalidProgramError, interpret
from ...ir.operation import ExternOp
from ...ir.semantics import Array
from ...ir.sizes import size_values
from ...ir.statement import Evaluate, Function
from ...ir.traverse import substitute
from ...lower.loop_tools import replace_buffers, substitute_statement
from ...runtime.nd import NDArray
from ...runtime.packed import get_global_func
from .operations import allocate
from .program import Environment, Program, constants_of, integers


def _layout(buffer: Buffer) -> list[Expr]:
    return [buffer.elem_offset, *buffer.shape, *buffer.strides]


def run_extern(op: ExternOp, environment: Environment) -> None:
    arrays = [*(environment.arrays[each] for each in op.inputs), *allocate(op, environment)]
    values = constants_of(environment)
    buffers: dict[Buffer, Buffer] = {}
    for declared, array in zip(
        [*op.input_placeholders, *op.output_placeholders], arrays, strict=True
    ):
        shape = tuple(map(index_constant, array.shape[:-1]))
        buffers[declared] = actual = Buffer(declared.name, declared.dtype, shape)
        real_layout = [ZERO, *shape, *actual.element_strides()]
        is_compact = declared.dtype.lanes == 1
        equations = list(zip(_layout(declared), real_layout, strict=False))
        values |= size_values(equations, values)
        for given, real in equations:
            (value,) = integers([substitute(to_index(given), values)], op, environment)
            is_compact &= bool(real == value)
        if not is_compact:
            raise ExpressionError(
                f"the buffer {declared.name!r} of {op.name!r} does not describe a compact array "
                f"of scalars with the shape {shape}",
                "declare it so, or leave its strides and offset as variables",
                op.location,
            )
    body = substitute_statement(replace_buffers(normalize_statement(op.body), buffers), values)
    outputs = frozenset(buffers[each] for each in op.output_placeholders)
    memory = {buffer: array[..., 0] for buffer, array in zip(buffers.values(), arrays, strict=True)}
    if isinstance(body, Evaluate) and isinstance(body.value, Call) and body.value.kind == "packed":
        arguments = [_packed_argument(each, op, memory, outputs) for each in body.value.operands]
        get_global_func(body.value.name)(*arguments)
        return
    try:
        interpret(Function(op.name, tuple(memory), body, outputs), *memory.values())
    except InvalidProgramError as error:
        # These statements are the user's own, so the fault is not the compiler's.
        kind = BoundsError if "out of bounds" in str(error) else ExpressionError
        raise kind(f"in extern {op.name!r}, {error}", location=op.location) from None


def _packed_argument(
    value: Expr, op: ExternOp, memory: Mapping[Buffer, Array], outputs: Collection[Buffer]
) -> Any:
    if isinstance(value, Text):
        return value.value
    if isinstance(value, Address) and value.shape is not None:
        view = memory[value.buffer].view()
        view.flags.writeable = value.buffer in outputs
        return NDArray(view)
    return Program([value], op).run(Environment(), {})[0].item()
