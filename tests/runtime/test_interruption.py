"""Signals reach Python while a kernel runs, whatever keeps the kernel busy."""

import signal
from contextlib import contextmanager

import numpy as np
import pytest

import tilewright as tw
from support.runtime_kernels import in_new_interpreter
from tilewright import te
from tilewright.runtime import threads
from tilewright.te import tir

# Each of the kernels below would run for minutes at least.
FOREVER = 1 << 45


class Alarm(Exception):
    pass


def ring(number, frame):
    raise Alarm


@contextmanager
def alarm(handler=ring, interval=0.0):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.fixture(params=[1, 3])
def thread_count(request):
    before = threads.get_num_threads()
    threads.set_num_threads(request.param)
    yield
    threads.set_num_threads(before)


def waves(A, *extents):
    axes = [te.reduce_axis((0, extent)) for extent in extents]
    return te.compute(A.shape, lambda i: te.sum(te.sin(A[i] * sum(axes)), axis=axes))


def one_long_loop():
    A = te.placeholder((64,))
    kernel = tw.compile([A], waves(A, FOREVER >> 10))
    return lambda: kernel(np.ones(64, "float32"))


def many_short_loops():
    A = te.placeholder((64,))
    kernel = tw.compile([A], waves(A, *[50] * 8))
    return lambda: kernel(np.ones(64, "float32"))


def rows_of_unknown_length():
    n, count = te.var("n"), te.var("count", "int64")
    A, j, k = te.placeholder((n,)), te.reduce_axis((0, count)), te.reduce_axis((0, n))
    B = te.compute((4,), lambda i: te.sum(A[k] * (i + j), axis=[j, k]))
    module = tw.build(te.create_schedule(B.op), [A, count, B])
    return lambda: module(np.ones(5, "float32"), FOREVER, np.zeros(4, "float32"))


def guarded_row():
    n, count = te.var("n"), te.var("count", "int64")
    A, k = te.placeholder((n,)), te.reduce_axis((0, count))
    B = te.compute((), lambda: te.sum(te.if_then_else(k < n, A[k], 0.1), axis=k))
    module = tw.build(te.create_schedule(B.op), [A, count, B])
    return lambda: module(np.ones(5, "float32"), FOREVER, np.zeros((), "float32"))


def bounds_from_data():
    ends = te.placeholder((3,), "int64")

    def total(i):
        k = te.reduce_axis((0, ends[i]))
        return te.sum(te.sqrt(k.astype("float32")), axis=k)

    B = te.compute((3,), total)
    schedule = te.create_schedule(B.op)
    schedule[B].parallel(B.op.axis[0])
    module = tw.build(schedule, [ends, B])
    # The calling thread's share is soon done, so that it waits for a worker.
    return lambda: module(np.array([10**6, FOREVER, FOREVER]), np.zeros(3, "float32"))


def parallel_loop_in_a_serial_one():
    A, k = te.placeholder((te.var("n"),)), te.reduce_axis((0, FOREVER))
    B = te.compute(A.shape, lambda i: te.sum(A[i] * k, axis=k))
    schedule = te.create_schedule(B.op)
    schedule[B].reorder(k, B.op.axis[0])
    schedule[B].parallel(B.op.axis[0])
    module = tw.build(schedule, [A, B])
    return lambda: module(np.ones(8, "float32"), np.zeros(8, "float32"))


def endless_while():
    def body(inputs, outputs):
        builder = tir.ir_builder.create()
        state = builder.buffer_ptr(outputs[0])
        state[0] = 1.0
        with builder.while_loop(state[0] > 0):
            state[0] = te.sqrt(state[0]) + 1
        return builder.get()

    B = te.extern((1,), [], body, dtype="float32")
    module = tw.build(te.create_schedule(B.op), [B])
    return lambda: module(np.zeros(1, "float32"))


def equal_kernels():
    A = B = te.placeholder((4,))
    for _ in range(40):
        B = waves(B, 1 << 30)
    kernel = tw.compile([A], B, schedule=te.create_schedule(B.op))
    return lambda: kernel(np.ones(4, "float32"))


