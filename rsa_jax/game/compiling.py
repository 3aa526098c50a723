"""How kernels are compiled. On a CPU, compiling is most of the time of a small job."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax

#: Each compiled kernel takes some hundred of the 65,000 memory mappings that Linux allows a process.
KEPT_KERNELS = 64


@lru_cache(KEPT_KERNELS)
def compiled(function: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    """`function` under `jit`, given its first arguments."""
    # On a CPU, the lower level compiles sooner and runs our kernels no slower. Turning off
    # `xla_cpu_use_fusion_emitters` would compile sooner still, but has given wrong numbers under JAX 0.10.
    options = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else {}
    return jax.jit(partial(function, *static), compiler_options=options)
