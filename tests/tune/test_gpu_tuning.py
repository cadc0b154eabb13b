"""Measuring on a GPU. The workers get a mock driver that reports an H100; this process does not."""

import contextlib
import os
import shutil
import sys

import pytest

import tilewright as tw
from support.tuning import local_cluster, scale, trials_of
from tilewright import auto_scheduler
from tilewright.driver.tuned.records import Record, computation_of, key_of, load_records
from tilewright.runtime import device_limits
from tilewright.tune import measuring
from tilewright.tune.checking import make_case, reference
from tilewright.tune.measuring import Job, Measurer, Program
from tilewright.tune.problem import make_problem
from tilewright.tune.runners import measuring_pool

# As on a GPU, a fault lasts until the process ends. It comes if a certain file exists.
DRIVER = """
import os, sys
if "multiprocessing.resource_tracker" not in " ".join(sys.orig_argv):
    from support.mock_h100 import DRIVER
    def launch(*arguments, launch=DRIVER.cuLaunchKernel):
        if os.path.exists({fault!r}):
            os.remove({fault!r})
            DRIVER.lasting_error = 700
        return launch(*arguments)
    launch.types, launch.needs_context = DRIVER.cuLaunchKernel.types, True
    DRIVER.cuLaunchKernel = launch
"""


@pytest.fixture
def fault(tmp_path, monkeypatch):
    pytest.importorskip("cuda.bindings")
    if not shutil.which("cc"):
        pytest.skip("the mock driver needs a C compiler")
    (tmp_path / "sitecustomize.py").write_text(DRIVER.format(fault=str(tmp_path / "fault")))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "0")
    return tmp_path / "fault"


def case_and_program(target):
    problem = make_problem(*scale(8), target)
    program = Program.of(problem.compile(problem.plan().schedule))
    return make_case(problem, reference(problem)), program


def test_a_fault_fails_only_its_own_candidate(fault):
    case, program = case_and_program("cuda -arch=sm_90")
    job = Job([program], 0.001, rounds=1)
    with contextlib.closing(measuring_pool(Measurer(case, "cuda", 1))) as pool:
        fault.touch()
        failure = pool.call(job, 100)
        assert failure.status == "crashed" and "ILLEGAL_ADDRESS" in failure.detail
        assert [each.status for each in pool.call(job, 100)] == ["ok"]


def test_a_client_takes_the_target_from_the_clusters_gpu(fault, tmp_path):
    with local_cluster(tmp_path, 1) as cluster:
        options = {"trials": 1, "search": "random", "cluster": cluster.scheduler_address}
        result = tw.tune(*scale(8), "cuda", records=tmp_path / "log", **options)
        with pytest.raises(tw.TargetError, match="its GPU is sm_90, which cannot run"):
            tw.tune(*scale(8), "cuda -arch=sm_120", records=tmp_path / "log", **options)
    assert [(x["target"], x["status"]) for x in trials_of(result.records)] == [("cuda sm_90", "ok")]
    assert result.problem.target.multiprocessors == 132


def test_the_drivers_compiler_is_not_timed(monkeypatch):
    case, program = case_and_program("cuda")
    times = iter([5.0])
    outputs = reference(make_problem(*scale(8)))(case.inputs)
    watch = lambda number: next(times, number * 1e-3), lambda: outputs
    monkeypatch.setattr(measuring, "stopwatch", lambda *arguments: watch)
    (outcome,) = Measurer(case, "vulkan", tw.get_num_threads())(Job([program], 0.003, best=1e-3))
    assert outcome.seconds == pytest.approx(1e-3)


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(tw.runtime.Device, "exist", True)
    options = [{"arch": "sm_90"}, {"arch": "sm_75"}]
    monkeypatch.setattr(device_limits, "_cuda_options", lambda device: options[device.device_id])


def test_a_candidate_is_measured_on_the_gpu_that_it_is_built_for(two_gpus):
    problem = make_problem(*scale(), "cuda -from_device=1")
    assert (problem.target.arch, problem.device) == ("sm_75", tw.cuda(1))


@pytest.mark.parametrize("saved_as", ["cuda sm_90", "nvptx sm_90"])
def test_a_record_is_found_under_any_spelling_and_thread_count(two_gpus, tmp_path, saved_as):
    a, b = scale()
    trace = tw.auto_schedule(b, "cuda").trace()
    record = Record(computation_of([b], ()), saved_as, 499, "ok", trace, 1e-3)
    (log := tmp_path / "log").write_bytes(record.line())
    for target in ["cuda", "nvptx", "cuda -arch=sm_90", "nvptx -mcpu=sm_90"]:
        key = key_of([b], (), device_limits.resolve_target(target), 7)
        assert load_records(log, key) == [record]
        task = auto_scheduler.SearchTask(lambda: [a, b], (), target=target)
        assert task.apply_best(log)[0].trace() == trace
    assert not load_records(log, key_of([b], (), tw.Target("cuda -arch=sm_75"), 499))
