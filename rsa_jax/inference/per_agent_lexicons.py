"""The part that engines share where each agent weighs lexicons of its own, and so has its own tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from jax import Array
from jaxtyping import Float

from rsa_jax.inference.batching import cache_chunk, in_chunks
from rsa_jax.inference.engine import Engine, Memory, ParamsOnly
from rsa_jax.inference.weights import LogWeights, average
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.recursion import Table
from rsa_jax.model.rules import Index, Observation, Tables


class Sample(NamedTuple):
    lexicons: Float[Array, "word object lexicon"]
    #: The result of `Theory.recursion`, kept where there is only one context.
    recursion: tuple[Table, ...] | None


class WeightedSample(Protocol):
    @property
    def sample(self) -> Sample: ...
    @property
    def log_weights(self) -> LogWeights: ...


@dataclass(frozen=True)
class PerAgentLexicons[M: Memory, W: WeightedSample](Engine[ParamsOnly, M, W]):
    @property
    def chunk(self) -> int | None:
        """How many lexicons fit a core's cache. With its gradient, each keeps about four tables in use."""
        return cache_chunk(16 * self.theory.world.cells)

    def precompute(self, params: Params, key: Array) -> ParamsOnly:
        return ParamsOnly(params)

    def tabulate(self, params: Params, lexicons: Float[Array, "word object lexicon"]) -> Sample:
        if self.theory.count_tables > 1:
            return Sample(lexicons, None)
        return Sample(
            lexicons, in_chunks(lambda some: self.theory.recursion(some, 0, params), self.chunk, lexicons)
        )

    def tables(self, params: Params, sample: Sample, context: Array) -> Tables:
        return self.theory.as_tables(
            *sample.recursion or self.theory.recursion(sample.lexicons, context, params)
        )

    def log_likelihoods(self, params: Params, sample: Sample, seen: Observation) -> LogWeights:
        return self.theory.score(self.tables(params, sample, seen.context), seen, params)

    def expect(
        self,
        precomputed: ParamsOnly,
        belief: W,
        context: Array,
        quantity: Callable[[Tables], Array],
        at: Index,
    ) -> Array:
        tables = self.tables(precomputed.params, belief.sample, context)
        return average(quantity(tables)[at], belief.log_weights)

    def mean_lexicon(self, precomputed: ParamsOnly, belief: W) -> Lexicon:
        return average(belief.sample.lexicons, belief.log_weights)
