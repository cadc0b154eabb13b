import itertools
import json
import math
from random import Random

import numpy as np
import pytest

import tilewright as tvm
from tilewright import auto_scheduler, autotvm, te
from tilewright.compat.tvm.autotvm.template_space import shuffled
from tilewright.driver.tuned.json_lines import RecordWarning

OPTION = autotvm.measure_option("local", autotvm.LocalRunner(repeat=1, timeout=100))


@autotvm.template("tests/rows")
def rows(n, variants):
    config = autotvm.get_config()
    config.define_knob("variant", variants)
    config.define_split("k", n, num_outputs=2, filter=lambda x: x.size[-1] in (1, 4))
    variant = config["variant"].val
    a, k = te.placeholder((8, n), name="A"), te.reduce_axis((0, 2 if variant == "short" else n))
    b = te.compute((8,), lambda i: te.sum(a[i, k], axis=k), name="B")
    s = te.create_schedule(b.op)
    config["k"].apply(s, b, k)
    if variant == "marked":
        config.raise_error("not this one")
    if variant == "illegal":
        s[b].parallel(s[b].leaf_iter_vars[-1])
    return s, [b, a]


def test_wrong_and_invalid_configurations_are_logged_but_never_best(tmp_path):
    arguments = (64, ("good", "short", "marked", "illegal"))
    task, log = autotvm.task.create("tests/rows", arguments, "llvm"), tmp_path / "log"
    assert (len(task.config_space), task.flop) == (8, 512)
    tuner = autotvm.tuner.GridSearchTuner(task)
    tuner.tune(50, OPTION, callbacks=[autotvm.callback.log_to_file(log)])
    errors = {x.config.index: result.error_no for x, result in autotvm.record.load_from_file(log)}
    assert errors == dict(enumerate([0, 5, 1, 1] * 2))
    autotvm.record.pick_best(log, tmp_path / "best")
    assert len((tmp_path / "best").read_text().splitlines()) == 1
    with autotvm.apply_history_best(tmp_path / "best") as best, tvm.target.Target("llvm"):
        assert best.query(task.target, task.workload).index == tuner.best_config.index
        assert best.query("cuda", task.workload).is_fallback
        function = tvm.build(*rows(*arguments))
    values, sums = np.arange(512, dtype="float32").reshape(8, 64), np.empty(8, "float32")
    function(sums, values)
    np.testing.assert_array_equal(sums, values.sum(1))


@autotvm.register_topi_compute("tests/scaled")
def scaled(config, a, factor):
    config.define_split("tile", a.shape[0], num_outputs=2, filter=lambda x: x.size[-1] in (2, 4))
    return te.compute(a.shape, lambda i: a[i] * factor, name="scaled")


@autotvm.register_topi_schedule("tests/scaled")
def schedule_scaled(config, outs):
    s = te.create_schedule(outs[0].op)
    config["tile"].apply(s, outs[0], outs[0].op.axis[0])
    return s


def test_an_operator_and_its_schedule_make_a_task(tmp_path):
    a, log = te.placeholder((16,)), tmp_path / "log"

    def inner_extent():
        out = scaled(a, 3.0) + 1.0
        assert autotvm.task.get_workload(out) == task.workload
        s = schedule_scaled([out])
        tvm.build(s, [a, out])(np.ones(16, "float32"), got := np.empty(16, "float32"))
        assert got.tolist() == [4] * 16
        return int(s[out].relations[0].factor)

    task = autotvm.task.create("tests/scaled", (a, 3.0), "llvm")
    assert (len(task.config_space), inner_extent()) == (2, 2)
    tuner = autotvm.tuner.GridSearchTuner(task, range_idx=(1, 1))
    tuner.tune(1, OPTION, callbacks=[autotvm.callback.log_to_file(log)])
    with autotvm.apply_history_best(log):
        assert inner_extent() == 4
    with pytest.raises(tvm.Error, match="do not come from the operator"):
        schedule_scaled([a + 1.0])


@autotvm.template("tests/filtered")
def filtered():
    config = autotvm.get_config()
    config.define_knob("x", [1, 2, 3])
    config.define_knob("y", [1, 2, 3])
    config.multi_filter(lambda values: values["x"].val == values["y"].val)
    a = te.placeholder((8,))
    return te.create_schedule((b := a + 1.0).op), [a, b]


@pytest.mark.parametrize("name", ["Random", "GA", "XGB", "Droplet"])
def test_each_tuner_covers_a_filtered_space_once(name, capsys):
    tuner, seen = (
        getattr(autotvm.tuner, f"{name}Tuner")(autotvm.task.create(filtered, (), "llvm")),
        [],
    )
    callbacks = [autotvm.callback.progress_bar(3), lambda _, x, __: seen.append(x[0].config.index)]
    for count in (1, 50):
        tuner.tune(count, OPTION, callbacks=callbacks)
    assert sorted(seen) == [0, 4, 8] and tuner.best_flops > 0
    assert "(3/3)" in capsys.readouterr().out


