"""Every spelling of a reduction reaches one form, and keeps NumPy's answer."""

import json

import numpy as np
import pytest

import tilewright as tw
from support.evaluation import ints, like
from tilewright import te, topi
from tilewright.graph.canonical import canonicalize
from tilewright.ir.expr import TRUE
from tilewright.ir.statement import For, walk

A, B = (
    ints(37, 37, low=-9, high=9).astype("float64"),
    ints(37, 21, low=-9, high=9).astype("float64"),
)


def canonical(*outputs):
    s = te.create_schedule([each.op for each in outputs])
    canonicalize(s)
    return s


def primitives(s):
    return [step[0] for step in s.trace()]


def run(s, inputs, *arrays):
    """The outputs, from a replay of the schedule's stored trace."""
    replayed = te.create_schedule(s.outputs)
    replayed.replay(json.loads(json.dumps(s.trace())))
    outputs = [op.output(0) for op in s.outputs]
    return tw.compile(inputs, outputs, schedule=replayed)(*arrays)


def tile(s, product, operand, epilogue=None):
    """Blocks of the reduction around a register tile, with a pack."""
    (i, j), (k,) = s[product].op.axis, s[product].op.reduce_axis
    rows, columns, row, column = s[product].tile(i, j, 3, 4, tail="pad")
    block, step = s[product].split(k, 10)
    s[product].reorder(columns, block, rows, step, row, column)
    s[product].unroll(row)
    s[product].vectorize(column)
    s.cache_write(product, "local", at=rows, epilogue=epilogue)
    s[product].pack(operand, block)


def spelled(spelling, a, b, low, high, inside):
    """`b` times the part of `a` in which `low(i) <= k < high(i)`, or `inside(i, k)`."""
    nothing = te.const(0, a.dtype)
    masked = te.compute(a.shape, lambda i, k: te.if_then_else(inside(i, k), a[i, k], nothing))

    def element(i, j):
        k = te.reduce_axis((low(i), high(i)) if spelling == "range" else (0, a.shape[1]), "k")
        term = a[i, k] * b[k, j]
        if spelling == "term":
            term = te.if_then_else(inside(i, k), term, nothing)
        elif spelling == "other side":
            term = te.if_then_else(~inside(i, k), nothing, term)
        elif spelling == "producer":
            return te.sum(masked[i, k], axis=k)
        return te.sum(term, axis=k, where=inside(i, k) if spelling == "where" else None)

    return te.compute(b.shape, element, "product")


@pytest.mark.parametrize("spelling", ["range", "where", "term", "other side"])
def test_a_triangle_takes_packs_and_tiles_and_its_loop_starts_at_the_diagonal(spelling):
    a, b = like(A), like(B, "B")
    product = spelled(spelling, a, b, lambda i: i + 1, lambda i: 37, lambda i, k: k > i)
    s = canonical(product)
    assert str(s[product].op.definition.condition) == "i < k"
    assert "for k in range(i + 1, 37)" in str(tw.lower(s, [a, b, product]))
    tile(s, product, b)
    loops = walk(tw.lower(s, [a, b, product])["main"].body)
    steps = [x for x in loops if isinstance(x, For) and x.var.name == "k.inner"]
    assert "i.outer" in {var.name for var in steps[-1].start.variables}
    np.testing.assert_array_equal(run(s, [a, b], A, B)[0], np.triu(A, 1) @ B)


@pytest.mark.parametrize("spelling", ["range", "where"])
def test_a_producer_covers_only_the_terms_that_count(spelling):
    a, b = like(A), like(B, "B")
    doubled = te.compute(a.shape, lambda i, k: a[i, k] * 2, "doubled")
    product = spelled(spelling, doubled, b, lambda i: 0, lambda i: i + 1, lambda i, k: k <= i)
    s = canonical(product)
    s[doubled].compute_at(s[product], product.op.axis[0])
    assert "range(37)" not in str(tw.lower(s, [a, b, product])).partition("range(37)")[2]
    np.testing.assert_array_equal(run(s, [a, b], A, B)[0], np.tril(2 * A) @ B)


