"""Beliefs as weights on a fixed set of lexicons, whose tables many agents share.

An update adds one row of a table, and an expectation is a matrix product. An agent remembers
only how often it made each observation with each partner.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.inference.engine import Engine, Meeting, Pooling
from rsa_jax.inference.observations import ObservationCodes
from rsa_jax.inference.weights import LogWeights, average, update
from rsa_jax.model.logspace import IMPOSSIBLE, dot, from_best
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Index, Observation, Tables

#: A row that an agent gathers for itself costs about this many columns of a shared product, if rows are long.
GATHER_COST, LONG_ROW = 8, 64
PriorTerms = TypeVar("PriorTerms")


class SharedTables(NamedTuple, Generic[PriorTerms]):
    params: Params
    lexicons: Float[Array, "word object lexicon"]
    #: The tables of every context, on a first axis.
    tables: Tables
    likelihood: Float[Array, "observation lexicon"]
    #: What the engine needs to weight the lexicons for a new partner.
    prior: PriorTerms


class CountMemory(NamedTuple):
    counts: Float[Array, "slot observation"] | None
    communities: Int[Array, " slot"] | None
    ess: Array
    #: What each partner has shown about its community, if the engine sums that up.
    messages: Float[Array, "slot ..."] | None = None
    #: The sum of the log discounts so far.
    log_fading: Array | None = None


class PartnerRecord(NamedTuple):
    """What an agent knew of one partner when they last parted."""

    counts: Float[Array, " observation"]
    messages: Array | None
    log_fading: Array | None


class CountBelief(NamedTuple):
    log_weights: LogWeights
    #: The log prior given other partners; by the partner's community where that is hidden.
    log_prior: Float[Array, "community lexicon"] | None
    meeting: Meeting | None
    memory: CountMemory


@dataclass(frozen=True)
class SharedLexicons(Engine[SharedTables[PriorTerms], CountMemory, CountBelief]):
    """The part that enumeration and banks share. They choose the lexicons and pool across partners."""

    #: Whether every agent is asked about every target and utterance.
    asks_all: bool = False

    is_smooth = True

    @property
    @abstractmethod
    def pools(self) -> bool:
        """Whether one partner's evidence moves the prior for another."""

    @property
    def merges(self) -> bool:
        """Whether some partners must have the very same lexicon, and so share a slot."""
        return self.pooling is Pooling.COMPLETE

    @property
    def archives(self) -> bool:
        """Whether past partners' records can wait outside the memory, so that no trial pays for them.

        The memory then needs two slots: the current partner's, and one for the sum of the others' messages.
        """
        return not (self.merges or self.pools)

    def record(self, memory: CountMemory) -> PartnerRecord:
        assert memory.counts is not None
        return PartnerRecord(
            memory.counts[0], None if memory.messages is None else memory.messages[0], memory.log_fading
        )

    def recall(self, memory: CountMemory, record: PartnerRecord) -> CountMemory:
        """Make the partner of this record the current one."""
        assert memory.counts is not None
        counts, messages = record.counts, memory.messages
        if memory.log_fading is not None and record.log_fading is not None:
            counts *= jnp.exp(memory.log_fading - record.log_fading)
        if messages is not None and record.messages is not None:
            messages = jnp.stack(
                [record.messages, messages[0] + messages[1] - record.messages, *messages[2:]]
            )
        return memory._replace(counts=memory.counts.at[0].set(counts), messages=messages)

    @abstractmethod
    def slot(self, precomputed: SharedTables, meeting: Meeting) -> Array:
        """Where this partner's counts are kept."""

    @abstractmethod
    def log_prior(
        self, precomputed: SharedTables, memory: CountMemory, slot: Array
    ) -> Float[Array, "community lexicon"]:
        """The lexicons' log weights for the partner in `slot`, given the other partners."""

    def rediscount(self, precomputed: SharedTables, memory: CountMemory, meeting: Meeting) -> CountMemory:
        """Bring the messages up to date with counts that have faded."""
        return memory

    def tabulate(self, params: Params, lexicons: Array, prior: PriorTerms) -> SharedTables:
        # XLA would work out the tables of a known lexicon while compiling, a thousand times more slowly.
        lexicons = jax.lax.optimization_barrier(lexicons) if lexicons.shape[-1] == 1 else lexicons
        contexts = jnp.arange(self.theory.count_tables)
        tables = jax.vmap(lambda context: self.theory.tables(lexicons, context, params))(contexts)
        likelihood = ObservationCodes(self.theory).log_likelihoods(tables, params)
        return SharedTables(params, lexicons, tables, likelihood, prior)

    def start(self, params: Params, key: Array) -> CountMemory:
        if not self.memory_shape.remembers:
            return CountMemory(None, None, jnp.array(jnp.inf))
        slots = max(self.memory_shape.partners + 1, self.memory_shape.imagined_communities)
        counts = jnp.zeros((slots, len(ObservationCodes(self.theory))))
        log_fading = jnp.zeros(()) if self.theory.fades and self.archives else None
        return CountMemory(counts, jnp.zeros(slots, jnp.int32), jnp.array(jnp.inf), log_fading=log_fading)

    def meet(self, precomputed: SharedTables, memory: CountMemory, meeting: Meeting) -> CountBelief:
        meeting = meeting._replace(slot=self.slot(precomputed, meeting))
        if memory.communities is not None:
            memory = memory._replace(communities=memory.communities.at[meeting.slot].set(meeting.community))
        return self._believe(precomputed, memory, meeting, self.memory_shape.revisits or self.merges)

    def _believe(
        self, precomputed: SharedTables, memory: CountMemory, meeting: Meeting, with_evidence: bool
    ) -> CountBelief:
        log_prior = self.log_prior(precomputed, memory, meeting.slot)
        log_weights = marginal(log_prior)
        if with_evidence and memory.counts is not None:
            log_weights += from_best(self.evidence(precomputed, memory.counts[meeting.slot]), axis=0)
        kept = log_prior if self.theory.fades or self.memory_shape.hidden else None
        return CountBelief(
            from_best(log_weights, axis=0), kept, meeting if self.memory_shape.remembers else None, memory
        )

    def evidence(self, precomputed: SharedTables, counts: Float[Array, " observation"]) -> LogWeights:
        return dot(counts, precomputed.likelihood)

    def observe(self, precomputed: SharedTables, belief: CountBelief, seen: Observation) -> CountBelief:
        code = ObservationCodes(self.theory).code(seen)
        row = seen.weight * precomputed.likelihood[code]
        discount = precomputed.params["discount"] if self.theory.fades else None
        memory, meeting = belief.memory, belief.meeting
        if memory.counts is not None and meeting is not None:
            possible = (belief.log_weights + row).max() >= IMPOSSIBLE if self.theory.can_rule_out else True
            counts = memory.counts.at[meeting.slot, code].add(seen.weight * possible)
            fading = 1.0 if discount is None else jnp.where(possible, discount, 1)
            memory = memory._replace(
                counts=counts if discount is None else fading * counts,
                log_fading=None if memory.log_fading is None else memory.log_fading + jnp.log(fading + 1e-30),
            )
            if discount is not None and self.pools:
                return self._believe(
                    precomputed, self.rediscount(precomputed, memory, meeting), meeting, True
                )
        log_prior = 0.0 if belief.log_prior is None else marginal(belief.log_prior)
        return belief._replace(
            log_weights=update(belief.log_weights, row, log_prior, discount), memory=memory
        )

    def expect(
        self,
        precomputed: SharedTables,
        belief: CountBelief,
        context: Array,
        quantity: Callable[[Tables], Array],
        at: Index,
    ) -> Array:
        place = context, *(at if isinstance(at, tuple) else (at,))
        every, weights = jax.vmap(quantity)(precomputed.tables), jnp.exp(belief.log_weights)
        own = every[place]
        if self.asks_all or every.size // own.size * min(len(weights), LONG_ROW) < GATHER_COST * LONG_ROW:
            # One product for all that a batch of agents may ask lets them share it.
            return (dot(weights, jnp.moveaxis(every, -1, 0)) / weights.sum())[place]
        # Some versions of XLA are slow at a batch of thin products, and all at a sum without the `where`.
        return jnp.where(weights == 0, 0.0, own * weights).sum(axis=-1) / weights.sum()

    def mean_lexicon(self, precomputed: SharedTables, belief: CountBelief) -> Lexicon:
        return average(precomputed.lexicons, belief.log_weights)

    def membership(self, precomputed: SharedTables, belief: CountBelief) -> Float[Array, " community"]:
        assert belief.log_prior is not None
        return average(jax.nn.softmax(belief.log_prior, axis=0), belief.log_weights)

    def end_episode(self, precomputed: SharedTables, belief: CountBelief) -> CountMemory:
        return belief.memory


def marginal(log_prior: Float[Array, "community lexicon"]) -> LogWeights:
    return log_prior[0] if len(log_prior) == 1 else jax.nn.logsumexp(log_prior, axis=0)
