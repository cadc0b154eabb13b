"""Equal kernels are lowered once, and kernels that differ in anything are not merged."""

import pickle
import re

import numpy as np
import pytest

import tilewright as tw
from support.gpus import some_gpu
from tilewright import te, topi

SIDE = 8


def built(make):
    """What `make` gives, and the names of the kernels that were lowered for it."""
    runs = []
    with tw.watch_passes(runs.append, verify=True):
        result = make()
    functions = (run.function for run in runs if run.name == "verify_loops")
    return result, [each.name for each in functions if each.is_internal]


def numbers(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def blocks(count):
    """Layers with weights of their own, and what NumPy makes of them."""
    x = y = te.placeholder((4, 32), name="x")
    constants, data = {}, numbers(4, 32)
    want = data
    for layer in range(count):
        w = te.placeholder((32, 32), name=f"w{layer}")
        constants[w] = numbers(32, 32, seed=layer) / 8
        y = topi.nn.softmax(y + topi.nn.dense(y, w))
        want = np.exp(want + want @ constants[w].T)
        want /= want.sum(1, keepdims=True)
    return x, y, constants, data, want


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_more_equal_layers_lower_no_more_kernels(target):
    counts = []
    for layers in (4, 9):
        x, y, constants, data, want = blocks(layers)
        with some_gpu("cuda"):
            kernel, names = built(lambda: tw.compile([x], y, target, constants=constants))
            np.testing.assert_allclose(kernel(data), want, rtol=1e-4)
        counts.append(len(names))
    assert 0 < counts[0] == counts[1]


def mirrored(x, y, i, j):
    return x[i, SIDE - 1 - j] * y[i, j] + 1


def chain(bodies, dtype="float32"):
    """Each stage reads the two tensors before it."""
    tensors = [te.placeholder((SIDE, SIDE), dtype, name) for name in "ab"]
    for number, body in enumerate(bodies):
        x, y = tensors[-2:]
        tensors.append(te.compute(x.shape, lambda i, j: body(x, y, i, j), f"T{number}"))
    return te.create_schedule(tensors[-1].op), tensors


def kernels_of(s, tensors):
    """The names of the kernels, once the program has given the reference's bits."""
    arguments = [*tensors[:2], tensors[-1]]
    module, names = built(lambda: tw.build(s, arguments))
    data = [numbers(SIDE, SIDE, dtype=x.dtype, seed=n) for n, x in enumerate(tensors[:2])]
    want = tw.evaluate(tensors[:2], tensors[-1])(*data)
    module(*data, got := np.zeros_like(want))
    assert got.tobytes() == want.tobytes()
    return names


def total(x, y, i, j, fold=te.sum, start=0):
    k = te.reduce_axis((start, 3))
    return fold(x[i, k] + y[k, j], k)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (mirrored, lambda x, y, i, j: x[i, SIDE - 1 - j] * y[i, j] + 2),
        (mirrored, lambda x, y, i, j: x[i, SIDE - 1 - j] * x[i, j] + 1),
        (mirrored, lambda x, y, i, j: x[j, SIDE - 1 - i] * y[i, j] + 1),
        (mirrored, lambda x, y, i, j: x[i, SIDE - 1 - j] * y[i, j] - 1),
        (lambda x, y, i, j: x[j, i] * y[i, j] * 0.0, lambda x, y, i, j: x[j, i] * y[i, j] * -0.0),
        (
            lambda x, y, i, j: (x[j, i] * 50 + y[i, j]).astype("int32").astype("float32"),
            lambda x, y, i, j: (x[j, i] * 50 + y[i, j]).astype("int32").astype("int8") * 1.0,
        ),
        (total, lambda *given: total(*given, fold=te.max)),
        (total, lambda *given: total(*given, start=1)),
    ],
)  # fmt: skip
def test_definitions_that_differ_are_not_merged(one, other):
    assert kernels_of(*chain([one, one, other, other, one])) == ["T0", "T2"]


def test_the_order_of_equal_inputs_is_kept():
    swapped = lambda x, y, i, j: mirrored(y, x, i, j)  # noqa: E731
    assert kernels_of(*chain([mirrored, swapped, mirrored, swapped])) == ["T0"]


@pytest.mark.parametrize(
    ("change", "names"),
    [
        (lambda stage, i, j: None, ["T0"]),
        (lambda stage, i, j: stage.vectorize(j), ["T0", "T2"]),
        (lambda stage, i, j: stage.split(j, 3), ["T0", "T2"]),
        (lambda stage, i, j: stage.reorder(j, i), ["T0", "T2"]),
        # The readers of a tensor change with its layout, and join it if its stride is padded.
        (lambda stage, i, j: stage.transform_layout(lambda i, j: [j, i]), ["T0", "T2", "T3", "T4"]),
        (lambda stage, i, j: stage.storage_align(i, 16, 3), ["T0", "T4"]),
    ],
)
def test_schedules_that_differ_are_not_merged(change, names):
    s, tensors = chain([mirrored] * 7)
    change(s[tensors[4]], *tensors[4].op.axis)
    assert kernels_of(s, tensors) == names


