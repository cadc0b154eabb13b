import mmap
import pickle
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.testing import assert_array_equal

import tilewright as tw
from support.views import check_views, guarded, protect
from tilewright import te, topi
from tilewright.ir.errors import ArgumentError, BoundsError
from tilewright.runtime import variants

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def at_once(monkeypatch):
    """Small arrays get variants too."""
    monkeypatch.setattr(variants.Tally, "add", lambda self, size: True)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).random(shape).astype(dtype)


def is_native(function, *arguments):
    """Whether a repeated call runs no Python."""
    function(*arguments)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    function(*arguments)
    sys.setprofile(None)
    return "call" not in events


def peak_bytes(call):
    call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def doubler(*shape):
    A = te.placeholder([te.var(x) if isinstance(x, str) else x for x in shape])
    return tw.compile([A], A * 2).module


def blur(A):
    last = A.shape[1] - 1
    return te.compute(A.shape, lambda i, j: A[i, te.max(j - 1, 0)] + A[i, te.min(j + 1, last)])


def layers(A):
    """Equal kernels, which are lowered as calls of one function."""
    return topi.nn.softmax(topi.nn.softmax(topi.nn.softmax(A, axis=0)), axis=0)


def softmax(a, axis):
    return np.exp(a) / np.exp(a).sum(axis, keepdims=True)


