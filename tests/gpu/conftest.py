"""These tests run on a real GPU where there is one, and on the emulator or lavapipe elsewhere."""

import numpy as np
import pytest

import tilewright as tw
from support.gpus import architectures_for, assemble, find_ptxas, some_gpu, validated

if not tw.cuda(0).exist or tw.cuda(0).is_emulator:
    collect_ignore = ["test_other_libraries.py"]


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("gpus"):
        metafunc.parametrize("kind", marker.args)


@pytest.fixture
def kind():
    """The kind of target. The marker `gpus` runs a test on others."""
    return "cuda"


@pytest.fixture(autouse=True)
def device(kind):
    with some_gpu(kind) as gpu:
        yield gpu


@pytest.fixture
def build(kind):
    """Build, and have spirv-val accept the result, or NVIDIA's assembler if it is installed."""

    def checked(schedule, arguments, target=kind, **options):
        module = tw.build(schedule, arguments, target, cache=False, **options)
        if kind == "vulkan":
            return validated(module)
        ptx = module.get_source("ptx")
        for architecture in architectures_for(ptx) if find_ptxas() else ():
            assemble(ptx, architecture)
        return module

    return checked


@pytest.fixture
def check(build, device, kind):
    """Run a schedule on the inputs, which come first, and compare with the reference's bits."""

    def run(schedule, arguments, *inputs, module=None, target=kind):
        module = module or build(schedule, arguments, target)
        wanted = tw.evaluate(arguments[: len(inputs)], arguments[len(inputs) :])(*inputs)
        given = [tw.nd.array(x, device) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [tw.nd.empty(x.shape, str(x.dtype), device) for x in wanted]
        module(*given, *outputs)
        for got, want in zip(outputs, wanted, strict=True):
            np.testing.assert_array_equal(got.numpy().view(want.dtype), want)
        return module

    return run
