import dataclasses
import errno
import itertools
import os
import time

import numpy as np
import pytest

import tilewright as tw
from support.tuning import children_of, lines_of, scale, trials_of
from tilewright import te
from tilewright.driver.tuned.json_lines import RecordWarning, append_lines
from tilewright.driver.tuned.records import record_from_line
from tilewright.tune import engine, measuring, tuner
from tilewright.tune.measuring import Outcome, Program
from tilewright.tune.space import PlanSpace
from tilewright.tune.tuner import CompilerFaultWarning

pytestmark = pytest.mark.filterwarnings("error::tilewright.tune.tuner.CompilerFaultWarning")


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    monkeypatch.setattr(engine, "_ROUND_SECONDS", 2e-4)
    monkeypatch.setattr(measuring, "least_time", lambda measure, seconds: measure(3) / 3 + 1e-9)


def tune(log, inputs=None, output=None, **options):
    if inputs is None:
        *inputs, output = scale()
    options = {"search": "analytic", "seed": 0, "trials": 100, "timeout": 100} | options
    return tw.tune(inputs, output, records=log, **options)


def test_a_product_with_constants_is_tuned_and_then_found(tmp_path):
    a, b, k = te.placeholder((20, 30)), te.placeholder((30, 35)), te.reduce_axis((0, 30))
    c = te.compute((20, 35), lambda i, j: te.sum(a[i, k] * b[k, j], k))
    left, right = (np.random.default_rng(0).random(x, "float32") for x in [(20, 30), (30, 35)])
    before = children_of()
    result = tune(tmp_path / "log", [a], c, constants={b: right}, trials=5)
    assert [each.status for each in result.trials] == ["ok"] * 5
    assert result.speedup >= 1 and children_of() == before
    kernel = tw.compile([a], c, constants={b: right}, records=tmp_path / "log")
    assert kernel.schedule.trace() == result.schedule.trace()
    for each in (kernel, result.kernel):
        np.testing.assert_allclose(each(left), left @ right, rtol=1e-5)


def test_complex_tensors_are_tuned_as_their_pairs(tmp_path):
    z = te.placeholder((40,), "complex64")
    square, values = z * z, np.arange(40, dtype="complex64") + 1j
    result = tune(tmp_path / "log", [z], square, trials=1)
    kernel = tw.compile([z], square, records=tmp_path / "log")
    assert kernel.schedule.trace() == result.schedule.trace()
    np.testing.assert_array_equal(kernel(values), values * values)


def test_it_resumes_and_stops_when_the_space_is_spent(tmp_path):
    runs = [tune(tmp_path / "log", trials=count) for count in (2, 100, 100)]
    assert [each.stopped for each in runs] == ["the trials are spent", *["the space is spent"] * 2]
    traces = [str(each["trace"]) for each in trials_of(tmp_path / "log")]
    assert [len(each.trials) for each in runs] == [2, len(traces) - 2, 0]
    assert len(set(traces)) == len(traces) == runs[2].resumed > 2


def test_a_spent_budget_still_gives_the_default(tmp_path):
    result = tune(tmp_path / "log", seconds=1e-3)
    assert (result.stopped, len(result.trials), result.speedup) == ("the time is spent", 1, 1)


def test_symbolic_sizes_and_examples(tmp_path):
    n, shift = te.var("n"), te.var("shift", "float32")
    table, index = te.placeholder((n,)), te.placeholder((64,), "int32")
    result = te.compute((64,), lambda i: table[index[i] - 1000] + shift)
    with pytest.raises(tw.ArgumentError, match="examples"):
        tune(tmp_path / "log", [table, index, shift], result, sizes={n: 9})
    examples = [np.arange(9, dtype="float32"), np.full(64, 1008, "int32"), 0.5]
    tuned = tune(tmp_path / "log", [table, index, shift], result, examples=examples, trials=2)
    np.testing.assert_array_equal(tuned.kernel(*examples), np.full(64, 8.5))


def test_a_slow_reference_gives_way_to_the_untuned_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_EVALUATED_OPERATIONS_PER_SECOND", 1)
    result = tune(tmp_path / "log", trials=2)
    assert (result.checked_against, result.faults) == ("the untuned kernel", [])


def sabotage(monkeypatch, fault):
    """Make every candidate but the default go through `fault`."""
    build = PlanSpace.build

    def faulty(space, recipe):
        return build(space, recipe) if recipe == space.candidate({}).recipe else fault()

    monkeypatch.setattr(PlanSpace, "build", faulty)


def program_of(body):
    a, _ = scale()
    b = te.compute(a.shape, lambda i: body(a, i))
    return Program(tw.build(te.create_schedule(b.op), [a, b]))


@pytest.mark.parametrize(
    "status, fault",
    [
        ("wrong", lambda: program_of(lambda a, i: a[te.min(i, 4094)] * 3.0)),
        ("crashed", lambda: program_of(lambda a, i: tw.tir.call_extern("float32", "abort"))),
        ("crashed", os.abort),
    ],
)
def test_a_faulty_candidate_is_reported_and_never_kept(tmp_path, monkeypatch, status, fault):
    sabotage(monkeypatch, fault)
    with pytest.warns(CompilerFaultWarning, match="not kept"):
        result = tune(tmp_path / "log", trials=3)
    assert [each.status for each in result.trials] == ["ok", status, status]
    assert result.faults == result.trials[1:]
    assert result.schedule.trace() == tw.auto_schedule(scale()[1]).trace()


