import random

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, tir

RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return RANDOM.integers(-5, 6, shape).astype("float32")


def strided(tensor, **options):
    strides = [te.var(f"{tensor.name}_stride{n}") for n in range(tensor.ndim)]
    options.setdefault("offset_factor", 1)
    return tir.decl_buffer(tensor.shape, tensor.dtype, tensor.name, strides=strides, **options)


def loops(builder, extents, emit, outer=()):
    if not extents:
        return emit(*outer)
    with builder.for_range(0, extents[0]) as index:
        loops(builder, extents[1:], emit, (*outer, index))


def gemm_intrinsic(m, n, depth, parts="body reset update", mark=0.0):
    """Each statement adds `mark` to what it writes, which shows where it has run."""
    a = te.placeholder((m, depth), name="a")
    b = te.placeholder((depth, n), name="b")
    k = te.reduce_axis((0, depth), name="k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")

    def statements(ins, outs):
        def make(resets, updates):
            builder = tir.ir_builder.create()
            left, right, out = map(builder.buffer_ptr, (*ins, *outs))

            def start(i, j):
                out[i, j] = mark if resets else out[i, j] + mark

            def step(i, j, r):
                out[i, j] += left[i, r] * right[r, j]

            loops(builder, (m, n), start)
            if updates:
                loops(builder, (m, n, depth), step)
            return builder.get()

        kinds = {"body": (True, True), "reset": (True, False), "update": (False, True)}
        return [make(*kind) if name in parts else None for name, kind in kinds.items()]

    return te.decl_tensor_intrin(c.op, statements, "gemm", {x: strided(x) for x in (a, b, c)})


def matmul(m, n, depth, **options):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k, **options), name="C")
    return A, B, C


def tile(stage, m, n, depth=None):
    """Returns the outer loops, and the first loop of the tile."""
    io, jo, ii, ji = stage.tile(*stage.op.axis, m, n)
    if depth is None:
        return (io, jo), ii
    ko, ki = stage.split(stage.op.reduce_axis[0], depth)
    stage.reorder(io, jo, ko, ii, ji, ki)
    return (io, jo, ko), ii


def marks(s, tensors, m, n, depth):
    """What the kernel adds to the true product."""
    a, b, c = numbers(m, depth), numbers(depth, n), np.full((m, n), np.nan, "float32")
    tw.build(s, tensors)(a, b, c)
    return c - a @ b


def elementwise_intrinsic(shape, function, emit, count=1, declare=strided, **options):
    inputs = [te.placeholder(shape, name=f"x{n}") for n in range(count)]
    z = te.compute(shape, lambda *i: function(*(x[i] for x in inputs)), name="z")
    binds = {x: declare(x) for x in (*inputs, z)} if declare else None
    return te.decl_tensor_intrin(z.op, emit, "vector", binds, **options)


def doubling(width=4, **options):
    def emit(ins, outs):
        return outs[0].vstore(0, ins[0].vload(0, f"float32x{width}") * 2.0 + 1000.0)

    return elementwise_intrinsic((width,), lambda x: x * 2.0, emit, **options)


def doubled(shape):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A[i] * 2.0, name="B")
    return A, B, te.create_schedule(B.op)


