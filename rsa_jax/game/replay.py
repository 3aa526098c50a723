"""One agent living through a history that is already known."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from rsa_jax.game.agents import Agent
from rsa_jax.game.trial import keep_if
from rsa_jax.inference.belief import Meeting
from rsa_jax.model.rules import Observation


class History(NamedTuple):
    """Meetings by episode, and observations by episode and trial, padded where `happened` is false."""

    meetings: Meeting
    observations: Observation
    happened: Bool[Array, "episode trial"]


def relive(agent: Agent, kit: Any, mind: Any, history: History) -> Any:
    """The agent's mind after the history, between partners."""

    def step(mind: Any, inputs: tuple) -> tuple[Any, None]:
        seen, happened = inputs
        return keep_if(happened, agent.observe(kit, mind, seen), mind), None

    def episode(mind: Any, inputs: History) -> tuple[Any, None]:
        mind = jax.lax.scan(step, agent.meet(kit, mind, inputs.meetings), inputs[1:])[0]
        return agent.part(kit, agent.infer(kit, mind)), None

    return jax.lax.scan(episode, mind, history)[0]


def choices(
    agent: Agent, kit: Any, mind: Any, context: Array, objects: int, utterances: int
) -> tuple[Float[Array, "object utterance"], Float[Array, "utterance object"]]:
    """What the agent would say for each target, and choose for each utterance."""
    speaking = jax.vmap(lambda target: agent.speak(kit, mind, target, context))(jnp.arange(objects))
    listening = jax.vmap(lambda utterance: agent.listen(kit, mind, utterance, context))(
        jnp.arange(utterances)
    )
    return jax.nn.softmax(speaking), jax.nn.softmax(listening)
