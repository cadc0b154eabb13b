"""A bounded store of byte strings on disk, shared by all of a user's processes.

An entry appears by an atomic rename and carries a checksum, so there is no lock, and whatever goes
wrong costs only a miss. Entries are spread over shards that are trimmed one at a time, least
recently used first, which keeps a store cheap however full the cache is.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from .paths import user_path

__all__ = ["cache_directory", "load", "store"]

DEFAULT_MEGABYTES = 256
_SHARDS = 16  # one for each first digit of an entry's name
_ENTRIES_PER_SHARD = 256
_CHECKSUM_BYTES = 32


def cache_directory() -> Path:
    """TILEWRIGHT_CACHE_DIR, or else the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return user_path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("tilewright")


def load(key: str) -> bytes | None:
    """The data stored under `key`, or None if there is none or it is damaged."""
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    data = entry[_CHECKSUM_BYTES:]
    if entry[:_CHECKSUM_BYTES] != _checksum(path, data):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data


def store(key: str, data: bytes) -> None:
    """Keep `data` under `key`, if it fits and the folder can be written."""
    budget = _size_limit() // _SHARDS
    if len(data) + _CHECKSUM_BYTES > budget:
        return
    path = _path(key)
    with contextlib.suppress(OSError):
        # Entries are machine code, so other users must not be able to plant one.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, _checksum(path, data) + data)
        _trim(path.parent, budget)


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Replace a file so that no reader sees half of it, and a failure leaves the old one."""
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _size_limit() -> int:
    try:
        return int(float(os.environ["TILEWRIGHT_CACHE_MEGABYTES"]) * 2**20)
    except (KeyError, ValueError, OverflowError):
        return DEFAULT_MEGABYTES * 2**20


def _path(key: str) -> Path:
    name = hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()
    return cache_directory() / "kernels" / name[0] / name


def _checksum(path: Path, data: bytes) -> bytes:
    """It covers the name too, so an entry that was moved over another is a miss."""
    return hashlib.sha256(path.name.encode() + data).digest()


def _trim(shard: Path, budget: int) -> None:
    entries = []
    with os.scandir(shard) as listing:
        for entry in listing:
            with contextlib.suppress(OSError):  # another process may be trimming too
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_size, entry.path))
    for position, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        budget -= size
        if budget < 0 or position >= _ENTRIES_PER_SHARD:
            with contextlib.suppress(OSError):
                os.unlink(path)
