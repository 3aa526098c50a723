"""The built-in priors over a partner's lexicon, as NumPyro models.

A prior takes the world and the parameters, and returns one partner's lexicon. The start of a
site's name says who shares its value: `population`, `community` or `partner`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr
from jax.typing import ArrayLike
from jaxtyping import Float, Int
lazy from scipy.special import roots_jacobi

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.experiment.world import World
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.symmetry import Symmetries, symmetries_of

LEVELS = ("population", "community", "partner")
POPULATION, COMMUNITY, PARTNER = range(3)


class Prior(ABC):
    """A NumPyro model of one partner's lexicon.

    Subclasses are frozen dataclasses, so that equal priors share their kernels. The defaults assume nothing;
    what a subclass declares beyond them lets engines take short cuts.
    """

    @abstractmethod
    def __call__(self, world: World, params: Params) -> Lexicon: ...

    @property
    def has_zeros(self) -> bool:
        """Whether a lexicon may give an observation no chance at all."""
        return True

    def atoms(self, world: World, partners: int) -> tuple[dict[str, np.ndarray], np.ndarray] | None:
        """Values and chances of the population's sites that are exact for this many partners, if any are."""
        return None

    def symmetries(self, world: World, biased: bool) -> Symmetries | None:
        """The renamings that leave the prior unchanged, where `biased` says if `bias` may differ from 0."""
        return None


class SymmetricPrior(Prior):
    """A prior that tells words apart only by the objects that they lean to."""

    def symmetries(self, world: World, biased: bool) -> Symmetries:
        return symmetries_of(world, leaning=biased)


class NormalLevels(Prior):
    """A prior whose lexicon depends only on a weighted sum of standard normal sites, one for each level."""

    @abstractmethod
    def scales(self, params: Params) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
        """The weights of the population's site, the community's and the partner's."""

    @property
    def has_zeros(self) -> bool:
        return False

    def without_pooling(self) -> NormalLevels:
        """The same prior over one partner, perhaps with fewer sites for a sampler to move."""
        return self


class SensePrior(Prior):
    """A prior under which each word has one row of a table of senses. Samplers then count words by sense."""

    @abstractmethod
    def sense_table(self, world: World, params: Params) -> Float[Array, "sense object"]: ...

    @abstractmethod
    def draw_senses(self, world: World, params: Params) -> Int[Array, " word"]:
        """A NumPyro model of each word's row."""

    def __call__(self, world: World, params: Params) -> Lexicon:
        return self.sense_table(world, params)[self.draw_senses(world, params)]


class OneObjectEach(SensePrior):
    def sense_table(self, world: World, params: Params) -> Float[Array, "sense object"]:
        return jnp.eye(len(world.objects))


@dataclass(frozen=True)
class UserPrior(Prior):
    function: Callable[[World, Params], Lexicon]

    def __call__(self, world: World, params: Params) -> Lexicon:
        return self.function(world, params)


@dataclass(frozen=True)
class Binned(Prior):
    """Each fit takes one of a few values, more often a high one for the object that the word leans to."""

    fits: tuple[float, ...]
    pooling: str

    def __call__(self, world: World, params: Params) -> Lexicon:
        slope = jnp.arange(len(self.fits)) - (len(self.fits) - 1) / 2
        direction = np.where(_independent_leanings(world), 1, -1)[..., None]
        chances = 1 / len(self.fits) + params["bias"] * direction * slope
        chances = _without_rounding_residue(chances)
        bins = numpyro.sample(
            shared_by(self.pooling), dist.Categorical(chances / chances.sum(-1, keepdims=True))
        )
        return _whole_lexicon(jnp.asarray(self.fits)[bins], 1 - jnp.asarray(self.fits)[bins])

    @property
    def has_zeros(self) -> bool:
        return bool({0.0, 1.0} & set(self.fits))

    def symmetries(self, world: World, biased: bool) -> Symmetries:
        mirrored = np.allclose(self.fits, 1 - np.flip(self.fits), rtol=0, atol=1e-9)
        return symmetries_of(world, leaning=biased, objects_alike=len(world.objects) > 2 or mirrored)


