"""A bank of each agent's own, drawn for each partner from its belief about a stranger.

Partners who are alike leave that belief far from Gaussian, so no Gaussian message will do. It is kept as
a sample of lineages, each the sum of the past partners' standard scores in every community. Given one,
the upper levels integrate out and the next partner is Gaussian. No pair may meet twice.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.engine import Cost, Meeting, ParamsOnly
from rsa_jax.inference.noise import (
    FEW_DIMENSIONS,
    MOST_DIMENSIONS,
    StandardScores,
    level_shares,
    lexicons_of,
    sobol_scores,
)
from rsa_jax.inference.per_agent_lexicons import PerAgentLexicons, Sample
from rsa_jax.inference.random_bits import uniforms
from rsa_jax.inference.resampling import systematic
from rsa_jax.inference.weights import LogWeights, effective_size, typical_size, update
from rsa_jax.model.logspace import dot, from_best
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import Gaussian
from rsa_jax.model.rules import Observation

#: How many of a new partner's lexicons descend from each lineage.
HEIRS = 8
#: Lineages are drawn under this power of their evidence, which keeps some for a surprising partner.
TEMPER = 0.7


class LineageMemory(NamedTuple):
    sums: Float[Array, "community score lineage"]
    met: Float[Array, " community"]
    #: Each lineage's log weight, and what that would be once all evidence had faded.
    log_weights: Float[Array, " lineage"]
    log_prior: Float[Array, " lineage"]
    key: Array
    ess: Array


class LineageBelief(NamedTuple):
    log_weights: LogWeights
    log_prior: LogWeights
    scores: StandardScores
    sample: Sample
    meeting: Meeting
    memory: LineageMemory


@dataclass(frozen=True)
class Lineage(PerAgentLexicons[LineageMemory, LineageBelief]):
    uses_opening = True

    def serves(self, partner_share: float) -> bool:
        shape = self.memory_shape
        small = max(self.sites.sizes) <= MOST_DIMENSIONS
        return isinstance(self.sites.prior, Gaussian) and small and not (shape.revisits or shape.hidden)

    def is_recommended(self, partner_share: float) -> bool:
        return max(self.sites.sizes) <= FEW_DIMENSIONS

    @property
    def default_effort(self) -> int:
        return 2**12

    @property
    def most_effort(self) -> int:
        return 2**20

    @property
    def cost(self) -> Cost:
        sums = len(self.memory_shape.communities) * max(self.sites.sizes) / HEIRS
        return Cost(self.effort, work=8, floats=8 * self.theory.world.cells, kept_floats=sums)

    @property
    def lineages(self) -> int:
        return -(-self.effort // HEIRS)

    def start(self, params: Params, key: Array) -> LineageMemory:
        sums = jnp.zeros((len(self.memory_shape.communities), max(self.sites.sizes), self.lineages))
        even = jnp.zeros(self.lineages)
        return LineageMemory(sums, jnp.zeros(len(sums)), even, even, key, jnp.array(jnp.inf))

    def meet(self, precomputed: ParamsOnly, memory: LineageMemory, meeting: Meeting) -> LineageBelief:
        population, community, partner = jnp.square(level_shares(self.sites, precomputed.params))
        partner, own = jnp.maximum(partner, 1e-12), self._is_own(meeting)
        # The population's mean given every community, and then this community's given both.
        precisions = 1 / (partner + memory.met * community)
        top_variance = population / (1 + population * jnp.sum(memory.met * precisions))
        pull = partner / (partner + jnp.sum(own * memory.met) * community)
        gains = precisions * (pull * top_variance + own * community)
        mean = dot(gains, memory.sums)
        sd = jnp.sqrt(pull**2 * top_variance + pull * community + partner)
        noise, drawn = sobol_scores(memory.key, self.sites, HEIRS * self.lineages)
        scores = _inherit(mean) + sd * noise
        sample = self.tabulate(precomputed.params, lexicons_of(self.sites, precomputed.params, scores))
        log_weights = from_best(_inherit(memory.log_weights) + drawn, axis=0)
        return LineageBelief(log_weights, _inherit(memory.log_prior) + drawn, scores, sample, meeting, memory)

    def observe(self, precomputed: ParamsOnly, belief: LineageBelief, seen: Observation) -> LineageBelief:
        score = self.log_likelihoods(precomputed.params, belief.sample, seen)
        discount = precomputed.params["discount"] if self.theory.fades else None
        return belief._replace(
            log_weights=update(belief.log_weights, seen.weight * score, belief.log_prior, discount)
        )

    def membership(self, precomputed: ParamsOnly, belief: LineageBelief) -> Float[Array, " community"]:
        return self.memory_shape.community_prior(belief.meeting.community)

    def end_episode(self, precomputed: ParamsOnly, belief: LineageBelief) -> LineageMemory:
        memory, own = belief.memory, self._is_own(belief.meeting)
        key, draw = jax.random.split(memory.key)
        log_prior = belief.log_prior
        # Lineages are drawn for the belief as it is, and as it will be once its evidence has faded.
        fades = TEMPER * jnp.ones(1)
        if self.theory.fades:
            fades = TEMPER * precomputed.params["discount"] ** (
                self.memory_shape.trials * jnp.array([0, 0.5, 1, 2])
            )
        chances = jax.nn.softmax(log_prior + fades[:, None] * (belief.log_weights - log_prior)).sum(axis=0)
        kept = systematic(chances, self.lineages, uniforms(draw, ()), self.lineages)
        log_chances = jnp.log(chances[kept])
        return LineageMemory(
            sums=memory.sums[..., kept // HEIRS] + own[:, None, None] * belief.scores[:, kept],
            met=memory.met + own,
            log_weights=from_best(belief.log_weights[kept] - log_chances, axis=0),
            log_prior=log_prior[kept] - log_chances,
            key=key,
            ess=typical_size(memory.ess, effective_size(belief.log_weights), self.memory_shape.episodes),
        )

    def _is_own(self, meeting: Meeting) -> Float[Array, " community"]:
        return (jnp.arange(len(self.memory_shape.communities)) == meeting.community).astype(float)


def _inherit(values: Float[Array, "*value lineage"]) -> Float[Array, "*value lexicon"]:
    """Heirs take neighbouring Sobol points, which spread evenly around their lineage."""
    return jnp.repeat(values, HEIRS, axis=-1)
