"""Who meets whom in each episode of a run. An empty seat holds the number of agents."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Int

from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.society import Society
from rsa_jax.game.dice import Use, host_generator

Pairs = Int[np.ndarray, "pair 2"]
Generator = np.random.Generator


def is_random(experiment: Experiment) -> bool:
    return experiment.topology not in ("round-robin", "design")


def draw_pairs(experiment: Experiment, society: Society, run: int) -> Int[np.ndarray, "episode pair 2"]:
    """One run's pairs. The lower-numbered agent sits first, and speaks first."""
    agents = len(society.agents)
    match = _matcher(experiment, society, host_generator(experiment.seed, Use.PAIRING, run))
    pairs = np.full((society.episodes, agents // 2, 2), agents, np.int32)
    for episode in range(society.episodes):
        matched = np.sort(np.reshape(match(episode), (-1, 2)), axis=1)
        pairs[episode, : len(matched)] = matched[np.argsort(matched[:, 0])]
    return pairs


def _matcher(experiment: Experiment, society: Society, rng: Generator) -> Callable[[int], Any]:
    agents = len(society.agents)
    if experiment.topology == "round-robin":
        return lambda episode: _round_robin(agents, episode)
    if experiment.topology == "mixing":
        return lambda episode: rng.permutation(agents)[: agents // 2 * 2]
    if experiment.topology == "communities":
        return lambda episode: _by_community(
            society, experiment.contact if episode + 1 >= experiment.contact_from else 0.0, rng
        )
    edges = _edges(experiment, society, rng)
    return lambda episode: _random_matching(edges, rng)


def _round_robin(agents: int, episode: int) -> list[tuple[int, int]]:
    """The circle method: the first agent meets the others in order. With an odd count, one sits out."""
    circle = agents - 1 + agents % 2
    pairs = [(0, 1 + episode % circle)]
    pairs += [(1 + (episode + k) % circle, 1 + (episode - k) % circle) for k in range(1, circle // 2 + 1)]
    return [pair for pair in pairs if max(pair) < agents]


def _edges(experiment: Experiment, society: Society, rng: Generator) -> Pairs:
    if experiment.edges:
        return np.unique(np.sort([society.pair(*edge) for edge in experiment.edges], axis=1), axis=0)
    import networkx

    agents, seed = len(society.agents), int(rng.integers(2**32))
    if experiment.topology == "random-regular":
        graph = networkx.random_regular_graph(experiment.degree, agents, seed=seed)
    else:
        rewire = experiment.rewire if experiment.topology == "small-world" else 0.0
        graph = networkx.watts_strogatz_graph(agents, experiment.degree, rewire, seed=seed)
    return np.array(list(graph.edges))


def _random_matching(edges: Pairs, rng: Generator) -> list[tuple[int, int]]:
    """Take the edges in random order, each if both its agents are still free."""
    busy: set[int] = set()
    pairs = []
    for one, other in edges[rng.permutation(len(edges))].tolist():
        if one not in busy and other not in busy:
            busy.update((one, other))
            pairs.append((one, other))
    return pairs


def _by_community(society: Society, contact: float, rng: Generator) -> list[tuple[int, int]]:
    """Form pairs one by one, each across communities with chance `contact`. Any left over sit out."""
    membership = np.array(society.membership)
    free = [
        rng.permutation(np.flatnonzero(membership == each)).tolist() for each in range(membership.max() + 1)
    ]
    pairs = []

    def take(among: list[list[int]]) -> int:
        place = int(rng.random() * sum(map(len, among)))
        for members in among:
            if place < len(members):
                break
            place -= len(members)
        return members.pop()

    while sum(map(len, free)) > 1:
        crossing = rng.random() < contact
        eligible = [members for members in free if len(members) > (0 if crossing else 1)]
        if len(eligible) < 1 + crossing:
            if contact in (0, 1):
                break
            continue
        agent = take(eligible)
        own = free[membership[agent]]
        pairs.append((agent, take([members for members in free if (members is not own) == crossing])))
    return pairs
