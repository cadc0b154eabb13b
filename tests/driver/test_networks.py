"""The tutorials' networks against NumPy, and what compiling a whole network promises."""

import io
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf, softmax

import tilewright as tw
from tilewright import te, topi
from tilewright.backends.cpu.arena import Lifetime, plan_arena
from tilewright.driver import progress

TUTORIALS = Path(__file__).parents[2] / "tutorials"


def windows(x, size, stride, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2,) * 2] * 2], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def resnet_in_numpy(weights, x):
    def convolve(x, convolution, norm, stride):
        kernel = weights[f"{convolution}.weight"]
        x = np.einsum("nchwij,fcij->nfhw", windows(x, kernel.shape[-1], stride), kernel)
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (weights[f"{norm}.{part}"][:, None, None] for part in parts)
        return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = windows(convolve(x.astype("float64"), "conv1", "bn1", 2).clip(0), 3, 2).max((4, 5))
    for block, stride in (("layer1.0", 1), ("layer2.0", 2)):
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", stride).clip(0)
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + convolve(y, f"{block}.conv2", f"{block}.bn2", 1)).clip(0)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def encoder_in_numpy(weights, tokens, mask):
    def dense(x, name):
        return (
            x @ weights[f"encoder.layer.0.{name}.weight"].T
            + weights[f"encoder.layer.0.{name}.bias"]
        )

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    words, places, kinds = (
        weights[f"embeddings.{table}_embeddings.weight"].astype("float64")
        for table in ("word", "position", "token_type")
    )
    x = norm(words[tokens] + places[: tokens.shape[1]] + kinds[0], "embeddings")
    query, key, value = (
        dense(x, f"attention.self.{part}").reshape(*tokens.shape, -1, 32)
        for part in ("query", "key", "value")
    )
    scores = np.einsum("bihd,bjhd->bhij", query, key) / np.sqrt(32)
    shares = softmax(np.where(mask[:, None, None], scores, -np.inf), axis=-1)
    y = np.einsum("bhij,bjhd->bihd", shares, value).reshape(x.shape)
    x = norm(x + dense(y, "attention.output.dense"), "encoder.layer.0.attention.output")
    y = dense(x, "intermediate.dense")
    x = norm(x + dense(y * (1 + erf(y / np.sqrt(2))) / 2, "output.dense"), "encoder.layer.0.output")
    mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
    return x, mean / np.linalg.norm(mean, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def resnet():
    """(a function that compiles it, the kernel, images, their logits)."""
    tutorial = runpy.run_path(TUTORIALS / "resnet.py")
    weights = tutorial["random_weights"]((24, 40))
    images = np.random.default_rng(0).normal(size=(4, 1, 3, 77, 90)).astype("float32")

    def compile_it():
        image = te.placeholder(images.shape[1:], name="image")
        logits, constants = tutorial["resnet"](weights, image)
        return tw.compile([image], logits, constants=constants)

    return compile_it, compile_it(), images, [resnet_in_numpy(weights, x) for x in images]


def test_resnet_from_several_threads_at_once(resnet):
    _, kernel, images, wanted = resnet
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(kernel, [*images] * 8))
    np.testing.assert_allclose(found, wanted * 8, atol=1e-4)


def test_a_second_compile_neither_plans_nor_builds(resnet, monkeypatch):
    compile_it, kernel, images, _ = resnet
    monkeypatch.setattr(sys.modules["tilewright.driver.compile"], "plan_recorded", None)
    monkeypatch.setattr(sys.modules["tilewright.driver.build"], "_lower", None)
    again = compile_it()
    assert again.schedule.trace() == kernel.schedule.trace()
    np.testing.assert_array_equal(again(images[0]), kernel(images[0]))


def test_encoder():
    tutorial = runpy.run_path(TUTORIALS / "sentence_encoder.py")
    weights = tutorial["random_weights"](width=96)
    numbers = np.random.default_rng(0).integers(0, 100, (3, 37))
    present = (np.arange(37) < np.array([[37], [1], [20]])).astype("int64")
    inputs = [te.placeholder((3, 37), "int64") for _ in range(2)]
    *outputs, constants = tutorial["encoder"](weights, *inputs)
    found = tw.compile(inputs, outputs, constants=constants)(numbers, present)
    for result, wanted in zip(found, encoder_in_numpy(weights, numbers, present), strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4)


def test_a_long_pipeline_takes_one_block_as_large_as_what_is_live():
    x = y = te.placeholder((16384,))
    for _ in range(12):
        y = te.compute(x.shape, lambda i: y[16383 - i] + x[i])
    module = tw.build(te.create_schedule(y.op), [x, y])
    (request,) = (line for line in module.get_source().splitlines() if "call noalias" in line)
    assert f"(i64 {2 * 4 * 16384})" in request
    data, result = np.arange(16384, dtype="float32"), np.empty(16384, "float32")
    module(data, result)
    np.testing.assert_array_equal(result, 7 * data + 6 * data[::-1])


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9), st.integers(0, 4)), max_size=14))
def test_buffers_that_are_live_together_never_overlap(drawn):
    lives = {n: Lifetime(size, first, first + more) for n, (size, first, more) in enumerate(drawn)}
    offsets, total = plan_arena(lives)
    for moment in range(14):
        live = [n for n, life in lives.items() if life.first <= moment <= life.last]
        places = [offsets[n] + byte for n in live for byte in range(lives[n].size)]
        assert len(set(places)) == len(places) and all(0 <= x < total for x in places)


def test_constants_are_kept_once_and_are_not_the_callers():
    x, weight, bias = te.placeholder((32, 64)), te.placeholder((64, 64)), te.placeholder((64,))
    values = {weight: np.ones((64, 64), "float32").T, bias: np.ones(64, "float32")}
    kernel = tw.compile([x], topi.nn.dense(x, weight, bias), constants=values)
    for array in values.values():
        array[...] = 0
    assert (kernel(np.ones((32, 64), "float32")) == 65).all()
    assert sum(array.size for array in kernel.constant_arguments) < 2 * 64 * 64


class Terminal(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal
        self.drawn = threading.Event()

    def write(self, text):
        if "generating code" in text:
            self.drawn.set()
        return super().write(text)


@pytest.mark.parametrize(("is_terminal", "wait"), [(True, 0), (True, 3600), (False, 0)])
def test_the_bar_is_for_long_compiles_on_terminals(is_terminal, wait, monkeypatch):
    screen, threads = Terminal(is_terminal), threading.active_count()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", wait)
    is_shown = is_terminal and not wait
    with pytest.raises(KeyboardInterrupt), progress.compiling("[bold]net"):
        progress.begin_phase("generating code")
        progress.begin_phase("lowering")
        screen.drawn.wait(30 * is_shown)
        raise KeyboardInterrupt
    assert "compiling [bold]net" in screen.getvalue() if is_shown else not screen.getvalue()
    assert threading.active_count() == threads
