"""Topologies: who meets whom in each episode. To add one, subclass `Topology` and list it in `TOPOLOGIES`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.changes import rate_by_episode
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

    def stays(
        self, experiment: Experiment, agents: Sequence[str], episodes: int
    ) -> tuple[tuple[int, int], ...]:
        """Each agent's first and last episode, from 0."""
        return ((0, episodes - 1),) * len(agents)

    def lower_speaks_first(self, experiment: Experiment, society: Society) -> bool:
        """Where `first_speaker` is unset."""
        return False

    def most_pairs(self, society: Society) -> int:
        """In one episode."""
        return len(society.agents) // 2

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        """The most agents that one agent could ever be paired with."""
        return len(society.agents) - 1

    def most_partners(self, experiment: Experiment, society: Society) -> int:
        return min(self.most_neighbours(experiment, society), society.episodes)

    def draw_pairs(self, experiment: Experiment, society: Society, rng: Generator) -> np.ndarray:
        """One run's pairs by episode, the lower-numbered agent first, as a script holds them."""
        agents, match = len(society.agents), self.matcher(experiment, society, rng)
        pairs = np.full((society.episodes, self.most_pairs(society), 2), agents, np.int32)
        for episode in range(society.episodes):
            matched = np.sort(np.reshape(match(episode), (-1, 2)), axis=1).astype(int)
            if not society.is_closed:
                matched = matched[society.present(episode)[matched].all(axis=1)]
            pairs[episode, : len(matched)] = matched[np.argsort(matched[:, 0])]
        return pairs


class RoundRobin(Topology):
    is_random = False

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        return lambda episode: _round_robin(len(society.agents), episode)

    def episodes(self, experiment: Experiment, agents: int) -> int:
        return experiment.episodes or agents - 1 + agents % 2

    def lower_speaks_first(self, experiment: Experiment, society: Society) -> bool:
        """The papers fix the order in their dyads, and in their networks of four."""
        return len(society.agents) <= 4 and len(society.communities) == 1


class Chain(Topology):
    """A transmission chain: each agent learns from the one before it, and then teaches the next."""

    is_random = False

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        return lambda episode: [(episode, episode + 1)]

    def episodes(self, experiment: Experiment, agents: int) -> int:
        if experiment.episodes not in (None, agents - 1):
            raise InputError(
                f"episodes = {experiment.episodes}, but a chain of {agents} agents has {agents - 1}"
            )
        return agents - 1

    def stays(
        self, experiment: Experiment, agents: Sequence[str], episodes: int
    ) -> tuple[tuple[int, int], ...]:
        return tuple((max(0, agent - 1), min(agent, episodes - 1)) for agent in range(len(agents)))

    def lower_speaks_first(self, experiment: Experiment, society: Society) -> bool:
        return True

    def most_pairs(self, society: Society) -> int:
        return 1

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return 2


