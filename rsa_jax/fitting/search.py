"""The likelihood's maximum, by its gradient or on a grid, at an effort that no longer moves it.

A sampled engine's noise blurs its choices, and so biases estimates in proportion to 1 / effort.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.optimisation import Evaluation, Objective, maximise
from rsa_jax.runner.effort import STEP, is_automatic

#: A move of one standard error gains this much log likelihood.
RISE_OF_ONE_SE = 0.5


class GridScores(NamedTuple):
    #: [setting, parameter]
    settings: np.ndarray
    #: [setting, game]: log likelihoods.
    by_game: np.ndarray


class Optimum(NamedTuple):
    likelihood: Likelihood
    values: np.ndarray
    #: How much higher it is than the values of the coarser optimum that led here.
    rise: float
    #: Why it is not to be trusted, if so.
    problem: str = ""
    #: Where a search by gradient ended, or what a grid's search found.
    evaluation: Evaluation | None = None
    grid: GridScores | None = None
    coarser: "Optimum | None" = None


def optimum_by_gradient(likelihood: Likelihood, steps: int, start: np.ndarray | None = None) -> Optimum:
    """The optimum within `steps` steps of the point `start`, or without it of the best of a few starts."""

    def search(own: Likelihood, coarser: Optimum | None) -> Optimum:
        objective = Objective(own)
        point = coarser.evaluation.point if coarser and coarser.evaluation else start
        first = objective.best_start() if point is None else objective.at(point)
        best, converged = maximise(objective, first, steps)
        values, problem = own.model.space.values(best.point), ""
        if not converged:
            problem = f"no maximum within {steps} steps; allow more, or start from other values"
        elif own.plan_at(values).engine_name != own.plan.engine_name:
            problem = (
                f"the estimates left the range of the engine {own.plan.engine_name!r}; narrow the ranges, "
                "use a grid, or set inference to that engine to accept its bias"
            )
        return Optimum(own, values, best.log_likelihood - first.log_likelihood, problem, evaluation=best)

    return _checked(likelihood, search)


def optimum_on_grid(likelihood: Likelihood, settings: pd.DataFrame) -> Optimum:
    """The best of the `settings`, which have a column for each free parameter."""
    points = settings.to_numpy()

    def search(own: Likelihood, coarser: Optimum | None) -> Optimum:
        by_game = own.by_game(settings)
        totals, problem = by_game.sum(axis=1), ""
        if not np.isfinite(totals).any():
            own.require_chances(own.scores(points[len(points) // 2]))
            raise ComputeError("no setting of the grid gives the data a chance")
        if np.isnan(totals).any():
            problem = f"the model gives NaN at {np.isnan(totals).sum():,} settings; narrow the grid"
        best = np.nanargmax(totals)
        before = (points == coarser.values).all(axis=1).argmax() if coarser else best
        own.plan = own.plan_at(points[best])
        rise = totals[best] - totals[before]
        return Optimum(own, points[best], rise, problem, grid=GridScores(points, by_game))

    return _checked(likelihood, search)


def _checked(likelihood: Likelihood, search: Callable[[Likelihood, Optimum | None], Optimum]) -> Optimum:
    """The optimum at an effort whose last raise moved it by under a standard error, or half the tolerance."""
    tolerance, latest = likelihood.model.experiment.tolerance, None

    def from_latest(own: Likelihood) -> Optimum:
        nonlocal latest
        if latest is None or not (latest.problem and is_automatic(own.plan)):
            latest = search(own, latest)._replace(coarser=latest)
        return latest

    def error(fine: Optimum, coarse: Optimum) -> float:
        if fine.problem:
            return math.nan
        share = np.abs(fine.values - coarse.values) / (np.abs(coarse.values) + 1e-4)
        return min(tolerance * math.sqrt(max(0, fine.rise) / RISE_OF_ONE_SE), 2 * share.max())

    checked = likelihood.check_effort(from_latest, error)
    optimum, coarser, effort = checked.answer, checked.answer.coarser, checked.plan.effort
    if checked.within_tolerance or coarser is None:
        return optimum
    moves = ", ".join(
        f"{name} from {before:.3g} to {after:.3g}"
        for name, before, after in zip(likelihood.model.free, coarser.values, optimum.values, strict=True)
    )
    return optimum._replace(
        problem=f"raising effort from {effort // STEP:,} to {effort:,} still moved {moves}; "
        "set effort to accept a rougher fit"
    )
