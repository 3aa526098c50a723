"""From an experiment's keys to the pieces of its theory."""

from typing import Any

from rsa_jax.experiment.schema import TRACED, Experiment
from rsa_jax.experiment.world import World
from rsa_jax.model import meanings, priors, rules
from rsa_jax.model.marginal import MarginalListener, MarginalSpeaker
from rsa_jax.model.theory import Theory
from rsa_jax.registry import PRIORS, resolve

#: The keys of a prior that reach it through the world.
IN_THE_WORLD = ("lexicon", "fixed_words")
UTILITIES = {"log-mean": rules.log_mean_utility, "mean-log": rules.mean_log_utility}
LISTENERS = {"mean": rules.mean_listener, "softmax": rules.softmax_listener}


def build_prior(experiment: Experiment) -> priors.Prior:
    """The prior of an experiment whose own functions, if any, are already imported."""
    if callable(experiment.prior):
        return priors.UserPrior(experiment.prior)
    entry = PRIORS[experiment.prior]
    own = [key for key in entry.keys if key not in (*TRACED, *IN_THE_WORLD)]
    return resolve(entry.prior)(**{key: getattr(experiment, key) for key in own})


def build_theory(experiment: Experiment, world: World) -> Theory:
    """The theory of an experiment whose own functions, if any, are already imported."""

    def piece(name: str, built_in: Any) -> Any:
        chosen = getattr(experiment, name)
        return chosen if callable(chosen) else built_in

    real = meanings.logit_of_product if experiment.conjunction == "logit" else meanings.sum_of_meanings
    utility = piece("utility", UTILITIES.get(str(experiment.utility)))
    listener = piece("listener", LISTENERS.get(str(experiment.listener)))
    if experiment.recursion == "marginal":
        utility, listener = MarginalSpeaker(experiment.depth), MarginalListener(experiment.depth)
    return Theory(
        world=world,
        meaning=piece("meanings", real if experiment.meanings == "real" else meanings.product_of_fits),
        utility=utility,
        listener=listener,
        likelihood=piece("likelihood", rules.PartnerLikelihood(experiment.learn_from, world)),
        depth=experiment.depth,
        tradeoff=experiment.weights == "tradeoff",
        imagines_literal=experiment.imagined_listener == "literal",
        rule_state=piece("rule_state", None),
        marginal=experiment.recursion == "marginal",
    )
