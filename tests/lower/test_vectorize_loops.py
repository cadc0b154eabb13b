import numpy as np
import pytest

from support import loop_programs as programs
from support.loop_checks import (
    accesses,
    assert_same_result,
    found,
    is_plain,
    lowered,
    numbers,
    operators,
    run,
)
from support.loop_programs import (
    ZERO_FLOAT,
    array,
    index,
    kernel,
    load,
    loops,
    sizes,
    store,
    variables,
)
from tilewright.ir.dtype import INDEX, INT32
from tilewright.ir.errors import BoundsError
from tilewright.ir.expr import Apply, Load
from tilewright.ir.operators import cast
from tilewright.ir.statement import Assert, Block, For, If, Prefetch, Store, While
from tilewright.lower.lane_patterns import Pattern

i, j, k = variables("i j k")


def store_lanes(function):
    return [each.value.dtype.lanes for each in found(function, Store)]


@pytest.mark.parametrize(("n", "lanes"), [(3, [3]), (7, [7]), (24, [16, 8]), (203, [32, 8, 3])])
def test_any_length_becomes_a_few_vectors(n, lanes):
    X, Y = array("X", n + 2), array("Y", n)
    nest = loops([(i, (2, n + 2), "vectorized")], store(Y, [i - 2], load(X, i) * 2))
    result = lowered(kernel([X, Y], nest))
    assert store_lanes(result) == lanes
    x = numbers(n + 2)
    np.testing.assert_array_equal(run(result, x, numbers(n)), x[2:] * 2)


@pytest.mark.parametrize("length", [0, 5, 70])
def test_an_unbounded_length_runs_in_steps(length):
    (n,) = sizes("n")
    Y = array("Y", n)
    result = lowered(kernel([Y], loops([(i, n, "vectorized")], store(Y, [i], load(Y, i) * 2))))
    assert store_lanes(result) == [32, 32]
    np.testing.assert_array_equal(run(result, x := numbers(length)), x * 2)


def test_of_nested_vectors_the_outer_is_unrolled_and_threads_inside_are_dropped():
    Y = array("Y", 2, 8, 3)
    headers = [(i, 2, "vectorized"), (j, 8, "vectorized"), (k, 3, "parallel")]
    function = kernel([Y], loops(headers, store(Y, [i, j, k], load(Y, i, j, k) + 1)))
    result = lowered(function)
    assert store_lanes(result) == [8, 8]
    assert {loop.kind for loop in found(result, For)} == {"serial"}
    assert_same_result(function, result, numbers(2, 8, 3))


def test_a_branch_on_data_becomes_masks_that_its_own_stores_cannot_change():
    Y = array("Y", 8)
    y = load(Y, i)
    branch = If(y > 0, store(Y, [i], -y), store(Y, [i], y - 10))
    result = lowered(kernel([Y], loops([(i, 8, "vectorized")], branch)))
    assert store_lanes(result) == [8, 8]
    x = numbers(8)
    np.testing.assert_array_equal(run(result, x), np.where(x > 0, -x, x - 10))


def test_rows_of_a_sparse_matrix_are_summed_in_lanes():
    starts, X, Y = array("starts", 7, dtype="int32"), array("X", 12), array("Y", 6)
    total = array("total", 1)
    bounds = tuple(cast(load(starts, i + at), INDEX) for at in (0, 1))
    steps = (
        store(total, [0], ZERO_FLOAT),
        loops([(k, bounds)], store(total, [0], load(total, 0) + load(X, k))),
        store(Y, [i], load(total, 0)),
    )
    nest = loops([(i, 8, "vectorized")], If(i < 6, Block(steps, (total,))))
    result = lowered(kernel([starts, X, Y], nest))
    assert min(store_lanes(result)) > 1
    cuts, x = np.array([0, 3, 3, 4, 9, 10, 12], "int32"), numbers(12)
    sums = [part.sum() for part in np.split(x, cuts[1:-1])]
    np.testing.assert_array_equal(run(result, cuts, x, numbers(6)), sums)


def test_an_assertion_reports_its_first_failing_lane():
    X = array("X", 8, dtype="int32")
    value = cast(load(X, i), INDEX)
    check = Assert(value < 5, "BoundsError", "found {0} at {1} of {2}", (value, i, index(8)))
    result = lowered(kernel([X], loops([(i, 8, "vectorized")], If(i > 0, check))))
    run(result, np.array([9, 1, 2, 3, 4, 0, 0, 0], "int32"))
    with pytest.raises(BoundsError, match="found 6 at 3 of 8"):
        run(result, np.array([9, 1, 2, 6, 4, 70, 0, 0], "int32"))


def test_a_while_loop_runs_lane_by_lane():
    Y = array("Y", 8)
    halve = While(load(Y, i) > 1, store(Y, [i], load(Y, i) * 0.5))
    function = kernel([Y], loops([(i, 8, "vectorized")], halve))
    result = lowered(function)
    assert store_lanes(result) == [1]
    assert_same_result(function, result, numbers(8))


