"""Sequential Monte Carlo: each agent's samples follow its belief.

An observation reweights the samples. When too few would be left, it is brought in by steps, with
the samples drawn again and spread out by Hamiltonian moves at each step.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.inference.batching import in_chunks, where_needed
from rsa_jax.inference.engine import Cost, Meeting, ParamsOnly
from rsa_jax.inference.hamiltonian import DiagonalGaussian, propose
from rsa_jax.inference.noise import mirrored_scores
from rsa_jax.inference.random_bits import uniforms
from rsa_jax.inference.resampling import systematic
from rsa_jax.inference.sampled import EvidenceWeights, Latents, SampleBelief, Sampled, SampleMemory
from rsa_jax.inference.weights import LogWeights, average, effective_size, thinned
from rsa_jax.model.logspace import from_best, squared_norms
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import PARTNER
from rsa_jax.model.rules import Observation

#: Samples are moved when their effective share falls below `ENOUGH`; no step takes it below `LEAST`.
ENOUGH, LEAST = 0.75, 0.08
MOST_STEPS = 40
#: Moves go on until samples have travelled this mean squared distance, in the posterior's sds, and no more
#: than this share are still where they began.
MIXED, MOST_UNMOVED = 1.0, 0.5
MOST_MOVES = 16
#: The effective size reported for samples that move only a little, as within narrow modes. Where that is
#: usual, it earns more effort.
SLUGGISH_ESS = 3.0
ACCEPTED = 0.8
#: Samples drawn under evidence that has since faded this far miss what it ruled out.
STALE = 0.6


class Tuning(NamedTuple):
    log_likelihood: Float[Array, " sample"]
    #: Samples of one family are copies, apart from the partners met since they were drawn.
    family: Int[Array, " sample"]
    step_size: Array
    #: What has become of the evidence since the last move; infinite before the first.
    fade: Array


class Moving(NamedTuple):
    memory: SampleMemory
    change: LogWeights
    #: The samples' mean squared distance from where they began, and the share that are still there.
    travelled: Array
    unmoved: Array
    moves: Array


class Tempering(NamedTuple):
    memory: SampleMemory
    #: What the whole observation does to each log weight, and the share of it still to come.
    change: LogWeights
    remaining: Array
    steps: Array


@dataclass(frozen=True)
class Particles(Sampled):
    can_thin = True

    def serves(self, partner_share: float) -> bool:
        return not self.sites.discrete

    @property
    def default_effort(self) -> int:
        # Large lexicons are dear, so they start low, and the check raises them where it must.
        return 1024 if math.prod(self.theory.world.shape) <= 32 else 256

    @property
    def cost(self) -> Cost:
        return self.cost_with(work=2 * self.theory.world.cells)

    @property
    def moving_chunk(self) -> int | None:
        """In quarters at least, so that a quarter of the samples costs a quarter of the time."""
        return self.chunk and min(self.chunk, max(32, self.size // 4))

    def initial_tuning(self, latents: Latents) -> Tuning:
        return Tuning(jnp.zeros(self.size), jnp.arange(self.size), jnp.array(0.3), jnp.array(jnp.inf))

    def start(self, params: Params, key: Array) -> SampleMemory:
        memory = super().start(params, key)
        return memory._replace(log_weights=thinned(memory.log_weights, self.samples_in_use(params)))

    def meet(self, precomputed: ParamsOnly, memory: SampleMemory, meeting: Meeting) -> SampleBelief:
        # Copies part ways as they draw the new partner. Faded evidence must find the samples it ruled out.
        if self.memory_shape.remembers and self.sites.sizes[PARTNER] and not self.theory.fades:
            memory = self._resample(precomputed.params, memory)[0]
        return super().meet(precomputed, memory, meeting)

    def observe(self, precomputed: ParamsOnly, belief: SampleBelief, seen: Observation) -> SampleBelief:
        before, tuning = belief.memory.weights, belief.memory.tuning
        discount = precomputed.params["discount"] if self.theory.fades else 1.0
        score = self.newest_scores(precomputed.params, belief, seen)
        log_likelihood = discount * (tuning.log_likelihood + seen.weight * score)
        belief = super().observe(precomputed, belief, seen)
        fade = jnp.where(jnp.isinf(tuning.fade), jnp.inf, tuning.fade * discount)
        memory = belief.memory._replace(tuning=tuning._replace(log_likelihood=log_likelihood, fade=fade))
        start = Tempering(memory, log_likelihood - tuning.log_likelihood, jnp.array(1.0), jnp.array(0))

        def follow(
            state: tuple[SampleBelief, Array], given: tuple[ParamsOnly, EvidenceWeights]
        ) -> tuple[SampleBelief, Array]:
            (belief, change), (precomputed, before) = state, given
            memory, change, remaining, _ = jax.lax.while_loop(
                partial(self.needs_moving, precomputed.params),
                lambda tempering: self._step(precomputed.params, tempering, before),
                Tempering(belief.memory, change, jnp.array(1.0), jnp.array(0)),
            )
            return self.with_samples(precomputed, belief, memory), remaining * change

        state, given = (belief._replace(memory=memory), start.change), (precomputed, before)
        belief, change = (
            where_needed(follow, self.needs_moving(precomputed.params, start), state, given)
            if self.chunk
            else follow(state, given)
        )
        log_weights = from_best(belief.log_weights + change, axis=0)
        ess = jnp.minimum(belief.memory.ess, effective_size(log_weights))
        return belief._replace(memory=belief.memory._replace(log_weights=log_weights, ess=ess))

    def newest_scores(self, params: Params, belief: SampleBelief, seen: Observation) -> LogWeights:
        return self.log_likelihoods(params, belief.sample, seen)

    def needs_moving(self, params: Params, tempering: Tempering) -> Array:
        memory, count = tempering.memory, self.samples_in_use(params)
        log_weights = from_best(memory.log_weights + tempering.remaining * tempering.change, axis=0)
        wanting = (effective_size(log_weights) < ENOUGH * count) | (memory.tuning.fade < STALE)
        if self.memory_shape.remembers:
            families = jnp.zeros(self.size).at[memory.tuning.family].add(jax.nn.softmax(log_weights))
            wanting |= 1 / jnp.square(families).sum() < count / 4
        return wanting & (tempering.steps < MOST_STEPS)

    def _step(self, params: Params, tempering: Tempering, before: EvidenceWeights) -> Tempering:
        memory, change, remaining, steps = tempering
        # Measured before the observation thins the samples out.
        centre = average(memory.latents, memory.log_weights)[:, None]
        variance = average(jnp.square(memory.latents - centre), memory.log_weights)[:, None]
        share = remaining * self._largest_share(params, memory.log_weights, remaining * change)
        remaining = remaining - share
        memory, parents = self._resample(
            params, memory._replace(log_weights=memory.log_weights + share * change)
        )
        around = DiagonalGaussian(centre, jnp.sqrt(variance + 1e-6))
        memory, change = self.move(params, memory, around, change[parents], remaining, before)
        return Tempering(memory, change, remaining, steps + 1)

    def _largest_share(self, params: Params, log_weights: LogWeights, change: LogWeights) -> Array:
        """How much of a change leaves `LEAST` of the samples, by bisection on its logarithm.

        BlackJAX's solver took three times as long, as it bisects the share itself.
        """

        def survives(log_share: Array | float) -> Array:
            shifted = from_best(log_weights + jnp.exp(log_share) * change, axis=0)
            return effective_size(shifted) >= LEAST * self.samples_in_use(params)

        def halve(step: Array, log_share: Array) -> Array:
            larger = log_share + 16.0 * 0.5**step
            return jnp.where(survives(larger), larger, log_share)

        return jnp.where(survives(0.0), 1.0, jnp.exp(jax.lax.fori_loop(0, 10, halve, jnp.array(-32.0))))

    def _resample(self, params: Params, memory: SampleMemory) -> tuple[SampleMemory, Int[Array, " sample"]]:
        key, own = jax.random.split(memory.key)
        weights, tuning = jnp.exp(from_best(memory.log_weights, axis=0)), memory.tuning
        count = self.samples_in_use(params)
        parents = systematic(weights, count, uniforms(own, ()), self.size)
        tuning = tuning._replace(log_likelihood=tuning.log_likelihood[parents], family=tuning.family[parents])
        return memory._replace(
            latents=memory.latents[:, parents],
            communities=memory.communities[:, parents],
            # Zero, unless the weights were NaN, which must reach the choices to be reported.
            log_weights=thinned(0 * weights, count),
            key=key,
            tuning=tuning,
        ), parents

    def move(
        self,
        params: Params,
        start: SampleMemory,
        around: DiagonalGaussian,
        change: Array,
        remaining: Array,
        before: EvidenceWeights,
    ) -> tuple[SampleMemory, LogWeights]:
        """Hamiltonian moves, until copies of one sample have parted."""
        after, count = start.weights, self.samples_in_use(params)

        def mean_in_use(values: Array) -> Array:
            return jnp.where(jnp.arange(self.size) < count, values, 0).sum() / count

        def move(state: Moving) -> Moving:
            memory = state.memory
            key, *keys = jax.random.split(memory.key, 3)
            step_size = memory.tuning.step_size

            def some(
                latents: Latents, communities: Array, scores: Array, momentum: Array, draws: Array
            ) -> tuple:
                """`scores` are the log likelihood with the whole observation, and that observation's part."""
                given = params, start._replace(communities=communities)

                def target(latents: Latents) -> Array:
                    weights = after - remaining * (after - before)
                    return self.log_prior(*given, latents) + self.log_likelihood(*given, latents, weights)

                end, gain = propose(target, around, latents, momentum, step_size, 0.8 + 0.4 * draws[0])
                ended = self.log_likelihood(*given, end, jnp.stack([after, after - before]))
                whole, newest = ended - scores
                gain += (
                    self.log_prior(*given, end) - self.log_prior(*given, latents) + whole - remaining * newest
                )
                accept = jnp.log(draws[1]) < gain
                return jnp.where(accept, end, latents), jnp.where(accept, ended, scores), accept

            latents, scores, accept = in_chunks(
                some,
                self.moving_chunk,
                memory.latents,
                memory.communities,
                jnp.stack([memory.tuning.log_likelihood, state.change]),
                mirrored_scores(keys[0], *memory.latents.shape),
                uniforms(keys[1], (2, self.size)),
                needed=count,
            )
            step_size = jnp.minimum(step_size * jnp.exp(mean_in_use(accept) - ACCEPTED), 1.0)
            tuning = Tuning(scores[0], jnp.arange(self.size), step_size, jnp.array(1.0))
            distances = squared_norms((latents - start.latents) / around.sd) / len(latents)
            memory = memory._replace(latents=latents, key=key, tuning=tuning)
            return Moving(
                memory, scores[1], mean_in_use(distances), mean_in_use(distances == 0), state.moves + 1
            )

        def unmixed(state: Moving) -> Array:
            return ((state.travelled < MIXED) | (state.unmoved > MOST_UNMOVED)) & (state.moves < MOST_MOVES)

        moved = jax.lax.while_loop(
            unmixed, move, Moving(start, change, jnp.zeros(()), jnp.ones(()), jnp.array(0))
        )
        ess = jnp.where(moved.travelled < MIXED / 30, jnp.minimum(start.ess, SLUGGISH_ESS), start.ess)
        # Samples that would not move are still copies, whatever their weights say.
        return moved.memory._replace(ess=jnp.where(moved.unmoved > MOST_UNMOVED, 0.0, ess)), moved.change
