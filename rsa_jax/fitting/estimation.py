"""`fit`, `replay` and `log_likelihoods`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting import posterior
from rsa_jax.fitting.comparison import check_folds, held_out, ranking
from rsa_jax.fitting.curve_result import CurveFit, CurveFitsByGroup
from rsa_jax.fitting.curves import fit_curves
from rsa_jax.fitting.grid import GridAxes, grid_estimates, grid_settings, settings_to_search
from rsa_jax.fitting.groups import Groups, groups_of
from rsa_jax.fitting.hierarchy import check_hierarchy, fit_hierarchy
from rsa_jax.fitting.intervals import LEAST_GAMES, Estimate, Z
from rsa_jax.fitting.likelihood import Likelihood, TrialScores
from rsa_jax.fitting.model import Model, SearchSpace
from rsa_jax.fitting.optimisation import STEPS
from rsa_jax.fitting.reading import Data
from rsa_jax.fitting.result import INTERVALS, Fit, input_files, trials_table
from rsa_jax.fitting.search import Optimum, maximum, optimum_on_grid
from rsa_jax.results.progress import reporting
from rsa_jax.runner.effort import STEP, is_automatic

Columns = Mapping[str, str] | None


class ConvergenceWarning(RuntimeWarning):
    """A fit's numbers are where its search stopped, and no more."""


