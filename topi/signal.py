"""Fourier transforms, in O(n log n) for any constant length.

Inside, a complex tensor has a dimension of 2 for its real and imaginary parts. Small factors of the
length are butterflies, and larger ones real matrix products with rotations between them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import te
from ..ir import operators
from ..ir.complex_value import ComplexValue
from ..ir.dtype import INT64, DType
from ..ir.expr import Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .butterflies import Signal, by_butterflies, rotations, small_radices, unit_root
from .operands import Operands, listed
from .roles import roles
from .stages import accumulator, stage
from .utils import get_const_tuple, prod, ravel_index, unravel_index

_PREFERRED_RADIX = 16
# A matrix product beyond this size costs more than the three transforms of a convolution.
_LARGEST_RADIX = 128


def _radices(length: Any) -> list[Any]:
    """Factors of about equal size, the greatest last."""
    if not isinstance(length, int) or length < 2:
        return [length]
    primes, divisor = [], 2
    while divisor * divisor <= length:
        if length % divisor:
            divisor += 1
        else:
            primes.append(divisor)
            length //= divisor
    primes.append(length)
    for count in range(1, len(primes) + 1):
        radices = [1] * count
        for prime in reversed(primes):
            radices[radices.index(min(radices))] *= prime
        if all(radix <= _PREFERRED_RADIX or radix in primes for radix in radices):
            break
    return sorted(radices)


def _times(part: Any, first: Callable[[Any], Expr], second: Callable[[Any], Expr]) -> Expr:
    """A part of the product of two complex numbers."""
    other = first(1 - part) * second(1)
    return first(part) * second(0) + operators.select(part > 0, other, -other)


def _step(values: Tensor, radix: Any) -> Tensor:
    """The transforms along the radix, from (rows, 2, radix, rest) to (rows, radix, 2, rest)."""
    rows, _, _, rest = values.shape
    dtype = values.dtype
    matrix = stage(
        [2, radix, radix, 2],
        lambda i: unit_root(i[3] - i[0], i[1].astype(INT64) * i[2], radix, dtype),
        "dft_matrix",
    )
    part, q = te.reduce_axis((0, 2), "part"), te.reduce_axis((0, radix), "q")
    return stage(
        [rows, radix, 2, rest],
        lambda i: te.sum(matrix[part, q, i[1], i[2]] * values[i[0], part, q, i[3]], axis=[part, q]),
        "dft_step",
    )


def transform_rows(signal: Signal, rows: Any, length: Any, dtype: DType) -> Signal:
    """The forward transform of each row."""
    if isinstance(length, int) and (small := small_radices(length)):
        return by_butterflies(signal, rows, small, dtype)
    radices = _radices(length)
    if isinstance(length, int) and radices[-1] > _LARGEST_RADIX:
        return _by_convolution(signal, rows, length, dtype)
    rest = length
    for position, radix in enumerate(radices):
        order, rest = rest, prod(radices[position + 1 :])
        values = stage(
            [rows, 2, radix, rest], lambda i: signal(i[0], i[1], i[2] * rest + i[3]), "dft_input"
        )
        mixed = _step(values, radix)
        if position == len(radices) - 1:
            break
        turns = stage(
            [radix, 2, rest], lambda i: unit_root(i[1], i[0] * i[2], order, dtype), "dft_turns"
        )

        def signal(row: Any, part: Any, r: Any, mixed: Any = mixed, turns: Any = turns) -> Expr:
            outer, j = row // turns.shape[0], row % turns.shape[0]
            return _times(part, lambda x: mixed[outer, j, x, r], lambda x: turns[j, x, r])

        rows = rows * radix

    def spectrum(row: Any, part: Any, frequency: Any) -> Expr:
        *digits, last = unravel_index(frequency, radices[::-1])[::-1]
        return mixed(ravel_index([row, *digits], [None, *radices[:-1]]), last, part, 0)

    return spectrum


def _by_convolution(signal: Signal, rows: Any, length: int, dtype: DType) -> Signal:
    """Bluestein's way: as 2 j k = j^2 + k^2 - (k - j)^2, a transform is a convolution."""
    size = 1 << (2 * length - 2).bit_length()
    zero = operators.zero(dtype)
    chirp = stage(
        [2, length],
        lambda i: unit_root(i[0], i[1].astype(INT64) * i[1], 2 * length, dtype),
        "dft_chirp",
    )

    def weighted(row: Any, part: Any, j: Any) -> Expr:
        value = _times(part, lambda x: signal(row, x, j), lambda x: chirp[x, j])
        return te.if_then_else(j < length, value, zero)

    def kernel(_: Any, part: Any, j: Any) -> Expr:
        distance = te.min(j, size - j)
        value = chirp[part, distance] * operators.cast(1 - 2 * part, dtype) / size
        return te.if_then_else(distance < length, value, zero)

    first, second = (
        transform_rows(weighted, rows, size, dtype),
        transform_rows(kernel, 1, size, dtype),
    )
    response = stage([2, size], lambda i: second(0, *i), "dft_response")

    def product(row: Any, part: Any, k: Any) -> Expr:
        return _times(1 - part, lambda x: first(row, x, k), lambda x: response[x, k])

    # With its parts exchanged before and after, the forward transform is the inverse.
    result = transform_rows(product, rows, size, dtype)
    return lambda row, part, k: _times(part, lambda x: result(row, 1 - x, k), lambda x: chirp[x, k])


