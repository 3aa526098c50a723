"""This machine's processors: every core that the process may use, or every accelerator."""

import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax

from rsa_jax.errors import InputError

Item = TypeVar("Item")
#: The environment variable that caps the threads.
THREADS = "RSA_JAX_THREADS"
CACHE_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


def usable_cores() -> int:
    """The cores that affinity and any container's quota allow, or fewer if the user asks."""
    from joblib import cpu_count

    most = os.environ.get(THREADS, "").strip()
    if most and not (most.isdecimal() and len(most) < 9 and int(most)):
        raise InputError(f"{THREADS} must be a whole number from 1, not {most!r}")
    return min(cpu_count(), int(most)) if most else cpu_count()


@contextmanager
def in_float64(device: Any = None, on_host: bool = False) -> Iterator[None]:
    """Compute in float64: on the CPU if that is asked for or a TPU is in use, and else on `device`."""
    if on_host or jax.default_backend() == "tpu":
        with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out.
            device = jax.local_devices(backend="cpu")[0]
    with jax.default_device(device), jax.enable_x64(True):
        yield


@contextmanager
def in_float32(device: Any = None) -> Iterator[None]:
    with jax.default_device(device), jax.enable_x64(False):
        yield


@cache
def _core_cache_bytes() -> int:
    return int(CACHE_SIZE_FILE.read_text().strip().rstrip("K")) * 1024 if CACHE_SIZE_FILE.exists() else 2**20


def cache_block(item_bytes: int) -> int | None:
    """How many items fit a core's cache, as a power of two; None on an accelerator."""
    if jax.default_backend() != "cpu":
        return None
    return max(32, 2 ** (_core_cache_bytes() // item_bytes).bit_length() // 2)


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
        self.room = _core_cache_bytes()
        if self.accelerated:
            self.room = (devices[0].memory_stats() or {}).get("bytes_limit", 2**33) // 64
        self.advance, self._threads = advance, ThreadPoolExecutor(self.lanes)
        self._free: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for lane in range(self.lanes):
            self._free.put(devices[lane % len(devices)])

    def map(
        self, call: Callable[[Item], Any], items: Sequence[Item], work: float = 0, precise: bool = False
    ) -> list[Any]:
        """Each item's result, in order. `work` is what they add to the progress bar together."""

        def on_a_free_device(item: Item) -> Any:
            device = self._free.get()
            try:
                with in_float64(device) if precise else in_float32(device):
                    result = jax.device_get(call(item))
            finally:
                self._free.put(device)
            self.advance(work / len(items))
            return result

        return list(self._threads.map(on_a_free_device, items))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
