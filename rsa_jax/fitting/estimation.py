"""`fit`, `replay` and `log_likelihoods`."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting import posterior
from rsa_jax.fitting.comparison import check_folds, held_out, ranking
from rsa_jax.fitting.grid import GridAxes, grid_estimates, grid_settings, settings_to_search
from rsa_jax.fitting.intervals import LEAST_GAMES, Estimate, LocalMaximum, Z, profile_intervals
from rsa_jax.fitting.likelihood import Likelihood, TrialScores
from rsa_jax.fitting.model import Model, SearchSpace
from rsa_jax.fitting.optimisation import STEPS, Objective
from rsa_jax.fitting.reading import Data
from rsa_jax.fitting.result import INTERVALS, Fit, input_files, trials_table
from rsa_jax.fitting.search import Optimum, optimum_by_gradient, optimum_on_grid
from rsa_jax.runner.effort import STEP, is_automatic

Columns = Mapping[str, str] | None
RESTARTS = 4


class ConvergenceWarning(RuntimeWarning):
    """A fit's numbers are where its search stopped, and no more."""


def replay(
    experiment: str | Path | Experiment,
    data: Data,
    *,
    lapse: float | None = None,
    engine: str = "auto",
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each trial with the log chance of its utterance and response, given what its players had seen."""
    likelihood = Likelihood(Model(experiment, lapse=lapse, engine=engine), data, columns, seed)

    def scores_of(own: Likelihood) -> TrialScores:
        scores = own.scores(np.zeros(0))
        own.require_chances(scores)
        return scores

    return trials_table(likelihood, likelihood.within_tolerance(scores_of, lambda scores: scores.total))


def log_likelihoods(
    experiment: str | Path | Experiment,
    data: Data,
    grid: GridAxes,
    *,
    lapse: float | None = None,
    engine: str = "auto",
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The data's log likelihood at each setting of a grid; minus infinity where they have no chance."""
    model = Model(experiment, lapse=lapse, engine=engine)
    settings = grid_settings(model, grid)
    likelihood = Likelihood(model, data, columns, seed)
    totals = likelihood.within_tolerance(lambda own: own.by_game(settings).sum(axis=1), np.fmax.reduce)
    return settings.assign(log_likelihood=totals)


def fit(
    experiment: str | Path | Experiment,
    data: Data,
    free: str | Iterable[str],
    *,
    method: str | None = None,
    lapse: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    engine: str = "auto",
    grid: GridAxes | None = None,
    priors: Mapping[str, Distribution] | None = None,
    draws: int = 500,
    steps: int = STEPS,
    folds: int | None = None,
    columns: Columns = None,
    seed: int = 0,
) -> Fit:
    """Estimate the `free` parameters from played games; the others keep the experiment's values.

    `method` is "ml", "grid" or "posterior". Unset, it is "grid" if a grid is given or the engine has no
    gradient, and else "ml". With `folds`, the model is also scored on games held out from its fitting.
    """
    model = Model(experiment, free, lapse=lapse, ranges=ranges, engine=engine)
    _check_request(model, method, grid, priors, draws, steps)
    likelihood = Likelihood(model, data, columns, seed)
    method = method or ("posterior" if priors else "grid" if grid or not likelihood.has_gradients else "ml")
    if method != "grid" and not likelihood.has_gradients:
        raise InputError(f"the engine {likelihood.plan.engine_name!r} has no gradient; use the method 'grid'")
    if folds is not None:
        check_folds(likelihood, folds)
    with likelihood.precision():
        all_priors = posterior.priors_of(model, priors or {}) if method == "posterior" else {}
    notes, diagnostics = list(likelihood.encoded.records.notes), None
    if method == "grid":
        settings = settings_to_search(model, grid or {})
        optimum = optimum_on_grid(likelihood, settings)
        assert optimum.grid is not None
        diagnostics = settings.assign(log_likelihood=optimum.grid.by_game.sum(axis=1))
        found, problem = grid_estimates(model, diagnostics)
        problem = optimum.problem or problem
    else:
        optimum, found = _maximum(likelihood, steps)
        problem = optimum.problem
        if likelihood.encoded.games < LEAST_GAMES and not problem:
            notes.append(f"With under {LEAST_GAMES} games, the intervals take the model to be true")
    likelihood = optimum.likelihood
    if likelihood.plan.effort and not problem:
        found = _with_engine_error(found, optimum, notes)
    estimates = pd.DataFrame(found)
    if method == "posterior" and not problem:
        diagnostics = posterior.sample(likelihood, all_priors, found, draws)
        estimates, problem = posterior.summarise_draws(diagnostics, found)
    values = estimates["estimate"].to_numpy()
    scores = likelihood.scores(values)
    likelihood.require_chances(scores)
    compared = None
    if problem:
        estimates = estimates.assign(low=np.nan, high=np.nan, identified=False, note="did not converge")
        warnings.warn(f"the fit did not converge: {problem}", ConvergenceWarning, stacklevel=2)
    elif folds:
        compared = ranking(
            {"fitted model": held_out(likelihood, folds, steps, values, optimum.grid)}, likelihood
        )
    trials = trials_table(likelihood, scores)
    return Fit(
        model,
        method,
        seed,
        estimates,
        trials,
        problem,
        tuple(notes),
        diagnostics,
        held_out=compared,
        effort_factor=likelihood.effort_factor,
        inputs=input_files(model.experiment, data),
    )


def _check_request(
    model: Model,
    method: str | None,
    grid: GridAxes | None,
    priors: Mapping[str, Distribution] | None,
    draws: int,
    steps: int,
) -> None:
    if not model.free:
        raise InputError("nothing to fit; name the free parameters")
    if method not in (None, *INTERVALS):
        raise unknown("method", method, INTERVALS)
    if grid and (method not in (None, "grid") or priors):
        raise InputError("a grid is for the method 'grid' only")
    if priors and method not in (None, "posterior"):
        raise InputError("priors are for the method 'posterior' only")
    for name, value, least in (("draws", draws, 10), ("steps", steps, 1)):
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} = {value!r} must be a whole number from {least} up")
    limits.DRAWS.check(draws)


