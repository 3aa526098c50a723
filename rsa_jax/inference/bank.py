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
from jax.scipy.linalg import cho_solve
from jaxtyping import Float

from rsa_jax.inference.belief import Meeting, effective_size, typical_size
from rsa_jax.inference.noise import level_shares, lexicons_of, sobol_scores
from rsa_jax.inference.tabulated import Belief, Kit, Memory, Tabulated, marginal
from rsa_jax.model.logspace import dot, from_best, safe_log
from rsa_jax.model.meanings import Params


class Scores(NamedTuple):
    #: Each lexicon's standard scores, their products by twos, and last its log weight.
    features: Float[Array, "feature lexicon"]
    #: The share of the variance at each level.
    variances: Float[Array, " level"]


@dataclass(frozen=True)
class Bank(Tabulated):
    size: int = 16_384
    #: "none" if partners share nothing; "merged" if they have nothing of their own; else "partial".
    pooling: str = "partial"

    @property
    def pools(self) -> bool:
        return self.pooling != "none" and self.horizon.remembers

    @property
    def merges(self) -> bool:
        return self.pooling == "merged"

    @property
    def archives(self) -> bool:
        # Fading evidence changes every past partner's message.
        return not (self.merges or (self.pools and self.theory.fades))

    @property
    def dimensions(self) -> int:
        return max(self.sites.sizes)

    def slot(self, kit: Kit, meeting: Meeting) -> Array:
        if not self.merges:
            return meeting.slot
        return jnp.where(kit.prior.variances[1] > 0, meeting.community, 0)

    def prepare(self, params: Params, key: Array) -> Kit:
        scores, log_weights = sobol_scores(key, self.sites, self.size)
        products = [scores[row] * scores[row:] for row in range(self.dimensions)]
        prior = Scores(
            jnp.concatenate([scores, *products, log_weights[None]]),
            jnp.square(level_shares(self.sites, params)),
        )
        return self.tabulate(params, lexicons_of(self.sites, params, scores), prior)

    def start(self, params: Params, key: Array) -> Memory:
        memory = super().start(params, key)
        if not self.pools or memory.counts is None:
            return memory
        # A message is a precision matrix, with precision times mean as one more column.
        shape = len(memory.counts), self.horizon.imagined_communities, self.dimensions, self.dimensions + 1
        return memory._replace(digest=jnp.zeros(shape))

    def log_prior(self, kit: Kit, memory: Memory, slot: Array) -> Float[Array, "community lexicon"]:
        if self.pools:
            coefficients = jax.vmap(log_ratio_coefficients)(*self._cavity(kit, memory, slot))
            log_ratios = dot(jnp.pad(coefficients, [(0, 0), (0, 1)], constant_values=1), kit.prior.features)
        else:
            communities = self.horizon.imagined_communities if self.horizon.hidden else 1
            log_ratios = jnp.tile(kit.prior.features[-1], (communities, 1))
        if not self.horizon.hidden or memory.communities is None:
            return log_ratios
        chances = self.horizon.community_prior(memory.communities[slot])
        return jax.nn.log_softmax(log_ratios, axis=1) + safe_log(chances)[:, None]

    def part(self, kit: Kit, belief: Belief) -> Memory:
        ess = effective_size(belief.log_weights)
        memory = belief.memory._replace(ess=typical_size(belief.memory.ess, ess, self.horizon))
        if not self.pools or belief.meeting is None:
            return memory
        return self._send(kit, memory, belief.meeting.slot, belief.log_weights, belief.log_prior)

    def refade(self, kit: Kit, memory: Memory, meeting: Meeting) -> Memory:
        def resend(slot: Array, memory: Memory) -> Memory:
            assert memory.counts is not None
            log_prior = self.log_prior(kit, memory, slot)
            log_weights = marginal(log_prior) + self.evidence(kit, memory.counts[slot])
            return self._send(kit, memory, slot, from_best(log_weights, axis=0), log_prior)

        communities = len(self.horizon.communities)
        # Up to the last partner who has sent a message, which a new one has not.
        met = jnp.max(memory.digest.any(axis=(1, 2, 3)) * jnp.arange(1, len(memory.digest) + 1))
        slots = communities * (communities > 1) if self.merges else met
        return jax.lax.fori_loop(0, slots, resend, memory)

    def _cavity(self, kit: Kit, memory: Memory, slot: Array) -> tuple[Array, Array]:
        """A partner's mean and covariance given the other partners, for each community that it may have."""
        assert memory.communities is not None
        count, size = self.horizon.imagined_communities, self.dimensions
        population, community, partner = kit.prior.variances
        others = jnp.arange(len(memory.digest)) != slot
        messages = jnp.where(others[:, None, None, None], memory.digest, 0.0).sum(axis=0)
        if self.horizon.revisits or self.horizon.hidden or self.theory.fades:
            # Once a message has been withdrawn, the rest may add up to more doubt than any Gaussian holds.
            values, vectors = jnp.linalg.eigh(jax.lax.stop_gradient(messages[..., :-1]))
            excess = jnp.maximum(-0.5 / (count * population + community + 1e-6) - values, 0)
            messages = messages.at[..., :-1].add(jax.vmap(dot)(vectors * excess[:, None], vectors.mT))
        # Each community's mean given the population's, and then the population's given all communities.
        eye = jnp.eye(size)
        shrink = jax.vmap(_inverse)(eye + community * messages[..., :-1])
        upward = jax.vmap(dot)(shrink, messages).sum(axis=0)
        top_covariance = population * _inverse(eye + population * upward[:, :-1])
        top_mean = dot(top_covariance, upward[:, -1])

        def predict(which: Array) -> tuple[Array, Array]:
            pull = shrink[which]
            mean = dot(pull, top_mean + community * messages[which, :, -1])
            return mean, dot(dot(pull, top_covariance), pull.T) + community * pull + partner * eye

        return jax.vmap(predict)(jnp.arange(count) if self.horizon.hidden else memory.communities[slot][None])

    def _send(
        self, kit: Kit, memory: Memory, slot: Array, log_weights: Array, log_prior: Array | None
    ) -> Memory:
        """Replace one partner's message to its community."""
        assert memory.counts is not None and memory.communities is not None
        size, weights = self.dimensions, jnp.exp(log_weights)[None]
        if self.horizon.hidden and log_prior is not None:
            weights = weights * jax.nn.softmax(log_prior, axis=0)
        total, ess = weights.sum(), effective_size(log_weights)
        sums = dot(kit.prior.features, weights.T).T

        def message(moments: Array, chance: Array, mean: Array, covariance: Array) -> Array:
            # If the partner belongs elsewhere, this community's belief stays as it was.
            new_mean = moments[:size] + (1 - chance) * mean
            squares = moments[size:][_triangle_index(size)] + (1 - chance) * (
                covariance + jnp.outer(mean, mean)
            )
            # Few effective lexicons understate the spread, to the point of a singular matrix.
            new_covariance = squares - jnp.outer(new_mean, new_mean) + chance * covariance / ess
            new, old = jax.vmap(_natural)(
                jnp.stack([new_mean, mean]), jnp.stack([new_covariance, covariance])
            )
            change = new - old
            return dot(_inverse(jnp.eye(size) + kit.prior.variances[2] * change[:, :-1]), change)

        sent = jax.vmap(message)(sums / total, weights.sum(axis=1) / total, *self._cavity(kit, memory, slot))
        if not self.horizon.hidden:
            sent = sent * self.horizon.community_prior(memory.communities[slot])[:, None, None]
        sent = jnp.where(memory.counts[slot].any(), sent, 0.0)
        return memory._replace(digest=memory.digest.at[slot].set(sent))


def _inverse(matrix: Float[Array, "size size"]) -> Float[Array, "size size"]:
    return cho_solve((jax.lax.linalg.cholesky(matrix, symmetrize_input=False), True), jnp.eye(len(matrix)))


def _natural(mean: Array, covariance: Array) -> Float[Array, "size size+1"]:
    precision = _inverse(covariance)
    return jnp.column_stack([precision, dot(precision, mean)])


def log_ratio_coefficients(mean: Array, covariance: Array) -> Float[Array, " feature"]:
    """log N(mean, covariance) − log N(0, I), up to a constant, as a linear function of the features."""
    natural, eye = _natural(mean, covariance), np.eye(len(mean))
    quadratic = (eye - natural[:, :-1]) * (1 - eye / 2)
    return jnp.concatenate([natural[:, -1], quadratic[np.triu_indices(len(mean))]])


def _triangle_index(size: int) -> np.ndarray:
    index = np.zeros((size, size), int)
    index[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(index, index.T)
