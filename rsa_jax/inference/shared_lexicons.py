"""Beliefs as weights on a fixed set of lexicons, whose tables many agents share.

An update adds one row of a table, and an expectation is a matrix product. An agent remembers
only how often it made each observation with each partner.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.inference.engine import Engine, Meeting, Pooling
from rsa_jax.inference.observations import ObservationCodes
from rsa_jax.inference.plain_weights import PlainWeights
from rsa_jax.inference.weights import LogPosterior, LogWeights, Posterior, average, log_posterior
from rsa_jax.model.logspace import IMPOSSIBLE, dot, from_best
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Index, Observation, Tables

#: A row that an agent gathers for itself costs about this many columns of a shared product, if rows are long.
GATHER_COST, LONG_ROW = 8, 64
SMALL_TABLE = 2048


class SharedTables[PriorTerms](NamedTuple):
    params: Params
    lexicons: Float[Array, "word object lexicon"]
    #: The tables of every context, on a first axis.
    tables: Tables
    likelihood: Float[Array, "observation lexicon"]
    #: What the engine needs to weight the lexicons for a new partner.
    prior: PriorTerms
    #: The exp of `likelihood`, where the engine multiplies.
    ratios: Float[Array, "observation lexicon"] | None = None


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
    posterior: LogPosterior | PlainWeights
    #: The log prior given other partners; by the partner's community where that is hidden.
    log_prior: Float[Array, "community lexicon"] | None
    #: As it was when they met. A trial changes only the fields below, however many partners there were.
    memory: CountMemory
    meeting: Meeting | None
    #: This partner's, where the agent remembers.
    counts: Float[Array, " observation"] | None
    #: The sum of the log discounts since they met.
    log_fading: Array | None
    #: The other partners' evidence when they met. If the engine keeps it, `posterior` lacks the prior.
    others: Float[Array, "partner lexicon"] | None = None
    #: The weights that this evidence, as it has faded by now, gives to the population's possible values.
    atoms: Float[Array, " atom"] | None = None

    @property
    def log_weights(self) -> LogWeights:
        return self.posterior.log_weights


@dataclass(frozen=True)
class SharedLexicons[PriorTerms](Engine[SharedTables[PriorTerms], CountMemory, CountBelief]):
    """The part that enumeration and banks share. They choose the lexicons and pool across partners."""

    #: Whether every agent is asked about every target and utterance.
    asks_all: bool = False
    #: Whether it keeps `PlainWeights`, which have no gradient. Only for an engine that `can_multiply`.
    multiplies: bool = False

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
    def can_multiply(self) -> bool:
        return not (self.theory.fades or self.theory.can_rule_out)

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

    def current(self, precomputed: SharedTables, belief: CountBelief) -> Posterior:
        """The belief's weights, with any part of them that the engine works out only when asked."""
        return belief.posterior

    def tabulate(self, params: Params, lexicons: Array, prior: PriorTerms) -> SharedTables:
        # XLA would work out the tables of a known lexicon while compiling, a thousand times more slowly.
        lexicons = jax.lax.optimization_barrier(lexicons) if lexicons.shape[-1] == 1 else lexicons
        contexts = jnp.arange(self.theory.count_tables)
        tables = jax.vmap(lambda context: self.theory.tables(lexicons, context, params))(contexts)
        likelihood = ObservationCodes(self.theory).log_likelihoods(tables, params)
        if not self.multiplies:
            return SharedTables(params, lexicons, tables, likelihood, prior)
        likelihood = from_best(likelihood, axis=1)
        return SharedTables(params, lexicons, tables, likelihood, prior, jnp.exp(likelihood))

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
        belief = self.believe(precomputed, memory, meeting, self.memory_shape.revisits or self.merges)
        return belief._replace(posterior=PlainWeights.of(belief.log_weights)) if self.multiplies else belief

    def believe(
        self, precomputed: SharedTables, memory: CountMemory, meeting: Meeting, may_be_known: bool
    ) -> CountBelief:
        log_prior = self.log_prior(precomputed, memory, meeting.slot)
        counts = None if memory.counts is None else memory.counts[meeting.slot]
        return CountBelief(
            posterior=self.posterior(precomputed, marginal(log_prior), counts if may_be_known else None),
            log_prior=log_prior if self.theory.fades or self.memory_shape.hidden else None,
            memory=memory,
            meeting=None if counts is None else meeting,
            counts=counts,
            log_fading=jnp.zeros(()) if self.theory.fades and counts is not None else None,
        )

    def posterior(
        self, precomputed: SharedTables, log_prior: LogWeights, counts: Array | None
    ) -> LogPosterior:
        if counts is None:
            return LogPosterior.of(log_prior)
        # A long history's evidence is so large that it would round the prior away.
        return LogPosterior.of(log_prior + from_best(self.evidence(precomputed, counts), axis=0))

    def evidence(self, precomputed: SharedTables, counts: Float[Array, " observation"]) -> LogWeights:
        return dot(counts, precomputed.likelihood)

    def observe(self, precomputed: SharedTables, belief: CountBelief, seen: Observation) -> CountBelief:
        code = ObservationCodes(self.theory).code(seen)
        row = seen.weight * _row(precomputed.likelihood, code, seen.spoke)
        discount = precomputed.params["discount"] if self.theory.fades else None
        if self.theory.can_rule_out:
            # An observation that the belief gives no chance at all is ignored, and fades nothing.
            possible = ~(
                (self.current(precomputed, belief).log_weights + row).max() < IMPOSSIBLE
            )  # A NaN must go on, to be noticed.
            seen, row = seen._replace(weight=possible * seen.weight), jnp.where(possible, row, 0.0)
            discount = None if discount is None else jnp.where(possible, discount, 1)
        if belief.counts is not None:
            belief = belief._replace(counts=belief.counts.at[code].add(seen.weight))
            if discount is not None and belief.log_fading is not None:
                belief = belief._replace(
                    counts=discount * belief.counts, log_fading=belief.log_fading + jnp.log(discount + 1e-30)
                )
        if isinstance(belief.posterior, PlainWeights):
            assert precomputed.ratios is not None
            code = jnp.where(seen.weight > 0, code, -1)
            return belief._replace(
                posterior=belief.posterior.after(code, precomputed.ratios, precomputed.likelihood)
            )
        log_prior = 0.0 if belief.log_prior is None else marginal(belief.log_prior)
        return belief._replace(
            posterior=LogPosterior.of(log_posterior(belief.log_weights, row, log_prior, discount))
        )

    def expect(
        self,
        precomputed: SharedTables,
        belief: CountBelief,
        context: Array,
        quantity: Callable[[Tables], Array],
        at: Index,
    ) -> Array:
        every, place = _without_fixed_indices(jax.vmap(quantity)(precomputed.tables), context, at)
        posterior = self.current(precomputed, belief)
        own, weights, total = every[place], posterior.weights, posterior.total
        if self.asks_all or every.size // own.size * min(len(weights), LONG_ROW) < GATHER_COST * LONG_ROW:
            # One product for all that a batch of agents may ask lets them share it.
            return dot(weights, jnp.moveaxis(every, -1, 0))[place] / total
        return (own * weights).sum(axis=-1) / total

    def mean_lexicon(self, precomputed: SharedTables, belief: CountBelief) -> Lexicon:
        return average(precomputed.lexicons, self.current(precomputed, belief).log_weights)

    def membership(self, precomputed: SharedTables, belief: CountBelief) -> Float[Array, " community"]:
        assert belief.log_prior is not None
        return average(jax.nn.softmax(belief.log_prior, axis=0), belief.log_weights)

    def end_episode(self, precomputed: SharedTables, belief: CountBelief) -> CountMemory:
        return remembered(belief)