F = "float32"
PROGRAMS = {
    "sum of two": (topi.add, np.add, [((3, 9, 37), F)] * 2),
    "bytes": (topi.maximum, np.maximum, [((5, 70), "uint8")] * 2),
    "blur": (
        blur,
        lambda a: (
            np.pad(a, [(0, 0), (1, 1)], "edge")[:, :-2] + np.pad(a, [(0, 0), (1, 1)], "edge")[:, 2:]
        ),
        [((6, 45), "float64")],
    ),
    "total": (topi.sum, np.sum, [((23, 41), F)]),
    "maxima": (lambda A: topi.max(A, axis=1), lambda a: a.max(1), [((19, 35), "int32")]),
    "product": (topi.matmul, np.matmul, [((9, 21), F), ((21, 18), F)]),
    "gather": (lambda A, J: topi.take(A, J, mode="clip"), np.take, [((300,), F), ((37,), "int32")]),
    "layers": (layers, lambda a: softmax(softmax(softmax(a, 0), 1), 0), [((4, 8), F)]),
    "loop": (
        lambda A: te.iterate(lambda t, x: topi.flip(x, 1) * 0.5 + A, A, 3),
        lambda a: ((a[:, ::-1] * 0.5 + a)[:, ::-1] * 0.5 + a)[:, ::-1] * 0.5 + a,
        [((3, 20), F)],
    ),
    "sort": (topi.sort, np.sort, [((3, 10), F)]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_random_views_give_the_bits_of_their_copies(name, at_once):
    function, reference, forms = PROGRAMS[name]
    inputs = [te.placeholder(*form) for form in forms]
    kernel, random = tw.compile(inputs, function(*inputs)), np.random.default_rng(len(name))
    check_views(random, kernel, forms, reference)


def test_symbolic_shapes_with_ones_and_zeros(at_once):
    A = te.placeholder((te.var("n"), te.var("m")))
    kernel, random = tw.compile([A], topi.sum(A * A, axis=1)), np.random.default_rng(0)
    for shape in [(7, 50), (20, 1), (4, 0)]:
        check_views(random, kernel, [(shape, F)], lambda a: (a * a).sum(1))


def test_a_broadcast_does_not_change_which_products_are_fused(at_once):
    A, x = te.placeholder((8, 32)), te.placeholder((8, 1))
    kernel = tw.compile([A, x], topi.sum(A * x, axis=0))
    for seed in range(1, 9):
        view, scales = np.broadcast_to(numbers(8, seed)[:, :1], (8, 32)), numbers(8, 1)
        assert_array_equal(kernel(view, scales), kernel(view.copy(), scales))


def test_fused_axes_walk_the_rows_of_a_view(at_once):
    for shape in [(7, 21), (te.var("n"), te.var("m"))]:
        A = te.placeholder(shape)
        rows, columns = (te.reduce_axis((0, extent)) for extent in shape)
        total = te.compute((), lambda: te.sum(A[rows, columns], axis=[rows, columns]))
        kernel = tw.compile([A], A - total)
        check_views(np.random.default_rng(2), kernel, [((7, 21), F)], lambda a: a - a.sum())


def test_a_few_variants_serve_every_pitch(at_once):
    module = doubler(3, 5)
    for pitch in range(6, 30):
        view, out = numbers(3, pitch)[:, :5], np.empty((3, 5), F)
        assert is_native(module, view, out)
        assert_array_equal(out, view * 2)
    assert len(module.entry_func.launcher._variants.made) == 5


def test_small_arrays_are_copied_until_calls_have_repeated():
    module, view, out = doubler(3, 7), numbers(7, 3).T, np.empty((3, 7), F)
    assert not is_native(module, view, out)
    for _ in range(2000):
        module(view, out)
    assert is_native(module, view, out)


def test_large_views_are_not_copied():
    a, out = numbers(640, 640)[20:-20, 20:-20], np.zeros((640, 640), F)[20:-20, 20:-20]
    A = te.placeholder(a.shape)
    B = te.compute(a.shape, lambda i, j: -A[i, j])
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(s[B].fuse(*B.op.axis), 16)[1])
    built, lowered, traced = (
        tw.build(s, [A, B]),
        tw.build(tw.lower(s, [A, B])),
        tw.jit(lambda x: -x),
    )
    for call in [
        lambda: built(a, out),
        lambda: lowered(tw.nd.from_dlpack(a), out),
        lambda: traced(a, out=out),
        lambda: topi.multiply(a, -1, out=out),
    ]:
        out[...] = 0
        assert peak_bytes(call) < a.nbytes / 10
        assert_array_equal(out, -a)


def test_pytorch_views_are_not_copied():
    torch = pytest.importorskip("torch")
    a, out, module = (
        torch.rand(600, 640)[:, 40:].T,
        torch.zeros(600, 1200)[:, ::2],
        doubler(600, 600),
    )
    assert peak_bytes(lambda: module(a, out)) < a.nbytes / 10
    assert torch.equal(out, a * 2)


def test_eager_calls_merge_only_the_dimensions_that_lie_together(at_once):
    a, row = numbers(4, 70, 80)[:, 3:, :], np.broadcast_to(numbers(80), (67, 80))
    out = np.zeros((4, 67, 90), F)
    topi.subtract(a, row, out=out[..., 5:-5])
    assert_array_equal(out, np.pad(a - row, [(0, 0), (0, 0), (5, 5)]))
    with pytest.raises(ArgumentError, match="distinct elements"):
        topi.subtract(a, row, out=as_strided(out, a.shape, (0, 360, 4)))


def test_windows_and_fields(at_once):
    module, out = doubler("n", 4), np.empty((9, 4), F)
    aligned, packed = (np.zeros((9, 4), [("x", kind), ("y", F)]) for kind in ("i8", "u1"))
    aligned["y"] = packed["y"] = numbers(9, 4)
    for view in (sliding_window_view(numbers(12), 4), aligned["y"], packed["y"]):
        assert is_native(module, view, out) == view.flags.aligned
        assert_array_equal(out, view * 2)


OVERLAPS = {
    "the same view": lambda a: (a[:6, :6], a[:6, :6]),
    "interleaved": lambda a: (a[:6, :12:2], a[:6, 1:12:2]),
    "side by side": lambda a: (a[:6, :6], a[:6, 6:12]),
    "shifted": lambda a: (a[:6, :6], a[1:7, 1:7]),
    "transposed": lambda a: (a[:6, :6], a[:6, :6].T),
    "reversed": lambda a: (a[:6, :6], a[5::-1, :6]),
    "compact over a view": lambda a: (a.ravel()[3:39].reshape(6, 6), a[:6, :6]),
}


def test_an_input_is_read_as_it_was_before_the_call(at_once):
    module = doubler(6, 6)
    for name, views in OVERLAPS.items():
        actual, expected = numbers(8, 14), numbers(8, 14)
        for _ in range(2):
            module(*views(actual))
            source, target = views(expected)
            target[...] = source * 2
        assert_array_equal(actual, expected, name)
    assert is_native(module, *OVERLAPS["the same view"](actual))


def test_a_row_is_written_into_a_slice_in_place(at_once):
    cache, row, t = te.placeholder((2, 5, 8)), te.placeholder((2, 8)), te.var("t")
    written = te.scatter(cache.shape, (2, 8), lambda h, d: (h, t, d), row, init=cache)
    module, memory = tw.compile([cache, row, t], written).module, np.zeros((2, 9, 8), F)
    view, expected = memory[:, 2:7], memory.copy()
    expected[:, 5] = numbers(2, 8)
    assert is_native(module, view, numbers(2, 8), 3, view)
    assert_array_equal(memory, expected)


def test_views_with_one_span_and_other_steps_are_not_one_array(at_once):
    module, memory = doubler("n", "m", "k"), numbers(100)
    first, second = (
        as_strided(memory, (3, 3, 5), (4 * x, 4 * y, 4)) for x, y in [(30, 6), (28, 8)]
    )
    assert is_native(module, first, first)
    expected = first * 2
    module(first, second)
    assert_array_equal(second, expected)


def test_an_output_that_overlaps_itself_is_not_written_where_it_lies(at_once):
    module, memory = doubler("n", "m"), numbers(60)
    assert is_native(module, numbers(4, 5), as_strided(memory, (4, 5), (24, 4)))
    assert not is_native(module, numbers(4, 8), as_strided(memory, (4, 8), (24, 4)))


def test_no_byte_beside_an_output_is_written_even_with_its_old_value(at_once):
    page = mmap.PAGESIZE // 4
    memory = guarded(6 * page, F, True)
    for gap in (1, 3, 5):
        protect(memory, gap, 1, mmap.PROT_READ)
    module, rows = doubler("n", "m"), memory.reshape(3, 2 * page)
    for out in (rows[:, page - 37 : page], rows[:, :37], rows[:, page - 73 : page : 2]):
        module(numbers(3, 37), out)
        assert_array_equal(out, numbers(3, 37) * 2)


def test_streaming_stores_start_anywhere_in_a_line(at_once):
    A = te.placeholder((5, 100), "int16")
    B = te.compute(A.shape, lambda i, j: A[i, j].astype(F))
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[1], 32)[1])
    s[B].store_non_temporal()
    module, a = tw.build(s, [A, B]), np.arange(500, dtype="int16").reshape(5, 100)
    for start in range(17):
        out = np.zeros((5, 121), F)
        module(a, out[:, start : start + 100])
        assert_array_equal(out, np.pad(a, [(0, 0), (start, 21 - start)]))


def test_a_variant_reports_what_the_kernel_does(at_once):
    A, index = te.placeholder((te.var("n"),), name="A"), te.placeholder((4,), "int32")
    kernel = tw.compile([A, index], te.compute((4,), lambda i: A[index[i]]))
    with pytest.raises(BoundsError, match="'A'"):
        kernel(numbers(20)[::2], np.int32([0, 1, 10, 2]))


def test_a_loaded_kernel_copies(at_once):
    module, view, out = pickle.loads(pickle.dumps(doubler(3, 5))), numbers(5, 3).T, numbers(3, 9)
    assert not is_native(module, view, out[:, :5])
    assert_array_equal(out[:, :5], view * 2)


def test_threads_fill_the_columns_of_one_array(at_once):
    module, a, out = doubler(50), numbers(50, 8), np.zeros((50, 8), F)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: module(a[:, n % 8], out[:, n % 8]), range(200)))
    assert_array_equal(out, a * 2)


def test_variants_are_freed_with_their_module(at_once):
    module = doubler(3, 5)
    module(numbers(5, 3).T, np.empty((3, 5), F))
    (variant,) = map(weakref.ref, module.entry_func.launcher._variants.made.values())
    del module
    assert variant() is None
