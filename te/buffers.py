"""Buffers as users declare and access them, in extern operations and tensor intrinsics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir import buffer as ir_buffer
from ..ir.dtype import INDEX, INT32, as_dtype
from ..ir.errors import ExpressionError, ExpressionValueError
from ..ir.expr import Address, Apply, Const, Expr, Load, Var, operator_of
from ..ir.operators import as_expr, promote
from ..ir.statement import Store
from .checks import as_list, check_integer, check_name, check_shape, element_dtype, of_dtype

_ALIGNMENT = 64  # what TVM reports of a buffer that was given none


class _Scope(str):
    """TVM programs read a buffer's scope both as `scope` and as `scope()`."""

    def __call__(self) -> str:
        return str(self)


class Buffer(ir_buffer.Buffer):
    """A buffer whose layout may use the front end's dtypes.

    Indices and addresses count from its first element, so `elem_offset` is never added to them.
    """

    READ = 1
    WRITE = 2
    # A tensor intrinsic runs only where its buffer starts at a multiple of this many elements.
    offset_factor: int = 1
    data_alignment = _ALIGNMENT
    axis_separators: tuple[int, ...] = ()
    incidental = ("axis_separators", "data_alignment")  # they have no effect

    @property
    def buffer_type(self) -> int:
        """TVM's code: 2 for "auto_broadcast", and else 1."""
        return 1 + self.auto_broadcast

    @property
    def data(self) -> Expr:
        """The address that `elem_offset` counts from."""
        return Address(self, -self.elem_offset)

    def access_ptr(
        self,
        access_mask: Any,
        ptr_type: str = "handle",
        content_lanes: int = 1,
        offset: Any = 0,
        extent: Any = None,
    ) -> Expr:
        """The address of the element at flat `offset`, to pass to an external function."""
        if isinstance(access_mask, str) and not set(access_mask) <= set("rw"):
            raise ExpressionValueError(
                f"{access_mask!r} is not an access mask", 'use "r", "w" or "rw"'
            )
        return Address(self, check_integer(offset, f"an offset in buffer {self.name!r}"))

    def offset_of(self, indices: Any) -> list[Expr]:
        """How many elements after `data` an element lies, in a list of one."""
        return [self.elem_offset + self.flat_index(self._indices(indices, 1))]

    def __getitem__(self, indices: Any) -> Expr:
        return self.vload(indices)

    __iter__ = None  # or Python would iterate by indexing, without end

    def vload(self, begin: Any, dtype: Any = None) -> Expr:
        """The element at `begin`; with a vector `dtype`, that many consecutive ones."""
        wanted = self.dtype if dtype is None else as_dtype(dtype)
        if wanted.scalar is not self.dtype.scalar:
            raise ExpressionError(f"buffer {self.name!r} holds {self.dtype}, not {wanted}")
        return Load(self, self._indices(begin, wanted.lanes))

    def vstore(self, begin: Any, value: Any) -> Store:
        """The statement that writes `value` at `begin`; a vector fills consecutive elements."""
        indices = self._indices(begin, as_expr(value).dtype.lanes)
        dtype = Load(self, indices).dtype
        return Store(self, indices, of_dtype(value, dtype, f"a value for buffer {self.name!r}"))

    def _indices(self, begin: Any, lanes: int) -> tuple[Expr, ...]:
        """The indices of an access to `lanes` scalars. A lone index is row-major."""
        indices = [as_expr(index) for index in as_list(begin)]
        rank = len(self.shape)
        if len(indices) not in (1, rank):
            raise ExpressionValueError(
                f"buffer {self.name!r} has {rank} dimensions but got {len(indices)} indices"
            )
        if not all(index.dtype.is_integer for index in indices):
            raise ExpressionError(f"the indices of buffer {self.name!r} must be integers")
        if len(indices) < rank and self.strides:
            for extent in self.shape[:0:-1]:
                indices[:1] = [indices[0] // extent, indices[0] % extent]
        is_vector = any(index.dtype.lanes > 1 for index in indices)
        if not is_vector and lanes in (1, self.dtype.lanes):
            return tuple(indices)
        if self.dtype.lanes > 1 or not rank:
            raise ExpressionError(
                f"buffer {self.name!r} cannot be accessed {lanes} lanes at a time"
            )
        if not is_vector:
            indices[-1] = ramp(indices[-1], 1, lanes)
        return (indices[0] if len(indices) == 1 else self._flat_vector(indices),)

    def _flat_vector(self, indices: Sequence[Expr]) -> Expr:
        *leading, last = indices
        is_ramp = operator_of(last) == "ramp" and all(each.dtype.lanes == 1 for each in leading)
        flat: Any = 0
        for position, index in enumerate([*leading, last.operands[0] if is_ramp else last]):
            if self.strides:
                flat = flat + index * self.strides[position]
            else:
                flat = flat * self.shape[position] + index if position else index
        if not is_ramp:
            return as_expr(flat)
        step = last.operands[1] * (self.strides[-1] if self.strides else 1)
        return ramp(flat, step, last.dtype.lanes)


def ramp(base: Any, stride: Any, lanes: int) -> Expr:
    """The vector base, base + stride, base + 2 * stride, ..."""
    first, step = promote(check_integer(base, "a base"), check_integer(stride, "a stride"))
    return first if lanes == 1 else Apply("ramp", first.dtype.with_lanes(lanes), first, step)


def decl_buffer(
    shape: Any,
    dtype: Any = None,
    name: str = "buffer",
    data: Any = None,
    strides: Any = None,
    elem_offset: Any = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Any = None,
) -> Buffer:
    """Describe the memory behind a tensor, for `binds`, `te.extern` or a tensor intrinsic.

    Variables in `strides` and `elem_offset` take the values of the memory that it is bound to.
    With `buffer_type="auto_broadcast"`, an argument may have 1 for any extent. Alignment is never
    assumed, so `data_alignment` is only kept for the program to read.
    """
    owner = f"buffer {check_name(name)!r}"
    extents = tuple(check_shape(shape, owner))
    if isinstance(data, Address) or axis_separators:
        raise ExpressionError(f"{owner} cannot alias another buffer or have axis separators")
    if buffer_type not in ("", "auto_broadcast"):
        raise ExpressionValueError(f"{buffer_type!r} is not a buffer type", 'use "auto_broadcast"')
    listed = [] if strides is None else as_list(strides)
    steps = tuple(check_integer(each, f"a stride of {owner}") for each in listed)
    if steps and len(steps) != len(extents):
        raise ExpressionValueError(
            f"{owner} has {len(extents)} dimensions but {len(steps)} strides"
        )
    if elem_offset is None:
        elem_offset = Var(f"{name}_elem_offset", INT32) if offset_factor else Const(INDEX, 0)
    buffer = Buffer(
        name,
        element_dtype(dtype, owner),
        extents,
        _Scope(check_name(scope) or "global"),
        steps,
        check_integer(elem_offset, f"the offset of {owner}"),
        buffer_type == "auto_broadcast",
    )
    buffer.offset_factor = int(offset_factor) or 1
    buffer.data_alignment = int(data_alignment) if int(data_alignment) > 0 else _ALIGNMENT
    return buffer
