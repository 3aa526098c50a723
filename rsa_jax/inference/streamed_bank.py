"""A belief about a first partner, on more lexicons than memory would hold.

The belief is nothing but its counts of observations. Each expectation makes the bank anew, a chunk at a
time, and all the agents of a batch share that work.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.bank import Bank, BankTables, triangle_index
from rsa_jax.inference.engine import Meeting
from rsa_jax.inference.shared_lexicons import CountMemory
from rsa_jax.model.logspace import LOG_ZERO, dot
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Index, Tables

#: One chunk fits a core's cache, but is far too little work for one step of an accelerator.
ACCELERATOR_CHUNKS = 64


class Chunks(NamedTuple):
    """Which chunks of the endless bank to use. They are traced, so any number takes the same kernel."""

    params: Params
    first: Array | int
    length: Array | int


@dataclass(frozen=True)
class StreamedBank(Bank):
    """Answers for a `Bank`'s memory, but cannot play. Its effort is the size of one chunk."""

    def meet(self, precomputed: Chunks, memory: CountMemory, meeting: Meeting) -> CountMemory:  # type: ignore[override]
        return memory

    def expect(  # type: ignore[override]
        self,
        precomputed: Chunks,
        belief: CountMemory,
        context: Array,
        quantity: Callable[[Tables], Array],
        at: Index,
    ) -> Array:
        return self.average(precomputed, belief, lambda chunk: jax.vmap(quantity)(chunk.tables))[context][at]

    def moments(self, chunks: Chunks, memory: CountMemory) -> tuple[Array, Array]:
        """The mean of the standard scores by word and object, and that of their products by twos."""
        size, shape = self.dimensions, self.theory.world.shape
        means = self.average(chunks, memory, lambda chunk: chunk.prior.features[:-1])
        return means[:size].reshape(shape), means[size:][triangle_index(size)].reshape(*shape, *shape)

    def average(
        self,
        chunks: Chunks,
        memory: CountMemory,
        values_of: Callable[[BankTables], Float[Array, "*value lexicon"]],
    ) -> Float[Array, "*value"]:
        """The weighted mean of some values over all the chunks."""
        assert memory.counts is not None
        counts, end = memory.counts[0], chunks.first + chunks.length
        at_once = 1 if jax.default_backend() == "cpu" else ACCELERATOR_CHUNKS

        def weighed(number: Array) -> tuple[Array, Array]:
            own = _chunk(self, chunks.params, number)
            log_weights = own.prior.features[-1] + self.evidence(own, counts)
            return jnp.where(number < end, log_weights, LOG_ZERO), jnp.moveaxis(values_of(own), -1, 0)

        def weighed_together(step: Array) -> tuple[Array, Array]:
            first = chunks.first + step * at_once
            if at_once == 1:
                return weighed(first)
            apart = jax.vmap(weighed)(first + jnp.arange(at_once))
            return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2), apart)

        def add(step: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """The sums are kept relative to the greatest weight so far."""
            sums, total, best = so_far
            log_weights, values = weighed_together(step)
            new_best = jnp.maximum(best, log_weights.max())
            weights, shrink = jnp.exp(log_weights - new_best), jnp.exp(best - new_best)
            return shrink * sums + dot(weights, values), shrink * total + weights.sum(), new_best

        shape = jax.eval_shape(weighed, chunks.first)[1].shape[1:]
        start = jnp.zeros(shape), jnp.zeros(()), jnp.array(LOG_ZERO)
        sums, total, _ = jax.lax.fori_loop(0, -(-chunks.length // at_once), add, start)
        return sums / total


@partial(jax.jit, static_argnums=0)  # So that it is traced once, however many expectations are taken.
def _chunk(bank: Bank, params: Params, number: Array | int) -> BankTables:
    return bank.precompute(params, jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), number))
