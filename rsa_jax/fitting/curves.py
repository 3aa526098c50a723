"""Fitting by simulation: the settings whose curves are nearest those of a corpus, which may be free text."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from rsa_jax.corpora.analysis import Analysis, analyze
from rsa_jax.errors import ComputeError, InputError
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.curve_result import CurveFit, CurveFitsByGroup
from rsa_jax.fitting.grid import GridAxes, region_estimates, settings_to_search
from rsa_jax.fitting.model import Model
from rsa_jax.fitting.observed_curves import CELL, Observed, observe, relative
from rsa_jax.fitting.result import input_files
from rsa_jax.registry import MEASURES
from rsa_jax.results.running import sweep
from rsa_jax.results.summary import swept_columns
from rsa_jax.runner.job import Job

#: A default grid has about this many settings if beliefs are exact, and the second if they are sampled.
SETTINGS, MOST_POINTS = (1000, 36), (41, 9)
#: How often a default grid may close in on a region that holds under this many values of a parameter.
ZOOMS, ENOUGH_POINTS = 2, 5
LEAST_RUNS, MOST_RUNS = 200, 2000


#: Gives the summary of a sweep over these values of the free parameters.
type Sweep = Callable[[frozendict[str, tuple[float, ...]]], pd.DataFrame]


def fit_curves(
    model: Model,
    data: Any,
    grid: GridAxes | None,
    measures: str | Sequence[str] | None,
    runs: int | None,
    seed: int,
    by: str | None,
    layout: dict[str, Any],
) -> CurveFit | CurveFitsByGroup:
    experiment = load(model.experiment, seed=seed)
    people = _analysed(data, experiment, by, layout)
    groups = list(observe(people, experiment, [measures] if isinstance(measures, str) else measures, seed))
    inputs = (*input_files(experiment, data), *(people.sources if isinstance(people, Analysis) else ()))
    if runs is None:
        runs = int(np.clip(4 * max(each.games for each in groups), LEAST_RUNS, MOST_RUNS))

    @cache  # Groups share their sweep until they close in on regions of their own.
    def swept(axes: frozendict[str, tuple[float, ...]]) -> pd.DataFrame:
        return sweep(experiment, dict(axes), runs).summary

    fits = [_fit_group(model, experiment, each, grid, runs, swept, inputs) for each in groups]
    return CurveFitsByGroup.of([each.group for each in groups], fits) if groups[0].group else fits[0]


def _analysed(
    data: Any, experiment: Experiment, by: str | None, layout: dict[str, Any]
) -> Analysis | pd.DataFrame:
    if by in ("game", "run", "player"):
        raise InputError(f"curves are means over games, so they cannot be fitted by {by}; name a condition")
    is_summary = isinstance(data, pd.DataFrame) and {*CELL, "mean", "se"} <= set(data)
    if not (is_summary or isinstance(data, Analysis)):
        measures = [each for each in experiment.measures if each in MEASURES]
        return analyze(data, measures=measures, by=by or (), permutations=0, **layout)
    if by is not None and by not in (swept_columns(data) if is_summary else data.by):
        raise InputError(f"these curves were not measured by {by}; give by={by!r} to analyze")
    return data


def _fit_group(
    model: Model,
    experiment: Experiment,
    observed: Observed,
    grid: GridAxes | None,
    runs: int,
    swept: Sweep,
    inputs: tuple[Path, ...],
) -> CurveFit:
    is_sampled = any(plan.effort for plan in Job(experiment).plans)
    points = min(MOST_POINTS[is_sampled], max(3, round(SETTINGS[is_sampled] ** (1 / len(model.free)))))
    settings = settings_to_search(model, grid or {}, points)
    for zoom in range(ZOOMS + 1):
        summary = swept(frozendict({name: tuple(np.unique(settings[name]).tolist()) for name in settings}))
        means, errors = _simulated(summary, observed.cells, experiment.name)
        table = _judged(settings, means, errors, observed, runs)
        estimates, problem = region_estimates(model, table, table["distance"].idxmin(), table["fits"])
        # Among settings that fit equally well, noise alone may have put the best at the grid's edge.
        rivals = table.index[table["fits"]]
        if problem and not all(region_estimates(model, table, row, table["fits"])[1] for row in rivals):
            problem = ""
        own = {each.parameter: each for each in estimates if each.parameter not in (grid or {})}
        narrow = {
            name: np.linspace(each.low, each.high, points)
            for name, each in own.items()
            if settings[name].min() <= each.low
            and each.high <= settings[name].max()
            and table.loc[table["fits"], name].nunique() < min(ENOUGH_POINTS, points - 3)
        }
        if problem or is_sampled or not narrow or zoom == ZOOMS:
            break
        settings = settings_to_search(model, {name: np.unique(settings[name]) for name in settings} | narrow)

    best, region = table["distance"].idxmin(), table["fits"].to_numpy()
    curves = observed.cells.to_frame(index=False).assign(
        people=observed.mean,
        people_se=observed.deviations.std(axis=0),
        model=means[best],
        model_low=means[region].min(axis=0),
        model_high=means[region].max(axis=0),
    )
    return CurveFit(experiment, pd.DataFrame(estimates), table, curves, problem, inputs, observed.games, runs)


def _simulated(summary: pd.DataFrame, cells: pd.MultiIndex, title: str) -> tuple[np.ndarray, np.ndarray]:
    """[setting, cell]: means and standard errors. A setting that could not be computed has NaN."""
    swept = swept_columns(summary)
    wide = summary.pivot(index=swept, columns=CELL, values=["mean", "se"]).sort_index()
    if wide["mean"].isna().all(axis=None):
        raise ComputeError(f"no setting could be computed: {summary['status'].iloc[0]}")
    for name, _, _ in cells.difference(wide["mean"].columns):
        raise InputError(f"the corpus has {name}, which {title} lacks; add it, or choose the measures")
    every, means = wide["mean"].columns, wide["mean"].to_numpy()
    mean, se = (
        pd.DataFrame(relative(every, wide[each].to_numpy(), means), columns=every) for each in ("mean", "se")
    )
    return mean.reindex(columns=cells).to_numpy(), se.reindex(columns=cells).to_numpy()


def _judged(
    settings: pd.DataFrame, means: np.ndarray, errors: np.ndarray, observed: Observed, runs: int
) -> pd.DataFrame:
    """Each setting's distance, and whether it fits as well as the best.

    The cells are correlated, so the bootstrap says how far behind the best the truth may fall. In each
    resample the best setting plays the truth, and the simulations' own noise is added in proportion.
    """
    simulated = np.nanmean(errors**2, axis=0)
    variances, deviations = _uncertainty(observed, simulated * runs)
    weights = 1 / np.sqrt(variances + simulated)
    misfit = weights * (means - observed.mean)
    distance = np.square(misfit).sum(axis=1)
    best = np.nanargmin(distance)
    noise = weights * deviations * np.sqrt(1 + observed.games / runs)
    behind = [np.nanmax(distance[best] - distance + 2 * (misfit - misfit[best]) @ each) for each in noise]
    return settings.assign(
        distance=distance, fits=distance - distance[best] <= max(np.quantile(behind, 0.95), 3.84)
    )


def _uncertainty(
    observed: Observed, between_runs: Float[np.ndarray, " cell"]
) -> tuple[Float[np.ndarray, " cell"], Float[np.ndarray, "resample cell"]]:
    """The variance of each of the people's means, and draws of their errors.

    A few games often agree by chance, above all at a ceiling, and would then pin the fit to that cell. So
    games are taken to vary at least as much as the model's runs do, and the errors follow Student's t.
    """
    games, own, rng = observed.games, observed.deviations.var(axis=0), np.random.default_rng(0)
    # Where every game is perfect, one mistake would still move the mean.
    variances = np.maximum(np.maximum(own * games / (games - 1), between_runs / games), (0.25 / games) ** 2)
    standard = rng.normal(size=observed.deviations.shape)
    np.divide(observed.deviations, np.sqrt(own), out=standard, where=own > 1e-12)
    widening = (games - 1) / rng.chisquare(games - 1, (len(standard), 1))
    return variances, standard * np.sqrt(variances * widening)
