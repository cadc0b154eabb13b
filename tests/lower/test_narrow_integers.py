"""Integer arithmetic in the fewest bits, against NumPy in the bits that were written."""

import operator
import random

import numpy as np
import pytest

import tilewright as tw
from support.backend_kernels import AVX2
from support.vector_kernels import ICE_LAKE, across, assert_gives, final_function, random_array
from tilewright import te, tir

_CONSTANTS = [0, 1, 2, 3, 9, 127, 128, 255, 256, 257, 32767, 32768, 65535, -1, -128, -129, -32768]
_BINARY = [
    (operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (operator.and_,) * 2,
    (operator.or_,) * 2, (operator.xor,) * 2, (te.min, np.minimum), (te.max, np.maximum),
    (lambda x, y: te.abs(x - y), lambda x, y: abs(x - y)),
    (lambda x, y: te.min(x + y, 255), lambda x, y: np.minimum(x + y, 255)),
    (lambda x, y: te.max(x - y, 0), lambda x, y: np.maximum(x - y, 0)),
    (lambda x, y: tir.Select(x < y, x, -y), lambda x, y: np.where(x < y, x, -y)),
]  # fmt: skip


def formula(choices, leaves, depth):
    """An int32 expression, and its values."""
    if depth == 0:
        return choices.choice(leaves)
    left, kind = formula(choices, leaves, depth - 1), choices.random()
    if kind < 0.1:
        dtype = choices.choice(["uint8", "int8", "uint16", "int16", "uint32"])
        return tuple(each.astype(dtype).astype("int32") for each in left)
    if kind < 0.3:
        apply = choices.choice([operator.floordiv, operator.mod, operator.lshift, operator.rshift])
        number = choices.choice([1, 2, 3, 7, 8, 9, 16, 17])
        return tuple(apply(each, number) for each in left)
    number = choices.choice(_CONSTANTS)
    right = (number, np.int32(number))
    if kind > 0.55:
        right = formula(choices, leaves, choices.randrange(depth))
    return tuple(f(x, y) for f, x, y in zip(choices.choice(_BINARY), left, right, strict=True))


def check_formulas(seed):
    choices = random.Random(seed)
    inputs = [te.placeholder((256,), x) for x in ("uint8", "uint8", "uint8", "int8", "uint16")]
    arrays = [random_array(each, seed + place) for place, each in enumerate(inputs)]
    rows = []

    def element(row, i):
        leaves = [
            (x[i].astype("int32"), y.astype("int32")) for x, y in zip(inputs, arrays, strict=True)
        ]
        rows.extend(formula(choices, leaves, choices.randint(1, 4)) for _ in range(24))
        result = rows[0][0]
        for place, (value, _) in enumerate(rows):
            result = tir.Select(row == place, value, result)
        return result

    result = te.compute((24, 256), element)
    schedule = across(result, 1, 16)
    schedule[result].reorder(*(schedule[result].leaf_iter_vars[at] for at in (1, 0, 2)))
    schedule[result].unroll(result.op.axis[0])
    assert_gives(np.array([x for _, x in rows]), schedule, [*inputs, result], arrays, "llvm")


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas(seed):
    check_formulas(seed)


@pytest.mark.parametrize(("taps", "dtype"), [(257, "uint16"), (258, "int32")])
def test_a_sum_is_kept_in_the_bits_that_it_needs(taps, dtype):
    a, k = te.placeholder((taps + 31,), "uint8"), te.reduce_axis((0, taps))
    b = te.compute((32,), lambda i: te.sum(a[i + k].astype("int32"), k))
    schedule = te.create_schedule(b.op)
    outer, inner = schedule[b].split(b.op.axis[0], 16)
    schedule[b].reorder(outer, k, inner)
    schedule[b].vectorize(inner)
    schedule.cache_write(b, "local", at=outer)
    assert f"allocate({dtype}[16]" in str(final_function(schedule, [a, b], AVX2))
    wanted = np.full(32, 255 * taps, "int32")
    assert_gives(wanted, schedule, [a, b], [np.full(taps + 31, 255, "uint8")], AVX2)


def test_a_stage_is_stored_in_the_bits_that_it_needs():
    a = te.placeholder((34,), "uint8")
    slope = te.compute((33,), lambda i: a[i + 1].astype("int32") - a[i])
    b = te.compute(
        (32,), lambda i: te.min(te.abs(slope[i] + 3 * slope[i + 1]), 255).astype("uint8")
    )
    schedule, data = across(b, 0, 32), random_array(a)
    text = str(final_function(schedule, [a, b], AVX2))
    assert "allocate(int16[33]" in text and "int32x" not in text, text
    steps = np.diff(data.astype("int32"))
    wanted = np.minimum(abs(steps[:-1] + 3 * steps[1:]), 255).astype("uint8")
    assert_gives(wanted, schedule, [a, b], [data], AVX2)


def test_a_clamped_sum_is_one_instruction():
    a, b = te.placeholder((64,), "uint8"), te.placeholder((64,), "uint8")
    c = te.compute((64,), lambda i: te.min(a[i].astype("int32") + b[i], 255).astype("uint8"))
    assert "vpaddusb" in tw.build(across(c, 0, 64), [a, b, c], AVX2).get_source("asm")


@pytest.mark.parametrize("target", [ICE_LAKE, AVX2])
@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("int16", 40000), ("int8", 100)])
def test_floats_round_and_saturate_into_narrow_integers(dtype, top, target):
    a = te.placeholder((19,))
    b = te.compute((19,), lambda i: te.max(te.min(te.round(a[i]), top), -1e5).astype(dtype))
    data = [np.nan, np.inf, -np.inf, 0.5, 1.5, 2.5, -0.5, -1.5, 254.5, 255.5, 3e9, -3e9, 127.5]
    data = np.array([*data, -128.5, 32767.5, -32768.6, 100.5, 99.49, -0.0], "float32")
    limits = np.iinfo(dtype)
    wanted = np.nan_to_num(np.clip(np.rint(data), limits.min, min(top, limits.max))).astype(dtype)
    assert_gives(wanted, across(b, 0, 16), [a, b], [data], target)
