"""Worker processes, so that a candidate that crashes or hangs costs only its own trial.

Workers are forked: they inherit the computation and the user's functions, and never run the
user's script again. A worker ends when its pool closes or its parent dies, however that happens.
"""

from __future__ import annotations

import contextlib
import faulthandler
import math
import os
import resource
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn

from ..ir.errors import Error, InternalError

Handler = Callable[[Any], Any]

_START_SECONDS = 40
_FRESH_START = f"""
import sys; sys.path[:] = sys.argv[3:]
from {__name__} import Connection, serve
serve(Connection(int(sys.argv[1])), None, int(sys.argv[2]))
"""


@dataclass(frozen=True)
class Failure:
    """Why a request has no answer: "refused" (an Error), "failed", "crashed" or "timeout"."""

    status: str
    detail: str


class Crash(Exception):
    """Raised by a handler whose process is no longer fit for another request."""


def _watch(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve(connection: Connection, handler: Handler | None, parent: int) -> NoReturn:
    """The life of a worker. With no handler, it first receives that and its setup."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the parent too
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        # Kernels and LLVM run without the GIL, so this thread outlasts a hang in either.
        threading.Thread(target=_watch, args=(parent,), daemon=True).start()
        os.dup2(2, 1)
        if handler is None:
            handler, setup = connection.recv()
            with contextlib.suppress(Exception):  # the first request meets it again, and reports it
                if setup is not None:
                    setup(handler)
            connection.send("ready")
        while True:
            request = connection.recv()
            try:
                reply = handler(request)
            except Crash as error:
                reply = Failure("crashed", str(error))
            except Exception as error:
                if isinstance(error, Error) and not isinstance(error, InternalError):
                    reply = Failure("refused", str(error))
                else:
                    reply = Failure("failed", f"{type(error).__name__}: {error}")
            connection.send(reply)
    finally:
        os._exit(1)


class _Worker:
    def __init__(self, handler: Handler, fresh: bool, setup: Handler | None):
        self.connection, theirs = Pipe()
        parent = os.getpid()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
        with theirs:
            if fresh:
                os.set_inheritable(theirs.fileno(), True)
                words = [sys.executable, "-c", _FRESH_START, theirs.fileno(), parent, *sys.path]
                self.pid = os.posix_spawn(sys.executable, list(map(str, words)), os.environ)
            else:
                with warnings.catch_warnings():
                    # Our own threads, and LLVM's lock, are made safe by their fork handlers.
                    warnings.simplefilter("ignore", DeprecationWarning)
                    self.pid = os.fork()
                if not self.pid:
                    self.connection.close()
                    serve(theirs, handler, parent)
        if fresh:
            try:
                self.send((handler, setup))
                # If it has died or hung, its first request will show that.
                with contextlib.suppress(EOFError, OSError):
                    if not self.connection.poll(_START_SECONDS):
                        os.kill(self.pid, signal.SIGKILL)
                    self.connection.recv()
            except BaseException:
                self.end()
                raise

    def send(self, request: Any) -> None:
        with contextlib.suppress(OSError):  # it has died, which reading its reply will show
            self.connection.send(request)

    def end(self) -> str:
        """Stop the process, and say how it ended."""
        self.connection.close()
        try:
            os.kill(self.pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except (ProcessLookupError, ChildProcessError):  # the program ignores SIGCHLD
            return "the worker ended"
        return f"the worker ended: {signal.strsignal(-code) if code < 0 else f'status {code}'}"


class Pool:
    """Up to `size` processes that answer requests with `handler`.

    `fresh` workers start a new interpreter, as a GPU's driver requires, and get a pickled handler.
    Each calls `setup` with it, and its start counts toward no request's timeout.
    """

    def __init__(
        self, handler: Handler, size: int = 1, fresh: bool = False, setup: Handler | None = None
    ):
        self.handler, self.size, self.fresh, self.setup = handler, size, fresh, setup
        self._idle: list[_Worker] = []

    def _worker(self) -> _Worker:
        while self._idle:
            worker = self._idle.pop()
            if not worker.connection.poll():
                return worker
            worker.end()  # it died while it was idle, which is no request's fault
        return _Worker(self.handler, self.fresh, self.setup)

    def _retire_or_keep(self, worker: _Worker, reply: Any) -> None:
        if isinstance(reply, Failure) and reply.status == "crashed":
            worker.end()
        else:
            self._idle.append(worker)

    def map(
        self, requests: Sequence[Any], timeout: float, deadline: float = math.inf
    ) -> Iterator[tuple[int, Any]]:
        """Each request's position and its reply or Failure, as they finish.

        Requests that are unfinished at `deadline`, on the monotonic clock, are dropped.
        """
        waiting = deque(enumerate(requests))
        busy: dict[Any, tuple[_Worker, int, float]] = {}
        try:
            while (waiting or busy) and time.monotonic() < deadline:
                while waiting and len(busy) < self.size:
                    (place, request), worker = waiting.popleft(), self._worker()
                    busy[worker.connection] = worker, place, time.monotonic() + timeout
                    worker.send(request)
                soonest = min(deadline, *(limit for _, _, limit in busy.values()))
                ready = wait(list(busy), min(max(soonest - time.monotonic(), 0), 60))
                now = time.monotonic()
                for connection, (worker, place, limit) in list(busy.items()):
                    if connection in ready:
                        try:
                            reply = connection.recv()
                        except (EOFError, OSError):
                            reply = Failure("crashed", worker.end())
                        else:
                            self._retire_or_keep(worker, reply)
                    elif now >= limit:
                        worker.end()
                        reply = Failure("timeout", f"stopped after {timeout:.3g} s")
                    else:
                        continue
                    del busy[connection]
                    yield place, reply
        finally:
            for worker, _, _ in busy.values():
                worker.end()

    def call(self, request: Any, timeout: float) -> Any:
        ((_, reply),) = self.map([request], timeout)
        return reply

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()