@pytest.mark.parametrize(("m", "n"), [(8, 6), (9, 7), (3, 6), (1, 1), (0, 6)])
def test_the_body_runs_on_whole_tiles_and_the_ordinary_loops_on_the_rest(m, n):
    tensors = matmul(m, n, 5)
    s = te.create_schedule(tensors[2].op)
    s[tensors[2]].tensorize(tile(s[tensors[2]], 4, 3)[1], gemm_intrinsic(4, 3, 5, "body", mark=1))
    want = np.zeros((m, n))
    want[: m // 4 * 4, : n // 3 * 3] = 1
    np.testing.assert_array_equal(marks(s, tensors, m, n, 5), want)


@pytest.mark.parametrize("parts", ["body reset update", "reset update", "body update", "update"])
def test_a_reduction_in_steps_with_symbolic_sizes(parts):
    tensors = matmul(te.var("m"), te.var("n"), te.var("depth"))
    s = te.create_schedule(tensors[2].op)
    s[tensors[2]].tensorize(tile(s[tensors[2]], 4, 3, 2)[1], gemm_intrinsic(4, 3, 2, parts, mark=1))
    kernel = tw.build(s, tensors)
    for m, n, depth in [(8, 6, 4), (9, 7, 5), (4, 3, 1), (4, 3, 0), (2, 2, 2)]:
        a, b, c = numbers(m, depth), numbers(depth, n), np.full((m, n), np.nan, "float32")
        kernel(a, b, c)
        want = a @ b
        want[: m // 4 * 4, : n // 3 * 3] += depth // 2 + ("reset" in parts)
        np.testing.assert_array_equal(c, want)


def test_an_extent_of_the_intrinsic_is_solved_for_its_variable():
    A, B, C = matmul(8, 6, 4)
    even = gemm_intrinsic(2 * te.var("pairs"), 3, 4, mark=1)
    s = te.create_schedule(C.op)
    s[C].tensorize(tile(s[C], 4, 3)[1], even)
    assert (marks(s, (A, B, C), 8, 6, 4) == 1).all()
    s = te.create_schedule(C.op)
    s[C].tensorize(tile(s[C], 3, 3)[1], even)
    with pytest.raises(tw.ScheduleError, match="extents"):
        tw.lower(s, [A, B, C])


@pytest.mark.parametrize("step", [None, 2])
def test_another_initial_value_is_kept_by_using_only_the_update(step):
    tensors = matmul(8, 6, 4, init=7.0)
    s = te.create_schedule(tensors[2].op)
    s[tensors[2]].tensorize(
        tile(s[tensors[2]], 4, 3, step)[1], gemm_intrinsic(4, 3, step or 4, mark=1)
    )
    assert (marks(s, tensors, 8, 6, 4) == (9 if step else 8)).all()


@pytest.mark.parametrize("seed", range(24))
def test_random_surroundings_keep_the_answer(seed):
    choose = random.Random(seed)
    m, n, depth = (choose.choice([2, 4, 6, 7, 12, 13]) for _ in range(3))
    sides = [choose.choice([1, 2, 3, 4]) for _ in range(3)]
    A, B, C = tensors = matmul(m, n, depth)
    s = te.create_schedule(C.op)
    stage = s[C]
    if choose.random() < 0.4:
        stage = s[s.cache_write(C, "local")]
        stage.compute_at(s[C], s[C].tile(*C.op.axis, 2 * sides[0], 2 * sides[1])[1])
    outer, inner = tile(stage, *sides)
    outer = choose.sample(outer, 3)
    stage.reorder(*outer)
    if choose.random() < 0.5:
        s[s.cache_read(A, "local", [stage.op])].compute_at(stage, choose.choice(outer))
    if choose.random() < 0.3:
        s[s.cache_read(B, "global", [stage.op])].transform_layout(lambda k, j: [j, k])
    if choose.random() < 0.3:
        inner = stage.split(inner, 2)[0]
    if choose.random() < 0.5 and outer[0].iter_type == tir.IterVar.DataPar:
        stage.parallel(outer[0])
    parts = choose.choice(["body reset update", "body update", "update"])
    stage.tensorize(inner, gemm_intrinsic(*sides, parts))
    assert not marks(s, tensors, m, n, depth).any()


@pytest.mark.parametrize("tail", ["auto", "guard", "partition", "shift"])
def test_vector_statements_under_each_tail(tail):
    A, B, s = doubled((3, 10))
    s[B].tensorize(s[B].split(B.op.axis[1], 4, tail=tail)[1], doubling())
    a, b = numbers(3, 10), numbers(3, 10)
    tw.build(s, [A, B])(a, b)
    want = a * 2
    want[:, : 10 if tail == "shift" else 8] += 1000
    np.testing.assert_array_equal(b, want)


def test_a_column_is_described_by_a_variable_stride_but_not_by_a_compact_buffer():
    A, B, s = doubled((4, 5))
    s[B].reorder(*B.op.axis[::-1])
    s[B].tensorize(B.op.axis[0], doubling())
    a, b = numbers(4, 5), numbers(4, 5)
    tw.build(s, [A, B])(a, b)
    np.testing.assert_array_equal(b, a * 2 + 1000)
    s[B].tensorize(B.op.axis[0], doubling(declare=None))
    with pytest.raises(
        tw.ScheduleError, match=r"(?s)stride `1`, but the tile of 'A' has `5`.*te\.var"
    ):
        tw.lower(s, [A, B])


def test_a_fused_loop_that_is_split_within_rows():
    A, B, s = doubled((3, 8))
    s[B].tensorize(s[B].split(s[B].fuse(*B.op.axis), 4)[1], doubling())
    a, b = numbers(3, 8), numbers(3, 8)
    tw.build(s, [A, B])(a, b)
    np.testing.assert_array_equal(b, a * 2 + 1000)


def test_only_tiles_at_a_multiple_of_offset_factor_use_the_intrinsic():
    A, B, s = doubled((4, 6))
    intrinsic = doubling(declare=None, default_buffer_params={"offset_factor": 4})
    s[B].tensorize(s[B].split(B.op.axis[1], 4)[1], intrinsic)
    a, b = numbers(4, 6), numbers(4, 6)
    tw.build(s, [A, B])(a, b)
    want = a * 2
    want[::2, :4] += 1000
    np.testing.assert_array_equal(b, want)


def test_scalar_parameters_and_a_symbolic_length_reach_a_packed_function():
    calls = []

    def scale(source, target, factor, shift):
        calls.append((source.shape, factor, shift))
        target.copyfrom(source.numpy() * factor + shift)

    tw.register_func("test.tensorize.scale", scale, override=True)
    length, factor, shift = te.size_var("length"), te.var("factor", "float32"), te.var("shift")
    intrinsic = elementwise_intrinsic(
        (length,),
        lambda x: x * factor + shift,
        lambda ins, outs, scalars: tir.call_packed("test.tensorize.scale", *ins, *outs, *scalars),
        declare=None,
        scalar_params=[factor, shift],
    )
    A, F = te.placeholder((2, 5), name="A"), te.placeholder((2,), name="F")
    B = te.compute(A.shape, lambda i, j: A[i, j] * F[i] + i * 3, name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(B.op.axis[1], intrinsic)
    a, f, b = numbers(2, 5), np.float32([2, 4]), numbers(2, 5)
    tw.build(s, [A, F, B])(a, f, b)
    np.testing.assert_array_equal(b, a * f[:, None] + [[0], [3]])
    assert calls == [((5,), 2, 0), ((5,), 4, 3)]


IMPORTED = """
define i32 @double_four(ptr %source, i32 %offset, ptr %target) {
  %first = getelementptr float, ptr %source, i32 %offset
  %x = load <4 x float>, ptr %first, align 4
  %y = fadd <4 x float> %x, %x
  store <4 x float> %y, ptr %target, align 4
  ret i32 0
}
"""


def test_an_imported_function_gets_pointers_and_offsets_also_in_place():
    def emit(ins, outs):
        pointers = ins[0].data, ins[0].elem_offset, outs[0].access_ptr("w")
        return tir.call_extern("int32", "double_four", *pointers)

    A, B, s = doubled((3, 9))
    outer, inner = s[B].split(B.op.axis[1], 4)
    s[B].tensorize(inner, elementwise_intrinsic((4,), lambda x: x * 2.0, emit))
    s[B].pragma(outer, "import_llvm", IMPORTED)
    assert "double_four" in str(tw.lower(s.normalize(), [A, B]))
    a = numbers(3, 9)
    want = a * 2
    tw.build(s, [A, B])(a, a)
    np.testing.assert_array_equal(a, want)


def test_a_stencil_window_starts_where_the_tile_reads():
    x = te.placeholder((6,), name="x")
    z = te.compute((4,), lambda i: x[i] - x[i + 2], name="z")

    def emit(ins, outs):
        return outs[0].vstore(0, ins[0].vload(0, "float32x4") - ins[0].vload(2, "float32x4"))

    intrinsic = te.decl_tensor_intrin(z.op, emit)
    A = te.placeholder((20,), name="A")

    def schedule(gap):
        B = te.compute((14,), lambda i: A[i + 1] - A[i + 1 + gap], name="B")
        s = te.create_schedule(B.op)
        s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrinsic)
        return s, [A, B]

    a, b = numbers(20), numbers(14)
    tw.build(*schedule(2))(a, b)
    np.testing.assert_array_equal(b, a[1:15] - a[3:17])
    with pytest.raises(tw.ScheduleError, match=r"where the intrinsic has `x\[i \+ 2\]`"):
        tw.lower(*schedule(3))


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda A, i: A[i] * 3.0, "float32", "has `3.0` where the intrinsic has `2.0`"),
        (lambda A, i: A[i] + 2.0, "float32", r"\+ 2.0` where the intrinsic has `x0\[i0\] \* 2.0`"),
        (
            lambda A, i: A[i] * 2.0,
            "float64",
            "computes float64, but the intrinsic computes float32",
        ),
        (lambda A, i: A[2 * i] * 2.0, "float32", "no fixed part of that storage"),
        (lambda A, i: A[15 - i] * 2.0, "float32", "no fixed part of that storage"),
        (lambda A, i: A[0] * 2.0, "float32", "no fixed part of that storage"),
    ],
)
def test_a_different_computation_is_refused_with_the_difference(function, dtype, message):
    A = te.placeholder((16,), dtype, name="A")
    B = te.compute((8,), lambda i: function(A, i), name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], doubling())
    with pytest.raises(tw.ScheduleError, match=message) as caught:
        tw.lower(s, [A, B])
    assert "stage 'B': cannot tensorize axis 'i.inner'" in str(caught.value)
    assert "s[B].tensorize(" in str(caught.value)


