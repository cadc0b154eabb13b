"""A key for one kernel of a schedule, equal for two kernels only if they lower to the same loops.

It covers every declared field of the kernel's operations and of its stages, so new
state enters it by itself. Names and source lines are left out, and so is all about an input but
its shape and dtype. An object of an unknown class counts by identity, which merges nothing
wrongly. A key is valid only while the schedule lives.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence, Set
from operator import attrgetter
from typing import Any

from ..ir.buffer import Buffer
from ..ir.errors import Location
from ..ir.expr import Apply, Const, Expr, Var
from ..ir.fields import class_fields, key_fields
from ..ir.operation import Operation, PlaceholderOp
from ..ir.stated import Stated
from ..ir.tensor import IterVar, Tensor
from ..ir.traverse import post_order
from ..schedule.frozen import FrozenStage

_PACKAGE = f"{__name__.partition('.')[0]}."
_PLAIN = frozenset((type(None), bool, int, str))
_NAMED = (Operation, Buffer)
_variable_fields = attrgetter(*(name for name in class_fields(Var) if name != "name"))


class _Describer:
    """Describes each object once, in `entries`, and refers to it by its number after that."""

    def __init__(
        self, stages: Sequence[FrozenStage], shared: Set[Var], stretched: Collection[Tensor]
    ):
        self.shared, self.stretched = shared, stretched
        self.entries: list[Hashable] = []
        # Stages refer to later ones, and numbering them first keeps the recursion shallow.
        own = [each for stage in stages for each in (stage.origin_op, stage.op)]
        self.numbers: dict[int, Hashable] = {id(x): ("own", n) for n, x in enumerate(own)}

    def describe(self, value: Any) -> Hashable:
        kind = type(value)
        if kind in _PLAIN:
            return value  # type: ignore[no-any-return]
        if (number := self.numbers.get(id(value))) is not None:
            return number
        if kind is list or kind is tuple:
            return (list, *map(self.describe, value))
        if isinstance(value, Expr):
            if not value.operands:
                return self._enter(value, self._node(value))
            for node in post_order([value], lambda node: id(node) not in self.numbers):
                if id(node) not in self.numbers:
                    self._enter(node, self._node(node))
            return self.numbers[id(value)]
        if kind is Location:
            return None
        if kind is IterVar:  # the commonest of the objects below
            return self._enter(value, self.contents(value))
        if isinstance(value, str | float):
            return (kind.__name__, repr(value))  # tells -0.0 from 0.0, and finds NaN
        if isinstance(value, tuple):
            return (kind, *map(self.describe, value))
        if isinstance(value, Mapping):
            return (dict, *map(self.describe, value.items()))
        if isinstance(value, Tensor):
            return self._enter(value, self._tensor(value))
        if not kind.__module__.startswith(_PACKAGE):
            return (id, id(value))
        return self._enter(value, self.contents(value))

    def _enter(self, value: object, entry: Hashable) -> Hashable:
        number = self.numbers[id(value)] = (len(self.entries),)
        self.entries.append(entry)
        return number

    def contents(self, value: Any) -> Hashable:
        names = key_fields(value)
        if isinstance(value, _NAMED):
            names = tuple(name for name in names if name != "name")
        fields = [getattr(value, name) for name in names]
        if isinstance(value, Operation):
            fields += [(each.shape, each.dtype) for each in value.outputs]
        return (type(value), *map(self.describe, fields))

    def _node(self, node: Expr) -> Hashable:
        if type(node) is Apply:
            return (node.operator, node.dtype, *[self.numbers[id(x)] for x in node.operands])
        if isinstance(node, Const):
            return (node.dtype, repr(node.value))
        if type(node) is Stated:  # derivatives are no part of what is computed
            return self.numbers[id(node.formula)]
        if type(node) is not Var:
            return self.contents(node)
        if node in self.shared:
            return (id, id(node))
        twin = None if node.index is node else self.describe(node.index)
        return (Var, *_variable_fields(node), twin)

    def _tensor(self, tensor: Tensor) -> Hashable:
        if (op := self.numbers.get(id(tensor.op))) is not None:
            return (op, tensor.value_index)
        # The bounds checks know that an array's extents are not negative, but a stage's may be.
        is_array = isinstance(tensor.op, PlaceholderOp) and any(x.variables for x in tensor.shape)
        return (self.describe(tensor.shape), tensor.dtype, is_array, tensor in self.stretched)

    def stage(self, stage: FrozenStage) -> Hashable:
        ops = dict.fromkeys((stage.origin_op, stage.op))
        return (*map(self.contents, ops), self.contents(stage))


def kernel_key(
    stages: Sequence[FrozenStage], extra: Any, shared: Set[Var], stretched: Collection[Tensor]
) -> Hashable:
    """The key of `stages` and of `extra`, which may hold tensors, expressions and layouts.

    The `shared` variables are the program's sizes and scalars. They count by identity, and all
    others only by where they occur. `stretched` are the inputs that broadcast.
    """
    describer = _Describer(stages, shared, stretched)
    return (*map(describer.stage, stages), describer.describe(extra), *describer.entries)