def test_a_line_in_tvms_format_is_applied_and_a_torn_one_skipped(tmp_path):
    line = {
        "input": ["llvm -keys=cpu -mtriple=x86_64-pc-linux-gnu", "tests/rows", [64, ["good"]], {}],
        "config": {
            "index": 1,
            "code_hash": None,
            "entity": [["variant", "ot", "good"], ["k", "sp", [-1, 4]]],
        },
        "result": [[1e-6, 2e-6], 0, 0.3, 1.7e9],
        "version": 0.2,
        "tvm_version": "0.19.0",
    }
    (log := tmp_path / "log").write_text(f"# note\n{json.dumps(line)}\r\n{json.dumps(line)[:99]}")
    with pytest.warns(RecordWarning, match="line 3"):
        (pair,) = autotvm.record.load_from_file(log)
    assert json.loads(autotvm.record.encode(*pair)) == line
    with autotvm.apply_history_best([pair]):
        assert rows(64, ["good"])[0].trace()[0][2][1] == 4
    assert rows(64, ["good"])[0].trace()[0][2][1] == 1
    tuner = autotvm.tuner.GATuner(autotvm.task.create("tests/rows", (64, ["good"]), "llvm"))
    tuner.load_history([pair])
    tuner.tune(9, OPTION)
    assert (tuner.best_config.index, tuner._count) == (0, 1)


def values(define, *arguments, **options):
    space = autotvm.ConfigSpace()
    getattr(space, f"define_{define}")("knob", *arguments, **options)
    return [space.get(index)["knob"].value for index in range(len(space))]


def test_split_policies():
    assert values("split", 6, num_outputs=2) == [[-1, 1], [-1, 2], [-1, 3], [-1, 6]]
    assert values("split", 6, "power2", num_outputs=2) == [[-1, 1], [-1, 2], [-1, 4]]
    assert [x for _, x in values("split", 6, "verbose", num_outputs=2, max_factor=4)] == [
        1,
        2,
        3,
        4,
    ]
    pairs = [[-1, y, x] for x, y in itertools.product(range(1, 13), repeat=2) if 12 % (x * y) == 0]
    assert values("split", te.reduce_axis((0, 12)), num_outputs=3) == pairs
    with pytest.raises(tvm.ArgumentError, match="no fixed length"):
        values("split", te.reduce_axis((0, te.var("n"))), num_outputs=2)
    config = autotvm.get_config()
    config.define_split("tile", 96, num_outputs=3)
    config.fallback_split("tile", [-1, 5, 7])
    assert config["tile"].size == [4, 4, 6]


def test_reorder_and_annotate_policies():
    axes = [autotvm.ConfigSpace.axis(4) for _ in range(4)]
    assert len(values("reorder", axes, "all")) == math.factorial(4)
    assert values("reorder", axes, "interval_all", interval=(1, 3)) == [[0, 1, 2, 3], [0, 2, 1, 3]]
    assert values("reorder", axes, "candidate", candidate=[axes[::-1]]) == [[3, 2, 1, 0]]
    chains = {"spatial": [axes[:2]], "reduce": [axes[2:]]}
    assert values("reorder", axes, "interleave", **chains) == [
        [0, 1, 2, 3],
        [0, 2, 1, 3],
        [0, 2, 3, 1],
    ]
    assert values("reorder", axes, "interleave_cuda", **chains) == [[0, 2, 3, 1]]
    assert len(values("annotate", axes[:2], "try_unroll_vec")) == 8
    assert values("annotate", axes[:3], "bind_gpu") == [["fuse", "blockIdx.x", "threadIdx.x"]]
    b = te.compute((4, 8), lambda i, j: i + j)
    s, config = te.create_schedule(b.op), autotvm.get_config()
    config.define_reorder("order", b.op.axis, "candidate", candidate=[b.op.axis[::-1]])
    config.define_annotate("marks", b.op.axis, "try_unroll_vec")
    order = config["order"].apply(s, b, b.op.axis)
    config["marks"].apply(s, b, order, axis_lens=[8, 4], max_unroll=4, cfg=config)
    assert [step[0] for step in s.trace()] == ["reorder", "unroll", "unroll"] and not config.valid()


def test_a_shuffle_is_a_permutation():
    assert sorted(order := list(shuffled(range(5, 60), Random(0)))) == [*range(5, 60)] != order


@auto_scheduler.register_workload
def doubled(n):
    a = te.placeholder((n,), name="A")
    return [a, te.compute((n,), lambda i: a[i] * 2.0, name="B")]


def test_a_search_task_tunes_resumes_and_applies(tmp_path):
    task, log = auto_scheduler.SearchTask(doubled, (512,), target="llvm"), str(tmp_path / "log")
    assert str(task.compute_dag).startswith("A = PLACEHOLDER [512]\nB(i) = ")
    assert (task.compute_dag.flop_ct, task.workload_key) == (512, '["doubled", 512]')
    with pytest.raises(RuntimeError, match="Cannot find any valid schedule"):
        task.apply_best(log)

    def options(file):
        record = [auto_scheduler.RecordToFile(file)]
        runner = auto_scheduler.LocalRPCMeasureContext(min_repeat_ms=300).runner
        return auto_scheduler.TuningOptions(2, verbose=0, runner=runner, measure_callbacks=record)

    task.tune(options(log))
    model = auto_scheduler.XGBModel()
    model.update_from_file(log)
    earlier = [auto_scheduler.PreloadMeasuredStates(log)]
    policy = auto_scheduler.SketchPolicy(task, model, init_search_callbacks=earlier)
    task.tune(options(tmp_path / "second"), policy)
    lines = map(json.loads, (tmp_path / "second").read_text().splitlines())
    assert len({str(line["trace"]) for line in lines}) == 4
    again = auto_scheduler.SearchTask(workload_key=task.workload_key, target="llvm")
    schedule, arguments = again.apply_best(log)
    values, result = np.arange(512, dtype="float32"), np.empty(512, "float32")
    tvm.build(schedule, arguments)(values, result)
    np.testing.assert_array_equal(result, values * 2)
    assert task.print_best(log) == schedule.to_python()