def test_a_prefetch_asks_once_for_each_cache_line():
    X = array("X", 64)
    result = lowered(kernel([X], loops([(i, 32, "vectorized")], Prefetch(X, (i,)))))
    assert [int(each.indices[0]) for each in found(result, Prefetch)] == [0, 16]


@pytest.mark.parametrize("columns", [56, 19, None])
def test_fused_axes_stay_contiguous(columns):
    result = lowered(programs.bias_add(3, columns or sizes("n")[0]))
    assert all(map(is_plain, accesses(found(result, Store)[0])))
    x, by_row, by_column = numbers(3, columns or 21), numbers(3), numbers(columns or 21)
    want = x + by_row[:, None] * by_column
    np.testing.assert_array_equal(run(result, x, by_row, by_column, x), want)


def test_an_aligned_quotient_has_constant_offsets():
    X, Y = array("X", 16), array("Y", 32)
    nest = loops([(j, 4), (i, 8, "vectorized")], store(Y, [j * 8 + i], load(X, (j * 8 + i) // 2)))
    result = lowered(kernel([X, Y], nest))
    (read,) = found(result, Load)
    assert Pattern.of(read.indices[0]).offsets == (0, 0, 1, 1, 2, 2, 3, 3)
    np.testing.assert_array_equal(run(result, x := numbers(16), numbers(32)), x.repeat(2))


def test_tail_masks_compare_32_bit_lanes():
    result = lowered(programs.vector_add(*sizes("n")))
    masks = [each for each in found(result, Apply) if each.dtype == "boolx8"]
    assert {mask.operands[0].dtype.scalar for mask in masks} == {INT32}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint8"])
@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (4, 16), (16, 6)])
def test_a_transposition_reads_rows_and_shuffles_them(rows, columns, dtype):
    result = lowered(programs.transposition(2 * rows, 2 * columns, rows, columns, dtype))
    assert all(map(is_plain, accesses(result)))
    x = np.arange(4 * rows * columns).astype(dtype).reshape(2 * columns, 2 * rows)
    np.testing.assert_array_equal(run(result, x, np.zeros(x.T.shape, dtype)), x.T)


@pytest.mark.parametrize("reads_its_output", [False, True])
def test_channels_are_interleaved_in_registers(reads_its_output):
    X, Y = array("X", 3, 8), array("Y", 8, 3)
    value = load(X, j, i) + load(Y, i, 0) if reads_its_output else load(X, j, i)
    function = kernel(
        [X, Y], loops([(j, 3, "unrolled"), (i, 8, "vectorized")], store(Y, [i, j], value))
    )
    result = lowered(function)
    assert store_lanes(result) == ([8, 8, 8] if reads_its_output else [4] * 6)
    assert_same_result(
        function, result, np.arange(24, dtype="float32").reshape(3, 8), numbers(8, 3)
    )


@pytest.mark.parametrize(("columns", "lanes"), [(3, 4), (7, 8), (14, 16)])
def test_accumulators_are_padded_to_whole_registers(columns, lanes):
    result = lowered(programs.matmul(4, 2 * columns, 5, rows=2, columns=columns))
    updates = [each for each in found(result, Store) if each.buffer.name == "tile"]
    assert {each.value.dtype.lanes for each in updates} == {lanes}
    assert all(map(is_plain, updates)) and "select" not in operators(result)
    a, b = numbers(4, 5), numbers(5, 2 * columns)
    np.testing.assert_array_equal(run(result, a, b, numbers(4, 2 * columns)), a @ b)


def test_a_tile_keeps_the_lanes_that_a_masked_store_skips():
    X, Y, tile = array("X", 8), array("Y", 8), array("tile", 8)
    (limit,) = sizes("limit")
    lanes = [(i, 8, "vectorized")]
    steps = (
        loops(lanes, store(tile, [i], load(X, i))),
        loops(lanes, If(i < limit, store(tile, [i], ZERO_FLOAT))),
        loops(lanes, store(Y, [i], load(tile, i))),
    )
    result = lowered(kernel([limit, X, Y], Block(steps, (tile,))))
    assert all(map(is_plain, accesses(result))) and "select" in operators(result)
    x = np.arange(1, 9, dtype="float32")
    assert run(result, 3, x, x).tolist() == [0, 0, 0, 4, 5, 6, 7, 8]


def test_a_small_buffer_that_threads_share_keeps_its_masks():
    Y, shared = array("Y", 8), array("shared", 8)
    own = If((i % 2).equal(j), store(shared, [i], load(Y, i) + 1))
    steps = (
        loops([(j, 2, "parallel"), (i, 8, "vectorized")], own),
        loops([(i, 8)], store(Y, [i], load(shared, i))),
    )
    result = lowered(kernel([Y], Block(steps, (shared,))))
    assert not is_plain(found(result, Store)[0])
    np.testing.assert_array_equal(run(result, x := numbers(8)), x + 1)
