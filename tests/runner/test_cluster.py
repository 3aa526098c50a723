"""Dask clusters on this machine, and the limits on threads."""

import socket

import pandas as pd
import pytest

import rsa_jax
from rsa_jax.runner import cluster as clusters
from rsa_jax.runner import devices

distributed = pytest.importorskip("distributed")


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
    )


def sweep(scheduler):
    return rsa_jax.sweep("arbitrariness", {"alpha": [1, 2]}, runs=20, scheduler=scheduler)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(clusters, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr(clusters, "POLL_SECONDS", 0.1)


def test_a_cluster_serves_as_a_scheduler_until_its_workers_are_gone(impatient):
    with local_cluster(1) as cluster:
        pd.testing.assert_frame_equal(sweep(cluster).summary, sweep(None).summary)
        cluster.scale(0)
        with distributed.Client(cluster) as client:
            client.retire_workers()
            with pytest.raises(rsa_jax.ComputeError, match="no worker for"):
                sweep(client)


def test_workers_that_are_on_their_way_are_awaited_with_a_message(impatient, monkeypatch, caplog):
    monkeypatch.setattr(clusters, "QUEUE_SECONDS", 2.5)
    with local_cluster(0) as cluster:
        cluster.adapt(maximum=1, interval="1h")
        with pytest.raises(rsa_jax.ComputeError, match="no worker for"):
            sweep(cluster)
    assert "waiting for those that it has asked for" in caplog.text


def test_a_worker_with_another_version_is_refused(monkeypatch):
    own = clusters._identity()
    identities = iter([own | {"rsa_jax": "9.9"}])
    monkeypatch.setattr(clusters, "_identity", lambda: next(identities, own))
    with local_cluster(1) as cluster, pytest.raises(rsa_jax.InputError, match=r"worker's rsa_jax is .* 9\.9"):
        rsa_jax.simulate("arbitrariness", runs=20, scheduler=cluster)


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.5)
    with socket.socket() as reserved, pytest.raises(rsa_jax.InputError, match="does not answer"):
        reserved.bind(("127.0.0.1", 0))
        sweep(f"tcp://127.0.0.1:{reserved.getsockname()[1]}")


def test_threads_follow_the_quota_and_can_be_capped(monkeypatch):
    monkeypatch.setattr(devices, "cpu_count", lambda: 3)
    assert devices.usable_cores() == 3
    monkeypatch.setenv("RSA_JAX_THREADS", "1")
    assert devices.usable_cores() == 1
    monkeypatch.setenv("RSA_JAX_THREADS", "0")
    with pytest.raises(rsa_jax.InputError, match="RSA_JAX_THREADS"):
        devices.usable_cores()


def test_exact_answers_need_no_cpu_backend(monkeypatch):
    def only_accelerators(backend=None, real=devices.jax.local_devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return real()

    monkeypatch.setattr(devices.jax, "local_devices", only_accelerators)
    monkeypatch.setattr(devices.jax, "devices", only_accelerators)
    assert rsa_jax.predict("arbitrariness").speaker.loc["o1", "w1"] == pytest.approx(0.5, abs=1e-12)
