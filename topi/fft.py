"""Fourier transforms of complex and real tensors, with the names and arguments of `numpy.fft`.

Each takes O(n log n) time for any constant length. `n`, or `s` for several axes, is the length to
transform: the data is cut to it, or padded with zeros. `norm` says which direction divides by the
length: "backward" (the inverse), "forward", or "ortho" (each by its square root).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.complex_tensor import ComplexTensor
from ..ir.complex_value import ComplexValue
from ..ir.dtype import DType, complex_of
from ..ir.errors import ExpressionValueError
from ..ir.expr import Expr, Var
from ..ir.tensor import Tensor
from .butterflies import Signal, rotations
from .operands import Operands, listed
from .roles import roles
from .signal import transform_real_rows, transform_rows
from .stages import stage
from .utils import prod, ravel_index, unravel_index

__all__ = ["fft", "fftn", "ifft", "ifftn", "irfft", "irfftn", "rfft", "rfftn"]


class _Rows:
    """A tensor as rows along one axis, and the transform that is wanted of them."""

    def __init__(self, name: str, data: Tensor, axis: int, norm: str | None):
        operands = Operands(name, data=data)
        shape = operands.shape("data")
        self.name, self.data, self.axis = name, data, operands.axis("axis", axis, len(shape))
        self.norm = operands.choice("norm", norm or "backward", ("backward", "forward", "ortho"))
        self.extent = shape[self.axis]
        self.batch = [*shape[: self.axis], *shape[self.axis + 1 :]]
        self.count = prod(self.batch)
        self.dtype: DType = complex_of(data.dtype).part

    def length(self, given: Any, default: Any) -> int:
        if given is None and not isinstance(default, int):
            raise ExpressionValueError(
                f"{self.name}: the length is symbolic", "give a number for it"
            )
        return Operands(self.name).count("the length", default if given is None else given)

    def read(self, row: Any, position: Any, needed: int, *part: Any) -> Any:
        """An element, or a part of a complex one. There are `needed`, and zeros make them up."""
        index = unravel_index(row, self.batch)
        index.insert(self.axis, position)
        source = self.data.pairs if part and isinstance(self.data, ComplexTensor) else self.data
        value = source(*index, *part)
        if isinstance(self.extent, int) and needed <= self.extent:
            return value
        return te.if_then_else(position < self.extent, value, operators.zero(value.dtype))

    def result(
        self, extent: int, value: Callable[..., Expr], length: int, inverse: bool, *last: int
    ) -> Tensor:
        """The scaled tensor of `value(row, position, ...)`, with the axis back in its place."""
        is_divided = self.norm == ("backward" if inverse else "forward")
        scale = length**-0.5 if self.norm == "ortho" else 1 / length if is_divided else 1

        def element(i: list[Var]) -> Expr:
            position, rank = i.pop(self.axis), len(self.batch)
            plain = value(ravel_index(i[:rank], self.batch), position, *i[rank:])
            return plain if scale == 1 else plain * scale

        shape = [*self.batch[: self.axis], extent, *self.batch[self.axis :], *last]
        return stage(shape, element, f"T_{self.name}")


def _as_complex(name: str, data: Tensor) -> Tensor:
    Operands(name, data=data).shape("data")
    converted: Tensor = data if data.dtype.is_complex else data.astype(complex_of(data.dtype))
    return converted


def _directed(signal: Signal, count: Any, length: int, dtype: DType, inverse: bool) -> Signal:
    """With its parts exchanged before and after, the forward transform is the inverse."""
    if not inverse:
        return transform_rows(signal, count, length, dtype)
    result = transform_rows(lambda row, part, j: signal(row, 1 - part, j), count, length, dtype)
    return lambda row, part, k: result(row, 1 - part, k)


def _complex(name: str, data: Tensor, n: Any, axis: int, norm: Any, inverse: bool) -> Tensor:
    rows = _Rows(name, _as_complex(name, data), axis, norm)
    length = rows.length(n, rows.extent)
    spectrum = _directed(
        lambda row, part, j: rows.read(row, j, length, part),
        rows.count,
        length,
        rows.dtype,
        inverse,
    )
    pairs = rows.result(length, lambda row, k, part: spectrum(row, part, k), length, inverse, 2)
    return ComplexTensor(pairs)


@roles(attributes="axis")
def fft(data: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The discrete Fourier transform along one axis."""
    return _complex("fft", data, n, axis, norm, False)


