"""Beliefs as weights on a scrambled Sobol sample of a prior with Gaussian levels.

Within an episode this is importance sampling. Across partners it is expectation propagation:
each partner's evidence becomes a Gaussian message to its community, by matching the weighted
bank's mean and full covariance. All of it works on standard scores, whose prior is N(0, I).
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.inference.engine import Cost, KnownMoments, Meeting, Pooling, Sharing
from rsa_jax.inference.linear_algebra import inverse, shortfall
from rsa_jax.inference.noise import (
    FEW_DIMENSIONS,
    MOST_DIMENSIONS,
    first_bank_size,
    level_shares,
    lexicons_of,
    sobol_scores,
)
from rsa_jax.inference.shared_lexicons import (
    CountBelief,
    CountMemory,
    SharedLexicons,
    SharedTables,
    marginal,
    remembered,
)
from rsa_jax.inference.weights import effective_size, thinned, typical_size
from rsa_jax.model.logspace import dot, from_best, safe_log
from rsa_jax.model.meanings import Params
from rsa_jax.model.priors import NormalLevels
from rsa_jax.model.rules import Observation

#: Gaussian messages are accurate where the partner's level has this share of the prior's variance.
GAUSSIAN_SHARE = 0.33
#: On request they serve down to this share, below which they invent a jump at a new partner.
LEAST_SHARE = 0.1


class BankFeatures(NamedTuple):
    #: Each lexicon's standard scores, their products by twos, and last its log weight.
    features: Float[Array, "feature lexicon"]
    #: The share of the variance at each level.
    variances: Float[Array, " level"]


BankTables = SharedTables[BankFeatures]


@dataclass(frozen=True)
class Bank(SharedLexicons[BankFeatures]):
    can_thin = uses_opening = True

    def serves(self, partner_share: float) -> bool:
        return (
            isinstance(self.sites.prior, NormalLevels)
            and self.dimensions <= MOST_DIMENSIONS
            and not (self.pools and partner_share < LEAST_SHARE and not self.merges)
        )

    def is_recommended(self, partner_share: float) -> bool:
        alike = self.pools and partner_share < GAUSSIAN_SHARE and not self.merges
        return self.dimensions <= FEW_DIMENSIONS and not alike

    @property
    def default_effort(self) -> int:
        return first_bank_size(self.memory_shape, self.pooling)

    @property
    def most_effort(self) -> int:
        return 2**20

    @property
    def cost(self) -> Cost:
        return Cost(self.effort, work=8 if self.pools and self.theory.fades else 1)

    @property
    def sharing(self) -> Sharing:
        return Sharing.RELABELLED

    @property
    def takes_known_moments(self) -> bool:
        return self.pooling is Pooling.PARTIAL and not self.theory.fades

    @property
    def pools(self) -> bool:
        return self.pooling is not Pooling.NONE

    @property
    def archives(self) -> bool:
        # Fading evidence changes every past partner's message.
        return not (self.merges or (self.pools and self.theory.fades))

    @property
    def dimensions(self) -> int:
        return max(self.sites.sizes)

    def slot(self, precomputed: BankTables, meeting: Meeting) -> Array:
        if not self.merges:
            return meeting.slot
        return jnp.where(precomputed.prior.variances[1] > 0, meeting.community, 0)

    def precompute(self, params: Params, key: Array) -> BankTables:
        scores, log_weights = sobol_scores(key, self.sites, self.effort)
        products = [scores[row] * scores[row:] for row in range(self.dimensions)]
        # Sobol points are evenly spread up to any power of 2, so the first ones make a smaller bank.
        log_weights = thinned(log_weights, self.samples_in_use(params))
        prior = BankFeatures(
            jnp.concatenate([scores, *products, log_weights[None]]),
            jnp.square(level_shares(self.sites, params)),
        )
        return self.tabulate(params, lexicons_of(self.sites, params, scores), prior)

    def start(self, params: Params, key: Array) -> CountMemory:
        memory = super().start(params, key)
        if not self.pools or memory.counts is None:
            return memory
        # A message is a precision matrix, with precision times mean as one more column.
        shape = (
            len(memory.counts),
            self.memory_shape.imagined_communities,
            self.dimensions,
            self.dimensions + 1,
        )
        return memory._replace(messages=jnp.zeros(shape))

    def log_prior(
        self, precomputed: BankTables, memory: CountMemory, slot: Array
    ) -> Float[Array, "community lexicon"]:
        if self.pools:
            coefficients = jax.vmap(log_ratio_coefficients)(*self._cavity(precomputed, memory, slot))
            log_ratios = dot(
                jnp.pad(coefficients, [(0, 0), (0, 1)], constant_values=1), precomputed.prior.features
            )
        else:
            communities = self.memory_shape.imagined_communities if self.memory_shape.hidden else 1
            log_ratios = jnp.tile(precomputed.prior.features[-1], (communities, 1))
        if not self.memory_shape.hidden or memory.communities is None:
            return log_ratios
        chances = self.memory_shape.community_prior(memory.communities[slot])
        return jax.nn.log_softmax(log_ratios, axis=1) + safe_log(chances)[:, None]

    def end_episode(self, precomputed: BankTables, belief: CountBelief) -> CountMemory:
        return self.end_episode_knowing(precomputed, belief, None)

    def end_episode_knowing(
        self, precomputed: BankTables, belief: CountBelief, known: KnownMoments | None
    ) -> CountMemory:
        ess = effective_size(belief.log_weights)
        memory = remembered(belief)._replace(
            ess=typical_size(belief.memory.ess, ess, self.memory_shape.episodes)
        )
        if not self.pools or belief.meeting is None:
            return memory
        return self._send(
            precomputed, memory, belief.meeting.slot, belief.log_weights, belief.log_prior, known
        )

    def observe(self, precomputed: BankTables, belief: CountBelief, seen: Observation) -> CountBelief:
        belief = super().observe(precomputed, belief, seen)
        return (
            self._rediscount(precomputed, belief) if self.pools and belief.log_fading is not None else belief
        )

    def _rediscount(self, precomputed: BankTables, belief: CountBelief) -> CountBelief:
        """Work the messages and the belief out again, now that every partner's evidence has faded."""

        def resend(slot: Array, memory: CountMemory) -> CountMemory:
            assert memory.counts is not None
            log_prior = self.log_prior(precomputed, memory, slot)
            log_weights = marginal(log_prior) + self.evidence(precomputed, memory.counts[slot])
            return self._send(precomputed, memory, slot, from_best(log_weights, axis=0), log_prior)

        memory = remembered(belief)
        assert memory.messages is not None and belief.meeting is not None
        communities = len(self.memory_shape.communities)
        # Up to the last partner who has sent a message, which a new one has not.
        met = jnp.max(memory.messages.any(axis=(1, 2, 3)) * jnp.arange(1, len(memory.messages) + 1))
        slots = communities * (communities > 1) if self.merges else met
        return self.believe(precomputed, jax.lax.fori_loop(0, slots, resend, memory), belief.meeting, True)

    def _cavity(self, precomputed: BankTables, memory: CountMemory, slot: Array) -> tuple[Array, Array]:
        """A partner's mean and covariance given the other partners, for each community that it may have."""
        assert memory.communities is not None and memory.messages is not None
        count, size = self.memory_shape.imagined_communities, self.dimensions
        population, community, partner = precomputed.prior.variances
        others = jnp.arange(len(memory.messages)) != slot
        messages = jnp.where(others[:, None, None, None], memory.messages, 0.0).sum(axis=0)
        if self.memory_shape.revisits or self.memory_shape.hidden or self.theory.fades:
            # Once a message has been withdrawn, the rest may add up to more doubt than any Gaussian holds.
            least = -0.5 / (
                count * population + (count if self.memory_shape.correlations else 1) * community + 1e-6
            )
            messages = messages.at[..., :-1].add(jax.vmap(shortfall, (0, None))(messages[..., :-1], least))
        asked = jnp.arange(count) if self.memory_shape.hidden else memory.communities[slot][None]
        if self.memory_shape.correlations:
            return _overlapping_cavity(
                self.memory_shape.loadings, precomputed.prior.variances, messages, asked
            )

        # Each community's mean given the population's, and then the population's given all communities.
        eye = jnp.eye(size)
        shrink = jax.vmap(inverse)(eye + community * messages[..., :-1])
        upward = jax.vmap(dot)(shrink, messages).sum(axis=0)
        top_covariance = population * inverse(eye + population * upward[:, :-1])
        top_mean = dot(top_covariance, upward[:, -1])

        def predict(which: Array) -> tuple[Array, Array]:
            pull = shrink[which]
            mean = dot(pull, top_mean + community * messages[which, :, -1])
            return mean, dot(dot(pull, top_covariance), pull.T) + community * pull + partner * eye

        return jax.vmap(predict)(asked)

    def _send(
        self,
        precomputed: BankTables,
        memory: CountMemory,
        slot: Array,
        log_weights: Array,
        log_prior: Array | None,
        known: KnownMoments | None = None,
    ) -> CountMemory:
        """Replace one partner's message to its community."""
        assert memory.counts is not None and memory.communities is not None and memory.messages is not None
        size, weights = self.dimensions, jnp.exp(log_weights)[None]
        if self.memory_shape.hidden and log_prior is not None:
            weights = weights * jax.nn.softmax(log_prior, axis=0)
        total, ess = weights.sum(), effective_size(log_weights)
        moments, chances = (
            dot(precomputed.prior.features, weights.T).T[:, :-1] / total,
            weights.sum(axis=1) / total,
        )
        if known is not None:
            exact = jnp.concatenate(
                [known.mean.ravel(), known.products.reshape(size, size)[np.triu_indices(size)]]
            )
            moments = jnp.where(known.apply, chances[:, None] * exact, moments)
            ess = jnp.where(known.apply, jnp.inf, ess)

        def message(moments: Array, chance: Array, mean: Array, covariance: Array) -> Array:
            # If the partner belongs elsewhere, this community's belief stays as it was.
            new_mean = moments[:size] + (1 - chance) * mean
            squares = moments[size:][triangle_index(size)] + (1 - chance) * (
                covariance + jnp.outer(mean, mean)
            )
            # Few effective lexicons understate the spread, to the point of a singular matrix.
            new_covariance = squares - jnp.outer(new_mean, new_mean) + chance * covariance / ess
            new, old = jax.vmap(_natural)(
                jnp.stack([new_mean, mean]), jnp.stack([new_covariance, covariance])
            )
            change = new - old
            return dot(inverse(jnp.eye(size) + precomputed.prior.variances[2] * change[:, :-1]), change)

        sent = jax.vmap(message)(moments, chances, *self._cavity(precomputed, memory, slot))
        if not self.memory_shape.hidden:
            sent = sent * self.memory_shape.community_prior(memory.communities[slot])[:, None, None]
        sent = jnp.where(memory.counts[slot].any(), sent, 0.0)
        return memory._replace(messages=memory.messages.at[slot].set(sent))


