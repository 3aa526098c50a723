"""A plain float32 matrix product, repeated on one chunk on each core, to hold a dense kernel against."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from peers.model import Array, F
from peers.with_numpy import on_each_core

#: Rows, inner size and columns.
Shape = tuple[int, int, int]


@cache
def _operands(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    return generator.random(shape[:2], F), generator.random(shape[1:], F)


def _repeat(shape: Shape, count: int) -> None:
    weights, table = _operands(shape)
    product = weights @ table
    for _ in range(count - 1):
        np.matmul(weights, table, out=product)


def by_numpy(cores: int, shape: Shape, count: int) -> None:
    on_each_core(cores, _repeat, [shape] * cores, [count] * cores)


@cache
def _compiled(shape: Shape) -> Callable[[int], Array]:
    import jax  # NumPy's workers import this module, and must not start JAX.

    def repeat(weights: Array, table: Array, count: int) -> Array:
        def step(_: int, weights: Array) -> Array:
            # Each product feeds the next, or the compiler would do it only once.
            product = jax.numpy.matmul(weights, table, precision="highest")
            return weights.at[0, 0].set(product.max() / len(table))

        return jax.lax.fori_loop(0, count, step, weights)[0, 0]

    return jax.tree_util.Partial(jax.jit(repeat), *jax.device_put(_operands(shape)))


def by_jax(cores: int, shape: Shape, count: int) -> None:
    repeat = _compiled(shape)
    with ThreadPoolExecutor(cores) as threads:
        list(threads.map(lambda _: float(repeat(count)), range(cores)))
