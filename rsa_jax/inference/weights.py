"""Beliefs as log weights on lexicons: Bayes' rule, expectations and the effective sample size."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.model.logspace import IMPOSSIBLE, LOG_ZERO, dot, floored

LogWeights = Float[Array, " lexicon"]


class Posterior(Protocol):
    @property
    def log_weights(self) -> LogWeights:
        """The largest is near 0."""

    @property
    def weights(self) -> Float[Array, " lexicon"]:
        """Up to a factor."""

    @property
    def total(self) -> Array: ...


class LogPosterior(NamedTuple):
    """Log weights up to a constant. Their greatest is kept apart, since taking it off is one more pass."""

    values: LogWeights
    best: Array

    @classmethod
    def of(cls, values: LogWeights) -> LogPosterior:
        values = floored(values)
        return cls(values, jax.lax.stop_gradient(values).max())

    @property
    def log_weights(self) -> LogWeights:
        return self.values - self.best

    @property
    def weights(self) -> Float[Array, " lexicon"]:
        return jnp.exp(self.log_weights)

    @property
    def total(self) -> Array:
        return self.weights.sum()


def update(
    log_weights: LogWeights,
    log_likelihood: LogWeights,
    log_prior: LogWeights | float = 0.0,
    discount: ArrayLike | None = None,
) -> LogWeights:
    """Bayes' rule on weighted lexicons; then all the evidence so far, but not the prior, fades.

    The largest result is 0. An observation that the belief gives no chance at all is ignored.
    """
    # Minus infinity would make the discount's gradient NaN.
    log_weights, log_likelihood, log_prior = map(floored, (log_weights, log_likelihood, log_prior))
    posterior = floored(log_posterior(log_weights, log_likelihood, log_prior, discount))
    best = jax.lax.stop_gradient(posterior.max())
    updated = floored(posterior - best)
    return jnp.where(best < IMPOSSIBLE, log_weights, updated)


def log_posterior(
    log_weights: LogWeights,
    log_likelihood: LogWeights,
    log_prior: LogWeights | float,
    discount: ArrayLike | None,
) -> LogWeights:
    """`update` up to a constant, for finite arguments and an observation that is possible."""
    posterior = log_weights + log_likelihood
    return posterior if discount is None else discount * posterior + (1 - discount) * log_prior


def average(values: Float[Array, "*value lexicon"], log_weights: LogWeights) -> Float[Array, "*value"]:
    """The weighted mean over the last axis. The largest log weight must be near 0."""
    weights = jnp.exp(log_weights)
    return dot(values, weights) / weights.sum()


def effective_size(log_weights: LogWeights) -> Array:
    """The largest log weight must be near 0."""
    weights = jnp.exp(log_weights)
    return weights.sum() ** 2 / dot(weights, weights)


def thinned(log_weights: LogWeights, count: ArrayLike) -> LogWeights:
    """With no weight past the first `count` lexicons."""
    return jnp.where(jnp.arange(len(log_weights)) < count, log_weights, LOG_ZERO)


def typical_size(so_far: Array, latest: Array, episodes: int) -> Array:
    """The harmonic mean over episodes, since a few thin beliefs are usual after a misunderstanding."""
    return 1 / (1 / so_far + 1 / (latest * episodes))
