"""Exact beliefs over every lexicon of a discrete prior."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.belief import Meeting
from rsa_jax.inference.sites import Sites
from rsa_jax.inference.tabulated import Kit, Memory, Tabulated
from rsa_jax.model.logspace import dot, floored, from_best, safe_log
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

    def prepare(self, params: Params, key: Array) -> Kit:
        sites = lexicon_sites(self.sites)
        choices = np.indices([site.options for site in sites for _ in range(math.prod(site.shape))], np.int16)
        # XLA would otherwise work out the tables while compiling, a thousand times more slowly.
        choices = jax.lax.optimization_barrier(choices.reshape(len(choices), -1).T)

        def under(upper: dict[str, Array], choice: Any) -> tuple[Array, Array]:
            values, prototype = dict(upper), self.sites.run(params, upper, key)[1]
            for site in sites:
                own, choice = jnp.split(choice, [math.prod(site.shape)])
                support = prototype[site.name]["fn"].enumerate_support(expand=False).ravel()
                values[site.name] = support[own].reshape(site.shape)
            lexicon, trace = self.sites.run(params, values, key)
            chances = [_log_chance(trace[site.name]["fn"], values[site.name]) for site in sites]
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
                self.sites.world, self.horizon.episodes + self.horizon.strangers
            )
            return jax.tree.map(jnp.asarray, values), jnp.log(chances)

        def draw(key: Array) -> dict[str, Array]:
            trace = self.sites.run(params, {}, key)[1]
            return {site.name: trace[site.name]["value"] for site in self.sites.sites if site.level == 0}

        return jax.vmap(draw)(jax.random.split(key, self.effort)), jnp.zeros(self.effort)

    def log_prior(self, kit: Kit, memory: Memory, slot: Array) -> Float[Array, "1 lexicon"]:
        if not self.pools:
            return kit.prior[None]
        atoms = jnp.exp(kit.prior.log_chance)
        if memory.counts is not None:
            evidence = jnp.exp(from_best(dot(memory.counts[: self.horizon.episodes], kit.likelihood), axis=1))
            others = jnp.arange(len(evidence))[:, None] != slot
            # Multiplied, since logs would take most of a run's time. Each factor is at least the chance of
            # the partner's likeliest lexicon, so rescaling now and then keeps the product in range.
            for number, message in enumerate(jnp.where(others, dot(evidence, kit.prior.lexicon.T), 1.0)):
                atoms = message * (atoms / atoms.max() if number % 3 == 0 and number else atoms)
        return safe_log(dot(atoms, kit.prior.lexicon))[None]


def lexicon_sites(sites: Sites) -> tuple:
    """The sites whose values make up the enumerated lexicons: those of the lowest level."""
    lowest = max(site.level for site in sites.sites)
    return tuple(site for site in sites.sites if site.level == lowest)


def count_lexicons(sites: Sites) -> int:
    return math.prod(site.options ** math.prod(site.shape) for site in lexicon_sites(sites))


def _log_chance(distribution: Any, value: Array) -> Array:
    """NumPyro rounds a chance of 0 up to the least float, which would let evidence revive it."""
    log_chances = distribution.log_prob(value)
    least = math.log(jnp.finfo(log_chances.dtype).tiny) + 1
    return floored(jnp.where(log_chances < least, -jnp.inf, log_chances)).sum()
