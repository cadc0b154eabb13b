import numpy as np
import pytest

import tilewright as tw
from tilewright import te
from tilewright.lower import pipeline
from tilewright.lower.passes import name_of


def doubling():
    x = te.placeholder((20,), "float32", "x")
    y = te.compute(x.shape, lambda i: x[i] * 2, "y")
    return te.create_schedule(y.op), [x, y]


def test_a_watcher_sees_every_pass_of_a_build_that_is_cached():
    tw.build(*doubling())
    runs = []
    with tw.watch_passes(runs.append, verify=True):
        module = tw.build(*doubling())
    passes = [*pipeline.EARLY_PASSES, *pipeline.cpu_passes(tw.Target("llvm"))]
    assert [run.name for run in runs] == ["lower_schedule", *map(name_of, passes)]
    module(np.ones(20, "float32"), result := np.zeros(20, "float32"))
    assert (result == 2).all()
    tw.build(*doubling(), cache=False)
    assert len(runs) == len(passes) + 1


def test_the_verifier_names_the_pass_that_broke_the_loops(monkeypatch):
    def drop_the_loop(function):
        return function.with_body(function.body.body)

    monkeypatch.setattr(pipeline, "insert_checks", drop_the_loop)
    with (
        tw.watch_passes(verify=True),
        pytest.raises(tw.InternalError, match=r"after the pass drop_the_loop: .*is not bound"),
    ):
        tw.build(*doubling())
