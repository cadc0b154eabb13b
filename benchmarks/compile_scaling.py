"""Compile time and peak memory of long programs, with an empty cache.

    python benchmarks/compile_scaling.py [--stages 100 300 1000] [--schedules root inlined]
    python benchmarks/compile_scaling.py --only repeated

`chains` are 100 to 1,000 different stages under four schedules. The growth is the cost per stage
of the longest chain over that of the shortest: 1 is linear. `repeated` are transformers of 2 and
24 equal layers and 200 equal stencil stages, with and without the time that planning takes.
Each build runs in a process of its own, after a small build that loads the compiler.
"""

import argparse
import multiprocessing
import os
import resource
import runpy
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np

import tilewright as tw
from tilewright import te

SCHEDULES = ("root", "inlined", "at-output", "at-next")
SHAPE = (8, 16)
STENCIL_SIDE, STENCIL_STEPS = 350, 200


def chain(length, placement):
    """Each stage is declared and scheduled here, so that the figures cover those steps too."""
    tensors = [te.placeholder(SHAPE, "int32", "A")]
    for number in range(length):
        last = tensors[-1]
        tensors.append(te.compute(SHAPE, lambda i, j: (last[i, j] * 3) ^ number, f"T{number}"))
    output = tensors[-1]
    s = te.create_schedule(output.op)
    for tensor, reader in pairwise(tensors[1:]):
        if placement == "inlined":
            s[tensor].compute_inline()
        elif placement != "root":
            parent = output if placement == "at-output" else reader
            s[tensor].compute_at(s[parent], parent.op.axis[0])
    return tw.build(s, [tensors[0], output], cache=False)


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def measure(length, placement):
    """CPU seconds, and megabytes above what the compiler itself takes."""
    chain(3, placement)
    start, before = time.process_time(), peak_megabytes()
    kernel = chain(length, placement)
    cost = time.process_time() - start, peak_megabytes() - before
    want = np.arange(np.prod(SHAPE), dtype="int32").reshape(SHAPE)
    got = np.empty_like(want)
    kernel(want, got)
    for number in range(length):
        want = (want * 3) ^ number
    np.testing.assert_array_equal(got, want)
    return cost


def transformer(layers):
    """The inputs, output and constants of MiniLM's encoder, with so many layers."""
    tutorial = runpy.run_path(str(Path(__file__).parent.parent / "tutorials/sentence_encoder.py"))
    inputs = [te.placeholder((1, 64), "int64", name) for name in ("tokens", "mask")]
    _, vectors, constants = tutorial["encoder"](tutorial["random_weights"](layers, 384), *inputs)
    return inputs, vectors, constants


def jacobi_steps():
    def point(at, i, j):
        mean = 0.2 * (at[i, j] + at[i, j - 1] + at[i, j + 1] + at[i - 1, j] + at[i + 1, j])
        is_inside = te.all(i > 0, i < STENCIL_SIDE - 1, j > 0, j < STENCIL_SIDE - 1)
        return te.if_then_else(is_inside, mean, at[i, j])

    tensors = [te.placeholder((STENCIL_SIDE, STENCIL_SIDE), "float64", "A")]
    for step in range(STENCIL_STEPS):
        last = tensors[-1]
        tensors.append(te.compute(last.shape, lambda i, j: point(last, i, j), f"step{step}"))
    return tensors


def slid_in_groups(steps, group):
    s = te.create_schedule(steps[-1].op)
    for number, step in enumerate(steps):
        s[step].vectorize(s[step].split(step.op.axis[1], 8)[1])
        root = steps[min(number - number % group + group, len(steps)) - 1]
        if root is not step:
            s[step].compute_at(s[root], root.op.axis[0])
            s[step].slide()
    return s


def measure_repeated(layers=0, group=0):
    """CPU seconds to plan and to build. Without `layers`, the stencil, by hand with a `group`."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILEWRIGHT_CACHE_DIR"] = folder
        x = te.placeholder((64,))
        tw.compile([x], x + 1)(np.ones(64, "float32"))
        if layers:
            inputs, output, constants = transformer(layers)
        else:
            source, *steps = jacobi_steps()
            inputs, output, constants = [source], steps[-1], {}
        start = time.process_time()
        if group:
            schedule = slid_in_groups(steps, group)
        else:
            schedule = tw.auto_schedule(output, constants=list(constants))
        planned = time.process_time()
        tw.compile(inputs, output, constants=constants, schedule=schedule)
        return planned - start, time.process_time() - planned


def report_repeated(pool):
    rows = {f"transformer, {count} layers": {"layers": count} for count in (2, 24)}
    rows[f"{STENCIL_STEPS} stencils, automatic"] = {}
    rows |= {f"{STENCIL_STEPS} stencils, groups of {size}": {"group": size} for size in (1, 4, 8)}
    print(f"{'program':28} {'planning':>8} {'building':>8} {'both':>8}")
    costs = []
    for label, options in rows.items():
        planning, building = pool.submit(measure_repeated, **options).result()
        costs.append(np.array([planning, building, planning + building]))
        print(f"{label:28}", *(f"{each:8.2f}" for each in costs[-1]), flush=True)
    print(f"{'24 layers over 2':28}", *(f"{each:7.2f}x" for each in costs[1] / costs[0]))


def report_chains(pool, lengths, placements):
    print(f"{'schedule':10} {'stages':>6} {'seconds':>8} {'ms/stage':>9} {'MB':>6} {'KB/stage':>9}")
    for placement in placements:
        rates = []
        for length in lengths:
            seconds, megabytes = pool.submit(measure, length, placement).result()
            rates.append(1000 * seconds / length)
            print(
                f"{placement:10} {length:6} {seconds:8.2f} {rates[-1]:9.2f} "
                f"{megabytes:6.1f} {1024 * megabytes / length:9.1f}",
                flush=True,
            )
        print(f"{placement:10} growth in time per stage: {rates[-1] / rates[0]:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=("chains", "repeated"))
    parser.add_argument("--stages", type=int, nargs="+", default=[100, 300, 1000])
    parser.add_argument("--schedules", nargs="+", choices=SCHEDULES, default=SCHEDULES)
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        if options.only != "repeated":
            report_chains(pool, options.stages, options.schedules)
        if options.only != "chains":
            report_repeated(pool)


if __name__ == "__main__":
    main()
