"""Known games replayed through the simulator's agents, as pure functions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.game.dice import Dice, Use
from rsa_jax.game.loop import Game, Loop
from rsa_jax.game.script import NO_RESPONSE, Script
from rsa_jax.model.logspace import safe_log
from rsa_jax.model.meanings import Params


class Played(NamedTuple):
    """One game."""

    #: With the seed, this fixes the game's random numbers.
    number: Any
    script: Script
    #: By episode, pair and trial: the pair's last utterance for this target, or −1.
    previous: Any


class Forecast(NamedTuple):
    """What the model said of each trial, given all that its players had seen before."""

    #: Of the utterance, then of the response; 0 for one that did not happen.
    log_chances: Float[Array, "*trial 2"]
    length: Array
    #: The chance that the listener picks the target, given the utterance that was made.
    accuracy: Array
    #: The chance that the speaker repeats the pair's last utterance for this target.
    repetition: Array


@dataclass(frozen=True)
class Replayer:
    """All that is static about a replay."""

    game: Game

    def games(self, params: Params, lapse: ArrayLike, played: Played, seed: Array) -> Forecast:
        """Replay a batch of games, which share one kit. `lapse` is the chance of a uniform choice."""
        kit = self.game.agent.prepare(params, Dice(seed, played.number[0]).key(Use.KIT))
        return jax.vmap(lambda one: self._forecast(kit, params, lapse, one, seed))(played)

    def _forecast(self, kit: Any, params: Params, lapse: ArrayLike, played: Played, seed: Array) -> Forecast:
        world, scripted = self.game.schedule.world, played.script.trials
        loop = Loop(self.game, params, played.script, Dice(seed, played.number), kit)
        minds, trials = loop.play(loop.start())
        shown = jnp.asarray(world.in_context)[trials.context]
        speaking = (1 - lapse) * trials.speaking + lapse / len(world.utterances)
        listening = (1 - lapse) * trials.listening + lapse * shown / shown.sum(axis=-1, keepdims=True)
        chances = jnp.stack([_of(speaking, trials.utterance), _of(listening, trials.response)], axis=-1)
        # A sampler that failed to move reports an effective size of 0, and its chances mean nothing.
        chances = jnp.where((jax.vmap(self.game.agent.ess)(minds) == 0).any(), jnp.nan, chances)
        happened = jnp.stack([scripted.played, scripted.played & (trials.response != NO_RESPONSE)], axis=-1)
        return Forecast(
            log_chances=safe_log(jnp.where(happened, chances, 1.0)),
            length=jnp.sum(speaking * world.lengths, axis=-1),
            accuracy=_of(listening, trials.target),
            repetition=_of(speaking, played.previous),
        )


def _of(chances: Float[Array, "*trial option"], chosen: Array) -> Float[Array, "*trial"]:
    return jnp.take_along_axis(chances, chosen[..., None], axis=-1, mode="clip")[..., 0]
