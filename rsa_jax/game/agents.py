"""Agents as the game sees them: they meet a partner, speak, listen, observe and end the episode."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from rsa_jax.experiment.world import World
from rsa_jax.inference.engine import (
    Engine,
    KnownMoments,
    Meeting,
    MemoryShape,
    ParamsOnly,
    Pooling,
    Precomputed,
)
from rsa_jax.inference.per_agent_lexicons import PerAgentLexicons
from rsa_jax.inference.shared_lexicons import PartnerRecord, SharedLexicons
from rsa_jax.model.logspace import IMPOSSIBLE, LOG_ZERO, floored, safe_log, with_ties_kept
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import INFORMATIVITY, Observation, View, context_prior
from rsa_jax.model.symmetry import Symmetries
from rsa_jax.model.theory import Theory


class AgentState(NamedTuple):
    #: The engine's memory between episodes and its belief within one; or a heuristic's own state.
    knowledge: PyTree
    community: Array
    #: Which of its symmetries the agent thinks under.
    relabelling: Array
    #: What its theory's `rule_state` keeps.
    rule_state: PyTree = None
    #: In a population of several kinds.
    kind: Array | None = None


@dataclass(frozen=True)
class Reasoner:
    """An RSA agent: it chooses by its theory's rules, and an engine holds its beliefs."""

    engine: Engine
    #: If given, each agent thinks under its own random one of these renamings.
    symmetries: Symmetries | None = None

    @property
    def theory(self) -> Theory:
        return self.engine.theory

    @property
    def world(self) -> World:
        return self.theory.world

    @property
    def novice(self) -> Reasoner:
        """The same kind of agent with no room for a past, which is all that a naive listener needs."""
        shape = self.engine.memory_shape
        blank = MemoryShape(communities=shape.communities, correlations=shape.correlations)
        engine = replace(self.engine, memory_shape=blank, pooling=Pooling.NONE)
        if isinstance(engine, PerAgentLexicons):  # Under the prior, a few lexicons are as good as many.
            engine = replace(engine, effort=min(engine.effort, 1024))
        return replace(self, engine=engine)

    def precompute(self, params: Params, key: Array) -> Precomputed:
        return self.engine.precompute(params, key)

    def start(self, params: Params, key: Array, community: Array) -> AgentState:
        count = len(self.symmetries.table.words) if self.symmetries else 1
        relabelling = (jax.random.key_data(key)[0] % count).astype(jnp.int32)
        own, rule_state = self.theory.rule_state, None
        if own is not None:
            rule_state = own(self.theory.world, params).start(jax.random.fold_in(key, 1))
        return AgentState(self.engine.start(params, key), community, relabelling, rule_state)

    def succeed(self, old: AgentState, new: AgentState) -> AgentState:
        """The new agent in the old one's place, whose sample size the run must still report."""
        return new._replace(knowledge=new.knowledge._replace(ess=old.knowledge.ess))

    def number(self, precomputed: Precomputed, state: AgentState, name: str) -> Array:
        return precomputed.params[name]

    def meet(self, precomputed: Precomputed, state: AgentState, meeting: Meeting) -> AgentState:
        return state._replace(knowledge=self.engine.meet(precomputed, state.knowledge, meeting))

    def record(self, state: AgentState) -> PartnerRecord:
        """What to keep about the latest partner. This and `recall` need an engine that `archives`."""
        assert isinstance(self.engine, SharedLexicons)
        return self.engine.record(state.knowledge)

    def recall(self, state: AgentState, record: Any) -> AgentState:
        assert isinstance(self.engine, SharedLexicons)
        return state._replace(knowledge=self.engine.recall(state.knowledge, record))

    def infer(self, precomputed: Precomputed, state: AgentState) -> AgentState:
        return state._replace(knowledge=self.engine.infer(precomputed, state.knowledge))

    def end_episode(self, precomputed: Precomputed, state: AgentState) -> AgentState:
        return state._replace(knowledge=self.engine.end_episode(precomputed, state.knowledge))

    def end_episode_knowing(
        self, precomputed: Precomputed, state: AgentState, known: KnownMoments
    ) -> AgentState:
        """The same for an engine that `takes_known_moments`."""
        if self.symmetries is not None:
            table = self.symmetries.table
            words, objects = (
                jnp.asarray(each.argsort(axis=1))[state.relabelling] for each in (table.words, table.objects)
            )
            cells = jnp.ix_(words, objects), jnp.ix_(words, objects, words, objects)
            known = known._replace(mean=known.mean[cells[0]], products=known.products[cells[1]])
        return state._replace(knowledge=self.engine.end_episode_knowing(precomputed, state.knowledge, known))

    def speak(
        self, precomputed: Precomputed, state: AgentState, target: Array, context: Array
    ) -> Float[Array, " utterance"]:
        """The log chance of each utterance, up to a constant."""
        view = self._view(precomputed, state, self._private(state, "contexts", context))
        utilities = self.theory.utility(view, self._private(state, "objects", target), precomputed.params)
        return self._public(state, "utterances", floored(utilities))

    def listen(
        self, precomputed: Precomputed, state: AgentState, utterance: Array, context: Array
    ) -> Float[Array, " object"]:
        """The log chance of each response, up to a constant."""
        view = self._view(precomputed, state, self._private(state, "contexts", context))
        scores = self.theory.listener(view, self._private(state, "utterances", utterance), precomputed.params)
        return self._public(state, "objects", _on_display(scores, view.object_prior))

    def observe(self, precomputed: Precomputed, state: AgentState, seen: Observation) -> AgentState:
        if self.theory.rule_state is not None:
            own = self.theory.rule_state(self.theory.world, precomputed.params)
            state = state._replace(rule_state=own.observe(state.rule_state, seen))
        seen = seen._replace(
            context=self.theory.table_number(
                self._private(state, "contexts", seen.context), precomputed.params
            ),
            target=self._private(state, "objects", seen.target),
            utterance=self._private(state, "utterances", seen.utterance),
            response=self._private(state, "objects", seen.response),
        )
        return state._replace(knowledge=self.engine.observe(precomputed, state.knowledge, seen))

    def mean_lexicon(self, precomputed: Precomputed, state: AgentState) -> Lexicon:
        by_word = self._public(state, "words", self.engine.mean_lexicon(precomputed, state.knowledge))
        return self._public(state, "objects", by_word.T).T

    def literal_listener(
        self, precomputed: Precomputed, state: AgentState, context: Array
    ) -> Float[Array, "utterance object"]:
        view = self._view(precomputed, state, self._private(state, "contexts", context))
        chances = view.expect(lambda tables: jnp.exp(tables.log_literal))
        return self._public(state, "utterances", self._public(state, "objects", chances.T).T)

    def informativity(
        self, precomputed: Precomputed, state: AgentState, context: Array
    ) -> Float[Array, "target utterance"] | None:
        """What the speaker weighs by alpha, if it has one of the rules that keep that apart from cost."""
        if self.theory.utility not in INFORMATIVITY:
            return None
        view = self._view(precomputed, state, self._private(state, "contexts", context))
        values = INFORMATIVITY[self.theory.utility](view, ())
        values = jnp.where(values < IMPOSSIBLE, -jnp.inf, values)
        return self._public(state, "objects", self._public(state, "utterances", values).T)

    def membership(self, precomputed: Precomputed, state: AgentState) -> Float[Array, " community"]:
        return self.engine.membership(precomputed, state.knowledge)

    def ess(self, state: AgentState) -> Array:
        return state.knowledge.ess

    def _view(self, precomputed: Precomputed, state: AgentState, context: Array) -> View:
        def stranger(community: ArrayLike) -> View:
            return self._view(
                precomputed,
                self.meet(
                    precomputed,
                    self.end_episode(precomputed, state),
                    strangers(self.engine.memory_shape, community),
                ),
                context,
            )

        alpha, cost, _ = self.theory.weights(precomputed.params)
        table = self.theory.table_number(context, precomputed.params)
        return View(
            expect=lambda quantity, at=(): with_ties_kept(
                self.engine.expect(precomputed, state.knowledge, table, quantity, at)
            ),
            stranger=stranger,
            world=self.theory.world,
            object_prior=context_prior(self.theory.world, context),
            alpha=alpha,
            cost=cost,
            community=state.community,
            state=state.rule_state,
        )

    def _private(self, state: AgentState, kind: str, number: Array) -> Array:
        if self.symmetries is None or getattr(self.symmetries.table, kind).shape[1] == 1:
            return number
        return jnp.asarray(getattr(self.symmetries.table, kind), jnp.int32)[state.relabelling][number]

    def _public(self, state: AgentState, kind: str, values: Array) -> Array:
        if self.symmetries is None:
            return values
        return values[jnp.asarray(getattr(self.symmetries.table, kind), jnp.int32)[state.relabelling]]