def other_extent(s, A, C):
    return tile(s[C], 2, 4, 4)[1], "extents are \\(i: 2, j: 4\\), but the intrinsic's are"


def other_depth(s, A, C):
    return tile(s[C], 4, 4)[1], "reduce extents are \\(k: 8\\)"


def broken_run(s, A, C):
    outer, inner = tile(s[C], 2, 4, 4)
    s[C].reorder(inner, outer[0])
    return outer[0], "unbroken run of 'i'"


def stage_inside(s, A, C):
    inner = tile(s[C], 4, 4, 4)[1]
    s[s.cache_read(A, "local", [C])].compute_at(s[C], inner)
    return inner, "'A.local' is computed inside it"


def vector_outside(s, A, C):
    outer, inner = tile(s[C], 4, 4, 4)
    s[C].vectorize(outer[1])
    return inner, "'j.outer' is vectorized outside it"


def accumulator(s, A, C):
    outer, inner = tile(s[C], 4, 4, 4)
    s.cache_write(C, "local", at=outer[1])
    return inner, "accumulates in a tile"


def no_update(s, A, C):
    return tile(s[C], 4, 4, 4)[1], "'k.outer' reduces outside it"


@pytest.mark.parametrize(
    "arrange",
    [other_extent, other_depth, broken_run, stage_inside, vector_outside, accumulator, no_update],
)
def test_loops_that_do_not_fit_are_refused(arrange):
    A, B, C = matmul(8, 8, 8)
    s = te.create_schedule(C.op)
    axis, message = arrange(s, A, C)
    s[C].tensorize(axis, gemm_intrinsic(4, 4, 4, "body"))
    with pytest.raises(tw.ScheduleError, match=message):
        tw.lower(s, [A, B, C])


