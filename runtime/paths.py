"""The one reading of a file name that a user gives."""

from __future__ import annotations

import os
from pathlib import Path

FileName = str | os.PathLike[str]


def user_path(name: FileName | bytes) -> Path:
    """The path as a shell reads it: `~` at the start is the home folder, and `./~` is not."""
    path = Path(os.path.expanduser(os.fsdecode(name)))
    # Path drops a leading "./", so the result would mean something else if it came here again.
    return path.absolute() if str(path).startswith("~") else path
