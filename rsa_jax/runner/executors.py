"""Where tasks run: on this machine, or on a Dask cluster. Both give results in the order asked."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from rsa_jax.forking import refuse_if_forked
from rsa_jax.runner.cluster import Cluster
from rsa_jax.runner.devices import Devices, usable_cores

Task = Callable[[Any, Devices], Any]
Advance = Callable[[float], None]
#: Applies a task to each item.
Executor = Callable[[Task, Iterable[Any]], Iterator[Any]]


@contextmanager
def open_executor(scheduler: Any, advance: Advance) -> Iterator[Executor]:
    """`scheduler` is None, or a Dask client, cluster or scheduler's address."""
    refuse_if_forked()
    with _local(advance) if scheduler is None else _remote(scheduler, advance) as executor:
        yield executor


def _in_order(
    submit: Callable[[Any], Any], items: Iterable[Any], ahead: Callable[[], int]
) -> Iterator[tuple[Any, Any]]:
    """Each item with its future. Only a few are in flight, so memory stays flat."""
    pending: deque[tuple[Any, Any]] = deque()
    for item in items:
        pending.append((item, submit(item)))
        while len(pending) > ahead():
            yield pending.popleft()
    while pending:
        yield pending.popleft()


@contextmanager
def _local(advance: Advance) -> Iterator[Executor]:
    devices = Devices(advance)
    # Measures are taken on the host, so they need threads of their own beside an accelerator too.
    lanes = max(devices.lanes, min(8, usable_cores()))
    threads = ThreadPoolExecutor(lanes)

    def execute(task: Task, items: Iterable[Any]) -> Iterator[Any]:
        done = _in_order(lambda item: threads.submit(task, item, devices), items, lambda: lanes)
        return (future.result() for _, future in done)

    try:
        yield execute
    finally:
        devices.close()
        threads.shutdown(cancel_futures=True)


@contextmanager
def _remote(scheduler: Any, advance: Advance) -> Iterator[Executor]:
    cluster = Cluster(scheduler)

    def execute(task: Task, items: Iterable[Any]) -> Iterator[Any]:
        with cluster.reporting_loss():
            for item, future in _in_order(
                partial(cluster.submit, task), items, lambda: 2 * max(4, cluster.threads)
            ):
                result = cluster.result(future)
                advance(item.size)
                yield result

    try:
        yield execute
    finally:
        cluster.close()
