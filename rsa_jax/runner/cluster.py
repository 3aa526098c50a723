"""Running tasks on a Dask cluster, whose workers may come and go."""

import logging
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import cloudpickle
lazy from distributed import get_worker

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.experiment.imports import is_users
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.plan import Plan
from rsa_jax.versions import package_versions, source_checksum

#: How long a cluster may have no worker before it is given up, or, if some are on their way, reported.
PATIENCE_SECONDS = 30
#: How long to wait for workers that are on their way, as in a batch queue.
QUEUE_SECONDS = 24 * 3600
POLL_SECONDS = 2
CONNECT_SECONDS = 5


class Cluster:
    def __init__(self, scheduler: Any) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError("a scheduler needs Dask; install rsa_jax with its `dask` extra") from None
        if not isinstance(scheduler, distributed.Client | str) and not hasattr(
            scheduler, "scheduler_address"
        ):
            raise InputError(f"a scheduler is a Dask client, cluster or address, not {scheduler!r}")
        self._owns_client = not isinstance(scheduler, distributed.Client)
        try:
            self._client = (
                distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
                if self._owns_client
                else scheduler
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"the scheduler at {scheduler} does not answer: {error}") from None
        self._losses = (
            distributed.KilledWorker,
            distributed.CancelledError,
            distributed.comm.CommClosedError,
            distributed.client.ClosedClientError,
        )
        self._had_workers = False
        self._plans: dict[Plan, bytes] = {}

    @property
    def threads(self) -> int:
        """Of all the present workers."""
        try:
            threads = self._client.sync(self._client.scheduler.ncores, callback_timeout=PATIENCE_SECONDS)
        except (OSError, AttributeError) as error:  # A client that has lost its scheduler holds None.
            raise ComputeError(
                "the cluster's scheduler no longer answers; the same command resumes"
            ) from error
        self._had_workers |= bool(threads)
        return sum(threads.values())

    def submit(self, task: Callable[..., Any], item: Any) -> Any:
        # The plan goes apart, so that workers unpack it once, and so also compile once.
        if item.plan not in self._plans:
            self._plans[item.plan] = _with_users_modules(item.plan)
        work = pickle.dumps((task, replace(item, plan=None), self._plans[item.plan]))
        return self._client.submit(_entry_point(), _identity(), work, pure=False)

    def result(self, future: Any) -> Any:
        """Wait for as long as there is a worker, or reason to expect one."""
        last_seen = reported = time.monotonic()
        while True:
            with suppress(TimeoutError):
                refusal, result = future.result(timeout=POLL_SECONDS)
                if refusal:
                    raise InputError(refusal)
                return result
            now = time.monotonic()
            if self.threads:
                last_seen = reported = now
            elif now - last_seen > (QUEUE_SECONDS if self._expects_workers else PATIENCE_SECONDS):
                raise ComputeError(
                    f"the cluster has had no worker for {now - last_seen:.0f} s; "
                    "start some, and the same command resumes"
                )
            elif now - reported > max(PATIENCE_SECONDS, reported - last_seen):
                reported = now
                logging.getLogger("rsa_jax").warning(
                    "the cluster has had no worker for %.0f s; waiting for those that it has asked for",
                    now - last_seen,
                )

    @contextmanager
    def reporting_loss(self) -> Iterator[None]:
        try:
            yield
        except self._losses as error:
            raise ComputeError(
                f"the cluster lost the work ({type(error).__name__}); the same command resumes"
            ) from error

    def close(self) -> None:
        if self._owns_client:
            self._client.close()

    @property
    def _expects_workers(self) -> bool:
        """An adaptive cluster replaces its workers. Another may still be waiting for its first."""
        cluster = self._client.cluster
        adapts = getattr(getattr(cluster, "_adaptive", None), "periodic_callback", None) is not None
        return adapts or (not self._had_workers and bool(getattr(cluster, "plan", ())))


def _with_users_modules(value: Any) -> bytes:
    """Pickled with the content of the user's modules, since workers may have no copy of them."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if is_users(module) and module.__name__ == name and name not in registered
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _identity() -> dict[str, str]:
    """What a worker must have in common with its client."""
    return package_versions() | {"rsa_jax's source": source_checksum()[:12]}


def _entry_point() -> Callable[..., tuple[str, Any]]:
    """A nested function travels by value, and so runs on a worker with another rsa_jax, or none."""

    def play(wanted: dict[str, str], work: bytes) -> tuple[str, Any]:
        """Why this worker is refused, or else the result."""
        try:
            from rsa_jax.runner import cluster

            found = cluster._identity()
        except ImportError, AttributeError:
            found = {}
        for name, version in wanted.items():
            if found.get(name) != version:
                theirs = found.get(name, "missing or older")
                return (
                    f"a Dask worker's {name} is {theirs}, but this one is {version}; install the same",
                    None,
                )
        return "", cluster._on_worker(work)

    return play


def _on_worker(work: bytes) -> Any:
    task, item, plan = pickle.loads(work)
    return task(replace(item, plan=_unpacked(plan)), _worker_devices())


@lru_cache(maxsize=16)
def _unpacked(plan: bytes) -> Plan:
    return pickle.loads(plan)


@cache
def _worker_devices() -> Devices:
    return Devices(cores=get_worker().state.nthreads)
