"""A Dask cluster on the loopback interface, with two workers on this one machine."""

import os
import signal

import pytest

import tilewright as tw
from support.tuning import local_cluster, scale, trials_of
from tilewright.tune import cluster as clusters
from tilewright.tune.cluster import ClusterRunner, ClusterWarning
from tilewright.tune.problem import make_problem
from tilewright.tune.tuner import make_budget, tune_problem

pytest.importorskip("distributed")


def test_tuning_outlives_a_worker_and_refuses_other_machines(tmp_path, monkeypatch):
    with local_cluster(tmp_path, 2) as cluster:
        processes = {each.worker_address: each.pid for each in cluster.workers.values()}
        for nanny in cluster.workers.values():
            nanny.auto_restart = False
        submit, sent = ClusterRunner._submit, []

        def kill_during_the_second(self, job, worker, timeout):
            assert all(
                x.done() or x.status != "pending" or at not in self._usable() for at, x in sent
            )
            if len(sent) == 1:
                os.kill(processes[worker], signal.SIGSTOP)
            sent.append((worker, submit(self, job, worker, timeout)))
            if len(sent) == 2:
                os.kill(processes[worker], signal.SIGKILL)
            return sent[-1][1]

        monkeypatch.setattr(ClusterRunner, "_submit", kill_during_the_second)
        address, log = cluster.scheduler_address, tmp_path / "log"
        result = tune_problem(
            make_problem(*scale()), make_budget(None, 3, 100), log, "analytic", 0, address
        )
        assert [each["status"] for each in trials_of(log)] == ["ok"] * 3
        assert result.stopped == "the trials are spent"
        assert sent[1][0] != sent[2][0]
        other = "x86_64" if tw.Target("llvm").architecture == "aarch64" else "aarch64"
        with pytest.raises(tw.TargetError, match=r"no worker(.|\n)*this machine is"):
            tw.tune(*scale(), f"llvm -mtriple={other}-linux-gnu", cluster=address, records=log)


def test_a_frozen_or_failing_worker_is_dropped_and_no_candidate_is_blamed(tmp_path, monkeypatch):
    with local_cluster(tmp_path, 2) as cluster:
        processes = {each.worker_address: each.pid for each in cluster.workers.values()}
        submit, land, sent = ClusterRunner._submit, ClusterRunner._land, []

        def freeze_then_fail(self, job, worker, timeout):
            sent.append(worker)
            if len(sent) == 1:
                os.kill(processes[worker], signal.SIGSTOP)
                monkeypatch.setattr(clusters, "_PATIENCE_SECONDS", -timeout)  # it is late at once
            if len(sent) == 3:
                monkeypatch.setattr(clusters, "_PATIENCE_SECONDS", 0.1)
                return self._client.submit(open, tmp_path / "absent", workers=[worker])
            return submit(self, job, worker, timeout)

        def land_patiently(self, *arguments):
            monkeypatch.setattr(clusters, "_PATIENCE_SECONDS", 20 if len(sent) < 3 else 0.1)
            return land(self, *arguments)

        monkeypatch.setattr(ClusterRunner, "_submit", freeze_then_fail)
        monkeypatch.setattr(ClusterRunner, "_land", land_patiently)
        address, log = cluster.scheduler_address, tmp_path / "log"
        try:
            with pytest.warns(ClusterWarning):
                result = tw.tune(*scale(), trials=9, timeout=100, records=log, cluster=address)
        finally:
            for process in processes.values():
                os.kill(process, signal.SIGCONT)
    assert sent[0] != sent[1] == sent[2] and len(sent) == 3
    assert "stopped answering" in result.stopped and "FileNotFoundError" in result.stopped
    assert [each["status"] for each in trials_of(log)] == ["ok"]


@pytest.mark.parametrize("address", ["", "nonsense://", "tcp://127.0.0.1:port"])
def test_a_malformed_address_is_refused(tmp_path, address):
    with pytest.raises(tw.Error, match=r"not a scheduler's address|cannot reach"):
        tw.tune(*scale(), cluster=address, records=tmp_path / "log")
