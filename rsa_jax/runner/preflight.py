"""Trying users' own functions once, so that a mistake is refused with its cause before any work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp

from rsa_jax.errors import InputError, RsaJaxError
from rsa_jax.inference.enumeration import lexicon_sites
from rsa_jax.model.rules import Observation, View, context_prior
from rsa_jax.model.theory import build_theory
from rsa_jax.runner.structure import Structure

DRAWS = 64


def try_user_code(structure: Structure, check_values: bool) -> None:
    """Check every shape, and unless other settings may fare better, that nothing is NaN."""
    experiment, world = structure.experiment, structure.world
    if not experiment.has_code:
        return
    params, zero = jax.tree.map(jnp.asarray, structure.params), jnp.int32(0)
    seen = Observation(jnp.array(True), zero, zero, zero, zero, jnp.array(1.0))
    utterances, objects = len(world.utterances), len(world.objects)

    def attempt(name: str, shape: tuple[int, ...], call: Callable[[], Any], cause: str = "") -> Any:
        with _blaming(name):
            value = jnp.asarray(jax.jit(call)())
        if value.shape != shape:
            raise InputError(f"the {name} function returns shape {value.shape}, not {shape}")
        if check_values and (jnp.isnan(value) | (value == jnp.inf)).any():
            raise InputError(f"the {name} function gives NaN or infinity{cause}")
        return value

    if callable(experiment.agent):
        with _blaming("agent"):
            habits = experiment.agent(world, params)
            state = habits.start(jax.random.key(0))
            jax.eval_shape(
                lambda: jax.lax.scan(lambda now, _: (habits.observe(now, seen), None), state, length=1)
            )
        attempt("agent's speak", (utterances,), lambda: habits.speak(state, zero, zero))
        attempt("agent's listen", (objects,), lambda: habits.listen(state, zero, zero))
        return
    theory, keys = build_theory(experiment, world), jax.random.split(jax.random.key(0), DRAWS)
    with _blaming("prior"):
        sites = structure.sites
    lexicons = attempt(
        "prior",
        (*world.shape, DRAWS),
        lambda: jax.vmap(lambda key: sites.run(params, {}, key)[0], 0, -1)(keys),
    )
    if sites.discrete and all(site.options for site in lexicon_sites(sites)):
        _check_lexicon_is_discrete(structure, keys)
    attempt(
        "meanings",
        (utterances, objects),
        lambda: theory.meaning(lexicons[..., 0], world, params),
        "; are the prior's values in the range of these meanings?",
    )
    tables = jax.jit(lambda: theory.tables(lexicons, 0, params))()
    alpha, cost, _ = theory.weights(params)
    view: View = View(
        lambda quantity, at=(): quantity(tables)[at].mean(axis=-1),
        lambda _: view,
        world,
        context_prior(world, 0),
        alpha,
        cost,
        zero,
    )
    attempt("utility", (utterances,), lambda: theory.utility(view, zero + world.contexts[0][0], params))
    attempt("listener", (objects,), lambda: theory.listener(view, zero, params))
    attempt("likelihood", (DRAWS,), lambda: theory.likelihood(tables, seen, params))


def _check_lexicon_is_discrete(structure: Structure, keys: jax.Array) -> None:
    sites = structure.sites
    trace = sites.run(structure.params, {}, keys[0])[1]
    lowest = {site.name: trace[site.name]["value"] for site in lexicon_sites(sites)}
    lexicons = jax.vmap(lambda key: sites.run(structure.params, lowest, key)[0])(keys)
    if (lexicons != lexicons[0]).any():
        raise InputError("a discrete prior's lexicon must depend only on its 'partner' sites")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except RsaJaxError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [""])[0]
        raise InputError(f"the {name} function failed: {type(error).__name__}: {cause}") from error
