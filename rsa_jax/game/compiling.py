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


def cpu_options(keeps_barriers: bool = False) -> dict[str, Any]:
    """XLA's options. A kernel that uses `map_batch_last` needs `keeps_barriers` to be quick.

    Turning off `xla_cpu_use_fusion_emitters` compiles sooner, but has given wrong numbers under JAX 0.10.
    """
    if jax.default_backend() != "cpu":
        return {}
    # This pass splits loops among threads, but ours already keep the cores busy.
    skipped = ["cpu-parallel-task-assigner"]
    if keeps_barriers:
        # Under JAX 0.10, the first drops each `optimization_barrier` too soon, and the second fails on one.
        skipped += ["cse_barrier_expander", "small-while-loop-hoisting"]
    return {
        "xla_backend_optimization_level": 1,  # It compiles sooner, and runs our kernels no slower.
        "xla_cpu_prefer_vector_width": 512,  # Processors with narrower vectors ignore this.
        "xla_disable_hlo_passes": ",".join(skipped),
    }


def compiled(function: Callable[..., Any], *static: Any, keeps_barriers: bool = False) -> Callable[..., Any]:
    """`function` under `jit`, given its first arguments."""
    with _finding_a_kernel:
        return kept_kernel(function, static, keeps_barriers)


@lru_cache(KEPT_KERNELS)
def kept_kernel(function: Callable[..., Any], static: tuple, keeps_barriers: bool) -> Callable[..., Any]:
    return jax.jit(partial(function, *static), compiler_options=cpu_options(keeps_barriers))
