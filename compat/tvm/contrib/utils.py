"""`tvm.contrib.utils`."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from shutil import which

from ....runtime.paths import user_path

__all__ = ["TempDirectory", "tempdir", "which"]


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)


class TempDirectory:
    """A new folder, which is removed with this object unless `keep_for_debug` is set."""

    def __init__(
        self, custom_path: str | os.PathLike[str] | None = None, keep_for_debug: bool | None = None
    ):
        if custom_path:
            custom_path = user_path(custom_path)
            os.mkdir(custom_path)  # fails if it exists, so that nobody's files are ever removed
        self.temp_dir = os.path.abspath(custom_path or tempfile.mkdtemp())
        self._finalizer = weakref.finalize(self, _remove, self.temp_dir, os.getpid())
        if keep_for_debug:
            self._finalizer.detach()

    @property
    def path(self) -> Path:
        return Path(self.temp_dir)

    def relpath(self, name: str | os.PathLike[str]) -> str:
        """The path of a file in the folder."""
        return os.path.join(self.temp_dir, name)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._finalizer()

    def __enter__(self) -> TempDirectory:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


tempdir = TempDirectory
