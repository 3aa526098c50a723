"""The agents and communities of an experiment, numbered."""

from dataclasses import dataclass
from functools import cached_property

from rsa_jax.errors import InputError, unknown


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
