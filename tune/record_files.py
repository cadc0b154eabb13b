"""Listing, merging and pruning record files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..driver.json_lines import append_lines, locked, parse, read_lines, replace_lines
from ..driver.records import (
    FORMAT_VERSION,
    Key,
    Place,
    Record,
    allowed,
    as_path,
    best_record,
    file_for,
    parse_records,
    standing_winners,
)
from ..ir.errors import ArgumentError

_RECORD_SUFFIXES = (".jsonl", ".json", ".log")


def files_of(place: Place | None) -> list[Path]:
    path = as_path(place)
    if place is not None and not path.exists():
        raise ArgumentError(f"there is no record file {path}")
    return sorted(path.glob("*.jsonl")) if place is None or path.is_dir() else [path]


def by_key(records: Iterable[Record]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.key].append(record)
    return groups


def read_all(places: Sequence[Place | None]) -> list[Record]:
    paths = [path for place in places for path in files_of(place)]
    return [record for path in paths for record in parse_records(path, read_lines(path))]


def _refuse_another_kind(path: Path) -> None:
    """A slip such as `--log kernels.py` must not append to the user's source."""
    if path.suffix not in _RECORD_SUFFIXES and path.is_file():
        lines = read_lines(path)
        if lines and not any(line.startswith(b'{"') for _, line in lines):
            reason = f"{path} holds something other than tuning records"
            raise ArgumentError(reason, "name a new file, such as records.jsonl")


def prepare_file(place: Place | None, computation: str) -> Path:
    """The file for a computation's records, once it is known to take them."""
    path = file_for(place, computation)
    try:
        _refuse_another_kind(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        append_lines(path, [])
    except OSError as error:
        raise ArgumentError(f"cannot write records to {path}: {error.strerror}") from None
    return path


def merge(sources: Sequence[Place], destination: Place | None) -> int:
    """Append the records that `destination` lacks, and count them."""
    arriving: dict[Path, list[Record]] = defaultdict(list)
    for record in read_all(sources):
        arriving[file_for(destination, record.computation)].append(record)
    count = 0
    for path, records in arriving.items():
        prepare_file(destination, records[0].computation)
        present = {record.line() for record in read_all([path])}
        lines = [x for x in dict.fromkeys(x.line() for x in records) if x not in present]
        append_lines(path, lines)
        count += len(lines)
    return count


def _worth_keeping(records: Sequence[Record], count: int) -> list[Record]:
    best = best_record(records)
    measured = sorted((x for x in records if x.status == "ok" and x.beat is None), key=_seconds)
    kept: dict[str, Record] = {}
    for record in [*([best] if best else []), *standing_winners(records), *measured]:
        kept.setdefault(record.digest, record)
    # Callers who do not ask for Winograd's method would otherwise be left with no record.
    direct = standing_winners(allowed(records, winograd=False))[:1]
    survivors = list(kept.values())[:count]
    return (
        survivors + direct if survivors and all(x.uses_winograd for x in survivors) else survivors
    )


def _seconds(record: Record) -> float:
    return record.seconds or 0.0


def _is_foreign(line: bytes) -> bool:
    """Whether a line is whole, but not ours to judge: another release's, or another program's."""
    try:
        data = parse(line)
    except ValueError:
        return not line.startswith(b"{")
    return not (
        isinstance(data, dict) and data.get("version") == FORMAT_VERSION and "trace" in data
    )


def prune(place: Place | None, keep: int) -> tuple[int, int]:
    """Leave the best `keep` records of each key. Gives the numbers of lines kept and removed."""
    kept = removed = 0
    for path in files_of(place):
        with locked(path):
            lines = read_lines(path)
            groups = by_key(parse_records(path, lines))
            if not groups:  # it may not be a record file at all
                kept += len(lines)
                continue
            survivors = [x.line() for each in groups.values() for x in _worth_keeping(each, keep)]
            survivors += [line for _, line in lines if _is_foreign(line)]
            replace_lines(path, survivors)
        kept, removed = kept + len(survivors), removed + len(lines) - len(survivors)
    return kept, removed
