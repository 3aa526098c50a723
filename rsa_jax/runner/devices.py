"""This machine's processors: every core that the process may use, or every accelerator."""

import os
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import jax

Item = TypeVar("Item")
CACHE_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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

    def map(self, call: Callable[[Item], Any], items: Sequence[Item], work: float = 0) -> list[Any]:
        """Each item's result, in order. `work` is what they add to the progress bar together."""

        def on_a_free_device(item: Item) -> Any:
            device = self._free.get()
            try:
                with jax.default_device(device), jax.enable_x64(False):
                    result = jax.device_get(call(item))
            finally:
                self._free.put(device)
            self.advance(work / len(items))
            return result

        return list(self._threads.map(on_a_free_device, items))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
