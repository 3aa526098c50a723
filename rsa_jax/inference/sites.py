"""Reading a NumPyro prior: its sites, who shares each, and its density."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpyro import handlers
from numpyro.distributions import Distribution, MaskedDistribution
from numpyro.primitives import Messenger

from rsa_jax.errors import InputError
from rsa_jax.experiment.world import World
from rsa_jax.inference.constants import fresh_constants
from rsa_jax.inference.distributions import (
    Coordinates,
    base_of,
    coordinates,
    is_fixed,
    options_of,
)
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.priors import LEVELS, Prior

#: Latent values of the sites: a vector for each level.
LevelLatents = tuple[Array, Array, Array]
#: NumPyro has one stack of handlers for all threads, so they must take turns to trace.
HANDLERS = threading.RLock()


class Site(NamedTuple):
    name: str
    level: int
    #: For a continuous site, the shape of its unconstrained value.
    shape: tuple[int, ...]
    #: The size of a discrete site's support; 0 for a continuous site.
    options: int


class SiteValue(NamedTuple):
    """A site in one run of the prior. Only one that has a latent value has the last two."""

    distribution: Distribution
    value: Array
    coordinates: Coordinates | None = None
    latent: Array | None = None


@dataclass(frozen=True)
class Sites:
    prior: Prior
    world: World
    sites: tuple[Site, ...]

    @property
    def discrete(self) -> tuple[Site, ...]:
        return tuple(site for site in self.sites if site.options)

    @property
    def levels(self) -> set[int]:
        """Those of `POPULATION`, `COMMUNITY` and `PARTNER` that have a site."""
        return {site.level for site in self.sites}

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many numbers each level has."""
        return tuple(
            sum(math.prod(site.shape) for site in self.sites if site.level == level) for level in range(3)
        )

    def options_at(self, level: int) -> np.ndarray:
        """How many values each number of a level can take; 0 where it is continuous."""
        own = [site for site in self.sites if site.level == level]
        return np.repeat([site.options for site in own], [math.prod(site.shape) for site in own]).astype(int)

    def run(
        self, params: Params, values: Mapping[str, Any], key: Array | None = None
    ) -> tuple[Lexicon, dict[str, SiteValue]]:
        """The lexicon and the sites, with `values` substituted and the other sites drawn."""
        return trace_prior(self.prior, self.world, params, values, key)

    def draw(self, params: Params, key: Array, *upper: Array) -> LevelLatents:
        """Draw the levels below those given."""
        trace = trace_prior(self.prior, self.world, params, {}, key, self._by_name(upper))[1]
        drawn: list[list[Array]] = [[jnp.zeros(0)] for _ in LEVELS]
        for site in self.sites:
            drawn[site.level].append(jnp.ravel(jnp.asarray(trace[site.name].latent)))
        population, community, partner = (*upper, *map(jnp.concatenate, drawn[len(upper) :]))
        return population, community, partner

    @fresh_constants()
    def evaluate(self, params: Params, *latents: Array) -> tuple[Lexicon, Float[Array, " level"]]:
        """The lexicon, and each level's log density given those above it."""
        given = self._by_name(latents)
        lexicon, trace = trace_prior(self.prior, self.world, params, {}, None, given)
        densities = [jnp.zeros(())] * len(LEVELS)
        for site in self.sites:
            own = trace[site.name].coordinates
            assert own is not None
            densities[site.level] += own.log_density(given[site.name])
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

    def inspect(params: Params) -> None:
        trace = trace_prior(prior, world, params, {}, jax.random.key(0))[1]
        found.extend(_describe(name, site) for name, site in trace.items() if not is_fixed(site.distribution))
        # A prior of nothing but Delta sites has one lexicon.
        found.extend(Site(name, _level(name), (), 1) for name in list(trace)[:1] if not found)

    jax.eval_shape(inspect, params)
    if not found:
        raise InputError("the prior has no numpyro.sample site; it needs one such as 'partner'")
    return Sites(prior, world, tuple(found))


