"""Finished runs as NumPy arrays: what measures and tables are made from."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

from rsa_jax.experiment.society import Society
from rsa_jax.experiment.world import World
from rsa_jax.game.loop import Trials
from rsa_jax.game.post_test import PostTest

ByTrial = Int[np.ndarray, "run episode pair block trial"]


@dataclass(frozen=True)
class Games:
    """Everything counts from 0. An array that is the same in all runs has 1 on its first axis."""

    world: World
    society: Society
    trials: Trials
    #: Arrays by run, agent, audience (in-group, out-group) and target.
    post_test: PostTest | None
    pairs: Int[np.ndarray, "run episode pair 2"]
    #: Which of the pair speaks.
    side: ByTrial
    #: False for empty seats, and for the gaps in an uneven design.
    played: Bool[np.ndarray, "run episode pair block trial"]
    #: Each run's parameters; those that differ between agents have a second axis for them.
    params: dict[str, np.ndarray]
    #: The values of the experiment's further `measures`.
    measured: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def length(self) -> ByTrial:
        # Utterances are in order of length, and a few comparisons are much faster than a lookup.
        length = np.ones_like(self.trials.utterance)
        for step in np.repeat(np.arange(1, len(self.world.lengths)), np.diff(self.world.lengths)).tolist():
            length += self.trials.utterance >= step
        return length

    @cached_property
    def correct(self) -> Bool[np.ndarray, "run episode pair block trial"]:
        return self.trials.response == self.trials.target

    @cached_property
    def speaker(self) -> ByTrial:
        return self._seated(self.side)

    @cached_property
    def listener(self) -> ByTrial:
        return self._seated(1 - self.side)

    def community(self, agents: np.ndarray) -> np.ndarray:
        return np.take(self.society.membership, agents, mode="clip")

    def by_block(
        self, values: np.ndarray, where: np.ndarray | bool = True
    ) -> Float[np.ndarray, "run episode block"]:
        """The mean over the trials played in each block; NaN where there are none."""
        counted = self.played & where
        if values.dtype.kind == "f":
            counted = counted & ~np.isnan(values)
        if counted.all() and values.dtype.kind != "f" and values.shape[2] * values.shape[4] == 1:
            return values[:, :, 0, :, 0].astype(np.float32)  # Whole numbers, so still exact.
        if counted.all():
            return values.sum(axis=(2, 4), dtype=float) / (values.shape[2] * values.shape[4])
        counted = np.broadcast_to(counted, values.shape)
        return ratio(np.where(counted, values, 0).sum(axis=(2, 4), dtype=float), counted.sum(axis=(2, 4)))

    def _seated(self, side: np.ndarray) -> np.ndarray:
        seats = self.pairs[:, :, :, None, None]
        return np.broadcast_to(np.where(side == 0, seats[..., 0], seats[..., 1]), self.trials.target.shape)


def ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)
