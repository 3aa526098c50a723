"""Weights that are multiplied from trial to trial, where evidence does not fade. That saves their `exp`.

A float32 soon loses a small weight, which a surprise could make matter again. So every so often the
weights are renewed from their logs. No likelihood ratio exceeds 1, and so nothing that was lost
can count for much until the total itself is tiny.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rsa_jax.inference.weights import LogWeights
from rsa_jax.model.logspace import from_best, safe_log

#: A weight is lost below 1e-38, which is still only 1e-18 of this total.
LEAST_TOTAL = 1e-20
#: One agent's renewal holds up its whole batch. Renewing all of them every so many trials makes that rare.
PERIOD = 20
Table = Float[Array, "observation lexicon"]


class PlainWeights(NamedTuple):
    weights: Float[Array, " lexicon"]
    total: Array
    #: The log weights at the last renewal, and the codes of the observations since then, with −1 for none.
    renewed: LogWeights
    since: Int[Array, " period"]
    trials: Array

    @classmethod
    def of(cls, log_weights: LogWeights, trials: ArrayLike = 0) -> PlainWeights:
        """The largest log weight must be near 0."""
        weights = jnp.exp(log_weights)
        return cls(weights, weights.sum(), log_weights, jnp.full(PERIOD, -1, jnp.int32), jnp.int32(trials))

    @property
    def log_weights(self) -> LogWeights:
        return safe_log(self.weights / self.total)

    def after(self, code: Array, ratios: Table, likelihood: Table) -> PlainWeights:
        """Given the observation with this code. `ratios`, at most 1, is the exp of the log `likelihood`."""
        weights, trials = self.weights * jnp.where(code < 0, 1.0, ratios[code.clip(0)]), self.trials + 1
        since = jnp.where(jnp.arange(PERIOD) == self.trials % PERIOD, code, self.since).astype(jnp.int32)
        plain = PlainWeights(weights, weights.sum(), self.renewed, since, trials)

        def renew(state: tuple[Array, PlainWeights]) -> tuple[Array, PlainWeights]:
            _, old = state
            evidence = sum(
                jnp.where(each < 0, 0.0, likelihood[each.clip(0)]) for each in jnp.unstack(old.since)
            )
            return jnp.array(False), PlainWeights.of(from_best(old.renewed + evidence, axis=0), trials)

        # An early renewal leaves the count of trials running, so that all agents stay in step.
        is_due = (trials % PERIOD == 0) | (plain.total < LEAST_TOTAL)
        # In a batch, a `cond` would always do the work. This loop runs once if anyone needs it, else never.
        return jax.lax.while_loop(lambda state: state[0], renew, (is_due, plain))[1]