def test_dtypes_and_size_variables_tell_kernels_apart():
    n, m = te.var("n"), te.var("m")
    inputs = [te.placeholder((x,), y) for x, y in [(n, "int32"), (m, "int32"), (n, "int8")]]
    shift, outputs = te.var("shift", "int8"), []
    for x in inputs:
        for _ in range(4):
            x = te.compute(x.shape, lambda i: x[x.shape[0] - 1 - i] * x[0] + shift)
        outputs.append(x)
    s = te.create_schedule([each.op for each in outputs])
    kernel, names = built(lambda: tw.compile([*inputs, shift], outputs, schedule=s))
    data = [numbers(5, dtype="int32"), numbers(9, dtype="int32"), numbers(5, dtype="int8")]
    for x, got in zip(data, kernel(*data, 3), strict=True):
        for _ in range(4):
            x = x[::-1] * x[0] + 3
        np.testing.assert_array_equal(got, x)
    assert len(names) == 9  # only the two in the middle of each chain touch no argument


def test_a_failed_check_names_its_own_stage_and_line():
    x = te.placeholder((4,), "int32", "x")
    first = te.compute((4,), lambda i: x[x[i]] + 1, "first")
    second = te.compute((4,), lambda i: first[first[i]] + 1, "second")
    third = te.compute((4,), lambda i: second[second[i]] + 1, "third")
    kernel = tw.compile([x], third, schedule=te.create_schedule(third.op))
    for value, stage, read in [(4, first, x), (3, second, first), (2, third, second)]:
        message = rf"'{stage.name}' reads '{read.name}' out .*\n.*:{stage.op.location.line}$"
        with pytest.raises(tw.BoundsError, match=message):
            kernel(np.full(4, value, "int32"))
    assert (kernel(np.full(4, 1, "int32")) == 4).all()


def test_sizes_are_checked_before_any_kernel_runs():
    n = te.var("n")
    tensors = [te.placeholder((n,), name="x")]
    for number in range(4):
        x = tensors[-1]
        tensors.append(te.compute((n,), lambda i: x[i] + x[2], f"T{number}"))
    module = tw.build(te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]])
    with pytest.raises(tw.BoundsError, match="'T0' reads 'x'"):
        module(np.ones(2, "float32"), np.ones(2, "float32"))


@pytest.mark.parametrize(("mirror", "pairs"), [(False, ((0, 2), (1, 2))), (True, ((1, 2),))])
def test_an_output_may_be_an_input_that_its_kernel_reads_just_in_time(mirror, pairs):
    a = te.placeholder((40,), name="a")
    y = b = te.placeholder((40,), name="b")
    for _ in range(3):
        x = y
        y = te.compute((40,), lambda i: x[39 - i] - a[39 - i if mirror else i])
    module = tw.build(te.create_schedule(y.op), [a, b, y])
    assert module.signatures[0].in_place == pairs
    first, want = numbers(40), numbers(40, seed=1)
    second = want.copy()
    for _ in range(3):
        want = want[::-1] - (first[::-1] if mirror else first)
    module(first, second, first)
    np.testing.assert_array_equal(first, want)


@pytest.mark.parametrize("group", [1, 4])
def test_a_long_chain_is_one_kernel_over_two_buffers(group):
    x = y = te.placeholder((128, 128), name="x")
    steps = []
    for _ in range(40):
        last = y
        y = te.compute(
            x.shape, lambda i, j: te.if_then_else(i > 0, last[i - 1, j], 0) - last[i, 127 - j]
        )
        steps.append(y)
    s = te.create_schedule(y.op)
    for number, step in enumerate(steps):
        if (root := steps[number - number % group + group - 1]) is not step:
            s[step].compute_at(s[root], root.op.axis[0])
            s[step].slide()
    kernel, names = built(lambda: tw.compile([x], y, schedule=s))
    want = data = numbers(128, 128)
    for _ in steps:
        want = np.pad(want, [(1, 0), (0, 0)])[:-1] - want[:, ::-1]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(kernel))(data), want)
    sizes = re.findall(r"call noalias align 64 ptr %\w+\(i64 (\d+)\)", kernel.module.get_source())
    assert (len(names), sizes) == (1, [str(2 * data.nbytes)])


def test_a_stage_between_two_readers_of_a_scan_is_in_its_kernel():
    def layer(x):
        state = te.placeholder(x.shape, name="state")
        update = te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j])
        sums = te.scan(te.compute((1, 4), lambda t, j: x[0, j]), update, state)
        twice = te.compute((4,), lambda j: sums[4, j]) * 2
        return te.compute(x.shape, lambda t, j: twice[j] - sums[t, j])

    x = y = te.placeholder((5, 4), name="x")
    want = data = numbers(5, 4)
    for _ in range(3):
        y, want = layer(y), 2 * want.sum(0) - want.cumsum(0)
    kernel, names = built(lambda: tw.compile([x], y, schedule=te.create_schedule(y.op)))
    np.testing.assert_array_equal(kernel(data), want)
    assert len(names) == 1
