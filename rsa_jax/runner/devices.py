"""This machine's processors: every core that the process may use, or every accelerator."""

import copy
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import jax
lazy from joblib import cpu_count

from rsa_jax.errors import InputError
from rsa_jax.inference.batching import core_cache_bytes

#: The environment variable that caps the threads.
THREADS = "RSA_JAX_THREADS"


def usable_cores() -> int:
    """The cores that affinity and any container's quota allow, or fewer if the user asks."""
    most = os.environ.get(THREADS, "").strip()
    if most and not (most.isdecimal() and len(most) < 9 and int(most)):
        raise InputError(f"{THREADS} must be a whole number from 1, not {most!r}")
    return min(cpu_count(), int(most)) if most else cpu_count()


@contextmanager
def in_float64(device: jax.Device | None = None, on_host: bool = False) -> Iterator[None]:
    """Compute in float64: on the CPU if that is asked for or a TPU is in use, and else on `device`."""
    if on_host or jax.default_backend() == "tpu":
        with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out.
            device = jax.local_devices(backend="cpu")[0]
    with jax.default_device(device), jax.enable_x64(True):
        yield


@contextmanager
def in_float32(device: jax.Device | None = None) -> Iterator[None]:
    with jax.default_device(device), jax.enable_x64(False):
        yield


class Devices:
    """Runs kernels from threads, since XLA seldom uses a second core by itself."""

    def __init__(
        self, advance: Callable[[float], None] = lambda work: None, cores: int | None = None
    ) -> None:
        devices = jax.local_devices()
        self.accelerated = devices[0].platform != "cpu"
        # A second thread keeps an accelerator busy while the first one's results are read.
        self.lanes = 2 * len(devices) if self.accelerated else max(cores or usable_cores(), len(devices))
        #: How many bytes a kernel should work on at once.
        self.room = core_cache_bytes()
        if self.accelerated:
            self.room = (devices[0].memory_stats() or {}).get("bytes_limit", 2**33) // 64
        self.advance, self._threads = advance, ThreadPoolExecutor(self.lanes)
        self._free: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
        for lane in range(self.lanes):
            self._free.put(devices[lane % len(devices)])

    def map[Item, Output](
        self, call: Callable[[Item], Output], items: Sequence[Item], work: float = 0, float64: bool = False
    ) -> list[Output]:
        """Each item's result, in order. `work` is what they add to the progress bar together."""

        def on_a_free_device(item: Item) -> Output:
            device = self._free.get()
            try:
                with in_float64(device) if float64 else in_float32(device):
                    result = jax.device_get(call(item))
            finally:
                self._free.put(device)
            self.advance(work / len(items))
            return result

        return list(self._threads.map(on_a_free_device, items))

    def counting_each_as(self, work: float) -> Devices:
        """The same devices, for work that is reported in runs."""
        own = copy.copy(self)
        own.advance = lambda runs: self.advance(work * runs)
        return own

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
