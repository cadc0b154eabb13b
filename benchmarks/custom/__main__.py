"""Custom kernels beside their best peers: `python -m benchmarks.custom [NAME ...] [--write]`.

The numba loops are serial, so only one thread makes a fair comparison.
"""

from __future__ import annotations

import importlib

from .. import comparison
from .rows import ROWS


def peers_of(row):
    """A kernel's peers have its name, in the file of the same name under peers/."""
    package, _, field = row.define.__module__.rpartition(".")
    return getattr(importlib.import_module(f"{package}.peers.{field}"), row.name)


def main():
    parser = comparison.option_parser(__doc__)
    options = parser.parse_args()
    rows = {row.name: row for row in ROWS}
    names = comparison.chosen_names(parser, options, rows)
    if options.write and options.threads > 1:
        parser.error("the numba loops are serial, so --write takes one thread")
    comparison.prepare(options)
    import cv2

    cv2.setNumThreads(options.threads)
    comparison.compare([rows[name] for name in names], peers_of, options, "custom")


if __name__ == "__main__":
    main()
