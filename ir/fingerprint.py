"""Digests of computations, equal for two that have the same structure."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

from .buffer import Buffer
from .expr import Expr, Var
from .fields import class_fields, key_fields
from .operation import Operation, topological_order
from .requirements import stated_by
from .stated import Stated
from .tensor import Tensor
from .traverse import post_order

VERSION = 2

# Tuning records store a digest of version 1, so each later field is listed here with its version.
_FIRST_VERSION = {
    ("Address", "shape"): 2,
    ("Buffer", "offset_factor"): 2,
    ("Checked", "message"): 2,
    ("IterVar", "thread_tag"): 2,
    ("ScanOp", "identity"): 2,
}
# A later field that is left out while it has this value, which is what every older program means.
_DEFAULTS = {("ScanOp", "dimension"): 0, ("ScanOp", "reverse"): False}
# These have fixed places in an entry.
_POSITIONAL = ("name", "operands")


@functools.cache
def _layout(kind: type, version: int) -> list[str]:
    """The fields that an entry lists by name, in order."""
    names = class_fields(kind)
    skipped = (*_POSITIONAL, "dtype") if issubclass(kind, Expr) else _POSITIONAL
    return [
        name
        for name in (sorted(names) if issubclass(kind, Expr | Operation) else names)
        if name not in skipped and _FIRST_VERSION.get((kind.__name__, name), 1) <= version
    ]


class _Describer:
    """Writes each shared object once, and refers to it by number after that."""

    def __init__(self, with_names: bool, version: int):
        self.with_names, self.version = with_names, version
        self.numbers: dict[int, int] = {}
        self.entries: list[Any] = []
        self.names: list[str] = []  # of variables, operations and buffers

    def enter(self, value: object, entry: Any) -> None:
        self.numbers[id(value)] = len(self.entries)
        self.entries.append(entry)

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, (str, int, float)):
            return value
        if id(value) in self.numbers:
            return (self.numbers[id(value)],)
        if isinstance(value, (list, tuple)):
            return [self.describe(item) for item in value]
        if isinstance(value, Tensor):
            return (self.describe(value.op), value.value_index)
        if isinstance(value, Expr):
            self._enter_nodes(value)
        elif isinstance(value, dict):
            return self.describe(sorted(value.items()))
        elif isinstance(value, frozenset):
            items = sorted(value)
            return items if items and type(items[0]) is str else self.describe(items)
        else:
            self.enter(value, self._object(value))
        return (self.numbers[id(value)],)

    def _enter_nodes(self, root: Expr) -> None:
        def is_opened(node: Expr) -> bool:
            return id(node) not in self.numbers and type(node) is not Stated

        pending = post_order([root], is_opened)[::-1]
        while pending:
            if id(node := pending.pop()) in self.numbers:
                continue
            if type(node) is not Stated:
                self.enter(node, self._node(node))
            elif id(node.formula) in self.numbers:  # derivatives are no part of what is computed
                self.numbers[id(node)] = self.numbers[id(node.formula)]
            else:
                pending += node, *reversed(post_order([node.formula], is_opened))

    def _fields(self, value: object) -> list[Any]:
        kind: type = type(value)
        key_fields(value)  # refuses an undeclared attribute
        names = _layout(kind, self.version)
        if isinstance(value, Operation):
            names = [
                x for x in names if _DEFAULTS.get((kind.__name__, x), ...) != getattr(value, x)
            ]
        return [(x, self.describe(getattr(value, x))) for x in names]

    def _node(self, node: Expr) -> Any:
        operands = [self.numbers[id(operand)] for operand in node.operands]
        name = getattr(node, "name", None) if self.with_names or type(node) is not Var else None
        entry = [type(node).__name__, node.dtype, name, operands, self._fields(node)]
        if type(node) is Var:
            self.names.append(node.name)
            if node.index is not node:
                entry.append(self.describe(node.index))  # statements may use only the `index` form
        return entry

    def _object(self, value: Any) -> Any:
        if isinstance(value, Operation):
            results = [(self.describe(each.shape), each.dtype) for each in value.outputs]
            fields = [results, self._fields(value)]
        else:
            fields = self._fields(value)
        if named := isinstance(value, Operation | Buffer):
            self.names.append(value.name)
        return [type(value).__name__, value.name if named and self.with_names else None, fields]


def fingerprint(
    outputs: Sequence[Operation],
    extra: Any = None,
    with_names: bool = False,
    *,
    inputs: Sequence[Tensor] = (),
    version: int = VERSION,
) -> str:
    """A digest of the operations, all that they depend on, and `extra`.

    `extra` may hold tensors, expressions, targets, and lists and dicts of plain values. Of the
    `inputs`, only the position, shape and dtype count, and not how they are computed, so a kernel
    has the same key wherever it lies in a graph. A digest of a given `version` never changes.
    """
    describer = _Describer(with_names, version)
    for tensor in inputs:
        name = tensor.name if with_names else None
        describer.enter(tensor, ["input", name, describer.describe(tensor.shape), tensor.dtype])
    given = set(map(id, inputs))
    # Producers go first, so that describing a reader never has far to recurse.
    order = topological_order(
        outputs, lambda op: (each.op for each in op.input_tensors if id(each) not in given)
    )
    parts = [order, outputs, extra, *([stated_by(order)] if version > 1 else [])]
    described = describer.describe(parts)
    return _digest([describer.entries, described])


class Fingerprints:
    """Digests of one computation with several extras. The computation is described only once."""

    def __init__(self, outputs: Sequence[Operation]):
        self.outputs = list(outputs)

    @functools.cached_property
    def _described(self) -> tuple[_Describer, str]:
        describer, order = _Describer(False, VERSION), topological_order(self.outputs)
        described = describer.describe([order, self.outputs, stated_by(order)])
        return describer, _digest([describer.entries, described])

    def digest(self, extra: Any, with_names: bool) -> str:
        """It covers what `fingerprint` does, but has another value."""
        whole, structure = self._described
        describer = _Describer(False, VERSION)
        describer.numbers, describer.entries = dict(whole.numbers), [None] * len(whole.entries)
        described = describer.describe(extra)
        names = [whole.names, describer.names] if with_names else None
        return _digest([structure, describer.entries[len(whole.entries) :], described, names])


def _digest(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()
