"""Settings of the whole process, which the command line may choose. The Python API sets none."""

import atexit
import gc
import importlib
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
lazy from concurrent.futures import ProcessPoolExecutor
lazy from multiprocessing import get_context

lazy from platformdirs import user_cache_dir


@contextmanager
def starting() -> Iterator[None]:
    """Goes around a command's import of JAX and pandas."""
    _keep_compiled_kernels()
    # Modules live until the end, so searching them for garbage, as they load, later and at exit, is waste.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()
        atexit.register(gc.freeze)


def in_background[Answer](work: Callable[[], Answer], wanted: bool = True) -> Callable[[], Answer]:
    """Gives the function that returns `work`'s answer. Where a fork is safe, another core starts on it."""
    if not wanted or sys.platform != "linux" or "jax" in sys.modules or threading.active_count() > 1:
        return work
    pool = ProcessPoolExecutor(1, get_context("fork"), initializer=gc.enable)
    answer = pool.submit(work)
    pool.shutdown(wait=False)
    return answer.result


def _keep_compiled_kernels() -> None:
    """They go in the user's cache folder. A cache that fails only costs a compilation."""
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("rsa_jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    warnings.filterwarnings("ignore", message="Error writing persistent compilation cache")
    warnings.filterwarnings("always", message="Error reading persistent compilation cache")
    show = warnings.showwarning

    def show_or_mend(message: Warning | str, *arguments: Any, **options: Any) -> None:
        if not str(message).startswith("Error reading persistent compilation cache"):
            show(message, *arguments, **options)
        elif kernel := re.search(r"entry for '([\w.-]+)'", str(message)):
            _remove_damaged(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]), kernel[1])

    warnings.showwarning = show_or_mend


def _remove_damaged(cache: Path, kernel: str) -> None:
    """JAX compiles again after a damaged entry, but stores the result only once that entry is gone."""
    for entry in cache.glob(f"{kernel}-{'[0-9a-f]' * 64}-cache"):
        try:
            # JAX has no public way to test an entry. If this one is ever missing, entries are only remade.
            importlib.import_module("jax._src.compilation_cache").decompress_executable(entry.read_bytes())
        except Exception:
            with suppress(OSError):
                entry.unlink()
