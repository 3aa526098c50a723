"""Settings of the whole process, which the command line may choose. The Python API sets none."""

import atexit
import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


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


def _keep_compiled_kernels() -> None:
    """They go in the user's cache folder. A cache that fails only costs a compilation."""
    from platformdirs import user_cache_dir

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("rsa_jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation cache")
