"""The interface of an inference engine: what it declares about itself, and how it holds a belief."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax import limits
from rsa_jax.inference.sites import Sites
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Index, Observation, Tables
from rsa_jax.model.theory import Theory

HIDDEN = -1
#: The name under which `params` may hold the share of its samples that an engine is to use.
SAMPLE_SHARE = "sample share"
#: Likewise for the episode, from 0. Unlike a `Meeting`'s it is one number for a batch, so it can skip work.
EPISODE = "episode now"


@dataclass(frozen=True)
class MemoryShape:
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
    #: How many utterances a speaker may add in one trial.
    repairs: int = 0
    #: Between the communities' deviations, where some overlap.
    correlations: tuple[tuple[float, ...], ...] | None = None

    @property
    def partners(self) -> int:
        return self.most_partners or self.episodes

    @property
    def remembers(self) -> bool:
        return self.episodes > 1 or self.strangers

    @property
    def imagined_communities(self) -> int:
        """An agent can imagine an out-group even where there is none."""
        return len(self.communities) + 1 if self.correlations else max(2, len(self.communities))

    def out_group(self, own: Any) -> Any:
        """The next community; where some overlap, an imagined one that shares nothing with them."""
        return 0 * own + len(self.communities) if self.correlations else (own + 1) % self.imagined_communities

    @property
    def loadings(self) -> Float[np.ndarray, "community factor"]:
        """These make the imagined communities' deviations from independent standard normal ones."""
        correlations = np.eye(self.imagined_communities)
        correlations[:-1, :-1] = self.correlations
        values, vectors = np.linalg.eigh(correlations)
        return vectors * np.sqrt(values.clip(0))

    def community_prior(self, shown: ArrayLike) -> Float[Array, " community"]:
        shares = jnp.array([*self.communities, 0.0][: self.imagined_communities])
        return jnp.where(jnp.equal(shown, HIDDEN), shares, jnp.arange(len(shares)) == shown)


class Meeting(NamedTuple):
    episode: Array
    #: This partner's place in memory, which is at most `episode`. A stranger's is `MemoryShape.partners`.
    slot: Array
    #: The partner's community, or `HIDDEN`.
    community: Array


class KnownMoments(NamedTuple):
    """Of a first partner's standard scores, worked out on far more lexicons than an agent's bank has."""

    apply: Array
    mean: Float[Array, "word object"]
    products: Float[Array, "word object word object"]


class Pooling(Enum):
    """What an agent's partners have in common."""

    NONE = auto()
    PARTIAL = auto()
    #: Some partners have the very same lexicon.
    COMPLETE = auto()


class Sharing(Enum):
    """Who may use the same result of `Engine.precompute`."""

    #: It has no random part.
    EVERYONE = auto()
    #: It is random, so only agents who each rename the words in their own way.
    RELABELLED = auto()
    #: Each agent has its own.
    NO_ONE = auto()


class Cost(NamedTuple):
    """What one agent takes, roughly. The runner sizes its batches and shards by this."""

    #: How many lexicons a belief weighs.
    lexicons: int
    #: The work of a trial for each lexicon, where updating one weight is 1.
    work: float = 1
    #: The floats in use for each lexicon while the agent plays, and those that it keeps between episodes.
    floats: float = 1
    kept_floats: float = 0


class Precomputed(Protocol):
    """What an engine works out once for many decisions, such as the tables of its lexicons."""

    @property
    def params(self) -> Params: ...


class ParamsOnly(NamedTuple):
    """For those who have nothing to work out beforehand."""

    params: Params


class Memory(Protocol):
    """What an agent carries from one episode to the next."""

    @property
    def ess(self) -> Array:
        """The effective sample size that is typical of the run: infinite if exact, 0 if a sampler failed."""


@dataclass(frozen=True)
class Engine[P: Precomputed, M: Memory, B](ABC):
    """Holds a memory `M` between episodes and a belief `B` about the partner within one, given a shared `P`.

    All three are pytrees of arrays, and the methods on them are pure functions that JAX traces.
    """

    theory: Theory
    sites: Sites
    memory_shape: MemoryShape
    pooling: Pooling
    #: How many samples or steps it takes; 0 where it is exact.
    effort: int = 0

    #: Whether, under fixed random numbers, its answers are smooth in the parameters.
    is_smooth: ClassVar[bool] = False
    #: Whether runs estimate its numerical error. An engine that is itself a slow check has no such time.
    is_checked: ClassVar[bool] = True
    #: Whether it heeds `samples_in_use`, which spares that estimate a second compilation.
    can_thin: ClassVar[bool] = False
    #: Whether simulations take the commonest first choices from a table that is worked out on large banks.
    uses_opening: ClassVar[bool] = False

    @abstractmethod
    def serves(self, partner_share: float) -> bool:
        """Whether it can hold these beliefs, if this share of the prior's variance is the partner's."""

    def is_recommended(self, partner_share: float) -> bool:
        """Whether `auto` may choose it where it serves."""
        return True

    def check(self) -> None:
        """Refuse, with the cause, a model of a kind that it serves but that it cannot hold."""
        limits.EFFORT.check(self.effort)
        limits.SAMPLED_CELLS.check(self.cost.lexicons * self.theory.world.cells)

    @property
    @abstractmethod
    def default_effort(self) -> int:
        """The effort that the check of numerical error starts from; 0 where it is exact."""

    @property
    def most_effort(self) -> int:
        """The effort at which that check gives up."""
        return 64 * self.default_effort

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @property
    def sharing(self) -> Sharing:
        return Sharing.NO_ONE

    @property
    def takes_known_moments(self) -> bool:
        """Whether it has `end_episode_knowing`."""
        return False

    def samples_in_use(self, params: Params) -> Array:
        return jnp.asarray(params.get(SAMPLE_SHARE, 1) * self.effort).astype(jnp.int32)

    @abstractmethod
    def precompute(self, params: Params, key: Array) -> P: ...

    @abstractmethod
    def start(self, params: Params, key: Array) -> M:
        """The memory of an agent who has met no one."""

    @abstractmethod
    def meet(self, precomputed: P, memory: M, meeting: Meeting) -> B: ...

    @abstractmethod
    def observe(self, precomputed: P, belief: B, seen: Observation) -> B: ...

    def infer(self, precomputed: P, belief: B) -> B:
        """Do any work that `meet` and `observe` put off until an expectation is needed."""
        return belief

    @abstractmethod
    def expect(
        self, precomputed: P, belief: B, context: Array, quantity: Callable[[Tables], Array], at: Index
    ) -> Array:
        """The expectation of `quantity(tables)[at]`, whose last axis runs over lexicons."""

    @abstractmethod
    def mean_lexicon(self, precomputed: P, belief: B) -> Lexicon: ...

    def membership(self, precomputed: P, belief: B) -> Float[Array, " community"]:
        """The chance that the partner is of each community. Needed to serve hidden communities."""
        raise NotImplementedError

    @abstractmethod
    def end_episode(self, precomputed: P, belief: B) -> M: ...

    def end_episode_knowing(self, precomputed: P, belief: B, known: KnownMoments) -> M:
        """The same, given what the opening says that it should conclude about its first partner."""
        raise NotImplementedError
