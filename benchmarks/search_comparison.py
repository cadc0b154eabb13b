"""The tuner against hand schedules: `python -m benchmarks.search_comparison [NAME ...]`.

Each kernel is tuned with no earlier records. The untuned, the tuned and the hand-scheduled kernel
are then timed in turn, so the table does not rest on the tuner's own timings.
"""

from __future__ import annotations

import statistics
import tempfile
from functools import partial

import tilewright as tw
from tilewright import te

from . import comparison
from .custom.rows import ROWS
from .timing import least_times


def _scans(s):
    return [stage for stage in s.stages if isinstance(stage.op, te.ScanOp)]


def _vectorize_last_axes(s):
    for stage in s.stages:
        if isinstance(stage.op, te.ComputeOp):
            stage.vectorize(stage.leaf_iter_vars[-1])


def _scans_in_strips(width, s, result):
    strip, _ = s[result].split(result.op.axis[1], width)
    for scan in _scans(s):
        scan.compute_at(s[result], strip)
    _vectorize_last_axes(s)


def _fdtd2d(s, *_):
    ex, ey, _ = (s[update] for update in _scans(s)[0].op.update)
    ey.compute_with(ex, ex.op.axis[1])
    _vectorize_last_axes(s)


def _iir_blur(s, result):
    scans = _scans(s)
    middle = next(x for x in s.stages if scans[1].op.output(0) in set(x.op.input_tensors))
    for stage, pair in ((middle, scans[:2]), (s[result], scans[2:])):
        strip, column = stage.split(stage.op.axis[0], 64)
        block, column = stage.split(column, 8)
        rows, row = stage.split(stage.op.axis[1], 8)
        stage.reorder(strip, block, rows, column, row)
        stage.unroll(column)
        for scan in pair:
            scan.compute_at(stage, strip)
    _vectorize_last_axes(s)


def _gemver(s, B, x, w):
    t = x.op.input_tensors[0]
    rows, row = s[t].split(t.op.reduce_axis[0], 4)
    columns, lane = s[t].split(t.op.axis[0], 32)
    s[t].reorder(rows, columns, row, lane)
    s[t].unroll(row)
    s[t].vectorize(lane)
    s[B].compute_at(s[t], columns)
    s[B].vectorize(B.op.axis[1])
    rows, row = s[w].split(w.op.axis[0], 4)
    columns, lane = s[w].split(w.op.reduce_axis[0], 16)
    s[w].reorder(rows, columns, row, lane)
    s[w].unroll(row)
    s[w].vectorize(lane)


def _inverse_3x3(s, result):
    (determinant,) = (x for x in result.op.input_tensors if isinstance(x.op, te.ComputeOp))
    s[determinant].compute_inline()
    batch, i, j = result.op.axis
    batch, lane = s[result].split(batch, tw.Target("llvm").lanes("float32"))
    s[result].reorder(batch, i, j, lane)
    s[result].unroll(i)
    s[result].unroll(j)
    s[result].vectorize(lane)


# Each is written for one thread.
BY_HAND = {
    "mandelbrot": partial(_scans_in_strips, 32),
    "vadv": partial(_scans_in_strips, 8),
    "fdtd2d": _fdtd2d,
    "iir_blur": _iir_blur,
    "gemver": _gemver,
    "inverse_3x3": _inverse_3x3,
}


def measure(row, options):
    """(the seconds of the untuned, the tuned and the hand-scheduled kernel, the trials)"""
    inputs, results = row.tensors()
    arrays, by_hand = row.arrays(inputs), te.create_schedule([each.op for each in results])
    BY_HAND[row.name](by_hand, *results)
    with tempfile.TemporaryDirectory() as records:
        budget = {"seconds": options.seconds, "seed": 0, "records": records}
        tuning = tw.tune(inputs, results, options.target, examples=arrays, **budget)
    schedules = [tw.auto_schedule(results, options.target), tuning.schedule, by_hand]
    kernels = [tw.compile(inputs, results, options.target, schedule=each) for each in schedules]
    out = kernels[0](*arrays)
    for name, kernel in zip(("the tuned kernel", "the hand schedule"), kernels[1:], strict=True):
        row.check(name, kernel(*arrays), out)
    # The second call finds the caches as that kernel leaves them.
    calls = {
        (place, repeat): partial(kernel, *arrays, out=out)
        for place, kernel in enumerate(kernels)
        for repeat in range(2)
    }
    # On a shared core, the least time goes to whichever kernel happened to have it alone.
    rounds = [least_times(calls, 1, options.threads) for _ in range(options.rounds)]
    times = [statistics.median(x[place, 1] for x in rounds) for place in range(len(kernels))]
    return times, len(tuning.trials)


def table(rows, options):
    yield "| Kernel | untuned, ms | tuned, ms | by hand, ms | tuned speed over by hand | trials |"
    yield "|---|--:|--:|--:|--:|--:|"
    for row in rows:
        times, trials = measure(row, options)
        cells = " | ".join(f"{seconds * 1e3:.3g}" for seconds in times)
        yield f"| {row.name} | {cells} | {times[2] / times[1]:.2f}x | {trials} |"


def main():
    parser = comparison.option_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=30.0, help="the budget for each kernel")
    parser.set_defaults(rounds=51)
    options = parser.parse_args()
    rows = comparison.chosen_rows(parser, options, [row for row in ROWS if row.name in BY_HAND])
    comparison.prepare(options)
    comparison.publish("tuning", table(rows, options), options, "tuning.md")


if __name__ == "__main__":
    main()
