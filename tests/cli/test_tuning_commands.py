import json
import signal
import subprocess
import sys

import pytest

import tilewright as tw
from support.tuning import children_of, is_running, trials_of, wait_until
from tilewright.cli.main import main
from tilewright.driver.profiling import roofline
from tilewright.tune import numpy_peers
from tilewright.tune.loading import load_workload

SOURCE = """
from tilewright import te
print("noise")
def shifted(dtype, by=1):
    a = te.placeholder((te.var("n"),), dtype, "A")
    return [a, te.compute(a.shape, lambda i: a[i] + by, "B")]
def broken():
    return 1 / 0
def empty():
    pass
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(roofline, "_SAMPLES", 2)
    monkeypatch.setattr(roofline, "MAIN_MEMORY_BYTES", 1 << 16)
    (tmp_path / "own.py").write_text(SOURCE)
    (tmp_path / "bad.py").write_text("\ndef f(:\n")

    def run(line, status=0):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run


def test_bench_reports_speed_beside_numpy(run):
    report = run("bench matmul 8 16 4 --seconds 0.01 --json")
    assert report["work"]["operations"] == 1024 and report["tuned"] is None
    assert report["gflops"] == pytest.approx(1024 / report["seconds"] / 1e9)
    assert report["numpy"]["seconds"] > 0 and report["roofline"]["share"] > 0


def test_bench_refuses_to_time_a_wrong_kernel(run, monkeypatch):
    monkeypatch.setattr(numpy_peers, "numpy_peer", lambda _: lambda x, out: x[0])
    assert "kernel of exp 64 is wrong" in run("bench exp 64", 1)


def test_a_users_workload_from_tuning_to_pruning(run):
    workload = "own.py:shifted int32 2"
    report = run(f"tune {workload} --size n=999 --trials 2 --search random --log a/log --json")
    assert (report["trials"], report["statuses"], report["faults"]) == (2, {"ok": 2}, [])
    assert run(f"show {workload} --log a/log") == report["schedule"]
    text = run(f"tune {workload} --trials 1 --search analytic --log a/log")
    assert all(x in text for x in ("n=256", "2 more from earlier", "roofline", "create_schedule"))
    text = run(f"bench {workload} --log a/log --seconds 0.01")
    assert "  tuned" in text and "n operations on 8*n bytes" in text
    (entry,) = run("records a/log --json")["records"]
    assert (entry["workload"], entry["trials"]) == (workload, 3)
    assert run("records merge a/log --into b --json")["added"] >= 4
    assert run("records prune b --json")["kept"] == 1
    assert run("records list b --json")["records"][0]["seconds"] == entry["seconds"]
    assert workload in run("records b")


def test_show_prints_each_form(run):
    shown = run("show exp 64 --schedule --loops --llvm --asm --json")
    result = load_workload("exp", ["64"]).outputs[0]
    names = {result.name: result}
    exec(shown["schedule"], names)
    assert names["s"].trace() == tw.auto_schedule(result).trace()
    assert "exp(" in shown["loops"] and "define " in shown["llvm"] and "ret" in shown["asm"]


@pytest.mark.parametrize(("target", "own"), [("llvm", "expand_math"), ("cuda", "split_kernels")])
def test_show_watches_the_passes(run, target, own):
    line = f"show exp 64 --target {target} --passes --time --verify --after flatten_buffers"
    shown = run(f"{line} --after expand_math --json")
    assert shown["passes"][0] == "lower_schedule" and own in shown["passes"]
    assert list(shown["time"])[:-1] == list(dict.fromkeys(shown["passes"])) and shown["verified"]
    before, expanded = (each["loops"] for each in shown["after"])
    assert " exp(" in before and " exp(" not in expanded
    assert "# after flatten_buffers\ndef " in run(line)
    assert "# after verify_loops" not in run(f"show exp 64 --target {target} --after all")


def test_show_explains_the_plan_that_is_used(run):
    text = tw.explain(load_workload("matmul", ["64"] * 3).outputs)
    assert all(x in text for x in ("kernel C: ", "  cost: ", "lanes ", "  rejected at "))
    assert run("show matmul 64 64 64 --explain") == text + "\n"
    run("tune matmul 64 64 64 --trials 1 --log log")
    assert run("show matmul 64 64 64 --explain --log log --json")["explanation"].endswith(text)


def test_info(run):
    facts = run("info --json")
    assert facts["cpu"] == tw.Target("llvm").cpu and facts["targets"]["llvm"]
    assert facts["peak_gflops"] > 0 and facts["gigabytes_per_second"] > 0
    assert "matmul [M=1024] [N=1024] [K=1024]" in run("info")


@pytest.mark.parametrize(
    "line, message",
    [
        ("bench matmull", "did you mean matmul"),
        ("tune matmul 1 2 3 4", "write matmul [M=1024]"),
        ("show matmul big", "takes integers, not 'big'"),
        ("show matmul -- -3", "negative extent"),
        ("bench own.py", "write own.py:FUNCTION"),
        ("bench absent.py:f", "cannot read absent.py"),
        ("bench own.py:shift", "did you mean shifted?"),
        ("bench own.py:broken", "ZeroDivisionError: division by zero\n  at own.py:8"),
        ("bench own.py:empty", "returned None"),
        ("bench own.py:shifted float33", "not a dtype"),
        ("bench own.py:shifted int8 --size n=1.5", "must be an integer"),
        ("bench own.py:shifted int8 --size n=-1", "negative shape (-1,)"),
        ("show exp --target vulkan --asm", "use --loops"),
        ("show exp --after vectorise_loops", "did you mean vectorize_loops?"),
        ("tune exp --log own.py", "other than tuning records"),
        ("bench bad.py:f", "at bad.py:2"),
        ("bench exp --target lvm", "did you mean llvm?"),
        ("bench exp --threads 0", "number of threads"),
        ("tune exp --seconds 0", "seconds must be"),
        ("tune exp --log own.py/log", "cannot write records"),
        ("tune exp --plot curve.xyz", "plot"),
        ("records absent", "no record file"),
        ("records merge", "needs record files"),
    ],
)
def test_a_mistake_gets_a_short_message(run, line, message):
    printed = run(line, 1)
    assert (
        message in printed
        and "Traceback" not in printed
        and "typer" not in printed
        and printed.count("\n") < 7
    )


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_loses_no_trial_and_leaves_no_worker(tmp_path, ending):
    log = tmp_path / "log"
    start = "import signal; signal.signal(2, signal.default_int_handler); "
    start += "from tilewright.cli.main import main; main()"
    words = f"tune matmul 48 48 48 --seconds 600 --search analytic --json --log {log}".split()
    with subprocess.Popen([sys.executable, "-c", start, *words], stdout=subprocess.PIPE) as tuner:
        try:
            wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") >= 3)
            workers = children_of(tuner.pid)
            tuner.send_signal(ending)
            printed = tuner.communicate(timeout=120)[0]
        finally:
            tuner.kill()
    assert workers and len(trials_of(log)) >= 2
    wait_until(lambda: not any(map(is_running, workers)))
    if ending == signal.SIGINT:
        assert (tuner.returncode, json.loads(printed)["stopped"]) == (130, "interrupted")
