"""One trial between two agents, whose minds are stacked on a first axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from rsa_jax.game.agents import Agent
from rsa_jax.game.schedule import OPEN, Trial
from rsa_jax.model.rules import Observation, cumulative, pick


class Outcome(NamedTuple):
    """What was said and chosen; −1 where the probabilities were NaN."""

    utterance: Array
    response: Array
    speaking: Float[Array, " utterance"]
    listening: Float[Array, " object"]


@dataclass(frozen=True)
class Pair:
    agent: Agent
    kits: Any
    #: Whether each of the two has a kit of its own.
    private: bool = False
    feedback: bool = True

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
            seen = as_seen(spoke, context, target, utterance, response, self.feedback)
            return self.agent.infer(kit, self.agent.observe(kit, mind, seen))

        return self.both(observe, minds, jnp.arange(2) == side)

    def play(self, minds: Any, trial: Trial) -> tuple[Any, Outcome]:
        speaking = self.speaking(minds, trial.side, trial.target, trial.context)
        utterance = _choose(speaking, trial, 0)
        listening = self.listening(minds, trial.side, utterance, trial.context)
        response = _choose(listening, trial, 1)
        minds = self.learn(minds, trial.side, trial.context, trial.target, utterance, response)
        return minds, Outcome(utterance, response, speaking, listening)

    def _one(self, minds: Any, side: Array) -> tuple[Any, Any]:
        def own(stacked: Any) -> Any:
            return jax.tree.map(lambda both: both[side], stacked)

        return own(self.kits) if self.private else self.kits, own(minds)


def _choose(probabilities: Array, trial: Trial, player: int) -> Array:
    drawn = pick(cumulative(probabilities), trial.uniforms[player]).astype(jnp.int32)
    return (
        drawn if trial.known is None else jnp.where(trial.known[player] == OPEN, drawn, trial.known[player])
    )


def as_seen(
    spoke: Array, context: Array, target: Array, utterance: Array, response: Array, feedback: bool
) -> Observation:
    """Without feedback, a speaker learns nothing, and a listener knows only its own guess."""
    if feedback:
        return Observation(spoke, context, target, utterance, response, jnp.array(1.0))
    known = jnp.where(spoke, target, response)
    return Observation(spoke, context, known, utterance, known, jnp.where(spoke, 0.0, 1.0))


def keep_if(condition: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), new, old)