def _overlapping_cavity(
    loadings: np.ndarray, variances: Array, messages: Array, asked: Array
) -> tuple[Array, Array]:
    """Correlated communities form no tree, so the population and all of them are solved for together."""
    population, community = jnp.sqrt(variances[:2] + 1e-30)
    size = messages.shape[1]
    factors = jnp.column_stack([jnp.full(len(loadings), population), community * loadings])
    # From all the independent factors' scores to each community's.
    maps = jax.vmap(lambda row: jnp.kron(row[None], jnp.eye(size)))(factors)
    precision = jax.vmap(lambda own, message: dot(own.T, dot(message[:, :-1], own)))(maps, messages).sum(
        axis=0
    )
    covariance = inverse(jnp.eye(len(precision)) + precision)
    mean = dot(covariance, jax.vmap(dot)(messages[..., -1], maps).sum(axis=0))

    def predict(own: Array) -> tuple[Array, Array]:
        return dot(own, mean), dot(dot(own, covariance), own.T) + variances[2] * jnp.eye(size)

    return jax.vmap(predict)(maps[asked])


def _natural(mean: Array, covariance: Array) -> Float[Array, "size size+1"]:
    precision = inverse(covariance)
    return jnp.column_stack([precision, dot(precision, mean)])


def log_ratio_coefficients(mean: Array, covariance: Array) -> Float[Array, " feature"]:
    """log N(mean, covariance) − log N(0, I), up to a constant, as a linear function of the features."""
    natural, eye = _natural(mean, covariance), np.eye(len(mean))
    quadratic = (eye - natural[:, :-1]) * (1 - eye / 2)
    return jnp.concatenate([natural[:, -1], quadratic[np.triu_indices(len(mean))]])


def triangle_index(size: int) -> np.ndarray:
    index = np.zeros((size, size), int)
    index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(index, index.T)
