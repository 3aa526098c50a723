"""Tracing users' functions once: to refuse a mistake with its cause, and to know them by what they compute.

A function may read globals or files that have changed since the last call. Its trace shows that, so a
kernel is compiled again when the trace differs, and only then.
"""

import hashlib
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal

from rsa_jax.errors import InputError, blaming
from rsa_jax.experiment.code import definition
from rsa_jax.experiment.imports import LIBRARIES, is_users
from rsa_jax.experiment.schema import FUNCTION_KEYS, Experiment
from rsa_jax.experiment.world import World
from rsa_jax.inference.constants import fresh, fresh_constants
from rsa_jax.inference.sites import trace_prior
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Observation, Tables, View

#: How many lexicons the example tables have; no other axis is likely to be as long.
EXAMPLE_LEXICONS = 61
#: A new function is traced this many more times, so that even a coin toss within it shows.
RETRACES = 10
JITTED = type(jax.jit(abs))


class Example(NamedTuple):
    """Stand-ins for all that a user's function may be given."""

    params: Params
    key: Array
    lexicon: Array
    tables: Tables
    seen: Observation
    object_prior: Array
    alpha: Array
    cost: Array
    community: Array
    #: What the experiment's `rule_state` keeps.
    state: Any = None

    def view(self, world: World, shift: Any = 0.0) -> View:
        """`shift` makes the trace depend on which stranger is asked about."""
        return View(
            expect=lambda quantity, at=(): quantity(self.tables)[at].mean(axis=-1) + shift,
            stranger=lambda community: self.view(world, shift + 1e-6 * (1 + jnp.asarray(community))),
            world=world,
            object_prior=self.object_prior,
            alpha=self.alpha,
            cost=self.cost,
            community=self.community,
            state=self.state,
        )


class TracedFunction:
    """A user's function, known by the checksum of its trace. Equal ones share their kernels."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.checksum = function, ""

    def __call__(self, *arguments: Any) -> Any:
        return _call(self.function, *arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self.checksum == other.checksum

    def __hash__(self) -> int:
        return hash(self.checksum)


class TracedAgent(TracedFunction):
    """A function that returns an agent or a rule's state, whose methods are the user's code too."""

    def __call__(self, *arguments: Any) -> Any:
        with fresh_constants():
            agent = self.function(*arguments)
        names = "start", "speak", "listen", "observe"
        return SimpleNamespace(
            **{name: partial(_call, getattr(agent, name)) for name in names if hasattr(agent, name)}
        )


#: By checksum, the functions that cached kernels or running jobs still hold.
_in_use: WeakValueDictionary[str, TracedFunction] = WeakValueDictionary()


def with_traced_functions(experiment: Experiment, world: World) -> Experiment:
    """The experiment with a checked `TracedFunction` in place of each function that JAX will trace."""
    used = FUNCTION_KEYS if experiment.agent == "rsa" else ("agent",)
    traced: dict[str, TracedFunction] = {}
    for name in filter(experiment.is_code, used):
        with blaming(name), jax.enable_x64(False):
            traced[name] = _identified(name, experiment.model_copy(update=traced), world)
    return experiment.model_copy(update=traced)


def _identified(name: str, experiment: Experiment, world: World) -> TracedFunction:
    function = getattr(experiment, name)
    traced = (TracedAgent if name in ("agent", "rule_state") else TracedFunction)(function)
    trace = partial(_trace, partial(EXERCISES[name], traced, world), _example(experiment, world, name))
    first = trace()
    if helpers := _jitted_helpers(function, first):
        for helper in helpers:
            helper.clear_cache()
        first = trace()
    checksum = _checksum(first)
    traced.checksum = f"{name}-{uuid.uuid4().hex if _calls_python(first) else checksum}"
    if traced.checksum not in _in_use and any(_checksum(trace()) != checksum for _ in range(RETRACES)):
        raise InputError(
            f"the {name} function gives something else each time, and JAX would freeze one draw; "
            "draw random numbers only with numpyro.sample, in a prior"
        )
    # A cached kernel may be traced again, and what its own function reads may have changed since.
    known = _in_use.setdefault(traced.checksum, traced)
    known.function = function
    return known


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with fresh_constants():
        return jax.tree.map(fresh, function(*arguments))


def _jitted_helpers(function: Callable[..., Any], trace: tuple[Any, Any]) -> list[Any]:
    """The user's jitted functions in this trace. JAX keeps theirs, whatever becomes of their globals."""
    called = {str(step.params.get("name")) for jaxpr in _jaxprs(trace[0]) for step in jaxpr.eqns}
    modules = [vars(module) for module in list(sys.modules.values()) if is_users(module)]
    namespaces = [getattr(definition(function), "__globals__", {}), *modules]
    return [
        value
        for namespace in namespaces
        for value in list(namespace.values())
        if type(value) is JITTED
        and getattr(value, "__name__", "") in called
        and value.__module__.partition(".")[0] not in LIBRARIES
    ]


@fresh_constants()
def _exercise_prior(prior: Callable[..., Any], world: World, example: Example) -> Any:
    lexicon, sites = trace_prior(prior, world, example.params, {}, example.key)
    if lexicon.shape != world.shape:
        raise InputError(
            f"the prior returns shape {lexicon.shape}; a lexicon is words by objects, {world.shape}"
        )
    return lexicon, {name: site.distribution.log_prob(site.value) for name, site in sites.items()}


