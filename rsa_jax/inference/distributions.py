"""NumPyro's distributions, computed exactly at the edges of their ranges.

NumPyro keeps chances and draws a little away from 0 and 1. Evidence could then revive what a prior rules
out, and a sparse Beta, Gamma or Dirichlet would lose the mass that lies nearer an edge than a float can.
"""

from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jaxtyping import Float
from numpyro.distributions import Distribution, biject_to
from numpyro.distributions.discrete import ZeroInflatedLogits, ZeroInflatedProbs

from rsa_jax.inference.random_bits import log_gammas
from rsa_jax.model.logspace import floored, safe_log

Shape = tuple[int, ...]
#: The share of a site's draws that may be rounded to one edge.
MOST_AT_EDGE = 0.01


def base_of(distribution: Distribution) -> Distribution:
    """The distribution without its `expand` and `to_event`."""
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def is_fixed(distribution: Distribution) -> bool:
    return isinstance(base_of(distribution), dist.Delta)


def options_of(distribution: Distribution) -> Array:
    """The values that each entry of a discrete site can take."""
    return jnp.zeros(1) if is_fixed(distribution) else base_of(distribution).enumerate_support(False).ravel()


def log_chances(distribution: Distribution, value: Array) -> Array:
    """For each entry of a discrete site's value; `LOG_ZERO` where it is impossible."""
    base = base_of(distribution)
    if is_fixed(base):
        return jnp.zeros(())
    if type(base) in (dist.BernoulliProbs, dist.BinomialProbs):
        return _binomial(base, value, safe_log(base.probs), safe_log(1 - base.probs))
    if type(base) in (dist.BernoulliLogits, dist.BinomialLogits):
        return _binomial(base, value, *(floored(jax.nn.log_sigmoid(sign * base.logits)) for sign in (1, -1)))
    if isinstance(base, dist.CategoricalProbs):
        chosen = value[..., None] == jnp.arange(jnp.shape(base.probs)[-1])
        return safe_log(jnp.where(chosen, base.probs, 0.0).sum(axis=-1))
    if isinstance(base, ZeroInflatedProbs | ZeroInflatedLogits):
        drawn = safe_log(1 - base.gate) + log_chances(base.base_dist, value)
        return floored(jnp.logaddexp(drawn, safe_log(jnp.where(value == 0, base.gate, 0.0))))
    return floored(base.log_prob(value))


def _binomial(base: Distribution, successes: Array, log_success: Array, log_failure: Array) -> Array:
    if not hasattr(base, "total_count"):
        return jnp.where(successes == 1, log_success, log_failure)
    failures = base.total_count - successes
    ways = gammaln(base.total_count + 1.0) - gammaln(successes + 1.0) - gammaln(failures + 1.0)
    return floored(ways + successes * log_success + failures * log_failure)


class Coordinates(Protocol):
    """A site as a function of a latent value, which for a continuous site may be any real numbers."""

    @property
    def shape(self) -> Shape:
        """Of the latent value."""

    def draw(self, key: Array) -> Array: ...
    def value(self, latent: Array) -> Array: ...
    def log_density(self, latent: Array) -> Array: ...


def coordinates(distribution: Distribution, sample_shape: Shape) -> Coordinates:
    base, shape = base_of(distribution), distribution.shape(sample_shape)
    if distribution.support.is_discrete:
        return OptionNumbers(distribution, sample_shape)
    if type(base) is dist.Dirichlet:
        return LogRatios(jnp.broadcast_to(base.concentration, shape), whole=True)
    if type(base) is dist.Beta:
        both = [jnp.broadcast_to(each, shape) for each in (base.concentration1, base.concentration0)]
        return LogRatios(jnp.stack(both, axis=-1), whole=False)
    if type(base) in (dist.Gamma, dist.Chi2):
        return LogGamma(jnp.broadcast_to(base.concentration, shape), base.rate)
    return Unconstrained(distribution, sample_shape)


