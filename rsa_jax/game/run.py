"""One whole run, as a pure function: a scan over episodes, whose pairs play side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rsa_jax.game.agents import Agent, Reasoner, strangers
from rsa_jax.game.dice import Dice, Use, seed_key
from rsa_jax.game.schedule import Schedule, Script
from rsa_jax.game.trial import Pair, keep_if
from rsa_jax.inference.batching import over_rows
from rsa_jax.inference.belief import HIDDEN, Horizon, Meeting
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import cumulative, pick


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
    #: The first episode, from 0, in which a stranger's community is hidden.
    hidden_from: int = 0
    record: tuple[str, ...] = ()
    #: If above 0, the game keeps this many partners' records for each agent, and hands it one at a time.
    archived_partners: int = 0


class Cast(NamedTuple):
    """The agents of a run and their meetings. An empty seat holds the number of agents."""

    pairs: Int[ArrayLike, "episode pair 2"]
    community: Int[ArrayLike, " agent"]
    #: The parameters that differ between agents.
    own: Mapping[str, Float[ArrayLike, " agent"]]
    script: Script | None = None
    #: Utterances and responses to replay in place of drawing them.
    known: Int[ArrayLike, "episode pair trial 2"] | None = None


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


class PostTest(NamedTuple):
    """Arrays by agent, audience (in-group, out-group) and target. A naive listener responds."""

    context: Any
    utterance: Any
    response: Any
    speaking: Any
    listening: Any
    expected_accuracy: Any


class Run(NamedTuple):
    trials: Trials
    post_test: PostTest | None
    #: The harmonic mean of the agents' effective sample sizes.
    ess: Any


def play_run(
    game: Game, params: Params, cast: Cast, seed: Array, run: ArrayLike = 0, group: ArrayLike = 0
) -> Run:
    """Play run number `run` of a seed. Runs of one `group` use the same banks, and can share their tables."""
    cast = jax.tree.map(jnp.asarray, cast)
    stage = _Stage(game, params, cast, Dice(seed, run), group)
    agents, episodes = jnp.arange(stage.agents), jnp.arange(game.horizon.episodes)
    slots, first_met = _acquaintance(game.horizon, cast.pairs, stage.agents)

    def episode(state: tuple[Any, Any], inputs: tuple) -> tuple[tuple[Any, Any], Trials]:
        (minds, archive), (number, pairs, slots, first_met, *fixed) = state, inputs
        own, slots, community = _rows(minds, pairs), slots[pairs], cast.community[pairs[:, ::-1]]
        if game.horizon.hidden:
            community = jnp.where(first_met[pairs] >= game.hidden_from, HIDDEN, community)
        if game.archived_partners:
            places = pairs, jnp.minimum(slots, game.archived_partners - 1)
            own = jax.vmap(jax.vmap(stage.recall))(pairs, own, _rows(archive, places))
            slots = jnp.zeros_like(slots)
        meetings = Meeting(jnp.full_like(slots, number), slots, community)

        def play(kits: Any, seats: Array, extra: tuple) -> tuple[Any, Trials]:
            own, meetings, *rest = extra
            return stage.play_episode(kits, own, meetings, number, *rest)

        extras = own, meetings, jnp.arange(len(pairs)), *fixed
        parted, trials = stage.in_tiles(play, number, pairs, extras, game.tile)
        if game.archived_partners and game.horizon.revisits:
            archive = _with_rows(archive, places, jax.vmap(jax.vmap(stage.record))(parted))
        return (_with_rows(minds, pairs, parted), archive), trials

    minds, archive = jax.vmap(stage.start)(agents), None
    if game.archived_partners:
        blank = jax.vmap(stage.record)(minds)
        archive = jax.tree.map(lambda each: jnp.repeat(each[:, None], game.archived_partners, axis=1), blank)
    inputs = episodes, cast.pairs, slots, first_met, cast.script, cast.known
    (minds, _), trials = jax.lax.scan(episode, (minds, archive), inputs)
    post_test = stage.post_test(minds) if game.post_test else None
    return Run(trials, post_test, 1 / jnp.mean(1 / jax.vmap(game.agent.ess)(minds)))


def _acquaintance(horizon: Horizon, pairs: Any, agents: int) -> tuple[Array, Array]:
    """By episode and agent: the partner's place in memory, and the episode when the two first met."""
    episodes = jnp.broadcast_to(jnp.arange(horizon.episodes, dtype=jnp.int32)[:, None], (len(pairs), agents))
    if not horizon.revisits:
        return episodes, episodes
    partners = (
        jnp.full(episodes.shape, agents).at[episodes[:, :1, None], pairs].set(pairs[..., ::-1], mode="drop")
    )
    # Sorted by partner, each agent's meetings with one partner lie together, the earliest first.
    in_order, when = jax.lax.sort_key_val(partners, episodes, dimension=0)
    starts = jax.lax.cummax(jnp.where(in_order != jnp.roll(in_order, 1, axis=0), episodes, 0))
    everyone = jnp.arange(agents)
    first_met = jnp.zeros_like(episodes).at[when, everyone].set(when[starts, everyone])
    known = jnp.cumsum((first_met == episodes) & (partners < agents), axis=0, dtype=jnp.int32)
    return known[first_met, everyone] - 1, first_met


