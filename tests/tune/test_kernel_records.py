"""What is tuned in one computation serves an equal kernel in another."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from support.tuning import dense, lines_of
from tilewright.driver.tuned import kernel_records
from tilewright.driver.tuned.json_lines import RecordWarning, append_lines
from tilewright.driver.tuned.records import Record, key_of, target_name
from tilewright.graph.choices import Choices
from tilewright.plan.planner import plan_computation
from tilewright.tune import measuring, record_files
from tilewright.tune.measuring import Outcome
from tilewright.tune.space import PlanSpace

pytestmark = pytest.mark.filterwarnings("error::tilewright.driver.tuned.json_lines.RecordWarning")

SAMPLE = Path(__file__).parents[1] / "fixtures/kernel_choices.jsonl"


def planning(result, choices):
    return plan_computation(result, "llvm", (), tw.get_num_threads(), choices)


def winner(**fields):
    """A record of one layer, under a nest that is not the planner's own."""
    planning(dense()[1], offered := Choices())
    name = next(name for name in offered.options if name.endswith(".nest"))
    tuned = planning(dense()[1], Choices(given := {name: offered.options[name][1]}))
    key = key_of([dense()[1]], (), tw.Target("llvm"), tw.get_num_threads())
    record = Record(*key, "ok", tuned.schedule.trace(), 1e-6, choices=given, beat=[])
    return dataclasses.replace(record, **{"kernels": tuned.changes.by_kernel} | fields)


def write(path, *records):
    append_lines(path, [each.line() for each in records])
    return path


def is_changed(records, layers=2):
    """Whether the records bear on a network, whose answer they must not change."""
    inputs, result = dense(layers)
    kernel = tw.compile(inputs, result, records=records)
    generator = np.random.default_rng(0)
    arrays = [generator.random(tuple(map(int, x.shape)), "float32") for x in inputs]
    wanted, weights, bias = arrays
    for _ in range(layers):
        wanted = wanted @ weights + bias
    np.testing.assert_allclose(kernel(*arrays), wanted, rtol=1e-4)
    return kernel.schedule.trace() != tw.auto_schedule(result).trace()


def test_a_tuned_layer_serves_a_network_and_starts_its_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    assert not is_changed(None, layers=8)  # so many stages have their schedule cached
    default = tw.compile(*dense()).module.object_code

    def measure(self, job):
        times = [1e-6 * (2 if x.module.object_code == default else 1) for x in job.programs]
        return [Outcome("ok", each, "", [each] * job.rounds) for each in times]

    monkeypatch.setattr(measuring.Measurer, "__call__", measure)
    monkeypatch.setattr(PlanSpace, "_priority", lambda _, __, name: name.endswith(".nest"))
    assert tw.tune(*dense(), trials=2, timeout=100).speedup == 2
    assert tw.tune(*dense(), trials=1, timeout=100).speedup == 2
    record_files.prune(None, 1)
    assert is_changed(None, layers=8)
    recalled = tw.compile(*dense(2)).schedule.trace()
    assert recalled in [x["trace"] for x in lines_of(tw.tune(*dense(2), trials=1).records)]


def test_only_the_latest_winner_for_this_machine_counts(tmp_path):
    record, log = winner(time=2), tmp_path / "log"
    others = [winner(threads=499), winner(target="aarch64 other"), winner(beat=None)]
    assert not is_changed(write(log, *others))
    older = winner(time=1, computation="0" * 64, kernels={x: {"0.x": 1} for x in record.kernels})
    assert is_changed(write(log, record, older))
    later = winner(time=3, trace=[], beat=[record.digest], kernels=None)
    assert not is_changed(write(tmp_path / "beaten", record, later))


@pytest.mark.parametrize(
    "choices, message",
    [
        ({"0.nest": "lanes 2 1000000"}, "does not fit"),
        ({"0.tile 0": 10**30}, "does not fit"),
        ({"7.nest": "as planned"}, "does not fit"),
        ({"0.inline": True}, "does not fit"),
        ({"": ""}, "does not fit"),
        ({"0.nest": [1]}, "wrong kind"),
        ("nest", "wrong kind"),
    ],
)
def test_choices_that_do_not_fit_are_ignored_with_a_warning(tmp_path, choices, message):
    record = winner(kernels=dict.fromkeys(winner().kernels, choices))
    with pytest.warns(RecordWarning, match=message):
        assert not is_changed(write(tmp_path / "log", record))


def test_a_gpu_kernel_takes_its_choices_too():
    def plan(layers, choices=None, recorded=None):
        result = dense(layers, 256)[1]
        return plan_computation(result, "cuda -arch=sm_80", (), 1, choices, False, recorded)

    plan(1, offered := Choices())
    tuned = plan(1, Choices({x: y[1] for x, y in offered.options.items() if x.endswith("launch")}))
    assert plan(2, None, tuned.changes.by_kernel).cycles == 2 * tuned.cycles != plan(2).cycles


def test_a_store_is_read_again_only_when_it_changes(tmp_path, monkeypatch):
    write(tmp_path / "one.jsonl", winner())
    (tmp_path / "folder.jsonl").mkdir()
    assert is_changed(tmp_path)
    monkeypatch.setattr(kernel_records, "read_lines", None)
    assert is_changed(tmp_path)


def test_a_key_is_the_same_in_another_process():
    code = f"import runpy; print(*runpy.run_path({__file__!r})['winner']().kernels)"
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=settings, text=True)
    assert printed.split() == list(winner().kernels)


def test_a_sample_with_kernels_applies(tmp_path):
    here = {"target": target_name(tw.Target("llvm")), "threads": tw.get_num_threads()}
    record = json.loads(SAMPLE.read_text()) | here
    (log := tmp_path / "log").write_text(json.dumps(record))
    assert tw.compile(*dense(), records=log).schedule.trace() == record["trace"]
    assert kernel_records.load_kernel_choices(log, tw.Target("llvm"), here["threads"])
