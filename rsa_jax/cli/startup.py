"""Settings that the command line gives JAX before it starts. The Python API sets none."""

import os
import warnings


def configure_jax() -> None:
    """Keep compiled kernels in the user's cache folder. A cache that fails only costs a compilation."""
    from platformdirs import user_cache_dir

    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", user_cache_dir("rsa_jax"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
    warnings.filterwarnings("ignore", message="Error (reading|writing) persistent compilation cache")
