"""The likelihood's maximum, at an effort that no longer moves it.

A sampled engine's noise blurs its choices, and so biases estimates in proportion to 1 / effort.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError
from rsa_jax.fitting.intervals import Estimate, LocalMaximum, profile_intervals
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.optimisation import Objective, maximise
from rsa_jax.fitting.scoring import Scored, score
from rsa_jax.runner.effort import STEP, is_automatic

#: A move of one standard error gains this much log likelihood.
RISE_OF_ONE_SE = 0.5
#: The error left is a third of the last move, so this leaves half a standard error.
MOST_MOVE = 1.5
RESTARTS = 4
#: Each step of a sampled engine replays the games many times.
MOST_SAMPLED_STEPS = 25


class GridScores(NamedTuple):
    #: [setting, parameter]
    settings: np.ndarray
    #: [setting, game]: log likelihoods.
    by_game: np.ndarray


class Optimum(NamedTuple):
    likelihood: Likelihood
    values: np.ndarray
    #: Why it is not to be trusted, if so.
    problem: str = ""
    #: With their intervals, unless a grid was searched or there is a problem.
    estimates: list[Estimate] | None = None
    #: What a sampled engine's search ended with, or what a grid's search found.
    scored: Scored | None = None
    grid: GridScores | None = None
    #: The optimum at a quarter of the effort, and how many standard errors this one lies from it.
    coarser: Optimum | None = None
    move: float = 0


def maximum(likelihood: Likelihood, steps: int) -> Optimum:
    """By the gradient where beliefs are exact, and else by Fisher scoring."""
    return _by_scoring(likelihood, steps) if likelihood.plan.effort else _by_gradient(likelihood, steps)


def _no_maximum(steps: int, may_allow_more: bool = True) -> str:
    return f"no maximum within {steps} steps; {'allow more, or ' * may_allow_more}start from other values"


def _by_gradient(likelihood: Likelihood, steps: int) -> Optimum:
    """The search starts again from any higher point that a profile finds."""
    objective = Objective(likelihood)
    start = objective.best_start()
    for _ in range(RESTARTS):
        best, converged = maximise(objective, start, steps)
        values = likelihood.model.space.values(best.point)
        if not converged:
            return Optimum(likelihood, values, _no_maximum(steps))
        try:
            return Optimum(likelihood, values, estimates=profile_intervals(objective, best))
        except LocalMaximum as local:
            start = local.higher
    return Optimum(likelihood, values, "each maximum led on to a higher one")


def _by_scoring(likelihood: Likelihood, steps: int) -> Optimum:
    model, steps = likelihood.model, min(steps, MOST_SAMPLED_STEPS)

    def search(own: Likelihood, coarser: Optimum | None) -> Optimum:
        # At a low effort, noise can lead a search astray. The next one then starts afresh.
        before = coarser.scored if coarser and not coarser.problem else None
        start = before.point if before else model.space.point(model.start)
        found = score(own, start, steps, before.local.slopes if before else None)
        values = model.space.values(found.point)
        own.plan = own.plan_at(values)
        if not found.converged:
            return Optimum(own, values, _no_maximum(steps, steps < MOST_SAMPLED_STEPS), scored=found)
        move = (np.abs(found.point - start) / found.local.standard_errors(found.point)).max()
        return Optimum(own, values, "", found.estimates(own), found, move=move)

    # The search begins at the engine's own starting effort, which is then the first quarter.
    first = (
        likelihood.with_effort(STEP * likelihood.plan.effort) if is_automatic(likelihood.plan) else likelihood
    )
    return _checked(first, search, most_tries=None)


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
        move = math.sqrt(max(0, totals[best] - totals[before]) / RISE_OF_ONE_SE)
        return Optimum(own, points[best], problem, grid=GridScores(points, by_game), move=move)

    return _checked(likelihood, search, most_tries=3)


def _checked(
    likelihood: Likelihood, search: Callable[[Likelihood, Optimum | None], Optimum], most_tries: int | None
) -> Optimum:
    """The optimum at an effort that leaves little error, in standard errors or as a share."""
    tolerance, latest = likelihood.model.experiment.tolerance, None

    def from_latest(own: Likelihood) -> Optimum:
        nonlocal latest
        latest = search(own, latest)._replace(coarser=latest)
        return latest

    def error(fine: Optimum, coarse: Optimum) -> float:
        if fine.problem:
            return math.nan
        if coarse.problem:
            return math.inf
        share = np.abs(fine.values - coarse.values) / (np.abs(coarse.values) + 1e-4)
        return min(tolerance * fine.move / MOST_MOVE, share.max() / (STEP - 1))

    checked = likelihood.check_effort(from_latest, error, most_tries)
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