def _maximum(likelihood: Likelihood, steps: int) -> tuple[Optimum, list[Estimate]]:
    """The optimum and its estimates. The search starts again from any higher point that a profile finds."""
    start = None
    for _ in range(RESTARTS):
        optimum = optimum_by_gradient(likelihood, steps, start)
        if optimum.problem:
            break
        assert optimum.evaluation is not None
        try:
            return optimum, profile_intervals(Objective(optimum.likelihood), optimum.evaluation)
        except LocalMaximum as local:
            start = local.higher.point
    unbounded = [
        Estimate(name, value, np.nan, np.nan, False, "")
        for name, value in zip(likelihood.model.free, optimum.values, strict=True)
    ]
    return optimum._replace(problem=optimum.problem or "each maximum led on to a higher one"), unbounded


def _with_engine_error(found: list[Estimate], optimum: Optimum, notes: list[str]) -> list[Estimate]:
    """Say how approximate the engine is, and allow for that in the profile intervals."""
    likelihood, best, coarser = optimum.likelihood, optimum.evaluation, optimum.coarser
    plan, note = likelihood.plan, f"The engine {likelihood.plan.engine_name!r} is approximate"
    if coarser is None:
        notes.append(note)
    elif is_automatic(plan):
        notes.append(f"{note}: its effort was raised to {plan.effort:,}, where the estimates stopped moving")
    else:
        change = coarser.likelihood.scores(optimum.values).total - likelihood.scores(optimum.values).total
        notes.append(
            f"{note}: a quarter of its effort of {plan.effort:,} changes the log likelihood by {change:+.2f}"
        )
    if best is None or coarser is None or coarser.evaluation is None:
        return found
    return _stretched(found, (best.point - coarser.evaluation.point) / (STEP - 1), likelihood.model.space)


def _stretched(found: list[Estimate], shift: np.ndarray, space: SearchSpace) -> list[Estimate]:
    """Stretch each interval by `shift`, the move under unlimited effort, and note a move that matters."""

    def moved(field: str) -> np.ndarray:
        return space.values(space.point(np.array([getattr(each, field) for each in found])) + shift)

    stretched = []
    for each, value, low, high in zip(found, moved("estimate"), moved("low"), moved("high"), strict=True):
        if not each.note and not abs(value - each.estimate) <= (each.high - each.low) / (2 * Z):
            each = each._replace(note=f"biased by the engine, and nearer {value:.3g}; raise effort")
        stretched.append(each._replace(low=min(each.low, low), high=max(each.high, high)))
    return stretched
