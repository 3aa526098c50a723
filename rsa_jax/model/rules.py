"""How an agent chooses, given its belief, and how it scores what its partner did."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.experiment.world import World
from rsa_jax.model.logspace import LOG_ZERO, from_best, safe_log
from rsa_jax.model.meanings import Params
from rsa_jax.model.recursion import Table

#: What may stand between an array's square brackets.
type Index = ArrayLike | slice | tuple[ArrayLike | slice, ...]


class Tables(NamedTuple):
    """A partner who knows the lexicon, in one context. The last axis runs over lexicons."""

    log_literal: Table
    log_speaker: Table
    log_listener: Table
    #: The listener whom a speaker imagines: the literal or the pragmatic one.
    log_imagined: Table
    speaker: Table
    listener: Table
    imagined: Table
    #: S1 before `epsilon` is mixed in, which only the marginal recursion needs.
    log_s1: Table | None = None


class Observation(NamedTuple):
    """One trial as one of its players saw it."""

    spoke: Array
    context: Array
    target: Array
    utterance: Array
    response: Array
    #: 0 where the player saw nothing to learn from, as a speaker without feedback does.
    weight: Array


class Expect(Protocol):
    def __call__(self, quantity: Callable[[Tables], Array], at: Index = ()) -> Array:
        """The expectation of a function of the tables that keeps their last axis, indexed by `at`.

        Indexing here, rather than before or after, lets each engine do it where it is cheapest.
        """


class View(NamedTuple):
    """What a decision rule may ask about the partner."""

    expect: Expect
    #: The same view of a stranger from the given community.
    stranger: Callable[[ArrayLike], View]
    world: World
    #: The prior over objects; 0 outside the context.
    object_prior: Float[Array, " object"]
    #: The speaker's weight on informativity, and each utterance's weighted cost.
    alpha: Array
    cost: Float[Array, " utterance"]
    #: The agent's own community, from 0.
    community: Array
    #: What the experiment's `rule_state` has kept for this agent.
    state: Any = None


class RuleState(Protocol):
    """A state that a user's rules keep beside the belief, such as priming."""

    def start(self, key: Array) -> Any: ...
    def observe(self, state: Any, seen: Observation) -> Any: ...


Utility = Callable[[View, Array, Params], Float[Array, " utterance"]]
ListenerRule = Callable[[View, Array, Params], Float[Array, " object"]]
LikelihoodRule = Callable[[Tables, Observation, Params], Float[Array, " lexicon"]]


def _log_mean(view: View, at: Index) -> Array:
    return safe_log(view.expect(lambda tables: tables.imagined, at))


def _mean_log(view: View, at: Index) -> Array:
    return view.expect(lambda tables: tables.log_imagined, at)


def log_mean_utility(view: View, target: Array, params: Params) -> Float[Array, " utterance"]:
    """alpha · log E[M(target|u)] − cost(u)"""
    return view.alpha * from_best(_log_mean(view, jnp.s_[:, target]), axis=0) - view.cost


def mean_log_utility(view: View, target: Array, params: Params) -> Float[Array, " utterance"]:
    """alpha · E[log M(target|u)] − cost(u)"""
    return view.alpha * from_best(_mean_log(view, jnp.s_[:, target]), axis=0) - view.cost


#: The term that each of those utilities weighs by alpha.
INFORMATIVITY: dict[Utility, Callable[[View, Index], Array]] = {
    log_mean_utility: _log_mean,
    mean_log_utility: _mean_log,
}


def mean_listener(view: View, utterance: Array, params: Params) -> Float[Array, " object"]:
    """log E[Ln(o|utterance)]"""
    return safe_log(view.expect(lambda tables: tables.listener, utterance))


def softmax_listener(view: View, utterance: Array, params: Params) -> Float[Array, " object"]:
    """listener_alpha · E[log Sn(utterance|o)] + log P(o)"""
    evidence = view.expect(lambda tables: tables.log_speaker, utterance)
    evidence = from_best(jnp.where(view.object_prior > 0, evidence, LOG_ZERO), axis=0)
    return params["listener_alpha"] * evidence + safe_log(view.object_prior)


@dataclass(frozen=True)
class PartnerLikelihood:
    """A speaker scores the response under its imagined listener, a listener the utterance under Sn."""

    learn_from: str
    world: World

    def __call__(self, tables: Tables, seen: Observation, params: Params) -> Float[Array, " lexicon"]:
        cell = seen.utterance, self.telling_object(seen)
        heard = tables.log_speaker[cell]
        if self.learn_from == "utterance":
            prior = context_prior(self.world, seen.context)
            said = tables.log_speaker[seen.utterance]
            heard = jax.nn.logsumexp(said + safe_log(prior / prior.sum())[:, None], axis=0)
        return jnp.where(seen.spoke, tables.log_imagined[cell], heard)

    def telling_object(self, seen: Observation) -> Array:
        """The one of target and response that the likelihood depends on."""
        return (
            jnp.where(seen.spoke, seen.response, seen.target)
            if self.learn_from == "target"
            else seen.response
        )


def context_prior(world: World, context: ArrayLike) -> Float[Array, " object"]:
    priors = world.in_context * world.object_prior
    return jnp.asarray(priors[0]) if len(priors) == 1 else jnp.asarray(priors)[context]


def with_lapse(chances: Float[Array, " option"], lapse: Array | None, among: ArrayLike) -> Array:
    """With the chance `lapse`, a uniform choice `among` the options that are marked."""
    if lapse is None:
        return chances
    options = jnp.broadcast_to(jnp.asarray(among), chances.shape)
    return (1 - lapse) * chances + lapse * options / options.sum(axis=-1, keepdims=True)


def cumulative(probabilities: Float[Array, "*batch option"]) -> Float[Array, "*batch option"]:
    return jnp.cumsum(probabilities, axis=-1)


def pick(cumulative: Float[Array, " option"], uniform: Array) -> Array:
    """The option that a uniform number in (0, 1) falls on, or −1 if the probabilities are NaN."""
    total = cumulative[-1]
    return jnp.where(total > 0, jnp.sum(cumulative[:-1] < uniform * total), -1)
