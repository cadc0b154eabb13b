"""Tensors, their elements, and the axes and reducers that define them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Any, ClassVar

from . import numpy_calls, operators
from .dtype import BOOL, INT32, DType
from .errors import ExpressionError, ExpressionValueError
from .expr import Const, Expr, TensorLoad, Var
from .hooks import tensor_operators
from .literals import keeping_digits
from .operand import Operand
from .traverse import substitute_all

if TYPE_CHECKING:
    from .operation import Operation


@dataclass(frozen=True, eq=False)
class Range:
    """The integers from `min`, `extent` of them. A negative extent means none."""

    min: Expr
    extent: Expr


class IterVar(Operand):
    """An axis of an operation or of a schedule. One made by split or fuse has no `dom`."""

    # The values of `iter_type`, numbered as in TVM.
    DataPar: ClassVar[int] = 0  # iterations are independent
    ThreadIndex: ClassVar[int] = 1  # a hardware index, which loops are bound to
    CommReduce: ClassVar[int] = 2  # iterations fold into the same elements, in any order
    Ordered: ClassVar[int] = 3  # iterations must keep their order
    # These appear only in a stage's `iter_var_attrs`.
    Unrolled: ClassVar[int] = 5
    Vectorized: ClassVar[int] = 6
    Parallelized: ClassVar[int] = 7
    Tensorized: ClassVar[int] = 8

    dom: Range | None
    var: Var
    iter_type: int
    thread_tag: str

    def __init__(self, dom: Range | None, var: Var, iter_type: int, thread_tag: str = ""):
        self.dom = dom
        self.var = var
        self.iter_type = iter_type
        self.thread_tag = thread_tag

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def dtype(self) -> DType:
        return self.var.dtype

    @property
    def range(self) -> Range:
        """The `dom` of an operation's own axis, which always has one."""
        assert self.dom is not None
        return self.dom

    def as_expr(self) -> Expr:
        return self.var

    def same_as(self, other: object) -> bool:
        return self is other

    def __eq__(self, other: object) -> Any:
        # Primitives search lists of axes all the time, so this case is taken first.
        if type(other) is IterVar:
            return AxisComparison("eq", self, other)
        return self._operate("eq", self, other)

    __hash__ = object.__hash__

    def _operate(self, name: str, *operands: Any) -> Any:
        if name in ("eq", "ne") and all(isinstance(each, IterVar) for each in operands):
            return AxisComparison(name, *operands)
        return super()._operate(name, *operands)

    def __repr__(self) -> str:
        if self.dom is None:
            return f"axis({self.name!r})"
        return f"axis({self.name!r}, range({self.dom.min}, {self.dom.min + self.dom.extent}))"


class AxisComparison(Operand):
    """`a == b` or `a != b`. Programs look axes up in lists, so its truth is their identity."""

    dtype = BOOL

    def __init__(self, operator: str, left: IterVar, right: IterVar):
        self.operator, self.left, self.right = operator, left, right

    def __bool__(self) -> bool:
        return (self.left is self.right) == (self.operator == "eq")

    def as_expr(self) -> Expr:
        return operators.binary(self.operator, self.left, self.right)

    def __repr__(self) -> str:
        return repr(self.as_expr())


def spatial_axis(name: str, extent: Expr) -> IterVar:
    """An axis over range(extent), of the extent's dtype but at least 32 bits wide."""
    dtype = extent.dtype if extent.dtype.bits == 64 and extent.dtype.is_signed else INT32
    return IterVar(Range(operators.zero(dtype), extent), Var(name, dtype), IterVar.DataPar)


