"""Profile-likelihood intervals around a maximum, and what the data leave undetermined."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from rsa_jax.fitting.model import FAR, Model
from rsa_jax.fitting.optimisation import Evaluation, Objective, run_slsqp

#: The normal quantile of a 95% interval.
Z = 1.959964
#: With fewer games, their spread says too little to widen an interval by.
LEAST_GAMES = 10
#: Gradients this nearly dependent are so but for rounding.
COLLINEAR = 1e-5
#: A profile that rises this far above the maximum shows that it was only a local one.
HIGHER = 0.05
#: Each point of a profile gets this many steps, and stops when one would gain less than this.
PROFILE_STEPS = 15
PROFILE_TOLERANCE = 0.01
#: A profile's z this near its target, as a share, is near enough to find the rest by proportion.
NEAR_ENOUGH = 0.05
#: How often the search for an end resumes after losing the other parameters' best values.
RETRIES = 4
#: An estimate this near a limit, as a share of its interval, is reported as the limit.
SAME_AS_LIMIT = 1e-5
AT_LIMIT = "at the limit of its range"


class Estimate(NamedTuple):
    parameter: str
    estimate: float
    low: float
    high: float
    identified: bool
    note: str


class LocalMaximum(Exception):
    """A profile rose above the supposed maximum, to the point `higher`."""

    def __init__(self, higher: Evaluation) -> None:
        self.higher = higher


def profile_intervals(objective: Objective, maximum: Evaluation) -> list[Estimate]:
    """Each parameter's estimate and 95% interval. Raises `LocalMaximum` on finding a higher point."""
    model, values = objective.likelihood.model, objective.space.values(maximum.point)
    curvature = objective.curvature(maximum)
    basis = objective.basis(maximum, curvature)
    widening = np.sqrt(_design_effects(objective, maximum, basis @ basis.T))
    estimates = []
    for which, (name, confound) in enumerate(zip(model.free, _confounds(model, maximum), strict=True)):
        low, high = model.space.low[which], model.space.high[which]
        if not confound:
            target = Z * widening[which]
            low = Profile(objective, maximum, curvature, which, -1, target).end()
            high = Profile(objective, maximum, curvature, which, +1, target).end()
        estimate = judge_estimate(model, name, values[which], low, high)
        estimates.append(estimate._replace(identified=False, note=confound) if confound else estimate)
    return estimates


def judge_estimate(model: Model, name: str, value: float, low: float, high: float) -> Estimate:
    """An estimate, with what its interval says about whether the data identify it."""
    least, most = (each[model.free.index(name)] for each in (model.space.low, model.space.high))
    note = ""
    if high - low > 0.9 * (most - least) and most - least < FAR:
        note = "the data allow nearly all of its range"
    elif low <= least <= -FAR or high >= most >= FAR:
        note = f"the data set no {'upper' if high >= most >= FAR else 'lower'} bound"
    identified = not note
    for limit, end in ((least, low), (most, high)):
        if end == limit and abs(value - limit) < SAME_AS_LIMIT * min(1, high - low):
            value, note = limit, note or AT_LIMIT
    return Estimate(name, float(value), float(low), float(high), identified, note)


def _design_effects(objective: Objective, maximum: Evaluation, covariance: np.ndarray) -> np.ndarray:
    """How much more the estimates vary between games than a true model would have them; at least 1."""
    likelihood, games = objective.likelihood, len(objective.likelihood.games)
    if games < LEAST_GAMES:
        return np.ones(len(covariance))
    by_game = np.zeros((likelihood.encoded.games, len(covariance)))
    np.add.at(by_game, likelihood.game, maximum.trial_gradients)
    return np.maximum(
        1, games * (by_game[likelihood.games] @ covariance).var(axis=0, ddof=1) / np.diag(covariance)
    )


