"""The files that a user names: where they are, and that nothing in them is lost."""

import json
import shutil

import numpy as np
import pytest

import tilewright as tw
from support.tuning import scale
from tilewright import auto_scheduler, autotvm, te
from tilewright.cli.main import main
from tilewright.compat.tvm.contrib import cc, tedd, utils
from tilewright.driver.tuned.records import Record, as_path, key_of
from tilewright.tune import record_files

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.driver.tuned.json_lines.RecordWarning")


def record(seconds=1.0, trace=()):
    key = key_of([scale()[1]], (), tw.Target("llvm"), tw.get_num_threads())
    return Record(*key, "ok", list(trace), seconds).line().decode() + "\n"


def tvm_record(target, seconds, **more):
    config = {"index": 1, "code_hash": None, "entity": [["tile", "sp", [-1, 8]]]}
    given = {"input": [target, "matmul", [512], {}], "config": config}
    return (
        json.dumps({**given, "result": [[seconds], 0, 1.2, 1.7e9], "version": 0.2, **more}) + "\n"
    )


def search(*logs):
    task = auto_scheduler.SearchTask(lambda: list(scale()), (), target="llvm")
    callbacks = list(map(auto_scheduler.RecordToFile, logs))
    task.tune(auto_scheduler.TuningOptions(1, verbose=0, measure_callbacks=callbacks))
    return task