@pytest.mark.parametrize(
    ("reduce", "message"),
    [
        (lambda value, k: te.max(value, axis=k), "reduces by max, but the intrinsic by sum"),
        (lambda value, k: te.sum(value, axis=k, where=k > 0), "where the intrinsic has `True`"),
    ],
)
def test_a_different_reduction_is_refused(reduce, message):
    A, B, _ = matmul(4, 4, 4)
    k = te.reduce_axis((0, 4), name="k")
    C = te.compute((4, 4), lambda i, j: reduce(A[i, k] * B[k, j], k), name="C")
    s = te.create_schedule(C.op)
    s[C].tensorize(C.op.axis[0], gemm_intrinsic(4, 4, 4))
    with pytest.raises(tw.ScheduleError, match=message):
        tw.lower(s, [A, B, C])


def test_a_store_outside_the_declared_buffer_is_refused():
    A, B, s = doubled((8,))
    intrinsic = elementwise_intrinsic(
        (4,), lambda x: x * 2.0, lambda _, outs: outs[0].vstore(4, 0.0)
    )
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrinsic)
    with pytest.raises(tw.BoundsError, match="writes 'z' out of bounds"):
        tw.build(s, [A, B])


def test_bad_declarations_are_refused():
    A, B, s = doubled((4,))
    C = te.compute((4,), lambda i: B[i] + 1.0, name="C")

    def call(ins, outs):
        return tir.call_packed("f")

    for declare, message in [
        (lambda: te.decl_tensor_intrin(B, call), "give tensor.op"),
        (lambda: te.decl_tensor_intrin(C.op, call), "not a placeholder"),
        (lambda: te.decl_tensor_intrin(B.op, lambda ins, outs: None), "no statement"),
        (lambda: te.decl_tensor_intrin(B.op, lambda: None), "needs a function"),
        (lambda: te.decl_tensor_intrin(B.op, call, binds={A: tir.decl_buffer((5,))}), "shape"),
        (lambda: te.decl_tensor_intrin(B.op, call, scalar_params=[1]), "must be variables"),
        (lambda: te.decl_tensor_intrin(B.op, call)(A[0]), "does not offer calling"),
        (lambda: s[B].tensorize(B.op.axis[0], "vector"), "is not a tensor intrinsic"),
    ]:
        with pytest.raises(tw.Error, match=message):
            declare()