class _Stage:
    """What every part of one run needs."""

    def __init__(self, game: Game, params: Params, cast: Cast, dice: Dice, group: ArrayLike) -> None:
        self.game, self.params, self.cast, self.dice = game, params, cast, dice
        self.agents = len(jnp.asarray(cast.community))
        # Shared kits never depend on the seed: their error is then no source of spread that `se` misses.
        self.shared = Dice(seed_key(0), group)
        self.kit = game.agent.prepare(params, self.shared.key(Use.KIT)) if game.sharing == "setting" else None

    def params_of(self, agent: Array) -> Params:
        return {**self.params, **_rows(self.cast.own, agent)}

    def start(self, agent: Array) -> Any:
        key = self.dice.key(Use.AGENT, agent)
        return self.game.agent.start(self.params_of(agent), key, _rows(self.cast.community, agent))

    def record(self, mind: Any) -> Any:
        assert isinstance(self.game.agent, Reasoner)
        return self.game.agent.record(mind)

    def recall(self, agent: Array, mind: Any, record: Any) -> Any:
        assert isinstance(self.game.agent, Reasoner)
        return self.game.agent.recall(self.params_of(agent), mind, record)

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
                kit = agent.prepare(self.params, self.shared.key(Use.KIT, episode, number))
            return over_rows(partial(play, kit))(seats, extras)

        played = jax.lax.map(play_tile, (jnp.arange(len(rows)), *_rows((seats, extras), rows)))
        return jax.tree.map(lambda tiles: tiles.reshape(rows.size, *tiles.shape[2:])[:count], played)

    def play_episode(
        self,
        kits: Any,
        minds: Any,
        meetings: Meeting,
        episode: Array,
        number: Array,
        script: Script | None,
        known: Array | None,
    ) -> tuple[Any, Trials]:
        game, agent = self.game, self.game.agent
        pair = Pair(agent, kits, game.sharing == "agent", game.feedback)

        def step(minds: Any, inputs: tuple) -> tuple[Any, Trials]:
            trial, script = inputs
            learned, outcome = pair.play(minds, trial)
            minds = learned if script is None else keep_if(script.played, learned, minds)
            numbers = trial.target, trial.context, outcome.utterance, outcome.response
            trials = Trials(*(each.astype(jnp.int16) for each in numbers))
            if "probabilities" in game.record:
                trials = trials._replace(speaking=outcome.speaking, listening=outcome.listening)
            if isinstance(agent, Reasoner) and "beliefs" in game.record:
                trials = trials._replace(lexicons=pair.both(agent.mean_lexicon, minds))
            if isinstance(agent, Reasoner) and game.horizon.hidden:
                trials = trials._replace(membership=pair.both(agent.membership, minds))
            return minds, trials

        draw = jax.vmap(lambda trial, script: game.schedule.draw(self.dice, episode, number, trial, script))
        minds = pair.both(agent.infer, pair.both(agent.meet, minds, meetings))
        drawn = draw(jnp.arange(game.schedule.trials), script)._replace(known=known)
        minds, trials = jax.lax.scan(step, minds, (drawn, script))
        return pair.both(agent.part, minds), trials

    def post_test(self, minds: Any) -> PostTest:
        """Each agent describes each object to a stranger of its own community, and of the next."""
        agent, horizon, world = self.game.agent, self.game.horizon, self.game.schedule.world
        novice = agent.novice

        def describe(kit: Any, seats: Array, extra: None) -> PostTest:
            seat, kit = seats[0], _rows(kit, 0) if self.game.sharing == "agent" else kit
            own = _rows(self.cast.community, seat)
            naive = novice.start(self.params_of(seat), self.dice.key(Use.POST_TEST, seat), own)
            naive = novice.meet(kit, naive, strangers(horizon, own))

            def to_audience(audience: Array) -> PostTest:
                community = (own + audience) % horizon.imagined_communities
                mind = agent.meet(kit, _rows(minds, seat), strangers(horizon, community))

                def of_target(target: Array) -> PostTest:
                    scene = self.dice.uniforms(Use.SCENE, horizon.episodes, seat, target)
                    uniforms = self.dice.uniforms(Use.POST_TEST, seat, audience, target)
                    context = self.game.schedule.context(target, scene[0])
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

        tile = (4 if self.game.sharing == "tile" else 1) * self.game.tile
        return self.in_tiles(describe, horizon.episodes, jnp.arange(self.agents)[:, None], None, tile)


def _rows(arrays: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[rows], arrays)


def _with_rows(arrays: Any, rows: Any, new: Any) -> Any:
    """An empty seat's rows are dropped."""
    return jax.tree.map(lambda array, own: array.at[rows].set(own, mode="drop"), arrays, new)