class Mixing(Topology):
    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        def match(episode: int) -> ArrayLike:
            present = rng.permutation(_present(society, episode))
            return present[: len(present) // 2 * 2]

        return match


class Communities(Topology):
    keys = ("contact", "contact_from")

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        contact = rate_by_episode(experiment, "contact", society.episodes)
        contact[: experiment.contact_from - 1] = 0
        names = list(dict.fromkeys(name for group in society.groups for name in group))
        own = [[names.index(name) for name in society.groups[group]] for group in society.membership]
        overlaps = any(len(each) > 1 for each in own)

        def match(episode: int) -> ArrayLike:
            # An agent of several communities spends each episode in one of them.
            membership = np.array([rng.choice(each) if overlaps else each[0] for each in own])
            return _by_community(membership, _present(society, episode), contact[episode], rng)

        return match

    def check(self, experiment: Experiment, society: Society) -> None:
        if len({name for group in society.groups for name in group}) < 2:
            raise InputError("topology 'communities' needs communities to be 2 or more")


class Graph(Topology):
    """Each episode is a random matching of a graph."""

    def edges(self, experiment: Experiment, society: Society, rng: Generator) -> ArrayLike:
        raise NotImplementedError

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        edges = np.array(self.edges(experiment, society, rng))
        return lambda episode: _random_matching(edges[society.present(episode)[edges].all(axis=1)], rng)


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
        return _distinct_edges(experiment, society)[0]

    def matcher(self, experiment: Experiment, society: Society, rng: Generator) -> Matcher:
        edges, weights = _distinct_edges(experiment, society)
        if weights is None:
            return super().matcher(experiment, society, rng)
        return lambda episode: _weighted_matching(
            edges, weights * society.present(episode)[edges].all(axis=1), rng
        )

    def check(self, experiment: Experiment, society: Society) -> None:
        if not experiment.edges:
            raise InputError("topology 'edges' needs edges to be set")
        for edge in experiment.edges:
            society.pair(edge[0], edge[1])
        if all(edge[2:] == (0,) for edge in experiment.edges):
            raise InputError("every edge has the weight 0, so no one would meet")

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return _greatest_degree((edge[0], edge[1]) for edge in experiment.edges or ())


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

    def stays(
        self, experiment: Experiment, agents: Sequence[str], episodes: int
    ) -> tuple[tuple[int, int], ...]:
        """From an agent's first meeting to its last."""
        stays = dict.fromkeys(agents, (episodes, -1))
        for row in experiment.design or ():
            for agent in {row.speaker, row.listener} & stays.keys():
                stays[agent] = min(stays[agent][0], row.episode - 1), max(stays[agent][1], row.episode - 1)
        return tuple(stays.values())

    def lower_speaks_first(self, experiment: Experiment, society: Society) -> bool:
        """The design's own order stands."""
        return True

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return _greatest_degree((row.speaker, row.listener) for row in experiment.design or ())


TOPOLOGIES: dict[str, Topology] = {
    "round-robin": RoundRobin(),
    "mixing": Mixing(),
    "chain": Chain(),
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


def first_speaker_is_random(experiment: Experiment, society: Society) -> bool:
    if experiment.first_speaker is None or experiment.design:
        return not topology_of(experiment).lower_speaks_first(experiment, society)
    return experiment.first_speaker == "random"


def _present(society: Society, episode: int) -> np.ndarray:
    return np.flatnonzero(society.present(episode))


def _distinct_edges(experiment: Experiment, society: Society) -> tuple[np.ndarray, np.ndarray | None]:
    """Each pair once, with the sum of its weights; None if those are all the same."""
    listed = experiment.edges or ()
    pairs = np.sort([society.pair(edge[0], edge[1]) for edge in listed], axis=1)
    edges, which = np.unique(pairs, axis=0, return_inverse=True)
    weights = np.bincount(which, [(*edge, 1.0)[2] for edge in listed])
    return edges, weights if max(map(len, listed)) > 2 and np.ptp(weights) else None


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


def _weighted_matching(edges: np.ndarray, weights: np.ndarray, rng: Generator) -> np.ndarray:
    """Each edge is taken with a chance in exact proportion to its weight.

    Every edge waits an exponential time at its weight's rate. It comes before all that it touches with the
    chance weight / rivalry, where rivalry is the weight of those edges and its own. Keeping it with a chance
    in proportion to that rivalry then leaves the weight alone.
    """
    edges, weights = edges[weights > 0], weights[weights > 0]
    times, earliest = rng.exponential(1 / weights), np.full(edges.max(initial=0) + 1, np.inf)
    np.minimum.at(earliest, edges, times[:, None])
    rivalry = np.bincount(edges.ravel(), weights.repeat(2))[edges].sum(axis=1) - weights
    is_kept = rng.random(len(edges)) * rivalry.max(initial=0) < rivalry
    return edges[is_kept & (earliest[edges] == times[:, None]).all(axis=1)]


def _by_community(
    membership: np.ndarray, present: np.ndarray, contact: float, rng: Generator
) -> list[tuple[int, int]]:
    """Pairs of which a share `contact` spans two communities, on average and as far as the sizes allow.

    Pairs across communities are added until they pass that share, and the last is kept by randomised
    rounding. The other agents pair within their communities, and any left over sit out.
    """
    free = [
        rng.permutation(present[membership[present] == each]).tolist() for each in range(membership.max() + 1)
    ]
    pairs: list[tuple[int, int]] = []

    def take(among: list[list[int]]) -> int:
        place = int(rng.random() * sum(map(len, among)))
        for members in among:
            if place < len(members):
                break
            place -= len(members)
        return members.pop()

    def excess() -> float:
        return len(pairs) - contact * (len(pairs) + sum(len(members) // 2 for members in free))

    while sum(map(bool, free)) > 1 and (before := excess()) <= 0:
        agent = take(free)
        pairs.append((agent, take([members for members in free if members is not free[membership[agent]]])))
        if excess() > 0 and rng.random() >= before / (before - excess()):
            for each in pairs.pop():
                free[membership[each]].append(each)
            break
    if contact < 1:
        pairs += [pair for members in free for pair in zip(members[::2], members[1::2], strict=False)]
    return pairs
