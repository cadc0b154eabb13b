"""The statements of an extern operation, over the buffers that really hold its tensors."""

from __future__ import annotations

from collections.abc import Mapping

from ...ir.arith.analyzer import Analyzer
from ...ir.buffer import Buffer
from ...ir.errors import BoundsError
from ...ir.expr import ZERO, Expr, Var
from ...ir.indexing import normalize_statement, to_index
from ...ir.operation import ExternOp
from ...ir.sizes import as_extent, size_values
from ...ir.statement import Statement
from ...ir.tensor import Tensor
from ...ir.traverse import substitute
from ..legality import check_concurrent_loops
from ..loop_tools import replace_buffers, substitute_statement
from ..memory_safety import check_statement
from .graph import Graph, Node
from .storage import Storage


def extern_statement(
    node: Node, storages: Mapping[Tensor, Storage], graph: Graph, check_bounds: bool
) -> Statement:
    op = node.stage.op
    assert isinstance(op, ExternOp)
    declared = [*op.input_placeholders, *op.output_placeholders]
    buffers: dict[Buffer, Buffer] = {}
    values: dict[Var, Expr] = {}
    for buffer, tensor in zip(declared, [*op.inputs, *node.outputs], strict=True):
        storage = storages[tensor]
        is_compact = storage.layout is None and not (storage.buffer.strides or storage.is_part)
        if not is_compact or tensor.dtype.lanes > 1:
            node.refuse(
                f"use {tensor.name!r}",
                "an extern needs compact arrays of scalars, with no layout",
                "pass it a copy made by te.compute",
                op.location,
            )
        buffers[buffer] = storage.buffer
        _bind_layout(node, buffer, tensor, storage.buffer, values)
    body = substitute_statement(replace_buffers(normalize_statement(op.body), buffers), values)
    check_concurrent_loops(op, body)
    try:
        body, checks = check_statement(op, body, check_bounds, graph.known)
    except BoundsError as error:
        graph.faults.append(error)
    else:
        graph.entry_checks += checks
    return body


def _bind_layout(
    node: Node, declared: Buffer, tensor: Tensor, actual: Buffer, values: dict[Var, Expr]
) -> None:
    """Give the variables in a declared buffer's layout the values of the real one."""
    shape = [to_index(extent) for extent in tensor.shape]
    strides = Buffer("", actual.dtype, tuple(shape)).element_strides()
    pairs = [
        *zip(declared.shape, shape, strict=True),
        *zip(declared.strides, strides, strict=False),
        (declared.elem_offset, ZERO),
    ]
    sizes: dict[Var, Expr] = {var: var for extent in shape for var in extent.variables}
    values |= size_values(pairs, sizes | values)
    for given, real in pairs:
        if not Analyzer().can_prove(substitute(as_extent(given), values).equal(real)):
            node.refuse(
                f"bind the buffer {declared.name!r} to {tensor.name!r}",
                f"it declares `{given}` where the tensor has `{real}`",
                "declare a compact buffer, or leave its strides and offset as variables",
                node.stage.op.location,
            )
