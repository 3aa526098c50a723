"""Topologies: who meets whom in each episode. To add one, subclass `Topology` and list it in `TOPOLOGIES`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.society import Society

if TYPE_CHECKING:
    from rsa_jax.experiment.schema import Experiment

#: Gives the pairs of agents that meet in an episode, counted from 0.
Matcher = Callable[[int], ArrayLike]


class Topology:
    #: The keys of an experiment that matter under this topology and not under every other.
    keys: tuple[str, ...] = ()
    #: Whether the pairs differ between runs.
    is_random = True

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        raise NotImplementedError

    def check(self, experiment: Experiment, society: Society) -> None:
        """Refuse keys that describe no possible network."""

    def episodes(self, experiment: Experiment, agents: int) -> int:
        if experiment.episodes is None:
            raise InputError(f"topology {experiment.topology!r} needs episodes to be set")
        return experiment.episodes

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        """The most agents that one agent could ever be paired with."""
        return len(society.agents) - 1

    def most_partners(self, experiment: Experiment, society: Society) -> int:
        return min(self.most_neighbours(experiment, society), society.episodes)

    def draw_pairs(self, experiment: Experiment, society: Society, rng: Generator) -> np.ndarray:
        """One run's pairs by episode, the lower-numbered agent first, as a script holds them."""
        agents, match = len(society.agents), self.matcher(experiment, society, rng)
        pairs = np.full((society.episodes, agents // 2, 2), agents, np.int32)
        for episode in range(society.episodes):
            matched = np.sort(np.reshape(match(episode), (-1, 2)), axis=1)
            pairs[episode, : len(matched)] = matched[np.argsort(matched[:, 0])]
        return pairs


class RoundRobin(Topology):
    is_random = False

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        return lambda episode: _round_robin(len(society.agents), episode)

    def episodes(self, experiment: Experiment, agents: int) -> int:
        return experiment.episodes or agents - 1 + agents % 2


class Mixing(Topology):
    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        agents = len(society.agents)
        return lambda episode: rng.permutation(agents)[: agents // 2 * 2]


class Communities(Topology):
    keys = ("contact", "contact_from")

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        return lambda episode: _by_community(
            society, experiment.contact if episode + 1 >= experiment.contact_from else 0.0, rng
        )

    def check(self, experiment: Experiment, society: Society) -> None:
        if len(society.communities) < 2:
            raise InputError("topology 'communities' needs communities to be 2 or more")


class Graph(Topology):
    """Each episode is a random matching of a graph."""

    def edges(self, experiment: Experiment, society: Society, rng: Generator) -> ArrayLike:
        raise NotImplementedError

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        edges = np.array(self.edges(experiment, society, rng))
        return lambda episode: _random_matching(edges, rng)


class SmallWorld(Graph):
    keys: tuple[str, ...] = ("degree", "rewire")

    def edges(self, experiment: Experiment, society: Society, rng: Generator) -> ArrayLike:
        import networkx

        rewire, seed = experiment.rewire if "rewire" in self.keys else 0.0, int(rng.integers(2**32))
        return list(networkx.watts_strogatz_graph(len(society.agents), experiment.degree, rewire, seed).edges)

    def check(self, experiment: Experiment, society: Society) -> None:
        _check_degree(experiment.degree, society)
        if experiment.degree % 2:
            raise InputError(
                f"degree = {experiment.degree} must be even for topology {experiment.topology!r}"
            )


class Ring(SmallWorld):
    """A small world with nothing rewired."""

    keys = ("degree",)

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return experiment.degree


class RandomRegular(Graph):
    keys = ("degree",)

    def edges(self, experiment: Experiment, society: Society, rng: Generator) -> ArrayLike:
        import networkx

        seed = int(rng.integers(2**32))
        return list(networkx.random_regular_graph(experiment.degree, len(society.agents), seed).edges)

    def check(self, experiment: Experiment, society: Society) -> None:
        degree, agents = experiment.degree, len(society.agents)
        _check_degree(degree, society)
        if degree * agents % 2:
            raise InputError(f"no graph has {agents} agents of degree {degree}: the product must be even")

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return experiment.degree


class ListedEdges(Graph):
    def edges(self, experiment: Experiment, society: Society, rng: Generator) -> ArrayLike:
        return np.unique(np.sort([society.pair(*edge) for edge in experiment.edges or ()], axis=1), axis=0)

    def check(self, experiment: Experiment, society: Society) -> None:
        if not experiment.edges:
            raise InputError("topology 'edges' needs edges to be set")
        for edge in experiment.edges:
            society.pair(*edge)

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return _greatest_degree(experiment.edges or ())


class Design(Topology):
    """The pairs come with the design's trials, as a script, so none are drawn."""

    is_random = False

    def episodes(self, experiment: Experiment, agents: int) -> int:
        if not experiment.design:
            raise InputError("topology 'design' needs design to be set")
        last = max(row.episode for row in experiment.design)
        if experiment.episodes not in (None, last):
            raise InputError(f"episodes = {experiment.episodes}, but the design has {last}")
        return last

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return _greatest_degree((row.speaker, row.listener) for row in experiment.design or ())


TOPOLOGIES: dict[str, Topology] = {
    "round-robin": RoundRobin(),
    "mixing": Mixing(),
    "ring": Ring(),
    "random-regular": RandomRegular(),
    "small-world": SmallWorld(),
    "communities": Communities(),
    "edges": ListedEdges(),
    "design": Design(),
}


def topology_of(experiment: Experiment) -> Topology:
    if experiment.topology not in TOPOLOGIES:
        raise unknown("topology", experiment.topology, TOPOLOGIES)
    return TOPOLOGIES[experiment.topology]


def _check_degree(degree: int, society: Society) -> None:
    if degree >= len(society.agents):
        raise InputError(f"degree = {degree} needs more than {len(society.agents)} agents")
    limits.EDGES.check(len(society.agents) * degree // 2)


def _greatest_degree(pairs: Iterable[tuple[str, str]]) -> int:
    return max(Counter(agent for pair in set(map(frozenset, pairs)) for agent in pair).values())


def _round_robin(agents: int, episode: int) -> list[tuple[int, int]]:
    """The circle method: the first agent meets the others in order. With an odd count, one sits out."""
    circle = agents - 1 + agents % 2
    pairs = [(0, 1 + episode % circle)]
    pairs += [(1 + (episode + k) % circle, 1 + (episode - k) % circle) for k in range(1, circle // 2 + 1)]
    return [pair for pair in pairs if max(pair) < agents]


def _random_matching(edges: np.ndarray, rng: Generator) -> list[tuple[int, int]]:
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
