"""Finished games of agents or people as NumPy arrays: what every measure is made from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
lazy from scipy.sparse import csr_array

ByTrial = Int[np.ndarray, "run episode pair block trial"]
#: Stands for an agent, object or utterance where there is none, or where the data do not name it.
MISSING = -1


class TrialArrays(NamedTuple):
    """What was shown, said and chosen. The rest is there only if a simulation recorded it."""

    target: ByTrial
    context: ByTrial
    utterance: ByTrial
    response: ByTrial
    speaking: np.ndarray | None = None
    listening: np.ndarray | None = None
    lexicons: np.ndarray | None = None
    membership: np.ndarray | None = None
    #: On a last axis, the utterances that the speaker added on request, and then negative numbers.
    repairs: np.ndarray | None = None


class Descriptions(NamedTuple):
    """The post-test for one audience: expected values for agents, and observed ones for people."""

    length: Float[np.ndarray, "run description"]
    accuracy: Float[np.ndarray, "run description"]


@dataclass(frozen=True)
class FinishedGames:
    """Everything counts from 0. An array that is the same in all runs may have 1 on its first axis."""

    trials: TrialArrays
    #: False for empty seats, and for the gaps in an uneven design or corpus.
    played: Bool[np.ndarray, "run episode pair block trial"]
    #: In games from a table, these two are masked where a trial has no value.
    length: np.ndarray
    correct: np.ndarray
    speaker: ByTrial
    listener: ByTrial
    #: Who plays with whom. An empty seat holds the number of agents, and an unknown partner is `MISSING`.
    pairs: Int[np.ndarray, "run episode meeting 2"]
    communities: tuple[str, ...]
    #: Each agent's community; `MISSING` beyond the agents that a run has.
    membership: Int[np.ndarray, "run agent"]
    #: By utterance and word: whether the utterance has the word.
    contains: np.ndarray | csr_array
    audiences: dict[str, Descriptions]
    #: Each run's parameters; those that differ between agents have a second axis for them.
    params: dict[str, np.ndarray]
    #: Further values for the summary: those recorded with the trials, then those of `with_measures`.
    measured: dict[str, np.ndarray]
    #: How often each agent has been replaced, so that its number stands for a successor; `MISSING` while it
    #: is absent. None where everyone is there throughout.
    generation: Int[np.ndarray, "run episode agent"] | None

    def identities(self, agents: np.ndarray) -> np.ndarray:
        """For agents by run, episode and any further axes, numbers that also tell successors apart."""
        if self.generation is None:
            return agents
        runs, episodes, count = self.generation.shape
        run, episode = np.indices((runs, episodes)).reshape(2, runs, episodes, *[1] * (agents.ndim - 2))
        is_agent = (agents >= 0) & (agents < count)
        return agents + is_agent * count * self.generation[run, episode, agents * is_agent].clip(0)

    @property
    def described(self) -> Bool[np.ndarray, "run episode pair block trial"]:
        """The trials whose speaker, target and utterance are all known."""
        return self.played & (self.speaker >= 0) & (self.trials.target >= 0) & (self.trials.utterance >= 0)

    def by_block(self, values: np.ndarray) -> Float[np.ndarray, "run episode block"]:
        """The mean over the trials played in each block; NaN where there are none."""
        counted = self.played
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        if values.dtype.kind == "f":
            counted = counted & ~np.isnan(values)
        trials = values.shape[2] * values.shape[4]
        if counted.all() and values.dtype.kind != "f" and trials == 1:
            return values[:, :, 0, :, 0].astype(np.float32)  # Whole numbers, so still exact.
        if counted.all():
            return values.sum(axis=(2, 4), dtype=_narrowest_sum(values, trials)) / trials
        counted = np.broadcast_to(counted, values.shape)
        return ratio(np.where(counted, values, 0).sum(axis=(2, 4), dtype=float), counted.sum(axis=(2, 4)))


def _narrowest_sum(values: np.ndarray, terms: int) -> np.dtype:
    """A type that holds any sum of so many of the values. Widening them takes longer than adding them."""
    if values.dtype.kind == "f":
        return np.dtype(float)
    return np.result_type(values, np.min_scalar_type(-1 - terms * max(int(values.max()), -int(values.min()))))


def mean_of_known(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis without its NaNs; NaN, and no warning, where there is nothing else."""
    return ratio(np.nansum(values, axis=-1, dtype=float), (~np.isnan(values)).sum(axis=-1))


def ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)