def _confounds(model: Model, maximum: Evaluation) -> list[str]:
    """For each parameter, why no amount of such data could determine it, if that is so."""
    gradients = maximum.scores.gradients
    sizes = np.linalg.norm(gradients, axis=0)
    # A parameter that the data press against its limit is determined there, whatever it resembles.
    pressed = maximum.gradient**2 > np.diag(maximum.information) + 1
    # At a limit, or where choices are certain, the gradient can vanish though the parameter matters.
    moving = np.flatnonzero((sizes > 1e-9) & ~pressed)
    causes = [""] * len(sizes)
    unit = gradients[:, moving] / sizes[moving]
    spreads, axes = np.linalg.eigh(unit.T @ unit)
    for axis in axes.T[spreads < COLLINEAR**2] if len(gradients) > 10 * len(sizes) else ():
        tied = moving[np.abs(axis) > 0.01]
        for which in tied:
            others = " and ".join(model.free[each] for each in tied if each != which)
            causes[which] = f"the data cannot tell it from {others}"
    return causes


class Profile:
    """The best log likelihood as the parameter `which` leaves the maximum, down (`sign` -1) or up (+1).

    It is measured by z = sqrt(2 * its fall), which is nearly proportional to the distance from the maximum.
    """

    def __init__(
        self,
        objective: Objective,
        maximum: Evaluation,
        curvature: np.ndarray,
        which: int,
        sign: int,
        target: float,
    ) -> None:
        self.objective, self.maximum, self.curvature = objective, maximum, curvature
        self.which, self.sign, self.target = which, sign, target
        self.z_at = {0.0: 0.0}
        # The other parameters' best values lie on a nearly straight path, which gives each search its start.
        others = objective.basis(maximum, curvature, fixed=which)
        self.heading = np.eye(len(curvature))[which] - others @ others.T @ curvature[which]
        self.last_inside = maximum.point

    def end(self) -> float:
        """The parameter's value where z reaches the target, or its limit if z does not."""
        space, start = self.objective.space, self.maximum.point[self.which]
        limit = (space.high if self.sign > 0 else space.low)[self.which]
        room = abs(space.point(limit) - start)
        # From a maximum at a limit, the profile falls by its gradient as well as by its curvature.
        precision = abs(self.heading @ self.curvature @ self.heading) + self.maximum.gradient[self.which] ** 2
        inner, outer = 0.0, min(room, self.target / np.sqrt(precision + 1))
        for _ in range(RETRIES):
            while self.excess(outer) < 0 and outer < room:
                inner, outer = outer, min(room, outer * self.target / max(self.z(outer), self.target / 3))
            if outer == room and self.z(outer) < self.target:
                return limit
            distance = brentq(self.excess, inner, outer, rtol=0.01, disp=False)
            if self.excess(distance) == 0:
                return self.value_at(distance * self.target / self.z(distance))
            # z jumped over the target: a cliff, or else a search from a poor start. Try a nearer start.
            inner = max(each for each, z in self.z_at.items() if z < self.target)
            outer = min(each for each in self.z_at if each > inner)
            self.z_at = {inner: self.z_at[inner]}
            if self.excess(outer) > 0:
                return self.value_at(distance)
        # No rejection has stood, and an interval had better be too wide than too narrow.
        return limit

    def value_at(self, distance: float) -> float:
        return self.objective.space.values(self.maximum.point + self.sign * distance)[self.which]

    def excess(self, distance: float) -> float:
        """How far z exceeds the target, as a share; 0 if it is near enough, which stops the root finder."""
        share = self.z(distance) / self.target - 1
        return 0.0 if abs(share) < NEAR_ENOUGH else share

    def z(self, distance: float) -> float:
        """z at this distance from the maximum, with the other parameters at their best."""
        if distance in self.z_at:
            return self.z_at[distance]
        move = self.maximum.point[self.which] + self.sign * distance - self.last_inside[self.which]
        best = self.objective.at(self.last_inside + move * self.heading)
        if len(best.point) > 1 and np.isfinite(best.log_likelihood):
            others = self.objective.basis(best, self.curvature, fixed=self.which)
            tolerance = PROFILE_TOLERANCE * (self.target / Z) ** 2
            best, _ = run_slsqp(self.objective, best, others, PROFILE_STEPS, tolerance)
        fall = self.maximum.log_likelihood - best.log_likelihood
        if fall < -HIGHER:
            raise LocalMaximum(best)
        # The root finder needs a finite z, even where the data have no chance.
        self.z_at[distance] = min(np.sqrt(2 * max(fall, 0)), 10 * self.target)
        if self.z_at[distance] < self.target and move:
            self.heading, self.last_inside = (best.point - self.last_inside) / move, best.point
        return self.z_at[distance]
