"""Sums that do not stall, integers that do not wrap, and floats that keep their digits."""

import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import te, topi
from tilewright.compat import tf
from tilewright.topi import image, nn

# One by one in float32, so many tenths lose 3e-3 of their sum.
LENGTH, TENTH = 300_007, float(np.float32(0.1))


def evaluated(function, *arrays, is_symbolic=False):
    """The evaluator adds in order, which is the worst that a schedule can do."""
    shapes = [[te.var() if is_symbolic and n > 9 else n for n in x.shape] for x in arrays]
    inputs = [te.placeholder(s, x.dtype.name) for s, x in zip(shapes, arrays, strict=True)]
    return tw.evaluate(inputs, function(*inputs))(*arrays)


def filled(like, dtype, value, *leading):
    return topi.full([*leading, like.shape[0]], dtype, value)


def as_image(x):
    return topi.expand_dims(x, 0, 2)


def sparse_rows(x):
    count = x.shape[0]
    offsets = te.compute((2,), lambda i: i * count)
    columns = te.compute((count,), lambda i: i)
    return topi.sparse.CSRMatrix(filled(x, "float32", 1), columns, offsets, (1, count))


def filter_gradient(x):
    data = topi.expand_dims(x, 1, 2)
    ones = topi.full_like(data, 1)
    return nn.depthwise_conv2d_backward_weight_nhwc(data, ones, data.shape, (1, 1, 2, 1), 1, 0)


TOTAL = LENGTH * TENTH
SUMS = {
    "sum": (lambda x: topi.sum(x, 0), TOTAL),
    "mean": (topi.mean, TENTH),
    "norm": (lambda x: topi.norm(x, 0), TENTH * LENGTH**0.5),
    "segment": (lambda x: topi.segment.mean(x, filled(x, "int32", 0), 1), TENTH),
    "scatter": (
        lambda x: topi.scatter_nd(
            topi.full((1, 2), "float32", 0), filled(x, "int32", 0, 1), x, "add"
        ),
        TOTAL,
    ),
    "pool": (lambda x: nn.adaptive_pool(as_image(x), (1, 2), "avg"), TENTH),
    "global pool": (lambda x: nn.global_pool(as_image(x), "avg"), TENTH),
    "area": (lambda x: image.resize_area(as_image(x), (1, 2), "NCHW"), TENTH),
    "matmul": (lambda x: topi.matmul(filled(x, "float32", 1, 1), x), TOTAL),
    "einsum": (lambda x: topi.einsum("ij,ij->j", x, x), TOTAL * TENTH),
    "rms_norm": (lambda x: nn.rms_norm(x, None, [0], 0), 1),
    "filter gradient": (filter_gradient, TOTAL),
}
OF_FIXED_DEPTH = {
    "csrmm": (lambda x: topi.sparse.csrmm(sparse_rows(x), x), TOTAL),
    "conv1d": (
        lambda x: nn.conv1d(topi.expand_dims(x, 0), topi.full((1, LENGTH, 1), "float32", 1)),
        TOTAL,
    ),
}


@pytest.mark.parametrize(
    "name, is_symbolic",
    [*((x, False) for x in SUMS | OF_FIXED_DEPTH), *((x, True) for x in SUMS)],
)
def test_a_long_sum(name, is_symbolic):
    function, want = (SUMS | OF_FIXED_DEPTH)[name]
    got = evaluated(function, np.full((LENGTH, 2), TENTH, "float32"), is_symbolic=is_symbolic)
    assert got.dtype == "float32"
    assert_allclose(got, want, rtol=1e-4)


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize(
    "shape, axes", [((3, 12_289), [1]), ((9_001, 2, 3), [0, 2]), ((130, 2, 4_099), [0, 2])]
)
def test_blocks_take_each_term_once(shape, axes, keepdims, is_symbolic):
    x = np.random.default_rng(0).integers(-9, 10, shape).astype("float64")
    got = evaluated(lambda a: topi.sum(a, axes, keepdims), x, is_symbolic=is_symbolic)
    assert_array_equal(got, x.sum(tuple(axes), keepdims=keepdims), strict=True)


