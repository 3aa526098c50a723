"""Dyads on a table of their distinct states: decide once for all the dyads that saw the same things.

Where evidence does not fade, a belief depends only on how often each observation was made, so
100,000 dyads are in about a thousand states. Where it fades, short games still share most of their paths.
A state is its two agents' memories, which are far smaller than their beliefs. The table carries either
sampled dyads or exact chances.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.game.dice import Dice, seed_key
from rsa_jax.game.loop import Game, Trials
from rsa_jax.game.script import ScriptedTrials
from rsa_jax.game.trial import Pair
from rsa_jax.inference.belief import Meeting
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import cumulative, pick

#: `map`, or the same over several cores.
Spread = Callable[..., Iterable[Any]]


@dataclass(frozen=True)
class Merging:
    """Which histories lead to the same state."""

    #: Whether the order of observations is of no account.
    any_order: bool
    #: Whether anyone learns from the target.
    by_target: bool
    #: How many states are worked on at once.
    tile: int = 128


class StateTable:
    """A dyad's distinct states before one trial. An edge is (state, context, target, utterance, response)."""

    def __init__(self, game: Game, params: Params, merging: Merging, spread: Spread = map) -> None:
        world, game = game.schedule.world, _remembering(game)
        self.game, self.merging, self.spread, self.number = game, merging, spread, 0
        self.outcomes = len(world.contexts), len(world.objects), len(world.utterances), len(world.objects)
        self.kit, *first = _first_state(game, params)
        self.minds, self.speaking, self.listening = jax.tree.map(np.asarray, first)
        self.hashes = np.zeros(1, np.uint64)

    def __len__(self) -> int:
        return len(self.hashes)

    def advance(self, edges: Int[np.ndarray, " edge"]) -> Int[np.ndarray, " edge"]:
        """Move to the states at the end of these edges, and say which one each edge reached."""
        sides = self.game.schedule.sides
        parents, outcomes = np.divmod(edges, math.prod(self.outcomes))
        hashes = self.hashes[parents] + self._marks(sides[self.number])[outcomes]
        if not self.merging.any_order:
            hashes = _scrambled(hashes)
        self.hashes, firsts, children = np.unique(hashes, return_index=True, return_inverse=True)
        tile = self.merging.tile
        # Padding repeats the first states, so that every tile has one shape.
        firsts = np.resize(firsts, -(-len(firsts) // tile) * tile)
        minds = jax.tree.map(lambda each: each.take(parents[firsts], axis=0), self.minds)
        outcomes = np.stack(np.unravel_index(outcomes[firsts], self.outcomes), axis=1).astype(np.int32)

        def step(start: int) -> tuple[Any, ...]:
            own = jax.tree.map(lambda each: each[start : start + tile], (minds, outcomes))
            return _next_states(self.game, self.kit, *own, sides[self.number : self.number + 2])

        tiles = list(self.spread(step, range(0, len(firsts), tile)))
        joined = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(self)], *tiles)
        self.minds, self.speaking, self.listening = joined
        self.number += 1
        return children

    def _marks(self, side: int) -> np.ndarray:
        """A random 64-bit number for each outcome; a state is known by their sum."""
        contexts, targets, utterances, responses = np.indices(self.outcomes)
        kinds = np.ravel_multi_index(
            (contexts, targets * self.merging.by_target, utterances, responses), self.outcomes
        )
        return _scrambled((2 * kinds.ravel() + side + 1).astype(np.uint64))


def sample_dyads(
    game: Game,
    params: Params,
    merging: Merging,
    seed: int,
    runs: Int[np.ndarray, " run"],
    spread: Spread = map,
) -> Trials:
    """The same trials as `play_run` gives these runs, as arrays by run and trial."""
    table, key = StateTable(game, params, merging, spread), seed_key(seed)
    outcomes = math.prod(table.outcomes)
    edges, children, trials = jnp.zeros(len(runs), jnp.int32), np.zeros(1, np.int32), []
    device_runs = jnp.asarray(runs, jnp.int32)
    capacity = 0
    for number in range(game.schedule.trials):
        if number:
            taken = np.zeros(len(table) * outcomes, bool)
            taken[np.asarray(edges)] = True
            children = np.zeros(len(taken), np.int32)
            children[taken] = table.advance(np.flatnonzero(taken))
        # Tables grow in large steps, since each new size compiles again.
        while capacity < len(table):
            capacity = 4 * capacity or 2048
        tables = (
            _padded(children, capacity * outcomes),
            _padded(table.speaking, capacity),
            _padded(table.listening, capacity),
        )
        edges, trial = _sample(game, key, device_runs, number, edges, *tables)
        trials.append(trial)
    return jax.tree.map(lambda *each: np.stack(each).T, *trials)


