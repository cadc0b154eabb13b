"""The GPU benchmark's checks and its report. No test here reads a clock."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import tilewright as tw

torch = pytest.importorskip("torch", reason="the benchmark's peer is PyTorch")


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.setenv("TILEWRIGHT_CUDA_EMULATOR", "1")
    import benchmarks.gpu.__main__
    import benchmarks.gpu.measure

    return benchmarks.gpu


def test_on_the_emulator_every_row_is_checked_and_none_is_timed(benchmark, capsys):
    assert benchmark.__main__.main([]) == 0
    heading, *lines = capsys.readouterr().out.splitlines()
    assert "none is timed" in heading
    assert lines == [f"{row.name}: right" for row in benchmark.rows.ROWS]
    with pytest.raises(tw.TargetError, match="emulator"):
        benchmark.measure.time_in_turn({})


@pytest.mark.parametrize("wrong", [lambda a, b: a - b, lambda a, b: (a + b) * float("nan")])
def test_a_wrong_kernel_fails(benchmark, wrong, capsys):
    assert not benchmark.__main__.check_on_emulator([replace(benchmark.rows.ROWS[0], ours=wrong)])
    assert "add: WRONG" in capsys.readouterr().out


def test_without_a_gpu_it_says_what_is_missing(benchmark, monkeypatch, capsys):
    def refuse(device):
        raise tw.TargetError("there is no NVIDIA driver")

    monkeypatch.setattr(type(tw.cuda(0)), "require", refuse)
    assert benchmark.__main__.main([]) == 1
    assert "- a GPU: there is no NVIDIA driver" in capsys.readouterr().err


def test_the_report_on_given_times(benchmark, monkeypatch, capsys):
    given = {"copy": 1e-9, "Tilewright": 4e-3, "PyTorch": 3e-3, "torch.compile": 2e-3}

    def time_in_turn(calls):
        for call in calls.values():
            call()
        return {name: given[name] for name in calls}

    monkeypatch.setattr(benchmark.measure, "time_in_turn", time_in_turn)
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    monkeypatch.setattr(torch.compiler, "reset", lambda: None)
    rows = [row for row in benchmark.rows.ROWS if row.name in ("sum", "matmul 4096 float16")]
    assert benchmark.__main__.time_on_gpu(rows, "cpu", is_small=True)
    printed = capsys.readouterr().out
    assert "0% of copy | 85%: missed |" in printed
    assert "| 4000 us | 3000 us | 2000 us | 34.4 TFLOP/s | 75% of PyTorch | 50%: met |" in printed


@pytest.mark.skipif(not shutil.which("make"), reason="make is missing")
@pytest.mark.parametrize("goal", ["bench-gpu", "test-gpu"])
def test_the_gpu_goals_install_nothing(goal):
    command = ["make", "--dry-run", "--always-make", goal, "PYTHON=their-python"]
    steps = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert "their-python -m" in steps and "pip" not in steps and "venv" not in steps
