"""Kinds of agent within one population: who is of each, and what its table may set."""

from collections.abc import Sequence
from typing import Any

from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.world import World
from rsa_jax.text import shown

#: The keys that say who is of a kind.
MEMBERS = ("agents", "share")
#: The keys of an experiment, besides its numbers, that a kind may set for itself.
THEORY_KEYS = (
    *("agent", "meanings", "conjunction", "prior", "pooling", "recursion", "depth", "weights"),
    *("imagined_listener", "utility", "listener", "learn_from", "likelihood", "rule_state"),
)
#: What tables call the agents who are of no listed kind.
OTHERS = "others"


def as_kind(experiment: Experiment, name: str) -> Experiment:
    """The experiment with this kind's keys in place of its own."""
    own = {key: value for key, value in experiment.kinds[name].items() if key not in (*MEMBERS, "says")}
    parameters = {key: own.pop(key, value) for key, value in experiment.parameters.items()}
    return experiment.model_copy(update=own | {"parameters": parameters})


def check_kind(experiment: Experiment, name: str, world: World) -> None:
    kind = experiment.kinds[name]
    if name == OTHERS:
        raise InputError("that name stands for the agents of no kind; choose another")
    allowed = [*MEMBERS, "says", *THEORY_KEYS, *experiment.single_numbers()]
    for key in kind:
        if key not in allowed and key in Experiment.model_fields:
            raise InputError(f"{key} must be set for the whole experiment")
        if key not in allowed:
            raise unknown("key", key, allowed)
        if key in experiment.vary:
            raise InputError(f"{key} is set for each agent in [vary]")
    if len(kind.keys() & set(MEMBERS)) != 1:
        raise InputError("say who is of this kind, with either agents or share")
    if "says" in kind:
        for key in kind.keys() - {*MEMBERS, "says"}:
            raise InputError(f"{key} has no effect on an agent who always says the same")
        committed_utterances(kind["says"], world)


def committed_utterances(says: Any, world: World) -> tuple[int, ...]:
    """What a committed agent says for each object."""
    texts = list(says) if isinstance(says, list | tuple) else [says] * len(world.objects)
    if len(texts) != len(world.objects):
        raise InputError(f"says has {len(texts)} utterances for {len(world.objects)} objects")
    return tuple(map(world.utterance_index, texts))


def assign_kinds(experiment: Experiment, agents: Sequence[str]) -> tuple[int, ...]:
    """Each agent's kind, from 1, or 0 for none. A kind given by its size is spread evenly over the agents."""
    kinds, places = [0] * len(agents), {name: place for place, name in enumerate(agents)}
    numbered = list(enumerate(experiment.kinds.items(), 1))
    for number, (name, kind) in numbered:
        for agent in map(str, kind["agents"]) if _is_listed(kind) else ():
            if agent not in places:
                raise InputError(f"kinds.{name}: {unknown('agent', agent, agents)}")
            if kinds[places[agent]]:
                raise InputError(f"kinds.{name}: agent {agent!r} has a kind already")
            kinds[places[agent]] = number
    for number, (name, kind) in numbered:
        if not _is_listed(kind):
            free = [place for place, taken in enumerate(kinds) if not taken]
            count = _count(name, kind, len(agents), len(free))
            for member in range(count):
                kinds[free[(2 * member + 1) * len(free) // (2 * count)]] = number
    return tuple(kinds)


def _is_listed(kind: dict[str, Any]) -> bool:
    return isinstance(kind.get("agents"), list | tuple)


def _count(name: str, kind: dict[str, Any], agents: int, free: int) -> int:
    key = "share" if "share" in kind else "agents"
    value, stated = kind.get(key, 0), f"kinds.{name}.{key} = {shown(kind.get(key))}"
    if key == "share" and (type(value) not in (int, float) or not 0 <= value <= 1):
        raise InputError(f"{stated} must be a number from 0 to 1")
    if key == "agents" and (type(value) is not int or value < 0):
        raise InputError(f"{stated} must be a count or a list of names")
    count = int(value * agents + 0.5) if key == "share" else value
    if count > free:
        raise InputError(f"{stated} is more than the {free} agents{' of no other kind' * (free < agents)}")
    return count
