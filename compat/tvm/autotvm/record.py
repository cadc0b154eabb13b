"""`tvm.autotvm.record`: TVM's log format, one JSON object on each line, and the best records."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ....driver.tuned import json_lines
from ....ir.errors import Error
from ....ir.target import Target
from ....runtime.paths import user_path
from .dispatch import DispatchContext
from .entities import refuse
from .measure import MeasureInput, MeasureResult
from .space import ConfigEntity, ConfigSpace
from .task import Task, serialize_args

__all__ = ["decode", "encode", "load_from_buffer", "load_from_file", "pick_best"]

Pair = tuple[MeasureInput, MeasureResult]

LOG_LINES = json_lines.LineFormat(
    "AutoTVM records", frozenset(["input", "config", "result"]), b'{"input": ['
)
_LOG_VERSION = 0.2
_TVM_VERSION = "0.19.0"
_FAILED_COST = 1e9


def check_protocol(protocol: str) -> None:
    if protocol != "json":
        raise refuse(f"the log protocol {protocol!r} is not offered", 'use "json"')


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else getattr(value, "value", str(value))


def encode(inp: MeasureInput, result: MeasureResult, protocol: str = "json") -> str:
    check_protocol(protocol)
    costs = [_FAILED_COST] if result.error_no else list(result.costs)
    line = {
        "input": [str(inp.target), inp.task.name, inp.task.args, inp.task.kwargs],
        "config": inp.config.to_json_dict(),
        "result": [costs, int(result.error_no), result.all_cost, result.timestamp],
        "version": _LOG_VERSION,
        "tvm_version": _TVM_VERSION,
    }
    return json.dumps(line, default=_plain)


def decode(row: str | bytes, protocol: str = "json") -> Pair:
    """Raises ValueError if the line is not a whole record for a target that Tilewright has."""
    check_protocol(protocol)
    try:
        data = json_lines.parse(row.encode() if isinstance(row, str) else row)
        target, name, arguments, _ = data["input"]
        costs, error, total, timestamp = data["result"]
        result = MeasureResult(tuple(map(float, costs)), int(error), total, timestamp)
        if not (result.error_no or 0 < result.mean < math.inf):
            raise ValueError
        task = Task(str(name), serialize_args(list(arguments)), Target(target))
        return MeasureInput(task.target, task, ConfigEntity.from_json_dict(data["config"])), result
    except Error as fault:
        raise ValueError(str(fault).partition("\n")[0]) from None
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise ValueError("it is not a whole AutoTVM record") from None


def _decode_all(path: Path, lines: Iterable[tuple[int, bytes]]) -> dict[int, Pair]:
    wanted = ((number, line) for number, line in lines if line and not line.startswith(b"#"))
    return json_lines.parse_lines(path, wanted, decode)


def _read_log(filepath: str | bytes | os.PathLike[str]) -> tuple[dict[int, bytes], dict[int, Pair]]:
    """The lines of a log and the records among them, by line number."""
    path = user_path(filepath)
    path.stat()  # a missing log is the caller's mistake
    lines = json_lines.read_lines(path)
    return dict(lines), _decode_all(path, lines)


def load_from_buffer(file: Iterable[str | bytes]) -> Iterator[Pair]:
    lines = enumerate((os.fsencode(line).strip() for line in file), 1)
    return iter(_decode_all(Path(str(getattr(file, "name", "log"))), lines).values())


def load_from_file(filepath: str | bytes | os.PathLike[str]) -> Iterator[Pair]:
    """The records of a log. A damaged line is skipped with a warning."""
    return iter(_read_log(filepath)[1].values())


class ApplyHistoryBest(DispatchContext):
    """Gives a template its fastest record. `records` is a log, pairs of an input and a result,
    or a list of either."""

    def __init__(self, records: Any):
        self._best: dict[Any, tuple[float, ConfigSpace]] = {}
        self.load(() if records is None else records)

    def load(self, records: Any) -> None:
        for each in [records] if isinstance(records, str | bytes | os.PathLike) else records:
            if isinstance(each, str | bytes | os.PathLike):
                self._add(load_from_file(each))
            elif isinstance(each, tuple | list) and each and isinstance(each[0], MeasureInput):
                self._add([each])  # type: ignore[list-item]
            else:
                self._add(each)

    def _add(self, pairs: Iterable[tuple[MeasureInput, MeasureResult]]) -> None:
        for given, result in pairs:
            if result.error_no == 0:
                given.config.cost = cost = result.mean
                for key in target_keys(given.target):
                    best = self._best.get((key, given.task.workload))
                    if best is None or cost < best[0]:
                        self._best[key, given.task.workload] = cost, given.config

    def _query_inside(self, target: Target, workload: Any) -> ConfigSpace | None:
        found = (self._best.get((key, workload)) for key in target_keys(target))
        return next((each[1] for each in found if each is not None), None)


def target_keys(target: Target) -> list[str]:
    """What a record and a target may have in common, most telling first."""
    model = target.attrs.get("model", "unknown")
    processor = [target.attrs.get(name) for name in ("mtriple", "mcpu", "mattr", "arch")]
    same = f"{target.kind.name} {model} {processor}"
    return [same, *[f"model {model}"] * (model != "unknown"), *target.keys]


apply_history_best = ApplyHistoryBest


def pick_best(in_file: Any, out_file: Any) -> None:
    """Leave in `out_file` the best record of each task and target, from both files.

    Records that cannot be ranked here, such as those for OpenCL, all count as best, and any other
    line of `out_file` stays as it is.
    """
    lines, pairs = _read_log(in_file)

    def changes(present: Iterable[bytes], held: dict[int, Pair]) -> tuple[set[int], list[bytes]]:
        """The numbers of the held records that have lost, and the lines to add."""
        ranking = ApplyHistoryBest([*held.values(), *pairs.values()])
        best = {id(config) for _, config in ranking._best.values()}
        chosen = {number for number, (given, _) in pairs.items() if id(given.config) in best}
        chosen.update(n for n in lines.keys() - pairs if LOG_LINES.is_whole(lines[n]))
        arriving = dict.fromkeys(lines[number] for number in sorted(chosen))
        for line in present:
            arriving.pop(line, None)
        return {n for n, (given, _) in held.items() if id(given.config) not in best}, list(arriving)

    if hasattr(out_file, "write"):
        out_file.writelines(line.decode() + "\n" for line in changes((), {})[1])
        return
    with json_lines.locked(path := user_path(out_file)):
        LOG_LINES.refuse_other_files(path)
        present, held = _read_log(path)
        json_lines.edit_lines(path, *changes(present.values(), held))
