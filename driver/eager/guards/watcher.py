"""Running a function while noting which lines it runs, to guard all that they can read."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any

from .bytecode import Path, paths_of
from .conditions import FILE_NAME
from .libraries import PURE, STANDARD, UNRELATED, hidden_random_state, package_of
from .reach import Reach
from .state import Unguardable

# The interpreter calls these of its own accord, as when `print` writes to a notebook.
_INCIDENTAL = ("write", "flush", "__del__")


def never() -> bool:
    """The guard of a trace that serves one call only."""
    return False


class Watcher:
    """Watches one call. Afterwards `guard` says whether another would read the same values."""

    def __init__(self) -> None:
        self._reach: Reach | None = Reach()
        self._seen: dict[tuple[int, int], Any] = {}
        # For the code that has been seen, the paths of the lines that have not run.
        self._unread: dict[tuple[int, int], dict[int | None, Sequence[Path]]] = {}
        self._previous: Any = None
        self._hook = self._on_call
        self._collecting_thread: int | None = None

    def run(self, call: Callable[[], Any], given: Iterable[Any]) -> Any:
        """`call()`, which reaches outside itself only through globals and the `given` values."""
        self._extend(Reach.add_values, given)
        if self._reach is None or self._reach.is_empty:
            return call()
        self._previous, random_state = sys.gettrace(), hidden_random_state()
        gc.callbacks.insert(0, self._before_collection)
        gc.callbacks.append(self._after_collection)
        try:
            sys.settrace(self._hook)
            return sys.call_tracing(self._traced, (call,))
        finally:
            gc.callbacks.remove(self._before_collection)
            gc.callbacks.remove(self._after_collection)
            if sys.gettrace() is self._hook:
                sys.settrace(self._previous)
            else:  # a debugger took over, so some calls went unseen
                self._reach = None
            if hidden_random_state() != random_state:
                self._reach = None

    def _traced(self, call: Callable[[], Any]) -> Any:
        # Setting the hook again turns it on even at a debugger's prompt, where hooks are off.
        sys.settrace(self._hook)
        return call()

    def guard(self) -> Callable[[], bool] | None:
        """None if nothing that was read can change."""
        holds: Callable[[], bool] | None = self._extend(Reach.finish)
        return never if self._reach is None else holds

    def _extend(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self._reach is None else method(self._reach, *arguments)
        except Unguardable:
            self._reach = None

    def _before_collection(self, phase: str, details: Any) -> None:
        """A collection's finalizers and callbacks are no part of the trace that it interrupts."""
        self._collecting_thread = threading.get_ident()

    def _after_collection(self, phase: str, details: Any) -> None:
        if phase == "stop":
            self._collecting_thread = None

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, namespace = frame.f_code, frame.f_globals
        package, key = package_of(namespace.get("__name__")), (id(code), id(namespace))
        if self._reach is None or self._collecting_thread == threading.get_ident():
            pass
        elif package in PURE:
            # A call on arrays within this one may use a trace of its own, and run no code.
            if code.co_filename == FILE_NAME and (holds := namespace.get("holds")) and holds():
                self._reach.state.conditions.add("{}()", holds)
        elif key not in self._seen and _is_part_of_trace(frame, package, self._reach):
            self._seen[key] = code, namespace
            self._unread[key] = dict(paths_of(code))
            self._extend(Reach.add_frame, frame)
        unread = self._unread.get(key)
        if self._previous is None:
            return self._on_line(frame, event, argument) if unread else None
        if unread:  # the frame's hook for lines is the debugger's, so any line may run
            self._read_lines(frame, *unread)
        local = self._previous(frame, event, argument)
        if sys.gettrace() is not self._hook:  # coverage.py puts itself back at each call
            self._previous = sys.gettrace()
            sys.settrace(self._hook)
        return local

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._read_lines(frame, None, frame.f_lineno)
        return self._on_line

    def _read_lines(self, frame: FrameType, *lines: int | None) -> None:
        unread = self._unread[id(frame.f_code), id(frame.f_globals)]
        for line in lines:
            if paths := unread.pop(line, None):
                self._extend(Reach.add_paths, frame, paths)


def _is_part_of_trace(frame: FrameType, package: str, reach: Reach) -> bool:
    if reach.leads_to(frame.f_code):
        return True
    if package in STANDARD and not (frame.f_back and reach.has_run(frame.f_back.f_code)):
        return False  # the compiler uses the standard library too
    caller: FrameType | None = frame
    while caller and not reach.has_run(caller.f_code):
        is_unrelated = package_of(caller.f_globals.get("__name__")) in UNRELATED
        if is_unrelated or caller.f_code.co_name in _INCIDENTAL:
            return False
        if caller.f_code is Watcher._traced.__code__:
            break
        caller = caller.f_back
    return True
