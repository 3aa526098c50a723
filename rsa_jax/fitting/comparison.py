"""Comparing models by their likelihood on whole games that were held out from their fitting."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError, InputError, RsaJaxError
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import Model
from rsa_jax.fitting.optimisation import STEPS, Objective, maximise
from rsa_jax.fitting.reading import Data
from rsa_jax.fitting.result import Fit
from rsa_jax.fitting.scoring import Linearised, linearise
from rsa_jax.fitting.search import GridScores, maximum, optimum_on_grid
from rsa_jax.results.progress import reporting
from rsa_jax.runner.effort import is_automatic

CHANCE = "chance"


def compare(
    models: Mapping[str, Model | Fit | Experiment | str | Path],
    data: Data,
    *,
    folds: int = 5,
    steps: int = STEPS,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each model's held-out log likelihood per trial, best first, beside that of uniform choices.

    Games are dealt into `folds`, the same for every model, and each fold is scored with the parameters
    that fit the others best. A bare experiment has no free parameters. A finished fit stands for its
    model, and lends its estimates or its grid to the searches.
    """
    if not isinstance(models, Mapping) or not models or CHANCE in models:
        raise InputError(f"models must be a dict from names, other than {CHANCE!r}, to models or experiments")
    likelihoods = {name: Likelihood(_model(model), data, columns, seed) for name, model in models.items()}
    first = next(iter(likelihoods.values()))
    check_folds(first, folds)
    with reporting("compare"):
        return ranking(_held_out_scores(models, likelihoods, folds, steps), first)


def _held_out_scores(
    models: Mapping[str, object], likelihoods: Mapping[str, Likelihood], folds: int, steps: int
) -> dict[str, np.ndarray]:
    first, starts, factors, scored = next(iter(likelihoods.values())), {}, {}, {}
    for name, likelihood in likelihoods.items():
        if not np.array_equal(likelihood.scored, first.scored):
            raise InputError(f"model {name!r} scores other observations than the first model")
        with _about(name):
            starts[name], factors[name] = _start_of(models[name], likelihood, steps)
    for name, likelihood in likelihoods.items():
        # An engine's noise lowers the likelihood, so all models get the effort that any of them needs.
        factor = max(factors.values()) if is_automatic(likelihood.plan) else 1
        own = likelihood.with_effort(round(factor * likelihood.plan.effort))
        with _about(name):
            scored[name] = held_out(own, folds, steps, starts[name], _grid_of(models[name], own))
    return scored


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except RsaJaxError as error:
        raise type(error)(f"model {name!r}: {error}") from None


def _model(given: Model | Fit | Experiment | str | Path) -> Model:
    return given.model if isinstance(given, Fit) else given if isinstance(given, Model) else Model(given)


def _start_of(given: object, likelihood: Likelihood, steps: int) -> tuple[np.ndarray | None, float]:
    """The estimates from all games, where those are known or must be, and their `effort_factor`."""
    automatic = is_automatic(likelihood.plan)
    if isinstance(given, Fit) and (given.converged or not automatic):
        return np.array([given.values[name] for name in given.model.free]), given.likelihood.effort_factor
    if not likelihood.plan.effort or not (automatic or likelihood.model.free):
        return None, 1.0
    if not likelihood.model.free:
        return None, likelihood.within_tolerance(
            lambda own: own, lambda own: own.scores(np.zeros(0)).total
        ).effort_factor
    settings = _settings_of(given)
    optimum = maximum(likelihood, steps) if settings is None else optimum_on_grid(likelihood, settings)
    if optimum.problem:
        raise ComputeError(f"the fit did not converge: {optimum.problem}")
    return optimum.values, optimum.likelihood.effort_factor


def _settings_of(given: object) -> pd.DataFrame | None:
    """The grid that a finished fit searched."""
    if isinstance(given, Fit) and given.method == "grid" and given.diagnostics is not None:
        return given.diagnostics[list(given.model.free)]
    return None


