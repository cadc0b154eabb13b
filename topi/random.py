"""Random numbers from Threefry-4x64 (Salmon and others, 2011), which hashes a counter.

A generator is ten uint64 words, as in TVM: a key of 4, the path of its splits in 2, a counter in 2,
and in 2 the bit of the path that the next split sets. For a seed, start from
`[0, 0, 0, seed, 0, 0, 0, 0, 2**63, 0]`. Each operator returns the generators to go on with; one
that is used twice gives the same numbers twice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from .. import te
from ..ir import operators
from ..ir.dtype import FLOAT32, FLOAT64, INT32, UINT64, as_dtype
from ..ir.errors import ExpressionError
from ..ir.expr import Expr, Var, constant
from ..ir.requirements import exact
from ..ir.tensor import Tensor
from .operands import Operands, listed
from .roles import roles
from .scan import Fold, running_fold
from .search import searchsorted
from .stages import picked, stage
from .transform import reshape
from .utils import get_const_tuple, prod

__all__ = ["multinomial", "normal", "threefry_generate", "threefry_split", "uniform"]

# The constants of the Threefish-256 cipher.
_ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))
_PARITY = 0x1BD11BDAA9FC1A22
_ROUNDS = 20


def _word(value: int) -> Expr:
    return constant(UINT64, value)


def _hashed(key: Sequence[Expr], block: Sequence[Expr]) -> list[Expr]:
    """As in TVM, the key is not added once more after the last round."""
    keys, words = [*key, reduce(lambda x, y: x ^ y, key, _word(_PARITY))], list(block)
    for number in range(_ROUNDS):
        if number % 4 == 0:
            words = [word + keys[(number // 4 + n) % 5] for n, word in enumerate(words)]
            words[3] += _word(number // 4)
        for first, distance in zip((0, 2), _ROTATIONS[number % 8], strict=True):
            other = words[first + 1]
            words[first] += other
            words[first + 1] = words[first] ^ (other << distance | other >> (64 - distance))
        words[1], words[3] = words[3], words[1]
    return words


def _state(name: str, gen: Tensor) -> list[Expr]:
    if Operands(name, gen=gen).shape("gen") != (10,) or gen.dtype is not UINT64:
        raise ExpressionError(f"{name}: gen must be uint64[10], not {gen.dtype}{gen.shape}")
    return [gen[position] for position in range(10)]


def _generator(name: str, words: Sequence[Expr]) -> Tensor:
    return stage([10], lambda i: picked(i[0], words), name)


def _either(condition: Expr, taken: Sequence[Expr], otherwise: Sequence[Expr]) -> list[Expr]:
    return [operators.select(condition, *pair) for pair in zip(taken, otherwise, strict=True)]


def _branches(words: Sequence[Expr]) -> list[list[Expr]]:
    """The generators with a 0 and a 1 added to the path, which if full is hashed into the key."""
    fresh = [*_hashed(words[:4], words[4:8]), *map(_word, (0, 0, 0, 0, 1 << 63, 0))]
    words = _either((words[8] | words[9]).equal(0), fresh, words)
    high, low = words[8:]
    rest = [*words[6:8], high >> 1, low >> 1 | high << 63]
    return [[*words[:6], *rest], [*words[:4], words[4] | high, words[5] | low, *rest]]


@roles()
def threefry_split(gen: Tensor) -> list[Tensor]:
    """Two independent generators in place of `gen`."""
    return [_generator("T_threefry_split", x) for x in _branches(_state("threefry_split", gen))]


def _generate(name: str, gen: Tensor, shape: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """The next generator, and a vector with a random word for each element of `shape`."""
    words, size = _state(name, gen), prod(shape)
    blocks = (size + 3) // 4
    restarted = _branches(words)[1]
    restarted[6:8] = _word(0), _word(0)
    has_room = words[7] < ~operators.cast(size, UINT64)
    start = _generator("threefry_start", _either(has_room, words, restarted))
    words = _state(name, start)

    def block(i: list[Var]) -> Any:
        # TVM numbers a last, partial block differently; following it keeps the streams alike.
        number, is_whole = i[0].astype(UINT64), i[0] < size // 4
        steps = [operators.select(is_whole, number, number * x) for x in map(_word, (0, 0, 0, 4))]
        return _hashed(words[:4], [x + y for x, y in zip(words[4:8], steps, strict=True)])

    hashes: Any = stage([blocks], block, "threefry_blocks")
    bits = stage(
        [size], lambda i: picked(i[0] % 4, [x[i[0] // 4] for x in hashes]), "threefry_bits"
    )
    counter = [_word(0), words[7] + operators.cast(4 * blocks, UINT64)]
    return _generator("T_threefry_state", [*words[:6], *counter, *words[8:]]), bits


@roles(attributes="out_shape")
def threefry_generate(gen: Tensor, out_shape: Any) -> list[Tensor]:
    """The next generator, and a tensor of `out_shape` of random uint64 words."""
    shape = get_const_tuple(listed(out_shape))
    following, bits = _generate("threefry_generate", gen, shape)
    return [following, reshape(bits, shape)]


def _fractions(name: str, gen: Tensor, shape: Sequence[Any], dtype: Any) -> tuple[Tensor, Tensor]:
    """Uniform in [0, 1): random bits fill the fraction of a float between 1 and 2."""
    floats = Operands(name, gen=gen).choice("out_dtype", as_dtype(dtype), (FLOAT32, FLOAT64))
    following, bits = _generate(name, gen, shape)
    unsigned, one = as_dtype(f"uint{floats.bits}"), constant(floats, 1)
    spare = constant(unsigned, 9 if floats is FLOAT32 else 12)

    def element(i: list[Var]) -> Expr:
        word = bits(i).astype(unsigned) >> spare | operators.reinterpret(one, unsigned)
        return operators.reinterpret(word, floats) - one

    return following, reshape(stage(bits.shape, element, "fractions"), shape)


@roles(attributes="out_shape")
def uniform(gen: Tensor, low: Any, high: Any, out_shape: Any, out_dtype: Any) -> list[Tensor]:
    """The next generator, and float32 or float64 samples spread evenly from `low` to `high`.

    The bounds are numbers or tensors of one element.
    """
    following, fractions = _fractions("uniform", gen, get_const_tuple(listed(out_shape)), out_dtype)
    operands = Operands("uniform", low=low, high=high)
    start, stop = operands.scalar("low", out_dtype), operands.scalar("high", out_dtype)
    samples = stage(fractions.shape, lambda i: fractions(i) * (stop - start) + start, "T_uniform")
    return [following, samples]


@roles(attributes="out_shape")
def normal(gen: Tensor, mean: Any, scale: Any, out_shape: Any, out_dtype: Any) -> list[Tensor]:
    """The next generator, and float32 or float64 samples of a normal distribution.

    `mean` and the standard deviation `scale` are numbers or tensors of one element.
    """
    shape = get_const_tuple(listed(out_shape))
    following, pairs = _fractions("normal", gen, (2, *shape), out_dtype)
    operands = Operands("normal", gen=gen, mean=mean, scale=scale)
    middle = operands.scalar("mean", out_dtype)
    deviation = operands.scalar("scale", out_dtype)

    def element(i: list[Var]) -> Expr:  # Box and Muller's transform
        radius = te.sqrt(-2.0 * te.log(1.0 - pairs(0, *i)))
        return radius * te.sin(2 * math.pi * pairs(1, *i)) * deviation + middle

    return [following, stage(shape, element, "T_normal")]


@roles()
def multinomial(gen: Tensor, probs: Tensor, num_samples: Any) -> list[Tensor]:
    """The next generator, and `num_samples` int32 classes for each row, drawn with replacement.

    The last dimension of `probs` holds weights, which need not sum to 1. Negative ones count as 0.
    """
    operands = Operands("multinomial", gen=gen, probs=probs)
    shape = operands.floats("probs")
    operands.require(bool(shape) and exact(shape[-1]) > 0, f"probs of shape {shape} has no classes")
    dtype = FLOAT64 if probs.dtype is FLOAT64 else FLOAT32
    weights = stage(shape, lambda i: te.max(probs(i).astype(FLOAT64), 0), "multinomial_weights")
    # In order, so that a class without weight has exactly the bound of the one before it.
    totals = running_fold(weights, Fold("cumsum", te.add, 0, is_associative=False), -1, None, None)
    # The last bound is exactly 1, which no fraction reaches.
    bounds = stage(
        shape, lambda i: (totals(i) / totals(*i[:-1], shape[-1] - 1)).astype(dtype), "class_bounds"
    )
    following, fractions = _fractions("multinomial", gen, (*shape[:-1], num_samples), dtype)
    return [following, searchsorted(bounds, fractions, True, INT32)]