@dataclass(frozen=True, eq=False)
class Reducer:
    """How to fold values: `result` combines the running `lhs` with the next `rhs`."""

    name: str
    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[Expr, ...]
    identity_element: tuple[Expr, ...]

    def combine(self, running: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
        arguments = dict(zip((*self.lhs, *self.rhs), (*running, *values), strict=True))
        return substitute_all(self.result, arguments)


class Tensor(Operand):
    """One output of an operation. Operations make their own, so `is` compares two of them."""

    def __init__(self, op: Operation, value_index: int, shape: Sequence[Expr], dtype: DType):
        self.op = op
        self.value_index = value_index
        self.shape = list(shape)
        self.dtype = dtype

    @property
    def name(self) -> str:
        return self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) == 1 and isinstance(indices[0], list | tuple):
            indices = tuple(indices[0])
        if len(indices) != self.ndim:
            raise ExpressionValueError(
                f"tensor {self.name!r} has {self.ndim} dimensions but got {len(indices)} indices"
            )
        if any(getattr(index, "readings", None) for index in indices):
            return keeping_digits(self._load)(*indices)
        return self._load(*indices)

    def _load(self, *indices: Any) -> Expr:
        exprs = [operators.as_expr(index) for index in indices]
        for expr in exprs:
            if not (expr.dtype.is_integer or expr.dtype.is_bool) or expr.dtype.lanes > 1:
                raise ExpressionError(
                    f"an index of tensor {self.name!r} must be an integer, "
                    f"but `{expr}` is {expr.dtype}",
                    'convert it with astype("int32")',
                )
        return TensorLoad(self, exprs)

    def __getitem__(self, indices: Any) -> Any:
        indices = tuple(indices) if isinstance(indices, list | tuple) else (indices,)
        return TensorSlice(self, indices) if len(indices) < self.ndim else self(*indices)

    def __iter__(self) -> Iterator[Any]:
        # Without this, Python would iterate through __getitem__ for ever.
        raise TypeError(f"tensor {self.name!r} is not iterable")

    def as_expr(self) -> Expr:
        if self.ndim:
            raise ExpressionError(
                f"tensor {self.name!r} is used where one value is needed", "index it"
            )
        return self()

    def _operate(self, name: str, *operands: Any) -> Any:
        return tensor_operators.tensor_operator(name, operands)

    def astype(self, dtype: Any) -> Any:
        """The tensor of this one's elements converted to `dtype`."""
        return tensor_operators.tensor_cast(self, dtype)

    def same_as(self, other: object) -> bool:
        return self is other

    def __eq__(self, other: object) -> Any:
        return _compared("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return _compared("ne", self, other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """Programs write `if bias:` for an optional tensor. A number or a mask means its value."""
        if self.ndim and not self.dtype.is_bool:
            return True
        raise ExpressionValueError(
            f"the truth of tensor {self.name!r} is not known until the kernel runs",
            "use topi.where, & and | in place of `if`, `and` and `or`, or test `is not None`",
        )

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise numpy_calls.refusal("a NumPy array")

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.op.name})"


class TensorComparison(Tensor):
    """`a == b` or `a != b`, whose truth is their identity.

    It is made when it is first used, as a program that looks for a tensor in a list compares it
    with tensors of any shape.
    """

    def __init__(self, operator: str, left: Tensor, right: object):
        self._comparison = (operator, left, right)

    def __bool__(self) -> bool:
        operator, left, right = self._comparison
        return (left is right) == (operator == "eq")

    def __getattr__(self, name: str) -> Any:
        if name not in ("op", "value_index", "shape", "dtype"):
            raise AttributeError(name)
        operator, left, right = self._comparison
        made = left._operate(operator, left, right)
        if made is NotImplemented:
            raise ExpressionError(
                f"a {type(right).__name__} cannot be compared with tensor {left.name!r}",
                "compare it with a tensor or a number",
            )
        vars(self).update(vars(made))
        made.op.outputs = (self,)
        return getattr(self, name)


def _compared(operator: str, tensor: Tensor, other: object) -> Any:
    if isinstance(other, Operand) and not isinstance(other, Tensor | Const) and not tensor.ndim:
        return tensor._operate(operator, tensor, other)  # part of the body of some other tensor
    if isinstance(other, Operand | Number | list | tuple) or hasattr(other, "__array__"):
        return TensorComparison(operator, tensor, other)
    return NotImplemented


class TensorSlice(Operand):
    """A tensor with its first indices given, as in the `A[i]` of `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]):
        self.tensor = tensor
        self.indices = indices

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def __getitem__(self, indices: Any) -> Any:
        more = tuple(indices) if isinstance(indices, list | tuple) else (indices,)
        return self.tensor[self.indices + more]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tensor)

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)
