"""Beliefs as an agent's own samples of every latent variable of a continuous prior.

The engines built on this differ only in how they keep the samples true to the posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.inference.belief import Horizon, LogWeights, Meeting, average
from rsa_jax.inference.sites import Sites
from rsa_jax.model.logspace import dot, floored, safe_log
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Observation, Tables
from rsa_jax.model.theory import Theory

Latents = Float[Array, "latent sample"]
Weights = Float[Array, "episode trial"]


class Kit(NamedTuple):
    params: Params


class Memory(NamedTuple):
    #: The population's, each community's and each partner's unconstrained sites, in that order.
    #: The slots of partners not yet met hold standard normal noise.
    latents: Latents
    communities: Int[Array, "slot sample"]
    log_weights: LogWeights
    observations: Observation
    #: How much each observation still counts; 0 for those yet to come.
    weights: Weights
    slots: Int[Array, " episode"]
    key: Array
    ess: Array
    #: The engine's own state.
    tuning: Any


class Belief(NamedTuple):
    memory: Memory
    meeting: Meeting
    trial: Array
    lexicons: Float[Array, "word object sample"]
    community: Int[Array, " sample"]
    #: Kept where there is only one context.
    tables: Tables | None


@dataclass(frozen=True)
class Sampled:
    theory: Theory
    sites: Sites
    horizon: Horizon
    size: int

    def initial_tuning(self, latents: Latents) -> Any:
        return None

    def prepare(self, params: Params, key: Array) -> Kit:
        return Kit(params)

    def start(self, params: Params, key: Array) -> Memory:
        episodes, communities = self.horizon.episodes, self.horizon.imagined_communities

        def draw(key: Array) -> Array:
            keys = jax.random.split(key, 2 + communities)
            population = self.sites.draw(params, keys[0])[0]
            groups = jax.vmap(lambda key: self.sites.draw(params, key, population)[1])(keys[2:])
            unmet = jax.random.normal(keys[1], (episodes * self.sites.sizes[2],))
            return jnp.concatenate([population, groups.ravel(), unmet])

        key, own = jax.random.split(key)
        latents = jax.vmap(draw, out_axes=-1)(jax.random.split(own, self.size))
        blank = jnp.zeros((episodes, self.horizon.trials), jnp.int32)
        return Memory(
            latents=latents,
            communities=jnp.zeros((episodes, self.size), jnp.int32),
            log_weights=jnp.zeros(self.size),
            observations=Observation(blank.astype(bool), blank, blank, blank, blank, blank.astype(float)),
            weights=blank.astype(float),
            slots=jnp.full(episodes, -1, jnp.int32),
            key=key,
            ess=jnp.array(jnp.inf),
            tuning=self.initial_tuning(latents),
        )

    def meet(self, kit: Kit, memory: Memory, meeting: Meeting) -> Belief:
        key, community_key, partner_key = jax.random.split(memory.key, 3)
        population, groups, partners = self.levels(memory.latents)
        community = jnp.full(self.size, meeting.community)
        if self.horizon.hidden:
            chances = safe_log(self.horizon.community_prior(meeting.community))
            community = jax.random.categorical(community_key, chances, shape=(self.size,))
        draw = jax.vmap(lambda key, *upper: self.sites.draw(kit.params, key, *upper)[2], (0, -1, -1), -1)
        partner = draw(jax.random.split(partner_key, self.size), population, _own(groups, community))
        known = memory.slots[meeting.slot] == meeting.slot
        community = jnp.where(known, memory.communities[meeting.slot], community).astype(jnp.int32)
        partner = jnp.where(known, partners[meeting.slot], partner)
        partners = partners.at[meeting.slot].set(partner, mode="drop")
        memory = memory._replace(
            latents=jnp.concatenate([population, *groups, *partners]),
            communities=memory.communities.at[meeting.slot].set(community, mode="drop"),
            slots=memory.slots.at[meeting.episode].set(meeting.slot, mode="drop"),
            key=key,
        )
        lexicons = self._evaluate(kit.params, population, _own(groups, community), partner)[0]
        return Belief(memory, meeting, jnp.int32(0), lexicons, community, self._tables(kit, lexicons))

    def observe(self, kit: Kit, belief: Belief, seen: Observation) -> Belief:
        memory, place = belief.memory, (belief.meeting.episode, belief.trial)
        weights = memory.weights.at[place].set(seen.weight)
        memory = memory._replace(
            observations=jax.tree.map(lambda old, new: old.at[place].set(new), memory.observations, seen),
            weights=weights * kit.params["discount"] if self.theory.fades else weights,
        )
        return belief._replace(memory=memory, trial=belief.trial + 1)

    def infer(self, kit: Kit, belief: Belief) -> Belief:
        return belief

    def part(self, kit: Kit, belief: Belief) -> Memory:
        return belief.memory

    def tables(self, kit: Kit, belief: Belief, context: Array) -> Tables:
        return belief.tables or self.theory.tables(belief.lexicons, context, kit.params)

    def expect(self, kit: Kit, belief: Belief, context: Array, quantity: Callable[[Tables], Array]) -> Array:
        return average(quantity(self.tables(kit, belief, context)), belief.memory.log_weights)

    def mean_lexicon(self, kit: Kit, belief: Belief) -> Lexicon:
        return average(belief.lexicons, belief.memory.log_weights)

    def membership(self, kit: Kit, belief: Belief) -> Float[Array, " community"]:
        belongs = jnp.arange(self.horizon.imagined_communities)[:, None] == belief.community
        return average(belongs.astype(float), belief.memory.log_weights)

    def levels(self, latents: Latents) -> tuple[Array, Array, Array]:
        """The population's latents, the communities' and the partners', the last two stacked."""
        sizes, communities, samples = self.sites.sizes, self.horizon.imagined_communities, latents.shape[-1]
        population, groups, partners = jnp.split(latents, [sizes[0], sizes[0] + communities * sizes[1]])
        partners = partners.reshape(self.horizon.episodes, sizes[2], samples)
        return population, groups.reshape(communities, sizes[1], samples), partners

    def with_samples(self, kit: Kit, belief: Belief, memory: Memory) -> Belief:
        """The belief about the same partner, once the samples have changed."""
        population, groups, partners = self.levels(memory.latents)
        community = memory.communities[belief.meeting.slot]
        lexicons = self._evaluate(
            kit.params, population, _own(groups, community), partners[belief.meeting.slot]
        )[0]
        return belief._replace(
            memory=memory, lexicons=lexicons, community=community, tables=self._tables(kit, lexicons)
        )

    def log_densities(
        self, params: Params, memory: Memory, latents: Latents, weights: Float[Array, "*kind episode trial"]
    ) -> tuple[Float[Array, " sample"], Float[Array, "*kind sample"]]:
        """Each sample's log prior, and its log likelihood under each weighting of the observations."""
        population, groups, partners = self.levels(latents)
        communities = memory.communities[:, : latents.shape[-1]]  # A lone point has the first sample's.
        upper = jax.vmap(lambda group: self._evaluate(params, population, group, partners[0])[1])(groups)
        own = jax.vmap(lambda community: _own(groups, community))(communities)
        lexicons, lower = jax.vmap(lambda *levels: self._evaluate(params, population, *levels))(own, partners)

        def episode(inputs: tuple[Array, Observation]) -> Float[Array, "trial sample"]:
            partner = lexicons[inputs[0]]
            shared = self._tables(Kit(params), partner)

            def score(seen: Observation) -> Array:
                tables = shared or self.theory.tables(partner, seen.context, params)
                return floored(self.theory.likelihood(tables, seen, params))

            return jax.vmap(score)(inputs[1]) if shared else jax.lax.map(jax.checkpoint(score), inputs[1])

        scores = jax.lax.map(episode, (memory.slots, memory.observations))
        log_likelihood = dot(weights.reshape(*weights.shape[:-2], -1), scores.reshape(-1, latents.shape[-1]))
        met = (memory.slots == jnp.arange(len(partners)))[:, None]
        own_prior = jnp.where(met, lower[:, 2], -jnp.square(partners).sum(axis=1) / 2)
        return upper[0, 0] + upper[:, 1].sum(axis=0) + own_prior.sum(axis=0), log_likelihood

    def log_posterior(self, params: Params, memory: Memory, latents: Float[Array, " latent"]) -> Array:
        return sum(self.log_densities(params, memory, latents[:, None], memory.weights))[0]  # type: ignore[index]

    def _evaluate(self, params: Params, *levels: Array) -> tuple[Array, Array]:
        return jax.vmap(lambda *latents: self.sites.evaluate(params, *latents), -1, -1)(*levels)

    def _tables(self, kit: Kit, lexicons: Array) -> Tables | None:
        return self.theory.tables(lexicons, 0, kit.params) if len(self.theory.world.contexts) == 1 else None


def _own(groups: Float[Array, "community latent sample"], community: Int[Array, " sample"]) -> Latents:
    return jnp.where(jnp.arange(len(groups))[:, None, None] == community, groups, 0.0).sum(axis=0)
