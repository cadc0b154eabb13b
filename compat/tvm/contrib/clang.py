"""`tvm.contrib.clang`: C and C++ as LLVM assembly, for the `import_llvm` pragma."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ....ir.errors import TargetError
from ....runtime.paths import user_path
from ..target import llvm_version_major

__all__ = ["create_llvm", "find_clang"]

_OLDEST = 10


def find_clang(required: bool = True) -> list[str]:
    """The clang programs on the path, best first: LLVM reads older assembly but not newer."""
    names = [*(f"clang-{major}" for major in range(llvm_version_major(), _OLDEST - 1, -1)), "clang"]
    found = [path for path in map(shutil.which, names) if path]
    if required and not found:
        raise TargetError("clang was not found", "install it, or give import_llvm LLVM assembly")
    return found


def create_llvm(
    inputs: str | Sequence[str],
    output: str | os.PathLike[str] | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The LLVM assembly of some files or pieces of C++, which is also written to `output`."""
    compiler = os.path.expanduser(cc or find_clang()[0])
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for number, given in enumerate([inputs] if isinstance(inputs, str) else inputs):
            if not os.path.isfile(source := user_path(given)):
                (source := Path(folder) / f"input{number}.cc").write_text(given)
            files.append(str(source))
        # Without optimisation, clang would forbid optimising and inlining the functions later.
        command = [compiler, "-O2", *(options or ()), "-S", "-emit-llvm", "-o", "-", *files]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise TargetError(f"cannot run {compiler}: {error}") from None
    if done.returncode:
        raise TargetError(f"{compiler} failed:\n{done.stderr.strip()}")
    if output is not None:
        user_path(output).write_text(done.stdout)
    return done.stdout
