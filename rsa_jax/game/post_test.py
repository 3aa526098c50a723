"""The post-test, in which agents describe every object to strangers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rsa_jax.game.agents import strangers
from rsa_jax.game.dice import Use
from rsa_jax.game.loop import Loop, rows_of
from rsa_jax.model.rules import cumulative, pick


class PostTest(NamedTuple):
    """Arrays by agent, audience (in-group, out-group) and target. A naive listener responds."""

    context: Any
    utterance: Any
    response: Any
    speaking: Any
    listening: Any
    expected_accuracy: Any


def play_post_test(loop: Loop, minds: Any) -> PostTest:
    """Each agent describes each object to a stranger of its own community, and of the next."""
    game = loop.game
    agent, horizon, world = game.agent, game.horizon, game.schedule.world
    novice = agent.novice

    def describe(kit: Any, seats: Array, extra: None) -> PostTest:
        seat, kit = seats[0], rows_of(kit, 0) if game.sharing == "agent" else kit
        own = rows_of(loop.script.community, seat)
        naive = novice.start(loop.params_of(seat), loop.dice.key(Use.POST_TEST, seat), own)
        naive = novice.meet(kit, naive, strangers(horizon, own))

        def to_audience(audience: Array) -> PostTest:
            community = (own + audience) % horizon.imagined_communities
            mind = agent.meet(kit, rows_of(minds, seat), strangers(horizon, community))

            def of_target(target: Array) -> PostTest:
                scene = loop.dice.uniforms(Use.SCENE, horizon.episodes, seat, target)
                uniforms = loop.dice.uniforms(Use.POST_TEST, seat, audience, target)
                context = game.schedule.context(target, scene[0])
                speaking = jax.nn.softmax(agent.speak(kit, mind, target, context))
                utterances = jnp.arange(len(world.utterances))
                listening = jax.nn.softmax(
                    jax.vmap(lambda u: novice.listen(kit, naive, u, context))(utterances)
                )
                utterance = pick(cumulative(speaking), uniforms[0])
                response = pick(cumulative(listening[utterance]), uniforms[1])
                context, utterance, response = (
                    each.astype(jnp.int16) for each in (context, utterance, response)
                )
                accuracy = jnp.sum(speaking * listening[:, target])
                return PostTest(context, utterance, response, speaking, listening[utterance], accuracy)

            return jax.vmap(of_target)(jnp.arange(len(world.objects), dtype=jnp.int32))

        return jax.vmap(to_audience)(jnp.arange(2, dtype=jnp.int32))

    tile = (4 if game.sharing == "tile" else 1) * game.tile
    seats = jnp.arange(len(jnp.asarray(loop.script.community)))[:, None]
    return loop.in_tiles(describe, horizon.episodes, seats, None, tile)
