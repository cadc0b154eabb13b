"""te.iterate on a GPU: steps that the host launches, and loops that each thread runs by itself."""

import json
import pickle
import re
import signal
import tarfile
from pathlib import Path

import numpy as np
import pytest
from fuzz.iterations.cases import judge
from loops.programs import PROGRAMS, mandelbrot, relaxed, relaxed_in_numpy

import tilewright as tw
from support.gpus import bind, compile_for, spread, whole_numbers
from tilewright import te, topi
from tilewright.lower.gpu import thread_loops
from tilewright.runtime import device_plan

on_both = pytest.mark.gpus("cuda", "vulkan")


def results_of(kernel, *arrays):
    results = kernel(*arrays)
    return [x.numpy() if hasattr(x, "numpy") else x for x in results]


def check_program(program, kernel):
    for got, expected in zip(results_of(kernel, *program.arrays), program.expected, strict=True):
        np.testing.assert_allclose(got, expected, program.tolerance, program.tolerance)


def on_host(inputs, outputs, kind="cuda"):
    """With no schedule, each stage of a step is a launch with a thread for each element."""
    return tw.compile(inputs, outputs, kind, schedule=te.create_schedule(outputs))


@pytest.fixture
def launches(monkeypatch):
    """The kernels that have been launched. Every call follows its steps as it goes."""
    seen, follow = [], device_plan.Walk.__iter__

    def watched(walk):
        yield device_plan.Repeats(1 << 48)
        for event in follow(walk):
            seen.extend([event.kernel] if isinstance(event, device_plan.Launch) else [])
            yield event

    monkeypatch.setattr(device_plan.Walk, "__iter__", watched)
    return seen


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_gives_what_numpy_does(name):
    program = PROGRAMS[name]()
    check_program(program, tw.compile(program.inputs, program.outputs, "cuda"))


@pytest.mark.gpus("vulkan")
@pytest.mark.parametrize("name", ["converging_jacobi", "chained_lookups", "cholesky_by_scatters"])
def test_loops_on_vulkan(kind, name):
    program = PROGRAMS[name]()
    check_program(program, compile_for(kind, program.inputs, program.outputs))


@pytest.mark.parametrize("name", ["mandelbrot", "frozen_rows", "shuffled_states"])
def test_independent_elements_take_one_launch(launches, build, name):
    program = PROGRAMS[name]()
    kernel = tw.compile(program.inputs, program.outputs, "cuda")
    check_program(program, kernel)
    assert len(launches) == 1
    assert ".local" not in build(kernel.schedule, [*program.inputs, *program.outputs]).get_source()


def test_the_manuals_loop(check):
    text = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {"te": te, "tw": tw})
    check(names["roots"], [names["X"], names["root"]], np.full((300, 200), 2, "float32"))


def test_scratch_grows_in_a_loop_that_is_followed_as_it_goes(launches):
    A = te.placeholder((40,), name="A")

    def step(t, x):
        front = te.compute((t + 1,), lambda i: x[i] * 2, "front")
        return te.compute((40,), lambda i: front[te.min(i, t)] - front[0], "next")

    check = tw.evaluate([A], [result := te.iterate(step, A, 9)])
    (got,) = results_of(on_host([A], [result]), a := whole_numbers(40))
    np.testing.assert_array_equal(got, check(a)[0])


@on_both
@pytest.mark.parametrize("stops", [False, True])
def test_threads_save_their_states_between_runs_of_steps(monkeypatch, check, stops):
    monkeypatch.setattr(thread_loops, "_MOST_ITERATIONS", 16)
    A, count = te.placeholder((te.var("n"),), "int32", "A"), te.var("count")
    until = (lambda state: state[0] > 200) if stops else None
    _, total = te.iterate(lambda t, s: (s[0] + t, s[0] + s[1]), (A, A * 0), count, until)
    s = te.create_schedule(total.op)
    s[total].block([3])
    s[total.op.init[1]].compute_inline()
    module, a = None, np.arange(0, 230, 23, dtype="int32")
    for steps in (0, 1, 2, 3, 5, 8, 40):
        module = check(s, [A, count, total], a, steps, module=module)


