"""The slow path of a call: arguments that the native gate declined.

They are either wrong, and the error says how, or are brought to the form that a kernel needs.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from ..ir.dtype import BFLOAT16, DType, as_dtype
from ..ir.errors import ArgumentError
from .dlpack import Layout
from .masks import refuse_mask
from .nd import view_of
from .pytorch import note_written
from .signature import ArrayParameter, Signature

# Deciding whether strided arrays overlap is NP-complete. NumPy's stubs omit limits other than 0.
_OVERLAP_EFFORT: Any = 10_000

# Outputs, each with the copy that the kernel writes in its place.
StandIns = list[tuple[NumpyArray[Any], NumpyArray[Any]]]


def numpy_types(dtype: DType) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The NumPy type for a dtype, and another that is accepted as well."""
    if dtype is BFLOAT16:
        return dtype.numpy, np.dtype(np.uint16)
    twin = {"l": "q", "L": "Q"}.get(dtype.numpy.char)  # equal types with different numbers
    return dtype.numpy, np.dtype(twin) if twin else dtype.numpy


def conflicts(signature: Signature) -> list[tuple[int, int, bool]]:
    """Each (other, written) pair of arrays that must not overlap, and if it may be one array."""
    arrays = {i: p for i, p in enumerate(signature.parameters) if isinstance(p, ArrayParameter)}
    widths = {i: as_dtype(parameter.dtype).itemsize for i, parameter in arrays.items()}
    in_place = set(signature.in_place)
    return [
        (i, j, (i, j) in in_place and widths[i] == widths[j])
        for j, output in arrays.items()
        if output.written
        for i, other in arrays.items()
        if not other.written or i < j
    ]


class Converter:
    """Converts the arguments of one kernel."""

    def __init__(self, signature: Signature):
        self._signature = signature
        self.conflicts = conflicts(signature)
        self._arrays = {
            i: p for i, p in enumerate(signature.parameters) if isinstance(p, ArrayParameter)
        }
        self._input_pairs = [x for x in self.conflicts if not self._arrays[x[0]].written]
        self._output_pairs = [(i, j) for i, j, _ in self.conflicts if self._arrays[i].written]
        self._dtypes = [as_dtype(parameter.dtype) for parameter in signature.parameters]
        self._types = [numpy_types(dtype) for dtype in self._dtypes]
        self.labels = [
            f"argument {position + 1} ({parameter.name}) of {signature.name}"
            for position, parameter in enumerate(signature.parameters)
        ]

    def checked(self, arguments: Sequence[Any]) -> tuple[list[Any], list[int]]:
        """The scalars as the gate takes them and views of the arrays, with the positions of those
        that are not compact, aligned and in the machine's byte order."""
        self.check_count(arguments)
        values: list[Any] = []
        unusual = []
        for position, value in enumerate(arguments):
            if position not in self._arrays:
                values.append(self.scalar(position, value))
                continue
            values.append(array := self.array(position, value))
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned and array.dtype.isnative):
                unusual.append(position)
        for i, j in self._output_pairs:
            self.require_disjoint(i, j, values)
        self.note_outputs(arguments)
        return values, unusual

    def usable_views(
        self, values: Sequence[Any], unusual: Sequence[int]
    ) -> dict[int, NumpyArray[Any]]:
        """The arrays that need a copy for their strides alone, by position."""
        views = {
            position: array
            for position in unusual
            if _is_native(array := values[position])
            and (not self._arrays[position].written or _is_nested(array))
        }
        for i, j, in_place in self._input_pairs:
            if i in views and _clash(values[i], values[j], in_place):
                del views[i]
        return views

    def convert(self, checked: list[Any], copied: Sequence[int]) -> tuple[list[Any], StandIns]:
        """Values that the kernel can take, with compact copies at these positions."""
        values, stand_ins = checked.copy(), []
        for position in copied:
            array = checked[position]
            # Outputs are copied in too: a kernel may read them, or write only a part.
            values[position] = array.astype(array.dtype.newbyteorder("="), order="C")
            if self._arrays[position].written:
                stand_ins.append((array, values[position]))
        for i, j, in_place in self._input_pairs:
            if j in copied:
                if in_place and i in copied and _same(checked[i], checked[j]):
                    values[i] = values[j]
            elif i not in copied and _clash(values[i], values[j], in_place):
                values[i] = values[i].copy()
        return values, stand_ins

    def note_outputs(self, arguments: Sequence[Any]) -> None:
        """Tell autograd before the call, since one that fails may still have written a part."""
        for position, parameter in self._arrays.items():
            if parameter.written:
                note_written(arguments[position])

    def check_count(self, arguments: Sequence[Any]) -> None:
        parameters = self._signature.parameters
        if len(arguments) != len(parameters):
            raise ArgumentError(
                f"{self._signature.name} takes {len(parameters)} arguments "
                f"({', '.join(p.name for p in parameters)}), but was given {len(arguments)}",
                "pass the outputs too" if len(arguments) < len(parameters) else None,
            )

    def _mismatch(
        self, position: int, expected: str, got: str, remedy: str | None = None
    ) -> ArgumentError:
        return ArgumentError(f"{self.labels[position]}: expected {expected}, got {got}", remedy)

    def array(self, position: int, value: Any) -> NumpyArray[Any]:
        """A view of an array in the host's memory that suits its parameter."""
        parameter = self._arrays[position]
        array = view_of(value, self.labels[position])
        if array is None and isinstance(value, np.generic) and not parameter.written:
            array = np.asarray(value)
        if array is None:
            raise self._mismatch(
                position,
                f"a {parameter.dtype} array of shape {_shape_text(parameter.shape)}",
                type(value).__name__,
                "pass a NumPy array, a tilewright.nd array or a DLPack tensor",
            )
        self.check_layout(position, Layout.of(array))
        return array

    def check_layout(self, position: int, array: Layout) -> None:
        parameter = self._arrays[position]
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        if dtype not in self._types[position]:
            remedy = None if parameter.written else f'convert it with astype("{parameter.dtype}")'
            raise self._mismatch(position, f"dtype {parameter.dtype}", str(dtype), remedy)
        if array.shape != parameter.shape and not _fits(array.shape, parameter.shape):
            expected, got = (f"shape {_shape_text(s)}" for s in (parameter.shape, array.shape))
            if len(array.shape) != len(parameter.shape):
                expected = f"rank {len(parameter.shape)} with {expected}"
                got = f"rank {len(array.shape)} with {got}"
            raise self._mismatch(position, expected, got)
        if parameter.written:
            if not array.writable:
                raise self._mismatch(position, "a writable array for an output", "a read-only one")
            if array.strides and _repeats_elements(array.shape, array.strides):
                raise self._mismatch(
                    position, "an output with distinct elements", f"the strides {array.strides}"
                )

    def scalar(self, position: int, value: Any) -> int | float:
        dtype = self._dtypes[position]
        refuse_mask(value, self.labels[position])
        try:
            if dtype.is_float:
                if isinstance(value, str | bytes) or np.ndim(value) or np.iscomplexobj(value):
                    raise TypeError
                return float(value)
            number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            raise self._mismatch(position, f"a scalar {dtype}", type(value).__name__) from None
        least, greatest = dtype.limits
        if not least <= number <= greatest:
            got = str(number) if number.bit_length() < 256 else "a far larger number"
            raise self._mismatch(position, f"a scalar {dtype} from {least} to {greatest}", got)
        return signed_word(number)

    def require_disjoint(self, i: int, j: int, outputs: Mapping[int, Any] | Sequence[Any]) -> None:
        if _overlap(outputs[i], outputs[j]):
            raise ArgumentError(
                f"{self.labels[i]} and {self.labels[j]} are both outputs, but overlap",
                "give each output its own memory",
            )


