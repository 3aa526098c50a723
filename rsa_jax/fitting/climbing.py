"""Maximising a smooth log likelihood with L-BFGS, and judging whether that succeeded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from rsa_jax.errors import ComputeError
from rsa_jax.fitting.likelihood import Likelihood, Scores
from rsa_jax.fitting.model import FAR

#: A search has converged when a Newton step would gain less log likelihood than this.
TOLERANCE = 1e-3
STEPS = 150
STEPS_A_ROUND = 15
OTHER_STARTS = 4

# Unscaled, since each round gives it coordinates in which the curvature is about 1.
_LBFGS = optax.scale_by_lbfgs(scale_init_precond=False)
_begin, _direct = jax.jit(_LBFGS.init), jax.jit(_LBFGS.update)


class Spot(NamedTuple):
    """The log likelihood at one point of the model's `Space`."""

    point: np.ndarray
    height: float
    #: Each record's gradient.
    slopes: np.ndarray
    scores: Scores

    @property
    def gradient(self) -> np.ndarray:
        return self.slopes.sum(axis=0)

    @property
    def information(self) -> np.ndarray:
        """Near the maximum of a true model, this is the curvature, and it costs nothing."""
        centred = self.slopes - self.slopes.sum(axis=0) / max(2, self.slopes.any(axis=1).sum())
        centred = centred[self.slopes.any(axis=1)]
        return centred.T @ centred


@dataclass(frozen=True)
class Surface:
    """The log likelihood of some of the games, or of all."""

    likelihood: Likelihood
    games: np.ndarray | None = None

    def at(self, point: np.ndarray) -> Spot:
        space = self.likelihood.model.space
        scores = self.likelihood.scores(space.values(point), self.games)
        slopes = scores.slopes * space.slopes(point)
        return Spot(point, scores.total if np.isfinite(slopes).all() else -np.inf, slopes, scores)

    def folded(self, spot: Spot) -> Spot:
        """The same spot, by the coordinates that lie between those of the limits."""
        space = self.likelihood.model.space
        point = space.radius * np.arcsin(np.sin(spot.point / space.radius))
        return spot._replace(point=point, slopes=spot.scores.slopes * space.slopes(point))

    def curvature(self, spot: Spot) -> np.ndarray:
        """Minus the Hessian, by differences of the gradient, which saves a second compilation."""
        steps = 0.02 / np.sqrt(np.diag(spot.information) + 400)
        rows = [(spot.gradient - self.at(spot.point + step).gradient) / step.sum() for step in np.diag(steps)]
        curvature = (np.array(rows) + np.array(rows).T) / 2
        return curvature if np.isfinite(curvature).all() else spot.information

    def first_spot(self, near: np.ndarray | None = None) -> Spot:
        """The spot `near` given values, or the best of the experiment's own values and a few others."""
        model, rng = self.likelihood.model, np.random.default_rng(0)
        space, start = model.space, model.start if near is None else near
        bounded = space.high - space.low < FAR
        others = [
            np.where(
                bounded,
                rng.uniform(space.low, space.high),
                np.sinh(np.arcsinh(start) + rng.uniform(-1.5, 1.5, len(start))),
            )
            for _ in range(OTHER_STARTS if near is None else 0)
        ]
        spots = [self.at(space.point(space.inside(values))) for values in (start, *others)]
        return self.usable(max(spots, key=lambda spot: spot.height))

    def usable(self, spot: Spot) -> Spot:
        """The spot, unless no climb can start from it."""
        if not np.isfinite(spot.height):
            self.likelihood.require_chances(spot.scores)
            raise ComputeError("the model's gradient is not finite; use the method 'grid'")
        return spot


def whitening(curvature: np.ndarray, moving: np.ndarray | None = None) -> np.ndarray:
    """Columns along which the curvature is about 1. Flat directions get a length of 1."""
    moving = np.ones(len(curvature), bool) if moving is None else moving
    sizes, axes = np.linalg.eigh(curvature * np.outer(moving, moving))
    return moving[:, None] * axes / np.sqrt(np.abs(sizes) + 1)


def gain(spot: Spot, basis: np.ndarray) -> float:
    """What a Newton step would add to the log likelihood."""
    return float(np.square(spot.gradient @ basis).sum() / 2)


def maximise(surface: Surface, spot: Spot, steps: int) -> tuple[Spot, bool]:
    """The highest spot found within `steps` steps, and whether it is a maximum."""
    curvature = spot.information
    while steps > 0:
        start = spot
        spot = climb(surface, spot, whitening(curvature), min(steps, STEPS_A_ROUND), TOLERANCE / 4)
        moved, spot = spot is not start, surface.folded(spot)
        steps -= STEPS_A_ROUND
        if gain(spot, whitening(spot.information)) < TOLERANCE:
            return spot, True
        stuck = not moved and not np.array_equal(curvature, start.information)
        curvature = surface.curvature(spot)
        if gain(spot, whitening(curvature)) < TOLERANCE:
            return spot, True
        if stuck:
            break
    return spot, False


def climb(surface: Surface, spot: Spot, basis: np.ndarray, steps: int, tolerance: float) -> Spot:
    """L-BFGS along the columns of `basis`. The loop is Python's, so that the replay compiles only once."""
    longest = np.minimum(1, surface.likelihood.model.space.radius)
    place = np.zeros(len(basis))
    state: Any = None
    for _ in range(steps):
        downhill = -spot.gradient @ basis
        direction, state = _direction(downhill, state, place)
        if not -downhill @ direction > 0:
            direction, state = _direction(downhill, None, place)
        promise, move = -downhill @ direction, basis @ direction
        if not max(promise, downhill @ downhill) / 2 > tolerance:
            break
        found = _backtrack(lambda size: surface.at(spot.point + size * move), spot, promise, move / longest)  # noqa: B023
        if found is None:
            break
        spot, place = found[0], place + found[1] * direction
    return spot


def _direction(downhill: np.ndarray, state: Any, place: np.ndarray) -> tuple[np.ndarray, Any]:
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        update, state = _direct(downhill, _begin(place) if state is None else state, place)
        return -np.asarray(update), state


def _backtrack(
    step: Callable[[float], Spot], spot: Spot, promise: float, strides: np.ndarray
) -> tuple[Spot, float] | None:
    """The first of ever shorter steps that keeps some of its promise, and its size."""
    size = 1 / max(1, np.abs(strides).max())
    for _ in range(8):
        new = step(size)
        rise = new.height - spot.height
        if rise > 1e-4 * size * promise:
            return new, size
        # The top of the parabola through both spots.
        size *= float(np.clip(size * promise / (2 * (size * promise - rise)), 0.1, 0.5))
    return None
