"""The one loop that plays a script: a scan over episodes, whose pairs play their trials side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int

from rsa_jax.game.agents import Agent, Reasoner
from rsa_jax.game.dice import Dice, Use
from rsa_jax.game.schedule import Schedule
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.game.trial import Pair, keep_if
from rsa_jax.inference.batching import over_rows
from rsa_jax.inference.belief import HIDDEN, Horizon, Meeting
from rsa_jax.model.meanings import Params


@dataclass(frozen=True)
class Game:
    """All that is static about a run."""

    agent: Agent
    schedule: Schedule
    horizon: Horizon
    #: Who shares an engine's kit: a whole "setting", a "tile" of pairs, or no one but the "agent".
    sharing: str = "setting"
    #: How many pairs of an episode play at once.
    tile: int = 1
    feedback: bool = True
    post_test: bool = False
    #: The first episode, from 0, in which a stranger's community is hidden; None leaves that to the script.
    hidden_from: int | None = None
    record: tuple[str, ...] = ()
    #: If above 0, the game keeps this many partners' records for each agent, and hands it one at a time.
    archived_partners: int = 0
    #: Whether a listener who timed out still has something to learn from; None where no one times out.
    learns_unanswered: bool | None = None
    #: Whether agent 0 alone has a mind, and only watches the choices that the script fixes.
    one_observer: bool = False


class Trials(NamedTuple):
    """Arrays by episode, pair and trial. Those that were not asked for are None."""

    target: Any
    context: Any
    utterance: Any
    response: Any
    speaking: Any = None
    listening: Any = None
    #: After the trial, for each side of the pair.
    lexicons: Any = None
    membership: Any = None


@dataclass(frozen=True)
class Loop:
    """One run of a script."""

    game: Game
    params: Params
    script: Script
    dice: Dice
    #: Under `sharing = "setting"`, everyone's kit. Under "tile", the dice that each tile's kit is made with.
    kit: Any = None
    shared_dice: Dice | None = None

    def start(self) -> Any:
        """Every agent's mind before the first episode."""

        def start_one(agent: Array) -> Any:
            key = self.dice.key(Use.AGENT, agent)
            return self.game.agent.start(self.params_of(agent), key, rows_of(self.script.community, agent))

        return jax.vmap(start_one)(jnp.arange(self._count_agents()))

    def play(self, minds: Any) -> tuple[Any, Trials]:
        """The agents' minds after the whole script, and its trials."""
        game, pairs, archive = self.game, jnp.asarray(self.script.pairs), None
        if game.archived_partners:
            blank = jax.vmap(self._reasoner.record)(minds)
            archive = jax.tree.map(lambda each: jnp.repeat(each[:, None], game.archived_partners, 1), blank)
        slots, first_met = _acquaintance(game.horizon, pairs, self._count_agents())
        episodes = _Episode(jnp.arange(len(pairs)), pairs, slots, first_met, self.script.trials)
        (minds, _), trials = _scan(self._play_episode, (minds, archive), episodes)
        return minds, trials

    def params_of(self, agent: Array) -> Params:
        return {**self.params, **rows_of(self.script.agent_params, agent)}

    def in_tiles(self, play: Callable, episode: ArrayLike, seats: Array, extras: Any, tile: int) -> Any:
        """`play(kits, seats, extra)` for each row of seats, a tile of rows at a time."""
        agent, count = self.game.agent, len(seats)
        tile = min(tile, count)
        rows = np.minimum(np.arange(-(-count // tile) * tile), count - 1).reshape(-1, tile)

        def private(seat: Array) -> Any:
            return agent.prepare(self.params_of(seat), self.dice.key(Use.KIT, episode, seat))

        def play_tile(inputs: tuple) -> Any:
            number, seats, extras = inputs
            if self.game.sharing == "agent":
                return over_rows(play)(jax.vmap(jax.vmap(private))(seats), seats, extras)
            kit = self.kit
            if self.game.sharing == "tile":
                assert self.shared_dice is not None
                kit = agent.prepare(self.params, self.shared_dice.key(Use.KIT, episode, number))
            return over_rows(partial(play, kit))(seats, extras)

        # A whole batch is in order already, and so needs no gathering.
        tiles = jax.tree.map(
            lambda each: each[rows] if count % tile else each.reshape(*rows.shape, *each.shape[1:]),
            (seats, extras),
        )
        played = _scan(lambda _, inputs: (None, play_tile(inputs)), None, (jnp.arange(len(rows)), *tiles))[1]
        return jax.tree.map(lambda tiles: tiles.reshape(rows.size, *tiles.shape[2:])[:count], played)

    @property
    def _reasoner(self) -> Reasoner:
        assert isinstance(self.game.agent, Reasoner)
        return self.game.agent

    def _count_agents(self) -> int:
        """Of those that have a mind."""
        return 1 if self.game.one_observer else len(jnp.asarray(self.script.community))

    def _play_episode(self, state: tuple[Any, Any], episode: "_Episode") -> tuple[tuple[Any, Any], Trials]:
        game, (minds, archive) = self.game, state
        players = 1 if game.one_observer else 2
        seats, partners = episode.pairs[:, :players], episode.pairs[:, ::-1][:, :players]
        seated, slots = rows_of(minds, seats), episode.slots[seats]
        community = rows_of(self.script.community, partners)
        if game.hidden_from is not None:
            community = jnp.where(episode.first_met[seats] >= game.hidden_from, HIDDEN, community)
        if game.archived_partners:
            places = seats, jnp.minimum(slots, game.archived_partners - 1)
            seated = jax.vmap(jax.vmap(self._recall))(seats, seated, rows_of(archive, places))
            slots = jnp.zeros_like(slots)
        meetings = Meeting(jnp.full_like(slots, episode.number), slots, community)

        def play(kits: Any, seats: Array, extra: tuple) -> tuple[Any, Trials]:
            return self._play_meeting(kits, episode.number, *extra)

        extras = jnp.arange(len(seats)), seated, meetings, episode.trials
        parted, trials = self.in_tiles(play, episode.number, seats, extras, game.tile)
        if game.archived_partners and game.horizon.revisits:
            archive = _with_rows(archive, places, jax.vmap(jax.vmap(self._reasoner.record))(parted))
        return (_with_rows(minds, seats, parted), archive), trials

    def _recall(self, agent: Array, mind: Any, record: Any) -> Any:
        return self._reasoner.recall(self.params_of(agent), mind, record)

    def _play_meeting(
        self,
        kits: Any,
        episode: Array,
        number: Array,
        minds: Any,
        meetings: Meeting,
        scripted: ScriptedTrials,
    ) -> tuple[Any, Trials]:
        """All the trials of pair `number` in one episode."""
        game, agent = self.game, self.game.agent
        pair = Pair(agent, kits, game.sharing == "agent", game.feedback, game.learns_unanswered)

        def step(minds: Any, inputs: tuple) -> tuple[Any, Trials]:
            trial, played = inputs
            learned, outcome = (pair.watch if game.one_observer else pair.play)(minds, trial)
            minds = learned if played is None else keep_if(played, learned, minds)
            numbers = trial.target, trial.context, outcome.utterance, outcome.response
            trials = Trials(*(each.astype(jnp.int16) for each in numbers))
            if "probabilities" in game.record:
                trials = trials._replace(speaking=outcome.speaking, listening=outcome.listening)
            if isinstance(agent, Reasoner) and "beliefs" in game.record:
                trials = trials._replace(lexicons=pair.both(agent.mean_lexicon, minds))
            if isinstance(agent, Reasoner) and game.hidden_from is not None:
                trials = trials._replace(membership=pair.both(agent.membership, minds))
            return minds, trials

        draw = jax.vmap(partial(game.schedule.draw, self.dice, episode, number))
        inputs = draw(jnp.arange(game.schedule.trials), scripted), scripted.played
        minds = pair.both(agent.meet, minds, meetings)
        # Players must be ready for each choice. An observer can put that work off until it parts.
        if game.one_observer:
            minds, trials = jax.lax.scan(step, minds, inputs)
            minds = pair.both(agent.infer, minds)
        else:
            minds, trials = jax.lax.scan(step, pair.both(agent.infer, minds), inputs)
        return pair.both(agent.part, minds), trials


class _Episode(NamedTuple):
    number: Array
    pairs: Int[Array, "pair 2"]
    slots: Int[Array, " agent"]
    first_met: Int[Array, " agent"]
    trials: ScriptedTrials


def _acquaintance(horizon: Horizon, pairs: Array, agents: int) -> tuple[Array, Array]:
    """By episode and agent: the partner's place in memory, and the episode when the two first met."""
    episodes = jnp.broadcast_to(jnp.arange(len(pairs), dtype=jnp.int32)[:, None], (len(pairs), agents))
    if not horizon.revisits or len(pairs) == 1:
        return episodes, episodes
    nobody = jnp.full_like(episodes, -1)
    partners = nobody.at[episodes[:, :1, None], pairs].set(pairs[..., ::-1], mode="drop")
    # Sorted by partner, each agent's meetings with one partner lie together, the earliest first.
    in_order, when = jax.lax.sort_key_val(partners, episodes, dimension=0)
    starts = jax.lax.cummax(jnp.where(in_order != jnp.roll(in_order, 1, axis=0), episodes, 0))
    everyone = jnp.arange(agents)
    first_met = jnp.zeros_like(episodes).at[when, everyone].set(when[starts, everyone])
    known = jnp.cumsum((first_met == episodes) & (partners >= 0), axis=0, dtype=jnp.int32)
    return known[first_met, everyone] - 1, first_met


def _scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any) -> tuple[Any, Any]:
    """`lax.scan`, but a single step is taken directly, which compiles sooner."""
    if len(jax.tree.leaves(inputs)[0]) > 1:
        return jax.lax.scan(step, state, inputs)
    state, outputs = step(state, rows_of(inputs, 0))
    return state, jax.tree.map(lambda each: each[None], outputs)


def rows_of(arrays: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[rows], arrays)


def _with_rows(arrays: Any, rows: Any, new: Any) -> Any:
    """An empty seat's rows are dropped."""
    return jax.tree.map(lambda array, own: array.at[rows].set(own, mode="drop"), arrays, new)
