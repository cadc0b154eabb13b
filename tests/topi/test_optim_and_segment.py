"""What the adapters' cases do not reach: updates in place, settings, and edges."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright import te, topi
from tilewright.driver.eager import pointwise


def test_adam_follows_pytorch_in_place_with_one_kernel_and_no_copy(monkeypatch):
    torch = pytest.importorskip("torch")
    weight, *gradients = np.random.default_rng(0).standard_normal((5, 37, 501), "float32")
    state = (weight.copy(), np.zeros_like(weight), np.zeros_like(weight))
    theirs = [torch.tensor(each) for each in state]
    options = dict(beta1=0.9, beta2=0.999, weight_decay=0, eps=1e-3, amsgrad=False, maximize=False)
    for t, gradient in enumerate(gradients, 1):
        epsilon = 1e-3 * (1 - 0.999**t) ** 0.5
        tracemalloc.start()
        topi.optim.adam(*state, gradient, 0.1 / t, 0.9**t, 0.999**t, epsilon=epsilon, out=state)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert t == 1 or peak < weight.nbytes
        monkeypatch.setattr(pointwise, "compile", None)
        lists = [[each] for each in (theirs[0], torch.tensor(gradient), *theirs[1:])]
        torch._fused_adam_(*lists, [], [torch.tensor(float(t))], lr=0.1 / t, **options)
    for got, want in zip(state, theirs, strict=True):
        assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_a_step_refuses_state_that_differs_from_the_weights():
    weight = te.placeholder((3, 4))
    with pytest.raises(tw.ExpressionError, match="gradient must have the shape"):
        topi.optim.sgd(weight, te.placeholder((3, 5)), 0.1)
    with pytest.raises(tw.ExpressionError, match="velocity is float64"):
        topi.optim.momentum(weight, te.placeholder((3, 4), "float64"), weight, 0.1, 0.9)


def test_segments_of_symbolic_sizes_drop_negative_ids_and_refuse_large_ones():
    n, count = te.size_var("n"), te.size_var("count")
    data, ids = te.placeholder((n,), "int8"), te.placeholder((n,), "int32")
    folds = [topi.segment.mean(data, ids, count), topi.segment.max(data, ids, count, empty=-1)]
    run = tw.compile([data, ids, count], folds)
    values = np.array([100, 101, 7, -3, -4], "int8")
    means, greatest = run(values, np.array([2, 2, -1, 0, 0], "int32"), 3)
    assert_array_equal(means, [-3, 0, 100])
    assert_array_equal(greatest, [-3, -1, 101])
    with pytest.raises(tw.BoundsError):
        run(values, np.array([2, 2, 3, 0, 0], "int32"), 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_expm1_keeps_its_digits(dtype):
    x = np.geomspace(np.finfo(dtype).smallest_subnormal, 80, 20_000).astype(dtype)
    x = np.concatenate([x, -x, np.linspace(-2, 2, 20_000, dtype=dtype)])
    want = np.expm1(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(topi.expm1(x), want, 6)
