"""Weights that are multiplied from trial to trial, where evidence does not fade. That saves their `exp`.

A float32 soon loses a small weight, which a surprise could make matter again. So the log weights are kept as
well, and the plain ones are renewed from them. No likelihood ratio exceeds 1, and so nothing that was lost
can count for much until the total itself is tiny.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.weights import LogWeights
from rsa_jax.model.logspace import from_best

#: A weight is lost below 1e-38, which is still only 1e-18 of this total.
LEAST_TOTAL = 1e-20
#: One agent's renewal holds up its whole batch. Renewing all of them every so many trials makes that rare.
PERIOD = 12


class PlainWeights(NamedTuple):
    weights: Float[Array, " lexicon"]
    total: Array
    #: The observations so far.
    age: Array


def from_logs(log_weights: LogWeights, age: Array) -> PlainWeights:
    weights = jnp.exp(log_weights)
    return PlainWeights(weights, weights.sum(), age)


def multiplied(
    plain: PlainWeights, ratios: Float[Array, " lexicon"], log_weights: LogWeights
) -> tuple[PlainWeights, LogWeights]:
    """After one observation, which the `log_weights` include. These come back shifted to match."""
    weights, age = plain.weights * ratios, plain.age + 1
    plain = PlainWeights(weights, weights.sum(), age)

    def renew(state: tuple[Array, PlainWeights, LogWeights]) -> tuple[Array, PlainWeights, LogWeights]:
        shifted = from_best(state[2], axis=0)
        return jnp.array(False), from_logs(shifted, age), shifted

    is_due = (age % PERIOD == 0) | (plain.total < LEAST_TOTAL)
    # In a batch, a `cond` would always do the work. This loop runs once if anyone needs it, and else never.
    return jax.lax.while_loop(lambda state: state[0], renew, (is_due, plain, log_weights))[1:]
