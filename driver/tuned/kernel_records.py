"""The choices that tuning found for single kernels, which serve any computation that holds one."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...ir.target import Target
from ...runtime import disk_cache
from .json_lines import encode, read_lines
from .records import (
    Key,
    Place,
    Record,
    as_path,
    parse_records,
    stamp_of,
    standing_winners,
    target_name,
)


def load_kernel_choices(
    place: Place | None, target: Target, threads: int
) -> dict[str, dict[str, Any]]:
    """The choices of each kernel, by its key, from the winners of every computation."""
    if not (stamps := _stamps(as_path(place))):
        return {}
    # Reading a whole store takes long, so the answer is kept until one of its files changes.
    machine = Key.of("", target_name(target), threads)
    key = hashlib.sha256(ascii(["kernel choices", machine, stamps]).encode()).hexdigest()
    if (data := disk_cache.load(key)) is None:
        disk_cache.store(key, data := encode(_choices_in(map(Path, stamps), machine)))
    choices: dict[str, dict[str, Any]] = json.loads(data)
    return choices


def _stamps(path: Path) -> dict[str, tuple[int, ...]]:
    stamps = {}
    with contextlib.suppress(OSError):
        for each in sorted(path.glob("*.jsonl")) if path.is_dir() else [path]:
            with contextlib.suppress(OSError):
                stamps[os.fspath(each)] = stamp_of(each)
    return stamps


def _choices_in(paths: Iterable[Path], machine: Key) -> dict[str, dict[str, Any]]:
    """Times of different computations cannot be compared, so the latest result counts."""
    winners: dict[str, list[Record]] = defaultdict(list)
    for path in paths:
        with contextlib.suppress(OSError):
            lines = [each for each in read_lines(path) if b'"beat"' in each[1]]
            if any(b'"kernels"' in line for _, line in lines):
                for record in parse_records(path, lines):
                    if record.key[1:] == machine[1:]:
                        winners[record.computation].append(record)
    best = [record for each in winners.values() for record in standing_winners(each)[:1]]
    best.sort(key=lambda record: record.time)
    return {key: choices for record in best for key, choices in (record.kernels or {}).items()}
