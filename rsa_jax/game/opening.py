"""A table of the commonest ways in which two agents who know nothing yet begin their game.

Sampling noise bends a curve most where many runs stand at one near-tie, and all runs begin alike. So the
chances in those few states are worked out once, far more exactly than each run could afford.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rsa_jax.game.schedule import Trial
from rsa_jax.game.trial import KnownChances, Outcome
from rsa_jax.inference.engine import KnownMoments

#: The node of every pair whose history the table lacks, and that of a pair about to begin.
UNLISTED, ROOT = 0, 1


class Opening(NamedTuple):
    """A node is a pair's state before one trial, or after the last."""

    speaking: Float[ArrayLike, "node context target utterance"]
    listening: Float[ArrayLike, "node context utterance response"]
    children: Int[ArrayLike, "node context target utterance response"]
    #: What each of the two concludes about the other at a last node, where a bank passes that on.
    means: Float[ArrayLike, "node 2 word object"] | None = None
    products: Float[ArrayLike, "node 2 word object word object"] | None = None

    def moments(self, node: Array) -> KnownMoments:
        return KnownMoments(
            jnp.full(2, node != UNLISTED), jnp.asarray(self.means)[node], jnp.asarray(self.products)[node]
        )

    def chances(self, node: Array, trial: Trial) -> KnownChances:
        speaking = jnp.asarray(self.speaking)[node, trial.context, trial.target]
        return KnownChances(node != UNLISTED, speaking, jnp.asarray(self.listening)[node, trial.context])

    def child(self, node: Array, trial: Trial, outcome: Outcome) -> Array:
        return jnp.asarray(self.children)[
            node, trial.context, trial.target, outcome.utterance, outcome.response
        ]
