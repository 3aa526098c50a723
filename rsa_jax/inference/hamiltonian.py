"""One Hamiltonian move of many samples at once, with a Metropolis test.

The samples' own mean and sds give a Gaussian whose motion is an exact rotation, so only the rest of the
density is integrated. A quarter turn then renews, without error, every direction that no evidence bears on.

BlackJAX's HMC has no such splitting, and under `vmap` it puts the samples first. On the two large presets
its move took four times as long as this one (BlackJAX 1.7, on a CPU).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.sampled import Latents
from rsa_jax.model.logspace import squared_norms

FEWEST_STEPS, MOST_STEPS = 2, 32


class DiagonalGaussian(NamedTuple):
    mean: Float[Array, "latent 1"]
    sd: Float[Array, "latent 1"]


def propose(
    log_density: Callable[[Latents], Float[Array, " sample"]],
    around: DiagonalGaussian,
    latents: Latents,
    momentum: Latents,
    step_size: Array,
    stretch: Float[Array, " sample"],
) -> tuple[Latents, Float[Array, " sample"]]:
    """Where each sample ends, and the kinetic energy that it gave up. `stretch` varies the step."""
    steps = jnp.clip(jnp.round(jnp.pi / 2 / step_size), FEWEST_STEPS, MOST_STEPS).astype(int)
    stride = stretch * jnp.minimum(step_size, jnp.pi / 2 / FEWEST_STEPS)
    slope = jax.grad(lambda latents: log_density(latents).sum())

    def turn(position: Array, momentum: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
        return cos * position + sin * momentum, cos * momentum - sin * position

    # One table, or XLA would take the cosine anew for every latent.
    angles = stride * jnp.array([[1.0], [0.5]])
    turns = jax.lax.optimization_barrier(jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1))

    def step(number: Array, path: tuple[Array, Array]) -> tuple[Array, Array]:
        position, momentum = path
        force = around.sd * slope(around.mean + around.sd * position) + position
        return turn(position, momentum + stride * force, *turns[(number == steps - 1).astype(int)])

    start = turn((latents - around.mean) / around.sd, momentum, *turns[1])
    position, final = jax.lax.fori_loop(0, steps, step, start)
    return around.mean + around.sd * position, (squared_norms(momentum) - squared_norms(final)) / 2