def signed_word(number: int) -> int:
    """The int64 with the same low 64 bits."""
    return (number + 2**63) % 2**64 - 2**63


def _overlap(first: NumpyArray[Any], second: NumpyArray[Any]) -> bool:
    """Whether they may share a byte, which `a[::2]` and `a[1::2]` do not."""
    try:
        return np.shares_memory(first, second, max_work=_OVERLAP_EFFORT)
    except np.exceptions.TooHardError:
        return True


def _same(first: NumpyArray[Any], second: NumpyArray[Any]) -> bool:
    if first is second:
        return True
    if not np.may_share_memory(first, second) or first.shape != second.shape:
        return False
    steps = zip(first.shape, first.strides, second.strides, strict=True)
    return (
        first.dtype.isnative == second.dtype.isnative
        and all(n == 1 or one == other for n, one, other in steps)
        and first.ctypes.data == second.ctypes.data
    )


def _clash(source: NumpyArray[Any], output: NumpyArray[Any], in_place: bool) -> bool:
    if not np.may_share_memory(source, output) or (in_place and _same(source, output)):
        return False
    return _overlap(source, output)


def _is_native(array: NumpyArray[Any]) -> bool:
    steps = zip(array.shape, array.strides, strict=True)
    are_whole = all(n == 1 or step % array.itemsize == 0 for n, step in steps)
    return are_whole and array.flags.aligned and array.dtype.isnative


def _is_nested(array: NumpyArray[Any]) -> bool:
    """Whether each stride clears all the shorter ones, so that no two elements are one."""
    reach = array.itemsize
    for step, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and step < reach:
            return False
        reach += step * (extent - 1)
    return True


def _repeats_elements(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return any(n > 1 and not step for n, step in zip(shape, strides, strict=True))


def _fits(shape: tuple[int, ...], expected: tuple[int | str, ...]) -> bool:
    return len(shape) == len(expected) and all(
        isinstance(wanted, str) or wanted == extent
        for extent, wanted in zip(shape, expected, strict=True)
    )


def _shape_text(shape: tuple[int | str, ...]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"
