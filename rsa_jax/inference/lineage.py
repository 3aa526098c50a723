"""A bank of each agent's own, drawn for each partner from its belief about a stranger.

Partners who are alike leave that belief far from Gaussian, so no Gaussian message will do. It is kept as
a sample of lineages, each the sum of the past partners' standard scores in every community. Given one,
the upper levels integrate out and the next partner is Gaussian.

Where pairs meet again, a lineage also keeps each partner's own scores. On a second meeting, those compete
with new draws given the other partners. This is conditional importance sampling, which keeps the posterior.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.engine import Cost, Meeting, ParamsOnly
from rsa_jax.inference.linear_algebra import inverse
from rsa_jax.inference.noise import (
    FEW_DIMENSIONS,
    MOST_DIMENSIONS,
    StandardScores,
    first_bank_size,
    level_shares,
    lexicons_of,
    sobol_scores,
)
from rsa_jax.inference.observations import ObservationCodes
from rsa_jax.inference.per_agent_lexicons import PerAgentLexicons, Sample
from rsa_jax.inference.random_bits import as_normal, random_bits, uniforms
from rsa_jax.inference.resampling import systematic
from rsa_jax.inference.weights import LogWeights, average, effective_size, typical_size, update
from rsa_jax.model.logspace import dot, from_best
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import Gaussian
from rsa_jax.model.rules import Observation, cumulative, pick

#: How many of a new partner's lexicons descend from each lineage.
HEIRS = 8
#: Lineages are drawn under this power of their evidence, which keeps some for a surprising partner.
TEMPER = 0.7


class PastPartners(NamedTuple):
    scores: Float[Array, "slot score lineage"]
    #: 1 for the partner's community, and all 0 for a partner not yet met.
    belongs: Float[Array, "slot community lineage"]
    counts: Float[Array, "slot observation"]


class LineageMemory(NamedTuple):
    sums: Float[Array, "community score lineage"]
    met: Float[Array, "community lineage"]
    past: PastPartners | None
    #: Each lineage's log weight, and what that would be once all evidence had faded.
    log_weights: Float[Array, " lineage"]
    log_prior: Float[Array, " lineage"]
    key: Array
    ess: Array


class LineageBelief(NamedTuple):
    log_weights: LogWeights
    log_prior: LogWeights
    scores: StandardScores
    belongs: Float[Array, "community lexicon"]
    sample: Sample
    meeting: Meeting
    memory: LineageMemory


@dataclass(frozen=True)
class Lineage(PerAgentLexicons[LineageMemory, LineageBelief]):
    uses_opening = True

    def serves(self, partner_share: float) -> bool:
        small = max(self.sites.sizes) <= MOST_DIMENSIONS
        # Counts would keep an observation that was ignored as impossible.
        countable = not (self.memory_shape.revisits and self.theory.can_rule_out)
        return isinstance(self.sites.prior, Gaussian) and small and countable

    def is_recommended(self, partner_share: float) -> bool:
        return max(self.sites.sizes) <= FEW_DIMENSIONS

    @property
    def default_effort(self) -> int:
        return first_bank_size(self.memory_shape, self.pooling)

    @property
    def most_effort(self) -> int:
        return 2**20

    @property
    def cost(self) -> Cost:
        shape, size = self.memory_shape, max(self.sites.sizes)
        kept = len(shape.communities) * size + shape.revisits * shape.partners * (
            size + len(shape.communities)
        )
        return Cost(self.effort, work=8, floats=8 * self.theory.world.cells, kept_floats=kept / HEIRS)

    @property
    def lineages(self) -> int:
        return -(-self.effort // HEIRS)

    def start(self, params: Params, key: Array) -> LineageMemory:
        shape, size, even = self.memory_shape, max(self.sites.sizes), jnp.zeros(self.lineages)
        met, past = jnp.zeros((len(shape.communities), self.lineages)), None
        if shape.revisits:
            slots = shape.partners + 1
            past = PastPartners(
                scores=jnp.zeros((slots, size, self.lineages)),
                belongs=jnp.zeros((slots, *met.shape)),
                counts=jnp.zeros((slots, len(ObservationCodes(self.theory)))),
            )
        sums = jnp.zeros((len(met), size, self.lineages))
        return LineageMemory(sums, met, past, even, even, key, jnp.array(jnp.inf))

    def meet(self, precomputed: ParamsOnly, memory: LineageMemory, meeting: Meeting) -> LineageBelief:
        params, past = precomputed.params, memory.past
        if past is not None:
            old_scores, old_belongs = past.scores[meeting.slot], past.belongs[meeting.slot]
            memory = memory._replace(
                sums=memory.sums - old_belongs[:, None] * old_scores, met=memory.met - old_belongs
            )
        scores, belongs, drawn = self._draw_heirs(params, memory, meeting)
        if past is not None:
            is_old = old_belongs.any() & (jnp.arange(len(drawn)) % HEIRS == 0)
            scores = jnp.where(is_old, _inherit(old_scores), scores)
            belongs = jnp.where(is_old, _inherit(old_belongs), belongs)
        sample = self.tabulate(params, lexicons_of(self.sites, params, scores))
        log_weights, log_prior = _inherit(memory.log_weights) + drawn, _inherit(memory.log_prior) + drawn
        if past is not None:
            # Each lineage keeps its weight, and shares it among its heirs by this partner's evidence.
            evidence = self._evidence(params, sample, past.counts[meeting.slot]).reshape(-1, HEIRS)
            shares = jax.nn.log_softmax(evidence)
            log_weights, log_prior = log_weights + shares.ravel(), log_prior + _inherit(shares[:, 0])
        log_weights = from_best(log_weights, axis=0)
        return LineageBelief(log_weights, log_prior, scores, belongs, sample, meeting, memory)

    def _draw_heirs(
        self, params: Params, memory: LineageMemory, meeting: Meeting
    ) -> tuple[StandardScores, Float[Array, "community lexicon"], LogWeights]:
        """A partner's scores and community given each lineage, and the weights that the draws need."""
        shape, count = self.memory_shape, HEIRS * self.lineages
        key, community_key = jax.random.split(memory.key)
        if shape.revisits:  # An old heir is on a par with new ones only if those are independent.
            noise, drawn = as_normal(random_bits(key, (max(self.sites.sizes), count))), jnp.zeros(count)
        else:
            noise, drawn = sobol_scores(key, self.sites, count)
        communities, chances = len(shape.communities), shape.community_prior(meeting.community)
        if not shape.hidden:
            mean, sd = self._stranger(params, memory, chances[:communities])
            belongs = jnp.broadcast_to(chances[:communities, None], (communities, count))
            return _inherit(mean) + _inherit(sd) * noise, belongs, drawn
        chosen = jax.vmap(pick, (None, 0))(cumulative(chances), uniforms(community_key, (count,)))
        belongs = (jnp.arange(communities)[:, None] == chosen).astype(float)
        means, sds = jax.vmap(partial(self._stranger, params, memory))(jnp.eye(communities))
        in_each = _inherit(means) + _inherit(sds)[:, None] * noise
        return (belongs[:, None] * in_each).sum(axis=0), belongs, drawn

    def _stranger(
        self, params: Params, memory: LineageMemory, own: Float[Array, " community"]
    ) -> tuple[Float[Array, "score lineage"], Float[Array, " lineage"]]:
        """The mean and sd of a new partner's scores, if it is of the community that `own` marks."""
        population, community, partner = jnp.square(level_shares(self.sites, params))
        if self.memory_shape.correlations:
            return _overlapping_stranger(
                np.array(self.memory_shape.correlations), population, community, partner, memory, own
            )
        partner = jnp.maximum(partner, 1e-12)
        # The population's mean given every community, and then this community's given both.
        precisions = 1 / (partner + memory.met * community)
        top_variance = population / (1 + population * jnp.sum(memory.met * precisions, axis=0))
        pull = partner / (partner + dot(own, memory.met) * community)
        # Rounding leaves a residue in the sum of a community whose only partner was taken out.
        gains = (memory.met > 0) * precisions * (pull * top_variance + own[:, None] * community)
        mean = (gains[:, None] * memory.sums).sum(axis=0)
        return mean, jnp.sqrt(pull**2 * top_variance + pull * community + partner)

    def _evidence(self, params: Params, sample: Sample, counts: Float[Array, " observation"]) -> LogWeights:
        tables = jax.vmap(partial(self.tables, params, sample))(jnp.arange(self.theory.count_tables))
        return dot(counts, ObservationCodes(self.theory).log_likelihoods(tables, params))

    def observe(self, precomputed: ParamsOnly, belief: LineageBelief, seen: Observation) -> LineageBelief:
        score = self.log_likelihoods(precomputed.params, belief.sample, seen)
        discount = precomputed.params["discount"] if self.theory.fades else None
        memory = belief.memory
        if memory.past is not None:
            counts = memory.past.counts.at[belief.meeting.slot, ObservationCodes(self.theory).code(seen)]
            faded = counts.add(seen.weight) * (1.0 if discount is None else discount)
            memory = memory._replace(past=memory.past._replace(counts=faded))
        log_weights = update(belief.log_weights, seen.weight * score, belief.log_prior, discount)
        return belief._replace(log_weights=log_weights, memory=memory)

    def membership(self, precomputed: ParamsOnly, belief: LineageBelief) -> Float[Array, " community"]:
        return average(belief.belongs, belief.log_weights)

    def end_episode(self, precomputed: ParamsOnly, belief: LineageBelief) -> LineageMemory:
        memory, slot = belief.memory, belief.meeting.slot
        key, draw = jax.random.split(jax.random.fold_in(memory.key, 2))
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
        parents, past = kept // HEIRS, memory.past
        scores, belongs = belief.scores[:, kept], belief.belongs[:, kept]
        if past is not None:
            past = past._replace(
                scores=past.scores[..., parents].at[slot].set(scores),
                belongs=past.belongs[..., parents].at[slot].set(belongs),
            )
        return LineageMemory(
            sums=memory.sums[..., parents] + belongs[:, None] * scores,
            met=memory.met[:, parents] + belongs,
            past=past,
            log_weights=from_best(belief.log_weights[kept] - log_chances, axis=0),
            log_prior=log_prior[kept] - log_chances,
            key=key,
            ess=typical_size(memory.ess, effective_size(belief.log_weights), self.memory_shape.episodes),
        )


