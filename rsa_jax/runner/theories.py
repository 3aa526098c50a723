"""From an experiment's keys to the pieces of its theory."""

from typing import Any

from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.world import World
from rsa_jax.model import meanings, priors, rules
from rsa_jax.model.theory import Theory

UTILITIES = {"log-mean": rules.log_mean_utility, "mean-log": rules.mean_log_utility}
LISTENERS = {"mean": rules.mean_listener, "softmax": rules.softmax_listener}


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
