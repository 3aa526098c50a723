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
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from rsa_jax.experiment.host_random import scrambled
from rsa_jax.game.agents import AgentState, Reasoner
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import RandomKeys, seed_key
from rsa_jax.game.loop import Game, Trials, rows_of
from rsa_jax.game.schedule import Schedule
from rsa_jax.game.script import ScriptedTrials
from rsa_jax.game.trial import Pair
from rsa_jax.inference.batching import cache_chunk
from rsa_jax.inference.engine import Meeting, Precomputed
from rsa_jax.inference.shared_lexicons import SharedLexicons
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import pick, with_lapse

#: `map`, or the same over several cores.
Spread = Callable[..., Iterable[PyTree]]
#: Kernels have fixed shapes, so that any number of dyads can use them.
DYADS_AT_ONCE, LEAST_CAPACITY = 2**15, 2**13


@dataclass(frozen=True)
class Merging:
    """Which histories lead to the same state."""

    #: Whether the order of observations is of no account.
    any_order: bool
    #: Whether anyone learns from the target.
    by_target: bool


class Chances(NamedTuple):
    speaking: Float[np.ndarray, "state context target utterance"]
    listening: Float[np.ndarray, "state context utterance response"]


class StateTable:
    """A dyad's distinct states before one trial. An edge is (state, context, target, utterance, response)."""

    def __init__(self, game: Game, params: Params, merging: Merging, spread: Spread = map) -> None:
        assert isinstance(game.agent, Reasoner)
        world, engine = game.schedule.world, game.agent.engine
        # Agents end an episode after each trial, and meet again for the next.
        shape = replace(game.memory_shape, revisits=True, strangers=True)
        assert isinstance(engine, SharedLexicons)
        engine = replace(engine, memory_shape=shape, asks_all=True)
        self.game = replace(game, agent=Reasoner(engine))
        self.merging, self.spread, self.trial = merging, spread, 0
        self.outcomes = len(world.contexts), len(world.objects), len(world.utterances), len(world.objects)
        self.at_once = min(1024, cache_chunk(4 * engine.cost.lexicons) or 1024)
        self.can_rule_out = engine.theory.can_rule_out
        self.precomputed, first = compiled(_start, self.game)(params)
        self.states: AgentState = jax.device_get(first)
        self.hashes = np.zeros(1, np.uint64)

    def __len__(self) -> int:
        return len(self.hashes)

    @property
    def side(self) -> np.int32:
        return self.game.schedule.sides[self.trial]

    def chances(self) -> Chances:
        decide = partial(compiled(_chances, self.game), self.precomputed, self.side)
        return Chances(*in_calls(decide, self.states, self.at_once, self.spread))

    def advance(self, edges: Int[np.ndarray, " edge"]) -> Int[np.ndarray, " edge"]:
        """Move to the states at the end of these edges, and say which one each edge reached."""
        parents, outcomes = np.divmod(edges, math.prod(self.outcomes))
        hashes = self.hashes[parents] + self._marks()[outcomes]
        if not self.merging.any_order:
            hashes = scrambled(hashes)
        self.hashes, firsts, children = np.unique(hashes, return_index=True, return_inverse=True)
        states = jax.tree.map(lambda each: each.take(parents[firsts], axis=0), self.states)
        outcomes = np.stack(np.unravel_index(outcomes[firsts], self.outcomes), axis=1).astype(np.int32)
        learn = partial(compiled(_learn, self.game), self.precomputed, self.side)
        # Unless an observation may prove impossible, learning only counts it, and needs no weights.
        at_once = self.at_once if self.can_rule_out else 1024
        self.states = in_calls(learn, (states, outcomes), at_once, self.spread)
        self.trial += 1
        return children

    def _marks(self) -> np.ndarray:
        """A random 64-bit number for each outcome; a state is known by their sum."""
        contexts, targets, utterances, responses = np.indices(self.outcomes)
        kinds = np.ravel_multi_index(
            (contexts, targets * self.merging.by_target, utterances, responses), self.outcomes
        )
        return scrambled((2 * kinds.ravel() + self.side + 1).astype(np.uint64))


