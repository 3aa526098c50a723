"""Where tasks run: on this machine, or on a Dask cluster. Both give results in the order asked."""

import inspect
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.runner.devices import Devices, usable_cores

Task = Callable[[Any, Devices], Any]
Advance = Callable[[float], None]
#: Applies a task to each item.
Executor = Callable[[Task, Iterable[Any]], Iterator[Any]]


@contextmanager
def open_executor(scheduler: Any, advance: Advance, functions: list[Any]) -> Iterator[Executor]:
    """`scheduler` is None, a Dask scheduler's address or a Dask client. `functions` are the user's own."""
    with _local(advance) if scheduler is None else _cluster(scheduler, advance, functions) as executor:
        yield executor


def _in_order(
    submit: Callable[[Any], Any], items: Iterable[Any], ahead: Callable[[], int]
) -> Iterator[tuple[Any, Any]]:
    """Each item with its result. Only a few are in flight, so memory stays flat."""
    pending: deque[tuple[Any, Any]] = deque()
    for item in items:
        pending.append((item, submit(item)))
        while len(pending) > ahead():
            item, future = pending.popleft()
            yield item, future.result()
    while pending:
        item, future = pending.popleft()
        yield item, future.result()


@contextmanager
def _local(advance: Advance) -> Iterator[Executor]:
    devices = Devices(advance)
    # Measures are taken on the host, so they need threads of their own beside an accelerator too.
    lanes = max(devices.lanes, min(8, usable_cores()))
    threads = ThreadPoolExecutor(lanes)

    def execute(task: Task, items: Iterable[Any]) -> Iterator[Any]:
        done = _in_order(lambda item: threads.submit(task, item, devices), items, lambda: lanes)
        return (result for _, result in done)

    try:
        yield execute
    finally:
        devices.close()
        threads.shutdown(cancel_futures=True)


@contextmanager
def _cluster(scheduler: Any, advance: Advance, functions: list[Any]) -> Iterator[Executor]:
    try:
        import distributed
    except ImportError:
        raise InputError("a scheduler needs Dask; install rsa_jax with its `dask` extra") from None
    client = scheduler
    if isinstance(scheduler, str):
        try:
            client = distributed.Client(scheduler, timeout=5, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"the scheduler at {scheduler} does not answer: {error}") from None
    packed: dict[int, tuple[Any, bytes]] = {}

    def submit(task: Task, item: Any) -> Any:
        # The structure goes as bytes, which workers unpack once, so that they also compile once.
        structure = item.plan.structure
        if id(structure) not in packed:
            packed[id(structure)] = structure, _pack(structure, functions)
        return client.submit(_on_worker, task, packed[id(structure)][1], _on(None, item), pure=False)

    def execute(task: Task, items: Iterable[Any]) -> Iterator[Any]:
        try:
            for item, result in _in_order(
                lambda item: submit(task, item), items, lambda: 2 * max(4, sum(client.nthreads().values()))
            ):
                advance(item.size)
                yield result
        except (
            distributed.KilledWorker,
            distributed.CancelledError,
            distributed.comm.CommClosedError,
        ) as error:
            raise ComputeError(
                f"the cluster lost the work ({type(error).__name__}); the same command resumes"
            ) from error

    try:
        yield execute
    finally:
        if client is not scheduler:
            client.close()


def _pack(structure: Any, functions: list[Any]) -> bytes:
    """Users' modules travel by value, since workers may have no copy of them."""
    import cloudpickle

    modules = {inspect.getmodule(getattr(function, "func", function)) for function in functions}
    modules = {
        each
        for each in modules
        if each and each.__name__ in sys.modules and not each.__name__.startswith("rsa_jax")
    }
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(structure)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@lru_cache(maxsize=16)
def _unpack(packed: bytes) -> Any:
    return pickle.loads(packed)


@cache
def _worker_devices() -> Devices:
    from distributed import get_worker

    return Devices(cores=get_worker().state.nthreads)


def _on_worker(task: Task, packed: bytes, item: Any) -> Any:
    return task(_on(_unpack(packed), item), _worker_devices())


def _on(structure: Any, item: Any) -> Any:
    return replace(item, plan=replace(item.plan, structure=structure))
