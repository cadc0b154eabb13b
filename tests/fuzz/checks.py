"""What must hold of a scheduled computation: every way of running it gives the reference's bits."""

import json
import re
import warnings
from functools import partial
from itertools import compress, permutations
from unittest import mock

import numpy as np

import tilewright as tw
from support.fences import Fenced
from support.gpus import some_gpu, validated
from support.views import random_view
from tilewright import te
from tilewright.backends.cpu.compile import compile_functions
from tilewright.driver.build import _arguments, _lower, final_functions
from tilewright.ir.interpreter import interpret
from tilewright.ir.target import as_target
from tilewright.lower import lower_kernels
from tilewright.runtime.module import Recompiler
from tilewright.runtime.variants import Tally

EVERY_CHECK = ("early", "final", "native", "replay")
# Their vectors and masks differ from the host's, so their final IR is interpreted too.
OTHER_PROCESSORS = (
    "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1",
    "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512",
)


def kernels_apart(always=True):
    """Makes builds lower each kernel alone, as they do unasked only if some are equal."""
    most = 0 if always else lower_kernels.MOST_KERNELS_LOWERED_WHOLE
    return mock.patch.object(lower_kernels, "MOST_KERNELS_LOWERED_WHOLE", most)


class Expectation:
    """Random inputs and the reference's outputs, as the kernel lays them out."""

    def __init__(self, arguments, data, layouts):
        self.arguments, self.layouts = arguments, layouts
        sizes = {var: value for var, value in data.items() if not isinstance(var, te.Tensor)}
        generator = np.random.default_rng(0)
        self.values = dict(sizes)
        for tensor in (each for each in data if isinstance(each, te.Tensor)):
            shape = [eval(str(x), {var.name: n for var, n in sizes.items()}) for x in tensor.shape]
            drawn = generator.integers(*data[tensor], shape, endpoint=True)
            self.values[tensor] = np.array(drawn).astype(tensor.dtype)
        self.outputs = [each for each in arguments if each not in data]
        with np.errstate(all="ignore"):
            results = tw.evaluate(list(self.values), self.outputs)(*self.values.values())
        self.values.update(zip(self.outputs, results, strict=True))

    def check(self, run, parameters, what):
        fences, wanted, given = [], [], []
        for argument, parameter in zip(self.arguments, parameters, strict=True):
            value = self.values[argument]
            if not isinstance(argument, te.Tensor):
                given.append(value)
                continue
            function, padding = self.layouts.get(argument, (None, None))
            shape = value.shape if function is None else [int(x) for x in parameter.shape]
            fenced, want = Fenced(shape, value.dtype), Fenced(shape, value.dtype).array
            is_output = any(argument is each for each in self.outputs)
            if is_output and padding is not None:
                want[...] = padding
            want[tuple(function(*np.indices(value.shape))) if function else ...] = value
            if not is_output:
                fenced.array[...] = want
            fences.append(fenced)
            wanted.append((argument.name, want))
            given.append(fenced.array)
        run(*given)
        for fenced, (name, want) in zip(fences, wanted, strict=True):
            fenced.assert_intact()
            if not np.array_equal(fenced.array, want):
                raise AssertionError(f"wrong answer from {what}\n{name}:\n{fenced.array}\n{want}")

    def check_in_place(self, kernel):
        """Pass one array as an input and as an output, for each pair that can share one."""
        values = [self.values[each] for each in self.arguments]
        outputs = [any(each is x for x in self.outputs) for each in self.arguments]
        for source, target in permutations(range(len(values)), 2) if not self.layouts else ():
            one, other = values[source], values[target]
            if outputs[source] or not outputs[target] or not isinstance(one, np.ndarray):
                continue
            if (one.shape, one.dtype) == (other.shape, other.dtype):
                given = [
                    np.zeros_like(value) if is_output else value
                    for value, is_output in zip(values, outputs, strict=True)
                ]
                given[source] = given[target] = one.copy()
                kernel(*given)
                for got, want in compress(zip(given, values, strict=True), outputs):
                    assert np.array_equal(got, want), f"wrong answer in place\n{source}, {target}"