def remembered(belief: CountBelief) -> CountMemory:
    """The memory, brought up to date with the present meeting."""
    memory = belief.memory
    if memory.counts is None or belief.meeting is None:
        return memory
    counts, log_fading = memory.counts, memory.log_fading
    if belief.log_fading is not None:
        counts *= jnp.exp(belief.log_fading)
        log_fading = None if log_fading is None else log_fading + belief.log_fading
    return memory._replace(counts=counts.at[belief.meeting.slot].set(belief.counts), log_fading=log_fading)


def marginal(log_prior: Float[Array, "community lexicon"]) -> LogWeights:
    return log_prior[0] if len(log_prior) == 1 else jax.nn.logsumexp(log_prior, axis=0)


def _row(likelihood: Float[Array, "observation lexicon"], code: Array, spoke: Array) -> LogWeights:
    if likelihood.size > SMALL_TABLE:
        return likelihood[code]
    # All the runs of a batch have the same speaker, so each run then chooses among half as many rows.
    return likelihood.reshape(2, -1, likelihood.shape[1])[spoke.astype(int)][code % (len(likelihood) // 2)]


def _without_fixed_indices(every: Array, context: Array, at: Index) -> tuple[Array, tuple]:
    """Apply the indices that are the same for all agents. Gives the rest of the table, and the others."""
    place = context, *(at if isinstance(at, tuple) else (at,))
    if not all(
        isinstance(each, slice) or (each is not None and each is not ... and jnp.ndim(each) == 0)
        for each in place
    ):
        return every, place
    is_fixed = [isinstance(each, int | np.integer) for each in place]
    fixed = tuple(each if flag else slice(None) for each, flag in zip(place, is_fixed, strict=True))
    return every[fixed], tuple(each for each, flag in zip(place, is_fixed, strict=True) if not flag)
