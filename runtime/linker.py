"""Linking objects into a shared library with the system's C compiler."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..ir.errors import TargetError
from .disk_cache import write_atomically
from .paths import FileName, user_path
from .seal import sealed

__all__ = ["create_shared", "find_compiler"]


def find_compiler() -> str | None:
    """The command in CC, or else the first C compiler on the path."""
    return os.environ.get("CC") or next(filter(shutil.which, ("cc", "gcc", "clang")), None)


def create_shared(
    output: FileName,
    objects: FileName | Sequence[FileName],
    options: Sequence[str] | str | None = None,
    cc: FileName | None = None,
    cwd: FileName | None = None,
    ccache_env: Mapping[str, str] | None = None,
) -> None:
    """Link objects and sources into the library `output`. A failure leaves any old file as it is.

    `cc` is the compiler, such as "aarch64-linux-gnu-gcc"; `options` are added to its command.
    It runs in `cwd`, with `ccache_env` added to its environment.
    """
    compiler = os.fspath(cc) if cc else find_compiler()
    remedy = "install a C compiler, name one with cc=, or export a .tar, which needs none"
    if compiler is None:
        raise TargetError("no C compiler was found to link with", remedy)
    compiler = os.path.expanduser(compiler)
    folder = user_path(cwd or ".").absolute()
    files = [objects] if isinstance(objects, str | os.PathLike) else objects
    with tempfile.TemporaryDirectory() as workspace:
        draft = Path(workspace) / Path(output).name
        command = [
            *([compiler] if shutil.which(compiler) else shlex.split(compiler)),
            *("-shared", "-fPIC", "-o", str(draft)),
            *(str(folder / user_path(file)) for file in files),
            *(shlex.split(options) if isinstance(options, str) else options or ()),
            # The pool's threads outlive dlclose, so their code must too.
            *("-Wl,-z,nodelete", "-pthread", "-lm"),
        ]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env={**os.environ, **(ccache_env or {})},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
        except OSError as error:
            raise TargetError(f"cannot run the C compiler {compiler}: {error}", remedy) from None
        if done.returncode or not draft.exists():
            raise TargetError(f"linking failed:\n{shlex.join(command)}\n{done.stderr.strip()}")
        write_atomically(folder / user_path(output), sealed(draft.read_bytes()), mode=0o777)