def _on_views(lowered, final, target, *given):
    """Runs a variant for random strides, and brings what it wrote back to the `given` arrays."""

    def variant(name, patterns):
        return compile_functions(final_functions([lowered], target, patterns), target)

    kernel, random = compile_functions([final], target), np.random.default_rng(len(str(final)))
    kernel.allow_strides(Recompiler(variant, 1))
    arrays = {n: x for n, x in enumerate(given) if isinstance(x, np.ndarray)}
    views = {n: random_view(random, x.shape, x.dtype, is_output=True) for n, x in arrays.items()}
    for place, (view, _) in views.items():
        view[...] = arrays[place]
    before = {place: memory.tobytes() for place, (_, memory) in views.items()}
    with mock.patch.object(Tally, "add", lambda *_: True), warnings.catch_warnings(action="error"):
        kernel(*(views[n][0] if n in views else x for n, x in enumerate(given)))
    for place, (view, memory) in views.items():
        view[...], arrays[place][...] = arrays[place], view.copy()
        assert memory.tobytes() == before[place], "the kernel wrote between the elements of a view"


def _lowered_apart(schedule, arguments, target):
    given = _arguments(schedule, arguments, None)
    try:
        with kernels_apart():
            return _lower(schedule, *given, "main", target, True, in_kernels=True)
    except tw.ScheduleError as error:
        raise AssertionError(f"refused only when its kernels are lowered apart\n{error}") from None


def _check_replay(schedule, arguments, loops):
    def matches(other):
        """The order of a sum's terms may follow the age of their variables."""
        return sorted(str(tw.lower(other, arguments))) == sorted(loops)

    try:
        trace = json.dumps(schedule.trace())
    except tw.ScheduleError:
        # An intrinsic or a symbolic factor is not data, so it replays only within its process.
        assert matches(schedule.normalize()), "the copy makes other loops"
        return
    replayed = te.create_schedule(schedule.outputs)
    replayed.replay(json.loads(trace))
    assert matches(replayed), "the replayed trace makes other loops"
    names = {re.sub(r"\W+", "_", op.name): op.output(0) for op in schedule.outputs}
    exec(schedule.to_python(), names)
    assert matches(names["s"]), "to_python makes other loops"


def _check_on_gpu(schedule, arguments, expectation, checks, target):
    """The emulator also reports races, and reads that are out of bounds or uninitialised."""
    module = tw.lower(schedule, arguments)
    with kernels_apart("kernels" in checks):
        kernel = tw.build(schedule, arguments, target, cache=False)
    expected = expectation()
    if kernel.type_key == "vulkan":
        validated(kernel)
    with some_gpu(kernel.type_key) as gpu:

        def on_device(*given):
            """An array that is given twice is one array on the GPU too."""
            arrays = {id(x): x for x in given if isinstance(x, np.ndarray)}
            copies = {key: tw.nd.array(array, gpu) for key, array in arrays.items()}
            kernel(*(copies.get(id(each), each) for each in given))
            for key, array in arrays.items():
                array[...] = copies[key].numpy().view(array.dtype)

        expected.check(kernel, module["main"].parameters, "the GPU")
        expected.check_in_place(on_device)
    if "replay" in checks:
        _check_replay(schedule, arguments, str(module))


@tw.watch_passes(verify=True)
def check(schedule, arguments, data, layouts, checks=EVERY_CHECK, target="llvm"):
    """`data` gives each size's value and each input's range; `layouts`, those of arguments."""
    if as_target(target).is_gpu:
        expected = partial(Expectation, arguments, data, layouts)
        return _check_on_gpu(schedule, arguments, expected, checks, target)
    module, target = tw.lower(schedule, arguments), as_target(target)
    lowered = module._lowered["main"]
    if "kernels" in checks:
        lowered = _lowered_apart(schedule, arguments, target)
    early = lowered.function
    (final,) = final_functions([lowered], target)
    expectation = Expectation(arguments, data, layouts)
    for name, function in (("early", early), ("final", final)):
        if name in checks:
            expectation.check(partial(interpret, function), early.parameters, f"the {name} IR")
    if "native" in checks:
        kernel = compile_functions([final], target)
        expectation.check(kernel, early.parameters, "native code")
        expectation.check_in_place(kernel)
    if "views" in checks:
        expectation.check(partial(_on_views, lowered, final, target), early.parameters, "views")
    for other in (each for each in OTHER_PROCESSORS if each in checks):
        (final,) = final_functions([lowered], as_target(other))
        expectation.check(partial(interpret, final), early.parameters, f"the final IR for {other}")
    if "replay" in checks:
        _check_replay(schedule, arguments, str(module))
