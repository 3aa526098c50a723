"""A bank whose weights carry on from partner to partner, for partners who are nearly alike.

Their shared part is then far from Gaussian after one episode, so no Gaussian message will do.
Each lexicon keeps that part for the whole run, and draws each new partner's own part afresh:
plain importance sampling, for one community in which no pair meets twice.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from rsa_jax.inference.bank import Bank, log_ratio_coefficients
from rsa_jax.inference.belief import Meeting, average
from rsa_jax.inference.tabulated import Belief, Kit, Memory
from rsa_jax.model.logspace import dot, from_best
from rsa_jax.model.meanings import Params


@dataclass(frozen=True)
class Lineage(Bank):
    @property
    def pools(self) -> bool:
        return False

    def prepare(self, params: Params, key: Array) -> Kit:
        """`key` is two keys: one that lasts for the run, and one for this episode."""
        shared, own = self.draw_scores(key[0]), self.shares(params)[2]
        scores = jnp.sqrt(1 - own**2) * shared + own * jax.random.normal(key[1], shared.shape)
        kit = self.tabulate_scores(params, scores)
        return kit._replace(prior=(kit.prior, shared))

    def start(self, params: Params, key: Array) -> Memory:
        return Memory(None, None, jnp.array(jnp.inf), digest=jnp.zeros(self.size))

    def meet(self, kit: Kit, memory: Memory, meeting: Meeting) -> Belief:
        # An outsider shares only the population's part, which blurs the belief enough for a Gaussian.
        (features, (population, _, partner)), shared = kit.prior
        gain, eye = population / jnp.sqrt(1 - partner), jnp.eye(self.dimensions)
        mean = average(shared, memory.digest)
        covariance = average(shared[:, None] * shared, memory.digest) - jnp.outer(mean, mean)
        coefficients = log_ratio_coefficients(gain * mean, eye + gain**2 * (covariance - eye))
        outsider = from_best(dot(coefficients, features), axis=0)
        # Where communities do not differ, an outsider is like anyone else.
        differs = (meeting.community != 0) & (kit.params["community_sd"] > 0)
        return Belief(jnp.where(differs, outsider, memory.digest), None, None, memory)

    def part(self, kit: Kit, belief: Belief) -> Memory:
        return super().part(kit, belief)._replace(digest=belief.log_weights)
