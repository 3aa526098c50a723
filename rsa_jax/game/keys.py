"""Random numbers that depend on the seed, the run and what they are for, and on nothing else."""

from enum import IntEnum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, UInt32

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
    seed: Array
    run: ArrayLike

    def key(self, use: Use, *place: ArrayLike) -> Array:
        key = jax.random.wrap_key_data(
            jax.random.key_data(self.seed) ^ _name(use, place), impl="threefry2x32"
        )
        return jax.random.fold_in(key, self.run)

    def uniforms(self, use: Use, *place: ArrayLike) -> Float[Array, " 2"]:
        """Two numbers strictly between 0 and 1. A whole run's take only one cryptographic hash."""
        return as_uniform(hashed(self.key(Use.CHOICE), _name(use, place)) >> 9).astype(jnp.float32)


def _name(use: Use, place: tuple[ArrayLike, ...]) -> UInt32[Array, " 2"]:
    """Two numbers that stand for a place. The mix is light, so that it compiles quickly."""
    name = jnp.asarray(np.array([0x243F6A88, 0x85A308D3], np.uint32))
    for part in (int(use), *place):
        name = mixed(name + jnp.asarray(part).astype(jnp.uint32))
    return name


def host_generator(seed: int, use: Use, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(use), *place)))
