"""Maximising a smooth log likelihood within its ranges with SciPy, and judging whether that succeeded.

Points, gradients and curvatures are in the coordinates of the model's `SearchSpace`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from rsa_jax.errors import ComputeError
from rsa_jax.fitting.likelihood import Likelihood, TrialScores
from rsa_jax.fitting.model import FAR, MARGIN, SearchSpace

#: A search has converged when a Newton step would gain less log likelihood than this.
TOLERANCE = 1e-3
STEPS = 150
OTHER_STARTS = 4


class Evaluation(NamedTuple):
    """The log likelihood and its derivatives at one point."""

    point: np.ndarray
    #: Minus infinity where the data have no chance, or the gradient is not finite.
    log_likelihood: float
    #: [trial, parameter]
    trial_gradients: np.ndarray
    scores: TrialScores

    @property
    def gradient(self) -> np.ndarray:
        return self.trial_gradients.sum(axis=0)

    @property
    def information(self) -> np.ndarray:
        """The outer product of the trials' gradients: near the maximum of a true model, the curvature."""
        return self.trial_gradients.T @ self.trial_gradients


@dataclass(frozen=True)
class Objective:
    """The log likelihood of some of the games, or of all, as a function of a point."""

    likelihood: Likelihood
    games: np.ndarray | None = None

    @property
    def space(self) -> SearchSpace:
        return self.likelihood.model.space

    def at(self, point: np.ndarray) -> Evaluation:
        """Evaluate the point, or the nearest one within the ranges."""
        point = np.clip(point, self.space.lowest_point, self.space.highest_point)
        scores = self.likelihood.scores(self.space.values(point), self.games)
        gradients = scores.gradients * np.cosh(point)
        return Evaluation(point, scores.total if np.isfinite(gradients).all() else -np.inf, gradients, scores)

    def curvature(self, here: Evaluation) -> np.ndarray:
        """Minus the Hessian, by differences of the gradient, which saves a second compilation."""
        low, high = self.space.lowest_point, self.space.highest_point
        # A fiftieth of a standard error, small even where the data say nothing, and toward the farther limit.
        sizes = np.minimum(0.02 / np.sqrt(np.diag(here.information) + 400), (high - low) / 2)
        moves = np.diag(np.copysign(sizes, (low + high) / 2 - here.point))
        rows = np.array(
            [(here.gradient - self.at(here.point + move).gradient) / move.sum() for move in moves]
        )
        return (rows + rows.T) / 2 if np.isfinite(rows).all() else here.information

    def best_start(self, near: np.ndarray | None = None) -> Evaluation:
        """A start `near` given values, or the best of the experiment's own values and a few others."""
        space, rng = self.space, np.random.default_rng(0)
        start = self.likelihood.model.start if near is None else near
        others = [
            np.where(
                space.high - space.low < FAR,
                rng.uniform(space.low, space.high),
                np.sinh(np.arcsinh(start) + rng.uniform(-1.5, 1.5, len(start))),
            )
            for _ in range(OTHER_STARTS if near is None else 0)
        ]
        starts = [self.at(space.point(space.inside(values))) for values in (start, *others)]
        return max(starts, key=lambda each: each.log_likelihood)

    def basis(self, here: Evaluation, curvature: np.ndarray, fixed: int | None = None) -> np.ndarray:
        """Uncorrelated moves of about one standard error, as columns. None moves the coordinate `fixed`.

        `basis @ basis.T` is the inverse of the curvature, damped so that a Newton step stays short where the
        likelihood is flat, and vanishes in a coordinate that the gradient presses against its limit.
        """
        uphill_limit = np.where(here.gradient > 0, self.space.highest_point, self.space.lowest_point)
        room = np.clip(np.abs(uphill_limit - here.point), MARGIN, 1)
        damped = curvature + np.diag(1 + np.abs(here.gradient) / room)
        # The diagonal spans more orders of magnitude than `eigh` can resolve, so it is scaled to 1 first.
        scale = np.diag(np.abs(np.diag(damped)) ** -0.5)[:, np.arange(len(room)) != fixed]
        sizes, axes = np.linalg.eigh(scale.T @ damped @ scale)
        return scale @ axes / np.sqrt(np.abs(sizes) + np.finfo(float).eps)

    def newton_gain(self, here: Evaluation, curvature: np.ndarray) -> float:
        """What a Newton step within the ranges would add to the log likelihood."""
        return float(np.square(here.gradient @ self.basis(here, curvature)).sum() / 2)


def maximise(objective: Objective, start: Evaluation, steps: int) -> tuple[Evaluation, bool]:
    """The best point found within `steps` steps from `start`, and whether it is a maximum."""
    if not np.isfinite(start.log_likelihood):
        objective.likelihood.require_chances(start.scores)
        raise ComputeError("the model's gradient is not finite; use the method 'grid'")
    best, taken = run_slsqp(objective, start, objective.basis(start, start.information), steps)
    while objective.newton_gain(best, best.information) >= TOLERANCE:
        # The information costs nothing, but may mislead. The curvature decides, and scales another run.
        curvature = objective.curvature(best)
        if objective.newton_gain(best, curvature) < TOLERANCE:
            break
        if taken >= steps:
            return best, False
        better, more = run_slsqp(objective, best, objective.basis(best, curvature), steps - taken)
        if better is best:
            return best, False
        best, taken = better, taken + more
    return best, True


def run_slsqp(
    objective: Objective, start: Evaluation, basis: np.ndarray, steps: int, tolerance: float = TOLERANCE / 4
) -> tuple[Evaluation, int]:
    """The best point that SLSQP finds along the columns of `basis`, and how many of its `steps` it took.

    It stops when a step gains about `tolerance`. Unlike L-BFGS-B, SLSQP can keep to the ranges in a rotated
    basis, and it backs away from a log likelihood of minus infinity.
    """
    best = start

    def loss_and_gradient(move: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        here = objective.at(start.point + basis @ move) if move.any() else start
        if here.log_likelihood > best.log_likelihood:
            best = here
        return start.log_likelihood - here.log_likelihood, -here.gradient @ basis

    space = objective.space
    result = minimize(
        loss_and_gradient,
        np.zeros(basis.shape[1]),
        jac=True,
        method="SLSQP",
        constraints=LinearConstraint(
            basis, space.lowest_point - start.point, space.highest_point - start.point
        ),
        # SLSQP tests the gradient times the step, which is twice the gain.
        options={"maxiter": steps, "ftol": 2 * tolerance},
    )
    return best, max(1, result.nit)
