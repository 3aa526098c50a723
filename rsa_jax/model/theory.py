"""One general model: the pieces that an experiment chooses, put together."""

from dataclasses import dataclass
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.world import World
from rsa_jax.model import meanings, priors, rules
from rsa_jax.model.meanings import Params
from rsa_jax.model.recursion import Table, rsa

UTILITIES = {"log-mean": rules.log_mean_utility, "mean-log": rules.mean_log_utility}
LISTENERS = {"mean": rules.mean_listener, "softmax": rules.softmax_listener}


@dataclass(frozen=True)
class Theory:
    """The structure of a model. Its numbers travel apart, as `params`, so that they can be traced."""

    world: World
    prior: priors.Prior
    meaning: meanings.Meaning
    utility: rules.Utility
    listener: rules.ListenerRule
    likelihood: rules.Likelihood
    depth: int = 1
    tradeoff: bool = False
    imagines_literal: bool = False
    #: Without these, `epsilon` is 0 and `discount` is 1, and their arithmetic is left out.
    guesses: bool = True
    fades: bool = True

    def weights(self, params: Params) -> tuple[Array, Array, Array]:
        """The weight on informativity, then the costs to the agent and to its imagined speaker."""
        alpha, cost = params["alpha"], params["cost_weight"] * self.world.costs
        if self.tradeoff:
            return alpha * (1 - params["cost_weight"]), alpha * cost, cost
        return alpha, cost, cost

    def tables(
        self, lexicons: Float[Array, "word object lexicon"], context: ArrayLike, params: Params
    ) -> rules.Tables:
        return self.as_tables(*self.recursion(lexicons, context, params))

    def recursion(
        self, lexicons: Float[Array, "word object lexicon"], context: ArrayLike, params: Params
    ) -> tuple[Table, Table, Table]:
        """log L0, log Sn and log Ln under each lexicon, in one context."""
        chex.assert_shape(lexicons, (*self.world.shape, None))
        if self.meaning in meanings.BATCHED:
            log_fit = self.meaning(lexicons, self.world, params)
        else:
            log_fit = jax.vmap(lambda lexicon: self.meaning(lexicon, self.world, params), -1, -1)(lexicons)
        alpha, _, cost = self.weights(params)
        epsilon = params["epsilon"] if self.guesses else None
        uniform = self.world.in_context.all() and len(set(self.world.object_prior)) == 1
        prior = None if uniform else rules.context_prior(self.world, context)
        return rsa(log_fit, cost, alpha, prior, self.depth, epsilon)

    def as_tables(self, literal: Table, speaker: Table, listener: Table) -> rules.Tables:
        logs = speaker, listener, literal if self.imagines_literal else listener
        return rules.Tables(literal, *logs, *map(jnp.exp, logs))


def build_theory(experiment: Experiment, world: World, guesses: bool = True, fades: bool = True) -> Theory:
    """The theory of an experiment whose own functions, if any, are already imported."""

    def piece(name: str, built_in: Any) -> Any:
        chosen = getattr(experiment, name)
        return chosen if callable(chosen) else built_in

    level = "population" if experiment.pooling == "complete" else "partner"
    prior = {
        "binned": priors.Binned(experiment.fits, level),
        "beta": priors.BetaFits(level),
        "gaussian": priors.Gaussian(),
        "categorical": priors.Categorical(level),
        "hierarchical": priors.Hierarchical(experiment.pooling),
    }
    real = meanings.logit_of_product if experiment.conjunction == "logit" else meanings.sum_of_meanings
    return Theory(
        world=world,
        prior=piece("prior", prior.get(str(experiment.prior))),
        meaning=piece("meanings", real if experiment.meanings == "real" else meanings.product_of_fits),
        utility=piece("utility", UTILITIES.get(str(experiment.utility))),
        listener=piece("listener", LISTENERS.get(str(experiment.listener))),
        likelihood=piece("likelihood", rules.PartnerLikelihood(experiment.learn_from, world)),
        depth=experiment.depth,
        tradeoff=experiment.weights == "tradeoff",
        imagines_literal=experiment.imagined_listener == "literal",
        guesses=guesses,
        fades=fades,
    )