def expected_trials(game: Game, params: Params, merging: Merging) -> tuple[Float[np.ndarray, " trial"], ...]:
    """The exact expected length and accuracy of each trial."""
    schedule, table = game.schedule, StateTable(game, params, merging)
    orders, order_chances = schedule.block_orders()
    mass, lengths, accuracies = np.ones((1, 1)), [], []
    for number in range(schedule.trials):
        place = number % schedule.block_size
        if place == 0:
            mass = mass.sum(axis=1, keepdims=True) * order_chances
        # The chance of each order of targets, with the context and target that it shows now.
        scenes = schedule.context_chances.T * np.eye(len(schedule.world.objects))[orders[:, place], None]
        showing = np.einsum("sv,vct->sct", mass, scenes)
        said = showing[..., None] * table.speaking
        lengths.append(said.sum(axis=(0, 1, 2)) @ schedule.world.lengths)
        accuracies.append(np.einsum("sctu,scut->", said, table.listening))
        if number + 1 < schedule.trials:
            edges = np.flatnonzero(~(said[..., None] * table.listening[:, :, None] <= 0))
            state, context, target, utterance, response = np.unravel_index(
                edges, (len(table), *table.outcomes)
            )
            step = (
                table.speaking[state, context, target, utterance]
                * table.listening[state, context, utterance, response]
            )
            flow = mass[state] * scenes[:, context, target].T * step[:, None]
            children = table.advance(edges)
            mass = np.stack([np.bincount(children, column, len(table)) for column in flow.T], axis=1)
    return np.array(lengths), np.array(accuracies)


def most_states(game: Game, merging: Merging) -> int:
    """An upper bound on the states before any one trial, each order of a block's targets counted apart."""
    schedule, world = game.schedule, game.schedule.world
    objects, targets = len(world.objects), 1 if schedule.targets == "first" else len(world.objects)
    shown = world.in_context.sum(axis=1)
    per_target = int((schedule.context_chances > 0).dot(shown).max()) * len(world.utterances)
    orders = {"shuffled": math.factorial(objects), "random": objects}.get(schedule.targets, 1)
    before = schedule.sides[:-1][:200]
    blocks = -(-len(before) // schedule.block_size)
    paths = per_target ** len(before) * (orders**blocks if merging.by_target else 1)
    if merging.any_order:
        kinds = per_target * (targets if merging.by_target or len(world.contexts) > 1 else 1)
        counts = np.bincount(schedule.sides[:-1], minlength=1).tolist()
        paths = min(paths, math.prod(math.comb(kinds + count - 1, count) for count in counts))
    return paths * (orders if schedule.block_size > 2 else 1)


def _remembering(game: Game) -> Game:
    """The same game, with agents who can part after each trial and take it up again."""
    agent: Any = game.agent
    engine = replace(
        agent.engine, horizon=replace(game.horizon, revisits=True, strangers=True), asks_all=True
    )
    return replace(game, agent=replace(agent, engine=engine))


def _meet(pair: Pair, memories: Any) -> Any:
    return pair.both(
        lambda kit, mind: pair.agent.meet(kit, mind, Meeting(*jnp.zeros(3, jnp.int32))), memories
    )


def _decide(pair: Pair, game: Game, memories: Any, side: Array) -> tuple[Array, Array]:
    """The speaker's chances by context and target, and the listener's by context and utterance."""
    world, minds = game.schedule.world, _meet(pair, memories)

    def over(choice: Any, count: int) -> Array:
        each = jax.vmap(lambda given, context: choice(minds, side, given, context), (0, None))
        return jax.vmap(each, (None, 0))(jnp.arange(count), jnp.arange(len(world.contexts)))

    return over(pair.speaking, len(world.objects)), over(pair.listening, len(world.utterances))


@partial(jax.jit, static_argnums=0)
def _first_state(game: Game, params: Params) -> tuple[Any, ...]:
    key, zero = seed_key(0), jnp.int32(0)
    pair = Pair(game.agent, game.agent.prepare(params, key), feedback=game.feedback)
    memories = jax.tree.map(lambda each: jnp.stack([each, each]), game.agent.start(params, key, zero))
    return pair.kits, *jax.tree.map(lambda each: each[None], (memories, *_decide(pair, game, memories, zero)))


@partial(jax.jit, static_argnums=0)
def _next_states(game: Game, kit: Any, memories: Any, outcomes: Array, sides: Array) -> tuple[Any, ...]:
    pair = Pair(game.agent, kit, feedback=game.feedback)

    def advance(memories: Any, outcome: Array) -> tuple[Any, ...]:
        memories = pair.both(game.agent.part, pair.learn(_meet(pair, memories), sides[0], *outcome))
        return memories, *_decide(pair, game, memories, sides[1])

    return jax.vmap(advance)(memories, outcomes)


@partial(jax.jit, static_argnums=0)
def _sample(
    game: Game,
    seed: Array,
    runs: Array,
    number: Array,
    edges: Array,
    children: Array,
    speaking: Array,
    listening: Array,
) -> tuple[Array, Trials]:
    sizes = *speaking.shape, listening.shape[-1]
    speaking, listening = cumulative(speaking), cumulative(listening)

    def one(run: Array, edge: Array) -> tuple[Array, Trials]:
        trial, state = game.schedule.draw(Dice(seed, run), 0, 0, number, ScriptedTrials()), children[edge]
        assert trial.uniforms is not None
        utterance = pick(speaking[state, trial.context, trial.target], trial.uniforms[0])
        response = pick(listening[state, trial.context, utterance], trial.uniforms[1])
        edge = jnp.ravel_multi_index(
            (state, trial.context, trial.target, utterance, response), sizes, mode="clip"
        )
        numbers = trial.target, trial.context, utterance, response
        return edge.astype(jnp.int32), Trials(*(each.astype(jnp.int16) for each in numbers))

    return jax.vmap(one)(runs, edges)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    numbers = numbers * np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))
