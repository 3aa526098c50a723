"""Running a model with users' functions once, so that values it cannot use are refused before any work."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from rsa_jax.errors import InputError
from rsa_jax.experiment.world import World
from rsa_jax.game.compiling import compiled
from rsa_jax.inference.distributions import piles_up
from rsa_jax.inference.enumeration import lexicon_sites
from rsa_jax.inference.sites import Sites
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Observation, context_prior
from rsa_jax.model.theory import Theory
from rsa_jax.runner.structure import Structure
from rsa_jax.runner.theories import build_theory
from rsa_jax.runner.user_functions import EXERCISES, Example, TracedFunction

DRAWS = 256
NOT_DISCRETE = "a discrete prior's lexicon must depend only on its 'partner' sites"
#: The message of each fault, in the order in which one leads to the next.
FAULTS = {
    "dependence": NOT_DISCRETE,
    "prior": "the prior function gives NaN or infinity",
    "edges": (
        "a site of the prior has too many draws at the very edge of its range to be sampled; "
        "write it as a function of a Normal, Beta, Gamma or Dirichlet site"
    ),
    "meanings": (
        "the meanings function gives NaN or infinity; are the prior's values in the range of these meanings?"
    ),
    **{
        name: f"the {name} function gives NaN or infinity"
        for name in ("utility", "listener", "likelihood", "agent's speak", "agent's listen")
    },
}


def try_user_code(structure: Structure, check_values: bool) -> None:
    """Without `check_values`, faults that other numbers might not have are let through."""
    for each in (structure, *map(structure.as_kind, structure.kind_experiments)):
        _try_one_kind(each, check_values)


def _try_one_kind(structure: Structure, check_values: bool) -> None:
    experiment, world = structure.experiment, structure.world
    if isinstance(experiment.agent, TracedFunction):
        find_faults = compiled(_agent_faults, experiment.agent, world)
    elif experiment.agent == "rsa" and experiment.has_code:
        find_faults = compiled(_theory_faults, build_theory(experiment, world), structure.sites)
    else:
        return
    with jax.enable_x64(False):
        faults = jax.device_get(find_faults(structure.params))
    for name, message in FAULTS.items():
        if faults.get(name) and (check_values or message == NOT_DISCRETE):
            raise InputError(message)


def _agent_faults(agent: TracedFunction, world: World, params: Params) -> dict[str, Array]:
    habits, seen = agent(world, params), _observation(world)
    state = habits.start(jax.random.key(0))
    return {
        "agent's speak": _is_unusable(habits.speak(state, seen.target, seen.context)),
        "agent's listen": _is_unusable(habits.listen(state, seen.utterance, seen.context)),
    }


def _theory_faults(theory: Theory, sites: Sites, params: Params) -> dict[str, Array]:
    world, keys = theory.world, jax.random.split(jax.random.key(0), DRAWS)
    lexicons = jax.vmap(lambda key: sites.run(params, {}, key)[0], 0, -1)(keys)
    faults = {"prior": _is_unusable(lexicons)}
    if not sites.discrete:
        faults["edges"] = piles_up(jnp.concatenate(jax.vmap(partial(sites.draw, params), 0, -1)(keys)))
    elif all(site.options for site in lexicon_sites(sites)):
        drawn = sites.run(params, {}, keys[0])[1]
        lowest = {site.name: drawn[site.name].value for site in lexicon_sites(sites)}
        alike = jax.vmap(lambda key: sites.run(params, lowest, key)[0])(keys)
        faults["dependence"] = (jnp.abs(alike - alike[0]) > 0).any()
    alpha, cost, _ = theory.weights(params)
    example = Example(
        params=params,
        key=keys[0],
        lexicon=lexicons[..., 0],
        tables=theory.tables(lexicons, 0, params),
        seen=_observation(world),
        object_prior=context_prior(world, 0),
        alpha=alpha,
        cost=cost,
        community=jnp.int32(0),
        state=theory.rule_state and theory.rule_state(world, params).start(keys[0]),
    )
    pieces: dict[str, Callable[..., Array]] = {
        "meanings": theory.meaning,
        "utility": theory.utility,
        "listener": theory.listener,
        "likelihood": theory.likelihood,
    }
    return faults | {
        name: _is_unusable(EXERCISES[name](piece, world, example)) for name, piece in pieces.items()
    }


def _observation(world: World) -> Observation:
    zero, shown = jnp.int32(0), jnp.int32(world.contexts[0][0])
    return Observation(jnp.array(True), zero, shown, zero, shown, jnp.array(1.0))


def _is_unusable(values: Array) -> Array:
    values = jnp.asarray(values)
    return (jnp.isnan(values) | (values == jnp.inf)).any()
