"""Known games replayed through the simulator's agents, as pure functions."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.game.keys import RandomKeys, Use
from rsa_jax.game.kinds import reasoners_of
from rsa_jax.game.loop import Game, Loop
from rsa_jax.game.script import NO_RESPONSE, Script
from rsa_jax.inference.engine import Precomputed
from rsa_jax.model.logspace import safe_log
from rsa_jax.model.meanings import Params

#: A float32 rounds a much smaller chance to none.
LEAST_CHANCE = 1e-35


class Played(NamedTuple):
    """One game."""

    #: With the seed, this fixes the game's random numbers.
    number: Int[np.ndarray, "*game"]
    script: Script
    #: By episode, pair and trial: the pair's last utterance for this target, or −1.
    previous: Int[np.ndarray, "*game episode pair trial"]


class Forecast(NamedTuple):
    """What the model said of each trial, given all that its players had seen before."""

    #: Of the utterance, then of the response; 0 for one that did not happen.
    log_chances: Float[Array, "*trial 2"]
    length: Array
    #: The chance that the listener picks the target, given the utterance that was made.
    accuracy: Array
    #: The chance that the speaker repeats the pair's last utterance for this target.
    repetition: Array
    #: The chance of every utterance and of every response, if they were asked for.
    options: tuple[Array, Array] | None = None

    def taken_where(self, choices: np.ndarray, other: Forecast) -> Forecast:
        """By record: this one's forecasts of the marked utterances and responses, and else the other's."""
        marks = Forecast(choices, choices[:, 0], choices[:, 1], choices[:, 0])  # type: ignore[arg-type]
        return jax.tree.map(np.where, marks, self, other)


@dataclass(frozen=True)
class Replayer:
    """All that is static about a replay."""

    game: Game
    with_options: bool = False

    def games(self, params: Params, played: Played, seed: Array) -> Forecast:
        """Replay a batch of games, which share their tables."""
        precomputed = self.game.agent.precompute(
            params, RandomKeys(seed, played.number[0]).key(Use.PRECOMPUTE)
        )
        return jax.vmap(lambda one: self._forecast(precomputed, params, one, seed))(played)

    def _forecast(self, precomputed: Precomputed, params: Params, played: Played, seed: Array) -> Forecast:
        world, scripted = self.game.schedule.world, played.script.trials
        loop = Loop(self.game, params, played.script, RandomKeys(seed, played.number), precomputed)
        states, trials = loop.play(loop.start())
        assert trials.speaking is not None and trials.listening is not None
        speaking, listening = trials.speaking, trials.listening
        said, length = _of(speaking, trials.utterance), jnp.sum(speaking * world.lengths, axis=-1)
        if trials.repairs is not None:
            said, length = (
                said * jnp.asarray(trials.repairs.chance),
                length + jnp.asarray(trials.repairs.expected_length),
            )
        chances = jnp.stack([said, _of(listening, trials.response)], axis=-1)
        if (
            not any(each.theory.can_rule_out for each in reasoners_of(self.game.agent))
            and chances.dtype == jnp.float32
        ):
            chances = jnp.maximum(chances, LEAST_CHANCE)
        # A sampler that failed to move reports an effective size of 0, and its chances mean nothing.
        failure = jnp.where((jax.vmap(self.game.agent.ess)(states) == 0).any(), jnp.nan, 0.0)
        chances += failure
        happened = jnp.stack([scripted.played, scripted.played & (trials.response != NO_RESPONSE)], axis=-1)
        return Forecast(
            log_chances=safe_log(jnp.where(happened, chances, 1.0)),
            length=length,
            accuracy=_of(listening, trials.target),
            repetition=_of(speaking, played.previous),
            options=(speaking + failure, listening) if self.with_options else None,
        )


def _of(chances: Float[Array, "*trial option"], chosen: Array | np.ndarray) -> Float[Array, "*trial"]:
    return jnp.take_along_axis(chances, chosen[..., None], axis=-1, mode="clip")[..., 0]
