"""Measures of a whole population. They count agents' latest utterances, and never list all their pairs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from rsa_jax.measures.games import MISSING, ByTrial, FinishedGames, mean_of_known, ratio
from rsa_jax.measures.shared_words import count_sharing_pairs, share_a_word

#: A population has reached consensus when this share uses the commonest convention for every object.
CONSENSUS = 0.9
#: Blocks are measured together until they hold about this many latest utterances.
CHUNK = 2**18

Latest = Int[np.ndarray, "run block agent object"]


class Chunk(NamedTuple):
    """Some consecutive blocks of all runs."""

    episode: Int[np.ndarray, " block"]
    block: Int[np.ndarray, " block"]
    pairs: Int[np.ndarray, "run block meeting 2"]
    latest: Latest


def alignment(games: FinishedGames) -> dict[str, np.ndarray]:
    """How often two agents' latest utterances for an object share a word."""
    chunks = []
    for chunk in latest_by_block(games, games.trials.utterance):
        everyone, partners = _all_pairs(games, chunk.latest), _partners(games, chunk.latest, chunk.pairs)
        counts = {"within_pairs": partners, "across_pairs": everyone - partners}
        if len(games.communities) > 1:
            community = _all_pairs(games, chunk.latest, games.membership[:, None, None])
            counts |= {"within_communities": community, "across_communities": everyone - community}
        chunks.append({f"alignment_{name}": ratio(*each) for name, each in counts.items()})
    return _joined(games, chunks)


def conventions(games: FinishedGames) -> dict[str, np.ndarray]:
    """An agent's convention for an object is its latest utterance for it. Objects are averaged."""
    chunks = []
    for chunk in latest_by_block(games, games.trials.utterance):
        present = (
            games.membership[:, None] if games.generation is None else games.generation[:, chunk.episode]
        )
        agents = (present >= 0).sum(axis=-1, keepdims=True)
        group, _, users = _tally(games, chunk.latest)
        speakers = (chunk.latest >= 0).sum(axis=2)
        commonest = np.zeros(speakers.shape, int)
        np.maximum.at(commonest.ravel(), group, users)
        distinct = np.bincount(group, minlength=speakers.size).reshape(speakers.shape)
        agreed = (commonest >= CONSENSUS * agents) | (speakers == 0)
        chunks.append(
            {
                "share": mean_of_known(ratio(commonest, speakers)),
                "number": ratio(distinct.sum(axis=-1), (speakers > 0).sum(axis=-1)),
                "agreed": agreed.all(axis=-1) & speakers.any(axis=-1),
            }
        )
    share, number, agreed = _joined(games, chunks).values()
    reached = agreed[:, :, -1]
    return {
        "commonest_share": share,
        "conventions": number,
        "consensus": np.maximum.accumulate(reached, axis=1),
        "time_to_consensus": np.where(reached.any(axis=1), reached.argmax(axis=1) + 1, np.nan),
    }


def latest_by_block(games: FinishedGames, values: ByTrial) -> Iterator[Chunk]:
    """After each block in turn, the `values` of each agent's latest trial for each object.

    The entry is `MISSING` if the agent has not yet described the object, has left, or has an unknown partner.
    """
    runs, episodes, _, blocks, _ = values.shape
    agents, objects = games.membership.shape[1], int(games.trials.target.max(initial=0)) + 1
    # One more agent, the empty seat, takes the trials that do not count.
    latest = np.full((runs, agents + 1, objects), MISSING, np.int32)
    places = np.where(games.described, games.speaker * objects + games.trials.target, agents * objects)
    places = places + np.arange(runs).reshape(-1, 1, 1, 1, 1) * latest[0].size
    size = max(1, CHUNK // latest.size)
    for start in range(0, episodes * blocks, size):
        episode, block = np.divmod(np.arange(start, min(start + size, episodes * blocks)), blocks)
        after = np.empty((runs, len(block), agents + 1, objects), np.int32)
        for number in range(len(block)):
            if games.generation is not None and episode[number] and not block[number]:
                before, since = games.generation[:, episode[number] - 1], games.generation[:, episode[number]]
                np.copyto(latest[:, :agents], MISSING, where=(before != since)[..., None])
            now = np.s_[:, episode[number], :, block[number]]
            latest.put(places[now], values[now])  # Of several values for one place, the last stays.
            after[:, number] = latest
        seats = np.broadcast_to(games.pairs[:, episode], (runs, len(block), *games.pairs.shape[2:]))
        run, step, meeting = np.nonzero(seats[..., 1] == MISSING)
        after[run, step, seats[run, step, meeting, 0]] = MISSING
        yield Chunk(episode, block, seats, after[:, :, :agents])


def _tally(games: FinishedGames, latest: Latest, community: np.ndarray | int = 0) -> tuple[np.ndarray, ...]:
    """Each utterance in use: its group (a run, block, object and community), its number, and its users."""
    runs, blocks, _, objects = latest.shape
    communities, kinds = np.max(community) + 1, games.contains.shape[0] + 1
    groups = np.arange(runs * blocks * objects).reshape(runs, blocks, objects, 1) * communities
    # The first kind in each group is `MISSING`, and the long axis of agents goes last, where it is fastest.
    keys = np.add(latest.swapaxes(2, 3), groups * kinds + 1, order="C")
    keys += np.maximum(community, 0) * kinds
    if keys.max() < 4 * keys.size:  # Counting is faster than sorting, where its table is small.
        counts = np.bincount(keys.ravel())
        keys, users = np.flatnonzero(counts), counts[counts > 0]
    else:
        keys, users = np.unique(keys, return_counts=True)
    group, kind = np.divmod(keys, kinds)
    return group[kind > 0], kind[kind > 0] - 1, users[kind > 0]


def _all_pairs(games: FinishedGames, latest: Latest, community: np.ndarray | int = 0) -> np.ndarray:
    """By run and block, the pairs of a community's latest utterances that share a word, and all of them."""
    runs, blocks, _, objects = latest.shape
    group, utterance, users = _tally(games, latest, community)
    sharers = count_sharing_pairs(games.contains, group, utterance, users)
    others = np.bincount(group, users)[group] - 1
    cell = group // (objects * (np.max(community) + 1))
    counts = [np.bincount(cell, users * each, runs * blocks) / 2 for each in (sharers, others)]
    return np.reshape(counts, (2, runs, blocks))


def _partners(games: FinishedGames, latest: Latest, seats: np.ndarray) -> np.ndarray:
    """The same two counts, of partners alone."""
    runs, blocks, agents, objects = latest.shape
    is_pair = (seats[..., 1] >= 0) & (seats[..., 1] < agents)
    first_rows = np.arange(runs * blocks).reshape(runs, blocks, 1) * agents
    by_row = latest.reshape(-1, objects)
    one, other = (by_row.take(first_rows + seats[..., side] * is_pair, axis=0) for side in (0, 1))
    compared = is_pair[..., None] & (one >= 0) & (other >= 0)
    shared = np.zeros_like(compared)
    shared[compared] = share_a_word(games.contains, one[compared], other[compared])
    return np.sum([shared, compared], axis=(3, 4))


def _joined(games: FinishedGames, chunks: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The chunks' values by run, episode and block."""
    shape = *games.trials.target.shape[:2], -1
    return {name: np.hstack([each[name] for each in chunks]).reshape(shape) for name in chunks[0]}
