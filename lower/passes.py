"""Running a list of passes, and letting a caller watch each one.

The lists are in `pipeline.py` and `gpu/pipeline.py`. Nothing is timed or verified unless someone
watches.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from ..ir.errors import InternalError
from ..ir.statement import Function, called_functions, map_called

# A plain function, or a `functools.partial` of one. Its name is the pass's name.
Pass = Callable[[Function], Function]


class PassRun(NamedTuple):
    """What the pass `name` made of one function, and the processor time that it took."""

    name: str
    function: Function
    seconds: float


class _Watcher(NamedTuple):
    callback: Callable[[PassRun], object] | None
    verify: bool


_watchers: ContextVar[tuple[_Watcher, ...]] = ContextVar("pass watchers", default=())


@contextlib.contextmanager
def watch_passes(
    callback: Callable[[PassRun], object] | None = None, *, verify: bool = False
) -> Iterator[None]:
    """Inside the block, call `callback` after each pass of this thread's builds.

    With `verify`, the verifier follows each pass, and an InternalError names the one that broke
    the loop IR. Builds inside the block do not read the disk cache, so their passes always run.
    """
    token = _watchers.set((*_watchers.get(), _Watcher(callback, verify)))
    try:
        yield
    finally:
        _watchers.reset(token)


def is_watched() -> bool:
    return bool(_watchers.get())


def name_of(run: Pass) -> str:
    return str(getattr(run, "func", run).__name__)


def report(name: str, function: Function, since: float) -> None:
    """Tell the watchers of a step that made `function` and those that it calls.

    It began when `time.thread_time` was `since`.
    """
    seconds = time.thread_time() - since
    for called in called_functions(function.body) if is_watched() else ():
        _notify(PassRun(name, called, 0.0))
    _notify(PassRun(name, function, seconds))


def _notify(run: PassRun) -> None:
    for watcher in _watchers.get():
        if watcher.callback is not None:
            watcher.callback(run)


def run_passes(passes: Sequence[Pass], function: Function, verifiable: bool = True) -> Function:
    """Run the passes on each distinct function that `function` calls, and then on itself.

    A function is not `verifiable` while it may still hold a mistake of the user's.
    """
    function = map_called(function, lambda called: run_passes(passes, called, verifiable))
    watchers = _watchers.get()
    verifies = verifiable and any(each.verify for each in watchers)
    for run in passes:
        if not watchers:
            function = run(function)
            continue
        before, start = function, time.thread_time()
        function = run(function)
        _notify(PassRun(name_of(run), function, time.thread_time() - start))
        if verifies and function is not before:
            _verify_after(run, function)
    return function


def _verify_after(run: Pass, function: Function) -> None:
    from ..ir.verify import verify

    try:
        verify(function)
    except InternalError as error:
        raise InternalError(f"after the pass {name_of(run)}: {error}") from None
