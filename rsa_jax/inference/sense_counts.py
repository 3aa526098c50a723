"""A history's likelihood from how many words have each sense, without a recursion for each trial and lexicon.

A literal listener's response to a word depends on that word's sense alone. So all lexicons share one small
table of the senses, and the first speaker's normaliser is that table times the count of words in each sense.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.experiment.world import World
from rsa_jax.inference.sites import Sites
from rsa_jax.model.logspace import IMPOSSIBLE, LOG_ZERO, dot, floored, from_best
from rsa_jax.model.meanings import BATCHED, Params
from rsa_jax.model.priors import Prior, SensePrior
from rsa_jax.model.recursion import guess, listen, rsa
from rsa_jax.model.rules import Observation, PartnerLikelihood, context_prior
from rsa_jax.model.theory import Theory

MOST_SENSES = 256
TRIALS_AT_ONCE = 8
#: Evidence that has faded below this is left out, unless it may rule a lexicon out.
FORGOTTEN = 1e-5
#: A float32 holds exp of any utility down to this.
LEAST_UTILITY = -80

Senses = Int[Array, "word sample"]


def serves(theory: Theory, sites: Sites) -> bool:
    """Whether the short cut is exact, and spares any work."""
    world, prior, likelihood = theory.world, sites.prior, theory.likelihood
    return (
        isinstance(prior, SensePrior)
        and isinstance(likelihood, PartnerLikelihood)
        and likelihood.learn_from != "utterance"
        and theory.meaning in BATCHED
        and theory.depth == 1
        and not theory.periods.changes
        and not world.conjunctions
        and len(set(world.word_costs)) == 1
        and len(jax.eval_shape(lambda: prior.sense_table(world, {"lexicon_scale": 1.0}))) <= MOST_SENSES
    )


@dataclass(frozen=True)
class _SenseNumbers(Prior):
    prior: SensePrior

    def __call__(self, world: World, params: Params) -> Array:
        return self.prior.draw_senses(world, params)


def numbered_sites(sites: Sites) -> Sites:
    """The same sites, giving each word's sense in place of the lexicon."""
    assert isinstance(sites.prior, SensePrior)
    return replace(sites, prior=_SenseNumbers(sites.prior))


def scorer(
    theory: Theory, sites: Sites, params: Params
) -> Callable[[Senses, Observation, Float[Array, "kind trial"]], Float[Array, "kind sample"]]:
    """Gives each sample's log likelihood of one partner's trials, under each weighting of them."""
    world, prior, rule = theory.world, sites.prior, theory.likelihood
    assert isinstance(prior, SensePrior) and isinstance(rule, PartnerLikelihood)
    log_fit = theory.meaning(prior.sense_table(world, params), world, params)
    epsilon, words = params["epsilon"] if theory.guesses else None, len(world.words)
    priors = jax.vmap(lambda context: context_prior(world, context))(jnp.arange(len(world.contexts)))
    # By context, object and sense.
    literal = jax.vmap(lambda shown: rsa(log_fit, np.zeros(1), 0.0, shown, 0, epsilon)[0].T)(priors)
    utilities = floored(theory.weights(params)[0] * from_best(literal, axis=2))
    fits_a_float = ((utilities > LEAST_UTILITY) | (utilities < IMPOSSIBLE)).all()

    def log_speaker(utility: Array, said: Array, counts: Array) -> Float[Array, "trial object sample"]:
        def by_product() -> Array:
            total = dot(jnp.exp(utility), counts)
            return jnp.where(total > 0, jnp.log(total), LOG_ZERO)

        def in_logs() -> Array:
            present = jnp.where(counts > 0, utility[..., None], LOG_ZERO)
            best = present.max(axis=2)
            return best + jnp.log((counts * jnp.exp(present - best[:, :, None])).sum(axis=2))

        log_total = jax.lax.cond(fits_a_float, by_product, in_logs)
        own = jnp.take_along_axis(utility, said[:, None], axis=2, mode="clip")
        speaker = jnp.where(log_total < IMPOSSIBLE, -np.log(words), floored(own - log_total))
        return speaker if epsilon is None else guess(speaker, 1 / words, epsilon)

    def some_trials(senses: Senses, counts: Array, seen: Observation) -> Float[Array, "trial sample"]:
        said, telling = senses[seen.utterance], rule.telling_object(seen)
        if theory.imagines_literal:
            heard = log_speaker(utilities[seen.context, telling][:, None], said, counts)[:, 0]
            imagined = jnp.take_along_axis(literal[seen.context, telling], said, axis=1, mode="clip")
        else:
            speaker = log_speaker(utilities[seen.context], said, counts)
            cell = jnp.arange(len(said)), telling
            heard, imagined = speaker[cell], listen(speaker, priors[seen.context][..., None])[cell]
        return jnp.where(seen.spoke[:, None], imagined, heard)

    def score(senses: Senses, observations: Observation, weights: Array) -> Float[Array, "kind sample"]:
        counts = (senses == jnp.arange(len(log_fit))[:, None, None]).sum(axis=1).astype(float)

        def in_pieces(values: Array) -> Array:
            padded = jnp.pad(values, (0, -len(values) % TRIALS_AT_ONCE))
            return padded.reshape(-1, TRIALS_AT_ONCE)

        observations, weights = jax.tree.map(in_pieces, observations), jax.vmap(in_pieces)(weights)
        counted = (jnp.abs(weights) > (0 if theory.can_rule_out else FORGOTTEN)).any(axis=(0, 2))
        end = (counted * jnp.arange(1, len(counted) + 1)).max()

        def add(piece: Array, total: Array) -> Array:
            seen = jax.tree.map(lambda each: each[piece], observations)
            return total + dot(weights[:, piece], some_trials(senses, counts, seen))

        return jax.lax.fori_loop(counted.argmax(), end, add, jnp.zeros((len(weights), senses.shape[1])))

    return score
