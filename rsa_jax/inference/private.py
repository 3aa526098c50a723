"""The part that engines share where each agent weighs lexicons of its own, and so has its own tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from jax import Array
from jaxtyping import Float

from rsa_jax.inference.batching import in_blocks
from rsa_jax.inference.belief import Horizon, LogWeights, average
from rsa_jax.inference.sites import Sites
from rsa_jax.model.logspace import floored
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.recursion import Table
from rsa_jax.model.rules import Observation, Tables
from rsa_jax.model.theory import Theory


class Kit(NamedTuple):
    params: Params


class Sample(NamedTuple):
    lexicons: Float[Array, "word object lexicon"]
    #: log L0, log Sn and log Ln, kept where there is only one context.
    recursion: tuple[Table, Table, Table] | None


@dataclass(frozen=True)
class Private:
    """A subclass's belief has a `sample` and its `log_weights`."""

    theory: Theory
    sites: Sites
    horizon: Horizon
    size: int
    #: How many lexicons fit a core's cache; None on an accelerator.
    block: int | None = None

    def prepare(self, params: Params, key: Array) -> Kit:
        return Kit(params)

    def infer(self, kit: Kit, belief: Any) -> Any:
        return belief

    def tabulate(self, kit: Kit, lexicons: Float[Array, "word object lexicon"]) -> Sample:
        if len(self.theory.world.contexts) > 1:
            return Sample(lexicons, None)
        return Sample(
            lexicons, in_blocks(lambda some: self.theory.recursion(some, 0, kit.params), self.block, lexicons)
        )

    def tables(self, kit: Kit, sample: Sample, context: Array) -> Tables:
        return self.theory.as_tables(
            *sample.recursion or self.theory.recursion(sample.lexicons, context, kit.params)
        )

    def score(self, kit: Kit, sample: Sample, seen: Observation) -> LogWeights:
        return floored(self.theory.likelihood(self.tables(kit, sample, seen.context), seen, kit.params))

    def expect(
        self, kit: Kit, belief: Any, context: Array, quantity: Callable[[Tables], Array], at: Any
    ) -> Array:
        return average(quantity(self.tables(kit, belief.sample, context))[at], belief.log_weights)

    def mean_lexicon(self, kit: Kit, belief: Any) -> Lexicon:
        return average(belief.sample.lexicons, belief.log_weights)
