"""The one loop that plays a script: a scan over episodes, whose pairs play their trials side by side."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PyTree

from rsa_jax.game.acquaintance import acquaintance
from rsa_jax.game.agents import AgentState, Reasoner
from rsa_jax.game.keys import RandomKeys, Use
from rsa_jax.game.kinds import Agent, with_params
from rsa_jax.game.opening import ROOT, UNLISTED, Opening
from rsa_jax.game.repair import Repairs
from rsa_jax.game.schedule import Schedule, Trial
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.game.trial import Outcome, Pair, keep_if
from rsa_jax.inference.engine import EPISODE, HIDDEN, Meeting, MemoryShape, Pooling, Precomputed, Sharing
from rsa_jax.layout.batch_last import map_batch_last
from rsa_jax.model.meanings import Params
from rsa_jax.model.periods import Periods
from rsa_jax.model.rules import Index


@dataclass(frozen=True)
class Game:
    """All that is static about a run."""

    agent: Agent
    schedule: Schedule
    memory_shape: MemoryShape
    #: Who uses the same precomputed tables. Under `RELABELLED`, it is the pairs that play at once.
    sharing: Sharing = Sharing.EVERYONE
    pairs_at_once: int = 1
    #: Whether those pairs fill a CPU's vector lanes, as the runs otherwise do.
    pairs_last: bool = False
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
    #: Whether anyone has a `lapse`.
    lapses: bool = False
    periods: Periods = Periods()  # noqa: RUF009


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
    repairs: Repairs | None = None

    @classmethod
    def of_numbers(cls, target: Array, context: Array, utterance: Array, response: Array) -> Trials:
        return jax.tree.map(lambda each: each.astype(jnp.int16), cls(target, context, utterance, response))


class _Episode(NamedTuple):
    number: Array
    pairs: Int[Array, "pair 2"]
    slots: Int[Array, " agent"]
    first_met: Int[Array, " agent"]
    #: Who is replaced before it, under turnover.
    replaced: Array | None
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
    records: PyTree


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

    def start(self, *episode: Array) -> AgentState:
        """Every agent's state before the first episode, or that of its successor before a later one."""

        def start_one(agent: Array) -> AgentState:
            key = self.keys.key(Use.AGENT, agent, *episode)
            state = self.game.agent.start(self.params_of(agent), key, rows_of(self.script.community, agent))
            return state._replace(kind=rows_of(self.script.kind, agent))

        return jax.vmap(start_one)(jnp.arange(self._count_agents()))

    def play(self, states: AgentState) -> tuple[AgentState, Trials]:
        """The agents' states after the whole script, and its trials."""
        game, pairs, records = self.game, jnp.asarray(self.script.pairs), None
        if game.archived_partners:
            blank = jax.vmap(game.agent.record)(states)
            records = jax.tree.map(lambda each: jnp.repeat(each[:, None], game.archived_partners, 1), blank)
        meetings, replaced = (pairs, self._count_agents(), game.memory_shape.revisits), None
        generation = None if self.script.generation is None else jnp.asarray(self.script.generation)
        slots, first_met = acquaintance(*meetings, generation)
        if generation is not None:
            replaced = jnp.diff(generation, axis=0, prepend=0) > 0
            # A successor's record takes the place of the one before it, so that archives do not grow.
            slots = acquaintance(*meetings)[0] if game.archived_partners else slots
        episodes = _Episode(jnp.arange(len(pairs)), pairs, slots, first_met, replaced, self.script.trials)
        population, trials = _scan(self._play_episode, _Population(states, records), episodes)
        return population.states, trials

    def params_of(self, agent: Array) -> Params:
        return {**self.params, **rows_of(self.script.agent_params, agent)}

    def in_batches[Input, Tree](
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

        def play_now(precomputed: Precomputed, inputs: Input) -> Tree:
            periods = self.game.periods
            if periods.changes:
                at = partial(periods.at, episode=episode)
                apart = self.game.sharing is Sharing.NO_ONE
                precomputed = with_params(precomputed, jax.vmap(at) if apart else at)
            return play(precomputed, inputs)

        def play_batch(_: None, batch: PyTree) -> tuple[None, Tree]:
            number, seats, inputs = batch
            if self.game.sharing is Sharing.NO_ONE:
                return None, jax.vmap(play_now)(jax.vmap(jax.vmap(precompute_for))(seats), inputs)
            shared = self.precomputed
            if self.game.sharing is Sharing.RELABELLED:
                assert self.shared_keys is not None
                shared = agent.precompute(self.params, self.shared_keys.key(Use.PRECOMPUTE, episode, number))
            assert shared is not None
            shared = with_params(shared, lambda params: {**params, EPISODE: jnp.asarray(episode)})
            if not self.game.pairs_last:
                return None, jax.vmap(partial(play_now, shared))(inputs)
            played = map_batch_last(partial(play_now, shared), inputs)
            return None, jax.tree.map(lambda each: jnp.moveaxis(each, -1, 0), played)

        # Full batches are in order already, and so need no gathering.
        batches = jax.tree.map(
            lambda each: each[rows] if count % at_once else each.reshape(*rows.shape, *each.shape[1:]),
            (seats, inputs),
        )
        played = _scan(play_batch, None, (jnp.arange(len(rows)), *batches))[1]
        return jax.tree.map(lambda each: each.reshape(rows.size, *each.shape[2:])[:count], played)

    def _count_agents(self) -> int:
        """Of those that have a state."""
        return 1 if self.game.one_observer else len(jnp.asarray(self.script.community))

    def _play_episode(self, population: _Population, episode: _Episode) -> tuple[_Population, Trials]:
        game, (states, records) = self.game, population
        if episode.replaced is not None:
            successors = jax.vmap(game.agent.succeed)(states, self.start(episode.number))
            states = jax.vmap(keep_if)(episode.replaced, successors, states)
        players = 1 if game.one_observer else 2
        seats, partners = episode.pairs[:, :players], episode.pairs[:, ::-1][:, :players]
        own_states, slots = rows_of(states, seats), episode.slots[seats]
        community = rows_of(self.script.community, partners)
        if game.hidden_from is not None:
            community = jnp.where(episode.first_met[seats] >= game.hidden_from, HIDDEN, community)
        if records is not None:
            places = seats, jnp.minimum(slots, game.archived_partners - 1)
            known = rows_of(records, places)
            if episode.replaced is not None:
                is_stranger = episode.first_met[seats] == episode.number
                known = jax.vmap(jax.vmap(keep_if))(is_stranger, jax.tree.map(jnp.zeros_like, known), known)
            own_states = jax.vmap(jax.vmap(game.agent.recall))(own_states, known)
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
            records = _with_rows(records, places, jax.vmap(jax.vmap(game.agent.record))(own_states))
        return _Population(_with_rows(states, seats, own_states), records), trials

    def _play_meeting(
        self, episode: Array, precomputed: Precomputed, seated: _Seated
    ) -> tuple[AgentState, Trials]:
        """All the trials of one pair in one episode."""
        game, agent, opening = self.game, self.game.agent, self.opening
        pair = Pair(
            agent,
            precomputed,
            game.sharing is Sharing.NO_ONE,
            game.feedback,
            game.learns_unanswered,
            game.lapses,
        )

        def step(
            before: tuple[AgentState, Array], inputs: tuple[Trial, Array | None]
        ) -> tuple[tuple[AgentState, Array], Trials]:
            (states, node), (trial, played) = before, inputs
            trial = game.schedule.with_constants(trial, seated.trials)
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
            assert isinstance(agent, Reasoner)
            return pair.both(agent.end_episode_knowing, states, opening.moments(node)), trials
        return pair.both(agent.end_episode, states), trials

    def _recorded(self, pair: Pair, states: AgentState, trial: Trial, outcome: Outcome) -> Trials:
        game, agent = self.game, self.game.agent
        numbers = trial.target, trial.context, outcome.utterance, outcome.response
        trials = Trials.of_numbers(*numbers)
        repairs = outcome.repairs and outcome.repairs._replace(
            utterances=outcome.repairs.utterances.astype(jnp.int16)
        )
        if "probabilities" in game.record:
            trials = trials._replace(speaking=outcome.speaking, listening=outcome.listening, repairs=repairs)
        elif repairs:
            trials = trials._replace(repairs=Repairs(repairs.utterances, None, None))
        if "beliefs" in game.record:
            trials = trials._replace(lexicons=pair.both(agent.mean_lexicon, states))
        if game.hidden_from is not None:
            trials = trials._replace(membership=pair.both(agent.membership, states))
        return trials


def _scan[Carry, Input, Tree](
    step: Callable[[Carry, Input], tuple[Carry, Tree]], carry: Carry, inputs: Input
) -> tuple[Carry, Tree]:
    """`lax.scan`, but a single step is taken directly, which compiles sooner."""
    if len(jax.tree.leaves(inputs)[0]) > 1:
        return jax.lax.scan(step, carry, inputs)
    carry, outputs = step(carry, rows_of(inputs, 0))
    return carry, jax.tree.map(lambda each: each[None], outputs)


def rows_of(arrays: PyTree, rows: Index) -> PyTree:
    return jax.tree.map(lambda array: jnp.asarray(array)[rows], arrays)


def _with_rows[Tree](arrays: Tree, rows: Index, new: Tree) -> Tree:
    """An empty seat's rows are dropped."""
    return jax.tree.map(lambda array, own: array.at[rows].set(own, mode="drop"), arrays, new)