def _overlapping_stranger(
    correlations: np.ndarray,
    population: Array,
    community: Array,
    partner: Array,
    memory: LineageMemory,
    own: Array,
) -> tuple[Float[Array, "score lineage"], Float[Array, " lineage"]]:
    """The regression of a new partner's scores on the mean of those met in each community."""
    between, with_own = population + community * correlations, population + community * dot(correlations, own)

    def regress(met: Array) -> tuple[Array, Array]:
        known, counts = met > 0, jnp.maximum(met, 1)
        # The floor keeps the matrix regular where partners are all but the same.
        covariance = known * known[:, None] * between + jnp.diag(
            jnp.where(known, partner / counts + 1e-5, 1.0)
        )
        slopes = dot(inverse(covariance), known * with_own)
        return slopes / counts, population + community + partner - dot(slopes, with_own)

    gains, variance = jax.vmap(regress, 1, -1)(memory.met)
    return (gains[:, None] * memory.sums).sum(axis=0), jnp.sqrt(jnp.maximum(variance, 0))


def _inherit(values: Float[Array, "*value lineage"]) -> Float[Array, "*value lexicon"]:
    """Heirs take neighbouring Sobol points, which spread evenly around their lineage."""
    return jnp.repeat(values, HEIRS, axis=-1)
