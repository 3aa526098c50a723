"""Random numbers that depend on the seed, the run and what they are for, and on nothing else."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.inference.random_bits import as_uniform, hashed, mixed


class Use(IntEnum):
    CHOICE = 0
    SCENE = 1
    ORDER = 2
    AGENT = 3
    PRECOMPUTE = 4
    POST_TEST = 5
    PAIRING = 6
    PARAMETER = 7
    FIRST_SPEAKER = 8
    TURNOVER = 9
    REPAIR = 10


def seed_key(seed: int) -> Array:
    """A key that keeps all 64 bits of the seed, whatever JAX's settings are."""
    return jax.random.wrap_key_data(
        jnp.asarray(np.array(divmod(seed, 2**32), np.uint32)), impl="threefry2x32"
    )


class RandomKeys(NamedTuple):
    """JAX's own `fold_in` would take longer to compile, and to run, than a small model does."""

    seed: Array
    run: ArrayLike

    def key(self, use: Use, *place: ArrayLike) -> Array:
        return jax.random.wrap_key_data(jnp.stack(self._bits(use, place)), impl="threefry2x32")

    def uniforms(self, use: Use, *place: ArrayLike) -> Float[Array, " 2"]:
        """Two numbers strictly between 0 and 1."""
        return as_uniform(jnp.stack(self._bits(use, place)) >> 9).astype(jnp.float32)

    def _bits(self, use: Use, place: tuple[ArrayLike, ...]) -> list[Array]:
        run = _absorbed(_absorbed(tuple(jax.random.key_data(self.seed)), 0), self.run)
        name = jnp.uint32(0), jnp.uint32(0)
        for part in (int(use), *place):
            name = _absorbed(name, part)
        return [hashed(run, half) for half in name]


@jax.jit  # So that it is traced once.
def _absorbed(state: tuple[Array, Array], part: ArrayLike) -> tuple[Array, Array]:
    """Mix a number into 64 bits, by three rounds of a Feistel network."""
    left, right = state[0] + jnp.asarray(part).astype(jnp.uint32), state[1]
    for constant in np.array([0x243F6A88, 0x85A308D3, 0x13198A2E], np.uint32):
        left, right = right ^ mixed(left + constant), left
    return left, right