def test_a_sum_of_a_masked_tensor_takes_its_mask():
    a, b = like(A), like(B, "B")
    total = spelled("producer", a, b, None, None, lambda i, k: k <= i)
    s = canonical(total)
    assert str(s[total].op.definition.condition) == "k <= i"
    np.testing.assert_array_equal(run(s, [a], A)[0][:, 0], np.tril(A).sum(1))


@pytest.mark.parametrize("spelling", ["range", "where", "term"])
@pytest.mark.parametrize(("reach", "extent"), [(2, 5), (10, 37)])
def test_a_narrow_band_is_a_window_and_a_wide_one_a_box(spelling, reach, extent):
    a, b = like(A), like(B, "B")
    ends = (lambda i: te.max(i - reach, 0), lambda i: te.min(i + reach + 1, 37))
    product = spelled(spelling, a, b, *ends, lambda i, k: te.abs(i - k) <= reach)
    s = canonical(product)
    assert int(s[product].op.reduce_axis[0].dom.extent) == extent
    tile(s, product, b)
    want = np.triu(np.tril(A, reach), -reach) @ B
    np.testing.assert_array_equal(run(s, [a, b], A, B)[0], want)


def test_a_vectorized_reduce_axis_of_symbolic_length_stops_at_the_diagonal():
    n = te.size_var("n")
    a = te.placeholder((n, n), "float64")

    def row(i):
        k = te.reduce_axis((0, i), "k")
        return te.sum(a[i, k], axis=k, where=a[i, k + 1] > 0)

    total = te.compute((n,), row)
    s = canonical(total)
    s[total].vectorize(s[total].split(s[total].op.reduce_axis[0], 8)[1])
    want = np.tril(A[:, :-1] * (A[:, 1:] > 0), -1).sum(1)
    np.testing.assert_array_equal(run(s, [a], A)[0], want)


def test_ranges_from_data_and_plain_networks_are_left_alone():
    values, offsets = te.placeholder((50,)), te.placeholder((6,), "int32")

    def row(i):
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(values[k], axis=k)

    sums, x = te.compute((5,), row), te.placeholder((64, 64))
    projections = [topi.matmul(x, te.placeholder((64, 64))) for _ in range(3)]
    keys = te.placeholder((1001, 8))
    heads = [topi.nn.attention(keys, keys, keys, causal=causal) for causal in (False, True)]
    s = canonical(sums, *projections, *heads, topi.nn.softmax(x), topi.sum(x, 0))
    assert not s.trace()
    with pytest.raises(tw.ScheduleError, match="depend on data"):
        s.rectangularize(sums)
    s[projections[0]].split(projections[0].op.axis[0], 2)
    with pytest.raises(tw.ScheduleError, match="scheduled already"):
        s.rectangularize(projections[0])


def gram(b):
    k = te.reduce_axis((0, b.shape[1]), "k")
    return te.compute((37, 37), lambda i, j: te.sum(b[i, k] * b[j, k], axis=k), "gram")


@pytest.mark.parametrize("spelling", ["direct", "scaled", "mirrored"])
def test_only_the_triangle_that_is_read_is_reduced(spelling):
    b, want = like(B), B @ B.T
    product = gram(b)
    source = product * 2 if spelling == "scaled" else product
    other = (lambda i, j: product[j, i]) if spelling == "mirrored" else (lambda i, j: 7)
    out = te.compute((37, 37), lambda i, j: te.if_then_else(j > i, other(i, j), source[i, j]))
    s = canonical(out)
    assert str(s[product].op.definition.condition) == "j <= i"
    tile(s, product, b, out if spelling == "direct" else None)
    if spelling != "mirrored":
        want = np.where(np.tri(37), want * (2 if spelling == "scaled" else 1), 7)
    np.testing.assert_array_equal(run(s, [b], B)[0], want)
    with pytest.raises(tw.Error, match="skip_unread leaves parts of it out"):
        tw.build(s, [b, source, out])


def test_a_reduction_that_is_also_read_elsewhere_is_computed_whole():
    product = gram(like(B))
    lower = te.compute((37, 37), lambda i, j: te.if_then_else(j <= i, product[i, j], 0))
    for other in (product, te.compute((37,), lambda j: product[0, j])):
        s = canonical(lower, other)
        assert s[product].op.definition.condition is TRUE
        with pytest.raises(tw.ScheduleError, match="cannot skip_unread"):
            s.skip_unread(product)


