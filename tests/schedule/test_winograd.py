from random import Random

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, topi
from tilewright.driver.tuned.json_lines import append_lines
from tilewright.driver.tuned.records import Record, computation_of, key_of
from tilewright.schedule.winograd_builder import toom_cook
from tilewright.tune import record_files
from tilewright.tune.problem import make_problem
from tilewright.tune.space import PlanSpace


def direct(data, weights):
    """NCHW data, padded by 1, and OIHW weights; in float64."""
    padded = np.pad(data.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwyx,fcyx->nfhw", windows, weights, optimize=True)


def arrays(batch, channels, filters, height, width, dtype="float32"):
    random = np.random.default_rng(0)
    shapes = (batch, channels, height, width), (filters, channels, 3, 3)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def error(result, wanted):
    return np.abs(result - wanted).max() / np.abs(wanted).max()


@pytest.mark.parametrize("points", [(0, 1, -1), (0, 0.625, -0.625, 1.5, -1.5), (0, -1, 1, 0.5, -2)])
def test_the_matrices_give_a_correlation(points):
    data, weights, result = map(np.array, toom_cook(points))
    inputs, taps = np.random.default_rng(0).standard_normal(len(points) + 1), np.array([2, -3, 5])
    np.testing.assert_allclose(
        result @ (weights @ taps * (data @ inputs)), np.correlate(inputs, taps)
    )


def test_the_key_of_the_operator_is_that_of_stored_records():
    x, w = te.placeholder((1, 64, 56, 56)), te.placeholder((64, 64, 3, 3))
    y = topi.nn.conv2d_winograd_nchw(x, w, 1, 1, 1, "float32")
    assert computation_of([y], ())[:12] == "15642b990b21"


@pytest.mark.parametrize("tile,dtype,bound", [(2, "float32", 1e-5), (4, "float64", 1e-13)])
def test_ragged_tiles_in_any_layout(tile, dtype, bound):
    data, weights = arrays(2, 3, 5, 7, 5, dtype)
    last = [data.transpose(0, 2, 3, 1), weights.transpose(2, 3, 1, 0)]
    x, w = (te.placeholder(each.shape, dtype) for each in last)
    y = topi.nn.conv2d_nhwc(x, w, 1, 1, 1, dtype)
    s = te.create_schedule(y.op)
    s.winograd(y, tile)
    result = tw.compile([x, w], y, schedule=s)(*last)
    assert error(result.transpose(0, 3, 1, 2), direct(data, weights)) < bound


def test_it_is_chosen_for_constant_weights_when_it_is_allowed():
    data, weights = arrays(2, 70, 75, 19, 22)
    x, w = te.placeholder((te.var("batch"), *data.shape[1:])), te.placeholder(weights.shape)
    y = topi.nn.relu(topi.nn.conv2d_nchw(x, w, 1, 1, 1))
    kernel = tw.compile([x], y, constants={w: weights}, winograd=True)
    assert "winograd(" in kernel.schedule.to_python()
    assert error(kernel(data), np.maximum(direct(data, weights), 0)) < 1e-5
    assert "winograd(" not in tw.auto_schedule(y, constants=[w]).to_python()


def convolution(channels=64, size=32):
    data, weights = arrays(1, channels, channels, size, size)
    x, w = te.placeholder(data.shape), te.placeholder(weights.shape)
    return data, weights, x, w, topi.nn.conv2d_nchw(x, w, 1, 1, 1)


def test_by_default_a_nan_reaches_only_the_results_that_read_it():
    data, weights, x, w, y = convolution()
    data[0, 3, 9, 9] = np.nan

    def layer(x, w):
        return topi.nn.conv2d_nchw(x, w, 1, 1, 1)

    wanted = np.isnan(direct(data, weights))
    for result in tw.compile([x], y, constants={w: weights})(data), tw.jit(layer)(data, weights):
        np.testing.assert_array_equal(np.isnan(result), wanted)
    assert np.isnan(tw.jit(layer, winograd=True)(data, weights)).sum() > wanted.sum()


def test_a_record_that_uses_it_applies_only_when_it_is_allowed(tmp_path):
    _, weights, x, w, y = convolution(4, 4)
    plain, transformed = te.create_schedule(y.op), te.create_schedule(y.op)
    plain[y].unroll(y.op.axis[-1])
    transformed.winograd(y, 2)
    key = key_of([y], [w], tw.Target("llvm"), tw.get_num_threads())
    first = Record(*key, "ok", plain.trace(), 2e-6, time=1, beat=[])
    second = Record(*key, "ok", transformed.trace(), 1e-6, time=2, beat=[first.digest])
    path = tmp_path / "records.jsonl"
    append_lines(path, [first.line(), second.line()])
    assert record_files.prune(path, 1) == (2, 0)
    for options, wanted in ({}, plain), ({"winograd": True}, transformed):
        kernel = tw.compile([x], y, constants={w: weights}, records=path, **options)
        assert kernel.schedule.trace() == wanted.trace()


@pytest.mark.parametrize("allowed", [False, True])
def test_the_tuner_tries_it_only_when_it_is_allowed(allowed):
    _, weights, x, w, y = convolution()
    space = PlanSpace(make_problem([x], y, constants={w: weights}, winograd=allowed))
    candidates = [space.candidate({"winograd": True}), space.sample(Random(0))]
    assert any(step[0] == "winograd" for each in candidates for step in each.recipe) == allowed


@pytest.mark.parametrize(
    "convolve",
    [
        lambda x, w: topi.nn.conv2d_nchw(x, w, 2, 1, 1),
        lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 2),
        lambda x, w: topi.nn.conv2d_nchw(x.astype("int32"), w.astype("int32"), 1, 1, 1),
        lambda x, w: topi.nn.group_conv2d_nchw(topi.concatenate([x, x], 1), w, 1, 1, 1, 2),
    ],
)
def test_other_convolutions_are_refused(convolve):
    y = convolve(te.placeholder((1, 4, 9, 9)), te.placeholder((4, 4, 3, 3)))
    with pytest.raises(tw.ScheduleError, match=r"(?s)3 x 3.*test_winograd.py.*remedy"):
        te.create_schedule(y.op).winograd(y)
