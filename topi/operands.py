"""Checks of an operator's arguments, whose messages give the shapes of all its tensors."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from ..ir.broadcast import broadcast_shape
from ..ir.dtype import DType, as_dtype
from ..ir.errors import ExpressionError, ExpressionValueError
from ..ir.expr import Expr, IntConst
from ..ir.operand import Operand
from ..ir.operators import as_expr, cast
from ..ir.requirements import exact, require
from ..ir.semantics import INDEX_LIMIT
from ..ir.tensor import Tensor
from .utils import get_const_tuple


def listed(value: Any) -> list[Any]:
    """The values of an argument that may be one or several."""
    return list(value) if isinstance(value, Iterable) else [value]


def _description(argument: str, value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{argument} has the shape {get_const_tuple(value.shape)}"
    parts = value if isinstance(value, list | tuple) else ()
    shapes = [get_const_tuple(each.shape) for each in parts if isinstance(each, Tensor)]
    return f"{argument} has the shapes {shapes}" if shapes else ""


def _equal(first: Any, second: Any) -> Any:
    """The condition that two extents are equal. None stands for any."""
    return first is None or second is None or first is second or exact(first) == exact(second)


def greatest_whole(dtype: DType) -> int:
    """The number up to which `dtype` holds every whole number."""
    if dtype.is_float:
        return 1 << {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype]
    return dtype.limits[1]


class Operands:
    """The tensors that an operator was called with, by the names of its parameters.

    A rule that fixed extents break is refused at once. With symbolic ones the kernel tests it.
    """

    def __init__(self, name: str, /, **tensors: Any):
        self.name, self.tensors = name, tensors

    def _described(self, reason: str) -> str:
        shapes = ", ".join(filter(None, map(_description, self.tensors, self.tensors.values())))
        return f"{self.name}: {reason}" + (f"; {shapes}" if shapes else "")

    def refuse(self, reason: str) -> ExpressionValueError:
        return ExpressionValueError(self._described(reason))

    def holds(self, condition: Any, reason: str | Callable[[], str]) -> bool:
        """False if a condition on `exact` extents fails. The kernel tests what is unknown yet."""
        return require(
            condition, lambda: self._described(reason if isinstance(reason, str) else reason())
        )

    def require(self, condition: Any, reason: str) -> None:
        """Refuse with `reason` unless the condition `holds`."""
        if not self.holds(condition, reason):
            raise self.refuse(reason)

    def fits(self, role: str, greatest: Any, dtype: Any) -> None:
        """Require that `dtype` holds the positions or counts up to `greatest`."""
        if (limit := greatest_whole(as_dtype(dtype).part.scalar)) < INDEX_LIMIT:
            reason = f"{role} can reach {greatest}, but {as_dtype(dtype)} counts only to {limit}"
            self.require(exact(greatest) <= limit, reason)

    def shape(self, argument: str, rank: int | None = None) -> tuple[Any, ...]:
        """The shape of a tensor, with its static extents as Python ints."""
        tensor = self.tensors[argument]
        if not isinstance(tensor, Tensor):
            raise self.refuse(f"{argument} must be a tensor, not {type(tensor).__name__}")
        if rank not in (None, tensor.ndim):
            raise self.refuse(f"{argument} must have {rank} dimensions")
        return get_const_tuple(tensor.shape)

    def shapes(self, argument: str) -> list[tuple[Any, ...]]:
        """The shapes of a list of one or more tensors."""
        tensors = self.tensors[argument]
        is_list = isinstance(tensors, list | tuple) and tensors
        if not is_list or not all(isinstance(each, Tensor) for each in tensors):
            raise self.refuse(f"{argument} must be a list of one or more tensors")
        return [get_const_tuple(each.shape) for each in tensors]

    def floats(self, argument: str, rank: int | None = None) -> tuple[Any, ...]:
        """The shape of a tensor of floats."""
        shape, dtype = self.shape(argument, rank), self.tensors[argument].dtype
        if not dtype.is_float:
            raise self.refuse(f"{argument} must be floats, not {dtype}")
        return shape

    def integers(self, argument: str, rank: int | None = None) -> tuple[Any, ...]:
        """The shape of a tensor of integers."""
        shape, dtype = self.shape(argument, rank), self.tensors[argument].dtype
        if not dtype.is_integer:
            raise self.refuse(f"{argument} must be integers, not {dtype}")
        return shape

    def expect(self, argument: str, wanted: Sequence[Any]) -> tuple[Any, ...]:
        """The shape of a tensor, which must be `wanted` where that is not None."""
        shape = self.shape(argument)
        self.same_shape(argument, shape, wanted)
        return shape

    def same_shape(self, role: str, given: Sequence[Any], wanted: Sequence[Any]) -> None:
        """`expect` for a shape that is not simply an argument's."""

        def reason() -> str:
            text = str(tuple(wanted)).replace("None", "any")
            return f"{role} must have the shape {text}, not {tuple(given)}"

        conditions = map(_equal, given, wanted)
        if len(given) != len(wanted) or not all(self.holds(x, reason) for x in conditions):
            raise self.refuse(reason())

    def optional(self, **shapes: Sequence[Any]) -> None:
        """`expect` for each of some arguments, unless it is None."""
        for argument, wanted in shapes.items():
            if self.tensors[argument] is not None:
                self.expect(argument, wanted)

    def scalar(self, argument: str, dtype: Any) -> Expr:
        """The value of a number, an expression or a tensor of one element."""
        value = self.tensors[argument]
        if isinstance(value, Tensor):
            self.expect(argument, [1] * value.ndim)
            return value([0] * value.ndim).astype(dtype)
        if not isinstance(value, numbers.Number | np.generic | Operand):
            raise self.refuse(f"{argument} must be a number or a tensor, not {value!r}")
        return cast(value, dtype)

    def agree(self, role: str, first: Any, second: Any) -> Any:
        """The extent that two tensors must share."""
        self.require(_equal(first, second), f"{role} differ: {first} and {second}")
        return second if isinstance(second, int) else first

    def broadcast(self, role: str, *shapes: Sequence[Any]) -> tuple[Any, ...]:
        """The shape that all of `shapes` stretch to."""
        try:
            return get_const_tuple(broadcast_shape(self.name, [[*map(as_expr, x)] for x in shapes]))
        except ExpressionError:
            raise self.refuse(f"{role} do not broadcast together") from None

    def quotient(self, role: str, extent: Any, argument: str, divisor: Any) -> Any:
        """`extent // divisor`, which must leave no remainder."""
        reason = f"{argument}, {divisor}, does not divide {role}, {extent}"
        self.require(exact(divisor) != 0, reason)
        self.require(exact(extent) % exact(divisor) == 0, reason)
        return extent // divisor

    def choice(self, argument: str, value: Any, options: Collection[Any]) -> Any:
        """`value`, which must be among the `options`."""
        if not isinstance(value, str | bytes | int) or value not in options:
            raise self.refuse(f"{argument} must be one of {[*options]}, not {value!r}")
        return value

    def counts(self, argument: str, value: Any, count: int, least: int = 1) -> list[int]:
        """An integer for each of `count` dimensions; one alone serves them all."""
        values = listed(value)
        if len(values) not in (1, count) or not all(
            isinstance(each, numbers.Integral | IntConst) and int(each) >= least for each in values
        ):
            wanted = "an integer" if count == 1 else f"1 or {count} integers"
            raise self.refuse(f"{argument} must be {wanted} of at least {least}, not {value!r}")
        return [int(each) for each in values] * (1 if len(values) == count else count)

    def count(self, argument: str, value: Any, least: int = 1) -> int:
        return self.counts(argument, value, 1, least)[0]

    def sizes(self, argument: str, value: Any, count: int) -> list[Any]:
        """`counts` for extents, which may be symbolic or zero."""
        values = listed(value)
        symbolic = {n: x for n, x in enumerate(values) if isinstance(x, Expr) and x.variables}
        known = [0 if n in symbolic else each for n, each in enumerate(values)]
        checked = self.counts(argument, known if symbolic else value, count, 0)
        return [symbolic.get(n % len(values), each) for n, each in enumerate(checked)]

    def constants(self, argument: str, value: Any, count: int | None = None) -> list[float]:
        """`count` constants, or any number of them but none."""
        values = listed(value)
        is_counted = bool(values) and count in (None, len(values))
        if not is_counted or not all(isinstance(each, numbers.Real) for each in values):
            raise self.refuse(f"{argument} must be {count or 'some'} numbers, not {value!r}")
        return [float(each) for each in values]

    def axis(self, argument: str, value: Any, rank: int) -> int:
        """An axis in range(rank); a negative one counts from the end."""
        if not isinstance(value, numbers.Integral | IntConst) or not -rank <= int(value) < rank:
            raise self.refuse(f"{argument} {value!r} is out of range for {rank} dimensions")
        return int(value) % rank

    def axes(self, argument: str, value: Any, rank: int) -> list[int]:
        """Distinct axes in the order given. None means all of them."""
        given = range(rank) if value is None else listed(value)
        axes = [self.axis(argument, each, rank) for each in given]
        if len(set(axes)) < len(axes):
            raise self.refuse(f"an axis is repeated in {argument}, {value!r}")
        return axes
