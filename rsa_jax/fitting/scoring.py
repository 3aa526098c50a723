"""Maximum likelihood under a sampled engine, by Fisher scoring.

At the maximum, the sum over choices of (chosen − chance) × slope is 0, where a slope is the derivative of an
option's log chance. That holds on average at the truth whatever the slopes are, so long as the chances are
right. So only the chances need a great effort. The slopes are differences at a low one, and need no gradient.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import log_softmax

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.fitting.intervals import LEAST_GAMES, Estimate, Z, judge_estimate
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import SearchSpace
from rsa_jax.registry import ENGINES, resolve
from rsa_jax.runner.plan import Plan

#: Differences and steps, as shares of a parameter's scale. An engine that resamples needs wide differences.
SMOOTH_DIFFERENCE, ROUGH_DIFFERENCE, LONGEST_STEP = 0.04, 0.3, 0.7
#: Slopes are taken anew once a parameter has moved this share of its scale.
STALE = 0.2
#: A search has converged when its step is under this many standard errors, which noise alone can give.
SETTLED = 0.5
#: Steps that keep their direction grow to this many times the linearised model's.
MOST_STRETCH = 3
#: However noisy the slopes, this share of their information is trusted.
LEAST_SIGNAL = 0.25
#: Slopes take this share of the chances' effort, or the engine's starting effort if that is more.
SLOPES_EFFORT = 1 / 16


class Slopes(NamedTuple):
    #: Where they were taken, and at what effort.
    point: np.ndarray
    effort: int
    #: The mean of two independent estimates, and half their difference, which is noise alone.
    mean: Float[np.ndarray, "choice option parameter"]
    noise: Float[np.ndarray, "choice option parameter"]


@dataclass(frozen=True)
class Linearised:
    """The scored choices as a multinomial logit model, which is right near `point` of the search space."""

    space: SearchSpace
    point: np.ndarray
    log_chances: Float[np.ndarray, "choice option"]
    chosen: Int[np.ndarray, " choice"]
    game: Int[np.ndarray, " choice"]
    slopes: Slopes

    def of_games(self, games: np.ndarray) -> Linearised:
        kept = np.isin(self.game, games)
        slopes = self.slopes._replace(mean=self.slopes.mean[kept], noise=self.slopes.noise[kept])
        return Linearised(
            self.space, self.point, self.log_chances[kept], self.chosen[kept], self.game[kept], slopes
        )

    def at(self, point: np.ndarray) -> Float[np.ndarray, "choice option"]:
        return log_softmax(self.log_chances + self.slopes.mean @ (point - self.point), axis=1)

    def of_chosen(self, values: np.ndarray) -> np.ndarray:
        return values[np.arange(len(values)), self.chosen]

    @property
    def reach(self) -> np.ndarray:
        return LONGEST_STEP * np.maximum(scales(self.space, self.point), 0.1)

    def within_reach(self, step: np.ndarray) -> np.ndarray:
        """Where the step leads, once it is cut to the longest one and to the parameters' ranges."""
        point = self.point + step / max(1, np.abs(step / self.reach).max())
        return np.clip(point, self.space.lowest_point, self.space.highest_point)

    def maximum(self) -> np.ndarray:
        """The best point within the longest step."""
        low = np.maximum(self.point - self.reach, self.space.lowest_point)
        high = np.minimum(self.point + self.reach, self.space.highest_point)
        apparent, true = self._information(self.point)
        # In units of about a standard error.
        unit = 1 / np.sqrt(np.diag(apparent) + 1)

        def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
            log_chances = self.at(self.point + unit * move)
            gradient = self._gradients(np.exp(log_chances)).sum(axis=0)
            return -self.of_chosen(log_chances).sum(), -unit * gradient

        bounds = np.stack([low - self.point, high - self.point], axis=1) / unit[:, None]
        step = unit * minimize(loss, 0 * unit, jac=True, method="L-BFGS-B", bounds=bounds).x
        # The slopes' noise looks like curvature, and has shortened the step.
        is_inside = (low + 1e-9 < self.point + step) & (self.point + step < high - 1e-9)
        inside = np.ix_(is_inside, is_inside)
        step[is_inside] = np.linalg.solve(true[inside], apparent[inside] @ step[is_inside])
        return self.within_reach(step)

    def standard_errors(self, point: np.ndarray) -> np.ndarray:
        """By the sandwich formula, with the spread between games where that exceeds the model's own."""
        apparent, true = self._information(point)
        inverse = np.linalg.inv(true)
        variances, games = np.diag(inverse @ apparent @ inverse), np.unique(self.game, return_inverse=True)[1]
        if games.max() + 1 >= LEAST_GAMES:
            by_game = np.zeros((games.max() + 1, len(point)))
            np.add.at(by_game, games, self._gradients(np.exp(self.at(point))))
            variances = np.maximum(variances, len(by_game) * (by_game @ inverse).var(axis=0, ddof=1))
        return np.sqrt(variances)

    def _gradients(self, chances: np.ndarray) -> Float[np.ndarray, "choice parameter"]:
        return self.of_chosen(self.slopes.mean) - np.einsum("co,cop->cp", chances, self.slopes.mean)

    def _information(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As the slopes show it, and without the part that is their noise."""
        chances = np.exp(self.at(point))

        def covariance(slopes: np.ndarray) -> np.ndarray:
            centred = slopes - np.einsum("co,cop->cp", chances, slopes)[:, None]
            weighted = (np.sqrt(chances)[..., None] * centred).reshape(-1, len(point))
            return weighted.T @ weighted

        apparent = covariance(self.slopes.mean)
        apparent += np.diag(1e-9 * np.diag(apparent) + 1e-9)
        root = np.linalg.cholesky(apparent)
        shares, axes = np.linalg.eigh(
            np.linalg.solve(root, np.linalg.solve(root, covariance(self.slopes.noise)).T)
        )
        return apparent, (root @ axes) * np.maximum(1 - shares, LEAST_SIGNAL) @ (root @ axes).T


def scales(space: SearchSpace, point: np.ndarray) -> np.ndarray:
    """How far each parameter can move before the model changes much: less, near a limit such as 0."""
    return np.clip(np.minimum(point - space.lowest_point, space.highest_point - point), 0.03, 1)


def linearise(likelihood: Likelihood, point: np.ndarray, slopes: Slopes | None = None) -> Linearised:
    """With the chances at the likelihood's own effort. Earlier `slopes` serve if they were taken nearby."""
    space, values = likelihood.model.space, likelihood.model.space.values(point)
    plan = _plan_for_slopes(likelihood, values)
    if (
        slopes is None
        or slopes.effort < plan.effort
        or (np.abs(point - slopes.point) > STALE * scales(space, point)).any()
    ):
        slopes = _slopes(likelihood, plan, point)
    log_chances = _checked(likelihood, likelihood.plan_at(values), values, likelihood.seed)
    trials, scored = likelihood.encoded.trials, likelihood.scored
    chosen = np.stack([trials.utterance, trials.response], axis=1)[scored]
    return Linearised(space, point, log_chances, chosen, likelihood.game[np.nonzero(scored)[0]], slopes)


def _slopes(likelihood: Likelihood, plan: Plan, point: np.ndarray) -> Slopes:
    space = likelihood.model.space
    is_smooth = all(engine.is_smooth for engine in plan.engines)
    sizes = (SMOOTH_DIFFERENCE if is_smooth else ROUGH_DIFFERENCE) * scales(space, point)

    def differences(seed: int) -> Iterator[np.ndarray]:
        for move in np.diag(sizes):
            ends = [np.clip(point + sign * move, space.lowest_point, space.highest_point) for sign in (1, -1)]
            up, down = (_checked(likelihood, plan, space.values(end), seed) for end in ends)
            yield (up - down) / (ends[0] - ends[1]).sum()

    # Other seeds than that of the chances, whose noise must not be found in the slopes too.
    one, other = (np.stack(list(differences(likelihood.seed ^ each)), axis=-1) for each in (1, 2))
    return Slopes(point, plan.effort, (one + other) / 2, (one - other) / 2)


def _plan_for_slopes(likelihood: Likelihood, values: np.ndarray) -> Plan:
    """By a smooth engine if one serves, even where it is biased."""
    factor = max(min(1, likelihood.effort_factor), SLOPES_EFFORT * likelihood.effort_factor)
    for name in ENGINES:
        if resolve(ENGINES[name]).is_smooth:
            with suppress(InputError):
                return likelihood.with_engine(name, factor).plan_at(values)
    return likelihood.with_engine(likelihood.model.experiment.inference, factor).plan_at(values)


def _checked(likelihood: Likelihood, plan: Plan, values: np.ndarray, seed: int) -> np.ndarray:
    log_chances = likelihood.option_log_chances(plan, values, seed)
    if np.isnan(log_chances).any():
        at = ", ".join(
            f"{name} {value:.3g}" for name, value in zip(likelihood.model.free, values, strict=True)
        )
        raise ComputeError(f"the model diverged or gave NaN at {at}; narrow the ranges")
    return log_chances


class Scored(NamedTuple):
    local: Linearised
    #: The maximum of that local model.
    point: np.ndarray
    converged: bool

    def estimates(self, likelihood: Likelihood) -> list[Estimate]:
        """With Wald intervals in the search space."""
        space, margin = self.local.space, Z * self.local.standard_errors(self.point)
        ends = [
            np.clip(self.point + sign * margin, space.lowest_point, space.highest_point) for sign in (-1, 1)
        ]
        low = np.where(ends[0] == space.lowest_point, space.low, np.sinh(ends[0]))
        high = np.where(ends[1] == space.highest_point, space.high, np.sinh(ends[1]))
        rows = zip(likelihood.model.free, space.values(self.point), low, high, strict=True)
        return [judge_estimate(likelihood.model, *row) for row in rows]


def score(likelihood: Likelihood, start: np.ndarray, steps: int, slopes: Slopes | None = None) -> Scored:
    """Up to `steps` steps from the point `start`, each toward the maximum of the linearised model.

    Totals of the log likelihood are too noisy to judge a step. Instead, steps are halved whenever they turn
    back (Kesten 1958), and lengthened again while they keep their direction.
    """
    local, share, last = linearise(likelihood, start, slopes), 1 / 1.5, np.zeros(len(start))
    for number in range(1, steps + 1):
        step, errors = local.maximum() - local.point, local.standard_errors(local.point)
        share = share / 2 if (step / errors) @ (last / errors) < 0 else min(MOST_STRETCH, 1.5 * share)
        last, point = step, local.within_reach(share * step)
        # Where the data say little, a step must also be short, or it would stop far from the maximum.
        limit = np.minimum(SETTLED * errors, np.maximum(0.02 * errors, STALE * scales(local.space, point)))
        if (np.abs(share * step) <= limit).all():
            return Scored(local, point, True)
        if number < steps:
            local = linearise(likelihood, point, local.slopes)
    return Scored(local, point, False)
