"""The slowest spelling over the fastest: `python -m benchmarks.spellings [NAME ...] [--write]`."""

from __future__ import annotations

from functools import partial

from .. import comparison
from ..timing import least_times
from .families import FAMILIES


def measure(family, options):
    """(the seconds of each spelling, the longest compile)"""
    inputs, spellings, in_numpy = family.define()
    arrays = family.arrays(inputs)
    wanted = in_numpy(*(each.astype("float64") for each in arrays))
    calls, longest, shared = {}, 0.0, None
    for name, results in spellings.items():
        results = results if isinstance(results, list | tuple) else [results]
        kernel, seconds = comparison.compile_cold(inputs, results, options.target)
        values = kernel(*arrays)
        family.check(name, values, wanted)
        # The same result arrays for all, so that none has a luckier alignment.
        shared = shared or values
        out = tuple(x.reshape(y.shape) for x, y in zip(shared, values, strict=True))
        calls[name], longest = partial(kernel, *arrays, out=out), max(longest, seconds)
    return least_times(calls, options.rounds, options.threads), longest


def table(families, options):
    yield "| Computation | ms of each spelling | slowest over fastest | longest compile, s |"
    yield "|---|---|--:|--:|"
    ratios = []
    for family in families:
        times, longest = measure(family, options)
        ratios.append(max(times.values()) / min(times.values()))
        each = "; ".join(f"{name} {seconds * 1e3:.3g}" for name, seconds in times.items())
        yield f"| {family.name} | {each} | {ratios[-1]:.2f}x | {longest:.2f} |"
    yield f"| **worst** | | **{max(ratios):.2f}x** | |"


def main():
    parser = comparison.option_parser(__doc__)
    options = parser.parse_args()
    families = comparison.chosen_rows(parser, options, FAMILIES)
    comparison.prepare(options)
    comparison.publish("spellings", table(families, options), options)


if __name__ == "__main__":
    main()
