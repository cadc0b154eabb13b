"""Measuring on a Dask cluster. Candidates are compiled here, and only machine code is sent."""

from __future__ import annotations

import contextlib
import math
import platform
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..driver.json_lines import locked
from ..ir.errors import ArgumentError, Error, TargetError
from ..ir.target import Target
from ..runtime.disk_cache import cache_directory
from ..runtime.machine import check_runs_here, host_machine
from ..runtime.signature import Machine
from ..runtime.threads import _available_cpus
from .checking import Case
from .measuring import Job, Measurer, require_timing
from .problem import Problem
from .runners import measuring_pool
from .workers import Failure

_CONNECT_SECONDS = 10
# How long to wait for a worker to return when none is left.
_PATIENCE_SECONDS = 20
_ATTEMPTS = 3
_KEPT_CASES = 4

# On a worker: the cases that tuners have sent, so that each travels once.
_measurers: dict[str, Measurer] = {}


class ClusterLostError(TargetError):
    """No machine is left to measure on."""


def _survey(target: str, machine: Machine, threads: int) -> tuple[str, str]:
    """On a worker: the identity of its machine, and why it cannot measure, if it cannot."""
    try:
        # Containers on one machine have their own names, but share its processors.
        identity = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        identity = platform.node()
    try:
        if Target(target).is_gpu:
            require_timing(Target(target))
            return identity, ""
        check_runs_here(machine)
    except Error as error:
        return identity, str(error).partition("\n")[0]
    if host_machine().cpu != machine.cpu:
        return identity, f"its CPU is {host_machine().cpu}, not {machine.cpu}"
    if _available_cpus() < threads:
        return identity, f"it has {_available_cpus()} CPUs for {threads} threads"
    return identity, ""


def _measure(token: str, measurer: Measurer | None, job: Job, timeout: float) -> Any:
    """On a worker: the job's outcomes or Failure, or None if the case must be sent first."""
    if measurer is not None:
        _measurers[token] = measurer
        for old in list(_measurers)[:-_KEPT_CASES]:
            _measurers.pop(old, None)
    if (known := _measurers.get(token)) is None:
        return None
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # the lock keeps other tuners off this machine too
            cache_directory().mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(cache_directory() / f"measuring-{platform.node()}.lock"))
        pool = stack.enter_context(contextlib.closing(measuring_pool(known)))
        return pool.call(job, timeout)


def _forget(tokens: Sequence[str]) -> None:
    for token in tokens:
        _measurers.pop(token, None)


@dataclass
class _Flight:
    place: int
    attempt: int
    worker: str
    future: Any
    limit: float


class ClusterRunner:
    """Runs one job at a time on each machine whose workers match the target."""

    def __init__(self, problem: Problem, address: str):
        try:
            import distributed
        except ImportError:
            raise ArgumentError(
                "measuring on a cluster needs Dask", "pip install distributed"
            ) from None
        if not isinstance(address, str) or not address.strip():
            raise ArgumentError(
                f"{address!r} is not a scheduler's address", "write tcp://HOST:PORT"
            )
        self.problem = problem
        connect: Any = distributed.Client
        self._tokens: list[str] = []
        self._informed: set[str] = set()
        self._surveyed: dict[str, tuple[str, str]] = {}
        try:
            distributed.comm.get_address_host(address)  # a client that fails on this cannot close
            self._client: Any = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise TargetError(f"cannot reach the cluster at {address}: {error}") from None
        try:
            if not self._usable():
                reasons = [f"{name}: {why}" for name, (_, why) in self._surveyed.items()]
                raise TargetError(
                    f"no worker at {address} can measure for {problem.target}"
                    + "".join(f"\n  {reason}" for reason in reasons[:8]),
                    "start one that matches, or change the target's -mcpu and the threads",
                )
        except BaseException:
            self.close()
            raise

    def _usable(self) -> dict[str, str]:
        """The machine of each worker that is connected now and matches the target."""
        target = self.problem.target
        machine = Machine(target.triple, target.cpu, target.features)
        try:
            if self._client.status != "running":
                raise OSError("the connection was closed")
            workers = list(self._client.nthreads())
        except Exception as error:  # Dask has no common base for its connection errors
            raise ClusterLostError(f"the cluster's scheduler was lost: {error}") from None
        for worker in workers:
            if worker not in self._surveyed:
                question = (_survey, str(target), machine, self.problem.threads)
                try:
                    self._surveyed[worker] = self._client.run(*question, workers=[worker])[worker]
                except Exception as error:  # it has just died, or it lacks this package
                    self._surveyed[worker] = "", f"{type(error).__name__}: {error}"
        return {each: self._surveyed[each][0] for each in workers if not self._surveyed[each][1]}

    def prepare(self, case: Case) -> None:
        self._measurer = Measurer(case, str(self.problem.target), self.problem.threads)
        self._tokens.append(uuid.uuid4().hex)
        self._informed.clear()

    def _submit(self, job: Job, worker: str, timeout: float) -> Any:
        measurer = None if worker in self._informed else self._measurer
        self._informed.add(worker)
        arguments = (self._tokens[-1], measurer, job, timeout)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # the case, once a worker
            return self._client.submit(_measure, *arguments, workers=[worker], pure=False)

    def run(
        self, jobs: Sequence[Job], timeout: float, deadline: float = math.inf
    ) -> Iterator[tuple[int, Any]]:
        waiting = deque((place, 1) for place in range(len(jobs)))
        flights: dict[str, _Flight] = {}
        last_seen = checked = time.monotonic()
        usable = self._usable()
        try:
            while (waiting or flights) and (now := time.monotonic()) < deadline:
                if now > checked + 0.25:
                    checked, usable = now, self._usable()
                last_seen = now if usable else last_seen
                if now > last_seen + _PATIENCE_SECONDS:
                    raise ClusterLostError("the cluster has no matching worker left")
                for worker, machine in usable.items():
                    if waiting and machine not in flights:
                        place, attempt = waiting.popleft()
                        future = self._submit(jobs[place], worker, timeout)
                        limit = now + timeout + 3 * _PATIENCE_SECONDS
                        flights[machine] = _Flight(place, attempt, worker, future, limit)
                time.sleep(0.005)
                for machine, flight in list(flights.items()):
                    if flight.future.done() or flight.worker not in usable or now > flight.limit:
                        del flights[machine]
                        reply = self._land(flight)
                        if reply is None and flight.attempt < _ATTEMPTS:
                            waiting.appendleft((flight.place, flight.attempt + 1))
                            checked = -math.inf
                        else:
                            yield flight.place, reply or Failure("crashed", "its workers were lost")
        finally:
            for flight in flights.values():
                flight.future.release()

    def _land(self, flight: _Flight) -> Any:
        """The reply, or None if the worker was lost or had forgotten the case."""
        reply = None
        with contextlib.suppress(Exception):  # whatever Dask makes of a dying worker
            if flight.future.done():
                reply = flight.future.result(_CONNECT_SECONDS)
        flight.future.release()
        if reply is None:
            self._informed.discard(flight.worker)
        return reply

    def close(self) -> None:
        with contextlib.suppress(Exception):  # the cluster may be gone
            if self._informed and self._client.status == "running":
                self._client.run(_forget, self._tokens, on_error="ignore")
        with contextlib.suppress(Exception):
            self._client.close()
