"""The one interface of all inference engines, and the belief update that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.model.logspace import IMPOSSIBLE, dot, floored
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Observation, Tables

LogWeights = Float[Array, " lexicon"]
HIDDEN = -1


@dataclass(frozen=True)
class Horizon:
    """What an agent's memory must have room for."""

    episodes: int = 1
    trials: int = 1
    #: Each community's share of the agents.
    communities: tuple[float, ...] = (1.0,)
    revisits: bool = False
    strangers: bool = False
    hidden: bool = False
    #: The most partners that one agent can have, where that is known to be fewer than the episodes.
    most_partners: int | None = None

    @property
    def partners(self) -> int:
        return self.most_partners or self.episodes

    @property
    def remembers(self) -> bool:
        return self.episodes > 1 or self.strangers

    @property
    def imagined_communities(self) -> int:
        """An agent can imagine an out-group even where there is none."""
        return max(2, len(self.communities))

    def community_prior(self, shown: ArrayLike) -> Float[Array, " community"]:
        shares = jnp.array([*self.communities, 0.0][: self.imagined_communities])
        return jnp.where(jnp.equal(shown, HIDDEN), shares, jnp.arange(len(shares)) == shown)


class Meeting(NamedTuple):
    episode: Array
    #: This partner's place in memory, which is at most `episode`. A stranger's is `Horizon.partners`.
    slot: Array
    #: The partner's community, or `HIDDEN`.
    community: Array


class Engine(Protocol):
    """An agent holds a small `memory` between episodes, and a `belief` about its partner within one.

    A `kit` is what many agents can share, such as the tables of a bank of lexicons. It holds `params`.
    """

    def prepare(self, params: Params, key: Array) -> Any: ...
    def start(self, params: Params, key: Array) -> Any: ...
    def meet(self, kit: Any, memory: Any, meeting: Meeting) -> Any: ...
    def observe(self, kit: Any, belief: Any, seen: Observation) -> Any: ...

    def infer(self, kit: Any, belief: Any) -> Any:
        """Do any work that `meet` and `observe` put off until an expectation is needed."""

    def expect(
        self, kit: Any, belief: Any, context: Array, quantity: Callable[[Tables], Array], at: Any
    ) -> Array: ...
    def mean_lexicon(self, kit: Any, belief: Any) -> Lexicon: ...
    def membership(self, kit: Any, belief: Any) -> Float[Array, " community"]: ...

    def part(self, kit: Any, belief: Any) -> Any:
        """The memory to carry on. Its `ess` is the effective sample size that is typical of the run."""


def update(
    log_weights: LogWeights,
    log_likelihood: LogWeights,
    log_prior: LogWeights | float = 0.0,
    discount: ArrayLike | None = None,
    may_be_impossible: bool = True,
) -> LogWeights:
    """Bayes' rule on weighted lexicons; then all the evidence so far, but not the prior, fades.

    The largest result is 0. An observation that the belief gives no chance at all is ignored.
    """
    if may_be_impossible:  # Minus infinity would make the discount's gradient NaN.
        log_weights, log_likelihood, log_prior = map(floored, (log_weights, log_likelihood, log_prior))
    posterior = log_weights + log_likelihood
    if discount is not None:
        posterior = discount * posterior + (1 - discount) * log_prior
    posterior = floored(posterior)
    best = jax.lax.stop_gradient(posterior.max())
    updated = floored(posterior - best)
    return jnp.where(best < IMPOSSIBLE, log_weights, updated) if may_be_impossible else updated


def average(values: Float[Array, "*value lexicon"], log_weights: LogWeights) -> Float[Array, "*value"]:
    """The weighted mean over the last axis. The largest log weight must be near 0."""
    weights = jnp.exp(log_weights)
    return dot(values, weights) / weights.sum()


def effective_size(log_weights: LogWeights) -> Array:
    """The largest log weight must be near 0."""
    weights = jnp.exp(log_weights)
    return weights.sum() ** 2 / dot(weights, weights)


def typical_size(so_far: Array, latest: Array, horizon: Horizon) -> Array:
    """The harmonic mean over episodes, since a few thin beliefs are usual after a misunderstanding."""
    return 1 / (1 / so_far + 1 / (latest * horizon.episodes))
