"""What must hold of a graph: however it is compiled, it gives NumPy's results and no more."""

import contextlib
import re
import warnings
from functools import partial
from unittest import mock

import numpy as np

import tilewright as tw
from support.backend_kernels import compiled, fenced
from support.fences import Fenced
from support.gpus import some_gpu
from support.random_choices import RandomChoices
from tilewright.backends.cpu import compile as backend
from tilewright.ir.interpreter import interpret
from tilewright.plan.planner import plan_computation
from tilewright.runtime.machine import check_runs_here

from ..checks import kernels_apart
from .values import compare, evaluate, sample

_MOST_INTERPRETED_POINTS = 2_500
# A larger graph is only compiled for a GPU, since the emulator would take minutes.
_MOST_EMULATED_POINTS = 300_000


class _SmallCaches(tw.Target):
    """Makes the planner block, stage and stream at the sizes of most graphs."""

    cache_bytes = (2048, 16384, 65536)


@contextlib.contextmanager
def _running_here(finals):
    """Code for a CPU that this is not is generated, and then its LLVM IR is compiled for this one.

    So every target's schedules, vector widths and masks are run. `finals` receives the loop IR.
    """
    generate = backend.compile_functions

    def compile_functions(functions, target):
        finals.extend(functions)
        module = generate(functions, target)
        try:
            check_runs_here(module.machine)
        except tw.TargetError:
            return compiled(*functions, target)
        return module

    # A stand-in must not reach the disk cache, and writing there would only waste time.
    no_cache = mock.patch.dict("os.environ", TILEWRIGHT_CACHE_MEGABYTES="0")
    with no_cache, mock.patch.object(backend, "compile_functions", compile_functions):
        yield


def _as_function(graph, apply=lambda function: function):
    """The graph as a Python function of its inputs, which calls each node through `apply`."""
    steps = {}
    for node in graph.nodes:
        names = [f"x{place}" for place in range(len(node.parents))]
        if names:
            text = f"lambda {', '.join(names)}: {node.text.format(*names)}"
            is_operator = node.text.startswith("topi.") and not re.search(r"\.shape| te\.", text)
            steps[node] = (apply if not is_operator else lambda x: x)(eval(text, graph.names))
    order = [(graph.nodes.index(x), [graph.nodes.index(p) for p in x.parents]) for x in steps]
    inputs, outputs = (
        [graph.nodes.index(x) for x in each] for each in (graph.inputs, graph.outputs)
    )
    functions = list(steps.values())

    def run(*arrays):
        values = dict(zip(inputs, arrays, strict=True))
        for function, (place, parents) in zip(functions, order, strict=True):
            values[place] = function(*(values[each] for each in parents))
        return [values[each] for each in outputs]

    return run


def _kernel(graph, constants, tuned):
    if graph.mode == "eager":
        return _as_function(graph, tw.jit)
    if graph.mode == "jit":
        return tw.jit(_as_function(graph), target=graph.target)
    inputs, outputs = ([node.tensor for node in each] for each in (graph.inputs, graph.outputs))
    values, schedule = {node.tensor: array for node, array in constants.items()}, None
    if tuned:
        choices = RandomChoices(graph.random.random())
        machine = (_SmallCaches if graph.chance(0.5) else tw.Target)(graph.target)
        schedule = plan_computation(outputs, machine, list(values), graph.threads, choices).schedule
    return tw.compile(inputs, outputs, graph.target, constants=values, schedule=schedule)


def _check_run(graph, run, values, arguments, what):
    """The results are written between poisoned bytes, so that a stray or a missing store shows."""
    fences = [Fenced(values[node].shape, values[node].dtype) for node in graph.outputs]
    results = [each.array for each in fences]
    results = run(arguments, results) or results
    for fence in fences:
        fence.assert_intact()
    for node, given in zip(graph.inputs, arguments, strict=True):
        assert given.tobytes() == values[node].tobytes(), "the kernel changed an input"
    for node, got in zip(graph.outputs, results, strict=True):
        compare(node, np.asarray(got), values[node], what)