class Habits(Protocol):
    """An agent with no model of its partner: one state, whoever it meets."""

    def start(self, key: Array) -> PyTree: ...
    def speak(self, state: PyTree, target: Array, context: Array) -> Float[Array, " utterance"]: ...
    def listen(self, state: PyTree, utterance: Array, context: Array) -> Float[Array, " object"]: ...
    def observe(self, state: PyTree, seen: Observation) -> PyTree: ...


@dataclass(frozen=True)
class Heuristic:
    """Fits `Habits`, built in or a user's own, to the game."""

    habits: Callable[[World, Params], Habits]
    world: World

    @property
    def novice(self) -> Heuristic:
        return self

    def precompute(self, params: Params, key: Array) -> Precomputed:
        return ParamsOnly(params)

    def start(self, params: Params, key: Array, community: Array) -> AgentState:
        return AgentState(self.habits(self.world, params).start(key), community, jnp.int32(0))

    def succeed(self, old: AgentState, new: AgentState) -> AgentState:
        return new

    def number(self, precomputed: Precomputed, state: AgentState, name: str) -> Array:
        return precomputed.params[name]

    def record(self, state: AgentState) -> None:
        return None

    def recall(self, state: AgentState, record: None) -> AgentState:
        return state

    def meet(self, precomputed: Precomputed, state: AgentState, meeting: Meeting) -> AgentState:
        return state

    def infer(self, precomputed: Precomputed, state: AgentState) -> AgentState:
        return state

    def end_episode(self, precomputed: Precomputed, state: AgentState) -> AgentState:
        return state

    def speak(
        self, precomputed: Precomputed, state: AgentState, target: Array, context: Array
    ) -> Float[Array, " utterance"]:
        return floored(self.habits(self.world, precomputed.params).speak(state.knowledge, target, context))

    def listen(
        self, precomputed: Precomputed, state: AgentState, utterance: Array, context: Array
    ) -> Float[Array, " object"]:
        scores = self.habits(self.world, precomputed.params).listen(state.knowledge, utterance, context)
        return _on_display(scores, context_prior(self.world, context))

    def observe(self, precomputed: Precomputed, state: AgentState, seen: Observation) -> AgentState:
        return state._replace(
            knowledge=self.habits(self.world, precomputed.params).observe(state.knowledge, seen)
        )

    def ess(self, state: AgentState) -> Array:
        return jnp.array(jnp.inf)

    def mean_lexicon(self, precomputed: Precomputed, state: AgentState) -> Array:
        """It has no beliefs, where agents of another kind have theirs recorded."""
        return jnp.array(jnp.nan)

    membership = mean_lexicon


