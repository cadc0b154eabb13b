"""Tuning records: what the tuner measured, as JSON Lines, and the look-up that `compile` makes.

A record holds a schedule as its trace, which is data. The user's own store is a folder with a file
for each computation, so a look-up reads one small file however much has been tuned.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from ...ir.errors import ArgumentError, user_location
from ...ir.fingerprint import fingerprint
from ...ir.operation import topological_order
from ...ir.target import Target
from ...ir.tensor import Tensor
from ...runtime.disk_cache import cache_directory
from ...runtime.paths import user_path
from .json_lines import LineFormat, encode, parse, parse_lines, read_lines, warn_of_skipped

FORMAT_VERSION = 1
RECORD_LINES = LineFormat(
    "tuning records in Tilewright's format",
    frozenset(["version", "computation"]),
    b'{"version":%d,' % FORMAT_VERSION,
)
Place = str | os.PathLike[str]

_COMPUTATION = re.compile(rb'"computation"\s*:\s*"([0-9a-f]{64})"')
_GPU_KINDS = {"cuda": "cuda", "nvptx": "cuda", "vulkan": "vulkan"}
_TORN = "it is not a whole tuning record"


class Key(NamedTuple):
    computation: str
    target: str
    threads: int

    @staticmethod
    def of(computation: str, target: str, threads: int) -> Key:
        """The key without what makes no difference on a GPU: the host's threads, and which of
        CUDA's two names the target had."""
        kind, space, rest = target.partition(" ")
        if kind in _GPU_KINDS:
            return Key(computation, _GPU_KINDS[kind] + space + rest, 1)
        return Key(computation, target, threads)


@dataclass(frozen=True)
class Record:
    """One measurement. A winner has a list `beat`: the digests of the schedules that were timed in
    turn with it, and lost. Its `kernels` has the choices of each kernel that it changed."""

    computation: str
    target: str
    threads: int
    status: str
    trace: list[Any]
    seconds: float | None = None
    name: str = ""
    time: float = 0.0
    choices: dict[str, Any] = field(default_factory=dict)
    beat: list[str] | None = None
    detail: str = ""
    kernels: dict[str, dict[str, Any]] | None = None

    @property
    def key(self) -> Key:
        return Key.of(self.computation, self.target, self.threads)

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(self.trace)

    @property
    def uses_winograd(self) -> bool:
        return any(isinstance(step, list) and step[:1] == ["winograd"] for step in self.trace)

    def line(self) -> bytes:
        data = {key: x for key, x in asdict(self).items() if x is not None and x != ""}
        trace = data.pop("trace")
        return encode({"version": FORMAT_VERSION, **data, "trace": trace})


def digest_of(trace: Any) -> str:
    return hashlib.sha256(json.dumps(trace, sort_keys=True).encode()).hexdigest()[:16]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e100


def _are_choices(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, int | str) for each in value.values())


def record_from_line(line: bytes) -> Record:
    """Raises ValueError, with the reason, unless the line is a record that this release reads."""
    try:
        data = parse(line)
        encode(data)  # Python reads NaN and 1e999, which could not be written again
        version = data["version"]
        record = Record(**{x.name: data[x.name] for x in fields(Record) if x.name in data})
    except (ValueError, LookupError, TypeError):
        raise ValueError(_TORN) from None
    if version != FORMAT_VERSION:
        raise ValueError(f"its format version is {version!r:.20}, not {FORMAT_VERSION}")
    texts = [record.computation, record.target, record.status, record.name, record.detail]
    if not (
        isinstance(record.beat, list | None)
        and all(isinstance(text, str) for text in (*texts, *(record.beat or ())))
        and re.fullmatch("[0-9a-f]{64}", record.computation)
        and type(record.threads) is int
        and isinstance(record.trace, list)
        and isinstance(record.kernels, dict | None)
        and all(map(_are_choices, [record.choices, *(record.kernels or {}).values()]))
        and _is_number(record.time)
        and (_is_number(record.seconds) and record.seconds if record.status == "ok" else True)
    ):
        raise ValueError("a field has a value of the wrong kind")
    return record


