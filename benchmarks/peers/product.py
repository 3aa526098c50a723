"""A plain float32 matrix product, repeated on one chunk: the floor under any dense kernel."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp


@partial(jax.jit, static_argnums=0)
def _repeat(shape: tuple[int, int, int], count: int) -> jax.Array:
    rows, inner, columns = shape
    left, right = jax.random.split(jax.random.key(0))
    table = jax.random.uniform(right, (inner, columns))

    def step(_: int, weights: jax.Array) -> jax.Array:
        # Each product feeds the next, or the compiler would do it only once.
        return weights.at[0, 0].set(jnp.matmul(weights, table, precision="highest").mean() / inner)

    return jax.lax.fori_loop(0, count, step, jax.random.uniform(left, (rows, inner)))[0, 0]


def multiply(cores: int, chunk: int, rows: int, inner: int, columns: int) -> float:
    """Multiply about `rows` rows, a chunk at a time on each core, and return how many that was."""
    count = max(1, rows // (chunk * cores))
    with ThreadPoolExecutor(cores) as threads:
        list(threads.map(lambda _: float(_repeat((chunk, inner, columns), count)), range(cores)))
    return count * chunk * cores