class Flow:
    """All possible games at once: the chance of each state of a table, from trial to trial."""

    def __init__(self, table: StateTable) -> None:
        self.table, self.schedule = table, table.game.schedule
        self.orders, self.order_chances = self.schedule.block_orders()
        #: By state, and by the order of the targets in this block.
        self.mass = self.order_chances[None]

    @property
    def scenes(self) -> Float[np.ndarray, "state context target"]:
        return np.einsum("sv,vct->sct", self.mass, self._shown)

    def advance(
        self, chances: Chances, least_chance: float = 0
    ) -> Int[np.ndarray, "state context target utterance response"]:
        """Follow the edges that are likelier than the least. Gives the state that each led to, or −1."""
        choices, shown = chances.speaking[..., None] * chances.listening[:, :, None], self._shown
        edges = np.flatnonzero(~(self.scenes[..., None, None] * choices <= least_chance))  # NaN must go on.
        children = np.full(choices.shape, -1)
        if len(edges):
            state, context, target, _, _ = np.unravel_index(edges, choices.shape)
            moving = self.mass[state] * shown[:, context, target].T * choices.flat[edges][:, None]
            children.flat[edges] = reached = self.table.advance(edges)
            self.mass = np.stack([np.bincount(reached, column) for column in moving.T], axis=1)
            if self.table.trial % self.schedule.block_size == 0:
                self.mass = self.mass.sum(axis=1, keepdims=True) * self.order_chances
        return children

    @property
    def _shown(self) -> Float[np.ndarray, "order context target"]:
        targets = self.orders[:, self.table.trial % self.schedule.block_size]
        return self.schedule.context_chances.T * np.eye(len(self.schedule.world.objects))[targets, None]


def in_calls(kernel: Callable[[PyTree], PyTree], rows: PyTree, at_once: int, spread: Spread = map) -> PyTree:
    """A kernel's results for any number of rows, in calls of one shape."""
    count = len(jax.tree.leaves(rows)[0])

    def call(start: int) -> PyTree:
        some = np.arange(start, start + at_once)
        return kernel(jax.tree.map(lambda each: each.take(some, axis=0, mode="clip"), rows))

    parts = list(spread(call, range(0, count, at_once)))
    return jax.tree.map(lambda *each: np.concatenate(each)[:count], *parts)


def sample_dyads(
    game: Game,
    params: Params,
    merging: Merging,
    seed: int,
    runs: range,
    budget: float,
    spread: Spread = map,
) -> Trials | None:
    """The same trials as `play_run` gives these runs, as arrays by trial and run.

    It gives None as soon as the states of all the trials look set to number more than the `budget`.
    """
    table, key = StateTable(game, params, merging, spread), seed_key(seed)
    outcomes, capacity = math.prod(table.outcomes), LEAST_CAPACITY
    firsts = np.arange(runs.start, runs.stop, DYADS_AT_ONCE, dtype=np.int32)
    edges, children = np.zeros((len(firsts), DYADS_AT_ONCE), np.int32), np.zeros(1, np.int32)
    trials: list[Any] = [np.empty((game.schedule.trials, *edges.shape), np.int16) for _ in range(4)]

    def play(number: int, tables: tuple[Array, ...], chunk: int) -> None:
        edges[chunk], trial = compiled(_sample, game)(key, firsts[chunk], number, edges[chunk], *tables)
        for whole, part in zip(trials, trial, strict=False):
            whole[number, chunk] = part

    for number in range(game.schedule.trials):
        if number:
            taken = np.zeros(len(table) * outcomes, bool)
            taken[edges.ravel()[: len(runs)]] = True
            children = np.zeros(len(taken), np.int32)
            before = len(table)
            children[taken] = table.advance(np.flatnonzero(taken))
            budget -= len(table)
            # The table grows ever more slowly.
            coming = min(len(runs), len(table) * math.sqrt(len(table) / before))
            if coming * (game.schedule.trials - 1 - number) > max(0, budget):
                return None
        # Tables grow in large steps, since each new size compiles again.
        while capacity < len(table):
            capacity *= 8
        chances = (_padded(each.cumsum(axis=-1), capacity) for each in table.chances())
        tables = jax.device_put((_padded(children, capacity * outcomes), *chances))
        list(spread(partial(play, number, tables), range(len(firsts))))
    return Trials(*(each.reshape(len(each), -1)[:, : len(runs)] for each in trials))


def expected_trials(game: Game, params: Params, merging: Merging) -> tuple[Float[np.ndarray, " trial"], ...]:
    """The exact expected length and accuracy of each trial."""
    schedule, table = game.schedule, StateTable(game, params, merging)
    flow, lengths, accuracies = Flow(table), [], []
    for number in range(schedule.trials):
        chances = table.chances()
        said = flow.scenes[..., None] * chances.speaking
        lengths.append(said.sum(axis=(0, 1, 2)) @ schedule.world.lengths)
        accuracies.append(np.einsum("sctu,scut->", said, chances.listening))
        if number + 1 < schedule.trials:
            flow.advance(chances)
    return np.array(lengths), np.array(accuracies)


