"""Profile-likelihood intervals around a maximum, and what the data leave undetermined."""

from typing import NamedTuple

import numpy as np

from rsa_jax.fitting.climbing import Spot, Surface, climb, whitening
from rsa_jax.fitting.model import FAR, Model

#: The normal quantile of a 95% interval.
Z = 1.959964
#: With fewer games, their spread says too little to widen an interval by.
LEAST_GAMES = 10
#: Slopes this nearly dependent are so but for rounding.
COLLINEAR = 1e-5
#: A profile that rises this far above the maximum shows that it was only a local one.
HIGHER = 0.05
MOST_PROBES = 24
AT_LIMIT = "at the limit of its range"


class Estimate(NamedTuple):
    parameter: str
    estimate: float
    low: float
    high: float
    identified: bool
    note: str


class NotTheTop(Exception):
    def __init__(self, spot: Spot) -> None:
        self.spot = spot


def profile(surface: Surface, top: Spot, curvature: np.ndarray) -> list[Estimate]:
    """Each parameter's estimate and 95% interval. Raises `NotTheTop` on finding a higher spot."""
    model = surface.likelihood.model
    space, values = model.space, model.space.values(top.point)
    basis = whitening(curvature)
    covariance = basis @ basis.T
    widening = np.sqrt(_design_effects(surface, top, covariance))
    estimates = []
    for which, (name, cause) in enumerate(zip(model.free, _confounds(model, top), strict=True)):
        ends = [space.low[which], space.high[which]]
        for side, sign in enumerate(() if cause else (-1, 1)):
            point = _end(surface, top, curvature, which, sign, Z * widening[which])
            ends[side] = ends[side] if point is None else space.values(point)[which]
        estimate = judged(model, name, values[which], *ends)
        estimates.append(estimate._replace(identified=False, note=cause) if cause else estimate)
    return estimates


def judged(model: Model, name: str, value: float, low: float, high: float) -> Estimate:
    """An estimate, with what its interval says about whether the data identify it."""
    least, most = (each[model.free.index(name)] for each in (model.space.low, model.space.high))
    note = ""
    if high - low > 0.9 * (most - least) and most - least < FAR:
        note = "the data allow nearly all of its range"
    elif low <= least <= -FAR or high >= most >= FAR:
        note = f"the data set no {'upper' if high >= most >= FAR else 'lower'} bound"
    identified = not note
    for limit, end in ((least, low), (most, high)):
        if end == limit and abs(value - limit) < 1e-3 * min(1, high - low):
            value, note = limit, note or AT_LIMIT
    return Estimate(name, float(value), float(low), float(high), identified, note)


def _design_effects(surface: Surface, top: Spot, covariance: np.ndarray) -> np.ndarray:
    """How much more the estimates vary between games than a true model would have them; at least 1."""
    games = surface.likelihood.layout.games
    if games < LEAST_GAMES:
        return np.ones(len(covariance))
    by_game = np.zeros((games, len(covariance)))
    np.add.at(by_game, surface.likelihood.game, top.slopes)
    return np.maximum(1, games * (by_game @ covariance).var(axis=0, ddof=1) / np.diag(covariance))


def _confounds(model: Model, top: Spot) -> list[str]:
    """For each parameter, why no amount of such data could determine it, if that is so."""
    slopes = top.scores.slopes
    sizes = np.linalg.norm(slopes, axis=0)
    # At a limit, or where choices are already certain, the slope can vanish though the parameter matters.
    moving = np.flatnonzero(sizes > 1e-9)
    causes = [""] * len(sizes)
    unit = slopes[:, moving] / sizes[moving]
    spreads, axes = np.linalg.eigh(unit.T @ unit)
    for axis in axes.T[spreads < COLLINEAR**2] if len(slopes) > 10 * len(sizes) else ():
        tied = moving[np.abs(axis) > 0.01]
        for which in tied:
            others = " and ".join(model.free[each] for each in tied if each != which)
            causes[which] = f"the data cannot tell it from {others}"
    return causes


def _end(
    surface: Surface, top: Spot, curvature: np.ndarray, which: int, sign: int, target: float
) -> np.ndarray | None:
    """Where the profile has fallen by target² / 2 on one side; None if it has not by the limit."""
    space = surface.likelihood.model.space
    basis, others = whitening(curvature), whitening(curvature, np.arange(len(curvature)) != which)
    leaning = basis @ basis[which]
    room = space.reach[which] - sign * top.point[which]
    # The path of the best other values is nearly straight, and the root of the fall nearly linear on it.
    heading = sign * leaning / leaning[which]
    near, near_root, near_point = 0.0, 0.0, top.point
    far = far_root = np.inf
    distance = min(target * np.sqrt(leaning[which]), room)
    for _ in range(MOST_PROBES):
        spot = surface.at(near_point + (distance - near) * heading)
        if np.isfinite(spot.height):
            spot = climb(surface, spot, others, 15, 0.01 * target**2 / Z**2)
        if spot.height > top.height + HIGHER:
            raise NotTheTop(spot)
        root = np.sqrt(2 * max(0, top.height - spot.height))
        if abs(root / target - 1) < 0.05 and (distance < room or root > target):
            return top.point + sign * min(room, distance * target / root)
        if root > target:
            far, far_root = distance, root
        elif distance >= room:
            return None
        else:
            heading = (spot.point - near_point) / (distance - near)
            near, near_root, near_point = distance, root, spot.point
        if np.isinf(far):
            distance = min(room, distance * target / max(root, target / 3))
        else:
            distance = near + (far - near) * np.clip((target - near_root) / (far_root - near_root), 0.1, 0.9)
    return None if np.isinf(far) else top.point + sign * far