def _against_a_page(array, at_end):
    """A copy whose first or last element lies against a page that faults."""
    return fenced(array.reshape(-1), at_end).reshape(array.shape)


def _sizes_to_try(graph, generator):
    yield graph.sizes
    if graph.sizes or not all(node.approximate for node in graph.outputs):
        yield graph.sizes
    fixed = {each for node in graph.constants for each in node.dimensions if type(each) is not int}
    free = {var: greatest for var, greatest in graph.sizes.items() if var not in fixed}
    for most in (max, min) if free else ():
        drawn = {x: int(generator.integers(min(n, most(n, 3)))) + 1 for x, n in free.items()}
        yield graph.sizes | drawn


def _check_empty(graph, run, constants, generator):
    """With a size of 0, either side may refuse: there is no greatest element to find, say."""
    sizes = graph.sizes | {graph.pick(list(graph.sizes)): 0}
    leaves = {x: sample(x, graph.shape_of(x.tensor, sizes), generator, False) for x in graph.inputs}
    try:
        with warnings.catch_warnings(action="ignore"):
            values = evaluate(graph, constants | leaves)
    except (ValueError, IndexError):
        return
    arguments = [_against_a_page(array, True) for array in leaves.values()]
    with contextlib.suppress(tw.ArgumentError, tw.BoundsError):
        _check_run(graph, run, values, arguments, f"a run with the sizes {list(sizes.values())}")


@np.errstate(all="ignore")
@tw.watch_passes(verify=True)
def check(graph, seed, tuned=False):
    """With `tuned`, the auto-scheduler's decisions are drawn at random, as the tuner's are."""
    generator, finals, threads = np.random.default_rng(seed), [], tw.get_num_threads()
    # A tolerance means little among huge values.
    is_exact = not any(each.approximate for node in graph.nodes for each in node.parents)
    constants = {
        node: sample(node, node.shape, generator, is_exact and generator.random() < 0.2)
        for node in graph.constants
    }
    with _running_here(finals), kernels_apart(seed % 5 < 2), contextlib.ExitStack() as stack:
        stack.callback(tw.set_num_threads, threads)
        tw.set_num_threads(graph.threads)
        target, points = tw.Target(graph.target), sum(max(x.size, x.work) for x in graph.nodes)
        if target.is_gpu:
            stack.enter_context(some_gpu(target.kind.name))
        kernel = _kernel(graph, constants, tuned)
        if target.is_gpu and points > _MOST_EMULATED_POINTS:
            return

        def call(arguments, results, allocates):
            if allocates or graph.mode == "eager":
                return kernel(*arguments)
            kernel(*arguments, out=results)
            return None

        def interpreted(arguments, results):
            interpret(finals[0], *arguments, *results, *kernel.constant_arguments)

        for number, sizes in enumerate(_sizes_to_try(graph, generator)):
            leaves = {
                x: sample(x, graph.shape_of(x.tensor, sizes), generator, is_exact and number == 1)
                for x in graph.inputs
            }
            values = evaluate(graph, constants | leaves)
            arguments = [_against_a_page(array, number != 1) for array in leaves.values()]
            if number == 1 and graph.mode == "compile":
                tw.set_num_threads(graph.pick([1, 2]))
                arguments = [x.copy("F") if graph.chance(0.1) else x for x in arguments]
            what = f"run {number}" + f" with the sizes {list(sizes.values())}" * bool(sizes)
            _check_run(graph, partial(call, allocates=number == 1), values, arguments, what)
            is_short = points <= _MOST_INTERPRETED_POINTS
            if number == 0 and graph.mode == "compile" and is_short and not target.is_gpu:
                _check_run(graph, interpreted, values, arguments, "the interpreter")
        if graph.sizes:
            _check_empty(graph, partial(call, allocates=False), constants, generator)
