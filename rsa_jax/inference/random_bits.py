"""Random numbers in bulk. On a CPU, JAX's own would cost more than the model."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap

#: A try of the gamma sampler fails at most one time in twenty, so all of these fail once in 100,000.
GAMMA_TRIES = 4


def mixed(bits: Array) -> Array:
    """MurmurHash3's finaliser, which is one-to-one."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)


def hashed(key_data: Array | tuple[Array, Array], places: Array) -> Array:
    """32 random bits for each of these numbers."""
    first, second = key_data
    return mixed(mixed(places + first) ^ second)


def random_bits(key: Array, shape: tuple[int, ...]) -> Array:
    """23 bits each, as many as a float32 holds."""
    return _hashes(key, shape) >> 9


def as_uniform(bits: Array) -> Array:
    """Strictly between 0 and 1."""
    return (bits.astype(float) + 0.5) / 2**23


def as_normal(bits: Array) -> Array:
    return 2**0.5 * jax.lax.erf_inv(2 * as_uniform(bits) - 1)


def uniforms(key: Array, shape: tuple[int, ...]) -> Array:
    return as_uniform(random_bits(key, shape))


def log_gammas(key: Array, concentration: Array) -> Array:
    """Logs of Gamma(concentration, 1) draws."""
    return _log_gammas(_hashes(key, concentration.shape), concentration.astype(float))


@custom_vmap
def _log_gammas(seeds: Array, concentration: Array) -> Array:
    """Marsaglia and Tsang's (2000) method, for concentration + 1 and then scaled, which serves small ones."""

    mode = concentration + 2 / 3

    def attempt(number: Array, found: Array) -> Array:
        def bits(use: int) -> Array:
            return mixed(seeds + (2 * number + use).astype(jnp.uint32) * np.uint32(0x9E3779B9)) >> 9

        normal, uniform = as_normal(bits(1)), as_uniform(bits(2))
        step = jnp.maximum(normal * jax.lax.rsqrt(9 * mode), -0.999)
        log_cube = 3 * jnp.log(1 + step)
        accept = jnp.log(uniform) < normal**2 / 2 + mode * (log_cube - step * (3 + step * (3 + step)))
        return jnp.where(accept, log_scale + log_cube, found)

    log_scale = jnp.log(mode) + jnp.log(as_uniform(seeds >> 9)) / concentration
    return jax.lax.fori_loop(0, GAMMA_TRIES, attempt, log_scale)


@_log_gammas.def_vmap
def _as_one_vector(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    """On a CPU this is several times faster than a batch of short rows."""
    whole = jnp.broadcast_arrays(*arrays)
    return _log_gammas(*(each.ravel() for each in whole)).reshape(whole[0].shape), True


def _hashes(key: Array, shape: tuple[int, ...]) -> Array:
    return hashed(jax.random.key_data(key), jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))