def replay(
    experiment: str | Path | Experiment,
    data: Data,
    *,
    lapse: float | None = None,
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Each trial with the log chance of its utterance and response, given what its players had seen."""
    likelihood = Likelihood(Model(experiment, lapse=lapse), data, columns, seed)

    def scores_of(own: Likelihood) -> TrialScores:
        scores = own.scores(np.zeros(0))
        own.require_chances(scores)
        return scores

    return trials_table(
        likelihood, likelihood.within_tolerance(scores_of, lambda scores: scores.total).forecast
    )


def log_likelihoods(
    experiment: str | Path | Experiment,
    data: Data,
    grid: GridAxes,
    *,
    lapse: float | None = None,
    columns: Columns = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The data's log likelihood at each setting of a grid; minus infinity where they have no chance."""
    model = Model(experiment, lapse=lapse)
    settings = grid_settings(model, grid)
    likelihood = Likelihood(model, data, columns, seed)
    totals = likelihood.within_tolerance(lambda own: own.by_game(settings).sum(axis=1), np.fmax.reduce)
    return settings.assign(log_likelihood=totals)


def fit(
    experiment: str | Path | Experiment,
    data: Any,
    free: str | Iterable[str],
    *,
    to: str = "trials",
    method: str | None = None,
    by: str | None = None,
    lapse: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    grid: GridAxes | None = None,
    priors: Mapping[str, Distribution] | None = None,
    draws: int = 500,
    steps: int = STEPS,
    folds: int | None = None,
    measures: str | Sequence[str] | None = None,
    runs: int | None = None,
    columns: Columns = None,
    seed: int = 0,
) -> Fit | CurveFit | CurveFitsByGroup:
    """Estimate the `free` parameters from played games; the others keep the experiment's values.

    By default it fits `to` the "trials", by their likelihood. `method` is then "ml", "grid", "posterior" or
    "hierarchical"; unset, it follows from a `grid` or `priors`, and else is "ml". `by` is a column, "game" or
    "player", whose groups get estimates of their own. With `folds`, held-out games are scored too.

    A fit `to` the "curves" takes any corpus, and compares its `measures` with `runs` at each setting.
    Its groups are those of the column `by`, or those that the corpus was analysed by.
    """
    model = Model(experiment, free, lapse=lapse, ranges=ranges)
    if not model.free:
        raise InputError("nothing to fit; name the free parameters")
    if to not in ("trials", "curves"):
        raise unknown("aim of a fit", to, ("trials", "curves"))
    unused = (
        {"method": method, "priors": priors, "folds": folds}
        if to == "curves"
        else {"measures": measures, "runs": runs}
    )
    for name in (name for name, value in unused.items() if value is not None):
        raise InputError(f"{name} has no effect in a fit to the {to}")

    result: Fit | CurveFit | CurveFitsByGroup
    if to == "curves":
        result = fit_curves(
            model, data, grid, measures, runs, seed, by, {"columns": columns} if columns else {}
        )
    else:
        request = _Request(
            method or ("posterior" if priors else "grid" if grid else "ml"), grid, priors, draws, steps, folds
        )
        request.check(by)
        likelihood = Likelihood(model, data, columns, seed, by)
        with reporting("fit"):
            result = (
                _fit_all(likelihood, request)
                if by is None
                else _fit_groups(likelihood, request, groups_of(likelihood, by))
            )
        result = replace(result, inputs=input_files(model.experiment, data))
    if not result.converged:
        warnings.warn(f"the fit did not converge: {result.problem}", ConvergenceWarning, stacklevel=2)
    return result


class _Request(NamedTuple):
    method: str
    grid: GridAxes | None
    priors: Mapping[str, Distribution] | None
    draws: int
    steps: int
    folds: int | None

    def check(self, by: str | None) -> None:
        if self.method not in INTERVALS:
            raise unknown("method", self.method, INTERVALS)
        if self.grid and (self.method != "grid" or self.priors):
            raise InputError("a grid is for the method 'grid' only")
        if self.priors and self.method != "posterior":
            raise InputError("priors are for the method 'posterior' only")
        if self.method == "hierarchical" and by is None:
            raise InputError("the method 'hierarchical' needs by, such as player")
        if by is not None and self.folds is not None:
            raise InputError(
                "folds hold whole games out from one set of estimates, so they cannot go with by"
            )
        for name, value, least in (("draws", self.draws, 10), ("steps", self.steps, 1)):
            if not isinstance(value, int) or value < least:
                raise InputError(f"{name} = {value!r} must be a whole number from {least} up")
        limits.DRAWS.check(self.draws)


def _fit_all(likelihood: Likelihood, request: _Request) -> Fit:
    """One set of estimates for all the choices that the likelihood scores."""
    model, notes, diagnostics = likelihood.model, list(likelihood.encoded.records.notes), None
    if request.folds is not None:
        check_folds(likelihood, request.folds)
    with likelihood.precision():
        priors = posterior.priors_of(model, request.priors or {}) if request.method == "posterior" else {}

    if request.method == "grid":
        settings = settings_to_search(model, request.grid or {})
        optimum = optimum_on_grid(likelihood, settings)
        assert optimum.grid is not None
        diagnostics = settings.assign(log_likelihood=optimum.grid.by_game.sum(axis=1))
        found, problem = grid_estimates(model, diagnostics)
        problem = optimum.problem or problem
    else:
        optimum = maximum(likelihood, request.steps)
        unbounded = [
            Estimate(*each, np.nan, np.nan, False, "")
            for each in zip(model.free, optimum.values, strict=True)
        ]
        found, problem = optimum.estimates or unbounded, optimum.problem
        if len(likelihood.games) < LEAST_GAMES and not problem:
            notes.append(f"With under {LEAST_GAMES} games, the intervals take the model to be true")
    likelihood = optimum.likelihood
    if likelihood.plan.effort and not problem:
        found = _with_engine_error(found, optimum, notes)
    estimates = pd.DataFrame(found)
    if request.method == "posterior" and not problem:
        diagnostics = posterior.sample(
            likelihood, priors, found, request.draws, optimum.scored and optimum.scored.local
        )
        estimates, problem = posterior.summarise_draws(diagnostics, found)

    values = estimates["estimate"].to_numpy()
    scores = likelihood.scores(values)
    likelihood.require_chances(scores)
    compared = None
    if problem:
        estimates = estimates.assign(low=np.nan, high=np.nan, identified=False, note="did not converge")
    elif request.folds:
        scored = held_out(likelihood, request.folds, request.steps, values, optimum.grid)
        compared = ranking({"fitted model": scored}, likelihood)
    return Fit(
        likelihood, request.method, estimates, scores.forecast, problem, tuple(notes), diagnostics, compared
    )


def _fit_groups(likelihood: Likelihood, request: _Request, groups: Groups) -> Fit:
    if request.method == "hierarchical":
        return _fit_hierarchy(likelihood, request, groups)
    owned = [groups.of_choices == number for number in range(len(groups.names))]
    most_games = max(len(set(likelihood.game[own.any(axis=1)].tolist())) for own in owned)
    parts, failed, forecast = [], [], None
    for number, own in enumerate(owned):
        found = _fit_all(likelihood.of_choices(own, most_games), request)
        few = f"; this group's {own.sum():,} choices are too few or too alike" * found.converged
        note = found.estimates["note"] + np.where(found.estimates["identified"], "", few)
        parts.append(groups.names.iloc[[number]].merge(found.estimates.assign(note=note), how="cross"))
        failed += [f"{groups.label(number)}: {found.problem}"] * (not found.converged)
        forecast = found.forecast.taken_where(own, forecast or found.forecast)
    assert forecast is not None
    problem = f"in {len(failed):,} of {len(parts):,} groups, such as {failed[0]}" if failed else ""
    estimates = pd.concat(parts, ignore_index=True)
    return Fit(
        likelihood,
        request.method,
        estimates,
        forecast,
        problem,
        likelihood.encoded.records.notes,
        groups=estimates,
    )


def _fit_hierarchy(likelihood: Likelihood, request: _Request, groups: Groups) -> Fit:
    check_hierarchy(likelihood, groups)
    pooled = _fit_all(likelihood, request._replace(method="ml"))
    if not pooled.converged:
        return pooled
    around = [Estimate(*row) for row in pooled.estimates.itertuples(index=False)]
    found = fit_hierarchy(pooled.likelihood, groups, around, request.draws)
    medians = found.estimates["estimate"].to_numpy()[::2]
    scales = ", ".join(
        f"{name} {scale.name}" for name, scale in zip(likelihood.model.free, found.scales, strict=True)
    )
    notes = (
        *pooled.notes,
        f"A spread is the sd between the {len(groups.names):,} groups, on these scales: {scales}",
    )
    lognormal = [
        name
        for name, scale in zip(likelihood.model.free, found.scales, strict=True)
        if scale.name == "log" and not scale.low
    ]
    varying = (
        tuple(lognormal) if "player" in groups.names and not likelihood.model.experiment.nested() else ()
    )
    forecast = pooled.likelihood.scores(medians).forecast
    return Fit(
        pooled.likelihood,
        "hierarchical",
        found.estimates,
        forecast,
        found.problem,
        notes,
        found.draws,
        groups=found.groups,
        varying=varying,
    )


def _with_engine_error(found: list[Estimate], optimum: Optimum, notes: list[str]) -> list[Estimate]:
    """Say how approximate the engine is, and allow for that in the intervals."""
    plan, coarser = optimum.likelihood.plan, optimum.coarser
    note = f"The engine {plan.engine_name!r} is approximate"
    has_failed = coarser is not None and bool(coarser.problem)
    if coarser is None or has_failed:
        notes.append(note)
    elif is_automatic(plan):
        notes.append(f"{note}: its effort was raised to {plan.effort:,}, where the estimates stopped moving")
    else:
        values = ", ".join(f"{value:.3g}" for value in coarser.values)
        notes.append(f"{note}: a quarter of its effort of {plan.effort:,} gives the estimates {values}")
    if coarser and coarser.scored and optimum.scored and not has_failed:
        shift = (optimum.scored.point - coarser.scored.point) / (STEP - 1)
        found = _stretched(found, shift, optimum.likelihood.model.space)
    # Below an engine's starting effort, two efforts can agree on a wrong estimate.
    if has_failed or (plan.engine and plan.effort < plan.engine.default_effort):
        unknown_bias = "biased by an unknown amount; raise effort"
        found = [each._replace(note=each.note or unknown_bias) for each in found]
    return found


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
