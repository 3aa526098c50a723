"""Each run's measures, and their sums, which merge across shards."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from rsa_jax.errors import InputError, blaming
from rsa_jax.experiment.code import definition
from rsa_jax.measures.games import Games
from rsa_jax.registry import MEASURES, resolve

Measure = Callable[[Games], Any]


class Curve(NamedTuple):
    """One measure of every run, at some (episode, block) cells, counted from 1. NaN is no value."""

    name: str
    values: Float[np.ndarray, "run cell"]
    episodes: Int[np.ndarray, " cell"]
    blocks: Int[np.ndarray, " cell"]


def length_and_accuracy(length: np.ndarray, accuracy: np.ndarray) -> list[Curve]:
    """The two main curves, by run, episode and block, and the papers' contrasts of length within a run."""
    _, episodes, blocks = length.shape
    later = np.arange(2, episodes + 1)
    curves = [_curve("length", length, episodes, blocks), _curve("accuracy", accuracy, episodes, blocks)]
    if blocks > 1:
        curves.append(_curve("reduction", length[:, :, 0] - length[:, :, -1], episodes, blocks))
    if episodes > 1:
        curves.append(Curve("jump", length[:, 1:, 0] - length[:, :-1, -1], later, np.ones_like(later)))
        curves.append(
            Curve("generalisation", length[:, :1, 0] - length[:, 1:, 0], later, np.ones_like(later))
        )
    return curves


def with_measures(games: Games, measures: tuple[Any, ...]) -> Games:
    """The games with the values of these further measures, so that a user's function is called only once."""
    measured: dict[str, np.ndarray] = {}
    functions = [resolve(MEASURES[each]) if isinstance(each, str) else each for each in measures]
    names = [definition(function).__name__ for function in functions]
    for number, (function, name) in enumerate(zip(functions, names, strict=True)):
        if names.count(name) > 1:
            name = f"{name}_{names[: number + 1].count(name)}"
        with blaming(f"measure {name!r}"):
            # A copy, so that a user's function cannot change the trials.
            found = function(games if isinstance(measures[number], str) else copy.deepcopy(games))
            for own, values in (found if isinstance(found, Mapping) else {name: found}).items():
                if own in measured:
                    raise InputError(f"two measures are named {own!r}")
                measured[str(own)] = np.ma.asarray(values, float).filled(np.nan)
    return dataclasses.replace(games, measured=measured) if measured else games


def measure(games: Games) -> list[Curve]:
    """All the measures that apply, and the further ones that `with_measures` has taken."""
    curves = length_and_accuracy(games.by_block(games.length), games.by_block(games.correct))
    shape = games.trials.target.shape
    for name, values in [*_post_test(games).items(), *_membership(games).items(), *games.measured.items()]:
        values = np.asarray(values, float)
        if values.shape not in (shape, shape[:1], shape[:2], (*shape[:2], shape[3])):
            raise InputError(
                f"the measure {name!r} has shape {values.shape}; it needs the axes [run], "
                f"[run, episode], [run, episode, block] or those of the trials, {shape}"
            )
        if any(name == curve.name for curve in curves):
            raise InputError(f"two measures are named {name!r}")
        curves.append(
            _curve(name, games.by_block(values) if values.ndim == 5 else values, shape[1], shape[3])
        )
    return curves


def _curve(name: str, values: np.ndarray, episodes: int, blocks: int) -> Curve:
    """A value for an episode stands at its last block, and one for a run at its last episode."""
    every = np.indices((episodes, blocks)) + 1
    cells = (every[:, -1:, -1:], every[:, :, -1:], every)[values.ndim - 1].reshape(2, -1)
    return Curve(name, np.moveaxis(values, 0, -1).reshape(-1, len(values)).T, *cells)


def _post_test(games: Games) -> dict[str, np.ndarray]:
    if games.post_test is None:
        return {}
    length = (games.post_test.speaking * games.world.lengths).sum(axis=-1).mean(axis=(1, 3), dtype=float)
    accuracy = games.post_test.expected_accuracy.mean(axis=(1, 3), dtype=float)
    return {
        "in_group_length": length[:, 0],
        "out_group_length": length[:, 1],
        "out_minus_in": length[:, 1] - length[:, 0],
        "in_group_accuracy": accuracy[:, 0],
        "out_group_accuracy": accuracy[:, 1],
    }


def _membership(games: Games) -> dict[str, np.ndarray]:
    """The chance that players give to their partner's true community."""
    if games.trials.membership is None:
        return {}
    partners = games.community(games.pairs[:, :, :, None, None, ::-1, None])
    return {"membership": np.take_along_axis(games.trials.membership, partners, axis=-1).mean(axis=(-2, -1))}


class Sums(NamedTuple):
    """For each setting and cell: the runs with a value, their mean, and their squared deviations."""

    names: np.ndarray
    episodes: np.ndarray
    blocks: np.ndarray
    n: Int[np.ndarray, "setting cell"]
    mean: Float[np.ndarray, "setting cell"]
    squares: Float[np.ndarray, "setting cell"]

    def merge(self, other: "Sums") -> "Sums":
        if not np.array_equal(self.names, other.names):
            raise InputError("a measure must return the same names and axes for every batch of runs")
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / np.maximum(n, 1)
        squares = self.squares + other.squares + gap**2 * self.n * share
        return self._replace(n=n, mean=self.mean + gap * share, squares=squares)

    @property
    def se(self) -> np.ndarray:
        return np.sqrt(self.squares / np.where(self.n > 1, self.n * (self.n - 1.0), np.nan))


def add_up(curves: list[Curve], settings: int) -> Sums:
    """The sums of curves whose runs come setting by setting."""
    parts = []
    for curve in curves:
        cells = curve.values.T.reshape(len(curve.episodes), settings, -1)
        step = max(1, 2**16 // cells[0].size)  # A piece at a time stays in the cache.
        parts += [_moments(cells[start : start + step].astype(float)) for start in range(0, len(cells), step)]
    return Sums(
        np.concatenate([np.full(len(curve.episodes), curve.name) for curve in curves]),
        np.concatenate([curve.episodes for curve in curves]),
        np.concatenate([curve.blocks for curve in curves]),
        *(np.concatenate(each).T for each in zip(*parts, strict=True)),
    )


def _moments(values: Float[np.ndarray, "cell setting run"]) -> tuple[np.ndarray, ...]:
    total = values.sum(axis=-1)
    n, missing = np.full(total.shape, values.shape[-1]), None
    if np.isnan(total).any():
        missing = np.isnan(values)
        n, total = n - missing.sum(axis=-1), np.nansum(values, axis=-1)
    mean = total / np.maximum(n, 1)
    deviations = values - mean[..., None]
    if missing is not None:
        deviations[missing] = 0
    return n, mean, np.einsum("csr,csr->cs", deviations, deviations)