def test_a_kernel_that_hangs_is_stopped(tmp_path, monkeypatch):
    sabotage(monkeypatch, lambda: program_of(lambda a, i: tw.tir.call_extern("float32", "pause")))
    assert [each.status for each in tune(tmp_path / "log", trials=2).trials] == ["ok", "timeout"]


@pytest.mark.parametrize("in_turn, speedup", [(1.1, 1), (0.5, 2)])
def test_only_a_lead_that_is_confirmed_in_turn_wins(tmp_path, monkeypatch, in_turn, speedup):
    a, b = scale()
    default = tw.compile([a], b, schedule=tw.auto_schedule(b)).module.object_code

    def measure(self, job):
        other = in_turn if len(job.programs) > 1 else 0.1
        times = [1e-6 * (1 if x.module.object_code == default else other) for x in job.programs]
        return [Outcome("ok", each, "", [each] * job.rounds) for each in times]

    monkeypatch.setattr(measuring.Measurer, "__call__", measure)
    result = tune(tmp_path / "log", trials=3)
    trace = tw.compile([a], b, records=tmp_path / "log").schedule.trace()
    assert (result.speedup, trace) == (speedup, result.schedule.trace())
    assert (trace == tw.auto_schedule(b).trace()) == (speedup == 1)


@pytest.mark.parametrize("tick, seconds", [(1e-6, 1e-6), (0, 5)])
def test_interruptions_do_not_count_where_the_clock_can_tell(monkeypatch, tick, seconds):
    monkeypatch.setattr(time, "process_time", itertools.count(0, tick).__next__)
    assert measuring.without_interruptions(lambda number: 5)(1) == pytest.approx(seconds)


def test_tuning_again_retires_a_winner_that_no_longer_builds(tmp_path, recwarn):
    tune(log := tmp_path / "log", trials=1)
    last = record_from_line(log.read_bytes().splitlines()[-1])
    stale = dataclasses.replace(last, trace=[["gone", 1, [], {}]], seconds=1e-12, time=time.time())
    append_lines(log, [stale.line()])
    tune(log, trials=1)
    tw.compile(*scale(), records=log)
    assert not [each for each in recwarn if each.category is RecordWarning]


def test_a_winner_whose_knobs_are_gone_still_competes(tmp_path, monkeypatch):
    tune(log := tmp_path / "log", trials=1)
    last = record_from_line(log.read_bytes().splitlines()[-1])
    trace, knobs = [["split", 1, [{"axis": [1, 0]}, 7], {}]], {"1.vectors": 2, "1.threads": True}
    log.write_bytes(dataclasses.replace(last, trace=trace, choices=knobs).line())
    code = tw.compile(*scale(), records=log).module.object_code

    def measure(self, job):
        times = [1e-6 * (1 if x.module.object_code == code else 2) for x in job.programs]
        return [Outcome("ok", each, "", [each] * job.rounds) for each in times]

    monkeypatch.setattr(measuring.Measurer, "__call__", measure)
    result = tune(log, trials=3)
    assert (result.resumed, len(result.trials), result.schedule.trace()) == (1, 3, trace)


def test_a_full_disk_stops_the_run_and_keeps_its_result(tmp_path, monkeypatch):
    def append(path, lines):
        if len(lines_of(path)) >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        append_lines(path, lines)

    monkeypatch.setattr(tuner, "append_lines", append)
    with pytest.warns(RecordWarning, match="No space left"):
        result = tune(tmp_path / "log")
    assert (len(result.trials), len(trials_of(tmp_path / "log"))) == (3, 2)
    np.testing.assert_array_equal(result.kernel(np.ones(4096, "float32")), 3)


def test_the_bar_and_the_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    result = tune(tmp_path / "log", trials=2, progress=True, name="[/odd] $name^")
    assert "[/odd] $name^" in (shown := capsys.readouterr().err) and "2 trials" in shown
    result.plot(tmp_path / "curve.svg")
    assert "best so far" in (tmp_path / "curve.svg").read_text()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"seconds": float("nan")}, "seconds must be"),
        ({"trials": 0}, "trials must be"),
        ({"timeout": None}, "timeout must be"),
        ({"search": "annealing"}, "no search"),
        ({"sizes": {"n": 3}}, "no variable 'n'"),
        ({"examples": [np.ones(3, "float32")]}, "must have the shape"),
        ({"target": "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a53"}, "this machine is"),
        ({"target": "cuda"}, "emulator"),
    ],
)
def test_refusals(tmp_path, monkeypatch, options, message):
    if "aarch64" in str(options) and tw.Target("llvm").architecture == "aarch64":
        options = {"target": "llvm -mtriple=x86_64-linux-gnu"}
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    with pytest.raises(tw.Error, match=message):
        tune(tmp_path / "log", **options)
    assert not (tmp_path / "log").exists()
