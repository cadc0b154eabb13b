"""Halide's pipelines under each autoscheduler, compiled ahead of time and kept between runs.

Halide knows what we know: every size and stride is a constant, and the estimates are exact.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib.metadata
import inspect
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

import halide as hl
import numpy as np
import platformdirs

from . import halide_pipelines, pipelines
from .rows import ROWS

CACHE = platformdirs.user_cache_path("tilewright-benchmarks") / "halide"
# With its default beam of 32, Adams2019 searches each of these for many minutes.
_NARROW_BEAMS = {"pyramid_blend": 4, "local_laplacian": 4, "bilateral_grid": 4}
_TYPE_CODES = {"i": 0, "u": 1, "f": 2}


class _Buffer(ctypes.Structure):
    """halide_buffer_t"""

    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(ctypes.c_int32)),
        ("padding", ctypes.c_void_p),
    )


def _buffer(array):
    fields = []
    for extent, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
        fields += [0, extent, stride // array.itemsize, 0]
    dim = (ctypes.c_int32 * len(fields))(*fields)
    kind = _TYPE_CODES[array.dtype.kind], 8 * array.itemsize, 1
    return ctypes.pointer(_Buffer(0, None, array.ctypes.data, 0, *kind, array.ndim, dim, None))


def _fix_shape(parameter, shape):
    stride = 1
    for axis, extent in enumerate(reversed(shape)):
        parameter.dim(axis).set_bounds(0, extent).set_stride(stride)
        stride *= extent


def _estimates(shape):
    return [hl.Range(0, extent) for extent in reversed(shape)]


def _link(write_object, library):
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        write_object(f"{folder}/code.o")
        subprocess.run(["cc", "-shared", "code.o", "-o", "code.so"], cwd=folder, check=True)
        Path(folder, "code.so").replace(library)


def _compile(name, inputs, output_shapes, autoscheduler, settings, library):
    plugin = f"libautoschedule_{autoscheduler.lower()}.*"
    hl.load_plugin(str(next(Path(hl.install_dir()).rglob(plugin))))
    parameters = []
    for shape, dtype in inputs:
        kind = {"i": hl.Int, "u": hl.UInt, "f": hl.Float}[dtype.kind](8 * dtype.itemsize)
        parameters.append(hl.ImageParam(kind, len(shape)))
        parameters[-1].set_estimates(_estimates(shape))
        _fix_shape(parameters[-1], shape)
    height, width = (side for side in inputs[0][0] if side > 3)
    outputs = getattr(halide_pipelines, name)(*parameters, height, width)
    for output, shape in zip(outputs, output_shapes, strict=True):
        output.set_estimates(_estimates(shape))
        _fix_shape(output.output_buffer(), shape)
    pipeline, target = hl.Pipeline(outputs), hl.get_target_from_environment()
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(autoscheduler, settings))
    target = target.with_feature(hl.TargetFeature.NoRuntime)
    _link(lambda path: pipeline.compile_to_object(path, parameters, "pipeline", target), library)


def _cached(label, *key):
    target = hl.get_target_from_environment().to_string()
    text = repr((importlib.metadata.version("halide"), target, *key))
    return CACHE / f"{label}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.so"


@functools.cache
def _load_runtime():
    """One thread pool and allocator for all the pipelines."""
    library, target = _cached("runtime"), hl.get_target_from_environment()
    if not library.exists():
        _link(lambda path: hl.compile_standalone_runtime(path, target), library)
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


def _caller(library, arrays, outputs):
    function, buffers = ctypes.CDLL(str(library)).pipeline, list(map(_buffer, arrays + outputs))

    def call():
        if function(*buffers):
            raise RuntimeError(f"{library.name} failed")
        return outputs

    return call


def _autoschedulers(beam):
    """By label, each one's name and settings."""
    adams = ("Adams2019", {"beam_size": str(beam)} if beam else {})
    return {
        "Mullapudi2016": ("Mullapudi2016", {}),
        # It tiles for a cache of 16 MB unless told otherwise, and often does better with less.
        "Mullapudi2016 (1 MB)": ("Mullapudi2016", {"last_level_cache_size": str(1 << 20)}),
        f"Adams2019 (beam {beam})" if beam else "Adams2019": adams,
        "Li2018": ("Li2018", {}),
    }


def _sources(name):
    """The code that a pipeline's library depends on, which leaves out the other pipelines."""
    text = inspect.getsource(halide_pipelines)
    for other in ROWS:
        if other.name != name:
            text = text.replace(inspect.getsource(getattr(halide_pipelines, other.name)), "")
    compiling = map(inspect.getsource, (_compile, _fix_shape, _estimates))
    return text.split(), *compiling, pipelines.BINOMIAL, pipelines.COLOUR_MATRIX


def peers(row, threads, full_search, *arrays):
    _load_runtime()
    results = row.tensors()[1]
    shapes = [tuple(map(int, each.shape)) for each in results]
    inputs = [(each.shape, each.dtype) for each in arrays]
    beam = None if full_search else _NARROW_BEAMS.get(row.name)
    calls = {}
    for label, (autoscheduler, settings) in _autoschedulers(beam).items():
        job = row.name, inputs, shapes, autoscheduler, settings | {"parallelism": str(threads)}
        library = _cached(row.name, job, _sources(row.name))
        if not library.exists():
            # An autoscheduler that fails may take its process with it.
            child = multiprocessing.get_context("spawn").Process(
                None, _compile, args=(*job, library)
            )
            child.start()
            child.join()
        if library.exists():
            outputs = [np.empty(x, str(y.dtype)) for x, y in zip(shapes, results, strict=True)]
            calls[label] = _caller(library, list(arrays), outputs)
        else:
            print(f"{label} could not compile {row.name}", file=sys.stderr)
    return calls
