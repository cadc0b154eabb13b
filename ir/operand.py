"""Python's operators, for everything that can stand in an expression."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from . import numpy_calls
from .hooks import scalar_operators

if TYPE_CHECKING:
    from .expr import Expr


def _forward(name: str) -> Callable[[Operand, Any], Expr]:
    def method(self: Operand, other: Any) -> Expr:
        return self._operate(name, self, other)

    return method


def _reflected(name: str) -> Callable[[Operand, Any], Expr]:
    def method(self: Operand, other: Any) -> Expr:
        return self._operate(name, other, self)

    return method


class Operand:
    """An expression, an axis or a partly indexed tensor."""

    __slots__ = ()

    readings: tuple[Any, Any] | None = None  # see `literals`
    incidental: ClassVar[tuple[str, ...]] = ("readings",)  # left out of cache keys: see `fields`

    def as_expr(self) -> Expr:
        raise NotImplementedError

    def _operate(self, name: str, *operands: Any) -> Expr:
        return scalar_operators.overloaded(name, operands)

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("floormod"), _reflected("floormod")
    __lshift__, __rlshift__ = _forward("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _forward("shr"), _reflected("shr")
    __and__, __rand__ = _forward("and"), _reflected("and")
    __or__, __ror__ = _forward("or"), _reflected("or")
    __xor__, __rxor__ = _forward("xor"), _reflected("xor")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __lt__, __le__ = _forward("lt"), _forward("le")
    __gt__, __ge__ = _forward("gt"), _forward("ge")
    __eq__ = _forward("eq")  # type: ignore[assignment]
    __ne__ = _forward("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return self._operate("neg", self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Expr:
        return self._operate("abs", self)

    def __invert__(self) -> Expr:
        return self._operate("not", self)

    def equal(self, other: Any) -> Expr:
        """The comparison `self == other`, as an expression."""
        return self._operate("eq", self, other)

    def astype(self, dtype: Any) -> Expr:
        """This value converted to `dtype`."""
        return scalar_operators.cast(self, dtype)

    def __array_ufunc__(self, function: Any, method: str, *values: Any, **options: Any) -> Any:
        if (numbers := numpy_calls.known_arguments(function, values, options)) is not None:
            return getattr(function, method)(*numbers, **options)
        name = numpy_calls.operator_for(function, method, options)
        # Dispatch to a tensor if there is one, since only its operators broadcast.
        taker = next((each for each in values if hasattr(each, "value_index")), self)
        return taker._operate(name, *values)

    def __array_function__(
        self,
        function: Callable[..., Any],
        kinds: Collection[type],
        values: Sequence[Any],
        named: Mapping[str, Any],
    ) -> Any:
        is_known = all(hasattr(kind, "__float__") for kind in kinds)
        return numpy_calls.call(function, values, named, is_known)
