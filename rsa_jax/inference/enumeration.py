"""Exact beliefs over every lexicon of a discrete prior."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.inference.constants import fresh_constants
from rsa_jax.inference.distributions import log_chances, options_of
from rsa_jax.inference.engine import EPISODE, Cost, Meeting, Sharing
from rsa_jax.inference.shared_lexicons import CountBelief, CountMemory, SharedLexicons, SharedTables
from rsa_jax.inference.sites import Site, Sites
from rsa_jax.inference.weights import (
    LogPosterior,
    LogWeights,
    Posterior,
    effective_size,
    thinned,
    typical_size,
)
from rsa_jax.layout.axes import padded_length
from rsa_jax.model.logspace import LOG_ZERO, dot, floored, from_best, safe_log
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import PARTNER, POPULATION
from rsa_jax.model.rules import Observation

ADVICE = "let auto sample other hierarchies"
#: That of one term of a matrix product, where updating one weight is 1.
PRODUCT_WORK = 1 / 32
#: With more atoms, their weights can be so small that a gradient would overflow unless they are rescaled.
FEW_ATOMS = 32
#: Pooling is compiled for this many numbers of partners met, from none to all.
STAGES = 3
#: Log likelihoods, of which each partner's greatest is 0.
Evidence = Float[Array, "partner lexicon"]


class Atoms(NamedTuple):
    """The population's possible values, and the chance of each lexicon under each."""

    log_chance: Float[Array, " atom"]
    lexicon: Float[Array, "atom lexicon"]


class PriorTimesEvidence(NamedTuple):
    """A posterior whose weights need no log of the prior."""

    prior: Float[Array, " lexicon"]
    evidence: Posterior

    @property
    def log_weights(self) -> LogWeights:
        return from_best(safe_log(self.prior) + self.evidence.log_weights, axis=0)

    @property
    def weights(self) -> Float[Array, " lexicon"]:
        return self.prior * self.evidence.weights

    @property
    def total(self) -> Array:
        return self.weights.sum()


