"""Topologies: who meets whom in each episode. To add one, subclass `Topology` and list it in `TOPOLOGIES`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
lazy import networkx

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.changes import rate_by_episode
from rsa_jax.experiment.host_random import Streams
from rsa_jax.experiment.matchings import (
    NO_ONE,
    Partners,
    Present,
    along_edges,
    along_weighted_edges,
    at_random,
    by_community,
)
from rsa_jax.experiment.society import Society
lazy from rsa_jax.experiment.schema import Experiment

#: Pairs are drawn for about this many agents or edges at a time, which stay in the cache.
CHUNK = 2**16


class Episodes(NamedTuple):
    """Some episodes of some runs, a row for each."""

    #: The run's place among those that the matcher was made for, and the episode's number from 0.
    run: Int[np.ndarray, " row"]
    number: Int[np.ndarray, " row"]
    present: Present
    streams: Streams


Matcher = Callable[[Episodes], Partners]


class Topology:
    #: The keys of an experiment that matter under this topology and not under every other.
    keys: tuple[str, ...] = ()
    #: Whether the pairs differ between runs.
    is_random = True

    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        """For some runs, each of which has a stream for what it draws once."""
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

    def count_links(self, experiment: Experiment, society: Society) -> int:
        """About how many numbers one episode's matching works on."""
        return len(society.agents)

    def draw_pairs(
        self, experiment: Experiment, society: Society, runs: Streams
    ) -> Int[np.ndarray, "run episode pair 2"]:
        """As a script holds them: the lower-numbered agent first, and the pairs in the order of those."""
        agents, count = len(society.agents), len(runs.states)
        pairs = np.full((count, society.episodes, self.most_pairs(society), 2), agents, np.int32)
        at_once = max(1, CHUNK // self.count_links(experiment, society))
        for first in range(0, count, at_once):
            some = Streams(runs.states[first : first + at_once])
            match, rows = self.matcher(experiment, society, some.at(0)), len(some.states) * society.episodes
            for start in range(0, rows, at_once):
                run, number = np.divmod(np.arange(start, min(start + at_once, rows)), society.episodes)
                present = society.present(number)
                partners = match(Episodes(run, number, present, Streams(some.states[run]).at(1, number)))
                leads = (partners > np.arange(agents)) & present & np.take_along_axis(present, partners, 1)
                row, agent = np.nonzero(leads)
                places = first + run[row], number[row], np.cumsum(leads, axis=1)[leads] - 1
                pairs[places] = np.column_stack([agent, partners[leads]])
        return pairs


class RoundRobin(Topology):
    is_random = False

    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        return lambda episodes: _round_robin(len(society.agents), episodes.number)

    def episodes(self, experiment: Experiment, agents: int) -> int:
        return experiment.episodes or agents - 1 + agents % 2

    def lower_speaks_first(self, experiment: Experiment, society: Society) -> bool:
        """The papers fix the order in their dyads, and in their networks of four."""
        return len(society.agents) <= 4 and len(society.communities) == 1


class Chain(Topology):
    """A transmission chain: each agent learns from the one before it, and then teaches the next."""

    is_random = False

    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        def match(episodes: Episodes) -> Partners:
            teacher, agent = episodes.number[:, None], np.arange(len(society.agents))
            return np.select([agent == teacher, agent == teacher + 1], [teacher + 1, teacher], NO_ONE)

        return match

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
    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        return lambda episodes: at_random(episodes.present, episodes.streams)


class Communities(Topology):
    keys = ("contact", "contact_from")

    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        contact = rate_by_episode(experiment, "contact", society.episodes)
        contact[: experiment.contact_from - 1] = 0
        names = list(dict.fromkeys(name for group in society.groups for name in group))
        own = [society.groups[group] for group in society.membership]
        counts, listed = (
            np.array(list(map(len, own))),
            np.array([names.index(name) for each in own for name in each]),
        )

        def match(episodes: Episodes) -> Partners:
            # An agent of several communities spends each episode in one of them.
            choice = (counts * episodes.streams.at(0).uniforms(len(counts))).astype(int)
            membership = listed[np.cumsum(counts) - counts + choice]
            return by_community(
                membership, episodes.present, contact[episodes.number], episodes.streams.at(1)
            )

        return match

    def check(self, experiment: Experiment, society: Society) -> None:
        if len({name for group in society.groups for name in group}) < 2:
            raise InputError("topology 'communities' needs communities to be 2 or more")


class Graph(Topology):
    """Each episode is a random matching of a graph."""

    #: Whether each run has a graph of its own. All must have as many edges.
    has_random_edges = True

    def edges(self, experiment: Experiment, society: Society, seed: int) -> ArrayLike:
        raise NotImplementedError

    def count_links(self, experiment: Experiment, society: Society) -> int:
        return len(society.agents) * experiment.degree

    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        seeds = runs.states[: None if self.has_random_edges else 1].tolist()
        edges = np.array([self.edges(experiment, society, seed) for seed in seeds])
        return lambda episodes: along_edges(
            edges[episodes.run % len(edges)], episodes.present, episodes.streams
        )


class SmallWorld(Graph):
    keys: tuple[str, ...] = ("degree", "rewire")

    def edges(self, experiment: Experiment, society: Society, seed: int) -> ArrayLike:
        rewire = experiment.rewire if "rewire" in self.keys else 0.0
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
    has_random_edges = False

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return experiment.degree


class RandomRegular(Graph):
    keys = ("degree",)

    def edges(self, experiment: Experiment, society: Society, seed: int) -> ArrayLike:
        return list(networkx.random_regular_graph(experiment.degree, len(society.agents), seed).edges)

    def check(self, experiment: Experiment, society: Society) -> None:
        degree, agents = experiment.degree, len(society.agents)
        _check_degree(degree, society)
        if degree * agents % 2:
            raise InputError(f"no graph has {agents} agents of degree {degree}: the product must be even")

    def most_neighbours(self, experiment: Experiment, society: Society) -> int:
        return experiment.degree


class ListedEdges(Topology):
    def count_links(self, experiment: Experiment, society: Society) -> int:
        return len(society.agents) + len(experiment.edges or ())

    def matcher(self, experiment: Experiment, society: Society, runs: Streams) -> Matcher:
        edges, weights = _distinct_edges(experiment, society)
        if weights is None:
            return lambda episodes: along_edges(edges[None], episodes.present, episodes.streams)
        return lambda episodes: along_weighted_edges(edges, weights, episodes.present, episodes.streams)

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


def _round_robin(agents: int, episode: Int[np.ndarray, " row"]) -> Partners:
    """The circle method: the first agent meets the others in order. With an odd count, one sits out."""
    circle = agents - 1 + agents % 2
    turn = episode[:, None] % circle
    partners = 1 + (2 * turn - np.arange(-1, agents - 1)) % circle
    partners = np.where(partners == np.arange(agents), 0, partners)
    partners[:, :1] = 1 + turn
    return np.where(partners < agents, partners, NO_ONE)
