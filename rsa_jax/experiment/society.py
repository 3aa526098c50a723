"""The agents and communities of an experiment, numbered, and the checks on who may meet whom."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.schema import DesignRow, Experiment
from rsa_jax.experiment.world import World, named, one_each


@dataclass(frozen=True)
class Society:
    agents: tuple[str, ...]
    communities: tuple[str, ...]
    membership: tuple[int, ...]
    episodes: int

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.agents)}

    def agent_index(self, name: str) -> int:
        if name not in self._numbers:
            raise unknown("agent", name, self.agents)
        return self._numbers[name]

    def pair(self, first: str, second: str) -> tuple[int, int]:
        if first == second:
            raise InputError(f"agent {first!r} cannot meet itself")
        return self.agent_index(first), self.agent_index(second)


def build_society(experiment: Experiment) -> Society:
    limits.AGENTS.check(experiment.agents if isinstance(experiment.agents, int) else len(experiment.agents))
    agents = named("agents", experiment.agents, "")
    if len(agents) < 2:
        raise InputError("agents needs at least two names")
    if isinstance(experiment.communities, int):
        if experiment.communities > len(agents):
            raise InputError(f"communities = {experiment.communities} is more than the {len(agents)} agents")
        communities = named("communities", experiment.communities, "c")
        membership = tuple(agent * len(communities) // len(agents) for agent in range(len(agents)))
    else:
        one_each("communities", experiment.communities, len(agents), "agents")
        communities = tuple(dict.fromkeys(experiment.communities))
        numbers = {name: number for number, name in enumerate(communities)}
        membership = tuple(numbers[name] for name in experiment.communities)
    return Society(agents, communities, membership, _episodes(experiment, len(agents)))


def _episodes(experiment: Experiment, agents: int) -> int:
    if experiment.topology == "design" and experiment.design:
        last = max(row.episode for row in experiment.design)
        if experiment.episodes not in (None, last):
            raise InputError(f"episodes = {experiment.episodes}, but the design has {last}")
        return last
    if experiment.episodes is not None:
        return experiment.episodes
    if experiment.topology != "round-robin":
        raise InputError(f"topology {experiment.topology!r} needs episodes to be set")
    return agents - 1 + agents % 2


def most_partners(experiment: Experiment, society: Society) -> int:
    """The most partners that one agent can have, in any run."""
    if experiment.topology in ("ring", "random-regular"):
        return min(experiment.degree, society.episodes)
    pairs = experiment.edges or [(row.speaker, row.listener) for row in experiment.design or ()]
    degrees = Counter(agent for pair in set(map(frozenset, pairs)) for agent in pair)
    return min(max(degrees.values(), default=len(society.agents) - 1), society.episodes)


def check_topology(experiment: Experiment, society: Society) -> None:
    """Refuse a graph that cannot exist."""
    topology, degree, agents = experiment.topology, experiment.degree, len(society.agents)
    if topology in ("ring", "random-regular", "small-world"):
        if degree >= agents:
            raise InputError(f"degree = {degree} needs more than {agents} agents")
        if topology == "random-regular" and degree * agents % 2:
            raise InputError(f"no graph has {agents} agents of degree {degree}: the product must be even")
        if topology != "random-regular" and degree % 2:
            raise InputError(f"degree = {degree} must be even for topology {topology!r}")
    if topology == "communities" and len(society.communities) < 2:
        raise InputError("topology 'communities' needs communities to be 2 or more")
    if experiment.unknown_from and len(society.communities) < 2:
        raise InputError("unknown_from needs communities to be 2 or more")
    for given in ("edges", "design"):
        if topology == given and not getattr(experiment, given):
            raise InputError(f"topology {given!r} needs {given} to be set")
        if topology != given and getattr(experiment, given):
            raise InputError(f"{given} is set, so topology must be {given!r}, not {topology!r}")
    for edge in experiment.edges or ():
        society.pair(*edge)


def check_design(design: tuple[DesignRow, ...], rows: list[str], society: Society, world: World) -> None:
    """Refuse an impossible design. `rows` says where each row came from."""
    partners: dict[tuple[int, str], str] = {}
    for where, row in zip(rows, design, strict=True):
        try:
            society.pair(row.speaker, row.listener)
            for agent, partner in ((row.speaker, row.listener), (row.listener, row.speaker)):
                booked = partners.get((row.episode, agent))
                if booked is not None and (booked != partner or row.block is None):
                    raise InputError(f"agent {agent!r} is booked twice in episode {row.episode}")
                partners[row.episode, agent] = partner
            _check_trial(row, design[0], world)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None


def _check_trial(row: DesignRow, first: DesignRow, world: World) -> None:
    if (row.block is None) != (first.block is None):
        raise InputError("either every row of a design has a block, or none has")
    if row.block is None and (row.target or row.context):
        raise InputError("a design that fixes targets or contexts needs a block column")
    if row.target:
        world.object_index(row.target)
    if row.context:
        world.context_objects(row.context)
        if row.target not in row.context:
            raise InputError(f"a fixed context needs a target within it, not {row.target!r}")
