"""Sequential Monte Carlo: each agent's samples follow its belief.

An observation reweights the samples. When too few would be left, it is brought in by steps, with
the samples drawn again and spread out by Hamiltonian moves at each step.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.inference.belief import LogWeights, Meeting, effective_size
from rsa_jax.inference.sampled import Belief, Kit, Latents, Memory, Sampled, Weights
from rsa_jax.model.logspace import floored, from_best
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Observation

LEAPFROGS = 12
MOST_MOVES = 16
#: Moves go on until samples have travelled this mean squared distance, in the posterior's sds.
MIXED = 0.7
MOST_STEPS = 40
#: Samples drawn under evidence that has since faded this far miss what it ruled out.
STALE = 0.6


class Tuning(NamedTuple):
    log_likelihood: Float[Array, " sample"]
    #: Samples of one family are copies, apart from the partners met since they were drawn.
    family: Int[Array, " sample"]
    step_size: Array
    #: What has become of the evidence since the last move; infinite before the first.
    fade: Array


class Progress(NamedTuple):
    belief: Belief
    #: What the whole observation does to each log weight, and the share of it still to come.
    change: LogWeights
    remaining: Array
    steps: Array


@dataclass(frozen=True)
class Particles(Sampled):
    @property
    def enough(self) -> float:
        """The effective sample size under which samples are moved."""
        return self.size / 4

    def initial_tuning(self, latents: Latents) -> Tuning:
        step_size = jnp.array(0.4 * len(latents) ** -0.25)
        return Tuning(jnp.zeros(self.size), jnp.arange(self.size), step_size, jnp.array(jnp.inf))

    def meet(self, kit: Kit, memory: Memory, meeting: Meeting) -> Belief:
        # Copies part ways as they draw the new partner. Faded evidence must find the samples it ruled out.
        if self.horizon.remembers and self.sites.sizes[2] and not self.theory.fades:
            memory = self._resample(memory)
        return super().meet(kit, memory, meeting)

    def observe(self, kit: Kit, belief: Belief, seen: Observation) -> Belief:
        before, tuning = belief.memory.weights, belief.memory.tuning
        discount = kit.params["discount"] if self.theory.fades else 1.0
        score = floored(self.theory.likelihood(self.tables(kit, belief, seen.context), seen, kit.params))
        log_likelihood = discount * (tuning.log_likelihood + seen.weight * score)
        belief = super().observe(kit, belief, seen)
        fade = jnp.where(jnp.isinf(tuning.fade), jnp.inf, tuning.fade * discount)
        memory = belief.memory._replace(tuning=tuning._replace(log_likelihood=log_likelihood, fade=fade))
        start = Progress(
            belief._replace(memory=memory),
            log_likelihood - tuning.log_likelihood,
            jnp.array(1.0),
            jnp.array(0),
        )
        belief, change, remaining, _ = jax.lax.while_loop(
            self._needs_moving, lambda progress: self._step(kit, progress, before), start
        )
        log_weights = from_best(belief.memory.log_weights + remaining * change, axis=0)
        ess = jnp.minimum(belief.memory.ess, effective_size(log_weights))
        return belief._replace(memory=belief.memory._replace(log_weights=log_weights, ess=ess))

    def _needs_moving(self, progress: Progress) -> Array:
        memory = progress.belief.memory
        log_weights = from_best(memory.log_weights + progress.remaining * progress.change, axis=0)
        wanting = (effective_size(log_weights) < self.enough) | (memory.tuning.fade < STALE)
        if self.horizon.remembers:
            families = jnp.zeros(self.size).at[memory.tuning.family].add(jax.nn.softmax(log_weights))
            wanting |= 1 / jnp.square(families).sum() < self.enough / 2
        return wanting & (progress.steps < MOST_STEPS)

    def _step(self, kit: Kit, progress: Progress, before: Weights) -> Progress:
        belief, change, remaining, steps = progress
        memory, after = belief.memory, belief.memory.weights
        share = remaining * self._largest_share(memory.log_weights, remaining * change)
        remaining = remaining - share
        memory = self._resample(memory._replace(log_weights=memory.log_weights + share * change))
        memory = self._move(kit.params, memory, after - remaining * (after - before))
        old, new = self.log_densities(kit.params, memory, memory.latents, jnp.stack([before, after]))[1]
        tuning = memory.tuning._replace(log_likelihood=new, family=jnp.arange(self.size), fade=jnp.array(1.0))
        belief = self.with_samples(kit, belief, memory._replace(tuning=tuning))
        return Progress(belief, new - old, remaining, steps + 1)

    def _largest_share(self, log_weights: LogWeights, change: LogWeights) -> Array:
        """How much of a change leaves half of `enough`, by bisection on its logarithm."""

        def survives(log_share: Array) -> Array:
            return (
                effective_size(from_best(log_weights + jnp.exp(log_share) * change, axis=0))
                >= self.enough / 2
            )

        def halve(step: Array, log_share: Array) -> Array:
            larger = log_share + 16.0 * 0.5**step
            return jnp.where(survives(larger), larger, log_share)

        return jnp.where(
            survives(jnp.array(0.0)), 1.0, jnp.exp(jax.lax.fori_loop(0, 10, halve, jnp.array(-32.0)))
        )

    def _resample(self, memory: Memory) -> Memory:
        """Systematic resampling, which leaves equally weighted samples as they are."""
        key, own = jax.random.split(memory.key)
        total = jnp.cumsum(jnp.exp(from_best(memory.log_weights, axis=0)))
        ends = jnp.floor(total * (self.size / total[-1]) + jax.random.uniform(own, maxval=0.99)).astype(int)
        parents = jnp.cumsum(jnp.zeros(self.size, int).at[ends[:-1]].add(1, mode="drop"))
        tuning = memory.tuning
        return memory._replace(
            latents=memory.latents[:, parents],
            communities=memory.communities[:, parents],
            # Zero, unless the weights were NaN, which must reach the choices to be reported.
            log_weights=jnp.zeros(self.size) * total[-1],
            key=key,
            tuning=tuning._replace(
                log_likelihood=tuning.log_likelihood[parents], family=tuning.family[parents]
            ),
        )

    def _move(self, params: Params, memory: Memory, weights: Weights) -> Memory:
        """Hamiltonian moves, until copies of one sample have parted."""
        scale = jnp.maximum(memory.latents.std(axis=1, keepdims=True), 1e-3)

        def density(latents: Latents) -> tuple[Array, Array]:
            each = jnp.add(*self.log_densities(params, memory, latents, weights))
            return each.sum(), each

        slope = jax.grad(density, has_aux=True)

        def move(state: tuple) -> tuple:
            latents, key, step_size, moves = state
            key, *keys = jax.random.split(key, 4)
            momentum = jax.random.normal(keys[0], latents.shape)
            stride = scale * step_size * jax.random.uniform(keys[1], (self.size,), minval=0.3, maxval=1.7)

            def leapfrog(path: tuple[Array, Array], step: Array) -> tuple[tuple[Array, Array], Array]:
                position = path[0] + jnp.where(step == 0, 0.0, stride) * path[1]
                force, height = slope(position)
                kick = jnp.where(step % LEAPFROGS == 0, 0.5, 1.0)
                return (position, path[1] + kick * stride * force), height

            (end, final), heights = jax.lax.scan(leapfrog, (latents, momentum), jnp.arange(LEAPFROGS + 1))
            gain = heights[-1] - heights[0] + (jnp.square(momentum) - jnp.square(final)).sum(axis=0) / 2
            accept = jnp.log(jax.random.uniform(keys[2], (self.size,))) < gain
            step_size = step_size * jnp.exp(1.5 * (accept.mean(dtype=float) - 0.7))
            return jnp.where(accept, end, latents), key, step_size, moves + 1

        def travelled(latents: Latents) -> Array:
            return jnp.square((latents - memory.latents) / scale).mean()

        latents, key, step_size, _ = jax.lax.while_loop(
            lambda state: (travelled(state[0]) < MIXED) & (state[3] < MOST_MOVES),
            move,
            (memory.latents, memory.key, memory.tuning.step_size, 0),
        )
        # Samples that would not move are still copies, whatever their weights say.
        ess = jnp.where(travelled(latents) < MIXED / 20, 0.0, memory.ess)
        return memory._replace(
            latents=latents, key=key, ess=ess, tuning=memory.tuning._replace(step_size=step_size)
        )
