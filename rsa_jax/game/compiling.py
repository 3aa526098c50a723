"""How kernels are compiled. On a CPU, compiling is most of the time of a small job."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax

#: Each compiled kernel takes some hundred of the 65,000 memory mappings that Linux allows a process.
KEPT_KERNELS = 64
# Turning off `xla_cpu_use_fusion_emitters` would compile sooner, but has given wrong numbers under JAX 0.10.
CPU_OPTIONS: dict[str, Any] = {
    # The lower level compiles sooner, and runs our kernels no slower.
    "xla_backend_optimization_level": 1,
    # Processors whose vectors are narrower ignore this.
    "xla_cpu_prefer_vector_width": 512,
    # Under JAX 0.10, this pass would remove `optimization_barrier` before it could keep two loops apart.
    # The next would split loops among threads, while ours already keep the cores busy.
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
}


@lru_cache(KEPT_KERNELS)
def compiled(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    """`function` under `jit`, given its first arguments."""
    return jax.jit(
        partial(function, *static), compiler_options=CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    )