def test_a_threads_loop_may_replace_the_state_of_the_hosts(check):
    A = te.placeholder((6,), name="A")
    result = te.iterate(lambda _, x: te.iterate(lambda t, y: y * 2 + t, x, 3), A, 2)
    s = te.create_schedule(result.op)
    s[result.op.update[0]].block([])
    check(s, [A, result], whole_numbers(6))


def test_the_gradient_of_a_loop_that_stops():
    A, a = te.placeholder((5,), "float64", "A"), np.arange(2.0, 7)
    root = te.iterate(lambda t, x: (x + A / x) / 2, A, 60, lambda x: topi.abs(x * x - A) < 1e-12)
    (got,) = results_of(tw.compile([A], te.gradient(topi.sum(root), [A]), "cuda"), a)
    np.testing.assert_allclose(got, 0.5 / np.sqrt(a))


def test_the_stages_that_until_adds_need_no_schedule():
    program = mandelbrot(3, 50, 6)
    s = te.create_schedule(program.outputs)
    for init in program.outputs[0].op.init[1:3]:
        spread(s[init])
    check_program(program, tw.compile(program.inputs, program.outputs, "cuda", schedule=s))


@on_both
def test_a_step_with_shared_memory_and_a_companion(check):
    A, stages = te.placeholder((21, 19), name="A"), []

    def step(t, state):
        stages.extend([relaxed(state[0]), state[1] + state[0], state[0]])
        return stages[:2]

    results = te.iterate(step, [A, A], 3)
    s, (new, total, old) = te.create_schedule(results), stages
    tile = s.cache_read(old, "shared", [new])
    by, bx, ty, tx = s[new].tile(*new.op.axis, 8, 8)
    bind(s[new], by=by, bx=bx, ty=ty, tx=tx)
    s[tile].compute_at(s[new], bx)
    bind(s[tile], ty=tile.op.axis[0], tx=tile.op.axis[1])
    bind(s[total], bx=total.op.axis[0], tx=total.op.axis[1])
    s[total].compute_with(s[new], by)
    check(s, [A, *results], whole_numbers(21, 19))


def test_a_team_does_not_overwrite_what_its_threads_read():
    A, B = te.placeholder((5,), name="A"), te.placeholder((5, 300), name="B")
    k = te.reduce_axis((0, 300), "k")
    result = te.iterate(lambda t, x: te.compute((5,), lambda i: te.max(x[i] + B[i, k], k)), A, 3)
    a, b = whole_numbers(5), whole_numbers(5, 300)
    (got,) = results_of(tw.compile([A, B], [result], "cuda"), a, b)
    np.testing.assert_array_equal(got, a + 3 * b.max(1))


@pytest.mark.parametrize("steps", [0, 4, 7])
def test_tiles_of_time(steps):
    A, a = te.placeholder((13, 11), "float64", "A"), whole_numbers(13, 11, dtype="float64")
    s = te.create_schedule((result := te.iterate(lambda t, u: relaxed(u), A, steps)).op)
    s.tile_time(result, 3)
    (got,) = results_of(tw.compile([A], [result], "cuda", schedule=s), a)
    np.testing.assert_array_equal(got, relaxed_in_numpy(a, steps))


@on_both
@pytest.mark.parametrize("reducer", [None, te.sum])
def test_a_scatter_into_its_init_copies_nothing(launches, kind, device, reducer):
    C, R, t = te.placeholder((50, 8), name="C"), te.placeholder((8,), name="R"), te.var("t")
    new = te.scatter(C.shape, (8,), lambda j: (t, j), R, reducer, init=C)
    kernel, cache, row = tw.compile([C, R, t], new, kind), whole_numbers(50, 8), whole_numbers(8)
    given = tw.nd.array(cache, device)
    cache[7] = row + (cache[7] if reducer else 0)
    np.testing.assert_array_equal(kernel(given, tw.nd.array(row, device), 7).numpy(), cache)
    assert len(launches) == 2
    kernel(given, tw.nd.array(row, device), 7, out=given)
    np.testing.assert_array_equal(given.numpy(), cache)
    assert len(launches) == 3


