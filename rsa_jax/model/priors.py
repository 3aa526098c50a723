"""The built-in priors over a partner's lexicon, as NumPyro models.

A prior takes the world and the parameters, and returns one partner's lexicon. The start of a
site's name says who shares its value: `population`, `community` or `partner`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr
from jaxtyping import Float
from scipy.special import roots_jacobi

from rsa_jax.experiment.world import World
from rsa_jax.model.meanings import Lexicon, Params

Prior = Callable[[World, Params], Lexicon]
LEVELS = ("population", "community", "partner")


@dataclass(frozen=True)
class Binned:
    """Each fit takes one of a few values, more often a high one for the object that the word leans to."""

    fits: tuple[float, ...]
    level: str

    def __call__(self, world: World, params: Params) -> Lexicon:
        slope = jnp.arange(len(self.fits)) - (len(self.fits) - 1) / 2
        direction = np.where(_free_cells(world), 1, -1)[..., None]
        chances = 1 / len(self.fits) + params["bias"] * direction * slope
        chances = _without_traces(chances)
        bins = numpyro.sample(self.level, dist.Categorical(chances / chances.sum(-1, keepdims=True)))
        return _whole_lexicon(jnp.asarray(self.fits)[bins], 1 - jnp.asarray(self.fits)[bins])


@dataclass(frozen=True)
class BetaFits:
    """Each fit is Beta(1 + 5 · bias, 1) toward the object that the word leans to."""

    level: str

    def __call__(self, world: World, params: Params) -> Lexicon:
        toward = _free_cells(world)
        score = numpyro.sample(self.level, dist.Normal().expand(toward.shape))
        log_leaning = log_ndtr(score) / (1 + 5 * params["bias"])
        leaning, other = jnp.exp(log_leaning), -jnp.expm1(log_leaning)
        return _whole_lexicon(jnp.where(toward, leaning, other), jnp.where(toward, other, leaning))

    def scales(self, params: Params) -> Float[Array, " level"]:
        return jnp.array([level == self.level for level in LEVELS], float)


@dataclass(frozen=True)
class Gaussian:
    """Each real meaning is ±bias plus a normal deviation at each of the three levels."""

    #: Where no two partners share anything, one site stands for all three, and samplers move a third as much.
    pooled: bool = True

    def __call__(self, world: World, params: Params) -> Lexicon:
        lexicon = self.mean(world, params)
        for level, sd in zip(LEVELS, self.scales(params), strict=True):
            if self.pooled or level == "partner":
                lexicon = lexicon + sd * numpyro.sample(level, dist.Normal().expand(world.shape))
        return lexicon

    def mean(self, world: World, params: Params) -> Lexicon:
        return params["bias"] * np.where(world.leaning, 1, -1)

    def scales(self, params: Params) -> Float[Array, " level"]:
        """Declares that the lexicon depends only on the sum of standard normal sites times these."""
        sds = jnp.stack([params[f"{level}_sd"] for level in LEVELS])
        return sds if self.pooled else jnp.array([0.0, 0.0, 1.0]) * jnp.linalg.norm(sds)


@dataclass(frozen=True)
class Categorical:
    """Each word means one object: the one that it leans to with chance 1 / objects + bias."""

    level: str

    def __call__(self, world: World, params: Params) -> Lexicon:
        return _one_object_each(world, self.level, 1 / len(world.objects) + params["bias"])


@dataclass(frozen=True)
class Hierarchical:
    """For each word, a ~ Beta(3, 2) and Θ ~ Beta(a, 1 − a); it means its object with chance Θ."""

    pooling: str
    shape: tuple[float, float] = (3.0, 2.0)

    def __call__(self, world: World, params: Params) -> Lexicon:
        if self.pooling != "partial":
            # With nothing shared above the lexicon, a and Θ integrate out to their mean.
            level = "partner" if self.pooling == "none" else "population"
            return _one_object_each(world, level, self.shape[0] / sum(self.shape))
        mean = numpyro.sample("population_mean", dist.Beta(*self.shape).expand([len(world.words)]))
        return _one_object_each(world, "partner", numpyro.sample("population", dist.Beta(mean, 1 - mean)))

    def atoms(self, world: World, partners: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Values and chances of the population's sites that are exact for this many partners.

        The chance of n partners' lexicons is a polynomial of degree n in each Θ, which Gauss
        quadrature integrates without error.
        """
        count = partners // 2 + 1
        means, mean_weights = _beta_nodes(*self.shape, count)
        inner = [_beta_nodes(mean, 1 - mean, count) for mean in means]
        fine = np.concatenate([nodes for nodes, _ in inner])
        weights = np.concatenate([outer * each for outer, (_, each) in zip(mean_weights, inner, strict=True)])
        polynomials = np.polynomial.legendre.legvander(2 * fine - 1, count - 1)
        basis = np.linalg.qr(np.sqrt(weights)[:, None] * polynomials)[0]
        nodes, vectors = np.linalg.eigh(basis.T @ (fine[:, None] * basis))
        choice = np.indices((count,) * len(world.words)).reshape(len(world.words), -1).T
        return {"population": nodes[choice]}, (vectors[0] ** 2)[choice].prod(axis=1)


def _beta_nodes(a: float, b: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore", divide="ignore"):  # SciPy computes 0/0 in a branch it discards.
        nodes, weights = roots_jacobi(count, b - 1, a - 1)
    return (nodes + 1) / 2, weights / weights.sum()


def _without_traces(chances: Array) -> Array:
    """At the largest bias, rounding must not leave what is ruled out a trace of either sign."""
    return jnp.where(chances < 1e-7, 0.0, chances)


def _free_cells(world: World) -> np.ndarray:
    """Whether each independent fit is one that its word leans to. Of two objects, o1's decides both."""
    return world.leaning[:, :1] if len(world.objects) == 2 else world.leaning


def _whole_lexicon(fits: Array, complements: Array) -> Lexicon:
    return jnp.concatenate([fits, complements], axis=1) if fits.shape[1] == 1 else fits


def _one_object_each(world: World, level: str, chance: Array | float) -> Lexicon:
    leaning = jnp.reshape(chance, (-1, 1))
    chances = jnp.where(world.leaning, leaning, (1 - leaning) / (len(world.objects) - 1))
    meant = numpyro.sample(level, dist.Categorical(jnp.minimum(_without_traces(chances), 1)))
    return jnp.eye(len(world.objects))[meant]
