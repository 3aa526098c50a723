"""Reading a NumPyro prior: its sites, who shares each, and its density."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions import biject_to

from rsa_jax.errors import InputError
from rsa_jax.experiment.world import World
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.priors import LEVELS, Prior

#: Unconstrained values of the continuous sites: a vector for each level.
Latents = tuple[Array, Array, Array]
#: NumPyro has one stack of handlers for all threads, so they must take turns to trace.
HANDLERS = threading.RLock()


class Site(NamedTuple):
    name: str
    level: int
    #: For a continuous site, the shape of its unconstrained value.
    shape: tuple[int, ...]
    #: The size of a discrete site's support; 0 for a continuous site.
    options: int


@dataclass(frozen=True)
class Sites:
    prior: Prior
    world: World
    sites: tuple[Site, ...]

    @property
    def discrete(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.options)

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many numbers each level has."""
        return tuple(
            sum(math.prod(site.shape) for site in self.sites if site.level == level) for level in range(3)
        )

    def run(
        self, params: Params, values: Mapping[str, Any], key: Array | None = None
    ) -> tuple[Lexicon, dict]:
        """The lexicon and sample sites, with `values` substituted and the other sites drawn."""
        return _traced(self.prior, self.world, params, key, lambda site: values.get(site["name"]))

    def draw(self, params: Params, key: Array, *upper: Array) -> Latents:
        """Draw the levels below those given."""
        given = self._by_name(upper)
        trace = _traced(self.prior, self.world, params, key, _constrain(given))[1]
        drawn: list[list[Array]] = [[jnp.zeros(0)] for _ in LEVELS]
        for site in self.sites:
            entry = trace[site.name]
            drawn[site.level].append(jnp.ravel(biject_to(entry["fn"].support).inv(entry["value"])))
        population, community, partner = (*upper, *map(jnp.concatenate, drawn[len(upper) :]))
        return population, community, partner

    def evaluate(self, params: Params, *latents: Array) -> tuple[Lexicon, Float[Array, " level"]]:
        """The lexicon, and each level's log density given those above it."""
        given = self._by_name(latents)
        lexicon, trace = _traced(self.prior, self.world, params, None, _constrain(given))
        densities = [jnp.zeros(())] * len(LEVELS)
        for site in self.sites:
            distribution, value = trace[site.name]["fn"], trace[site.name]["value"]
            stretch = biject_to(distribution.support).log_abs_det_jacobian(given[site.name], value)
            densities[site.level] += jnp.sum(distribution.log_prob(value)) + jnp.sum(stretch)
        return lexicon, jnp.stack(densities)

    def _by_name(self, latents: tuple[Array, ...]) -> dict[str, Array]:
        values, used = {}, [0] * len(LEVELS)
        for site in self.sites:
            if site.level < len(latents):
                start = used[site.level]
                used[site.level] += math.prod(site.shape)
                values[site.name] = latents[site.level][start : used[site.level]].reshape(site.shape)
        return values


def read_sites(prior: Prior, world: World, params: Params) -> Sites:
    """Trace a prior once, without computing anything, and refuse one that no engine could use."""
    found: list[Site] = []

    def inspect(params: Params) -> Lexicon:
        lexicon, trace = _traced(prior, world, params, jax.random.key(0), lambda site: None)
        found.extend(_describe(name, entry) for name, entry in trace.items())
        return lexicon

    shape = jax.eval_shape(inspect, params).shape
    if shape != world.shape:
        raise InputError(f"the prior returns shape {shape}; a lexicon is words by objects, {world.shape}")
    if not found:
        raise InputError("the prior has no numpyro.sample site; it needs one such as 'partner'")
    return Sites(prior, world, tuple(found))


def _describe(name: str, entry: dict) -> Site:
    level = next((level for level, start in enumerate(LEVELS) if name.startswith(start)), None)
    if level is None or entry["is_observed"]:
        raise InputError(
            f"the prior's site {name!r} must be unobserved, and its name must start with who shares it: "
            "population, community or partner"
        )
    distribution, shape = entry["fn"], jnp.shape(entry["value"])
    if not distribution.support.is_discrete:
        return Site(name, level, biject_to(distribution.support).inverse_shape(shape), 0)
    if not distribution.has_enumerate_support:
        raise InputError(
            f"the prior's site {name!r} is discrete, so it needs a finite support without to_event"
        )
    return Site(name, level, shape, len(distribution.enumerate_support(expand=False)))


def _constrain(values: Mapping[str, Array]) -> Callable[[dict], Any]:
    return lambda site: (
        biject_to(site["fn"].support)(values[site["name"]]) if site["name"] in values else None
    )


def _traced(
    prior: Prior, world: World, params: Params, key: Array | None, choose: Callable[[dict], Any]
) -> tuple[Lexicon, dict]:
    model = handlers.substitute(prior, substitute_fn=lambda s: choose(s) if s["type"] == "sample" else None)
    with HANDLERS, handlers.block(), handlers.trace() as trace:
        lexicon = (model if key is None else handlers.seed(model, key))(world, params)
    if lexicon is None:
        raise InputError("the prior returns nothing; it must return the partner's lexicon")
    return jnp.asarray(lexicon) * 1.0, {
        name: each for name, each in trace.items() if each["type"] == "sample"
    }
