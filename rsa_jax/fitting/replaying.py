"""Known games replayed through the simulator's agents, as pure functions."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.experiment.world import World
from rsa_jax.game.agents import Agent
from rsa_jax.game.dice import Dice, Use
from rsa_jax.game.trial import Pair, as_seen, keep_if
from rsa_jax.inference.belief import Meeting
from rsa_jax.model.logspace import safe_log
from rsa_jax.model.meanings import Params

#: A time-out.
NO_RESPONSE = -1


class Moves(NamedTuple):
    """Arrays by episode, pair and trial, padded where `happened` is false."""

    happened: Any
    #: Which of the pair spoke.
    side: Any
    context: Any
    target: Any
    utterance: Any
    response: Any
    #: The pair's last utterance for this target, or −1.
    previous: Any


class Played(NamedTuple):
    """One game. An empty seat holds the number of agents."""

    #: With the seed, this fixes the game's random numbers.
    number: Any
    #: By agent.
    community: Any
    #: By episode and pair: its two seats, the episode in which they first met, and the community that
    #: each sees in the other.
    pairs: Any
    slots: Any
    shown: Any
    moves: Moves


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

    agent: Agent
    world: World
    feedback: bool
    #: Whether a listener that gave no response still has something to learn from. Its speaker has not.
    learns_unanswered: bool

    def games(self, params: Params, lapse: ArrayLike, played: Played, seed: Array) -> Forecast:
        """Replay a batch of games, which share one kit. `lapse` is the chance of a uniform choice."""
        kit = self.agent.prepare(params, Dice(seed, played.number[0]).key(Use.KIT))
        return jax.vmap(lambda game: self._game(kit, params, lapse, game, seed))(played)

    def _game(self, kit: Any, params: Params, lapse: ArrayLike, game: Played, seed: Array) -> Forecast:
        agent, dice = self.agent, Dice(seed, game.number)
        pair = Pair(agent, kit)

        def start(seat: Array, community: Array) -> Any:
            return agent.start(params, dice.key(Use.AGENT, seat), community)

        def episode(minds: Any, inputs: tuple) -> tuple[Any, Forecast]:
            number, pairs, *rest = inputs

            def meeting(seats: Array, slot: Array, shown: Array, moves: Moves) -> tuple[Any, Forecast]:
                own = jax.tree.map(lambda each: each[seats], minds)
                own = pair.both(agent.meet, own, Meeting(jnp.full(2, number), jnp.full(2, slot), shown))
                own, forecast = jax.lax.scan(
                    lambda now, move: self._trial(pair, lapse, now, move), pair.both(agent.infer, own), moves
                )
                return pair.both(agent.part, own), forecast

            parted, forecast = jax.vmap(meeting)(pairs, *rest)
            minds = jax.tree.map(lambda old, new: old.at[pairs].set(new, mode="drop"), minds, parted)
            return minds, forecast

        minds = jax.vmap(start)(jnp.arange(len(game.community), dtype=jnp.int32), game.community)
        episodes = jnp.arange(len(game.pairs), dtype=jnp.int32)
        return jax.lax.scan(episode, minds, (episodes, game.pairs, game.slots, game.shown, game.moves))[1]

    def _trial(self, pair: Pair, lapse: ArrayLike, minds: Any, move: Moves) -> tuple[Any, Forecast]:
        answered = move.response != NO_RESPONSE

        def learn(kit: Any, mind: Any, spoke: Array) -> Any:
            chosen = jnp.where(answered, move.response, move.target)
            seen = as_seen(spoke, move.context, move.target, move.utterance, chosen, self.feedback)
            seen = seen._replace(weight=seen.weight * (answered | (~spoke & self.learns_unanswered)))
            return self.agent.infer(kit, self.agent.observe(kit, mind, seen))

        speaking = pair.speaking(minds, move.side, move.target, move.context)
        listening = pair.listening(minds, move.side, move.utterance, move.context)
        learned = pair.both(learn, minds, jnp.arange(2) == move.side)
        shown = jnp.asarray(self.world.in_context)[move.context]
        speaking = (1 - lapse) * speaking + lapse / len(speaking)
        listening = (1 - lapse) * listening + lapse * shown / shown.sum()
        chances = jnp.stack([speaking[move.utterance], listening[move.response]])
        happened = move.happened & jnp.array([True, answered])
        return keep_if(move.happened, learned, minds), Forecast(
            safe_log(jnp.where(happened, chances, 1.0)),
            jnp.sum(speaking * self.world.lengths),
            listening[move.target],
            speaking[move.previous],
        )