def command(*words):
    with pytest.raises(SystemExit) as ending:
        main(words)
    assert ending.value.code == 0


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"rate": 0.1}, indent=2),
        '{"version":1,"rate":0.1}',
        '{"step": 1}\n{"step": 2}\n',
        json.dumps({"records": [{"computation": "0" * 64}]}),
        '{"i": [["matmul", "llvm"], [[], []]], "r": [[0.1], 0, 1, 1], "v": "v0.6"}\n',
        "12:00 started\n",
        "\x89PNG\r\n",
    ],
)
@pytest.mark.parametrize("name", ["config.json", "train.log", "data.jsonl"])
def test_no_writer_touches_a_file_of_another_kind(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    (ours := tmp_path / "ours").write_text(record())
    (theirs := tmp_path / "theirs").write_text(tvm_record("llvm", 0.1))
    for write in (
        lambda: tw.tune(*scale(), trials=1, search="random", records=path),
        lambda: record_files.merge([ours], path),
        lambda: search(ours, path),
        lambda: autotvm.callback.log_to_file(path),
        lambda: autotvm.record.pick_best(theirs, path),
    ):
        with pytest.raises(tw.ArgumentError, match="holds something other than"):
            write()
    assert record_files.prune(path, 1)[1] == 0
    assert path.read_bytes() == text.encode() and ours.read_text() == record()


def test_the_two_kinds_of_log_are_not_mixed(tmp_path):
    (ours := tmp_path / "ours").write_text(record())
    (theirs := tmp_path / "theirs").write_text(tvm_record("opencl", 0.1))
    with pytest.raises(tw.ArgumentError, match="Tilewright's format"):
        record_files.merge([ours], theirs)
    with pytest.raises(tw.ArgumentError, match="AutoTVM records"):
        autotvm.record.pick_best(theirs, ours)


@pytest.mark.parametrize("length", [0, 2, 20, 200])
def test_a_log_whose_only_line_is_torn_takes_more(tmp_path, length):
    (log := tmp_path / "log").write_text(record(2.0)[:-2][:length])
    (more := tmp_path / "more").write_text(record())
    assert record_files.merge([more], log) == 1


def test_pruning_leaves_every_other_line_as_it_was(tmp_path):
    unread = record(3.0).replace('"ok"', "7") + record(4.0).replace(":1,", ":2,", 1)
    others = json.dumps({"a": {"b": 1}}, indent=2) + "\r\n{not json\n" + unread
    best = record(1.0).replace('"status"', '"note": "mine", "status"')
    (log := tmp_path / "log").write_bytes((others + record(2.0, [1]) + best + best[:50]).encode())
    assert record_files.prune(log, 1)[1] == 2
    assert log.read_bytes() == (others + best).encode()


def test_pick_best_drops_only_records_that_have_lost(tmp_path):
    kept = "# tuned in May\n" + tvm_record("opencl", 0.3) + '{"i": [], "r": [], "v": 0.1}\n'
    arriving = tvm_record("llvm  -keys=cpu", 0.1, board="mine") + tvm_record("metal", 0.2)
    (best := tmp_path / "best").write_text(tvm_record("llvm", 0.2) + kept)
    (new := tmp_path / "new").write_text(tvm_record("llvm", 0.4) + arriving + "junk\n")
    for source in (new, new, best):
        autotvm.record.pick_best(source, best)
        assert best.read_text() == kept + arriving
    with open(tmp_path / "open", "w") as file:
        autotvm.record.pick_best(new, file)
    assert (tmp_path / "open").read_text() == arriving


def test_pick_best_keeps_the_best_for_each_processor(tmp_path):
    targets = ["llvm -mcpu=haswell", "llvm -mcpu=znver3", "cuda -arch=sm_80", "cuda -arch=sm_90"]
    kept = "".join(tvm_record(target, 1.0 + n) for n, target in enumerate(targets))
    (best := tmp_path / "best").write_text(kept + tvm_record(targets[1], 9.0))
    autotvm.record.pick_best(best, best)
    assert best.read_text() == kept


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home", "here"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "here")
    yield tmp_path / "home"
    assert not list((tmp_path / "here").iterdir())


def test_a_tilde_in_the_name_of_a_log_is_the_home_folder(home):
    assert search("~/search.json").apply_best("~/search.json")
    command("records", "merge", "~/search.json", "--into=~/merged")
    assert (home / "merged").read_text() == (home / "search.json").read_text()
    (home / "tvm").write_text(tvm_record("llvm", 0.1))
    autotvm.record.pick_best("~/tvm", b"~/best")
    ((given, result),) = autotvm.record.load_from_file("~/best")
    autotvm.callback.log_to_file("~/best")(None, [given], [result])
    assert len((home / "best").read_text().splitlines()) == 2
    assert not autotvm.apply_history_best("~/best").query("llvm", given.task.workload).is_fallback
    assert as_path(as_path("./~/log")) == home.parent / "here" / "~" / "log"


def test_a_tilde_on_the_command_line_is_the_home_folder(home, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(home)
    (home / "own.py").write_text("from support.tuning import scale\n")
    command("tune", "~/own.py:scale", "--trials=1", "--log=~/log", "--plot=~/curve.svg")
    assert {"log", "curve.svg"} <= {each.name for each in home.iterdir()}


def test_a_tilde_in_the_name_of_code_is_the_home_folder(home):
    a, b = scale(4)
    schedule = te.create_schedule(b.op)
    module = tw.build(schedule, [a, b])
    module.save("~/scale.o")
    module.export_library("~/scale.tar")
    names = ["scale.o", "scale.tar"]
    if shutil.which("cc"):
        (home / "more.c").write_text("int more;")
        module.export_library("~/scale.so", addons=["~/more.c"], workspace_dir="~")
        cc.create_shared("~/linked.so", "~/more.c", cwd="~")
        assert (home / "linked.so").exists()
        names.append("scale.so")
    for name in names:
        tw.runtime.load_module(f"~/{name}")(np.ones(4, "float32"), result := np.zeros(4, "float32"))
        assert (home / name).exists() and result.tolist() == [3] * 4
    tedd.viz_dataflow_graph(schedule, dot_file_path="~/graph.dot")
    assert (home / "graph.dot").exists() and utils.tempdir("~/scratch").path == home / "scratch"
    (home / "code.ll").write_text("; nothing")
    schedule[b].pragma(b.op.axis[0], "import_llvm", "~/code.ll")
    assert schedule[b].imports == ["; nothing"]
