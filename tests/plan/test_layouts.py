"""Intermediates are stored in the order that suits their stages, and the answer stays."""

import numpy as np
import pytest

import tilewright as tw
from support.random_choices import RandomChoices
from tilewright import te, topi
from tilewright.plan.planner import plan_computation

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
ZEN = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver3"
CHANNELS_LAST = [0, 2, 3, 1]


def orders(schedule):
    stages = (stage for stage in schedule.stages if stage.storage.layout is not None)
    return {stage.origin_op: stage.storage.layout.order for stage in stages}


def assert_like_the_reference(inputs, outputs, weights, schedule, shapes=None):
    random = np.random.default_rng(0)
    shapes = shapes or [tuple(map(int, each.shape)) for each in inputs]
    arrays = [random.normal(size=shape).astype("float32") for shape in shapes]
    constants = {x: random.normal(0, 0.3, list(map(int, x.shape))).astype("f") for x in weights}
    found = tw.compile(inputs, outputs, constants=constants, schedule=schedule)(*arrays)
    wanted = tw.evaluate([*inputs, *constants], outputs)(*arrays, *constants.values())
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


def stem(batch=1, side=28):
    """A convolution, a pool, a depthwise convolution, and global pools."""
    image = te.placeholder((batch, 3, side, side), name="image")
    weights = [te.placeholder((32, 3, 5, 5)), te.placeholder((32, 1, 3, 3))]
    convolved = topi.nn.conv2d(image, weights[0], 2, 2, 1)
    pooled = topi.nn.pool2d(topi.nn.relu(convolved), (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max")
    filtered = topi.nn.depthwise_conv2d_nchw(pooled, weights[1], 1, 1, 1)
    result = topi.max(filtered, (2, 3)) + topi.min(pooled, (2, 3))
    return image, weights, [convolved, pooled, filtered], result


def test_channels_go_innermost_and_later_stages_follow():
    image, weights, stages, result = stem()
    found = orders(tw.auto_schedule(result, HASWELL, constants=weights))
    assert [found.get(tensor.op) for tensor in stages] == [CHANNELS_LAST] * 3
    # The depthwise weights are read through a copy, whose channels are innermost too.
    assert [1, 2, 3, 0] in found.values()
    assert_like_the_reference([image], result, weights, tw.auto_schedule(result, constants=weights))


def test_a_result_keeps_its_order():
    _, weights, (convolved, *_), _ = stem()
    assert not orders(tw.auto_schedule(topi.nn.relu(convolved), HASWELL, constants=weights))


def test_matrix_products_with_norms_between_them_keep_their_order():
    x = y = te.placeholder((128, 384))
    weights = [te.placeholder((384, 384)) for _ in range(3)]
    for weight in weights:
        y = topi.nn.layer_norm(y + topi.nn.dense(y, weight), None, None, [1])
    assert not orders(tw.auto_schedule(y + x, HASWELL, constants=weights))


def test_an_intermediate_that_is_made_an_argument_has_its_own_shape():
    image, weights, (_, pooled, _), result = stem()
    schedule = tw.auto_schedule(result)
    assert pooled.op in orders(schedule)
    random, tensors = np.random.default_rng(0), [image, *weights, pooled, result]
    arrays = [random.normal(size=list(map(int, x.shape))).astype("float32") for x in tensors]
    tw.build(schedule, tensors)(*arrays)
    wanted = tw.evaluate(tensors[:3], [pooled, result])(*arrays[:3])
    for found, want in zip(arrays[3:], wanted, strict=True):
        np.testing.assert_allclose(found, want, rtol=1e-4, atol=1e-4)


def test_what_an_extern_reads_keeps_its_order():
    image, weights, (_, pooled, _), _ = stem()
    ordered = topi.sort(pooled, axis=3)
    schedule = tw.auto_schedule(ordered, constants=weights[:1])
    assert_like_the_reference([image], ordered, weights[:1], schedule)


@pytest.mark.parametrize("seed", range(4))
def test_other_orders(seed):
    image, weights, _, result = stem(te.var("n") if seed == 1 else 2, 31 if seed % 2 else 32)
    weights, inputs = (weights, [image]) if seed < 3 else ([], [image, *weights])
    choices = RandomChoices(seed)
    choices.given["winograd"] = True
    schedule = plan_computation(result, "llvm", weights, 1 + seed, choices).schedule
    assert_like_the_reference(inputs, result, weights, schedule, seed == 1 and [(3, 3, 31, 31)])


def test_splitting_an_axis_into_heads_takes_no_pass():
    x, weight, bias = te.placeholder((64, 96)), te.placeholder((96, 96)), te.placeholder((96,))
    reshaped = topi.reshape(topi.nn.dense(x, weight, bias), (64, 4, 24))
    heads = topi.transpose(reshaped, (1, 0, 2))
    scores = topi.nn.batch_matmul(heads, heads)
    schedule = tw.auto_schedule(scores, constants=[weight, bias])
    assert schedule[reshaped].storage.inlined and schedule[heads].storage.inlined
    assert_like_the_reference([x], scores, [weight, bias], schedule)


def test_transformed_weights_stay_within_their_budget():
    x = te.placeholder((1, 512, 28, 28))
    weights = [te.placeholder((512, 512, 3, 3)) for _ in range(6)]
    for weight in weights:
        x = topi.nn.conv2d(x, weight, 1, 1, 1)
    schedule = plan_computation(x, HASWELL, weights, 1, winograd=True).schedule
    tiles = [step.arguments[1] for step in schedule.steps if step.primitive == "winograd"]
    taps = sum((tile + 2) ** 2 for tile in tiles) + 9 * (6 - len(tiles))
    assert 9 * 6 < taps <= 1.4 * 9 * 6


def gated(rows, width, hidden):
    """Two products that share an epilogue, and a third that reads it."""
    x = te.placeholder((rows, width))
    weights = [te.placeholder(each) for each in [(hidden, width)] * 2 + [(width, hidden)]]
    gate, up = (topi.nn.dense(x, each) for each in weights[:2])
    return x, weights, topi.nn.dense(topi.nn.silu(gate) * up, weights[2])


@pytest.mark.parametrize("rows", [16, 64, 128])
@pytest.mark.parametrize("sizes", [(576, 1536), (768, 2048)])
def test_an_epilogue_of_two_products_is_laid_out_once(rows, sizes):
    _, _, result = gated(rows, *sizes)
    schedule = plan_computation(result, ZEN, (), 2).schedule
    accumulators = [stage.loops.accumulator for stage in schedule.stages]
    assert sum(each is not None and each.epilogue is not None for each in accumulators) == 1


def test_gated_products_are_stored_in_their_epilogue_s_order():
    x, weights, result = gated(128, 576, 1536)
    schedule = plan_computation(result, ZEN, (), 2).schedule
    assert [list(order) for order in orders(schedule).values()] == [[1, 0]] * 3
    random = np.random.default_rng(0)
    a, g, u, d = (random.normal(0, 0.1, list(map(int, t.shape))) for t in (x, *weights))
    kernel = tw.compile([x, *weights], result, schedule=schedule)
    found = kernel(*(each.astype("float32") for each in (a, g, u, d)))
    gate = a @ g.T
    np.testing.assert_allclose(found, (gate / (1 + np.exp(-gate)) * (a @ u.T)) @ d.T, atol=1e-5)