def test_an_element_that_is_checked_as_an_index_is_needed_on_the_side_not_taken():
    a, k = te.placeholder((5, 5, 3), "int32"), te.reduce_axis((0, 3))
    least = te.compute((5, 5), lambda i, j: te.min(a[i, j, k], axis=k))
    out = te.compute((5, 5), lambda i, j: tw.tir.Select(j <= i, a[least[i, j], 0, 0], 0))
    assert not canonical(out).trace()


def test_a_cholesky_factor_skips_both_triangles_inside_its_scan():
    matrix = A @ A.T + 37 * np.eye(37)
    a, u = like(matrix), like(matrix, "U")

    def earlier(t, j):
        k = te.reduce_axis((0, t), "k")
        return te.sum(u[k, t] * u[k, j], axis=k)

    def row(t, j):
        return te.if_then_else(j >= t, (a[t, j] - p[t, j]) / te.sqrt(a[t, t] - p[t, t]), 0.0)

    p = te.compute((37, 37), earlier)
    first = te.compute((1, 37), lambda _, j: a[0, j] / te.sqrt(a[0, 0]))
    s = canonical(te.scan(first, te.compute((37, 37), row), u))
    assert primitives(s) == ["rectangularize", "skip_unread"]
    outer, inner = s[p].split(p.op.axis[1], 8)
    s[p].reorder(outer, s[p].op.reduce_axis[0], inner)
    s[p].vectorize(inner)
    s.cache_write(p, "local", at=outer)
    np.testing.assert_allclose(run(s, [a], matrix)[0], np.linalg.cholesky(matrix).T, atol=1e-12)


def test_siblings_share_one_loop_unless_one_needs_another():
    a = like(A)
    total, squares, top = topi.sum(a, 1), topi.sum(a * a, 1), topi.max(a, 1)
    gaps = topi.sum(topi.expand_dims(top, 1) - a, 1)
    s = canonical(total + 1, gaps, squares)
    assert primitives(s) == ["merge_reductions"]
    assert sorted(x.op.num_outputs for x in s.stages if x.op.reduce_axis) == [1, 3]
    wanted = A.sum(1) + 1, (A.max(1, keepdims=True) - A).sum(1), (A * A).sum(1)
    np.testing.assert_array_equal(run(s, [a], A), wanted)
    for tensors, reason in (([top, gaps], "needs the result"), ([top, topi.sum(a)], "differ")):
        with pytest.raises(tw.ScheduleError, match=reason):
            te.create_schedule([each.op for each in tensors]).merge_reductions(tensors)


def test_a_sum_over_a_broadcast_reads_its_operands_itself():
    a, b = like(A), like(B, "B")
    gaps = topi.expand_dims(a, 2) - topi.expand_dims(b, 0)
    s = canonical(distances := topi.sum(gaps * gaps, 1))
    assert primitives(s) == ["absorb", "absorb"]
    assert len(s[distances].op.input_tensors) == 2
    np.testing.assert_array_equal(run(s, [a, b], A, B)[0], ((A[..., None] - B) ** 2).sum(1))
    assert not primitives(canonical(distances, gaps))
    k = te.reduce_axis((0, 37))
    shifted = te.compute(B.shape, lambda i, j: te.sum(gaps[i, k + 1, j], axis=k))
    for producer, reason in ((gaps, "in range"), (a, "not an elementwise stage")):
        with pytest.raises(tw.ScheduleError, match=reason):
            te.create_schedule(shifted.op).absorb(shifted, producer)


def test_scatters_to_the_same_places_are_merged():
    places = ints(37, high=5)
    a, where = like(A[0]), like(places, "where")
    sums, counts = (te.scatter((5,), (37,), where, value, te.sum) for value in (a, 1))
    s = canonical(sums, counts)
    assert primitives(s) == ["merge_reductions"]
    got = run(s, [a, where], A[0], places)
    np.testing.assert_array_equal(got, [np.bincount(places, A[0]), np.bincount(places)])