def chase(links, count, until, in_threads):
    """Follow links from each position."""
    step = lambda t, x: te.compute(x.shape, lambda i: links[x[i]], "next")  # noqa: E731
    result = te.iterate(step, links, count, until)
    s = te.create_schedule(result.op)
    if in_threads:
        s[result].block([1])
    return s, [links, result]


ENDLESS = {
    "counted": (2**48, None, False),
    "until": (None, lambda x: topi.min(x) < 0, False),
    "frozen": (None, lambda x: x < 0, True),
}


@on_both
@pytest.mark.parametrize("form", ENDLESS)
def test_a_failure_ends_an_endless_loop(build, device, form):
    module = build(*chase(te.placeholder((4,), "int32", "links"), *ENDLESS[form]))
    links = tw.nd.array(np.array([1, 2, 3, 9], "int32"), device)
    with pytest.raises(tw.BoundsError, match="9"):
        module(links, tw.nd.empty((4,), "int32", device))


@pytest.mark.gpus("vulkan")
@pytest.mark.parametrize("form", ENDLESS)
def test_an_endless_loop_can_be_interrupted(build, device, form):
    module = build(*chase(te.placeholder((4,), "int32", "links"), *ENDLESS[form]))
    links = tw.nd.array(np.array([1, 2, 3, 0], "int32"), device)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.03)
            module(links, tw.nd.empty((4,), "int32", device))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    np.testing.assert_array_equal(links.numpy(), [1, 2, 3, 0])


@on_both
@pytest.mark.parametrize("in_threads", [False, True])
def test_a_saved_loop_runs(build, device, tmp_path, in_threads):
    L = te.placeholder((4,), "int32", "links")
    module = build(*chase(L, None, lambda x: x < 0, in_threads))
    module.export_library(path := str(tmp_path / "loop.tar"))
    with tarfile.open(path) as archive:
        assert json.load(archive.extractfile("manifest.json"))["version"] == 2
    for loaded in (tw.runtime.load_module(path), pickle.loads(pickle.dumps(module))):
        result = tw.nd.empty((4,), "int32", device)
        loaded(tw.nd.array(np.array([1, -3, 3, -1], "int32"), device), result)
        np.testing.assert_array_equal(result.numpy(), [-3, -3, -1, -1])


def test_a_loop_that_was_saved_in_version_2_runs(device):
    path = Path(__file__).parents[1] / "runtime" / "samples" / "version2_cuda.tar"
    result = tw.nd.empty((4,), "int32", device)
    tw.runtime.load_module(path)(tw.nd.array(np.array([1, -3, 3, -1], "int32"), device), result)
    np.testing.assert_array_equal(result.numpy(), [-3, -3, -1, -1])


def test_what_one_thread_cannot_run_is_refused(build):
    s, arguments = chase(te.placeholder((64,), "int32", "links"), 3, None, True)
    spread(s[arguments[1].op.update[0]])
    with pytest.raises(tw.ScheduleError, match="one thread runs a block, but 'next' binds"):
        build(s, arguments)

    s, arguments = chase(te.placeholder((te.var("n"),), "int32", "links"), 3, None, False)
    s[arguments[1]].block([None])
    with pytest.raises(tw.ScheduleError, match="elements of a state, which is no constant"):
        build(s, arguments)

    def halved(t, x):
        return te.iterate(lambda _, y: y * 0.5, x + 1, None, lambda y: y < 1, name="inner")

    result = te.iterate(halved, A := te.placeholder((64,), name="A"), 3)
    s = te.create_schedule(result.op)
    s[result].block([1])
    with pytest.raises(tw.ScheduleError, match="'inner' in its step has no count"):
        build(s, [A, result])


@pytest.mark.parametrize("seed", [1, 3])
def test_a_random_loop(seed):
    """The short form of `make fuzz FUZZ="loops --target cuda"`."""
    outcome = judge(seed, "cuda")
    assert outcome.verdict != "failed", outcome.details