@dataclass(frozen=True)
class BetaFits(NormalLevels, SymmetricPrior):
    """Each fit is Beta(1 + 5 · bias, 1) toward the object that the word leans to."""

    pooling: str

    def __call__(self, world: World, params: Params) -> Lexicon:
        toward = _independent_leanings(world)
        score = numpyro.sample(shared_by(self.pooling), dist.Normal().expand(toward.shape))
        log_leaning = log_ndtr(score) / (1 + 5 * params["bias"])
        leaning, other = jnp.exp(log_leaning), -jnp.expm1(log_leaning)
        return _whole_lexicon(jnp.where(toward, leaning, other), jnp.where(toward, other, leaning))

    def scales(self, params: Params) -> tuple[float, float, float]:
        return (1.0, 0.0, 0.0) if self.pooling == "complete" else (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Gaussian(NormalLevels):
    """Each real meaning is ±bias, or the table's, plus a normal deviation at each of the three levels."""

    #: Where no two partners share anything, one site stands for all three, and samplers move a third as much.
    with_levels: bool = True

    def __call__(self, world: World, params: Params) -> Lexicon:
        lexicon, open_words = self.mean(world, params), np.flatnonzero(~world.is_fixed)
        for level, sd in zip(LEVELS, self.scales(params), strict=True):
            if self.with_levels or level == "partner":
                deviation = sd * numpyro.sample(
                    level, dist.Normal().expand((len(open_words), world.shape[1]))
                )
                lexicon = lexicon.at[open_words].add(deviation) if world.fixed_words else lexicon + deviation
        return lexicon

    def mean(self, world: World, params: Params) -> Lexicon:
        if world.lexicon_rows is not None:
            return params["lexicon_scale"] * jnp.asarray(world.lexicon)
        return params["bias"] * np.where(world.leaning, 1, -1)

    def symmetries(self, world: World, biased: bool) -> Symmetries | None:
        if world.fixed_words:
            return None
        return symmetries_of(world, leaning=biased and world.lexicon_rows is None)

    def scales(self, params: Params) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
        population, community, partner = (params[f"{level}_sd"] for level in LEVELS)
        if self.with_levels:
            return population, community, partner
        return 0.0, 0.0, (population**2 + community**2 + partner**2) ** 0.5

    def without_pooling(self) -> Gaussian:
        return Gaussian(with_levels=False)


@dataclass(frozen=True)
class Categorical(OneObjectEach, SymmetricPrior):
    """Each word means one object: the one that it leans to with chance 1 / objects + bias."""

    pooling: str

    def draw_senses(self, world: World, params: Params) -> Int[Array, " word"]:
        return _one_object_each(world, shared_by(self.pooling), 1 / len(world.objects) + params["bias"])


@dataclass(frozen=True)
class Hierarchical(OneObjectEach):
    """For each word, a ~ Beta(3, 2) and Θ ~ Beta(a, 1 − a); it means its object with chance Θ."""

    pooling: str
    hyperprior: tuple[float, float] = (3.0, 2.0)

    def draw_senses(self, world: World, params: Params) -> Int[Array, " word"]:
        if self.pooling != "partial":
            # With nothing shared above the lexicon, a and Θ integrate out to their mean.
            return _one_object_each(world, shared_by(self.pooling), self.hyperprior[0] / sum(self.hyperprior))
        mean = numpyro.sample("population_mean", dist.Beta(*self.hyperprior).expand([len(world.words)]))
        return _one_object_each(world, "partner", numpyro.sample("population", dist.Beta(mean, 1 - mean)))

    def symmetries(self, world: World, biased: bool) -> Symmetries:
        return symmetries_of(world, leaning=True)

    def atoms(self, world: World, partners: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The chance of n lexicons is a polynomial of degree n in each Θ, so Gauss quadrature is exact."""
        count = partners // 2 + 1
        if (count * len(world.objects)) ** len(world.words) > limits.TABLE_CELLS.most // 64:
            raise InputError(
                f"partial pooling over {partners} partners is too big to enumerate; let auto sample it"
            )
        means, mean_weights = _beta_nodes(*self.hyperprior, count)
        inner = [_beta_nodes(mean, 1 - mean, count) for mean in means]
        fine = np.concatenate([nodes for nodes, _ in inner])
        weights = np.concatenate([outer * each for outer, (_, each) in zip(mean_weights, inner, strict=True)])
        polynomials = np.polynomial.legendre.legvander(2 * fine - 1, count - 1)
        basis = np.linalg.qr(np.sqrt(weights)[:, None] * polynomials)[0]
        nodes, vectors = np.linalg.eigh(basis.T @ (fine[:, None] * basis))
        choice = np.indices((count,) * len(world.words)).reshape(len(world.words), -1).T
        return {"population": nodes[choice]}, (vectors[0] ** 2)[choice].prod(axis=1)


def shared_by(pooling: str) -> str:
    """The name of the only site of a prior that has no hierarchy, which says who shares it."""
    return "population" if pooling == "complete" else "partner"


@lru_cache(256)
def _beta_nodes(a: float, b: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore", divide="ignore"):  # SciPy computes 0/0 in a branch it discards.
        nodes, weights = roots_jacobi(count, b - 1, a - 1)
    return (nodes + 1) / 2, weights / weights.sum()


def _without_rounding_residue(chances: Array) -> Array:
    """At the largest bias, rounding must not leave what is ruled out a trace of either sign."""
    return jnp.where(chances < 1e-7, 0.0, chances)


def _independent_leanings(world: World) -> np.ndarray:
    """Whether each independent fit is one that its word leans to. Of two objects, o1's decides both."""
    return world.leaning[:, :1] if len(world.objects) == 2 else world.leaning


def _whole_lexicon(fits: Array, complements: Array) -> Lexicon:
    return jnp.concatenate([fits, complements], axis=1) if fits.shape[1] == 1 else fits


def _one_object_each(world: World, level: str, chance: Array | float) -> Int[Array, " word"]:
    leaning = jnp.reshape(chance, (-1, 1))
    chances = jnp.where(world.leaning, leaning, (1 - leaning) / (len(world.objects) - 1))
    return numpyro.sample(level, dist.Categorical(jnp.minimum(_without_rounding_residue(chances), 1)))
