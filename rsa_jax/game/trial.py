"""One trial between two agents, whose states are stacked on a first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from rsa_jax.game.agents import Agent, AgentState
from rsa_jax.game.schedule import Trial, unless_fixed
from rsa_jax.game.script import NO_RESPONSE
from rsa_jax.inference.engine import Precomputed
from rsa_jax.model.rules import Observation, cumulative, pick

Tree = TypeVar("Tree")


class Outcome(NamedTuple):
    """What was said and chosen; −1 where the probabilities were NaN."""

    utterance: Array
    response: Array
    speaking: Float[Array, " utterance"] | None = None
    listening: Float[Array, " object"] | None = None


class KnownChances(NamedTuple):
    """A trial's chances as a table has them. Where they apply, they stand in for the agents' own."""

    apply: Array
    speaking: Float[Array, " utterance"]
    listening: Float[Array, "utterance object"]


@dataclass(frozen=True)
class Pair:
    agent: Agent
    precomputed: Precomputed
    #: Whether each of the two has precomputed things of its own, stacked likewise.
    apart: bool = False
    feedback: bool = True
    #: Whether a listener who timed out still has something to learn from; None where no one times out.
    learns_unanswered: bool | None = None

    def both(self, method: Callable[..., Tree], *stacked: PyTree) -> Tree:
        """Call an agent's method for each of the two."""
        return jax.vmap(method, (0 if self.apart else None, *(0 for _ in stacked)))(
            self.precomputed, *stacked
        )

    def speaking(
        self, states: AgentState, side: Array, target: Array, context: Array
    ) -> Float[Array, " utterance"]:
        return jax.nn.softmax(self.agent.speak(*self._one(states, side), target, context))

    def listening(
        self, states: AgentState, side: Array, utterance: Array, context: Array
    ) -> Float[Array, " object"]:
        return jax.nn.softmax(self.agent.listen(*self._one(states, 1 - side), utterance, context))

    def learn(
        self,
        states: AgentState,
        side: Array,
        context: Array,
        target: Array,
        utterance: Array,
        response: Array,
    ) -> AgentState:
        def observe(precomputed: Precomputed, state: AgentState, spoke: Array) -> AgentState:
            seen = self._seen(spoke, context, target, utterance, response)
            return self.agent.infer(precomputed, self.agent.observe(precomputed, state, seen))

        return self.both(observe, states, jnp.arange(2) == side)

    def play(
        self, states: AgentState, trial: Trial, known: KnownChances | None = None
    ) -> tuple[AgentState, Outcome]:
        """Speak, listen and learn. Gives the two agents' new states, and what they chose."""
        speaking = self.speaking(states, trial.side, trial.target, trial.context)
        if known is not None:
            speaking = jnp.where(known.apply, known.speaking, speaking)
        utterance = _choose(speaking, trial.uniforms, 0, trial.utterance)
        listening = self.listening(states, trial.side, utterance, trial.context)
        if known is not None:
            listening = jnp.where(known.apply, known.listening[utterance], listening)
        response = _choose(listening, trial.uniforms, 1, trial.response)
        states = self.learn(states, trial.side, trial.context, trial.target, utterance, response)
        return states, Outcome(utterance, response, speaking, listening)

    def watch(self, states: AgentState, trial: Trial) -> tuple[AgentState, Outcome]:
        """The first agent, whose state is alone in `states`, observes a trial whose choices are fixed."""
        assert trial.utterance is not None and trial.response is not None
        seen = self._seen(trial.side == 0, trial.context, trial.target, trial.utterance, trial.response)
        states = self.both(lambda precomputed, state: self.agent.observe(precomputed, state, seen), states)
        return states, Outcome(trial.utterance, trial.response)

    def _seen(
        self, spoke: Array, context: Array, target: Array, utterance: Array, response: Array
    ) -> Observation:
        """Without feedback, a speaker learns nothing, and a listener knows only its own guess."""
        weight = jnp.array(1.0)
        if self.learns_unanswered is not None:
            answered = response != NO_RESPONSE
            weight *= answered | (~spoke & self.learns_unanswered)
            response = jnp.where(answered, response, target)
        if not self.feedback:
            target = response = jnp.where(spoke, target, response)
            weight = jnp.where(spoke, 0.0, weight)
        return Observation(spoke, context, target, utterance, response, weight)

    def _one(self, states: AgentState, side: Array) -> tuple[Precomputed, AgentState]:
        def own(stacked: Tree) -> Tree:
            return jax.tree.map(lambda both: both[side], stacked)

        return own(self.precomputed) if self.apart else self.precomputed, own(states)


def _choose(probabilities: Array, uniforms: Array | None, player: int, scripted: Array | None) -> Array:
    if uniforms is None:
        return jnp.asarray(scripted)
    return unless_fixed(pick(cumulative(probabilities), uniforms[player]).astype(jnp.int32), scripted)


def keep_if(condition: Array, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), new, old)
