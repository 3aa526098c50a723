"""The one loop that plays a script: a scan over episodes, whose pairs play their trials side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PyTree

from rsa_jax.game.agents import Agent, AgentState, Reasoner
from rsa_jax.game.keys import RandomKeys, Use
from rsa_jax.game.opening import ROOT, UNLISTED, Opening
from rsa_jax.game.schedule import Schedule, Trial
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.game.trial import Outcome, Pair, Tree, keep_if
from rsa_jax.inference.engine import HIDDEN, Meeting, MemoryShape, Pooling, Precomputed, Sharing
from rsa_jax.inference.shared_lexicons import PartnerRecord
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Index

Carry = TypeVar("Carry")
Input = TypeVar("Input")


@dataclass(frozen=True)
class Game:
    """All that is static about a run."""

    agent: Agent
    schedule: Schedule
    memory_shape: MemoryShape
    #: Who uses the same precomputed tables. Under `RELABELLED`, it is the pairs that play at once.
    sharing: Sharing = Sharing.EVERYONE
    pairs_at_once: int = 1
    feedback: bool = True
    post_test: bool = False
    #: The first episode, from 0, in which a stranger's community is hidden; None leaves that to the script.
    hidden_from: int | None = None
    record: tuple[str, ...] = ()
    #: If above 0, the game keeps this many partners' records for each agent, and hands it one at a time.
    archived_partners: int = 0
    #: Whether a listener who timed out still has something to learn from; None where no one times out.
    learns_unanswered: bool | None = None
    #: Whether agent 0 alone has a state, and only watches the choices that the script fixes.
    one_observer: bool = False


class Trials(NamedTuple):
    """Arrays by episode, pair and trial. Those that were not asked for are None."""

    target: Int[Array, "*trial"]
    context: Int[Array, "*trial"]
    utterance: Int[Array, "*trial"]
    response: Int[Array, "*trial"]
    speaking: Float[Array, "*trial utterance"] | None = None
    listening: Float[Array, "*trial object"] | None = None
    #: After the trial, for each side of the pair.
    lexicons: Float[Array, "*trial 2 word object"] | None = None
    membership: Float[Array, "*trial 2 community"] | None = None


class _Episode(NamedTuple):
    number: Array
    pairs: Int[Array, "pair 2"]
    slots: Int[Array, " agent"]
    first_met: Int[Array, " agent"]
    trials: ScriptedTrials


class _Seated(NamedTuple):
    """One pair at the start of an episode."""

    number: Array
    states: AgentState
    meetings: Meeting
    trials: ScriptedTrials
    #: Whether neither of the two has learned anything that bears on the other.
    naive: Array


class _Population(NamedTuple):
    states: AgentState
    #: By agent and partner, where the game archives them.
    records: PartnerRecord | None


@dataclass(frozen=True)
class Loop:
    """One run of a script."""

    game: Game
    params: Params
    script: Script
    keys: RandomKeys
    #: What everyone shares, under `Sharing.EVERYONE`.
    precomputed: Precomputed | None = None
    #: The keys that shared tables are made with, under `Sharing.RELABELLED`.
    shared_keys: RandomKeys | None = None
    opening: Opening | None = None

    def start(self) -> AgentState:
        """Every agent's state before the first episode."""

        def start_one(agent: Array) -> AgentState:
            key = self.keys.key(Use.AGENT, agent)
            return self.game.agent.start(self.params_of(agent), key, rows_of(self.script.community, agent))

        return jax.vmap(start_one)(jnp.arange(self._count_agents()))

    def play(self, states: AgentState) -> tuple[AgentState, Trials]:
        """The agents' states after the whole script, and its trials."""
        game, pairs, records = self.game, jnp.asarray(self.script.pairs), None
        if game.archived_partners:
            blank = jax.vmap(self._reasoner.record)(states)
            records = jax.tree.map(lambda each: jnp.repeat(each[:, None], game.archived_partners, 1), blank)
        slots, first_met = _acquaintance(game.memory_shape, pairs, self._count_agents())
        episodes = _Episode(jnp.arange(len(pairs)), pairs, slots, first_met, self.script.trials)
        population, trials = _scan(self._play_episode, _Population(states, records), episodes)
        return population.states, trials

    def params_of(self, agent: Array) -> Params:
        return {**self.params, **rows_of(self.script.agent_params, agent)}

    def in_batches(
        self,
        play: Callable[[Precomputed, Input], Tree],
        episode: ArrayLike,
        seats: Int[Array, "row seat"],
        inputs: Input,
        at_once: int,
    ) -> Tree:
        """`play` for each row of `inputs`, a few at once, with what is precomputed for that row's agents."""
        agent, count = self.game.agent, len(seats)
        at_once = min(at_once, count)
        rows = np.minimum(np.arange(-(-count // at_once) * at_once), count - 1).reshape(-1, at_once)

        def precompute_for(seat: Array) -> Precomputed:
            return agent.precompute(self.params_of(seat), self.keys.key(Use.PRECOMPUTE, episode, seat))

        def play_batch(_: None, batch: PyTree) -> tuple[None, Tree]:
            number, seats, inputs = batch
            if self.game.sharing is Sharing.NO_ONE:
                return None, jax.vmap(play)(jax.vmap(jax.vmap(precompute_for))(seats), inputs)
            shared = self.precomputed
            if self.game.sharing is Sharing.RELABELLED:
                assert self.shared_keys is not None
                shared = agent.precompute(self.params, self.shared_keys.key(Use.PRECOMPUTE, episode, number))
            assert shared is not None
            return None, jax.vmap(partial(play, shared))(inputs)

        # Full batches are in order already, and so need no gathering.
        batches = jax.tree.map(
            lambda each: each[rows] if count % at_once else each.reshape(*rows.shape, *each.shape[1:]),
            (seats, inputs),
        )
        played = _scan(play_batch, None, (jnp.arange(len(rows)), *batches))[1]
        return jax.tree.map(lambda each: each.reshape(rows.size, *each.shape[2:])[:count], played)

    @property
    def _reasoner(self) -> Reasoner:
        assert isinstance(self.game.agent, Reasoner)
        return self.game.agent

    def _count_agents(self) -> int:
        """Of those that have a state."""
        return 1 if self.game.one_observer else len(jnp.asarray(self.script.community))

    def _play_episode(self, population: _Population, episode: _Episode) -> tuple[_Population, Trials]:
        game, (states, records) = self.game, population
        players = 1 if game.one_observer else 2
        seats, partners = episode.pairs[:, :players], episode.pairs[:, ::-1][:, :players]
        own_states, slots = rows_of(states, seats), episode.slots[seats]
        community = rows_of(self.script.community, partners)
        if game.hidden_from is not None:
            community = jnp.where(episode.first_met[seats] >= game.hidden_from, HIDDEN, community)
        if records is not None:
            places = seats, jnp.minimum(slots, game.archived_partners - 1)
            own_states = jax.vmap(jax.vmap(self._recall))(seats, own_states, rows_of(records, places))
            slots = jnp.zeros_like(slots)
        meetings = Meeting(jnp.full_like(slots, episode.number), slots, community)
        naive = episode.first_met[seats[:, 0]] == episode.number
        if isinstance(game.agent, Reasoner) and game.agent.engine.pooling is not Pooling.NONE:
            naive &= episode.number == 0
        seated = _Seated(jnp.arange(len(seats)), own_states, meetings, episode.trials, naive)
        own_states, trials = self.in_batches(
            partial(self._play_meeting, episode.number), episode.number, seats, seated, game.pairs_at_once
        )
        if records is not None and game.memory_shape.revisits:
            records = _with_rows(records, places, jax.vmap(jax.vmap(self._reasoner.record))(own_states))
        return _Population(_with_rows(states, seats, own_states), records), trials

    def _recall(self, agent: Array, state: AgentState, record: PartnerRecord) -> AgentState:
        return self._reasoner.recall(self.params_of(agent), state, record)

    def _play_meeting(
        self, episode: Array, precomputed: Precomputed, seated: _Seated
    ) -> tuple[AgentState, Trials]:
        """All the trials of one pair in one episode."""
        game, agent, opening = self.game, self.game.agent, self.opening
        pair = Pair(agent, precomputed, game.sharing is Sharing.NO_ONE, game.feedback, game.learns_unanswered)

        def step(
            before: tuple[AgentState, Array], inputs: tuple[Trial, Array | None]
        ) -> tuple[tuple[AgentState, Array], Trials]:
            (states, node), (trial, played) = before, inputs
            if game.one_observer:
                learned, outcome = pair.watch(states, trial)
            elif opening is None:
                learned, outcome = pair.play(states, trial)
            else:
                learned, outcome = pair.play(states, trial, opening.chances(node, trial))
                node = opening.child(node, trial, outcome)
            states = learned if played is None else keep_if(played, learned, states)
            return (states, node), self._recorded(pair, states, trial, outcome)

        draw = jax.vmap(partial(game.schedule.draw, self.keys, episode, seated.number))
        inputs = draw(jnp.arange(game.schedule.trials), seated.trials), seated.trials.played
        states = pair.both(agent.meet, seated.states, seated.meetings)
        # Players must be ready for each choice. An observer can put that work off until the end.
        if not game.one_observer:
            states = pair.both(agent.infer, states)
        node = jnp.where(seated.naive, ROOT, UNLISTED).astype(jnp.int32)
        (states, node), trials = jax.lax.scan(step, (states, node), inputs)
        if game.one_observer:
            states = pair.both(agent.infer, states)
        if opening is not None and opening.means is not None:
            return pair.both(self._reasoner.end_episode_knowing, states, opening.moments(node)), trials
        return pair.both(agent.end_episode, states), trials

    def _recorded(self, pair: Pair, states: AgentState, trial: Trial, outcome: Outcome) -> Trials:
        game, agent = self.game, self.game.agent
        numbers = trial.target, trial.context, outcome.utterance, outcome.response
        trials = Trials(*(each.astype(jnp.int16) for each in numbers))
        if "probabilities" in game.record:
            trials = trials._replace(speaking=outcome.speaking, listening=outcome.listening)
        if isinstance(agent, Reasoner) and "beliefs" in game.record:
            trials = trials._replace(lexicons=pair.both(agent.mean_lexicon, states))
        if isinstance(agent, Reasoner) and game.hidden_from is not None:
            trials = trials._replace(membership=pair.both(agent.membership, states))
        return trials


def _acquaintance(memory_shape: MemoryShape, pairs: Array, agents: int) -> tuple[Array, Array]:
    """By episode and agent: the partner's place in memory, and the episode when the two first met."""
    episodes = jnp.broadcast_to(jnp.arange(len(pairs), dtype=jnp.int32)[:, None], (len(pairs), agents))
    if not memory_shape.revisits or len(pairs) == 1:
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


def _scan(
    step: Callable[[Carry, Input], tuple[Carry, Tree]], carry: Carry, inputs: Input
) -> tuple[Carry, Tree]:
    """`lax.scan`, but a single step is taken directly, which compiles sooner."""
    if len(jax.tree.leaves(inputs)[0]) > 1:
        return jax.lax.scan(step, carry, inputs)
    carry, outputs = step(carry, rows_of(inputs, 0))
    return carry, jax.tree.map(lambda each: each[None], outputs)


def rows_of(arrays: PyTree, rows: Index) -> PyTree:
    return jax.tree.map(lambda array: jnp.asarray(array)[rows], arrays)


def _with_rows(arrays: Tree, rows: Index, new: Tree) -> Tree:
    """An empty seat's rows are dropped."""
    return jax.tree.map(lambda array, own: array.at[rows].set(own, mode="drop"), arrays, new)
