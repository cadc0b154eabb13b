import math
import re

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, topi


def reference(query, key, value, visible):
    scores = query.astype("float64") @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1])
    powers = np.exp(scores) * visible
    return powers @ value / np.maximum(powers.sum(-1, keepdims=True), 1e-300)


@pytest.mark.parametrize(
    "queries,keys,causal,symbolic",
    [
        (45, 1100, False, False),
        (150, 131, True, False),
        (37, 600, False, True),
        (1, 700, False, False),
    ],
)
def test_attention_over_several_ragged_blocks(queries, keys, causal, symbolic):
    random = np.random.default_rng(0)
    arrays = [
        random.standard_normal(x, "float32") for x in [(2, queries, 9), (2, keys, 9), (2, keys, 7)]
    ]
    mask = random.random((2, 1, keys)) < 0.7
    mask[1, :, :550] = False  # a whole block is hidden, or every key
    rows, length = (te.var("queries"), te.var("keys")) if symbolic else (queries, keys)
    shapes = [(2, rows, 9), (2, length, 9), (2, length, 7)]
    inputs = [*map(te.placeholder, shapes), te.placeholder((2, 1, length), "bool")]
    result = tw.compile(inputs, topi.nn.attention(*inputs, causal=causal))(*arrays, mask)
    visible = mask & np.tri(queries, keys, dtype=bool) if causal else mask
    np.testing.assert_allclose(result, reference(*arrays, visible), atol=2e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_one_loop_nest_whose_scratch_does_not_grow(causal):
    def scratch(length):
        inputs = [te.placeholder((12, length, 64)) for _ in range(3)]
        result = topi.nn.attention(*inputs, causal=causal)
        loops = str(tw.lower(tw.auto_schedule(result), [*inputs, result]))
        assert len(re.findall(r"^    for ", loops, re.MULTILINE)) == 1
        return re.findall(r"allocate\(float32\[(.*?)\]", loops)

    assert scratch(2048) == scratch(8192)


@pytest.mark.parametrize("length,causal", [(577, False), (197, True), (1001, True)])
def test_uneven_blocks_take_each_exponential_once_with_lanes_over_queries(length, causal):
    inputs = [te.placeholder((4, length, 64)) for _ in range(3)]
    result = topi.nn.attention(*inputs, causal=causal)
    loops = str(tw.lower(tw.auto_schedule(result), [*inputs, result]))
    assert "T_attention_exp = allocate" in loops
    assert "j_inner in vectorized" not in loops
