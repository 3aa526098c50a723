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
        counts = memory.counts[0]

        chunk = partial(_chunk, self, chunks.params)

        def add(number: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """The sums are kept relative to the greatest weight so far."""
            sums, total, best = so_far
            own = chunk(number)
            log_weights = own.prior.features[-1] + self.evidence(own, counts)
            new_best = jnp.maximum(best, log_weights.max())
            weights, shrink = jnp.exp(log_weights - new_best), jnp.exp(best - new_best)
            sums = shrink * sums + dot(weights, jnp.moveaxis(values_of(own), -1, 0))
            return sums, shrink * total + weights.sum(), new_best

        shape = jax.eval_shape(lambda: values_of(chunk(chunks.first))).shape[:-1]
        start = jnp.zeros(shape), jnp.zeros(()), jnp.array(LOG_ZERO)
        sums, total, _ = jax.lax.fori_loop(chunks.first, chunks.first + chunks.length, add, start)
        return sums / total


@partial(jax.jit, static_argnums=0)  # So that it is traced once, however many expectations are taken.
def _chunk(bank: Bank, params: Params, number: Array | int) -> BankTables:
    return bank.precompute(params, jax.random.fold_in(jax.random.key(0, impl="threefry2x32"), number))
