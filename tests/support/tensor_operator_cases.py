"""A use of each operator of `topi` itself, beside what NumPy, SciPy or plain Python make of it."""

import numpy as np
import scipy.sparse
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from support.fixed_point_cases import FIXED_POINT
from support.tensor_case import (
    FIRST,
    FLOATS,
    INTEGERS,
    NONE,
    NUMBERS,
    Case,
    assigned,
    cube,
    like_first,
    pair,
    same,
    vector,
)
from support.tensor_indexing_cases import INDEXING, ORDERING, PRODUCTS
from support.tensor_statistics_cases import STATISTICS
from tilewright import te, topi

MATH = "exp log log2 log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
MATH += " floor ceil trunc round isnan isinf isfinite"
OTHER_MATH = {
    "erf": scipy.special.erf,
    "fast_erf": scipy.special.erf,
    "fast_exp": np.exp,
    "fast_tanh": np.tanh,
    "sigmoid": scipy.special.expit,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ceil_log2": lambda x: np.ceil(np.log2(x.astype("float64"))),
}
BINARY = "add subtract multiply floor_divide maximum minimum equal not_equal less less_equal"
BINARY += " greater greater_equal logical_and logical_or logical_xor"
BITS = "left_shift right_shift bitwise_and bitwise_or bitwise_xor"


