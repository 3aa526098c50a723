"""Where tasks run: on this machine, or on a Dask cluster. Both give results in the order asked."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from rsa_jax.forking import refuse_if_forked
from rsa_jax.runner.cluster import Cluster
from rsa_jax.runner.devices import Devices, usable_cores
from rsa_jax.runner.shards import Computed, Shard

Task = Callable[[Shard, Devices], Computed]
Advance = Callable[[float], None]
#: Applies a task to each shard.
Executor = Callable[[Task, Iterable[Shard]], Iterator[Computed]]


@contextmanager
def open_executor(scheduler: Any, advance: Advance) -> Iterator[Executor]:
    """`scheduler` is None, or a Dask client, cluster or scheduler's address."""
    refuse_if_forked()
    with _local(advance) if scheduler is None else _remote(scheduler, advance) as executor:
        yield executor


def _in_order(
    submit: Callable[[Shard], Future], shards: Iterable[Shard], ahead: Callable[[], int]
) -> Iterator[tuple[Shard, Future]]:
    """Each shard with its future. The first start at once. Only a few are in flight, so memory stays flat."""
    started = ((shard, submit(shard)) for shard in shards)
    pending = deque(itertools.islice(started, ahead()))

    def in_turn() -> Iterator[tuple[Shard, Future]]:
        for each in started:
            pending.append(each)
            while len(pending) > ahead():
                yield pending.popleft()
        while pending:
            yield pending.popleft()

    return in_turn()


@contextmanager
def _local(advance: Advance) -> Iterator[Executor]:
    devices = Devices(advance)
    # Measures are taken on the host, so they need threads of their own beside an accelerator too.
    lanes = max(devices.lanes, min(8, usable_cores())) if devices.accelerated else devices.lanes
    threads = ThreadPoolExecutor(lanes)

    def execute(task: Task, shards: Iterable[Shard]) -> Iterator[Computed]:
        done = _in_order(lambda shard: threads.submit(task, shard, devices), shards, lambda: lanes)
        return (future.result() for _, future in done)

    try:
        yield execute
    finally:
        devices.close()
        threads.shutdown(cancel_futures=True)


@contextmanager
def _remote(scheduler: Any, advance: Advance) -> Iterator[Executor]:
    cluster = Cluster(scheduler)

    def execute(task: Task, shards: Iterable[Shard]) -> Iterator[Computed]:
        with cluster.reporting_loss():
            for shard, future in _in_order(
                partial(cluster.submit, task), shards, lambda: 2 * max(4, cluster.threads)
            ):
                result = cluster.result(future)
                advance(shard.work)
                yield result

    try:
        yield execute
    finally:
        cluster.close()
