"""The likelihood over a grid of settings, and estimates from a region of it."""

import math
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.experiment.grid import axis_size, parse_axis
from rsa_jax.fitting.intervals import Estimate, Z, judge_estimate
from rsa_jax.fitting.model import FAR, Model

#: Each parameter's values, or a text that gives them.
GridAxes = Mapping[str, str | ArrayLike]
POINTS = 7


def grid_settings(model: Model, grid: GridAxes) -> pd.DataFrame:
    """The product of a grid's axes, each a list or a text such as "1:16:5:log", checked against the model."""
    if not len(grid):
        raise InputError("a grid is a dict from one or more parameters to their values")
    limits.LISTED_VALUES.check(math.prod(axis_size(given) for _, given in grid.items()))
    axes = {}
    for name, given in grid.items():
        model.check_name(name)
        low, high = model.ranges.get(name, model.limits(name))
        try:
            axes[name] = np.unique(np.array(parse_axis(given) if isinstance(given, str) else given, float))
        except InputError:
            raise
        except TypeError, ValueError:
            axes[name] = np.array([])
        if not len(axes[name]) or not low <= axes[name][0] <= axes[name][-1] <= high:
            raise InputError(f"grid: {name} needs numbers from {low:.4g} to {high:.4g}, not {given!r}")
    limits.LISTED_VALUES.check(math.prod(map(len, axes.values())))
    return pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)


def settings_to_search(model: Model, given: GridAxes, points: int = POINTS) -> pd.DataFrame:
    """The settings to try: the given axes, and a coarse one for each other free parameter."""
    for name in given.keys() - set(model.free):
        raise InputError(f"{name} has a grid but is not free")
    axes = {}
    for name, start, low, high in zip(
        model.free, model.start, model.space.low, model.space.high, strict=True
    ):
        around = np.clip(np.sinh(np.arcsinh(start) + np.linspace(-1.5, 1.5, points)), low, high)
        axes[name] = given.get(name, np.linspace(low, high, points) if high - low < FAR else around)
    return grid_settings(model, axes)


def grid_estimates(model: Model, table: pd.DataFrame) -> tuple[list[Estimate], str]:
    """The best setting of a `table` by its `log_likelihood`, and why it is not to be trusted, if so."""
    totals = table["log_likelihood"]
    return region_estimates(model, table, totals.idxmax(), totals >= totals.max() - Z**2 / 2)


def region_estimates(
    model: Model, table: pd.DataFrame, best_row: Hashable, fits: pd.Series
) -> tuple[list[Estimate], str]:
    """The same, given the best row and those that fit as well.

    An interval runs out to the nearest values that the data reject, or to the limits if there are none.
    """
    best = table.loc[best_row]
    estimates, problem = [], ""
    for name, least, most in zip(model.free, model.space.low, model.space.high, strict=True):
        profile = fits.groupby(table[name]).any()
        values = profile.index.to_numpy()
        allowed = np.flatnonzero(profile)
        low, high = np.array([least, *values, most])[[allowed[0], allowed[-1] + 2]]
        estimate = judge_estimate(model, name, best[name], low, high)
        if not estimate.identified and len(allowed) < len(values):
            estimate = estimate._replace(note=f"{estimate.note} within this grid")
        estimates.append(estimate)
        on_edge = best[name] in (values[0], values[-1]) and least < best[name] < most
        if on_edge and (len(allowed) < len(values) or len(values) == 1):
            problem = f"the best {name}, {best[name]:.4g}, is at the edge of its grid; extend the grid"
    return estimates, problem