def repeated_for_timing():
    A = te.placeholder((8,))
    B = te.compute((8,), lambda i: A[i] + 1)
    module = tw.build(te.create_schedule(B.op), [A, B])
    timer = module.time_evaluator(module.entry_name, tw.cpu(), number=FOREVER)
    return lambda: timer(np.ones(8, "float32"), np.zeros(8, "float32"))


@pytest.mark.parametrize(
    "prepare",
    [
        one_long_loop,
        many_short_loops,
        rows_of_unknown_length,
        guarded_row,
        bounds_from_data,
        parallel_loop_in_a_serial_one,
        endless_while,
        equal_kernels,
        repeated_for_timing,
    ],
)
def test_a_handler_s_exception_ends_the_kernel(prepare, thread_count):
    run = prepare()
    for _ in range(2):
        with pytest.raises(Alarm), alarm():
            run()
    values = np.arange(1 << 18, dtype="float32")
    np.testing.assert_array_equal(tw.topi.add(values, values), 2 * values)


def test_a_handler_that_returns_leaves_the_result_as_it_was(thread_count):
    count = te.var("count", "int64")
    k = te.reduce_axis((0, count))
    B = te.compute((3,), lambda i: te.sum((k * k + i) % 7, axis=k))
    schedule = te.create_schedule(B.op)
    schedule[B].parallel(B.op.axis[0])
    module, result, rings = tw.build(schedule, [count, B]), np.zeros(3, "int64"), []
    lap = [sum((k * k + i) % 7 for k in range(7)) for i in range(3)]
    laps = 1 << 18
    while len(rings) < 3:  # Two are run during the call, and one at most after it.
        rings.clear()
        laps *= 2
        with alarm(lambda number, _: rings.append(number), 0.01):
            module(7 * laps, result)
        assert result.tolist() == [laps * each for each in lap]


@pytest.mark.parametrize("length", [1, 262143, 262144, 262145, 524288, 1048577, 3_000_001])
def test_a_loop_in_strips_visits_each_iteration_once(length):
    start, stop = te.var("start", "int64"), te.var("stop", "int64")
    k = te.reduce_axis((start, stop))
    B = te.compute((), lambda: te.sum(k ^ 5, axis=k))
    result = np.zeros((), "int64")
    tw.build(te.create_schedule(B.op), [start, stop, B])(-3, length - 3, result)
    assert result == (np.arange(-3, length - 3) ^ 5).sum()


def test_a_signal_before_a_packed_call_is_not_lost():
    calls = []
    tw.register_func("test.interruption.note", lambda *_: calls.append(1), override=True)
    A, k = te.placeholder((1,)), te.reduce_axis((0, 50_000))
    B = te.compute((1,), lambda i: te.sum(te.sin(A[i] * k), axis=k))
    C = te.extern((1,), [B], lambda x, y: tir.call_packed("test.interruption.note", x[0], y[0]))
    module = tw.build(te.create_schedule(C.op), [A, C])
    with pytest.raises(Alarm), alarm():
        for _ in range(10_000):
            module(np.ones(1, "float32"), np.zeros(1, "float32"))
    assert len(calls) < 10_000


def test_a_short_kernel_has_no_polls():
    A = te.placeholder((64, 64))
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2)
    assert "call i32 %" not in tw.build(te.create_schedule(B.op), [A, B]).get_source("ll")


def test_ctrl_c_works_in_the_child_of_a_fork_from_a_thread():
    code = """if True:
        import os, signal, threading
        from runtime.test_interruption import one_long_loop, tw, np
        run = one_long_loop()
        tw.topi.add(np.ones(2), np.ones(2))

        def fork():
            if os.fork():
                print(os.wait()[1])
                return
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                run()
            except KeyboardInterrupt:
                os._exit(0)

        threading.Thread(target=fork).start()
    """
    assert in_new_interpreter(code).strip() == "0"
