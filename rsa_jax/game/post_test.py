"""The post-test, in which agents describe every object to strangers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.game.agents import AgentState, strangers
from rsa_jax.game.keys import Use
from rsa_jax.game.kinds import Agent
from rsa_jax.game.loop import Loop, rows_of
from rsa_jax.inference.engine import Precomputed, Sharing
from rsa_jax.model.rules import context_prior, cumulative, pick, with_lapse


class PostTest(NamedTuple):
    """Arrays by agent, audience (in-group, out-group) and target. A naive listener responds."""

    context: Int[Array, "*description"]
    utterance: Int[Array, "*description"]
    response: Int[Array, "*description"]
    speaking: Float[Array, "*description utterance"]
    listening: Float[Array, "*description object"]
    expected_accuracy: Float[Array, "*description"]


def play_post_test(loop: Loop, states: AgentState) -> PostTest:
    """Each agent describes each object to a stranger of its own community, and of the next."""
    game = loop.game
    agent, memory_shape, world = game.agent, game.memory_shape, game.schedule.world
    novice = agent.novice

    def describe(precomputed: Precomputed, seat: Array) -> PostTest:
        if game.sharing is Sharing.NO_ONE:
            precomputed = rows_of(precomputed, 0)
        own = rows_of(loop.script.community, seat)
        naive = novice.start(loop.params_of(seat), loop.keys.key(Use.POST_TEST, seat), own)
        naive = novice.meet(precomputed, naive, strangers(memory_shape, own))

        def lapse_of(player: Agent, state: AgentState) -> Array | None:
            return player.number(precomputed, state, "lapse") if game.lapses else None

        def to_audience(audience: Array) -> PostTest:
            community = jnp.where(audience == 0, own, memory_shape.out_group(own))
            state = agent.meet(precomputed, rows_of(states, seat), strangers(memory_shape, community))

            def of_target(target: Array) -> PostTest:
                scene = loop.keys.uniforms(Use.SCENE, memory_shape.episodes, seat, target)
                uniforms = loop.keys.uniforms(Use.POST_TEST, seat, audience, target)
                context = game.schedule.context(target, scene[0])
                speaking = jax.nn.softmax(agent.speak(precomputed, state, target, context))
                speaking = with_lapse(speaking, lapse_of(agent, state), True)
                utterances = jnp.arange(len(world.utterances))
                listening = jax.nn.softmax(
                    jax.vmap(lambda u: novice.listen(precomputed, naive, u, context))(utterances)
                )
                listening = with_lapse(listening, lapse_of(novice, naive), context_prior(world, context) > 0)
                utterance = pick(cumulative(speaking), uniforms[0])
                response = pick(cumulative(listening[utterance]), uniforms[1])
                context, utterance, response = (
                    each.astype(jnp.int16) for each in (context, utterance, response)
                )
                accuracy = jnp.sum(speaking * listening[:, target])
                return PostTest(context, utterance, response, speaking, listening[utterance], accuracy)

            return jax.vmap(of_target)(jnp.arange(len(world.objects), dtype=jnp.int32))

        return jax.vmap(to_audience)(jnp.arange(2, dtype=jnp.int32))

    # A description takes far less work than a game, so more agents share the making of one bank.
    at_once = (4 if game.sharing is Sharing.RELABELLED else 1) * game.pairs_at_once
    agents = jnp.arange(len(jnp.asarray(loop.script.community)))
    return loop.in_batches(describe, memory_shape.episodes, agents[:, None], agents, at_once)
