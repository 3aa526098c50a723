"""Fitting by simulation: the settings whose curves are nearest those of a corpus, which may be free text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rsa_jax.corpora.analysis import Analysis, analyze, values_by_game
from rsa_jax.errors import ComputeError, InputError, unknown
from rsa_jax.experiment.building import episode_shape, stage
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.curve_result import CurveFit
from rsa_jax.fitting.grid import GridAxes, region_estimates, settings_to_search
from rsa_jax.fitting.model import Model
from rsa_jax.fitting.result import input_files
from rsa_jax.registry import MEASURES
from rsa_jax.results.running import sweep
from rsa_jax.results.summary import CONTRASTS, OF_LENGTH, counted_from_one, swept_columns
from rsa_jax.runner.job import Job

CELL = ["measure", "episode", "block"]
FIRST_LENGTH = ("length", 1, 1)
DEFAULT_MEASURES = ("length", "accuracy", *CONTRASTS)
RESAMPLES = 1000
#: A default grid has about this many settings if beliefs are exact, and the second if they are sampled.
SETTINGS, MOST_POINTS = (1000, 36), (41, 9)
#: How often a default grid may close in on a region that holds under this many values of a parameter.
ZOOMS, ENOUGH_POINTS = 2, 5
LEAST_RUNS, MOST_RUNS = 200, 2000


class Observed(NamedTuple):
    """The people's curves, with lengths relative to the first block."""

    cells: pd.MultiIndex
    mean: Float[np.ndarray, " cell"]
    #: How far those means stray when the games are drawn again.
    deviations: Float[np.ndarray, "resample cell"]
    games: int


def fit_curves(
    model: Model,
    data: Any,
    grid: GridAxes | None,
    measures: str | Sequence[str] | None,
    runs: int | None,
    seed: int,
    layout: dict[str, Any],
) -> CurveFit:
    experiment = load(model.experiment, seed=seed)
    people = data
    if not isinstance(data, Analysis) and not (
        isinstance(data, pd.DataFrame) and {*CELL, "mean", "se"} <= set(data)
    ):
        people = analyze(
            data,
            measures=[each for each in experiment.measures if each in MEASURES],
            permutations=0,
            **layout,
        )
    observed = _observe(people, experiment, [measures] if isinstance(measures, str) else measures, seed)
    runs = int(np.clip(4 * observed.games, LEAST_RUNS, MOST_RUNS)) if runs is None else runs

    is_sampled = any(plan.effort for plan in Job(experiment).plans)
    points = min(MOST_POINTS[is_sampled], max(3, round(SETTINGS[is_sampled] ** (1 / len(model.free)))))
    settings = settings_to_search(model, grid or {}, points)
    for zoom in range(ZOOMS + 1):
        means, errors = _simulated(experiment, settings, runs, observed.cells)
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
    inputs = (*input_files(experiment, data), *(people.sources if isinstance(people, Analysis) else ()))
    return CurveFit(experiment, pd.DataFrame(estimates), table, curves, observed.games, runs, problem, inputs)


def _observe(
    people: Analysis | pd.DataFrame, experiment: Experiment, measures: Sequence[str] | None, seed: int
) -> Observed:
    summary, rng = people.summary if isinstance(people, Analysis) else people, np.random.default_rng(seed)
    if swept_columns(summary):
        raise InputError(f"the corpus must be one group, but differs in {', '.join(swept_columns(summary))}")
    if isinstance(people, Analysis):
        cells, values = values_by_game(people)
        known, games = ~np.isnan(values), len(values)
        # The first row counts every game once.
        counts = np.vstack([np.ones(games), rng.multinomial(games, np.full(games, 1 / games), RESAMPLES)])
        with np.errstate(invalid="ignore"):
            means = counts @ np.nan_to_num(values) / (counts @ known)
    else:  # A summary alone does not say how its cells vary together.
        cells, games = summary[CELL], int(summary["n"].max()) if "n" in summary else LEAST_RUNS // 4
        noise = np.vstack([np.zeros(len(summary)), rng.normal(size=(RESAMPLES, len(summary)))])
        means = summary["mean"].to_numpy() + noise * summary["se"].to_numpy()
    if games < 3:
        raise InputError(f"{games} games are too few to give their curves standard errors")
    cells = counted_from_one(cells)
    _check_design(cells, experiment)

    index = pd.MultiIndex.from_frame(cells[CELL])
    for name in set(measures or ()) - set(cells["measure"]):
        raise unknown("measure of this corpus", name, cells["measure"].unique())
    means = _relative(index, means, means)
    kept = cells["measure"].isin(measures or DEFAULT_MEASURES).to_numpy() & ~np.isnan(means[0])
    kept &= ~index.isin([FIRST_LENGTH])
    if not kept.any():
        raise InputError("the corpus has no curve of length or accuracy to fit")
    return Observed(index[kept], means[0, kept], np.nan_to_num(means[1:, kept] - means[0, kept]), games)


