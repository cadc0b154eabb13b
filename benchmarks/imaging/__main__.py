"""Pipelines beside Halide's best autoscheduler: `python -m benchmarks.imaging [NAME ...]`.

The first run compiles Halide's side, which takes some minutes and needs `cc`.
"""

from __future__ import annotations

from functools import partial

from .. import comparison
from .rows import ROWS


def main():
    parser = comparison.option_parser(__doc__)
    parser.add_argument(
        "--full-search",
        action="store_true",
        help="Adams2019's default beam on every row",
    )
    options = parser.parse_args()
    rows = comparison.chosen_rows(parser, options, ROWS)
    comparison.prepare(options)
    from .halide_peers import peers

    lines = comparison.table(
        rows, lambda row: partial(peers, row, options.threads, options.full_search), options
    )
    comparison.publish("imaging", lines, options)


if __name__ == "__main__":
    main()
