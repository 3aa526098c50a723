"""`fit`, `replay` and `log_likelihoods`."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError, InputError, unknown
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting import posterior
from rsa_jax.fitting.climbing import STEPS, Spot, Surface, maximise, whitening
from rsa_jax.fitting.comparison import check_folds, held_out, ranking
from rsa_jax.fitting.grid import Grid, grid_estimates, search_grid, settings_of
from rsa_jax.fitting.intervals import LEAST_GAMES, Estimate, NotTheTop, Z, profile
from rsa_jax.fitting.likelihood import FINER, Likelihood
from rsa_jax.fitting.model import Model, Space
from rsa_jax.fitting.reading import Data
from rsa_jax.fitting.result import INTERVALS, Fit, trials_table

Source = str | Path | Experiment
Columns = Mapping[str, str] | None
RESTARTS = 4


class ConvergenceWarning(RuntimeWarning):
    """A fit's numbers are where its search stopped, and no more."""


def replay(
    experiment: Source,
    data: Data,
    *,
    lapse: float = 0.0,
    engine: str = "auto",
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each trial with the log chance of its utterance and response, given what its players had seen."""
    likelihood = Likelihood(Model(experiment, lapse=lapse, engine=engine), data, columns, seed)
    scores = likelihood.scores(np.zeros(0))
    likelihood.require_chances(scores)
    return trials_table(likelihood, scores)


def log_likelihoods(
    experiment: Source,
    data: Data,
    grid: Grid,
    *,
    lapse: float = 0.0,
    engine: str = "auto",
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The data's log likelihood at each setting of a grid; minus infinity where they have no chance."""
    model = Model(experiment, lapse=lapse, engine=engine)
    settings = settings_of(model, grid)
    return settings.assign(
        log_likelihood=Likelihood(model, data, columns, seed).by_game(settings).sum(axis=1)
    )


def fit(
    experiment: Source,
    data: Data,
    free: str | Iterable[str],
    *,
    method: str | None = None,
    lapse: float = 0.0,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    engine: str = "auto",
    grid: Grid | None = None,
    priors: Mapping[str, Any] | None = None,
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
    method = method or ("posterior" if priors else "grid" if grid or not likelihood.smooth else "ml")
    if method != "grid" and not likelihood.smooth:
        raise InputError(f"the engine {likelihood.method.engine!r} has no gradient; use the method 'grid'")
    if folds is not None:
        check_folds(likelihood, folds)
    notes, diagnostics, searched = list(likelihood.layout.records.notes), None, None
    if method == "grid":
        settings = search_grid(model, grid or {})
        searched = settings.to_numpy(), likelihood.by_game(settings)
        diagnostics = settings.assign(log_likelihood=searched[1].sum(axis=1))
        found, problem = _best_of_grid(likelihood, diagnostics)
    else:
        with likelihood.precision():
            beliefs = posterior.priors_of(model, priors or {}) if method == "posterior" else {}
        found, problem = _maximum(likelihood, steps, notes)
    estimates = pd.DataFrame(found)
    if method == "posterior" and not problem:
        diagnostics = posterior.sample(likelihood, beliefs, found, draws)
        estimates, problem = posterior.summarise(diagnostics, found)
    values = estimates["estimate"].to_numpy()
    if method == "grid":
        likelihood.use_method_at(values)
    scores = likelihood.scores(values)
    likelihood.require_chances(scores)
    if method == "grid" and not likelihood.exact:
        notes.append(_engine_note(likelihood, likelihood.finer().scores(values).total - scores.total))
    compared = None
    if problem:
        estimates = estimates.assign(low=np.nan, high=np.nan, identified=False, note="did not converge")
        warnings.warn(f"the fit did not converge: {problem}", ConvergenceWarning, stacklevel=2)
    elif folds:
        compared = ranking({"fitted model": held_out(likelihood, folds, steps, values, searched)}, likelihood)
    trials = trials_table(likelihood, scores)
    return Fit(model, method, seed, estimates, trials, problem, tuple(notes), diagnostics, compared)


def _check_request(model: Model, method: str | None, grid: Any, priors: Any, draws: int, steps: int) -> None:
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


def _best_of_grid(likelihood: Likelihood, surface: pd.DataFrame) -> tuple[list[Estimate], str]:
    if not np.isfinite(surface["log_likelihood"]).any():
        likelihood.require_chances(likelihood.scores(surface.iloc[len(surface) // 2, :-1].to_numpy()))
        raise ComputeError("no setting of the grid gives the data a chance")
    estimates, problem = grid_estimates(likelihood.model, surface)
    failed = surface["log_likelihood"].isna().sum()
    return estimates, f"the model gives NaN at {failed:,} settings; narrow the grid" if failed else problem


def _maximum(likelihood: Likelihood, steps: int, notes: list[str]) -> tuple[list[Estimate], str]:
    surface, model = Surface(likelihood), likelihood.model
    spot, problem = surface.first_spot(), "each maximum led on to a higher one"
    for _ in range(RESTARTS):
        spot, converged = maximise(surface, spot, steps)
        if not converged:
            problem = f"no maximum within {steps} steps; allow more, or start from other values"
            break
        if likelihood.method_at(model.space.values(spot.point)).engine != likelihood.method.engine:
            problem = "partner_sd became too small for the engine 'bank'; give it a range, or use a grid"
            break
        curvature = surface.curvature(spot)
        try:
            estimates = profile(surface, spot, curvature)
        except NotTheTop as higher:
            spot = higher.spot
            continue
        if likelihood.layout.games < LEAST_GAMES:
            notes.append(f"With under {LEAST_GAMES} games, the intervals take the model to be true")
        if not likelihood.exact:
            finer = Surface(likelihood.finer()).at(spot.point)
            notes.append(_engine_note(likelihood, finer.height - spot.height))
            estimates = _with_engine_error(estimates, curvature, finer, model.space)
        return estimates, ""
    values = model.space.values(spot.point)
    return [
        Estimate(*each, each[1], each[1], True, "") for each in zip(model.free, values, strict=True)
    ], problem


def _with_engine_error(
    found: list[Estimate], curvature: np.ndarray, finer: Spot, space: Space
) -> list[Estimate]:
    """Stretch each interval by the estimate's move under unlimited effort, and note a move that matters.

    An engine's noise blurs its choices and so biases the estimates, in proportion to 1 / effort.
    """
    basis = whitening(curvature)
    shift = basis @ (finer.gradient @ basis) * FINER / (FINER - 1)

    def moved(field: str) -> np.ndarray:
        point = space.point(np.array([getattr(each, field) for each in found])) + shift
        return space.values(np.clip(point, -space.reach, space.reach))

    stretched = []
    for each, value, low, high in zip(found, moved("estimate"), moved("low"), moved("high"), strict=True):
        if not each.note and not abs(value - each.estimate) <= (each.high - each.low) / (2 * Z):
            each = each._replace(note=f"biased by the engine, and nearer {value:.3g}; raise effort")
        stretched.append(each._replace(low=min(each.low, low), high=max(each.high, high)))
    return stretched


def _engine_note(likelihood: Likelihood, change: float) -> str:
    method = likelihood.method
    return (
        f"The engine {method.engine!r} is approximate: {FINER} times its effort of {method.effort:,} "
        f"changes the log likelihood by {change:+.2f}"
    )