def computation_of(outputs: Sequence[Tensor], constants: Collection[Tensor]) -> str:
    operations = [tensor.op for tensor in outputs]
    # By position, so that neither the order of `constants` nor an unused one matters.
    given = {each.op for each in constants if isinstance(each, Tensor)}
    fixed = [place for place, op in enumerate(topological_order(operations)) if op in given]
    return fingerprint(operations, fixed, with_names=False, version=1)


def target_name(target: Target) -> str:
    """The same for every spelling of a target, and different for another processor."""
    if target.is_gpu:
        return f"{target.kind} {target.arch or target.mcpu}".strip()
    widest = f"{target.vector_bytes * 8}-bit{' fma' * target.has_fma}"
    return f"{target.architecture} {target.cpu} {widest}"


def key_of(
    outputs: Sequence[Tensor], constants: Collection[Tensor], target: Target, threads: int
) -> Key:
    return Key.of(computation_of(outputs, constants), target_name(target), threads)


def as_path(place: Place | None) -> Path:
    """A record file, or a folder of them. None is the user's own store."""
    if place is None:
        return cache_directory() / "records"
    if not isinstance(place, str | os.PathLike) or not os.fspath(place) or "\0" in str(place):
        raise ArgumentError(f"{place!r} is not the path of a record file", None, user_location())
    return user_path(place)


def file_for(place: Place | None, computation: str) -> Path:
    """The file that holds a computation's records."""
    path = as_path(place)
    return path / f"{computation[:32]}.jsonl" if place is None or path.is_dir() else path


def stamp_of(path: Path) -> tuple[int, ...]:
    """It changes whenever the file does."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=8)
def _index(path: Path, stamp: tuple[int, ...]) -> dict[str, list[tuple[int, bytes]]]:
    """The lines of each computation, found without parsing any."""
    index: dict[str, list[tuple[int, bytes]]] = {}
    torn = []
    for number, line in read_lines(path):
        if line.endswith(b"}") and (match := _COMPUTATION.search(line)):
            index.setdefault(match[1].decode(), []).append((number, line))
        else:
            torn.append((number, _TORN))
    warn_of_skipped(path, torn)
    return index


def parse_records(path: Path, lines: Iterable[tuple[int, bytes]]) -> list[Record]:
    return list(parse_lines(path, lines, record_from_line).values())


def load_records(place: Place | None, key: Key, winners_suffice: bool = False) -> list[Record]:
    """The records under `key`. Raises OSError if the file is there but cannot be read."""
    path = file_for(place, key.computation)
    try:
        stamp = stamp_of(path)
    except (FileNotFoundError, NotADirectoryError):
        return []
    lines = _index(path, stamp).get(key.computation, [])
    if winners_suffice:
        winners = parse_records(path, (each for each in lines if b'"beat"' in each[1]))
        if found := [x for x in winners if x.key == key and x.status == "ok"]:
            return found
    return [record for record in parse_records(path, lines) if record.key == key]


def allowed(records: Iterable[Record], winograd: bool) -> list[Record]:
    """Winograd's method changes results, so no record brings it to a caller who did not ask."""
    return [record for record in records if winograd or not record.uses_winograd]


def standing_winners(records: Iterable[Record]) -> list[Record]:
    """The winners that no later one beat, fastest first. Separate runs may leave several."""
    standing: dict[str, Record] = {}
    winners = [x for x in records if x.status == "ok" and x.beat is not None]
    for record in sorted(winners, key=lambda each: each.time):
        for digest in record.beat or ():
            standing.pop(digest, None)
        standing[record.digest] = record
    return sorted(standing.values(), key=_seconds)


def _seconds(record: Record) -> float:
    return record.seconds or math.inf


def best_record(records: Sequence[Record]) -> Record | None:
    """Among records of one key, the fastest winner. Single timings count only without one."""
    measured = [record for record in records if record.status == "ok"]
    return min(standing_winners(measured) or measured, key=_seconds, default=None)
