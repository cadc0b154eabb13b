"""Products of values of a few bits, which are packed into words and multiplied by counting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import te
from ...ir.dtype import FLOAT32, INT32, UINT32, DType, as_dtype
from ...ir.expr import Expr, Var
from ...ir.operators import cast
from ...ir.tensor import Tensor
from ..dimensions import Layout, Named, read_layout, replaced
from ..interpolation import added
from ..operands import Operands
from ..roles import roles
from ..stages import narrowed, stage
from .sliding_sum import Names, default_kernel_layout, read_geometry, sliding_sum


def _pack(
    operands: Operands,
    argument: str,
    axis: int,
    word: DType,
    bit: Callable[[Expr], Expr],
    name: str,
) -> Tensor:
    """`bit` of each element, packed along `axis` with the first in the highest place."""
    data, shape = operands.tensors[argument], operands.shape(argument)
    role = f"axis {axis} of {argument}"
    words = operands.quotient(role, shape[axis], "the width of a word", word.bits)
    k = te.reduce_axis((0, word.bits), "k")

    def element(indices: list[Var]) -> Any:
        value = bit(data(replaced(indices, {axis: indices[axis] * word.bits + k})))
        return te.sum(value.astype(word) << cast(word.bits - 1 - k, word), axis=k)

    return stage(replaced(shape, {axis: words}), element, name, "bitpack")


@roles(attributes="axis")
def binarize_pack(data: Tensor, axis: int | None = None, name: str = "PackedInput") -> Tensor:
    """Whether each element is at least 0, as bits of uint32 words, the first bit highest.

    The words run along `axis`, by default the last, whose extent must be a multiple of 32.
    """
    operands = Operands("binarize_pack", data=data)
    at = operands.axis("axis", -1 if axis is None else axis, len(operands.shape("data")))
    return _pack(operands, "data", at, UINT32, lambda value: value >= cast(0, value.dtype), name)


@roles()
def binary_dense(data: Tensor, weight: Tensor) -> Tensor:
    """`dense` in float32 for two matrices of 1 and -1, which `binarize_pack` has packed."""
    operands = Operands("binary_dense", data=data, weight=weight)
    rows, words = operands.shape("data", 2)
    columns, _ = operands.expect("weight", [None, words])
    if data.dtype is not UINT32 or weight.dtype is not UINT32:
        raise operands.refuse(
            f"data and weight must be uint32, not {data.dtype} and {weight.dtype}"
        )
    k = te.reduce_axis((0, words), "k")
    unlike = stage(
        [rows, columns],
        lambda i: te.sum(te.popcount(data(i[0], k) ^ weight(i[1], k)), axis=k),
        "binary_dense_count",
        "binary_dense",
    )
    total = cast(32 * words, FLOAT32)
    return stage(unlike.shape, lambda i: total - 2 * unlike(i).astype(FLOAT32), "binary_dense")


def _planes(operands: Operands, argument: str, axis: int, bits: Any, word: Any) -> list[Tensor]:
    """A packed tensor for each of the lowest bits of an argument."""
    operands.choice("pack_dtype", str(word), ("uint8", "uint16", "uint32", "uint64"))
    operands.integers(argument)
    dtype, count = operands.tensors[argument].dtype, operands.count(f"the bits of {argument}", bits)
    if count > dtype.bits:
        raise operands.refuse(f"{argument} is {dtype}, which does not have {count} bits")
    return [
        _pack(
            operands,
            argument,
            axis,
            as_dtype(word),
            lambda value: (value >> cast(n, dtype)) & cast(1, dtype),
            f"{argument}_bit{n}",
        )
        for n in range(count)
    ]


def _weight_planes(
    operands: Operands, argument: str, rank: int, axes: tuple[int, int], bits: Any, word: Any
) -> list[Tensor]:
    """`axes` are the one to pack, and the one for the bits if the weight is packed already."""
    weight, shape, (packed, at) = operands.tensors[argument], operands.shape(argument), axes
    if len(shape) != rank + 1:
        operands.shape(argument, rank)
        return _planes(operands, argument, packed, bits, word)
    if weight.dtype is not as_dtype(word):
        raise operands.refuse(f"a packed {argument} must be {word}, not {weight.dtype}")
    return [
        stage([*shape[:at], *shape[at + 1 :]], lambda i: weight(*i[:at], n, *i[at:]), f"bit{n}")
        for n in range(operands.count(f"the bits of {argument}", shape[at]))
    ]


def _word_product(data: Sequence[Expr], weights: Sequence[Expr], unipolar: bool) -> Expr:
    """The dot product of the values in some words, given as a word for each bit."""

    def ones(word: Expr) -> Expr:
        return te.popcount(word).astype(INT32)

    return added(
        (2 * ones(x & y) - ones(x) if unipolar else ones(x & y)) << (m + n)
        for m, x in enumerate(data)
        for n, y in enumerate(weights)
    )


@roles()
def bitserial_dense(
    data: Tensor,
    weight: Tensor,
    data_bits: int,
    weight_bits: int,
    pack_dtype: str = "uint32",
    out_dtype: str = "int16",
    unipolar: bool = True,
) -> Tensor:
    """`dense` of the lowest `data_bits` and `weight_bits` bits of two integer matrices.

    With `unipolar`, a clear bit of a weight counts as -1 and not as 0. The inner extent must be a
    multiple of the width of `pack_dtype`. The weight may be packed, as (outputs, bits, words).
    """
    operands = Operands("bitserial_dense", data=data, weight=weight)
    rows, _ = operands.shape("data", 2)
    left = _planes(operands, "data", 1, data_bits, pack_dtype)
    right = _weight_planes(operands, "weight", 2, (1, 1), weight_bits, pack_dtype)
    packed = Operands(operands.name, data=left[0], weight=right[0])
    (_, words), (columns, others) = packed.shape("data"), packed.shape("weight")
    k = te.reduce_axis((0, operands.agree("the words in a row", words, others)), "k")

    def element(indices: list[Var]) -> Any:
        i, j = indices
        return te.sum(_word_product([x(i, k) for x in left], [y(j, k) for y in right], unipolar), k)

    return narrowed(stage([rows, columns], element, operands.name, operands.name), out_dtype)


def _bitserial_conv2d(
    operands: Operands,
    layout: Layout,
    sliding: tuple[Any, Any],
    bits: tuple[int, int],
    word: str,
    unipolar: bool,
) -> Tensor:
    operands.shape("data", 4)
    text = default_kernel_layout(layout)
    left = _planes(operands, "data", layout.letters.index("C"), bits[0], word)
    axes = text.index("I"), 4 if text == "OIHW" else 3
    right = _weight_planes(operands, "kernel", 4, axes, bits[1], word)
    packed = Operands(operands.name, data=left[0], kernel=right[0])
    order, kernel = read_layout(packed, "kernel", text, "OIHW")
    given = layout.extents(packed.shape("data"))
    geometry = read_geometry(operands, layout, given, kernel, 1, *sliding, 1)
    left = [geometry.padded(plane) for plane in left]

    def term(at: Named, tap: Named) -> Expr:
        source, place = geometry.source(at, tap), order.indices(tap)
        return _word_product([x(source) for x in left], [y(place) for y in right], unipolar)

    return sliding_sum(geometry, term, Names("Conv2dOutput", operands.name))


@roles(attributes="stride padding")
def bitserial_conv2d_nchw(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    activation_bits: int,
    weight_bits: int,
    pack_dtype: str = "uint32",
    out_dtype: str = "int16",
    unipolar: bool = True,
) -> Tensor:
    """`conv2d_nchw` of a few low bits, which count as in `bitserial_dense`.

    The kernel is OIHW, or packed as (outputs, words, height, width, bits).
    """
    operands = Operands("bitserial_conv2d_nchw", data=data, kernel=kernel)
    options = (stride, padding), (activation_bits, weight_bits), pack_dtype, unipolar
    return narrowed(_bitserial_conv2d(operands, Layout("NCHW"), *options), out_dtype)


@roles(attributes="stride padding")
def bitserial_conv2d_nhwc(
    data: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    activation_bits: int,
    weight_bits: int,
    pack_dtype: str = "uint32",
    out_dtype: str = "int16",
    unipolar: bool = True,
) -> Tensor:
    """`conv2d_nhwc` of a few low bits, which count as in `bitserial_dense`.

    The kernel is HWIO, or packed as (height, width, words, bits, outputs).
    """
    operands = Operands("bitserial_conv2d_nhwc", data=data, kernel=kernel)
    options = (stride, padding), (activation_bits, weight_bits), pack_dtype, unipolar
    return narrowed(_bitserial_conv2d(operands, Layout("NHWC"), *options), out_dtype)
