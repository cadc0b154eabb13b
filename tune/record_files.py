"""Listing, merging and pruning record files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..driver.tuned.json_lines import append_lines, edit_lines, locked, parse_lines, read_lines
from ..driver.tuned.records import (
    RECORD_LINES,
    Key,
    Place,
    Record,
    allowed,
    as_path,
    best_record,
    file_for,
    parse_records,
    record_from_line,
    standing_winners,
)
from ..ir.errors import ArgumentError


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


def prepare_file(place: Place | None, computation: str) -> Path:
    """The file for a computation's records, once it is known to take them."""
    path = file_for(place, computation)
    try:
        RECORD_LINES.refuse_other_files(path)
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


def prune(place: Place | None, keep: int) -> tuple[int, int]:
    """Leave the best `keep` records of each key, and every line that is not known to be a worse
    record or a torn one. Gives the numbers of lines kept and removed."""
    kept = removed = 0
    for path in files_of(place):
        with locked(path):
            lines = read_lines(path)
            records = parse_lines(path, lines, record_from_line)
            groups = by_key(records.values()).values()
            best = {id(record) for each in groups for record in _worth_keeping(each, keep)}
            spare = {number for number, record in records.items() if id(record) not in best}
            if records:  # otherwise it may not be a record file at all
                spare.update(number for number, line in lines if RECORD_LINES.is_torn(line))
            if spare:
                edit_lines(path, spare)
        kept, removed = kept + len(lines) - len(spare), removed + len(spare)
    return kept, removed
