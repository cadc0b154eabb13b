"""Files of JSON Lines that several processes append to, and that a crash may have left torn."""

from __future__ import annotations

import codecs
import contextlib
import fcntl
import json
import os
import stat
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ...ir.errors import ArgumentError
from ...runtime.disk_cache import write_atomically

Item = TypeVar("Item")


class RecordWarning(UserWarning):
    """A tuning record was skipped, or could not be saved."""


def read_lines(path: Path) -> list[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers. A missing file or a device has none."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return []
    if stat.S_ISCHR(mode) or stat.S_ISFIFO(mode):
        return []
    # Joining files can leave a byte order mark on any line, and a power cut can leave zeros.
    lines = (
        x.removeprefix(codecs.BOM_UTF8).strip(b" \t\0") for x in path.read_bytes().splitlines()
    )
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def parse(line: bytes) -> Any:
    """Raises ValueError if the line is not JSON."""
    try:
        return json.loads(line.decode())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


class LineFormat(NamedTuple):
    """How to tell one kind of log from other files. A record of any version has all of `fields`,
    and one that is written here begins with `start`."""

    name: str
    fields: frozenset[str]
    start: bytes

    def is_whole(self, line: bytes) -> bool:
        try:
            data = parse(line)
        except ValueError:
            return False
        return isinstance(data, dict) and self.fields <= data.keys()

    def is_torn(self, line: bytes) -> bool:
        try:
            parse(line)
        except ValueError:  # a lone brace is how indented JSON begins
            return line != b"{" and self.start.startswith(line[: len(self.start)])
        return False

    def refuse_other_files(self, path: Path) -> None:
        """A slip such as `--log config.json` must not damage the file, whatever its name."""
        lines = [line for _, line in read_lines(path)]
        if lines and not any(map(self.is_whole, lines)) and not all(map(self.is_torn, lines)):
            raise ArgumentError(f"{path} holds something other than {self.name}", "name a new file")


def warn_of_skipped(path: Path, faults: Sequence[tuple[int, str]]) -> None:
    if faults:
        number, reason = faults[0]
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        warnings.warn(f"{path}: skipped line {number}{more}: {reason}", RecordWarning, stacklevel=2)


def parse_lines(
    path: Path, lines: Iterable[tuple[int, bytes]], read: Callable[[bytes], Item]
) -> dict[int, Item]:
    """`read` of each line, by number. Where it raises ValueError, a warning gives the reason."""
    items, faults = {}, []
    for number, line in lines:
        try:
            items[number] = read(line)
        except ValueError as error:
            faults.append((number, str(error)))
    warn_of_skipped(path, faults)
    return items


@contextlib.contextmanager
def locked(path: Path) -> Iterator[int]:
    """The file, made if need be, open for appending and locked against other writers.

    The lock is on the file itself, so it ends with its holder and leaves nothing beside it.
    """
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Whoever held the lock may have replaced the file.
            if path.exists() and os.path.samestat(os.fstat(descriptor), path.stat()):
                yield descriptor
                return
        finally:
            with contextlib.suppress(OSError):  # a forked child may share the descriptor
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def append_lines(path: Path, lines: Iterable[bytes]) -> None:
    """Add all of the lines or, if that raises OSError, none. They never join a torn line."""
    data = b"".join(line + b"\n" for line in lines)
    with locked(path) as descriptor:
        size = os.fstat(descriptor).st_size
        if data and size and os.pread(descriptor, 1, size - 1) != b"\n":
            data = b"\n" + data
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, size)
            raise


def edit_lines(path: Path, removed: Container[int], added: Iterable[bytes] = ()) -> None:
    """Remove the lines of some numbers and add others, in one step. The rest keep their bytes.

    The caller has held the file's lock since it read them.
    """
    real = path.resolve()
    if real.is_file():
        lines = enumerate(real.read_bytes().splitlines(keepends=True), 1)
        data = b"".join(line for number, line in lines if number not in removed)
        if data and not data.endswith(b"\n"):
            data += b"\n"
        data += b"".join(line + b"\n" for line in added)
        write_atomically(real, data, stat.S_IMODE(real.stat().st_mode))