def test_a_long_running_sum():
    totals = topi.cumsum(np.full(LENGTH, TENTH, "float32"))
    assert_allclose(totals, np.arange(1, LENGTH + 1) * TENTH, rtol=1e-7)


def test_one_kernel_sums_every_length():
    X = te.placeholder((2, te.var("n")))
    kernel = tw.compile([X], topi.sum(X, 1))
    for length in (0, 1, 4095, 4096, 4097, 50_000):
        x = np.random.default_rng(length).integers(-9, 10, (2, length)).astype("float32")
        assert_array_equal(kernel(x), x.sum(1))


def test_a_sum_of_half_precision_tensors_rounds_once():
    got = evaluated(lambda *x: topi.elemwise_sum(x), *np.float16([[2048], [1], [1]]))
    assert got == 2050


MEANS = {
    "mean": lambda x: topi.mean(x, 0),
    "segment": lambda x: topi.segment.mean(x, filled(x, "int32", 0), 1),
    "pool": lambda x: nn.pool2d(as_image(x), (300, 1), 1, 1, (0, 0, 0, 0), "avg"),
}


@pytest.mark.parametrize("name", MEANS)
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_a_mean_of_integers_is_exact(name, dtype):
    limits, steps = np.iinfo(dtype), np.random.default_rng(0).integers(0, 99, 300).astype(dtype)
    x = np.stack([limits.min + steps, limits.max - steps], 1)
    want = [math.trunc(Fraction(sum(column), 300)) for column in x.T.tolist()]
    assert evaluated(MEANS[name], x).ravel().tolist() == want


@pytest.mark.parametrize(
    "x",
    [
        np.int16([300, -400]),
        np.uint8([200, 200]),
        np.int32([2**30, 2**30]),
        np.int64([3 << 40, 4 << 40]),
        np.int64([2 * 40_000**2, 2 * 40_000]),  # the sum is one less than a square
    ],
)
def test_a_norm_of_integers(x):
    root = math.isqrt(sum(each**2 for each in x.tolist()))
    assert evaluated(topi.norm, x) == min(root, np.iinfo(x.dtype).max)


