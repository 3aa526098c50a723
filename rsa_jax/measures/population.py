"""Measures of a whole population. Each costs time in proportion to the trials, not to the pairs of agents."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from rsa_jax.measures.games import Games, ratio

#: A population has reached consensus when this share uses the commonest convention for every object.
CONSENSUS = 0.9


def alignment(games: Games) -> dict[str, np.ndarray]:
    """How often two agents' latest utterances for an object share a word."""
    world, membership = games.world, np.array(games.society.membership)
    # A last row and column stand for an agent who has not yet spoken of the object.
    overlap = np.pad(world.contains @ world.contains.T, (0, 1)).astype(float)
    spoken = np.pad(np.ones((len(world.utterances),) * 2), (0, 1))
    rows = []
    for episode, latest in _latest_utterances(games):
        counts = np.stack(
            [
                _counts(latest[:, :-1][:, membership == each], len(overlap))
                for each in range(membership.max() + 1)
            ]
        )
        seats = np.broadcast_to(games.pairs[:, episode], (len(latest), *games.pairs.shape[2:]))
        one, other = (latest[np.arange(len(latest))[:, None], seats[..., side]] for side in (0, 1))
        totals = []
        for table in (overlap, spoken):
            partners = table[one, other].sum(axis=(1, 2))
            community, everyone = _among(counts, table).sum(axis=0), _among(counts.sum(axis=0), table)
            totals.append(np.stack([partners, everyone - partners, community, everyone - community]))
        rows.append(ratio(*totals))
    names = ["within_pairs", "across_pairs", "within_communities", "across_communities"]
    values = _by_block(games, rows)
    return {
        f"alignment_{name}": values[number]
        for number, name in enumerate(names[: 4 if membership.any() else 2])
    }


def conventions(games: Games) -> dict[str, np.ndarray]:
    """An agent's convention for an object is its latest utterance for it. Objects are averaged."""
    rows = []
    for _, latest in _latest_utterances(games):
        counts = _counts(latest[:, :-1], len(games.world.utterances) + 1)[..., :-1]
        commonest, speakers = counts.max(axis=-1), counts.sum(axis=-1)
        objects = (speakers > 0).sum(axis=-1)
        agreed = (commonest >= CONSENSUS * len(games.society.agents)) | (speakers == 0)
        share = ratio(np.nansum(ratio(commonest, speakers), axis=-1), objects)
        rows.append(
            np.stack(
                [share, ratio((counts > 0).sum(axis=(1, 2)), objects), agreed.all(axis=-1) & (objects > 0)]
            )
        )
    share, number, agreed = _by_block(games, rows)
    reached = agreed[:, :, -1] > 0
    return {
        "commonest_share": share,
        "conventions": number,
        "consensus": np.maximum.accumulate(reached, axis=1),
        "time_to_consensus": np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.nan),
    }


def code_switching(games: Games) -> dict[str, np.ndarray]:
    """Whose convention a speaker uses, where its community's and another's differ.

    A community's convention for an object is what its members have most often said to each other
    for it, in the last block of each earlier episode.
    """
    trials, utterances = games.trials, len(games.world.utterances)
    own, theirs = games.community(games.speaker), games.community(games.listener)
    runs = np.broadcast_to(np.arange(len(own))[:, None, None, None], own[:, 0].shape)
    counts = np.zeros((len(own), len(games.society.communities), len(games.world.objects), utterances), int)
    values = np.full((3, *own.shape), np.nan)
    for episode in range(own.shape[1]):
        speaker, listener, target, said = (
            each[:, episode] for each in (own, theirs, trials.target, trials.utterance)
        )
        convention = np.where(counts.any(axis=-1), counts.argmax(axis=-1), -1)
        known = convention.min(axis=1)[runs, target] >= 0
        mine, yours = convention[runs, speaker, target], convention[runs, listener, target]
        distinct = (convention != convention[:, :1]).any(axis=1)[runs, target]
        across, within = known & (mine != yours), known & distinct & (speaker == listener)
        values[:, :, episode] = np.where(
            [within, across, across], [said == mine, said == yours, said == mine], np.nan
        )
        counted = (
            games.played[:, episode]
            & (speaker == listener)
            & (np.arange(own.shape[3])[:, None] == own.shape[3] - 1)
        )
        np.add.at(counts, (runs[counted], speaker[counted], target[counted], said[counted]), 1)
    return dict(
        zip(
            ("own_convention_within", "their_convention_across", "own_convention_across"), values, strict=True
        )
    )


def _latest_utterances(games: Games) -> Iterator[tuple[int, Int[np.ndarray, "run agent object"]]]:
    """After each block: its episode, and what each agent, then an empty seat, last said for each object."""
    runs, episodes, _, blocks, size = games.trials.target.shape
    silent, agents = len(games.world.utterances), len(games.society.agents)
    latest = np.full((runs, agents + 1, len(games.world.objects)), silent)
    speakers = np.where(games.played, games.speaker, agents)
    for episode, block in np.ndindex(episodes, blocks):
        for trial in range(size):
            at = np.s_[:, episode, :, block, trial]
            latest[np.arange(runs)[:, None], speakers[at], games.trials.target[at]] = games.trials.utterance[
                at
            ]
        latest[:, agents] = silent
        yield episode, latest


def _counts(
    latest: Int[np.ndarray, "run agent object"], kinds: int
) -> Int[np.ndarray, "run object utterance"]:
    runs, _, objects = latest.shape
    cells = (np.arange(runs)[:, None, None] * objects + np.arange(objects)) * kinds + latest % kinds
    return np.bincount(cells.ravel(), minlength=runs * objects * kinds).reshape(runs, objects, kinds)


def _among(counts: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The sum of `table` over all pairs of different agents, and over objects."""
    return ((counts @ table - np.diag(table)) * counts).sum(axis=(-2, -1)) / 2


def _by_block(games: Games, rows: list[np.ndarray]) -> np.ndarray:
    runs, episodes, _, blocks, _ = games.trials.target.shape
    return np.stack(rows, axis=-1).reshape(-1, runs, episodes, blocks)
