"""What must hold of a loop: the evaluator gives what its unrolled steps do, and so do kernels."""

import contextlib
from functools import partial
from unittest import mock

import numpy as np

import tilewright as tw
from support.gpus import some_gpu
from support.random_choices import RandomChoices
from tilewright import te, topi
from tilewright.backends.cpu.compile import compile_functions
from tilewright.driver.build import final_functions
from tilewright.ir.arith.analyzer import Analyzer
from tilewright.ir.expr import Expr
from tilewright.ir.target import as_target
from tilewright.lower.stages import steps
from tilewright.plan.planner import plan_computation

from .. import checks as schedules
from ..checks import Expectation
from ..graphs.checks import _SmallCaches


def named_tensor(schedule, name, place, output):
    ops = [stage.origin_op for stage in schedule.stages if stage.origin_op.name == name]
    return ops[place].output(output)


def planned(outputs, target, threads, choices=None, small_caches=False, constants=()):
    """With a seed as `choices`, the planner's decisions are drawn as a tuner might make them."""
    machine = (_SmallCaches if small_caches else tw.Target)(target)
    drawn = None if choices is None else RandomChoices(choices)
    return plan_computation(outputs, machine, constants, threads, drawn).schedule


def able_to_run(target):
    return some_gpu(target) if as_target(target).is_gpu else contextlib.nullcontext()


def _unrolled(data, most, step, state, count, until, name):
    """te.iterate by a loop in Python, whose every step is traced."""

    def kept(mask, old, new):
        return te.compute(
            old.shape, lambda *i: te.if_then_else(mask(*i[: mask.ndim]), old(*i), new(*i))
        )

    if isinstance(count, Expr):
        sizes = {var.name: n for var, n in data.items() if not isinstance(var, te.Tensor)}
        count = eval(str(Analyzer().simplify(count)), sizes)
    for t in range(most if count is None else count):
        new = step(te.const(t, "int32"), state)
        state = tuple(map(partial(kept, until(state)), state, new)) if until else new
    return tuple(map(topi.identity, state))


def unrolled_values(source, most):
    own = {"iterate": lambda *given, name: _unrolled(own["data"], most, *given, name)}
    exec(source.replace("from tilewright.te import iterate", ""), own)
    return own


def check_unrolled(values, source, most):
    """`source` is the text that made the `values`."""
    own = unrolled_values(source, most)
    first, second = (Expectation(x["arguments"], x["data"], {}) for x in (values, own))
    for one, other in zip(first.outputs, second.outputs, strict=True):
        is_same = np.array_equal(first.values[one], second.values[other])
        assert is_same, f"tw.evaluate differs from the unrolled steps\n{one.name}"


def _check_counts(schedule, arguments, data, layouts, counts, target):
    """Each count leaves the rotating slots in another order."""
    lowered = tw.lower(schedule, arguments)._lowered["main"]
    kernel = compile_functions(final_functions([lowered], as_target(target)), as_target(target))
    for less in range(min(max(data[count] for count in counts), 3) + 1):
        fewer = data | {count: max(data[count] - less, 0) for count in counts}
        expected = Expectation(arguments, fewer, layouts)
        expected.check(kernel, lowered.function.parameters, f"{less} steps fewer")
        expected.check_in_place(kernel)


def _check_constants(schedule, arguments, data, constants, target):
    expected = Expectation(arguments, data, {})
    inputs = [x for x in arguments if x in data and x not in set(constants)]
    arrays = {x: expected.values[x].copy() for x in constants}
    with able_to_run(target):
        kernel = tw.compile(inputs, expected.outputs, target, schedule=schedule, constants=arrays)
        for _ in range(2):  # a constant must survive a call
            results = kernel(*(expected.values[x] for x in inputs))
            for result, tensor in zip(results, expected.outputs, strict=True):
                assert np.array_equal(result, expected.values[tensor]), "wrong with constants"


def check(schedule, arguments, data, layouts, counts, constants, checks, target):
    """With "rotated" among the `checks`, small states change places as large ones do."""
    most = 0 if "rotated" in checks else steps._LARGEST_COPIED_BYTES
    with (
        mock.patch.object(steps, "_LARGEST_COPIED_BYTES", most),
        mock.patch.dict("os.environ", TILEWRIGHT_CACHE_MEGABYTES="0"),
        tw.watch_passes(verify=True),
    ):
        if constants and not layouts:
            return _check_constants(schedule, arguments, data, constants, target)
        if counts and "native" in checks and not as_target(target).is_gpu:
            checks = [each for each in checks if each != "native"]
            _check_counts(schedule, arguments, data, layouts, counts, target)
        return schedules.check(schedule, arguments, data, layouts, checks, target)
