"""Beliefs as an agent's own samples of every latent variable of a prior.

The engines built on this differ only in how they keep the samples true to the posterior.
"""

from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PyTree

from rsa_jax.inference.distributions import piles_up
from rsa_jax.inference.engine import Cost, Meeting, ParamsOnly
from rsa_jax.inference.noise import level_shares, lexicons_of, mirrored_scores
from rsa_jax.inference.per_agent_lexicons import PerAgentLexicons, Sample
from rsa_jax.inference.weights import LogWeights, average
from rsa_jax.model.logspace import dot, safe_log, squared_norms
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import COMMUNITY, PARTNER, POPULATION, NormalLevels
from rsa_jax.model.rules import Observation

Latents = Float[Array, "latent sample"]
EvidenceWeights = Float[Array, "episode trial"]


class SampleMemory(NamedTuple):
    #: The population's, each community's and each partner's unconstrained sites, in that order.
    #: The slots of partners not yet met hold standard normal noise.
    latents: Latents
    communities: Int[Array, "slot sample"]
    log_weights: LogWeights
    observations: Observation
    #: How much each observation still counts; 0 for those yet to come.
    weights: EvidenceWeights
    slots: Int[Array, " episode"]
    key: Array
    ess: Array
    #: The engine's own state.
    tuning: PyTree


class SampleBelief(NamedTuple):
    memory: SampleMemory
    meeting: Meeting
    trial: Array
    sample: Sample
    community: Int[Array, " sample"]

    @property
    def log_weights(self) -> LogWeights:
        return self.memory.log_weights


