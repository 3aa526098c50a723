"""The curves of each group of a corpus, and how far they would stray in another sample of games."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from rsa_jax.corpora.analysis import Analysis, values_by_game
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.building import episode_shape, stage
from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.groups import group_label
from rsa_jax.results.summary import CONTRASTS, OF_LENGTH, counted_from_one, swept_columns

CELL = ["measure", "episode", "block"]
FIRST_LENGTH = ("length", 1, 1)
DEFAULT_MEASURES = ("length", "accuracy", *CONTRASTS)
RESAMPLES = 1000
#: The games that a summary is taken to have, if it does not say.
USUAL_GAMES = 50


class Observed(NamedTuple):
    """One group's curves, with lengths relative to the first block."""

    #: Its value in each column that tells groups apart; empty if there is one group.
    group: dict[str, object]
    cells: pd.MultiIndex
    mean: Float[np.ndarray, " cell"]
    #: How far those means stray when the games are drawn again.
    deviations: Float[np.ndarray, "resample cell"]
    games: int


class _Resampled(NamedTuple):
    group: dict[str, object]
    cells: pd.DataFrame
    #: The first row counts every game once.
    means: Float[np.ndarray, "resample+1 cell"]
    games: int


def observe(
    people: Analysis | pd.DataFrame, experiment: Experiment, measures: Sequence[str] | None, seed: int
) -> Iterator[Observed]:
    """Every group takes the same random numbers, so that it gets what it would get alone."""
    for sample in _bootstrapped(people, seed) if isinstance(people, Analysis) else _perturbed(people, seed):
        try:
            yield _observed(sample, experiment, measures)
        except InputError as error:
            if not sample.group:
                raise
            gap = " (NA stands for an empty cell)" * ("NA" in sample.group.values())
            raise InputError(
                f"{group_label(sample.group)}{gap}: {error}; to fit the other groups, remove this one's rows"
            ) from None


def relative(cells: pd.MultiIndex, values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Lengths as shares of the first block's mean, since people's words are not agents'."""
    if FIRST_LENGTH not in cells:
        return values
    first = means[:, [cells.get_loc(FIRST_LENGTH)]]
    return np.where(cells.get_level_values("measure").isin(OF_LENGTH), values / first, values)


def _bootstrapped(people: Analysis, seed: int) -> Iterator[_Resampled]:
    for group, cells, values in values_by_game(people):
        games = len(values)
        drawn = np.random.default_rng(seed).multinomial(games, np.full(games, 1 / games), RESAMPLES)
        counts = np.vstack([np.ones(games), drawn])
        with np.errstate(invalid="ignore"):
            means = counts @ np.nan_to_num(values) / (counts @ ~np.isnan(values))
        yield _Resampled(group, cells, means, games)


def _perturbed(summary: pd.DataFrame, seed: int) -> Iterator[_Resampled]:
    """A summary alone does not say how its cells vary together."""
    by = swept_columns(summary)
    for names, rows in summary.groupby(by, dropna=False, sort=False) if by else [((), summary)]:
        drawn = np.random.default_rng(seed).normal(size=(RESAMPLES, len(rows)))
        means = rows["mean"].to_numpy() + np.vstack([np.zeros(len(rows)), drawn]) * rows["se"].to_numpy()
        games = int(rows["n"].max()) if "n" in rows else USUAL_GAMES
        yield _Resampled(dict(zip(by, names, strict=True)), rows[CELL], means, games)


def _observed(sample: _Resampled, experiment: Experiment, measures: Sequence[str] | None) -> Observed:
    if sample.games < 3:
        raise InputError(f"standard errors of curves need at least 3 games, not {sample.games}")
    cells = counted_from_one(sample.cells)
    _check_design(cells, experiment)
    for name in set(measures or ()) - set(cells["measure"]):
        raise unknown("measure of this corpus", name, cells["measure"].unique())

    index = pd.MultiIndex.from_frame(cells[CELL])
    means = relative(index, sample.means, sample.means)
    kept = cells["measure"].isin(measures or DEFAULT_MEASURES).to_numpy() & ~np.isnan(means[0])
    kept &= ~index.isin([FIRST_LENGTH])
    if not kept.any():
        raise InputError("the corpus has no curve of length or accuracy to fit")
    deviations = np.nan_to_num(means[1:, kept] - means[0, kept])
    return Observed(sample.group, index[kept], means[0, kept], deviations, sample.games)


def _check_design(cells: pd.DataFrame, experiment: Experiment) -> None:
    world, society = stage(experiment)
    own = society.episodes, episode_shape(experiment, world)[0]
    theirs = int(cells["episode"].max()), int(cells["block"].max())
    if own != theirs:
        keys = " and ".join(
            key for key, one, other in zip(("episodes", "blocks"), own, theirs, strict=True) if one != other
        )
        raise InputError(
            f"the corpus has {theirs[0]} episodes of {theirs[1]} blocks, but {experiment.name} has "
            f"{own[0]} of {own[1]}; set {keys} to match"
        )
