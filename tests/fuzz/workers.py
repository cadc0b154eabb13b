"""Judging seeds in other processes, so that a crash or a hang fails one seed and no more."""

import multiprocessing
import signal
import time
from multiprocessing.connection import wait

from .outcomes import Outcome

# The limit on CPU time does not depend on the machine's load. The other one ends a deadlock.
CPU_SECONDS_PER_SEED, SECONDS_PER_SEED = 60, 600


def _serve(connection, judge):
    while (seed := connection.recv()) is not None:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS_PER_SEED)
        start = time.process_time()
        connection.send(judge(seed)._replace(seconds=time.process_time() - start))


class _Worker:
    def __init__(self, judge):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, judge), daemon=True)
        self.process.start()
        theirs.close()

    def give(self, seed):
        self.seed, self.deadline = seed, time.monotonic() + SECONDS_PER_SEED
        self.connection.send(seed)

    def result(self):
        """The outcome, or None if the worker died or took too long."""
        try:
            return self.connection.recv() if self.connection.poll() else None
        except (EOFError, ConnectionError):
            return None

    def stop(self):
        self.process.kill()
        self.process.join()


def outcomes(seeds, jobs, judge, program):
    """The outcome of each seed, in the order that they finish.

    `judge` gives a seed's outcome, and `program` describes one that ended its worker.
    """
    waiting = list(reversed(seeds))
    workers = [_Worker(judge) for _ in range(min(jobs, len(waiting)))]
    for worker in workers:
        worker.give(waiting.pop())
    while workers:
        ready = wait([worker.connection for worker in workers], timeout=1)
        for worker in [
            x for x in workers if x.connection in ready or x.deadline < time.monotonic()
        ]:
            workers.remove(worker)
            if (outcome := worker.result()) is None:
                worker.stop()
                is_late = -worker.process.exitcode in (signal.SIGPROF, signal.SIGKILL)
                reason = "a hang" if is_late else "a crash"
                outcome = Outcome(worker.seed, "failed", reason, program(worker.seed))
                worker = _Worker(judge)
            if waiting:
                worker.give(waiting.pop())
                workers.append(worker)
            else:
                worker.stop()
            yield outcome
