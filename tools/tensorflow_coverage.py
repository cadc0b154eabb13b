"""Writes the tables of docs/tensorflow.md from the ops that `tilewright.compat.tf` has."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from tilewright.compat import tf
from tilewright.compat.tf.uncovered import REASONS, uncovered

PAGE = Path(__file__).parents[1] / "docs" / "tensorflow.md"


def tables():
    families = defaultdict(list)
    for name in tf.__all__:
        families[getattr(tf, name).__wrapped__.__module__.rpartition(".")[2]].append(f"`{name}`")
    counts = Counter(uncovered().values())
    lines = [
        f"{len(tf.__all__)} ops are covered.\n",
        "| Family | Ops |\n|---|---|",
        *(f"| {family} | {', '.join(names)} |" for family, names in sorted(families.items())),
        f"\nAsking for one of the other {counts.total()} raises an error with the reason. "
        "A language model assigned the reasons.\n",
        "| Ops | Not covered because |\n|--:|---|",
        *(f"| {count} | {REASONS[reason]} |" for reason, count in counts.most_common()),
    ]
    return "\n".join(lines)


def page():
    section = re.compile(r"(<!-- coverage -->\n).*?(<!-- end -->)", re.DOTALL)
    return section.sub(lambda match: f"{match[1]}{tables()}\n{match[2]}", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