def transform_real_rows(
    sample: Callable[[Any, Any], Expr], rows: Any, length: int, count: int, dtype: DType
) -> Signal:
    """The first `count` frequencies of real rows, from a transform of half the length if even."""
    if length % 2:
        zero = operators.zero(dtype)
        return transform_rows(
            lambda row, part, j: operators.select(part > 0, zero, sample(row, j)),
            rows,
            length,
            dtype,
        )
    half = length // 2
    packed = transform_rows(lambda row, part, j: sample(row, 2 * j + part), rows, half, dtype)
    turn = rotations(1, count, length, dtype)

    def periodic(i: list[Var]) -> Expr:
        """A remainder would scatter a vector, so only the upper frequencies take one."""
        if count > half + 1:
            return packed(i[0], i[1], i[2] % half)
        return te.if_then_else(i[2] < half, packed(*i), packed(i[0], i[1], 0))

    last = length if count > half + 1 else half
    halves = stage([rows, 2, last + 1], periodic, "dft_halves")

    def spectrum(row: Any, part: Any, k: Any) -> Expr:
        (a, b), (c, d) = ([halves[row, n, x] for n in (0, 1)] for x in (k, last - k))
        odd = ComplexValue(b + d, c - a) * turn(0, k)
        return operators.select(part > 0, b - d + odd.imag, a + c + odd.real) * 0.5

    return spectrum


@roles()
def dft(re_data: Tensor, im_data: Tensor, inverse: Any) -> list[Tensor]:
    """The real and imaginary parts of the discrete Fourier transform along the last dimension.

    The `inverse` divides by the length. A symbolic length takes quadratic time and memory.
    """
    operands = Operands("dft", re_data=re_data, im_data=im_data)
    shape = operands.floats("re_data")
    operands.same_shape("im_data", operands.floats("im_data"), shape)
    if not shape:
        raise operands.refuse("re_data needs a dimension to transform")
    *batch, length = shape
    dtype = accumulator(operators.common_dtype(re_data.dtype, im_data.dtype))
    # With its parts exchanged before and after, the forward transform is the inverse.
    parts = [im_data, re_data] if inverse else [re_data, im_data]

    def signal(row: Any, part: Any, position: Any) -> Expr:
        real, imaginary = (x(*unravel_index(row, batch), position).astype(dtype) for x in parts)
        return operators.select(part > 0, imaginary, real)

    spectrum = transform_rows(signal, prod(batch), length, dtype)

    def result(part: int) -> Tensor:
        def element(i: list[Var]) -> Expr:
            value = spectrum(ravel_index(i[:-1], batch), operators.as_expr(part), i[-1])
            return (value / length if inverse else value).astype(parts[part].dtype)

        return stage(shape, element, "T_dft")

    return [result(1), result(0)] if inverse else [result(0), result(1)]


@roles(attributes="output_shape")
def stft(
    data: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: Tensor | None,
    normalized: Any,
    onesided: Any,
    output_shape: Sequence[Any] | None,
) -> Tensor:
    """The Fourier transforms of frames of `n_fft` samples, `hop_length` apart, of each signal.

    The `window`, of `win_length` weights, stands in the middle of a frame; None weighs all alike.
    The result is (..., frequencies, frames, 2), with the real part first; `output_shape` is that
    shape or None. `onesided` keeps n_fft // 2 + 1 frequencies, and `normalized` divides by the
    square root of `n_fft`.
    """
    operands = Operands("stft", data=data, window=window)
    shape = operands.floats("data")
    given = {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    size, hop, width = (operands.count(*each) for each in given.items())
    operands.require(
        bool(shape) and width <= size and exact(shape[-1]) >= size,
        f"win_length {width} must fit in n_fft {size}, and that in data of shape {shape}",
    )
    if window is not None:
        operands.same_shape("window", operands.floats("window"), [width])
    *batch, length = shape
    frames, margin, dtype = (length - size) // hop + 1, (size - width) // 2, accumulator(data.dtype)
    result = [*batch, size // 2 + 1 if onesided else size, frames, 2]
    if output_shape is not None:
        wanted = get_const_tuple(listed(output_shape))
        operands.same_shape("the result", wanted, result)

    def weight(i: list[Var]) -> Expr:
        value = operators.cast(1 if window is None else window[i[0] - margin], dtype)
        value = value / math.sqrt(size) if normalized else value
        inside = te.all(i[0] >= margin, i[0] < margin + width)
        return te.if_then_else(inside, value, operators.zero(dtype))

    weights = stage([size], weight, "stft_window")

    def sample(row: Any, position: Any) -> Expr:
        *outer, frame = unravel_index(row, [*batch, frames])
        return data(*outer, frame * hop + position).astype(dtype) * weights(position)

    spectrum = transform_real_rows(sample, prod([*batch, frames]), size, result[-3], dtype)

    def element(i: list[Var]) -> Expr:
        *outer, frequency, frame, part = i
        row = ravel_index([*outer, frame], [*batch, frames])
        return spectrum(row, part, frequency).astype(data.dtype)

    return stage(result, element, "T_stft")