class Reinforcement(NamedTuple):
    """Roth-Erev learning: each success strengthens the tie between its utterance and its object."""

    world: World
    params: Params

    def start(self, key: Array) -> Float[Array, "utterance object"]:
        return jnp.ones((len(self.world.utterances), len(self.world.objects)))

    def speak(self, state: Array, target: Array, context: Array) -> Float[Array, " utterance"]:
        return safe_log(state[:, target]) - self.params["cost_weight"] * self.world.costs

    def listen(self, state: Array, utterance: Array, context: Array) -> Float[Array, " object"]:
        return safe_log(state[utterance])

    def observe(self, state: Array, seen: Observation) -> Array:
        reward = self.params["learning_rate"] * seen.weight * (seen.response == seen.target)
        return 1 + self.params["discount"] * (state.at[seen.utterance, seen.target].add(reward) - 1)


@dataclass(frozen=True)
class Committed:
    """Always says one utterance for an object, and hears it as that object. Others tell it nothing."""

    world: World
    utterances: tuple[int, ...]

    def __call__(self, world: World, params: Params) -> Committed:
        return self

    def start(self, key: Array) -> None:
        return None

    def speak(self, state: None, target: Array, context: Array) -> Float[Array, " utterance"]:
        return jnp.where(
            jnp.arange(len(self.world.utterances)) == jnp.array(self.utterances)[target], 0.0, LOG_ZERO
        )

    def listen(self, state: None, utterance: Array, context: Array) -> Float[Array, " object"]:
        return jnp.where(jnp.array(self.utterances) == utterance, 0.0, LOG_ZERO)

    def observe(self, state: None, seen: Observation) -> None:
        return None


def strangers(memory_shape: MemoryShape, community: ArrayLike) -> Meeting:
    """A meeting with someone new, outside any episode."""
    return Meeting(
        jnp.int32(memory_shape.episodes), jnp.int32(memory_shape.partners), jnp.asarray(community, jnp.int32)
    )


def _on_display(scores: Array, object_prior: Array) -> Array:
    return jnp.where(object_prior > 0, floored(scores), 2 * LOG_ZERO)
