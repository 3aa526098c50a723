"""Agents as the game sees them: they meet a partner, speak, listen, observe and part."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.experiment.world import World
from rsa_jax.inference.belief import Engine, Horizon, Meeting
from rsa_jax.inference.private import Private
from rsa_jax.inference.tabulated import Tabulated
from rsa_jax.model.logspace import LOG_ZERO, floored, safe_log, with_ties_kept
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.rules import Observation, View, context_prior
from rsa_jax.model.symmetry import Symmetries
from rsa_jax.model.theory import Theory


class Mind(NamedTuple):
    #: The engine's memory between episodes, or its belief within one.
    state: Any
    community: Array
    relabelling: Array


@dataclass(frozen=True)
class Reasoner:
    """An RSA agent: a theory, and an engine that holds its beliefs."""

    theory: Theory
    engine: Engine
    horizon: Horizon
    #: If given, each agent thinks under its own random one of these renamings.
    symmetries: Symmetries | None = None

    @property
    def novice(self) -> "Reasoner":
        """The same kind of agent with no room for a past, which is all that a naive listener needs."""
        blank: dict[str, Any] = {"horizon": Horizon(communities=self.horizon.communities)}
        if isinstance(self.engine, Private):  # Under the prior, a few lexicons are as good as many.
            blank["size"] = min(self.engine.size, 2048)
        return replace(self, engine=replace(self.engine, **blank))  # type: ignore[type-var]

    def prepare(self, params: Params, key: Array) -> Any:
        return self.engine.prepare(params, key)

    def start(self, params: Params, key: Array, community: Array) -> Mind:
        count = len(self.symmetries.table.words) if self.symmetries else 1
        relabelling = (jax.random.key_data(key)[0] % count).astype(jnp.int32)
        return Mind(self.engine.start(params, key), community, relabelling)

    def meet(self, kit: Any, mind: Mind, meeting: Meeting) -> Mind:
        return mind._replace(state=self.engine.meet(kit, mind.state, meeting))

    def record(self, mind: Mind) -> Any:
        """What to keep about the latest partner. This and `recall` need an engine that `archives`."""
        assert isinstance(self.engine, Tabulated)
        return self.engine.record(mind.state)

    def recall(self, params: Params, mind: Mind, record: Any) -> Mind:
        assert isinstance(self.engine, Tabulated)
        return mind._replace(state=self.engine.recall(params, mind.state, record))

    def infer(self, kit: Any, mind: Mind) -> Mind:
        return mind._replace(state=self.engine.infer(kit, mind.state))

    def part(self, kit: Any, mind: Mind) -> Mind:
        return mind._replace(state=self.engine.part(kit, mind.state))

    def speak(self, kit: Any, mind: Mind, target: Array, context: Array) -> Float[Array, " utterance"]:
        """The log chance of each utterance, up to a constant."""
        view = self._view(kit, mind, self._private(mind, "contexts", context))
        utilities = self.theory.utility(view, self._private(mind, "objects", target), kit.params)
        return self._public(mind, "utterances", floored(utilities))

    def listen(self, kit: Any, mind: Mind, utterance: Array, context: Array) -> Float[Array, " object"]:
        """The log chance of each response, up to a constant."""
        view = self._view(kit, mind, self._private(mind, "contexts", context))
        scores = self.theory.listener(view, self._private(mind, "utterances", utterance), kit.params)
        return self._public(mind, "objects", _on_display(scores, view.object_prior))

    def observe(self, kit: Any, mind: Mind, seen: Observation) -> Mind:
        seen = seen._replace(
            context=self._private(mind, "contexts", seen.context),
            target=self._private(mind, "objects", seen.target),
            utterance=self._private(mind, "utterances", seen.utterance),
            response=self._private(mind, "objects", seen.response),
        )
        return mind._replace(state=self.engine.observe(kit, mind.state, seen))

    def mean_lexicon(self, kit: Any, mind: Mind) -> Lexicon:
        by_word = self._public(mind, "words", self.engine.mean_lexicon(kit, mind.state))
        return self._public(mind, "objects", by_word.T).T

    def membership(self, kit: Any, mind: Mind) -> Float[Array, " community"]:
        return self.engine.membership(kit, mind.state)

    def ess(self, mind: Mind) -> Array:
        return mind.state.ess

    def _view(self, kit: Any, mind: Mind, context: Array) -> View:
        def stranger(community: ArrayLike) -> View:
            return self._view(
                kit, self.meet(kit, self.part(kit, mind), strangers(self.horizon, community)), context
            )

        alpha, cost, _ = self.theory.weights(kit.params)
        return View(
            expect=lambda quantity, at=(): with_ties_kept(
                self.engine.expect(kit, mind.state, context, quantity, at)
            ),
            stranger=stranger,
            world=self.theory.world,
            object_prior=context_prior(self.theory.world, context),
            alpha=alpha,
            cost=cost,
            community=mind.community,
        )

    def _private(self, mind: Mind, kind: str, number: Array) -> Array:
        if self.symmetries is None or getattr(self.symmetries.table, kind).shape[1] == 1:
            return number
        return jnp.asarray(getattr(self.symmetries.table, kind), jnp.int32)[mind.relabelling, number]

    def _public(self, mind: Mind, kind: str, values: Array) -> Array:
        if self.symmetries is None:
            return values
        return values[jnp.asarray(getattr(self.symmetries.table, kind), jnp.int32)[mind.relabelling]]


class Habits(Protocol):
    """An agent with no model of its partner: one state, whoever it meets."""

    def start(self, key: Array) -> Any: ...
    def speak(self, state: Any, target: Array, context: Array) -> Float[Array, " utterance"]: ...
    def listen(self, state: Any, utterance: Array, context: Array) -> Float[Array, " object"]: ...
    def observe(self, state: Any, seen: Observation) -> Any: ...


@dataclass(frozen=True)
class Heuristic:
    """Fits `Habits`, built in or a user's own, to the game."""

    habits: Callable[[World, Params], Habits]
    world: World

    @property
    def novice(self) -> "Heuristic":
        return self

    def prepare(self, params: Params, key: Array) -> Params:
        return params

    def start(self, params: Params, key: Array, community: Array) -> Any:
        return self.habits(self.world, params).start(key)

    def meet(self, kit: Params, mind: Any, meeting: Meeting) -> Any:
        return mind

    def infer(self, kit: Params, mind: Any) -> Any:
        return mind

    def part(self, kit: Params, mind: Any) -> Any:
        return mind

    def speak(self, kit: Params, mind: Any, target: Array, context: Array) -> Float[Array, " utterance"]:
        return floored(self.habits(self.world, kit).speak(mind, target, context))

    def listen(self, kit: Params, mind: Any, utterance: Array, context: Array) -> Float[Array, " object"]:
        scores = self.habits(self.world, kit).listen(mind, utterance, context)
        return _on_display(scores, context_prior(self.world, context))

    def observe(self, kit: Params, mind: Any, seen: Observation) -> Any:
        return self.habits(self.world, kit).observe(mind, seen)

    def ess(self, mind: Any) -> Array:
        return jnp.array(jnp.inf)


Agent = Reasoner | Heuristic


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


def strangers(horizon: Horizon, community: ArrayLike) -> Meeting:
    """A meeting with someone new, outside any episode."""
    return Meeting(
        jnp.int32(horizon.episodes), jnp.int32(horizon.partners), jnp.asarray(community, jnp.int32)
    )


def _on_display(scores: Array, object_prior: Array) -> Array:
    return jnp.where(object_prior > 0, floored(scores), 2 * LOG_ZERO)
