"""Plans for a population: one for each kind of agent, joined into one."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from rsa_jax.experiment.kinds import committed_utterances
from rsa_jax.experiment.schema import plain_key
from rsa_jax.game.agents import Committed, Heuristic
from rsa_jax.game.kinds import Kinds, OwnNumbers, with_own
from rsa_jax.inference.engine import Engine
from rsa_jax.registry import ENGINES
from rsa_jax.runner.plan import Numbers, Plan
from rsa_jax.runner.planning import number_ranges, plans_for_one_kind
from rsa_jax.runner.structure import Structure


def make_plans(
    structure: Structure,
    numbers: Numbers,
    free: Collection[str] = (),
    engines: Mapping[str, type[Engine] | str] = ENGINES,
) -> tuple[list[Plan], np.ndarray]:
    """The distinct plans of these settings, at their engines' starting effort, and which one each takes.

    Kernels leave out the arithmetic that the numbers make needless, such as a discount of 1. The parameters
    in `free` may change afterwards, and so keep theirs.
    """
    experiment, free = structure.experiment, set(map(plain_key, free))
    plans, plan_of = plans_for_one_kind(structure, numbers, free, engines)
    if experiment.kinds:
        own_numbers = [_own_numbers(structure, name) for name in experiment.kinds]
        by_kind = [(plans, plan_of)]
        for (name, kind), own in zip(experiment.kinds.items(), own_numbers, strict=True):
            if "says" in kind:
                habits = Committed(structure.world, committed_utterances(kind["says"], structure.world))
                by_kind.append(([Plan(structure, Heuristic(habits, structure.world))], 0 * plan_of))
            else:
                by_kind.append(
                    plans_for_one_kind(structure.as_kind(name), with_own(numbers, own), free, engines)
                )
        combinations, plan_of = np.unique([which for _, which in by_kind], axis=1, return_inverse=True)
        plans = [
            _joined(
                structure, [own[number] for (own, _), number in zip(by_kind, each, strict=True)], own_numbers
            )
            for each in combinations.T
        ]

    lapses = "lapse" in free or number_ranges(experiment, numbers, of_all_kinds=True)[1]["lapse"].any()
    plans = [replace(plan, lapses=bool(lapses) and "lapse" not in experiment.parameters) for plan in plans]
    for plan in plans:
        plan.check_size()
    return plans, plan_of


def _own_numbers(structure: Structure, name: str) -> OwnNumbers:
    """A kind's own number also stands in for every later change to it. A committed agent never lapses."""
    experiment, kind = structure.experiment, structure.experiment.kinds[name]
    sources = {key: f"kinds.{name}.{key}" for key in kind} if "says" not in kind else {"lapse": None}
    return tuple(
        (number, sources[plain_key(number)])
        for number in experiment.numbers()
        if plain_key(number) in sources and not number.startswith("kinds.")
    )


def _joined(structure: Structure, parts: list[Plan], own_numbers: list[OwnNumbers]) -> Plan:
    agents = tuple(plan.agent for plan in parts if not isinstance(plan.agent, Kinds))
    names = dict.fromkeys(plan.engine_name for plan in parts if plan.engine) or ["none"]
    float64 = any(plan.float64 for plan in parts) and not any(plan.effort for plan in parts)
    return Plan(structure, Kinds(agents, ((), *own_numbers)), "+".join(names), float64)
