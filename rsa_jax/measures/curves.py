"""Each run's measures, in the order of a summary's rows."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rsa_jax.errors import InputError, blaming
from rsa_jax.experiment.code import definition
from rsa_jax.measures.games import FinishedGames, mean_of_known
from rsa_jax.measures.sums import Curve
from rsa_jax.registry import MEASURES, resolve

Measure = Callable[[FinishedGames], ArrayLike | Mapping[str, ArrayLike]]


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


def with_measures[AnyGames: FinishedGames](games: AnyGames, measures: Sequence[str | Measure]) -> AnyGames:
    """The games with the values of these further measures, so that a user's function is called only once."""
    measured = dict(games.measured)
    functions = [resolve(MEASURES[each]) if isinstance(each, str) else each for each in measures]
    names = [definition(function).__name__ for function in functions]
    for number, (function, name) in enumerate(zip(functions, names, strict=True)):
        if names.count(name) > 1:
            name = f"{name}_{names[: number + 1].count(name)}"
        with blaming(f"measure {name!r}"):
            # A copy, so that a user's function cannot change the trials.
            is_ours = str(definition(function).__module__).startswith("rsa_jax.")
            found = function(games if is_ours else copy.deepcopy(games))
            for own, values in (found if isinstance(found, Mapping) else {name: found}).items():
                if own in measured:
                    raise InputError(f"two measures are named {own!r}")
                measured[str(own)] = np.ma.asarray(values, float).filled(np.nan)
    return dataclasses.replace(games, measured=measured)


def measure(games: FinishedGames) -> list[Curve]:
    """All the measures that apply, and the further ones that `with_measures` has taken."""
    curves = length_and_accuracy(games.by_block(games.length), games.by_block(games.correct))
    shape = games.trials.target.shape
    for name, values in [*_post_test(games).items(), *games.measured.items()]:
        if values.shape not in (shape, shape[:1], shape[:2], (*shape[:2], shape[3])):
            raise InputError(
                f"the measure {name!r} has shape {values.shape}; it needs the axes [run], "
                f"[run, episode], [run, episode, block] or those of the trials, {shape}"
            )
        if any(name == curve.name for curve in curves):
            raise InputError(f"two measures are named {name!r}")
        if values.ndim == 5:
            values = games.by_block(values)
        elif values.ndim > 1:
            # A game that has ended early must not go on counting with its last value.
            played = games.played.any(axis=(2, 4) if values.ndim == 3 else (2, 3, 4))
            values = np.where(played, values, np.nan)
        curves.append(_curve(name, values, shape[1], shape[3]))
    return curves


def _curve(name: str, values: np.ndarray, episodes: int, blocks: int) -> Curve:
    """A value for an episode stands at its last block, and one for a run at its last episode."""
    every = np.indices((episodes, blocks)) + 1
    cells = (every[:, -1:, -1:], every[:, :, -1:], every)[values.ndim - 1].reshape(2, -1)
    return Curve(name, np.moveaxis(values, 0, -1).reshape(-1, len(values)).T, *cells)


def _post_test(games: FinishedGames) -> dict[str, np.ndarray]:
    lengths = {f"{name}_length": mean_of_known(each.length) for name, each in games.audiences.items()}
    if {"in_group", "out_group"} <= games.audiences.keys():
        lengths["out_minus_in"] = lengths["out_group_length"] - lengths["in_group_length"]
    return lengths | {
        f"{name}_accuracy": mean_of_known(each.accuracy) for name, each in games.audiences.items()
    }
