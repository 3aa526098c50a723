"""The likelihood's maximum, by its gradient or on a grid, at an effort that no longer moves it.

A sampled engine's noise blurs its choices, and so biases estimates in proportion to 1 / effort.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError
from rsa_jax.fitting.likelihood import FINER, RUNGS, Likelihood
from rsa_jax.fitting.optimisation import Evaluation, Objective, maximise

#: An optimum has stopped moving if the last raise shifted it by under a standard error, which is this much
#: log likelihood, or by under this share of each value. The bias that remains is a third of that shift.
MOST_RISE = 0.5
MOST_SHARE = 0.02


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
        elif own.method_at(values).engine != own.method.engine:
            problem = (
                "partner_sd became too small for the engine 'bank'; give it a range, use a grid, "
                "or set inference to 'bank' to accept its bias"
            )
        return Optimum(own, values, best.log_likelihood - first.log_likelihood, problem, evaluation=best)

    return _settled(likelihood, search)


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
        own.use_method_at(points[best])
        rise = totals[best] - totals[before]
        return Optimum(own, points[best], rise, problem, grid=GridScores(points, by_game))

    return _settled(likelihood, search)


def _settled(likelihood: Likelihood, search: Callable[[Likelihood, Optimum | None], Optimum]) -> Optimum:
    if not likelihood.automatic:
        return search(likelihood, None)
    optimum = search(likelihood.at_rung(0), None)
    for rung in range(1, RUNGS):
        if optimum.problem:
            return optimum
        coarser = optimum
        optimum = search(likelihood.at_rung(rung), coarser)._replace(coarser=coarser)
        barely_moved = np.allclose(optimum.values, coarser.values, rtol=MOST_SHARE, atol=1e-6)
        if optimum.rise <= MOST_RISE or barely_moved:
            return optimum
    effort = optimum.likelihood.method.effort
    moves = ", ".join(
        f"{name} from {before:.3g} to {after:.3g}"
        for name, before, after in zip(likelihood.model.free, coarser.values, optimum.values, strict=True)
    )
    problem = (
        f"raising effort from {effort // FINER:,} to {effort:,} still moved {moves}; "
        "set effort to accept a rougher fit"
    )
    return optimum._replace(problem=optimum.problem or problem)
