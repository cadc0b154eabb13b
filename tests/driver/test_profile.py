"""`profile` names each loop nest, and counts its work."""

import json
import pickle

import numpy as np
import pytest

import tilewright as tw
from tilewright import te, topi
from tilewright.driver.profiling import roofline


@pytest.fixture(autouse=True)
def known_limits(monkeypatch):
    monkeypatch.setattr(roofline, "peak_operations", lambda *_, **__: 1e13)
    monkeypatch.setattr(roofline, "bandwidth", lambda *_, **__: 1e13)


def two_stages(rows):
    a = te.placeholder((rows, 48), name="A")
    k = te.reduce_axis((0, 48), "k")
    b = te.compute(a.shape, lambda i, j: a[i, j] * 2 + 1, "B")
    c = te.compute((rows,), lambda i: te.sum(b[i, k], k), "C")
    return te.create_schedule(c.op), a, b, c


def work(profile):
    return [(x.name, x.fused, x.operations, x.bytes) for x in profile.stages]


@pytest.mark.parametrize("rows", [20, te.var("n")], ids=["static", "symbolic"])
def test_a_module_gives_each_stage_and_still_computes(rows):
    schedule, a, _, c = two_stages(rows)
    data, sums = np.ones((20, 48), "float32"), np.zeros(20, "float32")
    profile = tw.build(schedule, [a, c]).profile(data, sums, seconds=0)
    assert work(profile) == [("B", (), 2 * 960, 8 * 960), ("C", (), 960, 4 * 980)]
    assert (sums == 144).all()
    first, second = profile.stages
    assert profile.seconds == first.seconds + second.seconds
    assert first.roofline.bound == "memory"
    assert first.roofline.share == pytest.approx(8 * 960 / 1e13 / first.seconds)
    assert [line.split()[0] for line in str(profile).splitlines()] == ["stage", "B", "C", "total"]


@pytest.mark.parametrize("how", ["inlined", "attached"])
def test_fused_stages_are_one_line_as_they_were_when_built(how):
    schedule, a, b, c = two_stages(20)
    if how == "inlined":
        schedule[b].compute_inline()
    else:
        schedule[b].compute_at(schedule[c], c.op.axis[0])
    module = tw.build(schedule, [a, c])
    schedule[b].compute_root()
    profile = module.profile(np.ones((20, 48), "float32"), np.zeros(20, "float32"), seconds=0)
    assert work(profile) == [("C", ("B",), 3 * 960, 4 * 980)]


def test_stages_that_share_loops_are_one_line():
    a = te.placeholder((30,), name="A")
    b, c = (te.compute((30,), lambda i: a[i] + 1, name) for name in "BC")
    schedule = te.create_schedule([b.op, c.op])
    schedule[c].compute_with(schedule[b], b.op.axis[0])
    profile = tw.build(schedule, [a, b, c]).profile(*np.zeros((3, 30), "float32"), seconds=0)
    assert work(profile) == [("B", ("C",), 60, 360)]


def test_a_kernel_leaves_out_what_was_computed_from_constants():
    x, weight = te.placeholder((64, 256)), te.placeholder((128, 256))
    y = topi.nn.dense(x, topi.exp(weight))
    kernel = tw.compile([x], y, constants={weight: np.zeros((128, 256), "float32")})
    (stage,) = kernel.profile(np.ones((64, 256), "float32"), seconds=0).stages
    assert (stage.operations, stage.shape) == (2 * 64 * 128 * 256, "64 x 128")
    assert stage.roofline.bound == "compute"


def test_a_look_up_counts_only_what_it_reads():
    table, rows = te.placeholder((1000, 8)), te.placeholder((5,), "int32")
    kernel = tw.compile([table, rows], topi.take(table, rows, axis=0))
    profile = kernel.profile(np.ones((1000, 8), "float32"), np.ones(5, "int32"), seconds=0)
    assert [stage.bytes for stage in profile.stages] == [4 * (40 + 5 + 40)]


def test_work_that_cannot_be_counted_is_still_timed():
    x = te.placeholder((4, 50))
    state = te.placeholder((4, 50))
    init = te.compute((1, 50), lambda _, j: x[0, j], "init")
    update = te.compute((4, 50), lambda t, j: state[t - 1, j] + x[t, j], "update")
    kernel = tw.compile([x], topi.sort(te.scan(init, update, state, name="scan")))
    profile = kernel.profile(np.ones((4, 50), "float32"), seconds=0)
    assert [x.fused for x in profile.stages if x.name == "scan"] == [("update",)]
    assert None in [stage.operations for stage in profile.stages]
    assert all(stage.seconds >= 0 for stage in profile.stages)


def test_refusals():
    schedule, a, _, c = two_stages(20)
    module = tw.build(schedule, [a, c])
    arrays = np.ones((20, 48), "float32"), np.zeros(20, "float32")
    with pytest.raises(tw.ArgumentError, match="2 arguments"):
        module.profile(arrays[0])
    with pytest.raises(tw.ArgumentError, match="seconds"):
        module.profile(*arrays, seconds=float("inf"))
    with pytest.raises(tw.TargetError, match="built from a schedule"):
        pickle.loads(pickle.dumps(module)).profile(*arrays)


def test_the_command():
    from typer.testing import CliRunner

    from tilewright.cli.main import make_app

    app = make_app()
    words = ["bench", "matmul", "32", "48", "16", "--profile", "--seconds", "0.01"]
    assert "of roofline" in CliRunner().invoke(app, words).output
    stages = json.loads(CliRunner().invoke(app, [*words, "--json"]).output)["profile"]
    assert sum(stage["operations"] for stage in stages) == 2 * 32 * 48 * 16