@dataclass(frozen=True)
class OptionNumbers:
    """A discrete site, by the place of each entry's value among its options."""

    distribution: Distribution
    sample_shape: Shape

    @property
    def shape(self) -> Shape:
        return self.distribution.shape(self.sample_shape)

    def draw(self, key: Array) -> Array:
        drawn = self.distribution.sample(key, self.sample_shape)
        return (drawn - options_of(self.distribution)[0]).astype(float)

    def value(self, latent: Array) -> Array:
        # NumPyro's finite supports are all runs of whole numbers.
        options = options_of(self.distribution)
        return options[0] + latent.astype(int).clip(0, len(options) - 1)

    def log_density(self, latent: Array) -> Array:
        return floored(log_chances(self.distribution, self.value(latent)).sum())


@dataclass(frozen=True)
class Unconstrained:
    """NumPyro's own transform to the distribution's support."""

    distribution: Distribution
    sample_shape: Shape

    @property
    def shape(self) -> Shape:
        return biject_to(self.distribution.support).inverse_shape(self.distribution.shape(self.sample_shape))

    def draw(self, key: Array) -> Array:
        return biject_to(self.distribution.support).inv(self.distribution.sample(key, self.sample_shape))

    def value(self, latent: Array) -> Array:
        return biject_to(self.distribution.support)(latent)

    def log_density(self, latent: Array) -> Array:
        value = self.value(latent)
        stretch = biject_to(self.distribution.support).log_abs_det_jacobian(latent, value)
        return jnp.sum(self.distribution.log_prob(value)) + jnp.sum(stretch)


@dataclass(frozen=True)
class LogRatios:
    """A Dirichlet, by the log of each share over the last. A Beta is the first of two shares."""

    concentration: Float[Array, "*batch share"]
    whole: bool

    @property
    def shape(self) -> Shape:
        return *self.concentration.shape[:-1], self.concentration.shape[-1] - 1

    def draw(self, key: Array) -> Array:
        logs = log_gammas(key, self.concentration)
        return logs[..., :-1] - logs[..., -1:]

    def value(self, latent: Array) -> Array:
        # As in NumPyro, a share can be the parameter of another site, so it is never quite 0 or 1.
        floats = jnp.finfo(latent.dtype)
        shares = jnp.exp(self._log_shares(latent)) if self.whole else jax.nn.sigmoid(latent[..., 0])
        return jnp.clip(shares, floats.tiny, 1 - floats.eps)

    def log_density(self, latent: Array) -> Array:
        normaliser = gammaln(self.concentration).sum() - gammaln(self.concentration.sum(axis=-1)).sum()
        return jnp.sum(self.concentration * self._log_shares(latent)) - normaliser

    def _log_shares(self, latent: Array) -> Array:
        return jax.nn.log_softmax(jnp.concatenate([latent, jnp.zeros_like(latent[..., :1])], axis=-1))


@dataclass(frozen=True)
class LogGamma:
    """A Gamma, by the log of its value times its rate."""

    concentration: Array
    rate: Array

    @property
    def shape(self) -> Shape:
        return self.concentration.shape

    def draw(self, key: Array) -> Array:
        return log_gammas(key, self.concentration)

    def value(self, latent: Array) -> Array:
        return jnp.maximum(jnp.exp(latent) / self.rate, jnp.finfo(latent.dtype).tiny)

    def log_density(self, latent: Array) -> Array:
        return jnp.sum(self.concentration * latent - jnp.exp(latent) - gammaln(self.concentration))


def piles_up(latents: Float[Array, "latent draw"]) -> Array:
    """Whether rounding has put many draws on one extreme value, where the density misdescribes them."""
    edges = jnp.stack([latents.min(axis=1), latents.max(axis=1)])[..., None]
    return ((latents == edges).sum(axis=-1) > 2 + MOST_AT_EDGE * latents.shape[1]).any()
