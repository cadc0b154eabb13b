"""Custom kernels beside their best peers: `python -m benchmarks.custom [NAME ...] [--write]`.

The numba loops are serial, so only one thread makes a fair comparison.
"""

from __future__ import annotations

import importlib

from .. import comparison
from .rows import ROWS
from .second.rows import ROWS as SECOND_ROWS


def peers_of(row):
    """A kernel's peers have its name, in the file of the same name under peers/."""
    package, _, field = row.define.__module__.rpartition(".")
    return getattr(importlib.import_module(f"{package}.peers.{field}"), row.name)


def main():
    parser = comparison.option_parser(__doc__)
    parser.add_argument("--second", action="store_true", help="the second set of kernels")
    options = parser.parse_args()
    rows = comparison.chosen_rows(parser, options, SECOND_ROWS if options.second else ROWS)
    if options.write and options.threads > 1:
        parser.error("the numba loops are serial, so --write takes one thread")
    comparison.prepare(options)
    import cv2

    cv2.setNumThreads(options.threads)
    section = "second" if options.second else "custom"
    comparison.publish(section, comparison.table(rows, peers_of, options), options)


if __name__ == "__main__":
    main()