NORMS = {
    "layer": lambda x: nn.layer_norm(x, None, None, [2]),
    "instance": lambda x: nn.instance_norm(x, None, None, [2]),
    "group": lambda x: nn.group_norm(x, None, None, 2, 1, [2]),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_ignores_a_large_mean(name):
    x = np.full((1, 2, 4096), 12345.678, "float32")
    x[0, 1] += np.random.default_rng(0).normal(0, 0.01, 4096)
    got, row = evaluated(NORMS[name], x), x[0, 1].astype("float64")
    assert not got[0, 0].any()
    assert_allclose(got[0, 1], (row - row.mean()) / np.sqrt(row.var() + 1e-5), atol=1e-4)


def box(*corners):
    return te.compute((1, len(corners)), lambda _, i: topi.stages.picked(i, corners))


SAMPLERS = {
    "linear": lambda x: image.resize2d(x, [0] * 4, (13, 17)),
    "cubic": lambda x: image.resize2d(x, [0] * 4, (13, 17), method="cubic"),
    "upsampling": lambda x: nn.upsampling(x, 1.7, 2.3, method="bilinear"),
    "area": lambda x: image.resize_area(x, (7, 7), "NCHW"),
    "crop": lambda x: image.crop_and_resize(
        x, box(0.1, 0.1, 0.9, 0.8), topi.full((1,), "int32", 0), (7, 9)
    ),
    "roi_align": lambda x: topi.vision.roi_align_nchw(x, box(0.0, 1.3, 1.2, 6.1, 7.7), 5, 1, "avg"),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_interpolated_integers_are_the_nearest(name, dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).choice([limits.min, limits.max], (1, 2, 9, 9)).astype(dtype)
    x[0, 0] = limits.max
    got, real = (evaluated(SAMPLERS[name], each) for each in (x, x.astype("float64")))
    assert (got[0, 0] == limits.max).all()
    assert_allclose(got, real.clip(limits.min, limits.max), rtol=0, atol=0.501)


@pytest.mark.parametrize(
    "function",
    [
        lambda: topi.argsort(te.placeholder((2**24 + 2,))),
        lambda: topi.topk(te.placeholder((300,)), 1, dtype="int8"),
        lambda: topi.searchsorted(te.placeholder((128,)), te.placeholder((1,)), False, "int8"),
        lambda: tf.ArgMax(input=te.placeholder((40_000,)), dimension=0, output_type="int16"),
    ],
)
def test_positions_that_would_merge_are_refused(function):
    with pytest.raises(tw.ExpressionError, match="counts only to"):
        function()


@pytest.mark.parametrize(
    "function, reference",
    [
        (topi.less, np.less),
        (topi.maximum, np.maximum),
        (topi.fmin, np.minimum),
        (topi.searchsorted, np.searchsorted),
        (lambda x, y: topi.searchsorted(y, x), lambda x, y: np.searchsorted(y, x)),
        (lambda x, y: topi.clip(x, -128, y), np.minimum),
        (lambda x, y: topi.clip(y, x, 255), np.maximum),
    ],
)
def test_signed_and_unsigned_values_are_ordered_as_numbers(function, reference):
    x, y = np.int8([-128, -1, 7, 127]), np.uint8([0, 5, 128, 255])
    assert_array_equal(evaluated(function, x, y), reference(x.astype(int), y.astype(int)))


def test_the_greatest_unsigned_index():
    indices = np.uint64([2**64 - 1, 1])
    wrapped = evaluated(lambda x, i: topi.take(x, i, mode="wrap"), np.arange(3), indices)
    assert wrapped.tolist() == [(2**64 - 1) % 3, 1]
    assert evaluated(lambda i: topi.bincount(i, 2), indices).tolist() == [0, 1]


@pytest.mark.parametrize(
    "function",
    [
        topi.add,
        topi.fmax,
        topi.full_like,
        lambda x, value: topi.clip(x, value, 9),
        lambda x, value: topi.where(x > 1, x, value),
        lambda x, value: nn.pad(x, [1], [0], value),
        lambda x, value: nn.leaky_relu(x - 1, -value),
    ],
)
def test_a_formula_of_literals_keeps_its_digits(function):
    assert evaluated(lambda x: function(x, te.sqrt(2.0)), np.zeros(1))[0] == math.sqrt(2)


def test_a_float64_ramp_is_resampled_in_float64():
    ramp = np.arange(9.0).reshape(1, 1, 1, 9)
    resized = evaluated(
        lambda x: image.resize2d(x, [0] * 4, (1, 8), "NCHW", "linear", "align_corners"), ramp
    )
    assert_allclose(resized.ravel(), np.linspace(0, 8, 8), rtol=1e-15)
    shift = np.array([[1, 0, 0.1, 0, 1, 0, 0, 0]])
    moved = evaluated(lambda *x: image.projective_transform(*x, (1, 8), "NCHW"), ramp, shift)
    assert_allclose(moved.ravel(), np.arange(8) + 0.1, rtol=1e-15)


def test_a_window_of_padding_alone_has_no_winner():
    x, geometry = np.float32([[[[1, 2], [3, 4]]]]), ((2, 2), (2, 2), (2, 2, 0, 0))
    slopes = evaluated(lambda *both: nn.pool_grad(*both, *geometry, "max"), 10 * x, x)
    assert slopes.ravel().tolist() == [0, 0, 0, 40]
    assert evaluated(lambda a: nn.pool_argmax(a, *geometry)[1], x).ravel().tolist() == [-1] * 3 + [
        3
    ]

    def derived(head, a):
        pooled = nn.pool2d(a, (2, 2), (2, 2), (1, 1), geometry[2], "max")
        return te.gradient(pooled, [a], head)[0]

    assert_array_equal(evaluated(derived, 10 * x, x), slopes)


@pytest.mark.parametrize("shape", [(0, 7), (3, 0, 7)])
def test_an_empty_constant_keeps_its_shape(shape):
    assert tuple(tf.Const(value=np.zeros(shape, "float32"), dtype="int32").shape) == shape
