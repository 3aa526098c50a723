"""One trial between two agents, whose minds are stacked on a first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.game.agents import Agent
from rsa_jax.game.schedule import Trial, unless_fixed
from rsa_jax.game.script import NO_RESPONSE
from rsa_jax.model.rules import Observation, cumulative, pick


class Outcome(NamedTuple):
    """What was said and chosen; −1 where the probabilities were NaN."""

    utterance: Array
    response: Array
    speaking: Float[Array, " utterance"] | None = None
    listening: Float[Array, " object"] | None = None


@dataclass(frozen=True)
class Pair:
    agent: Agent
    kits: Any
    #: Whether each of the two has a kit of its own.
    private: bool = False
    feedback: bool = True
    #: Whether a listener who timed out still has something to learn from; None where no one times out.
    learns_unanswered: bool | None = None

    def both(self, method: Callable[..., Any], *stacked: Any) -> Any:
        """Call an agent's method for each of the two."""
        return jax.vmap(method, (0 if self.private else None, *(0 for _ in stacked)))(self.kits, *stacked)

    def speaking(self, minds: Any, side: Array, target: Array, context: Array) -> Float[Array, " utterance"]:
        return jax.nn.softmax(self.agent.speak(*self._one(minds, side), target, context))

    def listening(self, minds: Any, side: Array, utterance: Array, context: Array) -> Float[Array, " object"]:
        return jax.nn.softmax(self.agent.listen(*self._one(minds, 1 - side), utterance, context))

    def learn(
        self, minds: Any, side: Array, context: Array, target: Array, utterance: Array, response: Array
    ) -> Any:
        def observe(kit: Any, mind: Any, spoke: Array) -> Any:
            seen = self._seen(spoke, context, target, utterance, response)
            return self.agent.infer(kit, self.agent.observe(kit, mind, seen))

        return self.both(observe, minds, jnp.arange(2) == side)

    def play(self, minds: Any, trial: Trial) -> tuple[Any, Outcome]:
        speaking = self.speaking(minds, trial.side, trial.target, trial.context)
        utterance = _choose(speaking, trial.uniforms, 0, trial.utterance)
        listening = self.listening(minds, trial.side, utterance, trial.context)
        response = _choose(listening, trial.uniforms, 1, trial.response)
        minds = self.learn(minds, trial.side, trial.context, trial.target, utterance, response)
        return minds, Outcome(utterance, response, speaking, listening)

    def watch(self, minds: Any, trial: Trial) -> tuple[Any, Outcome]:
        """The first agent, whose mind is alone in `minds`, observes a trial whose choices are fixed."""
        assert trial.utterance is not None and trial.response is not None
        seen = self._seen(trial.side == 0, trial.context, trial.target, trial.utterance, trial.response)
        minds = self.both(lambda kit, mind: self.agent.observe(kit, mind, seen), minds)
        return minds, Outcome(trial.utterance, trial.response)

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

    def _one(self, minds: Any, side: Array) -> tuple[Any, Any]:
        def own(stacked: Any) -> Any:
            return jax.tree.map(lambda both: both[side], stacked)

        return own(self.kits) if self.private else self.kits, own(minds)


def _choose(probabilities: Array, uniforms: Array | None, player: int, scripted: Array | None) -> Array:
    if uniforms is None:
        return jnp.asarray(scripted)
    return unless_fixed(pick(cumulative(probabilities), uniforms[player]).astype(jnp.int32), scripted)


def keep_if(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), new, old)
