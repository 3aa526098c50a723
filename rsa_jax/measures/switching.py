"""Whose convention a speaker uses, where communities' conventions differ.

A community's convention for an object is what its members have most often said to each other for it, in
the last block of each earlier episode.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from rsa_jax.measures.games import MISSING, ByTrial, FinishedGames

ByEpisodeTrial = Int[np.ndarray, "run pair block trial"]


class _Spoken(NamedTuple):
    """One episode's trials."""

    described: np.ndarray
    said: ByEpisodeTrial
    #: The communities of the two players.
    speaker: ByEpisodeTrial
    listener: ByEpisodeTrial
    #: Every community's convention for the target, on a last axis; `MISSING` where it has none yet.
    conventions: np.ndarray

    def convention_of(self, community: ByEpisodeTrial) -> ByEpisodeTrial:
        return np.take_along_axis(self.conventions, community[..., None], axis=-1)[..., 0]

    def rivals_of(self, convention: ByEpisodeTrial) -> Bool[np.ndarray, "run pair block trial community"]:
        """The communities that have another convention than this one."""
        return (
            (self.conventions >= 0)
            & (self.conventions != convention[..., None])
            & (convention >= 0)[..., None]
        )


def code_switching(games: FinishedGames) -> dict[str, np.ndarray]:
    """How often a speaker uses its own convention and its listener's, on every trial."""
    values = []
    for trials in _episodes(games):
        mine, yours = trials.convention_of(trials.speaker), trials.convention_of(trials.listener)
        known = trials.described & (yours >= 0) & trials.rivals_of(mine).any(axis=-1)
        within, across = known & (trials.speaker == trials.listener), known & (mine != yours)
        is_mine, is_yours = trials.said == mine, trials.said == yours
        values.append(np.where([within, across, across], [is_mine, is_yours, is_mine], np.nan))
    names = "own_convention_within", "their_convention_across", "own_convention_across"
    return dict(zip(names, np.stack(values, axis=2), strict=True))


def switching(games: FinishedGames) -> dict[str, np.ndarray]:
    """What a speaker first says to a stranger from another community, before the stranger has spoken."""
    values, unheard = [], _to_unheard_strangers(games)
    for episode, trials in enumerate(_episodes(games)):
        yours = trials.convention_of(trials.listener)
        rivals = trials.rivals_of(yours)
        counted = (
            trials.described & unheard[:, episode] & (trials.speaker != trials.listener) & rivals.any(axis=-1)
        )
        rival = (rivals & (trials.conventions == trials.said[..., None])).sum(axis=-1) / rivals.sum(
            axis=-1
        ).clip(1)
        values.append(np.where(counted, [trials.said == yours, rival], np.nan))
    theirs, other = np.stack(values, axis=2)
    return {"strangers_convention": theirs, "other_convention": other, "switching": theirs - other}


def _to_unheard_strangers(games: FinishedGames) -> Bool[np.ndarray, "run episode pair block trial"]:
    """The first-block trials of two players' first episode together, until the roles first swap."""
    described = games.described & (games.listener >= 0)
    run, episode, _, block, _ = np.nonzero(described)
    speaker, listener = (games.identities(role)[described] for role in (games.speaker, games.listener))
    agents = int(max(speaker.max(initial=0), listener.max(initial=0))) + 1
    pairs = (run * agents + np.minimum(speaker, listener)) * agents + np.maximum(speaker, listener)
    # A pair's trials stand in the order of play, so its first of each speaker comes first.
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    swapped = np.full(len(first), len(pairs))
    others = np.flatnonzero(speaker != speaker[first][pair])
    np.minimum.at(swapped, pair[others], others)
    unheard = np.zeros(described.shape, bool)
    unheard[described] = (
        (block == 0) & (episode == episode[first][pair]) & (np.arange(len(pairs)) < swapped[pair])
    )
    return unheard


def _episodes(games: FinishedGames) -> Iterator[_Spoken]:
    described, targets = games.described & (games.listener >= 0), games.trials.target
    run = np.arange(len(targets)).reshape(-1, 1, 1, 1, 1)
    utterances = _numbered_by_run(games)
    own, theirs = (
        games.membership[run % len(games.membership), np.where(described, agent, 0)]
        for agent in (games.speaker, games.listener)
    )
    runs = np.broadcast_to(run[:, 0], own[:, 0].shape)
    counts = np.zeros(
        (len(own), targets.max(initial=0) + 1, len(games.communities), utterances.max() + 1), int
    )
    is_last_block = np.arange(own.shape[3])[:, None] == own.shape[3] - 1
    for episode in range(own.shape[1]):
        speaker, listener, target, said = (each[:, episode] for each in (own, theirs, targets, utterances))
        conventions = np.where(counts.any(axis=-1), counts.argmax(axis=-1), MISSING)
        yield _Spoken(described[:, episode], said, speaker, listener, conventions[runs, target])
        counted = described[:, episode] & (speaker == listener) & is_last_block
        np.add.at(counts, (runs[counted], target[counted], speaker[counted], said[counted]), 1)


def _numbered_by_run(games: FinishedGames) -> ByTrial:
    """People have too many utterances for a table of them all, so each run numbers its own."""
    said = games.trials.utterance
    offset = np.arange(len(said)).reshape(-1, 1, 1, 1, 1) * games.contains.shape[0]
    distinct, numbers = np.unique(offset + np.maximum(said, 0), return_inverse=True)
    return numbers.reshape(said.shape) - np.searchsorted(distinct, offset)