def most_states(game: Game, merging: Merging) -> int:
    """An upper bound on the states before any one trial, each order of a block's targets counted apart."""
    schedule = game.schedule
    last = count_states(game, merging, schedule.trials - 1, responses=True)
    return last * (_count_orders(schedule) if schedule.block_size > 2 else 1)


def count_states(game: Game, merging: Merging, trial: int, responses: bool) -> int:
    """At most so many states come before this trial. Without `responses`, the listener is always right."""
    schedule, world = game.schedule, game.schedule.world
    targets = 1 if schedule.targets == "first" else len(world.objects)
    shown = world.in_context.sum(axis=1) if responses else np.ones(len(world.contexts), int)
    per_target = int((schedule.context_chances > 0).dot(shown).max()) * len(world.utterances)
    before, by_target = schedule.sides[:trial], merging.by_target or not responses
    blocks = -(-len(before[:200]) // schedule.block_size)
    paths = per_target ** len(before[:200]) * (_count_orders(schedule) ** blocks if by_target else 1)
    if merging.any_order:
        kinds = per_target * (targets if by_target or len(world.contexts) > 1 else 1)
        counts = np.bincount(before, minlength=1).tolist()
        paths = min(paths, math.prod(math.comb(kinds + count - 1, count) for count in counts))
    return paths


def _count_orders(schedule: Schedule) -> int:
    objects = len(schedule.world.objects)
    return {"shuffled": math.factorial(objects), "random": objects}.get(schedule.targets, 1)


def log_chances(
    game: Game, precomputed: Precomputed, side: Array, memories: AgentState
) -> tuple[Array, Array]:
    """The logs of one state's `Chances`, up to constants."""
    agent, world = game.agent, game.schedule.world

    def decide(choose: Callable[..., Array], player: Array, count: int) -> Array:
        state = agent.meet(precomputed, rows_of(memories, player), _again())
        in_context = jax.vmap(partial(choose, precomputed, state), (0, None))
        return jax.vmap(in_context, (None, 0))(jnp.arange(count), jnp.arange(len(world.contexts)))

    speaking = decide(agent.speak, side, len(world.objects))
    return speaking, decide(agent.listen, 1 - side, len(world.utterances))


def _again() -> Meeting:
    return Meeting(*jnp.zeros(3, jnp.int32))


def _start(game: Game, params: Params) -> tuple[Precomputed, AgentState]:
    key = seed_key(0)
    memory = game.agent.start(params, key, jnp.int32(0))
    return game.agent.precompute(params, key), jax.tree.map(
        lambda each: jnp.stack([each, each])[None], memory
    )


def _chances(game: Game, precomputed: Precomputed, side: Array, memories: AgentState) -> tuple[Array, ...]:
    speaking, listening = map(
        jax.nn.softmax, jax.vmap(partial(log_chances, game, precomputed, side))(memories)
    )
    lapse = precomputed.params["lapse"] if game.lapses else None
    return with_lapse(speaking, lapse, True), with_lapse(
        listening, lapse, game.schedule.world.in_context[:, None]
    )


def _learn(game: Game, precomputed: Precomputed, side: Array, edges: tuple[AgentState, Array]) -> AgentState:
    agent, pair = game.agent, Pair(game.agent, precomputed, feedback=game.feedback)

    def follow(memories: AgentState, outcome: Array) -> AgentState:
        states = pair.both(partial(agent.meet, meeting=_again()), memories)
        return pair.both(agent.end_episode, pair.learn(states, side, *outcome))

    return jax.vmap(follow)(*edges)


def _sample(
    game: Game,
    seed: Array,
    first_run: Array,
    number: Array,
    edges: Array,
    children: Array,
    speaking: Array,
    listening: Array,
) -> tuple[Array, Trials]:
    """The edge that each of some dyads takes next, and its trial. The chances are cumulative."""
    sizes = *speaking.shape, listening.shape[-1]

    def one(run: Array, edge: Array) -> tuple[Array, Trials]:
        trial = game.schedule.draw(RandomKeys(seed, run), 0, 0, number, ScriptedTrials())
        assert trial.uniforms is not None
        state = children[edge]
        utterance = pick(speaking[state, trial.context, trial.target], trial.uniforms[0])
        response = pick(listening[state, trial.context, utterance], trial.uniforms[1])
        edge = jnp.ravel_multi_index((state, trial.context, trial.target, utterance, response), sizes, "clip")
        return edge.astype(jnp.int32), Trials.of_numbers(trial.target, trial.context, utterance, response)

    return jax.vmap(one)(first_run + jnp.arange(len(edges), dtype=jnp.int32), edges)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded
