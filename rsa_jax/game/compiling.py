"""How kernels are compiled. On a CPU, compiling is most of the time of a small job."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax

#: Each compiled kernel takes some hundred of the 65,000 memory mappings that Linux allows a process.
KEPT_KERNELS = 64
#: Two threads that start together would otherwise each make, and compile, a kernel of their own.
_finding_a_kernel = threading.Lock()


def cpu_options() -> dict[str, Any]:
    """XLA's options."""
    if jax.default_backend() != "cpu":
        return {}
    return {
        "xla_backend_optimization_level": 1,  # It compiles sooner, and runs our kernels no slower.
        "xla_cpu_prefer_vector_width": 512,  # Processors with narrower vectors ignore this.
        # This pass splits loops among threads, but ours already keep the cores busy.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    }


def compiled(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    """`function` under `jit`, given its first arguments."""
    with _finding_a_kernel:
        return kept_kernel(function, *static)


@lru_cache(KEPT_KERNELS)
def kept_kernel(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    return jax.jit(partial(function, *static), compiler_options=cpu_options())
