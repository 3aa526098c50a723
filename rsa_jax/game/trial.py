"""One trial between two agents, whose states are stacked on a first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from rsa_jax.experiment.world import World
from rsa_jax.game.agents import AgentState
from rsa_jax.game.kinds import Agent, with_params
from rsa_jax.game.repair import Repairs, repair
from rsa_jax.game.schedule import Trial, choose
from rsa_jax.game.script import NO_RESPONSE
from rsa_jax.inference.engine import Precomputed
from rsa_jax.model.rules import Observation, context_prior, with_lapse


class Outcome(NamedTuple):
    """What was said and chosen; −1 where the probabilities were NaN."""

    utterance: Array
    response: Array
    speaking: Float[Array, " utterance"] | None = None
    listening: Float[Array, " object"] | None = None
    repairs: Repairs | None = None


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
    #: Whether anyone may choose uniformly. Without it, that arithmetic is left out.
    lapses: bool = False

    @property
    def world(self) -> World:
        return self.agent.world

    def both[Tree](self, method: Callable[..., Tree], *stacked: PyTree) -> Tree:
        """Call an agent's method for each of the two."""
        return jax.vmap(method, (0 if self.apart else None, *(0 for _ in stacked)))(
            self.precomputed, *stacked
        )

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
        speaker, listener = self._one(states, trial.side), self._one(states, 1 - trial.side)
        uniforms = (None, None) if trial.uniforms is None else trial.uniforms
        lapses = [self.agent.number(*each, "lapse") if self.lapses else None for each in (speaker, listener)]
        object_prior = context_prior(self.world, trial.context)

        utilities = self.agent.speak(*speaker, trial.target, trial.context)
        speaking = jax.nn.softmax(utilities)
        if known is not None:
            speaking = jnp.where(known.apply, known.speaking, speaking)
        speaking = with_lapse(speaking, lapses[0], True)
        utterance = choose(speaking, uniforms[0], trial.utterance)

        def listen(utterance: Array) -> Float[Array, " object"]:
            return self.agent.listen(*listener, utterance, trial.context)

        scores, repairs = listen(utterance), None
        if trial.repair_uniforms is not None or trial.repairs is not None:
            threshold = self.agent.number(*listener, "repair_above")
            scores, repairs = repair(
                trial,
                utterance,
                utilities,
                jax.nn.log_softmax(scores),
                listen,
                object_prior,
                self.world.lengths,
                threshold,
                lapses[0],
            )
        listening = jax.nn.softmax(scores)
        if known is not None:
            listening = jnp.where(known.apply, known.listening[utterance], listening)
        listening = with_lapse(listening, lapses[1], object_prior > 0)
        response = choose(listening, uniforms[1], trial.response)

        if repairs is None:
            states = self.learn(states, trial.side, trial.context, trial.target, utterance, response)
        else:
            states = self._learn_from_each(states, trial, jnp.append(utterance, repairs.utterances), response)
        return states, Outcome(utterance, response, speaking, listening, repairs)

    def _learn_from_each(
        self, states: AgentState, trial: Trial, utterances: Array, response: Array
    ) -> AgentState:
        """The listener learns from every utterance, and the speaker from the last. Evidence fades once."""
        last = jnp.sum(utterances[1:] >= 0)

        def observe(turn: Array, precomputed: Precomputed, state: AgentState, spoke: Array) -> AgentState:
            is_learned = (turn == last) | ((turn < last) & ~spoke)
            seen = self._seen(spoke, trial.context, trial.target, utterances[turn].clip(0), response)
            own = with_params(
                precomputed,
                lambda params: {**params, "discount": jnp.where(turn == last, params["discount"], 1)},
            )
            learned = self.agent.observe(own, state, seen._replace(weight=is_learned * seen.weight))
            return keep_if(is_learned, learned, state)

        def learn(turn: Array, states: AgentState) -> AgentState:
            return self.both(partial(observe, turn), states, jnp.arange(2) == trial.side)

        return self.both(self.agent.infer, jax.lax.fori_loop(0, len(utterances), learn, states))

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
        def own[Tree](stacked: Tree) -> Tree:
            return jax.tree.map(lambda both: both[side], stacked)

        return own(self.precomputed) if self.apart else self.precomputed, own(states)


def keep_if[Tree](condition: Array, new: Tree, old: Tree) -> Tree:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), new, old)
