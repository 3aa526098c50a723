"""An assumed-density filter: one partner's lexicon as independent Gaussians, smooth in the parameters.

An observation moves the belief along the gradient of its log likelihood at the mean, by matching the mean
and variance of fixed points along that line. Correlations between cells are then dropped. This is cheap
where a lexicon is too large for a bank, but more points do not make it exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.special import ndtri

from rsa_jax.errors import InputError
from rsa_jax.inference.engine import Cost, Engine, Meeting, ParamsOnly
from rsa_jax.inference.noise import StandardScores, lexicons_of
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.priors import NormalLevels
from rsa_jax.model.rules import Index, Observation, Tables


class FilterBelief(NamedTuple):
    """About the standard scores of the lexicon, whose prior is N(0, I)."""

    mean: Float[Array, " cell"]
    variance: Float[Array, " cell"]
    #: Fixed standard normal points. The second half mirrors the first.
    noise: StandardScores

    @property
    def ess(self) -> Array:
        return jnp.array(jnp.inf)

    def points(self, noise: StandardScores) -> StandardScores:
        return self.mean[:, None] + jnp.sqrt(self.variance)[:, None] * noise


@dataclass(frozen=True)
class GaussianFilter(Engine[ParamsOnly, FilterBelief, FilterBelief]):
    """Only fits use it, so it is not in the registry. Its effort is an even number of points."""

    has_gradients = True

    def serves(self, partner_share: float) -> bool:
        return True

    def check(self) -> None:
        if not isinstance(self.sites.prior, NormalLevels):
            raise InputError("the engine 'filter' needs an RSA agent with the prior 'gaussian' or 'beta'")
        if self.memory_shape.remembers or self.memory_shape.hidden:
            raise InputError("the engine 'filter' needs games of one episode, and built-in decision rules")
        if self.effort % 2 or self.effort < 4:
            raise InputError("the engine 'filter' needs an even effort of 4 or more")

    @property
    def default_effort(self) -> int:
        return 16

    @property
    def cost(self) -> Cost:
        return Cost(self.effort, work=8, floats=2 * math.prod(self.theory.world.shape))

    def precompute(self, params: Params, key: Array) -> ParamsOnly:
        return ParamsOnly(params)

    def start(self, params: Params, key: Array) -> FilterBelief:
        cells = max(self.sites.sizes)
        half = jax.random.normal(key, (cells, self.effort // 2))
        half /= jnp.sqrt(jnp.square(half).mean(axis=1, keepdims=True))
        return FilterBelief(jnp.zeros(cells), jnp.ones(cells), jnp.concatenate([half, -half], axis=1))

    def meet(self, precomputed: ParamsOnly, memory: FilterBelief, meeting: Meeting) -> FilterBelief:
        return memory

    def observe(self, precomputed: ParamsOnly, belief: FilterBelief, seen: Observation) -> FilterBelief:
        def log_likelihood(noise: StandardScores) -> Float[Array, " point"]:
            tables = self._tables(precomputed, belief.points(noise), seen.context)
            return seen.weight * self.theory.score(tables, seen, precomputed.params)

        slope = jax.grad(lambda noise: log_likelihood(noise).sum())(jnp.zeros((len(belief.mean), 1)))
        direction = slope / jnp.sqrt(jnp.square(slope).sum() + 1e-18)
        # Mirrored points share a place on the line, so that noise across it cancels to first order.
        along = np.tile(_quantiles(self.effort // 2), 2)
        noise = belief.noise + direction * (along - (direction * belief.noise).sum(axis=0))
        weights = jax.nn.softmax(log_likelihood(noise))
        shift = jnp.sum(weights * along)
        # Points stand for slices of the line, so that even one of them leaves some variance.
        spread = jnp.sum(weights * jnp.square(along - shift)) + 1 - np.square(along).mean()
        mean = belief.points(direction * shift)[:, 0]
        variance = belief.variance * (1 + jnp.square(direction[:, 0]) * (spread - 1))
        if self.theory.fades:
            discount = precomputed.params["discount"]
            faded = 1 / (discount / variance + 1 - discount)
            mean, variance = discount * mean * faded / variance, faded
        return belief._replace(mean=mean, variance=variance)

    def expect(
        self,
        precomputed: ParamsOnly,
        belief: FilterBelief,
        context: Array,
        quantity: Callable[[Tables], Array],
        at: Index,
    ) -> Array:
        return quantity(self._tables(precomputed, belief.points(belief.noise), context))[at].mean(axis=-1)

    def mean_lexicon(self, precomputed: ParamsOnly, belief: FilterBelief) -> Lexicon:
        return lexicons_of(self.sites, precomputed.params, belief.points(belief.noise)).mean(axis=-1)

    def end_episode(self, precomputed: ParamsOnly, belief: FilterBelief) -> FilterBelief:
        return belief

    def _tables(self, precomputed: ParamsOnly, scores: StandardScores, context: Array) -> Tables:
        return self.theory.tables(
            lexicons_of(self.sites, precomputed.params, scores), context, precomputed.params
        )


def _quantiles(count: int) -> np.ndarray:
    """The means of `count` equally likely slices of a standard normal."""
    density = np.exp(-np.square(ndtri(np.linspace(0, 1, count + 1))) / 2) / np.sqrt(2 * np.pi)
    return -count * np.diff(density)
