"""Beliefs as weights on a fixed set of lexicons, whose tables many agents share.

An update adds one row of a table, and an expectation is a matrix product. An agent remembers
only how often it made each observation with each partner.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.inference.belief import Horizon, LogWeights, Meeting, average, update
from rsa_jax.inference.sites import Sites
from rsa_jax.model.logspace import IMPOSSIBLE, dot, floored, from_best
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Observation, PartnerLikelihood, Tables
from rsa_jax.model.theory import Theory

#: A row that an agent gathers for itself costs about this many columns of a shared product, if rows are long.
GATHER_COST, LONG_ROW = 8, 64


class Kit(NamedTuple):
    params: Params
    lexicons: Float[Array, "word object lexicon"]
    #: The tables of every context, on a first axis.
    tables: Tables
    #: The same with the lexicons first, or a product with a batch of weights would transpose them every time.
    columns: Tables
    likelihood: Float[Array, "observation lexicon"]
    #: What the engine needs to weight the lexicons for a new partner.
    prior: Any


class Memory(NamedTuple):
    counts: Float[Array, "slot observation"] | None
    communities: Int[Array, " slot"] | None
    ess: Array
    #: What the engine has concluded from past partners.
    digest: Any = None
    #: How often the evidence has been discounted.
    fadings: Array | None = None


class PartnerRecord(NamedTuple):
    """What an agent knew of one partner when they last parted."""

    counts: Float[Array, " observation"]
    digest: Any
    fadings: Array | None


class Belief(NamedTuple):
    log_weights: LogWeights
    #: The log prior given other partners; by the partner's community where that is hidden.
    log_prior: Float[Array, "community lexicon"] | None
    meeting: Meeting | None
    memory: Memory


@dataclass(frozen=True)
class Tabulated:
    """The part that enumeration and banks share. They choose the lexicons and pool across partners."""

    theory: Theory
    sites: Sites
    horizon: Horizon
    _: KW_ONLY
    #: Whether an observation may have no chance under a belief.
    can_rule_out: bool = True
    #: Whether the speakers of a batch all have the same context and target.
    in_step: bool = False
    #: Whether every agent is asked about every target and utterance.
    asks_all: bool = False

    @property
    def pools(self) -> bool:
        """Whether one partner's evidence moves the prior for another."""
        raise NotImplementedError

    @property
    def merges(self) -> bool:
        """Whether some partners must have the very same lexicon, and so share a slot."""
        raise NotImplementedError

    @property
    def archives(self) -> bool:
        """Whether past partners' records can wait outside the memory, so that no trial pays for them.

        The memory then needs two slots: the current partner's, and one for the sum of the others' digests.
        """
        return not (self.merges or self.pools)

    def record(self, memory: Memory) -> PartnerRecord:
        assert memory.counts is not None
        return PartnerRecord(
            memory.counts[0], None if memory.digest is None else memory.digest[0], memory.fadings
        )

    def recall(self, params: Params, memory: Memory, record: PartnerRecord) -> Memory:
        """Make the partner of this record the current one."""
        assert memory.counts is not None
        counts, digest = record.counts, memory.digest
        if memory.fadings is not None and record.fadings is not None:
            counts *= params["discount"] ** (memory.fadings - record.fadings)
        if digest is not None:
            digest = jnp.stack([record.digest, digest[0] + digest[1] - record.digest, *digest[2:]])
        return memory._replace(counts=memory.counts.at[0].set(counts), digest=digest)

    def slot(self, kit: Kit, meeting: Meeting) -> Array:
        raise NotImplementedError

    def log_prior(self, kit: Kit, memory: Memory, slot: Array) -> Float[Array, "community lexicon"]:
        raise NotImplementedError

    def refade(self, kit: Kit, memory: Memory, meeting: Meeting) -> Memory:
        """Bring the digest up to date with counts that have faded."""
        return memory

    @property
    def _observations(self) -> tuple[int, ...]:
        """Role, context, utterance, and the one object that matters or, if both may, target and response."""
        world, objects = self.theory.world, 1 if isinstance(self.theory.likelihood, PartnerLikelihood) else 2
        return 2, len(world.contexts), len(world.utterances), *[len(world.objects)] * objects

    def _code(self, seen: Observation) -> Array:
        rule = self.theory.likelihood
        objects = (
            [rule.telling_object(seen)]
            if isinstance(rule, PartnerLikelihood)
            else [seen.target, seen.response]
        )
        place = seen.spoke.astype(int), seen.context, seen.utterance, *objects
        return jnp.ravel_multi_index(place, self._observations, mode="clip")

    def tabulate(self, params: Params, lexicons: Array, prior: Any) -> Kit:
        def in_context(context: Array) -> tuple[Tables, Array]:
            tables = self.theory.tables(lexicons, context, params)

            def score(spoke: Any, utterance: Array, *objects: Array) -> Array:
                seen = Observation(spoke, context, objects[0], utterance, objects[-1], jnp.array(1.0))
                return self.theory.likelihood(tables, seen, params)

            choices = np.indices(self._observations[2:]).reshape(len(self._observations) - 2, -1)
            return tables, floored(
                jnp.stack([jax.vmap(partial(score, spoke))(*choices) for spoke in (False, True)])
            )

        tables, rows = jax.vmap(in_context, out_axes=(0, 1))(jnp.arange(self._observations[1]))
        columns = jax.tree.map(lambda table: jnp.moveaxis(table, -1, 0), tables)
        return Kit(params, lexicons, tables, columns, rows.reshape(-1, lexicons.shape[-1]), prior)

    def start(self, params: Params, key: Array) -> Memory:
        if not self.horizon.remembers:
            return Memory(None, None, jnp.array(jnp.inf))
        slots = max(self.horizon.partners + 1, self.horizon.imagined_communities)
        counts = jnp.zeros((slots, np.prod(self._observations)))
        fadings = jnp.int32(0) if self.theory.fades and self.archives else None
        return Memory(counts, jnp.zeros(slots, jnp.int32), jnp.array(jnp.inf), fadings=fadings)

    def meet(self, kit: Kit, memory: Memory, meeting: Meeting) -> Belief:
        meeting = meeting._replace(slot=self.slot(kit, meeting))
        if memory.communities is not None:
            memory = memory._replace(communities=memory.communities.at[meeting.slot].set(meeting.community))
        return self._believe(kit, memory, meeting, self.horizon.revisits or self.merges)

    def _believe(self, kit: Kit, memory: Memory, meeting: Meeting, with_evidence: bool) -> Belief:
        log_prior = self.log_prior(kit, memory, meeting.slot)
        log_weights = marginal(log_prior)
        if with_evidence and memory.counts is not None:
            log_weights += from_best(self.evidence(kit, memory.counts[meeting.slot]), axis=0)
        kept = log_prior if self.theory.fades or self.horizon.hidden else None
        return Belief(
            from_best(log_weights, axis=0), kept, meeting if self.horizon.remembers else None, memory
        )

    def evidence(self, kit: Kit, counts: Float[Array, " observation"]) -> LogWeights:
        most = self.horizon.episodes * self.horizon.trials
        if most > 16 or len(counts) < GATHER_COST * most or kit.likelihood.shape[1] < LONG_ROW:
            return dot(counts, kit.likelihood)
        made = zip(*jax.lax.top_k(counts, most), strict=True)
        return reduce(jnp.add, (count * kit.likelihood[code] for count, code in made))

    def observe(self, kit: Kit, belief: Belief, seen: Observation) -> Belief:
        code = self._code(seen)
        row = seen.weight * kit.likelihood[code]
        discount = kit.params["discount"] if self.theory.fades else None
        memory, meeting = belief.memory, belief.meeting
        if memory.counts is not None and meeting is not None:
            possible = (belief.log_weights + row).max() >= IMPOSSIBLE if self.can_rule_out else True
            counts = memory.counts.at[meeting.slot, code].add(seen.weight * possible)
            memory = memory._replace(
                counts=counts if discount is None else jnp.where(possible, discount, 1) * counts,
                fadings=None if memory.fadings is None else memory.fadings + possible,
            )
            if discount is not None and self.pools:
                return self._believe(kit, self.refade(kit, memory, meeting), meeting, True)
        log_prior = 0.0 if belief.log_prior is None else marginal(belief.log_prior)
        return belief._replace(
            log_weights=update(belief.log_weights, row, log_prior, discount, self.can_rule_out), memory=memory
        )

    def infer(self, kit: Kit, belief: Belief) -> Belief:
        return belief

    def expect(
        self, kit: Kit, belief: Belief, context: Array, quantity: Callable[[Tables], Array], at: Any
    ) -> Array:
        place = context, *(at if isinstance(at, tuple) else (at,))
        if len(place) == 1 and self._observations[1] > 16:
            return average(
                quantity(jax.tree.map(lambda table: table[context], kit.tables)), belief.log_weights
            )
        every = jax.vmap(quantity)(kit.tables)
        own = every[place]
        weights = jnp.exp(belief.log_weights)
        if not self.asks_all and every.size >= GATHER_COST * own.size and len(weights) >= LONG_ROW:
            # Some versions of XLA are slow at a batch of thin products, and all at a sum without the `where`.
            return jnp.where(weights == 0, 0.0, own * weights).sum(axis=-1) / weights.sum()
        # One product for all that a batch of agents may ask lets them share it.
        columns = jax.vmap(quantity)(jax.tree.map(lambda table: jnp.moveaxis(table, 0, -1), kit.columns))
        columns = jnp.moveaxis(columns, -1, 0)
        if self.in_step and isinstance(at, tuple):
            return dot(weights, columns[:, *place]) / weights.sum()
        means = dot(weights, columns) / weights.sum()
        return means[place] if len(means) > 1 else means[0][at]

    def mean_lexicon(self, kit: Kit, belief: Belief) -> Lexicon:
        return average(kit.lexicons, belief.log_weights)

    def membership(self, kit: Kit, belief: Belief) -> Float[Array, " community"]:
        assert belief.log_prior is not None
        return average(jax.nn.softmax(belief.log_prior, axis=0), belief.log_weights)

    def part(self, kit: Kit, belief: Belief) -> Memory:
        return belief.memory


def marginal(log_prior: Float[Array, "community lexicon"]) -> LogWeights:
    return log_prior[0] if len(log_prior) == 1 else jax.nn.logsumexp(log_prior, axis=0)
