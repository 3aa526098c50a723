"""The likelihood's peak, by climbing or on a grid, at an effort that no longer moves it.

A sampled engine's noise blurs its choices, and so biases estimates in proportion to 1 / effort.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError
from rsa_jax.fitting.climbing import Spot, Surface, maximise
from rsa_jax.fitting.likelihood import FINER, RUNGS, Likelihood

#: A peak has stopped moving if the last raise shifted it by under a standard error, which is this much
#: log likelihood, or by under this share of each value. The bias that remains is a third of that shift.
MOST_RISE = 0.5
MOST_SHARE = 0.02


class Peak(NamedTuple):
    likelihood: Likelihood
    values: np.ndarray
    #: How much higher it is than the values of the coarser peak that led here.
    rise: float
    #: Why it is not to be trusted, if so.
    problem: str = ""
    #: Where a climb ended; or a grid's settings, and each game's log likelihood under each.
    spot: Spot | None = None
    grid: tuple[np.ndarray, np.ndarray] | None = None
    coarser: "Peak | None" = None


def climbed_peak(likelihood: Likelihood, steps: int, start: np.ndarray | None = None) -> Peak:
    """`start` is a point of the model's `Space`; without it, a few are tried."""

    def search(own: Likelihood, coarser: Peak | None) -> Peak:
        surface, point = Surface(own), coarser.spot.point if coarser and coarser.spot else start
        first = surface.first_spot() if point is None else surface.usable(surface.at(point))
        spot, converged = maximise(surface, first, steps)
        values, problem = own.model.space.values(spot.point), ""
        if not converged:
            problem = f"no maximum within {steps} steps; allow more, or start from other values"
        elif own.method_at(values).engine != own.method.engine:
            problem = (
                "partner_sd became too small for the engine 'bank'; give it a range, use a grid, "
                "or set inference to 'bank' to accept its bias"
            )
        return Peak(own, values, spot.height - first.height, problem, spot=spot)

    return _settled(likelihood, search)


def grid_peak(likelihood: Likelihood, settings: pd.DataFrame) -> Peak:
    points = settings.to_numpy()

    def search(own: Likelihood, coarser: Peak | None) -> Peak:
        by_game = own.by_game(settings)
        heights, problem = by_game.sum(axis=1), ""
        if not np.isfinite(heights).any():
            own.require_chances(own.scores(points[len(points) // 2]))
            raise ComputeError("no setting of the grid gives the data a chance")
        if np.isnan(heights).any():
            problem = f"the model gives NaN at {np.isnan(heights).sum():,} settings; narrow the grid"
        best = np.nanargmax(heights)
        before = (points == coarser.values).all(axis=1).argmax() if coarser else best
        own.use_method_at(points[best])
        return Peak(own, points[best], heights[best] - heights[before], problem, grid=(points, by_game))

    return _settled(likelihood, search)


def _settled(likelihood: Likelihood, search: Callable[[Likelihood, Peak | None], Peak]) -> Peak:
    if not likelihood.automatic:
        return search(likelihood, None)
    peak = search(likelihood.at_rung(0), None)
    for rung in range(1, RUNGS):
        if peak.problem:
            return peak
        coarser = peak
        peak = search(likelihood.at_rung(rung), coarser)._replace(coarser=coarser)
        if peak.rise <= MOST_RISE or np.allclose(peak.values, coarser.values, rtol=MOST_SHARE, atol=1e-6):
            return peak
    effort = peak.likelihood.method.effort
    moves = ", ".join(
        f"{name} from {before:.3g} to {after:.3g}"
        for name, before, after in zip(likelihood.model.free, coarser.values, peak.values, strict=True)
    )
    problem = (
        f"raising effort from {effort // FINER:,} to {effort:,} still moved {moves}; "
        "set effort to accept a rougher fit"
    )
    return peak._replace(problem=peak.problem or problem)