def _exercise_meanings(meanings: Callable[..., Any], world: World, example: Example) -> Any:
    shape = len(world.utterances), len(world.objects)
    return _of_shape("meanings", shape, meanings(example.lexicon, world, example.params))


def _exercise_utility(utility: Callable[..., Any], world: World, example: Example) -> Any:
    utilities = utility(example.view(world), example.seen.target, example.params)
    return _of_shape("utility", (len(world.utterances),), utilities)


def _exercise_listener(listener: Callable[..., Any], world: World, example: Example) -> Any:
    scores = listener(example.view(world), example.seen.utterance, example.params)
    return _of_shape("listener", (len(world.objects),), scores)


def _exercise_likelihood(likelihood: Callable[..., Any], world: World, example: Example) -> Any:
    scores = likelihood(example.tables, example.seen, example.params)
    return _of_shape("likelihood", example.tables.speaker.shape[-1:], scores)


def _exercise_agent(agent: Callable[..., Any], world: World, example: Example) -> Any:
    habits, seen = agent(world, example.params), example.seen
    state = habits.start(example.key)
    speaking = habits.speak(state, seen.target, seen.context)
    listening = habits.listen(state, seen.utterance, seen.context)
    return (
        _of_shape("agent's speak", (len(world.utterances),), speaking),
        _of_shape("agent's listen", (len(world.objects),), listening),
        # A scan, as in a game, insists that the state keeps its shapes and types.
        jax.lax.scan(lambda now, _: (habits.observe(now, seen), None), state, length=1)[0],
    )


def _exercise_rule_state(rule_state: Callable[..., Any], world: World, example: Example) -> Any:
    own = rule_state(world, example.params)
    return jax.lax.scan(
        lambda now, _: (own.observe(now, example.seen), None), own.start(example.key), length=1
    )[0]


#: For each key, how to call its function on an example.
EXERCISES = {
    "prior": _exercise_prior,
    "meanings": _exercise_meanings,
    "utility": _exercise_utility,
    "listener": _exercise_listener,
    "likelihood": _exercise_likelihood,
    "agent": _exercise_agent,
    "rule_state": _exercise_rule_state,
}


def _of_shape(name: str, shape: tuple[int, ...], value: Any) -> Array:
    value = jnp.asarray(value)
    if value.shape != shape:
        raise InputError(f"the {name} function returns shape {value.shape}, not {shape}")
    return value


def _example(experiment: Experiment, world: World, key: str) -> Example:
    def abstract(*shape: int, dtype: Any = np.float32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype)

    utterances, objects, index = len(world.utterances), len(world.objects), abstract(dtype=np.int32)
    example = Example(
        params={name: abstract(*np.shape(value)) for name, value in experiment.numbers().items()},
        key=jax.eval_shape(jax.random.key, 0),
        lexicon=abstract(*world.shape),
        tables=Tables(*[abstract(utterances, objects, EXAMPLE_LEXICONS)] * len(Tables._fields)),
        seen=Observation(abstract(dtype=bool), index, index, index, index, abstract()),
        object_prior=abstract(objects),
        alpha=abstract(),
        cost=abstract(utterances),
        community=index,
    )
    rule_state = experiment.rule_state
    if key in ("utility", "listener") and callable(rule_state):
        return example._replace(
            state=jax.eval_shape(lambda own: rule_state(world, own.params).start(own.key), example)
        )
    return example


def _trace(function: Callable[[Example], Any], example: Example) -> tuple[Any, Any]:
    """The jaxpr, and the shapes of the results, which name a prior's sites."""
    # A new lambda, or JAX would answer from its cache.
    return jax.make_jaxpr(lambda example: function(example), return_shape=True)(example)


def _checksum(trace: tuple[Any, Any]) -> str:
    # The printed jaxpr has the operations, but leaves out arrays and shows some objects' addresses.
    digest = hashlib.sha256(re.sub(r" at 0x[0-9a-fA-F]+", "", str(trace)).encode())
    for jaxpr in _jaxprs(trace[0]):
        variables = [*(variable for step in jaxpr.eqns for variable in step.invars), *jaxpr.outvars]
        literals = [variable.val for variable in variables if isinstance(variable, Literal)]
        for constant in [*jaxpr.consts, *literals]:
            if isinstance(constant, jax.core.Tracer):
                raise ValueError(
                    "it keeps a JAX array from one call to the next; cache a NumPy array instead"
                )
            is_key = hasattr(constant, "dtype") and jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


def _calls_python(trace: tuple[Any, Any]) -> bool:
    """A callback does what no trace can show. Printing is harmless."""
    names = {step.primitive.name for jaxpr in _jaxprs(trace[0]) for step in jaxpr.eqns}
    return any("callback" in name and "debug" not in name for name in names)


def _jaxprs(value: Any) -> Iterator[Any]:
    """A jaxpr and all those within it."""
    if isinstance(value, tuple | list):
        for each in value:
            yield from _jaxprs(each)
    elif hasattr(value, "eqns"):
        yield value
        yield from _jaxprs([parameter for step in value.eqns for parameter in step.params.values()])
