"""Digests of computations, equal for two that have the same structure."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from ...ir.buffer import Buffer
from ...ir.expr import Expr, Var
from ...ir.operation import Operation, topological_order
from ...ir.stated import Stated
from ...ir.tensor import IterVar, Tensor
from ...ir.traverse import post_order

# The fields of operations and expression nodes that say what is computed.
_OPERATION_FIELDS = (
    "axis", "body", "combiner", "condition", "elements", "index", "init", "input_placeholders",
    "inputs", "output_placeholders", "scan_axis", "state_placeholder", "update",
)  # fmt: skip
_NODE_FIELDS = (
    "axis", "buffer", "combiner", "is_size", "kind", "operator", "tensor", "value", "value_index",
    "var",
)  # fmt: skip


class _Describer:
    """Writes each shared object once, and refers to it by number after that."""

    def __init__(self, with_names: bool):
        self.with_names = with_names
        self.numbers: dict[int, int] = {}
        self.entries: list[Any] = []

    def _enter(self, value: object, entry: Any) -> None:
        self.numbers[id(value)] = len(self.entries)
        self.entries.append(entry)

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            return [self.describe(item) for item in value]
        if isinstance(value, Tensor):
            return (self.describe(value.op), value.value_index)
        if id(value) not in self.numbers:
            if isinstance(value, Expr):
                self._enter_nodes(value)
            else:
                self._enter(value, self._object(value))
        return (self.numbers[id(value)],)

    def _enter_nodes(self, root: Expr) -> None:
        def is_opened(node: Expr) -> bool:
            return id(node) not in self.numbers and type(node) is not Stated

        pending = post_order([root], is_opened)[::-1]
        while pending:
            if id(node := pending.pop()) in self.numbers:
                continue
            if type(node) is not Stated:
                self._enter(node, self._node(node))
            elif id(node.formula) in self.numbers:  # derivatives are no part of what is computed
                self.numbers[id(node)] = self.numbers[id(node.formula)]
            else:
                pending += node, *reversed(post_order([node.formula], is_opened))

    def _fields(self, value: object, names: Iterable[str]) -> list[Any]:
        return [(x, self.describe(getattr(value, x))) for x in names if hasattr(value, x)]

    def _node(self, node: Expr) -> Any:
        operands = [self.numbers[id(operand)] for operand in node.operands]
        name = getattr(node, "name", None) if self.with_names or type(node) is not Var else None
        entry = [type(node).__name__, node.dtype, name, operands, self._fields(node, _NODE_FIELDS)]
        if type(node) is Var and node.index is not node:
            entry.append(self.describe(node.index))  # some statements use a variable by its twin
        return entry

    def _object(self, value: Any) -> Any:
        if isinstance(value, Operation):
            results = [(self.describe(each.shape), each.dtype) for each in value.outputs]
            fields = [results, self._fields(value, _OPERATION_FIELDS)]
        elif isinstance(value, IterVar):
            fields = self._fields(value, ("dom", "var", "iter_type"))
        else:
            names = [field.name for field in dataclasses.fields(value)]
            fields = self._fields(value, (x for x in names if x not in ("name", "origin")))
        named = self.with_names and isinstance(value, Operation | Buffer)
        return [type(value).__name__, value.name if named else None, fields]


def fingerprint(outputs: Sequence[Operation], extra: Any, with_names: bool) -> str:
    """A digest of the operations, all that they depend on, and `extra`, which may hold tensors
    and variables. Tuning records are keyed by it, so what it covers must not change."""
    describer = _Describer(with_names)
    # Producers first, so that describing a reader never has far to recurse.
    described = describer.describe([topological_order(outputs), outputs, extra])
    return hashlib.sha256(ascii([describer.entries, described]).encode()).hexdigest()
