"""Several kinds of agent in one population.

A batch of agents must all take the same steps. So each keeps a state of every kind, and acts on its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.experiment.world import World
from rsa_jax.game.agents import AgentState, Heuristic, Reasoner
from rsa_jax.inference.engine import Meeting, Precomputed
from rsa_jax.inference.shared_lexicons import PartnerRecord
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Observation

#: Entries of `params`, each with the entry that replaces it for one kind. None stands for 0.
OwnNumbers = tuple[tuple[str, str | None], ...]


class KindsPrecomputed(NamedTuple):
    params: Params
    parts: tuple[Precomputed, ...]


@dataclass(frozen=True)
class Kinds:
    """An agent's `knowledge` has a state for each of these `parts`, and its `kind` says which one acts."""

    parts: tuple[Reasoner | Heuristic, ...]
    own_numbers: tuple[OwnNumbers, ...]

    @property
    def world(self) -> World:
        return self.parts[0].world

    @property
    def novice(self) -> Kinds:
        return replace(self, parts=tuple(part.novice for part in self.parts))

    def precompute(self, params: Params, key: Array) -> KindsPrecomputed:
        return KindsPrecomputed(
            params, tuple(part.precompute(own, key) for part, own in self._with_params(params))
        )

    def start(self, params: Params, key: Array, community: Array) -> AgentState:
        states = tuple(part.start(own, key, community) for part, own in self._with_params(params))
        return AgentState(states, community, jnp.int32(0), kind=jnp.int32(0))

    def succeed(self, old: AgentState, new: AgentState) -> AgentState:
        parts = zip(self.parts, old.knowledge, new.knowledge, strict=True)
        return new._replace(knowledge=tuple(part.succeed(*states) for part, *states in parts))

    def number(self, precomputed: Any, state: AgentState, name: str) -> Array:
        return _own(state, [part.params[name] for part in precomputed.parts])

    def meet(self, precomputed: Precomputed, state: AgentState, meeting: Meeting) -> AgentState:
        return state._replace(knowledge=self._each("meet", precomputed, state, meeting))

    def infer(self, precomputed: Precomputed, state: AgentState) -> AgentState:
        return state._replace(knowledge=self._each("infer", precomputed, state))

    def observe(self, precomputed: Precomputed, state: AgentState, seen: Observation) -> AgentState:
        return state._replace(knowledge=self._each("observe", precomputed, state, seen))

    def end_episode(self, precomputed: Precomputed, state: AgentState) -> AgentState:
        return state._replace(knowledge=self._each("end_episode", precomputed, state))

    def speak(
        self, precomputed: Precomputed, state: AgentState, target: Array, context: Array
    ) -> Float[Array, " utterance"]:
        return _own(state, self._each("speak", precomputed, state, target, context))

    def listen(
        self, precomputed: Precomputed, state: AgentState, utterance: Array, context: Array
    ) -> Float[Array, " object"]:
        return _own(state, self._each("listen", precomputed, state, utterance, context))

    def mean_lexicon(self, precomputed: Precomputed, state: AgentState) -> Lexicon:
        return _own(state, self._each("mean_lexicon", precomputed, state))

    def membership(self, precomputed: Precomputed, state: AgentState) -> Float[Array, " community"]:
        return _own(state, self._each("membership", precomputed, state))

    def ess(self, state: AgentState) -> Array:
        return _own(state, [part.ess(own) for part, own in zip(self.parts, state.knowledge, strict=True)])

    def record(self, state: AgentState) -> tuple[PartnerRecord | None, ...]:
        return tuple(part.record(own) for part, own in zip(self.parts, state.knowledge, strict=True))

    def recall(self, state: AgentState, records: Any) -> AgentState:
        parts = zip(self.parts, state.knowledge, records, strict=True)
        return state._replace(knowledge=tuple(part.recall(own, record) for part, own, record in parts))

    def _with_params(self, params: Params) -> list[tuple[Reasoner | Heuristic, Params]]:
        return [(part, with_own(params, own)) for part, own in zip(self.parts, self.own_numbers, strict=True)]

    def _each(self, method: str, precomputed: Any, state: AgentState, *arguments: Any) -> tuple[Any, ...]:
        parts = zip(self.parts, precomputed.parts, state.knowledge, strict=True)
        return tuple(getattr(part, method)(*own, *arguments) for part, *own in parts)


Agent = Reasoner | Heuristic | Kinds


def with_own(numbers: Any, own: OwnNumbers) -> dict[str, Any]:
    return {**numbers, **{name: numbers[source] if source else 0 * numbers[name] for name, source in own}}


def with_params(precomputed: Any, change: Callable[[Params], Params]) -> Precomputed:
    """The same tables, with other numbers for the rules to read."""
    if isinstance(precomputed, KindsPrecomputed):
        precomputed = precomputed._replace(
            parts=tuple(with_params(each, change) for each in precomputed.parts)
        )
    return precomputed._replace(params=change(precomputed.params))


def reasoners_of(agent: Agent) -> list[Reasoner]:
    return [
        part for part in (agent.parts if isinstance(agent, Kinds) else [agent]) if isinstance(part, Reasoner)
    ]


def with_reasoners(agent: Agent, change: Callable[[Reasoner], Reasoner]) -> Agent:
    if isinstance(agent, Kinds):
        return replace(
            agent, parts=tuple(change(each) if isinstance(each, Reasoner) else each for each in agent.parts)
        )
    return change(agent) if isinstance(agent, Reasoner) else agent


def _own(state: AgentState, values: Sequence[Array]) -> Array:
    stacked = jnp.stack(jnp.broadcast_arrays(*values))
    return jax.lax.select_n(jnp.asarray(state.kind), *stacked)