def rounded_product(x, multiplier, left, right):
    exact = x.astype(object) * multiplier * 2 ** np.asarray(left, object)
    return ((2 * exact // 2 ** (31 + np.asarray(right, object)) + 1) // 2).astype("int32")


ELEMENTWISE = [
    *(same(name, dtypes=FLOATS) for name in MATH.split()),
    *(Case(x, getattr(topi, x), like_first(f), dtypes=FLOATS) for x, f in OTHER_MATH.items()),
    *(same(name, dtypes=NUMBERS) for name in ("abs", "negative", "sign", "logical_not")),
    *(same(name, inputs=pair, dtypes=NUMBERS, symbolic=NONE) for name in BINARY.split()),
    *(same(name, inputs=pair, dtypes=INTEGERS, symbolic=NONE) for name in BITS.split()),
    *(same(name, inputs=pair, dtypes=FLOATS, symbolic=NONE) for name in ("divide", "power")),
    Case("mod", topi.mod, np.fmod, pair, NUMBERS, NONE),
    Case("floor_mod", topi.floor_mod, np.mod, pair, NUMBERS, NONE),
    same("bitwise_not", dtypes=INTEGERS),
    same("clip", 1, 2, dtypes=NUMBERS),
    Case("identity", topi.identity, np.copy),
    Case("cast", lambda x: topi.cast(x, "float64"), lambda x: x.astype("float64")),
    Case(
        "reinterpret",
        lambda x: topi.reinterpret(x, "int32"),
        lambda x: x.view("int32"),
        dtypes=("float32", "uint32"),
    ),
    Case(
        "ceil_log2 of integers",
        topi.ceil_log2,
        like_first(lambda x: np.ceil(np.log2(np.maximum(x, 1), dtype="float64"))),
        dtypes=INTEGERS,
    ),
    same("where", inputs=lambda g: [g.small(g.c), *pair(g)], symbolic=FIRST),
    Case(
        "elemwise_sum",
        lambda *xs: topi.elemwise_sum(xs),
        lambda x, y, z: x + y + z,
        lambda g: cube(g) + cube(g) + cube(g),
        NUMBERS,
    ),
    *(
        Case(
            f"fixed_point_multiply {shift}",
            lambda x, shift=shift: topi.fixed_point_multiply(x, 1_610_612_736, shift),
            lambda x, shift=shift: rounded_product(x, 1_610_612_736, max(shift, 0), max(-shift, 0)),
            dtypes=("int32", "int8"),
        )
        for shift in (-2, 3)
    ),
    Case(
        "fixed_point_multiply_per_axis",
        lambda *tensors: topi.fixed_point_multiply_per_axis(*tensors, True, True, [1]),
        lambda x, *others: rounded_product(x, *(each[:, None] for each in others)),
        lambda g: [g.x(g.a, g.b, g.c), g.index(2**31, g.b), g.index(4, g.b), g.index(4, g.b)],
        ("int32",),
    ),
]

REDUCTIONS = [
    *(
        Case(
            f"{name} {axis}",
            lambda x, name=name, axis=axis: getattr(topi, name)(x, axis),
            like_first(lambda x, name=name, axis=axis: getattr(np, name)(x, axis)),
            lambda g: [np.sign(*cube(g))],
            NUMBERS,
        )
        for name, axis in (("sum", (0, 2)), ("prod", 1))
    ),
    *(same(name, 1, inputs=cube) for name in ("all", "any")),
    *(same(name, -1, may_be_empty=False) for name in ("max", "min")),
    *(
        Case(
            f"{name} {axis}",
            lambda x, name=name, axis=axis: getattr(topi, name)(x, axis),
            lambda x, name=name, axis=axis: getattr(np, name)(x, axis).astype("int32"),
            may_be_empty=False,
        )
        for name, axis in (("argmax", 2), ("argmin", 0), ("argmax", None))
    ),
    Case(
        "collapse_sum",
        lambda x: topi.collapse_sum(x, (x.shape[1], 1)),
        like_first(lambda x: x.sum((0, 2))[:, None]),
        cube,
        NUMBERS,
    ),
    Case(
        "cumsum of all",
        topi.cumsum,
        like_first(lambda x: x.cumsum(dtype="int64")),
        lambda g: [g.small(g.a, g.b, g.c).astype("int8").astype(g.dtype)],
        ("int32", "float32", "int8"),
    ),
    Case(
        "cumsum 1", lambda x: topi.cumsum(x, 1), like_first(lambda x: x.cumsum(1)), dtypes=NUMBERS
    ),
    Case(
        "cumsum exclusive",
        lambda x: topi.cumsum(x, -1, "int64", True),
        lambda x: x.astype("int64").cumsum(-1) - x.astype("int64"),
        cube,
    ),
    Case(
        "cumprod",
        lambda x: topi.cumprod(x, 0),
        like_first(lambda x: x.cumprod(0)),
        cube,
        NUMBERS,
    ),
    Case(
        "cummax",
        lambda x: topi.cummax(x, -1),
        lambda x: np.maximum.accumulate(x, -1),
        cube,
        ("float32", "int32"),
    ),
    Case(
        "cummin",
        lambda x: topi.cummin(x, 0),
        np.minimum.accumulate,
        cube,
        ("float32", "uint8"),
    ),
    Case(
        "logcumsumexp",
        lambda x: topi.logcumsumexp(x, 1),
        like_first(lambda x: np.logaddexp.accumulate(x.astype("float64"), 1)),
        lambda g: [g.small(g.a, g.b, g.c) + 9],
        ("float32",),
    ),
    Case(
        "scanop",
        lambda x: topi.scanop(x, te.max, 0, "running_max", -1),
        lambda x: np.maximum.accumulate(x, -1),
        lambda g: [np.abs(g.x(g.a, g.b, g.c))],
        NUMBERS,
    ),
]


def blocked(x, size):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % size), (0, 0)])
    return padded.reshape(len(x), padded.shape[1] // size, size, x.shape[2]).swapaxes(2, 3)


def reversed_prefixes(x, lengths):
    rows = zip(x, np.maximum(lengths, 0), strict=True)
    return np.array([np.concatenate([r[:n][::-1], r[n:]]) for r, n in rows], x.dtype).reshape(
        x.shape
    )


def with_band(x, band, low, high, align):
    result = x.copy()
    for offset in range(low, high + 1):
        rows, columns = np.nonzero(np.eye(*x.shape[1:], offset))
        row = band[:, high - offset]
        is_right = align.split("_")[offset < 0] == "RIGHT"
        result[:, rows, columns] = row[:, -len(rows) :] if is_right else row[:, : len(rows)]
    return result


TRANSFORMS = [
    same("transpose", (2, 0, 1)),
    same("expand_dims", -2),
    same("flip", 1),
    same("flip", (0, 2)),
    same("repeat", 3, 2),
    same("repeat", 2, None),
    same("tile", (2, 1, 1, 3)),
    same("tile", (2,)),
    same("split", [1, 3, -1], 2),
    same("split", 3, 1, inputs=lambda g: [g.x(g.a, 3 * g.b)]),
    same("squeeze", inputs=lambda g: [g.x(2, 1, 3, 1)], symbolic=NONE),
    Case("reshape", lambda x: topi.reshape(x, [-1]), np.ravel),
    Case(
        "broadcast_to",
        lambda x: topi.broadcast_to(x, (2, *x.shape)),
        lambda x: np.stack([x, x]),
    ),
    Case(
        "expand_like",
        lambda x, like: topi.expand_like(x, like, [0, -1]),
        lambda x, like: np.broadcast_to(x[:, None], like.shape),
        lambda g: [g.x(g.b), *cube(g)],
    ),
    Case(
        "concatenate",
        lambda *xs: topi.concatenate(xs, 1),
        lambda *xs: np.concatenate(xs, 1),
        lambda g: [g.x(g.a, n) for n in (g.b, 0, g.c)],
    ),
    Case(
        "stack",
        lambda *xs: topi.stack(xs, -1),
        lambda *xs: np.stack(xs, -1),
        lambda g: [g.x(g.b, g.c) for _ in range(3)],
    ),
    Case(
        "strided_slice",
        lambda x: topi.strided_slice(x, [0, -1, 1], [9, -99, x.shape[2] - 1], [1, -2, 3]),
        lambda x: x[:9, -1:-99:-2, 1:-1:3],
    ),
    Case(
        "dynamic_strided_slice",
        lambda *tensors: topi.dynamic_strided_slice(*tensors, (2, 4, 3)),
        lambda x, *_: x[1:99:2, -2:0:-1],
        lambda g: [g.x(5, 6, 3), vector(1, -2), vector(99, 0), vector(2, -1)],
        symbolic=FIRST,
    ),
    Case(
        "strided_set",
        topi.strided_set,
        lambda x, v, *_: assigned(x, np.s_[1:99, -1:-99:-2], v),
        lambda g: [
            x := g.x(g.a, g.b, g.c),
            g.x(*x[1:99, -1:-99:-2].shape),
            *(vector(1, -1), vector(99, -99), vector(1, -2)),
        ],
        symbolic=slice(2),
    ),
    Case(
        "strided_set with lists",
        lambda x, v: topi.strided_set(x, v, [0, 1], [99, 99], [1, 3]),
        lambda x, v: assigned(x, np.s_[:99, 1:99:3], v),
        lambda g: [x := g.x(g.b, g.c), g.x(*x[:99, 1:99:3].shape)],
    ),
    Case(
        "sliding_window",
        lambda x: topi.sliding_window(x, 1, (2, 3), (1, 2)),
        lambda x: sliding_window_view(x, (2, 3), (1, 2))[:, :, ::2],
        lambda g: [g.x(g.a, g.b + 2, g.c + 3)],
    ),
    Case(
        "layout_transform",
        lambda x: topi.layout_transform(x, "NCW", "NCW4c"),
        lambda x: blocked(x, 4),
    ),
    Case(
        "layout_transform from blocks",
        lambda x: topi.layout_transform(x, "NCW2c", "WNC"),
        lambda x: x.transpose(2, 0, 1, 3).reshape(x.shape[2], len(x), 2 * x.shape[1]),
        lambda g: [g.x(g.a, g.b, g.c, 2)],
    ),
    Case("trilu upper", lambda x: topi.trilu(x, -1, True), lambda x: np.triu(x, -1)),
    Case(
        "trilu lower",
        lambda x, k: topi.trilu(x, k, False),
        np.tril,
        lambda g: [*cube(g), np.array(2, "int32")],
    ),
    *(
        Case(
            f"matrix_set_diag {low} {high} {align}",
            lambda x, band, k=(low, high), align=align: topi.matrix_set_diag(x, band, k, align),
            lambda x, band, k=(low, high), align=align: with_band(x, band, *k, align),
            lambda g, k=(low, high): [
                g.x(g.a, 4, 6),
                g.x(g.a, k[1] - k[0] + 1, min(4 + k[1], 4, 6 - k[0])),
            ],
        )
        for low, high, align in [
            (-2, 3, "RIGHT_LEFT"),
            (-2, 3, "LEFT_RIGHT"),
            (3, 4, "RIGHT_RIGHT"),
            (-3, -1, "LEFT_RIGHT"),
        ]
    ),
    Case(
        "matrix_set_diag of one",
        lambda x, diagonal: topi.matrix_set_diag(x, diagonal, -1),
        lambda x, diagonal: with_band(x, diagonal[:, None], -1, -1, "LEFT_LEFT"),
        lambda g: [g.x(g.a, g.b + 1, g.c), g.x(g.a, min(g.b, g.c))],
    ),
    Case(
        "sequence_mask",
        lambda x, lengths: topi.sequence_mask(x, lengths, 1, 1),
        lambda x, n: assigned(x, np.arange(x.shape[1]) >= n[:, None], 1),
        lambda g: [g.x(g.a, g.b, g.c), g.index(g.b + 2, g.a)],
    ),
    Case(
        "reverse_sequence",
        topi.reverse_sequence,
        reversed_prefixes,
        lambda g: [g.x(g.a, g.b, g.c), g.index(g.b + 3, g.a, low=-1, dtype="int64")],
    ),
]

CREATION = [
    Case("full", lambda x: topi.full(x.shape, x.dtype, 1), np.ones_like),
    same("full_like", 3),
    Case(
        "eye",
        lambda x: topi.eye(*x.shape[1:], 1, x.dtype),
        lambda x: np.eye(*x.shape[1:], 1, x.dtype),
    ),
    Case(
        "arange",
        lambda x: topi.arange(x.shape[2]),
        lambda x: np.arange(x.shape[2], dtype="float32"),
    ),
    *(
        Case(
            f"arange {bounds}",
            lambda x, bounds=bounds: topi.arange(*bounds, dtype=x.dtype),
            lambda x, bounds=bounds: np.arange(*bounds).astype(x.dtype),
            dtypes=("float64", "int64"),
        )
        for bounds in [(20, 1, -3), (0.15, 2.3, 0.3), (5, 2), (2**40, 2**40 + 5)]
    ),
    *(
        Case(
            f"meshgrid {order}",
            lambda *xs, order=order: topi.meshgrid(xs, order),
            lambda *xs, order=order: np.meshgrid(*xs, indexing=order),
            lambda g: [g.x(g.a), g.x(g.b), g.x(), g.x(g.c)],
        )
        for order in ("ij", "xy")
    ),
    Case(
        "one_hot",
        lambda x: topi.one_hot(x, 5, -1, 4, 1, "float32"),
        lambda x: np.where(x[:, None] == np.arange(4)[:, None], 5, -1).astype("float32"),
        lambda g: [g.small(g.b, g.c)],
        INTEGERS,
    ),
    Case("shape", topi.shape, lambda x: vector(*x.shape)),
    Case("ndarray_size", topi.ndarray_size, lambda x: np.int32(x.size)),
]

CASES = [*ELEMENTWISE, *REDUCTIONS, *TRANSFORMS, *CREATION, *INDEXING, *ORDERING, *PRODUCTS]
CASES += STATISTICS
CASES += FIXED_POINT
