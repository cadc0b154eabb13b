"""Features of sound, for speech models."""

from __future__ import annotations

import math
from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import FLOAT64
from ..ir.expr import Expr, Var
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .operands import Operands
from .roles import roles
from .signal import transform_real_rows
from .stages import accumulator, narrowed, stage
from .utils import prod, ravel_index, unravel_index

__all__ = ["mfcc", "spectrogram"]

_LEAST_ENERGY = 1e-12  # keeps the logarithm of a silent band finite


@roles(attributes="stride")
def spectrogram(data: Tensor, window_size: int, stride: int, squared: bool = False) -> Tensor:
    """The magnitudes, or their squares, of the spectra of frames `stride` apart.

    The samples are the last dimension, and the result is (..., frames, frequencies). A frame is
    weighted by a periodic Hann window and padded to a power of two.
    """
    operands = Operands("spectrogram", data=data)
    shape = operands.floats("data")
    width, hop = operands.count("window_size", window_size, 2), operands.count("stride", stride)
    if not shape:
        raise operands.refuse("data needs a dimension of samples")
    frames = (shape[-1] - width) // hop + 1
    batch = [*shape[:-1], max(frames, 0) if isinstance(frames, int) else te.max(frames, 0)]
    size, dtype = 1 << (width - 1).bit_length(), accumulator(data.dtype)
    window = stage(
        [width],
        lambda i: (0.5 - 0.5 * te.cos(i[0].astype(FLOAT64) * (2 * math.pi / width))).astype(dtype),
        "hann_window",
    )

    def sample(row: Any, position: Any) -> Expr:
        *outer, frame = unravel_index(row, batch)
        value = data(*outer, frame * hop + position).astype(dtype) * window(position)
        return te.if_then_else(position < width, value, operators.zero(dtype))

    spectrum = transform_real_rows(sample, prod(batch), size, size // 2 + 1, dtype)

    def element(i: list[Var]) -> Expr:
        real, imag = (spectrum(ravel_index(i[:-1], batch), part, i[-1]) for part in (0, 1))
        power = real * real + imag * imag
        return (power if squared else te.sqrt(power)).astype(data.dtype)

    return stage([*batch, size // 2 + 1], element, "T_spectrogram")


@roles()
def mfcc(
    power: Tensor,
    sample_rate: Any,
    lowest: float = 20.0,
    highest: float = 4000.0,
    bands: int = 40,
    coefficients: int = 13,
) -> Tensor:
    """The mel-frequency cepstral coefficients of a squared `spectrogram`.

    Triangular filters, evenly spaced in mels from the `lowest` frequency to the `highest`, sum the
    magnitudes into `bands`. The result is the start of the cosine transform of their logarithms.
    """
    operands = Operands("mfcc", power=power, sample_rate=sample_rate)
    shape, rate = operands.floats("power"), operands.scalar("sample_rate", FLOAT64)
    bands, count = operands.count("bands", bands), operands.count("coefficients", coefficients)
    low, high = operands.constants("lowest and highest", (lowest, highest), 2)
    has_two = bool(shape) and exact(shape[-1]) >= 2
    operands.require(has_two, "the last dimension must hold two or more frequencies")
    if not 0 <= low < high or count > bands:
        raise operands.refuse("it needs 0 <= lowest < highest, and no more coefficients than bands")
    *batch, bins = shape
    dtype, step = accumulator(power.dtype), 0.5 * rate / operators.cast(bins - 1, FLOAT64)

    def place(i: list[Var]) -> Expr:
        """Where a frequency lies, if band n peaks at n + 1. Those out of range count for none."""
        index = i[0].astype(FLOAT64)
        mels = te.log((index * step + 700) / (low + 700)) / math.log((high + 700) / (low + 700))
        inside = (index >= te.floor(low / step + 1.5)) & (index <= high / step)
        return operators.select(inside, mels * (bands + 1), 0)

    places = stage([bins], place, "mel_places")
    filters = stage(
        [bins, bands],
        lambda i: te.max(1 - te.abs(places(i[0]) - (i[1] + 1)), 0).astype(dtype),
        "mel_filters",
    )
    magnitudes = stage(shape, lambda i: te.sqrt(power(i).astype(dtype)), "magnitudes")
    energies = _times_matrix(magnitudes, filters, "mel_energies")
    logarithms = stage(
        [*batch, bands], lambda i: te.log(te.max(energies(i), _LEAST_ENERGY)), "logs"
    )

    def cosine(i: list[Var]) -> Expr:
        angle = (i[0].astype(FLOAT64) + 0.5) * i[1] * (math.pi / bands)
        return (te.cos(angle) * math.sqrt(2 / bands)).astype(dtype)

    cosines = stage([bands, count], cosine, "dct_matrix")
    return narrowed(_times_matrix(logarithms, cosines, "T_mfcc"), power.dtype)


def _times_matrix(rows: Tensor, matrix: Tensor, name: str) -> Tensor:
    k = te.reduce_axis((0, matrix.shape[0]), "k")
    shape = [*rows.shape[:-1], matrix.shape[1]]
    return stage(shape, lambda i: te.sum(rows(*i[:-1], k) * matrix[k, i[-1]], axis=k), name)
