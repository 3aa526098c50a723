"""The marginal recursion of Bergen, Levy & Goodman (2016), as decision rules.

The belief is averaged out once, at the first speaker. Deeper levels reason about that average.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.model.logspace import floored, safe_log
from rsa_jax.model.meanings import Params
from rsa_jax.model.recursion import Table, guess, listen, speak
from rsa_jax.model.rules import Tables, View


@dataclass(frozen=True)
class MarginalSpeaker:
    depth: int

    def __call__(self, view: View, target: Array, params: Params) -> Float[Array, " utterance"]:
        return _levels(view, self.depth, params)[0][:, target]


@dataclass(frozen=True)
class MarginalListener:
    depth: int

    def __call__(self, view: View, utterance: Array, params: Params) -> Float[Array, " object"]:
        return _levels(view, self.depth, params)[1][utterance]


def _levels(view: View, depth: int, params: Params) -> tuple[Table, Table]:
    """log Sn and log Ln. Only the speakers whom a listener imagines guess with chance `epsilon`."""

    def hearing(speaker: Table) -> Table:
        return listen(guess(speaker, 1 / len(speaker), params["epsilon"]), view.object_prior[None])

    speaker, cost = _log_mean_s1(view), params["cost_weight"] * view.world.costs
    for _ in range(depth - 1):
        speaker = speak(hearing(speaker), cost[:, None], view.alpha)
    return speaker, hearing(speaker)


def _log_mean_s1(view: View) -> Table:
    """log E[S1]. Each cell is scaled by its largest value, or a dear utterance's would underflow."""

    def log_s1(tables: Tables) -> Table:
        assert tables.log_s1 is not None
        return tables.log_s1

    def largest(tables: Tables) -> Table:
        values = jax.lax.stop_gradient(log_s1(tables))
        return jnp.broadcast_to(values.max(axis=-1, keepdims=True), values.shape)

    shares = view.expect(lambda tables: jnp.exp(log_s1(tables) - largest(tables)))
    return floored(jax.lax.stop_gradient(view.expect(largest)) + safe_log(shares))
