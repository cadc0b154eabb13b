"""One expression has one value: only `te.fma` and a sum of products leave a product unrounded."""

from fractions import Fraction

import numpy as np
import pytest

import tilewright as tw
from support.gpus import some_gpu
from tilewright import te, topi

TARGETS = ["llvm", "llvm -mcpu=generic", "cuda", "vulkan"]


def run(formula, target, *arrays):
    inputs = [te.placeholder(each.shape, str(each.dtype)) for each in arrays]
    result = formula(*inputs)
    if target.startswith("llvm"):
        return tw.compile(inputs, result, target=target)(*arrays)
    with some_gpu(target) as device:
        kernel = tw.compile(inputs, result, target=target)
        return kernel(*(tw.nd.array(each, device) for each in arrays)).numpy()


def fused(a, b, c):
    return te.compute(a.shape, lambda i: te.fma(a[i], b[i], c[i]))


def nearest(exact, dtype):
    """The float of `dtype` nearest to a fraction, with ties to even."""
    guess = dtype.type(float(exact))
    around = [guess, *(np.nextafter(guess, dtype.type(side)) for side in (-np.inf, np.inf))]
    return min(
        around, key=lambda x: (abs(Fraction(float(x)) - exact), x.view(f"u{dtype.itemsize}") & 1)
    )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_operators_round_every_product(target, dtype):
    def formula(a, b, c):
        return (a * b + c) - c * a + (b * c - a) * b

    arrays = np.random.default_rng(0).normal(size=(3, 67)).astype(dtype)
    np.testing.assert_array_equal(run(formula, target, *arrays), formula(*arrays))


def test_ptx_forbids_the_assembler_to_fuse():
    A = te.placeholder((64,))
    B = A * A + 1.0
    ptx = tw.build(tw.auto_schedule(B, "cuda"), [A, B], "cuda").get_source("ptx")
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx and "fma" not in ptx


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_product_is_the_same_in_each_of_its_readers(target):
    def formula(x):
        y = x * 0.37
        return topi.sqrt(y - topi.min(y, 1, keepdims=True))

    x = np.random.default_rng(0).normal(size=(8, 50)).astype("float32")
    y = x * np.float32(0.37)
    np.testing.assert_array_equal(run(formula, target, x), np.sqrt(y - y.min(1, keepdims=True)))


def test_a_sum_of_products_fuses():
    A, B = te.placeholder((64, 64)), te.placeholder((64, 64))
    C, target = topi.matmul(A, B), "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
    assembly = tw.build(tw.auto_schedule(C, target), [A, B, C], target).get_source("asm")
    assert "vfmadd" in assembly and "vmulps" not in assembly


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        (target, dtype)
        for target in TARGETS
        for dtype in ("float16", "float32", "float64")
        if (target, dtype) != ("vulkan", "float64")
    ],
)
def test_fma_rounds_once(target, dtype):
    dtype = np.dtype(dtype)
    a, b, c = np.random.default_rng(0).normal(size=(3, 64)).astype(dtype)
    c[:16] = -(a * b)[:16]
    # These products are ties, which an addend too small for a wider sum to keep must decide.
    info = np.finfo(dtype)
    a[16:24], b[16:24] = 1 + info.eps * np.arange(1, 17, 2), 1.5 * 2**12
    c[16:24] = np.resize([1, 1, -1, -1], 8) * info.tiny
    exact = [Fraction(float(x)) * Fraction(float(y)) for x, y in zip(a, b, strict=True)]
    want = [nearest(x + Fraction(float(z)), dtype) for x, z in zip(exact, c, strict=True)]
    np.testing.assert_array_equal(run(fused, target, a, b, c), want)
    inputs = [te.placeholder(a.shape, dtype.name) for _ in range(3)]
    np.testing.assert_array_equal(tw.evaluate(inputs, fused(*inputs))(a, b, c), want)


@pytest.mark.parametrize("target", ["llvm", "llvm -mcpu=generic"])
def test_fma_at_the_ends_of_the_range(target):
    a, b, c = np.float32([[3e38, np.inf, 1, 0.0], [2, 1, np.nan, -1], [-3e38, 1, 1, -0.0]])
    got = run(fused, target, a, b, c)
    np.testing.assert_array_equal(got, np.float32([3e38, np.inf, np.nan, 0]))
    assert np.signbit(got[3])


@pytest.mark.parametrize("name", ["j0", "k0e", "digamma", "lgamma"])
def test_a_special_function_does_not_fuse_the_product_that_it_is_given(name):
    function = getattr(topi.special, name)
    a, b = np.random.default_rng(0).uniform(0.5, 3, (2, 500)).astype("float32")
    A, B = te.placeholder(a.shape), te.placeholder(b.shape)
    C = te.compute(a.shape, lambda i: function(A[i] * B[i]))
    np.testing.assert_array_equal(tw.compile([A, B], C)(a, b), function(a * b))
