"""Exact beliefs over every lexicon of a discrete prior."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.belief import Meeting, effective_size, typical_size
from rsa_jax.inference.constants import fresh_constants
from rsa_jax.inference.distributions import log_chances, options_of
from rsa_jax.inference.sites import Sites
from rsa_jax.inference.tabulated import Belief, Kit, Memory, Tabulated
from rsa_jax.model.logspace import LOG_ZERO, dot, floored, from_best, safe_log
from rsa_jax.model.meanings import Params


class Atoms(NamedTuple):
    """The population's possible values, and the chance of each lexicon under each."""

    log_chance: Float[Array, " atom"]
    lexicon: Float[Array, "atom lexicon"]


@dataclass(frozen=True)
class Enumeration(Tabulated):
    #: Draws of the population's sites, where a hierarchical prior declares no exact `atoms`.
    effort: int = 0

    @property
    def pools(self) -> bool:
        return len({site.level for site in self.sites.sites}) > 1

    @property
    def merges(self) -> bool:
        return all(site.level < 2 for site in self.sites.sites)

    def slot(self, kit: Kit, meeting: Meeting) -> Array:
        level = max(site.level for site in self.sites.sites)
        return (jnp.zeros_like(meeting.slot), meeting.community, meeting.slot)[level]

    @fresh_constants()
    def prepare(self, params: Params, key: Array) -> Kit:
        sites = lexicon_sites(self.sites)
        choices = np.indices([site.options for site in sites for _ in range(math.prod(site.shape))], np.int16)
        # XLA would otherwise work out the tables while compiling, a thousand times more slowly.
        choices = jax.lax.optimization_barrier(choices.reshape(len(choices), -1).T)

        def under(upper: dict[str, Array], choice: Any) -> tuple[Array, Array]:
            values, prototype = dict(upper), self.sites.run(params, upper, key)[1]
            for site in sites:
                own, choice = jnp.split(choice, [math.prod(site.shape)])
                values[site.name] = options_of(prototype[site.name].distribution)[own].reshape(site.shape)
            lexicon, trace = self.sites.run(params, values, key)
            chances = [log_chances(trace[site.name].distribution, values[site.name]).sum() for site in sites]
            return lexicon, floored(sum(chances))

        every = jax.vmap(under, (None, 0), (-1, 0))
        if not self.pools:
            return self.tabulate(params, *every({}, choices))
        upper, log_chance = self._atoms(params, key)
        lexicons = every(jax.tree.map(lambda values: values[0], upper), choices)[0]
        log_lexicon = jax.vmap(lambda values: every(values, choices)[1])(upper)
        return self.tabulate(params, lexicons, Atoms(log_chance, jnp.exp(log_lexicon)))

    def _atoms(self, params: Params, key: Array) -> tuple[dict[str, Array], Array]:
        if hasattr(self.sites.prior, "atoms"):
            values, chances = self.sites.prior.atoms(
                self.sites.world, self.horizon.partners + self.horizon.strangers
            )
            return jax.tree.map(jnp.asarray, values), jnp.log(chances)

        def draw(key: Array) -> dict[str, Array]:
            trace = self.sites.run(params, {}, key)[1]
            return {site.name: trace[site.name].value for site in self.sites.sites if site.level == 0}

        return jax.vmap(draw)(jax.random.split(key, self.effort)), jnp.zeros(self.effort)

    def log_prior(self, kit: Kit, memory: Memory, slot: Array) -> Float[Array, "1 lexicon"]:
        if not self.pools:
            return kit.prior[None]
        return safe_log(dot(self._atom_weights(kit, memory, slot), kit.prior.lexicon))[None]

    def part(self, kit: Kit, belief: Belief) -> Memory:
        memory = super().part(kit, belief)
        if not self.effort or memory.counts is None:
            return memory
        ess = effective_size(jnp.log(self._atom_weights(kit, memory, jnp.array(-1))))
        return memory._replace(ess=typical_size(memory.ess, ess, self.horizon))

    def _atom_weights(self, kit: Kit, memory: Memory, slot: Array) -> Float[Array, " atom"]:
        """The atoms' weights given every partner but the one in `slot`, up to a factor."""
        atoms = jnp.exp(kit.prior.log_chance)
        if memory.counts is None:
            return atoms
        evidence = dot(memory.counts[: self.horizon.partners], kit.likelihood)
        if self.effort:
            evidence = jnp.where(kit.prior.lexicon.any(axis=0), evidence, 2 * LOG_ZERO)
        others = jnp.arange(len(evidence))[:, None] != slot
        messages = jnp.where(others, dot(jnp.exp(from_best(evidence, axis=1)), kit.prior.lexicon.T), 1.0)
        if self.effort:
            # Drawn atoms can be extreme. If none fits every partner, the NaN is reported.
            some_fit = (messages > 0).all(axis=0).any()
            return jnp.where(some_fit, jax.nn.softmax(safe_log(messages).sum(axis=0)), jnp.nan)
        # Multiplied, since logs would take most of a run's time. Each factor is at least the chance of
        # the partner's likeliest lexicon, so rescaling now and then keeps the product in range.
        for number, message in enumerate(messages):
            atoms = message * (atoms / atoms.max() if number % 3 == 0 and number else atoms)
        return atoms


def lexicon_sites(sites: Sites) -> tuple:
    """The sites whose values make up the enumerated lexicons: those of the lowest level."""
    lowest = max(site.level for site in sites.sites)
    return tuple(site for site in sites.sites if site.level == lowest)


def count_lexicons(sites: Sites) -> int:
    return math.prod(site.options ** math.prod(site.shape) for site in lexicon_sites(sites))
