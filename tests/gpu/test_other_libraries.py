"""Tensors of PyTorch, CuPy and JAX on a real GPU. Without one, conftest.py leaves this file out."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import te, topi

# Long enough for a kernel on another stream to overtake, if nothing holds it back.
DELAY_CYCLES = 100_000_000
COUNT = 1 << 20


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch finds no GPU")
    return torch


@pytest.fixture
def doubled():
    X = te.placeholder((COUNT,), name="X")
    kernel = tw.compile([X], X * 2, "cuda")
    kernel(np.zeros(COUNT, "float32"))  # loading the module waits for the whole device
    return kernel


def test_pytorch_memory_is_shared_both_ways(torch, device):
    theirs = torch.zeros(8, device="cuda")
    tw.nd.from_dlpack(theirs).copyfrom(np.arange(8, dtype="float32"))
    assert theirs.tolist() == list(range(8))
    ours = tw.nd.array(np.zeros(8, "float32"), device)
    torch.from_dlpack(ours).add_(3)
    assert ours.numpy().tolist() == [3] * 8


def test_a_call_follows_the_work_on_pytorchs_stream(torch, doubled):
    x, y = (torch.zeros(COUNT, device="cuda") for _ in range(2))
    x.fill_(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        x.fill_(3)
        doubled(x, out=y)
        assert (y == 6).all()


def test_pytorchs_stream_follows_a_call(torch, doubled):
    x, y = torch.full((COUNT,), 3.0, device="cuda"), torch.zeros(COUNT, device="cuda")
    y.clone()
    torch.cuda.synchronize()
    torch.cuda._sleep(DELAY_CYCLES)  # on the default stream, which is ours
    with torch.cuda.stream(torch.cuda.Stream()):
        doubled(x, out=y)
        assert (y.clone() == 6).all()


def test_a_raw_stream(torch, doubled, device):
    stream = torch.cuda.Stream()
    device.set_raw_stream(stream.cuda_stream)
    try:
        with torch.cuda.stream(stream):
            assert (doubled(torch.ones(COUNT, device="cuda")) == 2).all()
    finally:
        device.set_raw_stream(None)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "int64"])
def test_operators_on_pytorch_tensors(torch, dtype):
    x = torch.arange(60, device="cuda").reshape(6, 10).to(getattr(torch, dtype))
    for view in (x, x.T, x[1:], x[:, 1::2]):
        assert torch.equal(topi.add(view, view), view + view)
    assert torch.equal(topi.greater(x, 7), x > 7)


def test_cupy(doubled):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(COUNT, dtype="float32")
        y = doubled(x)
        assert isinstance(y, cupy.ndarray)
        doubled(y, out=x)
        assert_array_equal(x.get(), 4 * np.arange(COUNT))


def test_jax(doubled):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    y = doubled(jax.numpy.arange(COUNT, dtype="float32") + 1)
    assert isinstance(y, jax.Array)
    assert_allclose(y - 2, 2 * np.arange(COUNT))