@roles(attributes="axis")
def ifft(data: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `fft`."""
    return _complex("ifft", data, n, axis, norm, True)


@roles(attributes="axis")
def rfft(data: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The first n // 2 + 1 frequencies of real data. The others are their conjugates."""
    rows = _Rows("rfft", data, axis, norm)
    if data.dtype.is_complex:
        raise ExpressionValueError(f"rfft needs real data, not {data.dtype}", "use fft")
    length = rows.length(n, rows.extent)

    def sample(row: Any, position: Any) -> Expr:
        return operators.cast(rows.read(row, position, length), rows.dtype)

    count = length // 2 + 1
    spectrum = transform_real_rows(sample, rows.count, length, count, rows.dtype)
    return ComplexTensor(rows.result(count, lambda r, k, p: spectrum(r, p, k), length, False, 2))


@roles(attributes="axis")
def irfft(data: Tensor, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
    """The inverse of `rfft`: `n` real values, by default an even number of them."""
    rows = _Rows("irfft", _as_complex("irfft", data), axis, norm)
    length = rows.length(n, 2 * (rows.extent - 1))
    half, dtype = length // 2, rows.dtype

    def frequency(row: Any, k: Any) -> ComplexValue:
        z = rows.read(row, k, half + 1)
        return ComplexValue(z.real, operators.select((k == 0) | (2 * k == length), 0, z.imag))

    if length % 2:

        def mirrored(row: Any, part: Any, k: Any) -> Expr:
            z = frequency(row, te.min(k, length - k))
            return operators.select(part > 0, operators.select(k > half, -z.imag, z.imag), z.real)

        whole = _directed(mirrored, rows.count, length, dtype, True)
        return rows.result(length, lambda row, j: whole(row, 0, j), length, True)
    turn = rotations(1, half, length, dtype)

    def folded(row: Any, k: Any) -> Any:
        """The spectrum of the even samples plus i times the odd ones."""
        own, other = frequency(row, k), frequency(row, half - k).conj()
        return own + other + (own - other) * ComplexValue(turn(0, k).imag, turn(0, k).real)

    spectrum = te.compute([rows.count, half], folded, "dft_folded")

    def signal(row: Any, part: Any, k: Any) -> Expr:
        return operators.select(part > 0, spectrum[row, k].imag, spectrum[row, k].real)

    packed = _directed(signal, rows.count, half, dtype, True)
    return rows.result(length, lambda row, j: packed(row, j % 2, j // 2), length, True)


def _plan(name: str, data: Tensor, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length and the axis of each transform. By default `s` speaks of the last axes."""
    operands = Operands(name, data=data)
    rank = len(operands.shape("data"))
    lengths = None if s is None else listed(s)
    chosen = operands.axes(
        "axes", range(-len(lengths), 0) if lengths and axes is None else axes, rank
    )
    if not chosen or len(chosen if lengths is None else lengths) != len(chosen):
        raise ExpressionValueError(f"{name} needs one or more axes, and a length in s for each")
    return list(zip(lengths or [None] * len(chosen), chosen, strict=True))


def _along(transform: Any, data: Tensor, plan: Sequence[tuple[Any, int]], norm: Any) -> Tensor:
    for length, axis in reversed(plan):
        data = transform(data, length, axis, norm)
    return data


@roles(attributes="axes")
def fftn(data: Tensor, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`fft` along several axes; by default, all."""
    return _along(fft, data, _plan("fftn", data, s, axes), norm)


@roles(attributes="axes")
def ifftn(data: Tensor, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `fftn`."""
    return _along(ifft, data, _plan("ifftn", data, s, axes), norm)


@roles(attributes="axes")
def rfftn(data: Tensor, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    *others, last = _plan("rfftn", data, s, axes)
    return _along(fft, rfft(data, *last, norm), others, norm)


@roles(attributes="axes")
def irfftn(data: Tensor, s: Any = None, axes: Any = None, norm: str | None = None) -> Tensor:
    """The inverse of `rfftn`."""
    *others, last = _plan("irfftn", data, s, axes)
    return irfft(_along(ifft, data, others, norm), *last, norm)
