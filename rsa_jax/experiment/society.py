"""The agents, communities and kinds of an experiment, numbered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rsa_jax.errors import InputError, unknown

#: Joins the names of the communities of an agent who has several.
AND = "+"


@dataclass(frozen=True)
class Society:
    agents: tuple[str, ...]
    #: Each distinct set of communities that some agent has, and which one each agent has. The rest of the
    #: package treats every such group as a community, correlated with those that it overlaps.
    groups: tuple[tuple[str, ...], ...]
    membership: tuple[int, ...]
    episodes: int
    #: Each agent's first and last episode, from 0.
    stays: tuple[tuple[int, int], ...]
    #: The kinds' names, that of all other agents first, and each agent's kind. Both are empty without kinds.
    kinds: tuple[str, ...] = ()
    kind_of: tuple[int, ...] = ()

    @property
    def communities(self) -> tuple[str, ...]:
        return tuple(AND.join(group) for group in self.groups)

    @cached_property
    def is_closed(self) -> bool:
        """Whether no one joins or leaves, turnover apart."""
        return set(self.stays) == {(0, self.episodes - 1)}

    def present(self, episode: int | np.ndarray) -> np.ndarray:
        """Whether each agent is there, on a last axis."""
        first, last = self._stay_ends
        return (first <= np.expand_dims(episode, -1)) & (np.expand_dims(episode, -1) <= last)

    @cached_property
    def _stay_ends(self) -> np.ndarray:
        return np.array(self.stays).T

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


def correlations(groups: Sequence[Sequence[object]]) -> tuple[tuple[float, ...], ...] | None:
    """Between the groups' deviations, each of which is the sum of its k communities' over √k.

    None where no group has several communities.
    """
    if all(len(group) == 1 for group in groups):
        return None
    return tuple(
        tuple(len(set(one) & set(other)) / math.sqrt(len(one) * len(other)) for other in groups)
        for one in groups
    )
