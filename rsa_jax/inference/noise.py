"""Standard normal numbers in bulk, and the lexicons that a prior with Gaussian levels makes of them."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.linalg import helmert
lazy from scipy.stats import qmc

from rsa_jax.inference.engine import MemoryShape, Pooling
from rsa_jax.inference.random_bits import as_normal, as_uniform, random_bits
from rsa_jax.inference.sites import Sites
from rsa_jax.inference.weights import LogWeights
from rsa_jax.model.logspace import dot, squared_norms
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import Gaussian, NormalLevels

StandardScores = Float[Array, "score lexicon"]
#: Importance sampling from the prior is efficient up to the first of these, and possible up to the second.
FEW_DIMENSIONS, MOST_DIMENSIONS = 8, 32
#: The centre and scale of the logistic distributions that a bank's scores are drawn from: for the contrasts
#: between a word's meanings, and for their level. Beliefs crowd where contrasts are small or levels extreme.
#: These halve the variance of a speaker's choices against normal draws, and their tails bound the weights.
CONTRASTS, LEVELS = (0.0, 0.5), (0.2, 0.66)


def first_bank_size(memory_shape: MemoryShape, pooling: Pooling) -> int:
    """Many partners add up their noise. That falls so slowly at first that the check of effort misses it."""
    return 2**14 if pooling is Pooling.PARTIAL and memory_shape.partners > 8 else 2**12


def mirrored_scores(key: Array, scores: int, lexicons: int) -> StandardScores:
    """Every second lexicon mirrors the one before it, which cancels noise to first order."""
    half = as_normal(random_bits(key, (scores, -(-lexicons // 2))))
    return jnp.stack([half, -half], axis=-1).reshape(scores, 2 * half.shape[1])[:, :lexicons]


def sobol_scores(key: Array, sites: Sites, lexicons: int) -> tuple[StandardScores, LogWeights]:
    """Evenly spread scores for one partner's lexicon, and the weights under which they are N(0, I)."""
    count, objects = max(sites.sizes), len(sites.world.objects)
    bits = jnp.asarray(_sobol(count, lexicons)) ^ random_bits(key, (count, 1))
    if not isinstance(sites.prior, Gaussian):
        return as_normal(bits), jnp.zeros(lexicons)
    # Choices turn on the contrasts between a word's meanings, and Sobol points are evenest on their axes.
    chances = as_uniform(bits)
    centre, scale = np.repeat([CONTRASTS, LEVELS], [count - count // objects, count // objects], axis=0).T
    along_axes = centre[:, None] + scale[:, None] * jnp.log(chances / (1 - chances))
    log_weights = -squared_norms(along_axes) / 2 - jnp.log(math.prod(6 * chances * (1 - chances)))
    scores = dot(helmert(objects, full=True)[::-1].T, along_axes.reshape(objects, -1, lexicons))
    return scores.swapaxes(0, 1).reshape(bits.shape), log_weights


def level_shares(sites: Sites, params: Params) -> Float[Array, " level"]:
    """Each level's sd, as a share of the whole prior's."""
    assert isinstance(sites.prior, NormalLevels)
    scales = jnp.array(sites.prior.scales(params))
    scales = jnp.where(scales.any(), scales, jnp.array([0.0, 0.0, 1.0]))
    return scales / jnp.linalg.norm(scales)


def lexicons_of(sites: Sites, params: Params, scores: StandardScores) -> Float[Array, "word object lexicon"]:
    """Scores that are N(0, I) give one partner's lexicon its prior."""
    shares = level_shares(sites, params)

    def lexicon(score: Array) -> Array:
        values = {site.name: shares[site.level] * score.reshape(site.shape) for site in sites.sites}
        return sites.run(params, values)[0]

    return jax.vmap(lexicon, -1, -1)(scores)


@cache
def _sobol(dimensions: int, size: int) -> np.ndarray:
    points = qmc.Sobol(dimensions, rng=0).random_base2(int(np.ceil(np.log2(size))))[:size]
    return (points.T * 2**23).astype(np.uint32)