@dataclass(frozen=True)
class Enumeration(SharedLexicons[Atoms | LogWeights]):
    """Its effort is the draws of the population's sites, where a hierarchical prior has no exact `atoms`."""

    def serves(self, partner_share: float) -> bool:
        return bool(self.sites.discrete) and not self.memory_shape.hidden

    def is_recommended(self, partner_share: float) -> bool:
        """Wherever it can hold the lexicons. Otherwise they are sampled."""
        try:
            replace(self, effort=self.default_effort).check()
        except InputError:
            return False
        return True

    def check(self) -> None:
        if not all(site.options for site in lexicon_sites(self.sites)):
            raise InputError(
                f"a prior with discrete sites needs only discrete ones at its lowest level; {ADVICE}"
            )
        if self.pools and self.sites.levels != {POPULATION, PARTNER}:
            raise InputError(
                f"above discrete 'partner' sites a prior can have only 'population' sites; {ADVICE}"
            )
        self.theory.world.check_table_size(self.cost.lexicons)
        limits.TABLE_CELLS.check(self.cost.lexicons * self.effort)

    @property
    def default_effort(self) -> int:
        return 1024 if self.pools and self._exact_atoms is None else 0

    @property
    def cost(self) -> Cost:
        lexicons = math.prod(site.options ** math.prod(site.shape) for site in lexicon_sites(self.sites))
        if self.effort or not (self.pools and self.memory_shape.remembers) or self._exact_atoms is None:
            return Cost(lexicons, work=1 + self.effort / 2, floats=1 + self.effort)
        # Each partner sends a message to each atom: after every trial if evidence fades, and else once.
        messages = len(self._exact_atoms[1]) * self.memory_shape.partners
        work = (
            messages * (PRODUCT_WORK + 1 / lexicons) / (1 if self.theory.fades else self.memory_shape.trials)
        )
        return Cost(lexicons, work=1 + work, floats=1 + messages / lexicons)

    @property
    def sharing(self) -> Sharing:
        # One draw of the population's sites for all would favour a word in every run.
        return Sharing.NO_ONE if self.effort else Sharing.EVERYONE

    @property
    def pools(self) -> bool:
        return len(self.sites.levels) > 1

    @property
    def merges(self) -> bool:
        return max(self.sites.levels) < PARTNER

    @cached_property
    def _exact_atoms(self) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
        return self.sites.prior.atoms(
            self.sites.world, self.memory_shape.partners + self.memory_shape.strangers
        )

    def slot(self, precomputed: SharedTables, meeting: Meeting) -> Array:
        return (jnp.zeros_like(meeting.slot), meeting.community, meeting.slot)[max(self.sites.levels)]

    @fresh_constants()
    def precompute(self, params: Params, key: Array) -> SharedTables:
        sites = lexicon_sites(self.sites)
        choices = np.indices([site.options for site in sites for _ in range(math.prod(site.shape))], np.int16)
        count = choices[0].size
        # Copies of the last lexicon, which get no weight, fill the axis up to a length that sums quickly.
        choices = np.pad(
            choices.reshape(len(choices), -1).T, [(0, padded_length(count) - count), (0, 0)], "edge"
        )
        # XLA would otherwise work out the tables while compiling, a thousand times more slowly.
        choices = jax.lax.optimization_barrier(choices)

        def under(upper: dict[str, Array], choice: Array) -> tuple[Array, Array]:
            values, prototype = dict(upper), self.sites.run(params, upper, key)[1]
            for site in sites:
                own, choice = jnp.split(choice, [math.prod(site.shape)])
                values[site.name] = options_of(prototype[site.name].distribution)[own].reshape(site.shape)
            lexicon, trace = self.sites.run(params, values, key)
            chances = [log_chances(trace[site.name].distribution, values[site.name]).sum() for site in sites]
            return lexicon, floored(sum(chances))

        def every(upper: dict[str, Array]) -> tuple[Array, Array]:
            lexicons, log_chances = jax.vmap(under, (None, 0), (-1, 0))(upper, choices)
            return lexicons, thinned(log_chances, count)

        if not self.pools:
            return self.tabulate(params, *every({}))
        upper, log_chance = self._atoms(params, key)
        lexicons = every(jax.tree.map(lambda values: values[0], upper))[0]
        log_lexicon = jax.vmap(lambda values: every(values)[1])(upper)
        return self.tabulate(params, lexicons, Atoms(log_chance, jnp.exp(log_lexicon)))

    def _atoms(self, params: Params, key: Array) -> tuple[dict[str, Array], Array]:
        if self._exact_atoms is not None:
            values, chances = self._exact_atoms
            return jax.tree.map(jnp.asarray, values), jnp.log(chances)

        def draw(key: Array) -> dict[str, Array]:
            trace = self.sites.run(params, {}, key)[1]
            return {
                site.name: trace[site.name].value for site in self.sites.sites if site.level == POPULATION
            }

        return jax.vmap(draw)(jax.random.split(key, self.effort)), jnp.zeros(self.effort)

    def log_prior(
        self, precomputed: SharedTables, memory: CountMemory, slot: Array
    ) -> Float[Array, "1 lexicon"]:
        if not self.pools:
            return precomputed.prior[None]
        atoms = self._atom_weights(precomputed, self._others(precomputed, memory, slot))
        return safe_log(self._pooled_prior(precomputed, atoms))[None]

    def believe(
        self, precomputed: SharedTables, memory: CountMemory, meeting: Meeting, may_be_known: bool
    ) -> CountBelief:
        if not (self.pools and self.theory.fades) or memory.counts is None:
            return super().believe(precomputed, memory, meeting, may_be_known)
        # The prior fades too, so it stays out of the posterior, and is worked out for each decision.
        counts, flat = memory.counts[meeting.slot], jnp.zeros(precomputed.likelihood.shape[1])
        others = self._others(precomputed, memory, meeting.slot)
        return CountBelief(
            posterior=self.posterior(precomputed, flat, counts if may_be_known else None),
            log_prior=None,
            memory=memory,
            meeting=meeting,
            counts=counts,
            log_fading=jnp.zeros(()),
            others=others,
            atoms=self._atom_weights(precomputed, others),
        )

    def observe(self, precomputed: SharedTables, belief: CountBelief, seen: Observation) -> CountBelief:
        belief = super().observe(precomputed, belief, seen)
        if belief.others is None or belief.log_fading is None:
            return belief
        return belief._replace(
            atoms=self._atom_weights(precomputed, belief.others, jnp.exp(belief.log_fading))
        )

    def current(self, precomputed: SharedTables, belief: CountBelief) -> Posterior:
        if belief.atoms is None:
            return belief.posterior
        prior = self._pooled_prior(precomputed, belief.atoms)
        if self.effort:  # Drawn atoms may give no chance at all to the lexicon that fits best.
            return LogPosterior.of(safe_log(prior) + belief.log_weights)
        return PriorTimesEvidence(prior, belief.posterior)

    def end_episode(self, precomputed: SharedTables, belief: CountBelief) -> CountMemory:
        memory = super().end_episode(precomputed, belief)
        if not self.effort or memory.counts is None:
            return memory
        evidence = self._evidence_of_each(precomputed, memory.counts[: self.memory_shape.partners])
        ess = effective_size(jnp.log(self._atom_weights(precomputed, evidence)))
        return memory._replace(ess=typical_size(memory.ess, ess, self.memory_shape.episodes))

    def _others(self, precomputed: SharedTables, memory: CountMemory, slot: Array) -> Evidence:
        """The evidence of every partner but the one in `slot`."""
        # A stranger's slot is the one after all the partners'.
        slots = jnp.arange(self.memory_shape.partners - (not self.memory_shape.strangers))
        if memory.counts is None or not len(slots):
            return jnp.zeros((0, precomputed.likelihood.shape[1]))
        counts = jnp.where(
            (slots < slot)[:, None], memory.counts[: len(slots)], memory.counts[1 : len(slots) + 1]
        )
        return self._evidence_of_each(precomputed, counts)

    def _evidence_of_each(
        self, precomputed: SharedTables, counts: Float[Array, "partner observation"]
    ) -> Evidence:
        evidence = self.evidence(precomputed, counts)
        if self.effort:
            evidence = jnp.where(precomputed.prior.lexicon.any(axis=0), evidence, 2 * LOG_ZERO)
        return from_best(evidence, axis=1)

    def _pooled_prior(self, precomputed: SharedTables, atoms: Array) -> Float[Array, " lexicon"]:
        if len(atoms) > FEW_ATOMS:
            atoms /= jax.lax.stop_gradient(atoms).max()
        return dot(atoms, precomputed.prior.lexicon)

    def _atom_weights(
        self, precomputed: SharedTables, evidence: Evidence, fade: ArrayLike = 1.0
    ) -> Float[Array, " atom"]:
        """The atoms' weights given these partners, up to a factor. Those not yet met are mostly skipped."""

        def given_first(count: int) -> Array:
            return self._weigh_atoms(precomputed, evidence[:count] * fade)

        if EPISODE not in precomputed.params or not len(evidence):
            return given_first(len(evidence))
        # Slots fill in the order of meeting. A stranger's other partners include the present one.
        met = precomputed.params[EPISODE] + self.memory_shape.strangers
        counts = np.unique(np.linspace(0, len(evidence), STAGES).round().astype(int))
        return jax.lax.switch((counts < met).sum(), [partial(given_first, count) for count in counts])

    def _weigh_atoms(self, precomputed: SharedTables, evidence: Evidence) -> Float[Array, " atom"]:
        atoms = jnp.exp(precomputed.prior.log_chance)
        messages = dot(jnp.exp(evidence), precomputed.prior.lexicon.T)
        if self.effort:
            # Drawn atoms can be extreme. If none fits every partner, the NaN is reported.
            some_fit = (messages > 0).all(axis=0).any()
            return jnp.where(some_fit, jax.nn.softmax(safe_log(messages).sum(axis=0)), jnp.nan)
        # Multiplied, since logs would take most of a run's time. Each factor is at least the chance of
        # the partner's likeliest lexicon, so rescaling now and then keeps the product in range.
        for number, message in enumerate(messages):
            atoms = message * (atoms / atoms.max() if number % 3 == 0 and number else atoms)
        return atoms


def lexicon_sites(sites: Sites) -> tuple[Site, ...]:
    """The sites whose values make up the enumerated lexicons: those of the lowest level."""
    return tuple(site for site in sites.sites if site.level == max(sites.levels))
