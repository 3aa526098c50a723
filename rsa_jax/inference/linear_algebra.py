"""Linear algebra on batches of small matrices.

On a CPU, JAX hands a large batch for LAPACK to its pool of threads, and waits on one of those threads.
Kernels that run side by side can then wait for each other for ever, so nothing here gives LAPACK a batch.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jaxtyping import Float

from rsa_jax.model.logspace import dot

Matrix = Float[Array, "size size"]


def inverse(matrix: Matrix) -> Matrix:
    """By Gauss-Jordan elimination. NaN unless the matrix is positive definite."""
    places = jnp.arange(len(matrix))

    def eliminate(place: Array, matrix: Matrix) -> Matrix:
        here, pivot = places == place, matrix[place, place]
        row = jnp.where(here, 1.0, matrix[place]) / jnp.where(pivot > 0, pivot, jnp.nan)
        others = jnp.where(here, 0.0, matrix) - matrix[:, place, None] * row
        return jnp.where(here[:, None], row, others)

    return jax.lax.fori_loop(0, len(matrix), eliminate, matrix)


def shortfall(matrix: Matrix, least: Array) -> Matrix:
    """What must be added to a symmetric matrix to raise its eigenvalues to `least`."""

    def eigh(matrix: Matrix) -> tuple[Array, Array]:
        return jnp.linalg.eigh(matrix)

    in_turn = jax.default_backend() == "cpu"
    values, vectors = (sequential_vmap(eigh) if in_turn else eigh)(jax.lax.stop_gradient(matrix))
    return dot(vectors * jnp.maximum(least - values, 0), vectors.T)
