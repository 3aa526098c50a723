"""A hierarchical posterior: each group's parameters, and their spread in the population.

Given the trials before it, a choice depends only on the chooser's own parameters. So one grid of replays
gives every group's likelihood, and NumPyro samples on an interpolation of that.
"""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax import Array
from jaxtyping import Float
from scipy.special import expit, logit

from rsa_jax.errors import InputError
from rsa_jax.fitting import posterior
from rsa_jax.fitting.groups import Groups
from rsa_jax.fitting.intervals import Estimate
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import FAR

#: The grid's points on each axis, by the number of free parameters.
POINTS = {1: 49, 2: 25, 3: 15}
#: It reaches this far from the pooled estimate, on each parameter's own scale.
REACH = 3.0
LEAST_GROUPS = 5
#: Log likelihoods this far below a group's best are cut off, so that the interpolation does not ring.
DEPTH = 500


class Scale(NamedTuple):
    """A parameter is normal in the population on the log scale, on the logit one if bounded, or as it is."""

    low: float
    high: float
    #: The pooled estimate.
    centre: float

    @property
    def name(self) -> str:
        return "linear" if self.low <= -FAR else "log" if self.high >= FAR else "logit"

    def values(self, places: np.ndarray) -> np.ndarray:
        """`places` are distances from the pooled estimate on this scale."""
        if self.name == "linear":
            return np.clip(self.centre + max(1, abs(self.centre)) * places, self.low, self.high)
        if self.name == "log":
            return np.minimum(self.low + max(self.centre - self.low, 0.01) * np.exp(places), self.high)
        share = np.clip((self.centre - self.low) / (self.high - self.low), 0.02, 0.98)
        return self.low + (self.high - self.low) * expit(logit(share) + places)

    def spreads(self, sds: np.ndarray) -> np.ndarray:
        return max(1, abs(self.centre)) * sds if self.name == "linear" else sds


class Hierarchy(NamedTuple):
    #: The population's median of each parameter, and then its spread.
    estimates: pd.DataFrame
    groups: pd.DataFrame
    draws: pd.DataFrame
    problem: str
    scales: list[Scale]


def check_hierarchy(likelihood: Likelihood, groups: Groups) -> None:
    if len(likelihood.model.free) not in POINTS:
        raise InputError(f"a hierarchical fit takes up to {max(POINTS)} free parameters; fix the others")
    if len(groups.names) < LEAST_GROUPS:
        raise InputError(f"{len(groups.names)} groups are too few to show a spread; fit each apart instead")


def fit_hierarchy(likelihood: Likelihood, groups: Groups, pooled: list[Estimate], draws: int) -> Hierarchy:
    free, space, count = likelihood.model.free, likelihood.model.space, len(groups.names)
    scales = [
        Scale(*each) for each in zip(space.low, space.high, (each.estimate for each in pooled), strict=True)
    ]
    places = np.linspace(-REACH, REACH, POINTS[len(free)])
    settings = pd.MultiIndex.from_product([scale.values(places) for scale in scales], names=free).to_frame(
        index=False
    )
    totals = np.nan_to_num(likelihood.by_group(settings, groups.of_choices, count), nan=-np.inf, neginf=-1e30)
    table = np.maximum(totals - totals.max(axis=0), -DEPTH).T.reshape(count, *[len(places)] * len(free))

    def model() -> None:
        centre = numpyro.sample("centre", dist.Normal(0, 1.5).expand([len(free)]))
        spread = numpyro.sample("spread", dist.HalfNormal(1.0).expand([len(free)]))
        scores = numpyro.sample("scores", dist.Normal().expand([count, len(free)]))
        steps = (centre + spread * scores + REACH) / (places[1] - places[0])
        numpyro.factor("the groups' likelihood", _interpolated(jnp.asarray(table), steps).sum())

    found = posterior.run_chains(model, likelihood.seed, draws, init_strategy=numpyro.infer.init_to_median)
    own = found["centre"][:, None] + found["spread"][:, None] * found["scores"]
    columns: dict[str, np.ndarray] = {}
    around, parts = [], []
    for at, (name, scale, estimate) in enumerate(zip(free, scales, pooled, strict=True)):
        columns |= {
            name: scale.values(found["centre"][:, at]),
            f"{name}_spread": scale.spreads(found["spread"][:, at]),
        }
        around += [estimate, estimate._replace(parameter=f"{name}_spread", note="")]
        middle, low, high = scale.values(np.quantile(own[..., at], [0.5, 0.025, 0.975], axis=0))
        parts.append(groups.names.assign(parameter=name, estimate=middle, low=low, high=high))
    every = posterior.draws_table(columns | {"divergent": found["divergent"]})
    estimates, problem = posterior.summarise_draws(every, around)
    return Hierarchy(
        estimates, pd.concat(parts).sort_index(kind="stable", ignore_index=True), every, problem, scales
    )


def _interpolated(table: Float[Array, "group *point"], steps: Float[Array, "group parameter"]) -> Array:
    """Each group's Catmull-Rom spline at its own place, in steps of the grid. It is flat beyond the grid."""
    steps = steps.clip(0, table.shape[1] - 1)
    below = jnp.floor(steps).astype(int)
    t = steps - below
    weights = (
        jnp.stack(
            [t * (t * (2 - t) - 1), t * t * (3 * t - 5) + 2, t * (t * (4 - 3 * t) + 1), t * t * (t - 1)]
        )
        / 2
    )
    corners = np.array(list(itertools.product(range(4), repeat=steps.shape[1])))
    points = (below + corners[:, None] - 1).clip(0, table.shape[1] - 1)
    shares = weights[corners, :, np.arange(steps.shape[1])].prod(axis=1)
    return (shares * table[np.arange(len(table)), *jnp.moveaxis(points, -1, 0)]).sum(axis=0)
