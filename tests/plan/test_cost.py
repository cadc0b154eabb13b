"""The cost function and the search, on facts that hold for any processor."""

import pytest

import tilewright as tw
from support.kernel_zoo import ZOO, instantiate
from tilewright import te
from tilewright.graph.body import node_of
from tilewright.graph.choices import Choices
from tilewright.graph.context import Context
from tilewright.graph.dataflow import views_of
from tilewright.graph.kernels import alone
from tilewright.plan.cost import nest_price
from tilewright.plan.frame import frame_of, natural_dimensions
from tilewright.plan.kernels import jobs_of
from tilewright.plan.legality import is_legal
from tilewright.plan.machine import machine_of
from tilewright.plan.moves import plain_nest, with_block, with_lanes, with_tile
from tilewright.plan.planner import plan_computation

HASWELL = tw.Target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell")


def frames(outputs):
    context = Context(te.create_schedule(outputs), HASWELL, 1, None)
    for view in views_of(context).values():
        ((job, _),) = jobs_of(machine_of(HASWELL, 1), alone(node_of(context, view).body), ())
        yield frame_of(job, natural_dimensions(job))


def product(size, names="ABC"):
    A, B = (te.placeholder((size, size), name=name) for name in names[:2])
    k = te.reduce_axis((0, size))
    return te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), names[2])


def tile(frame, rows, vectors):
    return with_tile(frame, with_lanes(frame, plain_nest(frame), 1, vectors), 0, rows)


def test_a_full_register_tile_is_priced_near_the_peak_and_others_by_their_limit():
    (frame,) = frames(product(48))
    peak = 48**3 / (2 * 8)  # two multiply-adds of eight lanes in each cycle
    full, lone, spilled = (nest_price(frame.job, tile(frame, *x)) for x in ((6, 2), (1, 1), (8, 3)))
    assert peak < full.cycles < 1.5 * peak
    assert max(full.terms, key=full.terms.get) == "arithmetic"
    assert max(lone.terms, key=lone.terms.get) == "latency" and lone.cycles > 4 * peak
    assert spilled.terms["spills"] > 0 == full.terms["spills"]
    assert sum(full.terms.values()) == pytest.approx(full.cycles)


def test_blocks_that_fit_a_cache_lower_the_traffic():
    (frame,) = frames(product(1500))
    whole = tile(frame, 6, 2)
    blocked = with_block(frame, with_block(frame, whole, 1, 128), 2, 128)
    far = [nest_price(frame.job, x).terms for x in (whole, blocked)]
    assert far[1]["L3"] + far[1]["main memory"] < (far[0]["L3"] + far[0]["main memory"]) / 10


def test_equal_stages_have_one_body_whatever_their_names():
    (first,), (second,), (other,) = (
        frames(x) for x in (product(64), product(64, "XYZ"), product(65))
    )
    assert first.body is second.body is not other.body


@pytest.mark.parametrize("name", ZOO)
def test_the_plain_nest_is_always_legal(name):
    assert all(is_legal(x, plain_nest(x)) for x in frames(instantiate(name, False)[1]))


def test_offering_choices_changes_no_default():
    plain, offered = (plan_computation(product(300), HASWELL, (), 2, x) for x in (None, Choices()))
    assert plain.schedule.trace() == offered.schedule.trace()
    assert "rejected at" in plain.explanation()


def test_a_star_touches_only_the_rows_of_its_arms():
    U = te.placeholder((68, 68, 64))

    def star(i, j, k):
        return sum(U[i + d, j + 2, k] + U[i + 2, j + d, k] for d in range(5))

    (frame,) = frames(te.compute((64, 64, 64), star))
    row = frame.footprint(frame.reads[0], [1] * (len(frame.extents) - 1) + [64])
    assert row.rows * row.run == 9 * 64 * 4
