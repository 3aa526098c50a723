"""Sequential Monte Carlo for priors with discrete sites, whose lexicons are too many to enumerate.

Samples are weighted, tempered and drawn again as in `Particles`. A move proposes new values for some of a
sample's entries, copying each from another sample, and a Metropolis test decides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.inference import sense_counts
from rsa_jax.inference.batching import in_chunks
from rsa_jax.inference.engine import Cost, ParamsOnly
from rsa_jax.inference.hamiltonian import DiagonalGaussian
from rsa_jax.inference.particles import SLUGGISH_ESS, Particles, Tempering, Tuning
from rsa_jax.inference.random_bits import uniforms
from rsa_jax.inference.sampled import EvidenceWeights, Latents, SampleBelief, SampleMemory
from rsa_jax.inference.weights import LogWeights
from rsa_jax.model.logspace import IMPOSSIBLE, LOG_ZERO, from_best
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import PARTNER
from rsa_jax.model.rules import Observation

#: The share of proposed values that are drawn evenly from an entry's options, so that none is ever lost.
EXPLORED = 0.08
#: The share of entries that a proposal changes is tuned toward this rate of acceptance.
ACCEPTED = 0.4
#: Moves go on until each entry has been drawn anew this often on average.
RENEWED = 1.0
MOST_MOVES = 48
#: How many rounds of moves look for a lexicon that allows an observation, before it counts as impossible.
SEARCHES = 3

#: Gives each partner's log likelihood under each weighting of the observations.
Scorer = Callable[[Latents, Array, Float[Array, "kind episode trial"]], Float[Array, "kind slot sample"]]


class _Chains(NamedTuple):
    latents: Latents
    #: By partner: the log prior and the earlier log likelihood together, that likelihood alone, and what
    #: the newest observation changes in it. A last row has the upper levels' log prior.
    scores: Float[Array, "3 slot+1 sample"]
    #: For the partners' entries and then the upper levels': the share to propose, and the share renewed.
    shares: Float[Array, " 2"]
    renewed: Float[Array, " 2"]
    key: Array
    moves: Array


@dataclass(frozen=True)
class Metropolis(Particles):
    def serves(self, partner_share: float) -> bool:
        return any(site.options > 1 for site in self.sites.sites)

    @property
    def default_effort(self) -> int:
        return 2048 if self.theory.world.cells <= 64 else 512

    @property
    def most_effort(self) -> int:
        return 2**20 if self.theory.world.cells <= 64 else 2**17

    @property
    def cost(self) -> Cost:
        world = self.theory.world
        recursions = 1 if self._counts_senses or self.theory.count_tables == 1 else self.memory_shape.trials
        return self.cost_with(work=8 * recursions * world.cells)

    @cached_property
    def _counts_senses(self) -> bool:
        return sense_counts.serves(self.theory, self.sites)

    def initial_tuning(self, latents: Latents) -> Tuning:
        return super().initial_tuning(latents)._replace(step_size=jnp.full(2, 0.5))

    def observe(self, precomputed: ParamsOnly, belief: SampleBelief, seen: Observation) -> SampleBelief:
        learned = super().observe(precomputed, belief, seen)
        if not self.theory.can_rule_out:
            return learned
        allows = seen.weight * self.log_likelihoods(precomputed.params, learned.sample, seen) > IMPOSSIBLE
        log_weights = jnp.where(allows, learned.log_weights, LOG_ZERO)
        learned = learned._replace(memory=learned.memory._replace(log_weights=from_best(log_weights, axis=0)))
        # As under enumeration, an observation that no lexicon allows is ignored.
        ignored = belief._replace(trial=learned.trial)
        return jax.tree.map(partial(jnp.where, ~(log_weights.max() < IMPOSSIBLE)), learned, ignored)

    def newest_scores(self, params: Params, belief: SampleBelief, seen: Observation) -> LogWeights:
        return _softened(super().newest_scores(params, belief, seen), params)

    def needs_moving(self, params: Params, tempering: Tempering) -> Array:
        wanting = super().needs_moving(params, tempering)
        if not self.theory.can_rule_out:
            return wanting
        is_live = tempering.memory.log_weights > IMPOSSIBLE
        none_allows = ~(is_live & (tempering.change > _penalty(params) / 2)).any()
        return wanting | (none_allows & (tempering.steps < SEARCHES))

    def move(
        self,
        params: Params,
        start: SampleMemory,
        around: DiagonalGaussian,
        change: Array,
        remaining: Array,
        before: EvidenceWeights,
    ) -> tuple[SampleMemory, LogWeights]:
        """Metropolis moves, in turn of every partner apart and of the levels that they share."""
        count, slots = self.samples_in_use(params), self.memory_shape.partners
        in_use = jnp.arange(self.size) < count
        likelihood, weights = self._scorer(params, start), jnp.stack([before, start.weights - before])

        def score(latents: Latents, communities: Array) -> Float[Array, "3 slot+1 sample"]:
            upper, own = self.log_priors(params, start._replace(communities=communities), latents)
            earlier, newest = likelihood(latents, communities, weights)
            parts = jnp.stack([own + earlier, earlier, _softened(newest, params)])
            return jnp.concatenate([parts, jnp.pad(upper[None, None], [(0, 2), (0, 0), (0, 0)])], axis=1)

        # Which of the scores' rows each entry belongs to.
        owners = np.repeat(np.arange(slots), self.sites.sizes[PARTNER])
        owners = np.concatenate([np.full(len(start.latents) - len(owners), slots), owners])
        is_met = jnp.append((start.slots == jnp.arange(slots)[:, None]).any(axis=1), True)
        has_entries = np.array([(owners < slots).any(), (owners == slots).any()])
        propose = _proposer(start.latents, self.options, in_use, around)

        def step(chains: _Chains) -> _Chains:
            key, own = jax.random.split(chains.key)
            upper = chains.moves % 2 == 1 if has_entries.all() else jnp.array(has_entries[1])
            turn = upper.astype(int)
            movable = ((owners == slots) == upper) & is_met[owners]

            def some(
                latents: Latents, communities: Array, scores: Array, draws: Array, tests: Array
            ) -> tuple:
                chosen = movable[:, None] & (draws[0] < chains.shares[turn])
                values, log_ratios = propose(latents, draws[1])
                proposed = jnp.where(chosen, values, latents)
                ended = score(proposed, communities)
                gain = ended[0] - scores[0] + (1 - remaining) * (ended[2] - scores[2])
                gain += jax.ops.segment_sum(jnp.where(chosen, log_ratios, 0.0), owners, slots + 1)
                accept = jnp.where(upper, jnp.log(tests[0]) < gain.sum(axis=0), jnp.log(tests) < gain)
                shares = [
                    (each & movable[:, None]).sum(axis=0) / movable.sum()
                    for each in (chosen, chosen & accept[owners])
                ]
                return (
                    jnp.where(accept[owners], proposed, latents),
                    jnp.where(accept, ended, scores),
                    jnp.stack(shares),
                )

            keys = jax.random.split(own)
            latents, scores, shares = in_chunks(
                some,
                self.moving_chunk,
                chains.latents,
                start.communities,
                chains.scores,
                uniforms(keys[0], (2, *start.latents.shape)),
                uniforms(keys[1], (slots + 1, self.size)),
                needed=count,
            )
            proposed, renewed = jnp.where(in_use, shares, 0.0).sum(axis=1) / count
            share = chains.shares[turn] * jnp.exp(renewed / jnp.maximum(proposed, 1e-9) - ACCEPTED)
            share = jnp.clip(share, 0.5 / np.maximum(self.sites.sizes[PARTNER], (owners == slots).sum()), 1.0)
            shares, renewed = chains.shares.at[turn].set(share), chains.renewed.at[turn].add(renewed)
            return _Chains(latents, scores, shares, renewed, key, chains.moves + 1)

        def least_renewed(chains: _Chains) -> Array:
            return chains.renewed[has_entries].min()

        scores = in_chunks(score, self.moving_chunk, start.latents, start.communities, needed=count)
        moved = jax.lax.while_loop(
            lambda chains: (least_renewed(chains) < RENEWED) & (chains.moves < MOST_MOVES),
            step,
            _Chains(start.latents, scores, start.tuning.step_size, jnp.zeros(2), start.key, jnp.array(0)),
        )
        _, earlier, newest = moved.scores.sum(axis=1)
        tuning = Tuning(
            jnp.where(in_use, earlier + newest, 0.0), jnp.arange(self.size), moved.shares, jnp.array(1.0)
        )
        ess = jnp.where(least_renewed(moved) < RENEWED / 30, jnp.minimum(start.ess, SLUGGISH_ESS), start.ess)
        memory = start._replace(latents=moved.latents, key=moved.key, tuning=tuning, ess=ess)
        if self.theory.can_rule_out:
            # After a search, the samples that still forbid the observation must give way to the others.
            forbids = (remaining == 0) & (newest < _penalty(params) / 2)
            memory = memory._replace(log_weights=memory.log_weights + jnp.where(forbids, newest, 0.0))
        return memory, newest

    def _scorer(self, params: Params, memory: SampleMemory) -> Scorer:
        is_slot = memory.slots == jnp.arange(self.memory_shape.partners)[:, None]

        def by_recursion(latents: Latents, communities: Array, weights: Array) -> Array:
            own = memory._replace(communities=communities)
            return self.log_likelihood(params, own, latents, weights[:, None] * is_slot[..., None])

        if not self._counts_senses:
            return by_recursion
        score = sense_counts.scorer(self.theory, self.sites, params)
        numbered = sense_counts.numbered_sites(self.sites)

        def by_counts(latents: Latents, communities: Array, weights: Array) -> Array:
            def episode(totals: Array, inputs: tuple[Array, Observation, Array]) -> tuple[Array, None]:
                slot, observations, own = inputs
                levels = self.levels_of_partner(latents, communities, slot)
                senses = jax.vmap(lambda *each: numbered.evaluate(params, *each)[0], -1, -1)(*levels)
                return totals.at[:, slot].add(score(senses.astype(int), observations, own)), None

            blank = jnp.zeros((len(weights), len(is_slot), latents.shape[-1]))
            inputs = memory.slots.clip(0), memory.observations, weights.swapaxes(0, 1)
            return jax.lax.scan(episode, blank, inputs)[0]

        return by_counts


def _proposer(
    latents: Latents, options: np.ndarray, in_use: Array, around: DiagonalGaussian
) -> Callable[[Latents, Array], tuple[Latents, Latents]]:
    """Gives a new value for each entry from a uniform number, and log q(old value) − log q(new value)."""
    count, entries, choices = in_use.sum(), np.arange(len(latents))[:, None], np.maximum(options, 1)[:, None]

    def places(values: Latents) -> Array:
        return values.astype(int).clip(0, choices - 1)

    users = jnp.zeros((len(latents), choices.max())).at[entries, places(latents)].add(in_use.astype(float))
    log_chances = jnp.log((1 - EXPLORED) * users / count + EXPLORED / choices)

    def propose(own: Latents, uniform: Array) -> tuple[Latents, Latents]:
        other = ((uniform - EXPLORED) / (1 - EXPLORED) * count).astype(int).clip(0, count - 1)
        values = jnp.where(
            uniform < EXPLORED, jnp.floor(uniform / EXPLORED * choices), latents[entries, other]
        )
        log_ratios = log_chances[entries, places(own)] - log_chances[entries, places(values)]
        if options.all():
            return values, log_ratios
        walked = own + around.sd * jax.scipy.special.ndtri(uniform)
        return jnp.where(options[:, None], values, walked), jnp.where(options[:, None], log_ratios, 0.0)

    return propose


def _penalty(params: Params) -> Array:
    """Stands for log 0 while an observation is brought in by steps. It is below any true log likelihood."""
    return -1000 - 100 * params["alpha"]


def _softened(log_likelihood: Array, params: Params) -> Array:
    return jnp.where(log_likelihood < IMPOSSIBLE, _penalty(params), log_likelihood)