@dataclass(frozen=True)
class Sampled(PerAgentLexicons[SampleMemory, SampleBelief]):
    def serves(self, partner_share: float) -> bool:
        return not self.sites.discrete and not self.memory_shape.hidden

    def is_recommended(self, partner_share: float) -> bool:
        return self.is_checked

    @property
    def size(self) -> int:
        """How many samples an agent has."""
        return self.effort

    def cost_with(self, work: float) -> Cost:
        latents = (self.memory_shape.partners + 3) * max(self.sites.sizes)
        return Cost(self.size, work, floats=8 * self.theory.world.cells, kept_floats=latents)

    @property
    def standard(self) -> bool:
        """Whether the prior declares that all its sites are standard normal."""
        return isinstance(self.sites.prior, NormalLevels)

    @property
    def options(self) -> np.ndarray:
        """How many values each row of the latents can take; 0 where it is continuous."""
        copies = 1, self.memory_shape.imagined_communities, self.memory_shape.partners
        return np.concatenate([np.tile(self.sites.options_at(level), copies[level]) for level in range(3)])

    def initial_tuning(self, latents: Latents) -> PyTree:
        return None

    def start(self, params: Params, key: Array) -> SampleMemory:
        episodes, partners = self.memory_shape.episodes, self.memory_shape.partners
        communities = self.memory_shape.imagined_communities

        def draw(key: Array) -> Array:
            keys = jax.random.split(key, 2 + communities)
            population = self.sites.draw(params, keys[0])[0]
            groups = jax.vmap(lambda key: self.sites.draw(params, key, population)[1])(keys[2:])
            unmet = jax.random.normal(keys[1], (partners * self.sites.sizes[PARTNER],))
            return jnp.concatenate([population, groups.ravel(), unmet])

        key, own = jax.random.split(key)
        if self.standard:
            count = int(np.dot(self.sites.sizes, [1, communities, partners]))
            latents = mirrored_scores(own, count, self.size)
        else:
            latents = _unless_piled_up(
                jax.vmap(draw, out_axes=-1)(jax.random.split(own, self.size)), self.options
            )
        blank = jnp.zeros((episodes, self.memory_shape.trials * (1 + self.memory_shape.repairs)), jnp.int32)
        return SampleMemory(
            latents=latents,
            communities=jnp.zeros((partners, self.size), jnp.int32),
            log_weights=jnp.zeros(self.size),
            observations=Observation(blank.astype(bool), blank, blank, blank, blank, blank.astype(float)),
            weights=blank.astype(float),
            slots=jnp.full(episodes, -1, jnp.int32),
            key=key,
            ess=jnp.array(jnp.inf),
            tuning=self.initial_tuning(latents),
        )

    def meet(self, precomputed: ParamsOnly, memory: SampleMemory, meeting: Meeting) -> SampleBelief:
        key, community_key, partner_key = jax.random.split(memory.key, 3)
        population, groups, partners = self.levels(memory.latents)
        community = jnp.full(self.size, meeting.community)
        if self.memory_shape.hidden:
            chances = safe_log(self.memory_shape.community_prior(meeting.community))
            community = jax.random.categorical(community_key, chances, shape=(self.size,))
        if self.standard:
            partner = mirrored_scores(partner_key, self.sites.sizes[PARTNER], self.size)
        else:
            draw = jax.vmap(
                lambda key, *upper: self.sites.draw(precomputed.params, key, *upper)[2], (0, -1, -1), -1
            )
            partner = draw(jax.random.split(partner_key, self.size), population, self._own(groups, community))
            partner = _unless_piled_up(partner, self.sites.options_at(PARTNER))
        known = (memory.slots == meeting.slot).any()
        community = jnp.where(known, memory.communities[meeting.slot], community).astype(jnp.int32)
        partner = jnp.where(known, partners[meeting.slot], partner)
        partners = partners.at[meeting.slot].set(partner, mode="drop")
        memory = memory._replace(
            latents=jnp.concatenate([population, *groups, *partners]),
            communities=memory.communities.at[meeting.slot].set(community, mode="drop"),
            slots=memory.slots.at[meeting.episode].set(meeting.slot, mode="drop"),
            key=key,
        )
        lexicons = self._lexicons(precomputed.params, population, self._own(groups, community), partner)
        return SampleBelief(
            memory, meeting, jnp.int32(0), self.tabulate(precomputed.params, lexicons), community
        )

    def observe(self, precomputed: ParamsOnly, belief: SampleBelief, seen: Observation) -> SampleBelief:
        memory, place = belief.memory, (belief.meeting.episode, belief.trial)
        weights = memory.weights.at[place].set(seen.weight)
        memory = memory._replace(
            observations=jax.tree.map(lambda old, new: old.at[place].set(new), memory.observations, seen),
            weights=weights * precomputed.params["discount"] if self.theory.fades else weights,
        )
        return belief._replace(memory=memory, trial=belief.trial + 1)

    def end_episode(self, precomputed: ParamsOnly, belief: SampleBelief) -> SampleMemory:
        return belief.memory

    def membership(self, precomputed: ParamsOnly, belief: SampleBelief) -> Float[Array, " community"]:
        belongs = jnp.arange(self.memory_shape.imagined_communities)[:, None] == belief.community
        return average(belongs.astype(float), belief.memory.log_weights)

    def levels(self, latents: Latents) -> tuple[Array, Array, Array]:
        """The population's latents, the communities' and the partners', the last two stacked."""
        sizes, samples = self.sites.sizes, latents.shape[-1]
        communities = self.memory_shape.imagined_communities
        population, groups, partners = jnp.split(
            latents, [sizes[POPULATION], sizes[POPULATION] + communities * sizes[COMMUNITY]]
        )
        partners = partners.reshape(self.memory_shape.partners, sizes[PARTNER], samples)
        return population, groups.reshape(communities, sizes[COMMUNITY], samples), partners

    def levels_of_partner(self, latents: Latents, communities: Array, slot: ArrayLike) -> tuple[Array, ...]:
        """The latents that one partner's lexicon is made from."""
        population, groups, partners = self.levels(latents)
        return population, self._own(groups, communities[slot]), partners[slot]

    def with_samples(
        self, precomputed: ParamsOnly, belief: SampleBelief, memory: SampleMemory
    ) -> SampleBelief:
        """The belief about the same partner, once the samples have changed."""
        slot = belief.meeting.slot
        lexicons = self._lexicons(
            precomputed.params, *self.levels_of_partner(memory.latents, memory.communities, slot)
        )
        return belief._replace(
            memory=memory,
            sample=self.tabulate(precomputed.params, lexicons),
            community=memory.communities[slot],
        )

    def log_prior(self, params: Params, memory: SampleMemory, latents: Latents) -> Float[Array, " sample"]:
        if self.standard:
            return -squared_norms(latents) / 2
        upper, own = self.log_priors(params, memory, latents)
        return upper + own.sum(axis=0)

    def log_priors(
        self, params: Params, memory: SampleMemory, latents: Latents
    ) -> tuple[Float[Array, " sample"], Float[Array, "slot sample"]]:
        """Of the upper levels, and of each partner given those."""
        population, groups, partners = self.levels(latents)
        upper = jax.vmap(lambda group: self._evaluate(params, population, group, partners[0])[1])(groups)
        own = jax.vmap(lambda community: self._own(groups, community))(memory.communities)
        lower = jax.vmap(lambda *levels: self._evaluate(params, population, *levels)[1])(own, partners)
        met = (memory.slots == jnp.arange(len(partners))[:, None]).any(axis=1, keepdims=True)
        own_prior = jnp.where(met, lower[:, 2], -jnp.square(partners).sum(axis=1) / 2)
        return upper[0, 0] + upper[:, 1].sum(axis=0), own_prior

    def log_likelihood(
        self,
        params: Params,
        memory: SampleMemory,
        latents: Latents,
        weights: Float[Array, "*kind episode trial"],
    ) -> Float[Array, "*kind sample"]:
        """Each sample's log likelihood under each weighting of the observations."""
        single = self.theory.count_tables == 1

        def episode(inputs: tuple[ArrayLike, Observation]) -> Float[Array, "trial sample"]:
            slot, observations = inputs
            lexicons = self._lexicons(params, *self.levels_of_partner(latents, memory.communities, slot))
            sample = Sample(lexicons, self.theory.recursion(lexicons, 0, params) if single else None)
            score = partial(self.log_likelihoods, params, sample)
            return (
                jax.vmap(score)(observations) if single else jax.lax.map(jax.checkpoint(score), observations)
            )

        if self.memory_shape.episodes == 1:
            scores = episode((0, jax.tree.map(lambda each: each[0], memory.observations)))
        else:
            to_come = jnp.zeros((memory.weights.shape[1], latents.shape[-1]))
            scores = jax.lax.map(
                lambda inputs: jax.lax.cond(inputs[0] < 0, lambda _: to_come, episode, inputs),
                (memory.slots, memory.observations),
            )
        return dot(weights.reshape(*weights.shape[:-2], -1), scores.reshape(-1, latents.shape[-1]))

    def log_posterior(self, params: Params, memory: SampleMemory, latents: Float[Array, " latent"]) -> Array:
        """Of a lone point, which has the first sample's communities."""
        lone = params, memory._replace(communities=memory.communities[:, :1]), latents[:, None]
        return (self.log_prior(*lone) + self.log_likelihood(*lone, memory.weights))[0]

    def _own(
        self, groups: Float[Array, "community latent sample"], community: Int[Array, " sample"]
    ) -> Latents:
        if self.memory_shape.correlations:
            groups = dot(self.memory_shape.loadings, groups)
        return jax.lax.select_n(
            jnp.broadcast_to(community.clip(0, len(groups) - 1), groups.shape[1:]), *groups
        )

    def _lexicons(self, params: Params, *levels: Array) -> Float[Array, "word object sample"]:
        if not self.standard:
            return self._evaluate(params, *levels)[0]
        shares = level_shares(self.sites, params)
        scores = reduce(
            jnp.add, (share * level for share, level in zip(shares, levels, strict=True) if len(level))
        )
        return lexicons_of(self.sites, params, scores)

    def _evaluate(self, params: Params, *levels: Array) -> tuple[Array, Array]:
        return jax.vmap(lambda *latents: self.sites.evaluate(params, *latents), -1, -1)(*levels)


def _unless_piled_up(latents: Latents, options: np.ndarray) -> Latents:
    """NaN, which is reported, in place of draws that their density does not describe."""
    return jnp.where(piles_up(latents[options == 0]), jnp.nan, latents)
