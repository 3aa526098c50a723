"""Repair: a listener who is too unsure asks for more, and the speaker adds an utterance not yet tried."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.experiment.world import World
from rsa_jax.game.schedule import Trial, choose
from rsa_jax.game.script import NO_REPAIR, OPEN
from rsa_jax.model.logspace import LOG_ZERO, floored, safe_log
from rsa_jax.model.rules import with_lapse

#: In bits. Rounding must not make an even choice between two objects exceed one bit.
SLACK = 1e-5


class Repairs(NamedTuple):
    #: The utterances that were added, and then `NO_REPAIR`.
    utterances: Int[Array, "*trial repair"]
    #: The chance that the speaker adds just those, given the requests.
    chance: Float[Array, "*trial"] | None
    #: The words that the speaker is expected to add, given the utterances before each request.
    expected_length: Float[Array, "*trial"] | None


class _Exchange(NamedTuple):
    log_listening: Float[Array, " object"]
    tried: Array
    #: Whether the listener has asked at every turn so far.
    is_open: Array


def added_words(world: World, repairs: Int[np.ndarray, "*trial repair"] | None) -> np.ndarray | int:
    return (
        0
        if repairs is None
        else (world.lengths[repairs.clip(0)] * (repairs >= 0)).sum(axis=-1, dtype=np.int16)
    )


def repair(
    trial: Trial,
    first: Array,
    utilities: Float[Array, " utterance"],
    log_listening: Float[Array, " object"],
    listen: Callable[[Array], Float[Array, " object"]],
    object_prior: Float[Array, " object"],
    lengths: np.ndarray,
    threshold: Array,
    lapse: Array | None,
) -> tuple[Float[Array, " object"], Repairs]:
    """The listener's log chances once it has stopped asking, given those after the `first` utterance."""
    options = jnp.arange(len(utilities))

    def request(before: _Exchange, turn: tuple[Array | None, Array | None]) -> tuple[_Exchange, Repairs]:
        uniform, scripted = turn
        chances = jnp.exp(before.log_listening)
        entropy = -jnp.sum(chances * safe_log(chances)) / np.log(2)
        wants = before.is_open & (entropy > threshold + SLACK)
        asks = wants if scripted is None else jnp.where(scripted == OPEN, wants, scripted != NO_REPAIR)

        speaking = jax.nn.softmax(jnp.where(before.tried, 2 * LOG_ZERO, utilities))
        speaking = with_lapse(speaking, lapse, ~before.tried)
        added = choose(speaking, uniform, scripted)
        both = floored(
            before.log_listening + jax.nn.log_softmax(listen(added.clip(0))) - safe_log(object_prior)
        )
        both = jax.nn.log_softmax(jnp.where(object_prior > 0, both, 2 * LOG_ZERO))
        after = _Exchange(
            jnp.where(asks, both, before.log_listening), before.tried | (options == added), asks
        )
        return after, Repairs(
            jnp.where(asks, added, NO_REPAIR),
            jnp.where(asks, speaking[added.clip(0)], 1.0),
            wants * jnp.sum(speaking * lengths),
        )

    start = _Exchange(log_listening, options == first, jnp.array(True))
    end, turns = jax.lax.scan(request, start, (trial.repair_uniforms, trial.repairs))
    assert turns.chance is not None and turns.expected_length is not None
    return end.log_listening, Repairs(turns.utterances, turns.chance.prod(), turns.expected_length.sum())