def _grid_of(given: object, likelihood: Likelihood) -> GridScores | None:
    settings = _settings_of(given)
    return None if settings is None else GridScores(settings.to_numpy(), likelihood.by_game(settings))


def check_folds(likelihood: Likelihood, folds: int) -> None:
    if not isinstance(folds, int) or not 2 <= folds <= likelihood.encoded.games:
        raise InputError(
            f"folds = {folds!r} must be from 2 to the number of games, {likelihood.encoded.games}"
        )


def held_out(
    likelihood: Likelihood,
    folds: int,
    steps: int,
    start: np.ndarray | None = None,
    grid: GridScores | None = None,
) -> np.ndarray:
    """[record, player]: log chances under parameters fitted without the record's fold.

    Each fold takes the best setting of `grid`; without one, it searches by gradient from the values `start`.
    """
    model = likelihood.model
    fold_of = np.random.default_rng(likelihood.seed).permutation(likelihood.encoded.games) % folds
    log_chances, values = np.zeros(likelihood.scored.shape), start
    if not model.free:
        scores = likelihood.scores(np.zeros(0))
        likelihood.require_chances(scores)
        return np.asarray(scores.forecast.log_chances)
    if grid is None and likelihood.plan.effort:
        assert start is not None
        return _held_out_nearby(likelihood, fold_of, linearise(likelihood, model.space.point(start)))
    for fold in range(folds):
        seen, unseen = np.flatnonzero(fold_of != fold), np.flatnonzero(fold_of == fold)
        if grid is not None:
            totals = np.nan_to_num(grid.by_game[:, seen].sum(axis=1), nan=-np.inf)
            values = grid.settings[totals.argmax()]
        else:
            objective = Objective(likelihood, seen)
            best, converged = maximise(objective, objective.best_start(values), steps)
            if not converged:
                raise ComputeError(f"the fit without fold {fold + 1} did not converge within {steps} steps")
            values = model.space.values(best.point)
        scores = likelihood.scores(values, unseen)
        likelihood.require_chances(scores)
        log_chances += scores.forecast.log_chances
    return log_chances


def _held_out_nearby(likelihood: Likelihood, fold_of: np.ndarray, local: Linearised) -> np.ndarray:
    """Under a sampled engine. Each fold's maximum lies near that of all the games, so one replay serves."""
    of_choices, log_chances = np.zeros(len(local.chosen)), np.zeros(likelihood.scored.shape)
    for fold in np.unique(fold_of):
        unseen, point = fold_of[local.game] == fold, local.of_games(np.flatnonzero(fold_of != fold)).maximum()
        of_choices[unseen] = local.of_chosen(local.at(point))[unseen]
    log_chances[likelihood.scored] = of_choices
    return log_chances


def ranking(scored: Mapping[str, np.ndarray], likelihood: Likelihood) -> pd.DataFrame:
    """Per trial, with standard errors over games. `behind` is the paired distance from the best model."""
    encoded = likelihood.encoded
    shown = encoded.world.in_context.sum(axis=1)[encoded.trials.context]
    options = np.stack([np.full(len(shown), len(encoded.world.utterances)), shown], axis=1)
    scored = {**scored, CHANCE: -np.log(options) * likelihood.scored}
    trials = np.bincount(likelihood.game, likelihood.scored[:, 0])
    totals = {name: np.bincount(likelihood.game, each.sum(axis=1)) for name, each in scored.items()}
    order = sorted(totals, key=lambda name: -totals[name].sum())

    def per_trial(by_game: np.ndarray) -> tuple[float, float]:
        mean = by_game.sum() / trials.sum()
        return mean, np.sqrt(len(trials)) * (by_game - mean * trials).std(ddof=1) / trials.sum()

    rows = [
        (
            name,
            *per_trial(totals[name]),
            *scored[name].sum(axis=0) / trials.sum(),
            *per_trial(totals[order[0]] - totals[name]),
        )
        for name in order
    ]
    return pd.DataFrame(
        rows, columns=["model", "log_likelihood", "se", "utterance", "response", "behind", "behind_se"]
    )
