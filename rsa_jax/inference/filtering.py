"""An assumed-density filter: one partner's lexicon as independent Gaussians, smooth in the parameters.

An observation moves the belief along the gradient of its log likelihood at the mean, by matching the mean
and variance of fixed points along that line. Correlations between cells are then dropped. This is cheap
where a lexicon is too large for a bank, but more points do not make it exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.special import ndtri

from rsa_jax.inference.belief import Meeting
from rsa_jax.inference.noise import Scores, lexicons_of
from rsa_jax.inference.private import Kit
from rsa_jax.inference.sites import Sites
from rsa_jax.model.logspace import floored
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Observation, Tables
from rsa_jax.model.theory import Theory


class Belief(NamedTuple):
    """About the standard scores of the lexicon, whose prior is N(0, I)."""

    mean: Float[Array, " cell"]
    variance: Float[Array, " cell"]
    #: Fixed standard normal points. The second half mirrors the first.
    noise: Scores

    @property
    def ess(self) -> Array:
        return jnp.array(jnp.inf)

    def points(self, noise: Scores) -> Scores:
        return self.mean[:, None] + jnp.sqrt(self.variance)[:, None] * noise


@dataclass(frozen=True)
class GaussianFilter:
    """For one episode, under a prior that declares its `scales`."""

    theory: Theory
    sites: Sites
    #: An even number of points.
    size: int

    def prepare(self, params: Params, key: Array) -> Kit:
        return Kit(params)

    def start(self, params: Params, key: Array) -> Belief:
        cells = max(self.sites.sizes)
        half = jax.random.normal(key, (cells, self.size // 2))
        half /= jnp.sqrt(jnp.square(half).mean(axis=1, keepdims=True))
        return Belief(jnp.zeros(cells), jnp.ones(cells), jnp.concatenate([half, -half], axis=1))

    def meet(self, kit: Kit, memory: Belief, meeting: Meeting) -> Belief:
        return memory

    def observe(self, kit: Kit, belief: Belief, seen: Observation) -> Belief:
        def log_likelihood(noise: Scores) -> Float[Array, " point"]:
            tables = self._tables(kit, belief.points(noise), seen.context)
            return seen.weight * floored(self.theory.likelihood(tables, seen, kit.params))

        slope = jax.grad(lambda noise: log_likelihood(noise).sum())(jnp.zeros((len(belief.mean), 1)))
        direction = slope / jnp.sqrt(jnp.square(slope).sum() + 1e-18)
        # Mirrored points share a place on the line, so that noise across it cancels to first order.
        along = np.tile(_quantiles(self.size // 2), 2)
        noise = belief.noise + direction * (along - (direction * belief.noise).sum(axis=0))
        weights = jax.nn.softmax(log_likelihood(noise))
        shift = jnp.sum(weights * along)
        # Points stand for slices of the line, so that even one of them leaves some variance.
        spread = jnp.sum(weights * jnp.square(along - shift)) + 1 - np.square(along).mean()
        mean = belief.points(direction * shift)[:, 0]
        variance = belief.variance * (1 + jnp.square(direction[:, 0]) * (spread - 1))
        if self.theory.fades:
            discount = kit.params["discount"]
            faded = 1 / (discount / variance + 1 - discount)
            mean, variance = discount * mean * faded / variance, faded
        return belief._replace(mean=mean, variance=variance)

    def infer(self, kit: Kit, belief: Belief) -> Belief:
        return belief

    def expect(
        self, kit: Kit, belief: Belief, context: Array, quantity: Callable[[Tables], Array], at: Any
    ) -> Array:
        return quantity(self._tables(kit, belief.points(belief.noise), context))[at].mean(axis=-1)

    def mean_lexicon(self, kit: Kit, belief: Belief) -> Lexicon:
        return lexicons_of(self.sites, kit.params, belief.points(belief.noise)).mean(axis=-1)

    def membership(self, kit: Kit, belief: Belief) -> Float[Array, " community"]:
        return jnp.ones(1)

    def part(self, kit: Kit, belief: Belief) -> Belief:
        return belief

    def _tables(self, kit: Kit, scores: Scores, context: Array) -> Tables:
        return self.theory.tables(lexicons_of(self.sites, kit.params, scores), context, kit.params)


def _quantiles(count: int) -> np.ndarray:
    """The means of `count` equally likely slices of a standard normal."""
    density = np.exp(-np.square(ndtri(np.linspace(0, 1, count + 1))) / 2) / np.sqrt(2 * np.pi)
    return -count * np.diff(density)
