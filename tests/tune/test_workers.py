import contextlib
import ctypes
import os
import time

import pytest

import tilewright as tw
from support.tuning import children_of
from tilewright.tune.workers import Crash, Failure, Pool


def misbehave(request):
    match request:
        case "crash":
            ctypes.string_at(0)
        case "hang":
            time.sleep(1000)
        case "refuse":
            raise tw.ScheduleError("no")
        case "fail":
            raise KeyError("lost")
        case "spoil":
            raise Crash("for good")
        case "who":
            return os.getpid()
    return request * 2


def test_each_failure_costs_one_request():
    before = children_of()
    with contextlib.closing(Pool(misbehave, 2)) as pool:
        replies = dict(pool.map([1, "crash", "refuse", "fail", 2], 100))
        assert pool.call("hang", 0.05).status == "timeout"
        assert list(pool.map(["hang"], 100, time.monotonic() + 0.05)) == []
        assert pool.call(4, 100) == 8
    assert "Segmentation fault" in replies.pop(1).detail
    assert replies == {
        0: 2,
        2: Failure("refused", "no"),
        3: Failure("failed", "KeyError: 'lost'"),
        4: 4,
    }
    assert children_of() == before


def test_a_worker_that_declares_a_crash_is_replaced():
    with contextlib.closing(Pool(misbehave)) as pool:
        first = pool.call("who", 100)
        assert pool.call("fail", 100).status == "failed" and pool.call("who", 100) == first
        assert pool.call("spoil", 100) == Failure("crashed", "for good")
        assert pool.call("who", 100) != first and first not in children_of()


@pytest.mark.parametrize("fresh", [False, True])
def test_only_a_forked_worker_inherits_the_parents_state(fresh, monkeypatch):
    monkeypatch.setattr(os, "marker", 1, raising=False)
    with contextlib.closing(Pool(eval, fresh=fresh)) as pool:
        assert pool.call("hasattr(__import__('os'), 'marker')", 100) != fresh
