"""Running on a real GPU where there is one, and on the emulator or lavapipe elsewhere."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tilewright as tw
from tilewright import te

ARCHITECTURES = (80, 90)


def vulkan_device():
    try:
        tw.vulkan(0).require()
    except tw.TargetError as error:
        pytest.skip(str(error))
    return tw.vulkan(0)


def validated(module):
    """A Vulkan module, once spirv-val has accepted it."""
    if not shutil.which("spirv-val"):
        pytest.skip("spirv-val is missing: install spirv-tools")
    command = ["spirv-val", "--target-env", "vulkan1.2", "-"]
    done = subprocess.run(command, input=module.get_source(), capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return module


def compile_for(target, *tensors, **options):
    """`tw.compile`, with the SPIR-V validated."""
    kernel = tw.compile(*tensors, target=target, **options)
    if target.startswith("vulkan"):
        validated(kernel.module)
    return kernel


@contextmanager
def some_gpu(kind="cuda"):
    if kind == "vulkan":
        yield vulkan_device()
        return
    with mock.patch.dict(os.environ, {} if tw.cuda(0).exist else {"TILEWRIGHT_CUDA_EMULATOR": "1"}):
        yield tw.cuda(0)


@cache
def find_ptxas():
    packaged = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
    return next(packaged, None) or shutil.which("ptxas")


def architectures_for(ptx):
    """Those to assemble for, oldest first. ptxas refuses one older than the text's `.target`."""
    own = int(re.search(r"^\.target sm_(\d+)", ptx, re.MULTILINE)[1])
    return [f"sm_{number}" for number in [x for x in ARCHITECTURES if x >= own] or [own]]


def assemble(ptx, architecture):
    """What ptxas says about the kernels' registers and memory."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.ptx").write_text(ptx)
        command = [find_ptxas(), "-v", f"-arch={architecture}", "kernels.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stderr


def bind(stage, **axes):
    """`bx=i` binds i to blockIdx.x, `ty=j` binds j to threadIdx.y, and `v0=k` makes k virtual."""
    for name, axis in axes.items():
        kind = {"b": "blockIdx", "t": "threadIdx"}.get(name[0])
        stage.bind(axis, te.thread_axis(f"{kind}.{name[1]}" if kind else "vthread"))


def spread(stage, threads=32, lanes=None):
    """One thread for each element of a stage, or for each vector of `lanes`."""
    axis = stage.fuse(*stage.op.axis)
    if lanes:
        axis, inner = stage.split(axis, lanes)
        stage.vectorize(inner)
    blocks, axis = stage.split(axis, threads)
    bind(stage, bx=blocks, tx=axis)
    return axis


def whole_numbers(*shape, dtype="float32"):
    """Their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)
