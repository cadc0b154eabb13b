"""Measuring on a Dask cluster. Candidates are compiled here, and only machine code is sent."""

from __future__ import annotations

import contextlib
import math
import platform
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ..driver.tuned.json_lines import locked
from ..ir.errors import ArgumentError, Error, TargetError
from ..ir.target import Target, runs_on
from ..runtime.device_limits import device_for, resolve_target
from ..runtime.disk_cache import cache_directory
from ..runtime.machine import check_runs_here, host_machine
from ..runtime.signature import Machine
from ..runtime.threads import available_cpus
from .checking import Case
from .measuring import Job, Measurer, require_timing
from .problem import Problem
from .runners import measuring_pool

_CONNECT_SECONDS = 10
# How long to wait for a worker to return when none is left.
_PATIENCE_SECONDS = 20
_ATTEMPTS = 3
_KEPT_CASES = 4

# On a worker: the cases that tuners have sent, so that each travels once.
_measurers: dict[str, Measurer] = {}


class ClusterLostError(TargetError):
    """No machine is left to measure on."""


class ClusterWarning(UserWarning):
    """A worker is no longer used."""


class _Survey(NamedTuple):
    """`objection` is why a worker cannot measure, if it cannot. `gpu` is its GPU, as a target."""

    machine: str = ""
    objection: str = ""
    gpu: str = ""


def _survey(requested: str, machine: Machine, threads: int) -> _Survey:
    """On a worker: what it has to measure with."""
    try:
        # Containers on one machine have their own names, but share its processors.
        identity = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        identity = platform.node()
    try:
        if (target := Target(requested)).is_gpu:
            return _Survey(identity, gpu=str(_own_gpu(target)))
        check_runs_here(machine)
    except Error as error:
        return _Survey(identity, str(error).partition("\n")[0])
    if host_machine().cpu != machine.cpu:
        return _Survey(identity, f"its CPU is {host_machine().cpu}, not {machine.cpu}")
    if available_cpus() < threads:
        return _Survey(identity, f"it has {available_cpus()} CPUs for {threads} threads")
    return _Survey(identity)


def _own_gpu(target: Target) -> Target:
    require_timing(target)
    own = resolve_target(f"{target.kind} -from_device={device_for(target).device_id}")
    named = target.is_cuda and (target.arch or target.mcpu)
    if named and not runs_on(target.cuda_architecture, own.compute_capability):
        raise TargetError(f"its GPU is {own.arch}, which cannot run code for {named}")
    return own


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
    """Runs one job at a time on each machine whose workers match the target.

    What goes wrong with the cluster is never a job's outcome: the job moves to another worker, or
    the run ends with ClusterLostError.
    """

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
        self._surveyed: dict[str, _Survey] = {}
        self._requested = problem.requested or problem.target
        self.gpu = ""  # times compare only on GPUs of one kind
        try:
            distributed.comm.get_address_host(address)  # a client that fails on this cannot close
            self._client: Any = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise TargetError(f"cannot reach the cluster at {address}: {error}") from None
        try:
            if not self._usable():
                raise TargetError(
                    f"no worker at {address} can measure for {self._requested}{self._objections()}",
                    "start one that matches, or change -mcpu, -arch or the threads",
                )
        except BaseException:
            self.close()
            raise

    def _objections(self) -> str:
        lines = [f"\n  {name}: {x.objection}" for name, x in self._surveyed.items() if x.objection]
        return "".join(lines[-8:])

    def _ask(self, workers: Sequence[str], *call: Any) -> Any:
        """Dask would wait for a frozen worker until its scheduler gave up on it."""
        return self._client.run(*call, workers=workers, callback_timeout=_PATIENCE_SECONDS)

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
                question = (_survey, str(self._requested), machine, self.problem.threads)
                try:
                    self._surveyed[worker] = self._ask([worker], *question)[worker]
                except Exception as error:  # it has just died, or it lacks this package
                    self._surveyed[worker] = _Survey(objection=f"{type(error).__name__}: {error}")
        able = {x: self._surveyed[x] for x in workers if not self._surveyed[x].objection}
        if able and not self.gpu and target.is_gpu:
            # A problem that has been completed from the cluster keeps the GPU that completed it.
            counts, options = Counter(x.gpu for x in able.values()), set(str(target).split())
            self.gpu = max(counts, key=lambda x: (len(options & set(x.split())), counts[x], x))
        return {worker: x.machine for worker, x in able.items() if x.gpu == self.gpu}

    def prepare(self, case: Case) -> None:
        self._measurer = Measurer(case, self.problem.device, self.problem.threads)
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
                    reason = f"the cluster has no matching worker left{self._objections()}"
                    raise ClusterLostError(reason)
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
                        if (reply := self._land(flight, usable)) is not None:
                            yield flight.place, reply
                            continue
                        # A dropped worker never returns, but one that dies may be restarted.
                        attempt = flight.attempt + (not self._surveyed[flight.worker].objection)
                        if attempt > _ATTEMPTS:
                            raise ClusterLostError(f"one trial lost {_ATTEMPTS} workers in a row")
                        waiting.appendleft((flight.place, attempt))
                        checked = -math.inf
        finally:
            for flight in flights.values():
                flight.future.release()

    def _land(self, flight: _Flight, usable: Container[str]) -> Any:
        """The reply, or None if the worker failed, was lost or had forgotten the case."""
        from distributed import KilledWorker

        reply, future = None, flight.future
        if future.status == "error":
            if not isinstance(error := future.exception(_CONNECT_SECONDS), KilledWorker):
                self._drop(flight.worker, f"{type(error).__name__}: {error}")
        elif future.done():
            with contextlib.suppress(Exception):  # whatever Dask makes of a dying worker
                reply = future.result(_CONNECT_SECONDS)
        elif flight.worker in usable:  # Dask lists a frozen worker for minutes
            self._drop(flight.worker, "it has stopped answering")
        future.release()
        if reply is None:
            self._informed.discard(flight.worker)
        return reply

    def _drop(self, worker: str, reason: str) -> None:
        self._surveyed[worker] = _Survey(objection=reason)
        warnings.warn(f"the worker {worker} is dropped: {reason}", ClusterWarning, stacklevel=2)

    def close(self) -> None:
        with contextlib.suppress(Exception):  # the cluster may be gone
            if self._informed and self._client.status == "running":
                self._ask(list(self._informed), _forget, self._tokens)
        with contextlib.suppress(Exception):
            self._client.close()


def on_cluster(problem: Problem, address: str) -> Problem:
    """The problem with its GPU target completed from the cluster's GPU, not from this machine's."""
    requested = problem.requested or problem.target
    if not requested.is_gpu or (requested.is_cuda and (requested.arch or requested.mcpu)):
        return problem
    with contextlib.closing(ClusterRunner(problem, address)) as runner:
        options = {**Target(runner.gpu).attrs, **requested.attrs, "kind": requested.kind.name}
    options.pop("from_device", None)
    return replace(problem, target=Target(options, requested.host), requested=requested)