def trace_prior(
    prior: Callable[[World, Params], Lexicon],
    world: World,
    params: Params,
    values: Mapping[str, Any],
    key: Array | None,
    latents: Mapping[str, Array] | None = None,
) -> tuple[Lexicon, dict[str, SiteValue]]:
    """Run the prior. A site takes its entry of `values`, else that of `latents`, else a draw."""
    sampler = _Sampler(values, latents, key)
    with HANDLERS, handlers.block(), sampler:
        lexicon = prior(world, params)
    if lexicon is None:
        raise InputError("the prior returns nothing; it must return the partner's lexicon")
    return jnp.asarray(lexicon) * 1.0, sampler.sites


class _Sampler(Messenger):
    def __init__(
        self, values: Mapping[str, Any], latents: Mapping[str, Array] | None, key: Array | None
    ) -> None:
        super().__init__()
        self.values, self.latents, self.key = values, latents or {}, key
        #: Whether discrete sites need latent values too, as they do for a sampler.
        self.all_latent = latents is not None
        self.sites: dict[str, SiteValue] = {}

    def process_message(self, message: dict[str, Any]) -> None:
        _refuse_unsupported(message)
        if message["type"] != "sample":
            return
        name = message["name"]
        if name in self.sites:
            raise InputError(f"the prior has two sites named {name!r}")
        self.sites[name] = self._site(name, message["fn"], message["kwargs"]["sample_shape"])
        message["value"] = self.sites[name].value

    def _site(self, name: str, distribution: Distribution, sample_shape: tuple[int, ...]) -> SiteValue:
        if is_fixed(distribution):
            return SiteValue(
                distribution, jnp.broadcast_to(base_of(distribution).v, distribution.shape(sample_shape))
            )
        if name in self.values:
            return SiteValue(distribution, self.values[name])
        key: Any = (
            None if name in self.latents else jax.random.fold_in(jnp.asarray(self.key), len(self.sites))
        )
        if distribution.support.is_discrete and not self.all_latent:
            return SiteValue(distribution, distribution.sample(key, sample_shape))
        own = coordinates(distribution, sample_shape)
        latent = self.latents[name] if name in self.latents else own.draw(key)
        return SiteValue(distribution, own.value(latent), own, latent)


def _refuse_unsupported(message: dict[str, Any]) -> None:
    """Engines would ignore these, or use one draw of them for every agent."""
    name, kind = message.get("name"), message["type"]
    if kind == "prng_key":
        raise InputError("the prior calls numpyro.prng_key; draw random numbers only with numpyro.sample")
    if kind == "plate" and message["args"][1] not in (None, message["args"][0]) and message["value"] is None:
        raise InputError(f"the prior's plate {name!r} is subsampled; a prior needs whole plates")
    if kind != "sample":
        return
    _level(name)
    if message["is_observed"] or message["value"] is not None:
        raise InputError(f"the prior's site {name!r} is observed or fixed by a handler; use a constant there")
    if message["scale"] is not None or isinstance(base_of(message["fn"]), MaskedDistribution):
        raise InputError(
            f"the prior's site {name!r} is scaled, masked or subsampled; write its own distribution"
        )
    if message["kwargs"]["rng_key"] is not None:
        raise InputError(
            f"the prior's site {name!r} has a seed of its own, so every agent would get one draw"
        )


def _level(name: Any) -> int:
    for level, start in enumerate(LEVELS):
        if str(name).startswith(start):
            return level
    raise InputError(
        f"the prior's site {name!r} must be unobserved, and its name must start with who shares it: "
        "population, community or partner"
    )


def _describe(name: str, site: SiteValue) -> Site:
    if site.coordinates is not None:
        return Site(name, _level(name), site.coordinates.shape, 0)
    base = base_of(site.distribution)
    if not base.has_enumerate_support or base.event_shape:
        raise InputError(
            f"the prior's site {name!r} is discrete, so each entry needs a finite list of values"
        )
    return Site(name, _level(name), jnp.shape(site.value), len(options_of(base)))