def _check_design(cells: pd.DataFrame, experiment: Experiment) -> None:
    world, society = stage(experiment)
    own = society.episodes, episode_shape(experiment, world)[0]
    theirs = int(cells["episode"].max()), int(cells["block"].max())
    if own != theirs:
        keys = " and ".join(
            key for key, one, other in zip(("episodes", "blocks"), own, theirs, strict=True) if one != other
        )
        raise InputError(
            f"the corpus has {theirs[0]} episodes of {theirs[1]} blocks, but {experiment.name} has "
            f"{own[0]} of {own[1]}; set {keys} to match"
        )


def _relative(cells: pd.MultiIndex, values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Lengths as shares of the first block's mean, since people's words are not agents'."""
    if FIRST_LENGTH not in cells:
        return values
    first = means[:, [cells.get_loc(FIRST_LENGTH)]]
    return np.where(cells.get_level_values("measure").isin(OF_LENGTH), values / first, values)


def _simulated(
    experiment: Experiment, settings: pd.DataFrame, runs: int, cells: pd.MultiIndex
) -> tuple[np.ndarray, np.ndarray]:
    """[setting, cell]: means and standard errors. A setting that could not be computed has NaN."""
    summary = sweep(experiment, {name: np.unique(settings[name]) for name in settings}, runs).summary
    swept = swept_columns(summary)
    wide = summary.pivot(index=swept, columns=CELL, values=["mean", "se"]).sort_index()
    if wide["mean"].isna().all(axis=None):
        raise ComputeError(f"no setting could be computed: {summary['status'].iloc[0]}")
    for name in set(cells.get_level_values("measure")) - set(summary["measure"]):
        raise InputError(
            f"the corpus has {name}, which {experiment.name} lacks; add it, or choose the measures"
        )
    every, means = wide["mean"].columns, wide["mean"].to_numpy()
    mean, se = (
        pd.DataFrame(_relative(every, wide[each].to_numpy(), means), columns=every) for each in ("mean", "se")
    )
    return mean.reindex(columns=cells).to_numpy(), se.reindex(columns=cells).to_numpy()


def _judged(
    settings: pd.DataFrame, means: np.ndarray, errors: np.ndarray, observed: Observed, runs: int
) -> pd.DataFrame:
    """Each setting's distance, and whether it fits as well as the best.

    The cells are correlated, so the bootstrap says how far behind the best the truth may fall. In each
    resample the best setting plays the truth, and the simulations' own noise is added in proportion.
    """
    # Where every game is perfect, one mistake would still move the mean.
    variances = np.maximum(observed.deviations.var(axis=0), (0.25 / observed.games) ** 2)
    weights = 1 / np.sqrt(variances + np.nanmean(errors**2, axis=0))
    misfit = weights * (means - observed.mean)
    distance = np.square(misfit).sum(axis=1)
    best = np.nanargmin(distance)
    noise = weights * observed.deviations * np.sqrt(1 + observed.games / runs)
    behind = [np.nanmax(distance[best] - distance + 2 * (misfit - misfit[best]) @ each) for each in noise]
    return settings.assign(
        distance=distance, fits=distance - distance[best] <= max(np.quantile(behind, 0.95), 3.84)
    )
