"""`tilewright run`: Python, with `import tvm` giving Tilewright."""

from __future__ import annotations

import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from ..compat import install
from ..runtime.paths import user_path

# Everything after the script's name is the script's, options included.
SETTINGS = {"allow_interspersed_args": False}


def command(
    script: Annotated[str, typer.Argument(help="The Python file to run.")],
    args: Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")] = None,
) -> None:
    """Run a script that was written for TVM, without editing it."""
    path = os.path.abspath(user_path(script))
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        typer.echo(f"tilewright: can't open file {path!r}: {error.strerror}", err=True)
        raise SystemExit(2) from None
    install()
    sys.argv = [script, *(args or ())]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    # Unlike runpy's, this module stays __main__ for the script's threads and exit handlers.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__, module.__loader__ = path, SourceFileLoader("__main__", path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SystemExit:
        raise
    except BaseException as error:
        assert error.__traceback__ is not None
        error.with_traceback(error.__traceback__.tb_next)  # the script's frames alone
        sys.excepthook(type(error), error, error.__traceback__)
        interrupted = isinstance(error, KeyboardInterrupt)
        raise SystemExit(128 + signal.SIGINT if interrupted else 1) from None
