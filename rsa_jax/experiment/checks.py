"""Which combinations of keys work. The others are refused here, before any work starts."""

import math
from typing import Any

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.building import build_society, build_world, episode_shape, one_each
from rsa_jax.experiment.kinds import as_kind, check_kind
from rsa_jax.experiment.lexicons import check_lexicons
from rsa_jax.experiment.schema import NEWER_KEYS, TRACED, DesignRow, Experiment, Variation, is_code, plain_key
from rsa_jax.experiment.society import Society
from rsa_jax.experiment.topologies import TOPOLOGIES, topology_of
from rsa_jax.experiment.world import World
from rsa_jax.registry import ENGINES, MEASURES, PRIORS, PriorEntry

#: The conjunctions of each kind of meaning.
CONJUNCTIONS = {"graded": ("product",), "real": ("logit", "product"), "boolean": ("and", "product")}
REINFORCEMENT_PARAMETERS = {"learning_rate": 1.0}


def check(experiment: Experiment, design_rows: list[str] | None = None) -> None:
    _check_names(experiment)
    world = build_world(experiment)
    for name in experiment.kinds:
        try:
            check_kind(experiment, name, world)
        except InputError as error:
            raise InputError(f"kinds.{name}: {error}") from None
    society = build_society(experiment)
    _check_society(experiment, society)
    if experiment.design:
        rows = design_rows or [f"design row {n}" for n in range(1, len(experiment.design) + 1)]
        _check_design(experiment.design, rows, society, world)
    _check_sizes(experiment, world, society)
    _check_parameters(experiment)
    if experiment.agent == "rsa":
        _check_theory(experiment)
        if experiment.prior_entry:
            _check_pooling(experiment, experiment.prior_entry)
        check_lexicons(experiment, world)
    elif "beliefs" in experiment.record or experiment.unknown_from or experiment.exact:
        raise InputError("recorded beliefs, unknown_from and exact need agent = 'rsa'")
    for name in TRACED:
        check_number(experiment, name, getattr(experiment, name))
    numbers = experiment.numbers()
    for name, value in experiment.nested().items():
        if name in numbers:
            check_number(experiment, name, value)
        if not applies(experiment, name):
            raise InputError(f"{name} has no effect in this experiment")
    if experiment.repair_above is not None and len(world.utterances) < 2:
        raise InputError("repair_above needs two or more utterances")
    for name, variation in experiment.vary.items():
        _check_variation(experiment, name, variation, society)
    for name in ("code-switching", "switching"):
        if name in experiment.measures and len(society.communities) < 2:
            raise InputError(f"the measure {name!r} needs communities to be 2 or more")
    if experiment.exact:
        _check_exact(experiment, society)


def value_range(experiment: Experiment, name: str) -> tuple[float, float]:
    """The least and greatest value of a numeric parameter in this model."""
    experiment, name = _owner(experiment, name)
    if name == "repair_above" and name not in experiment.parameters:
        return 0.0, 1e7
    if name == "bias" and experiment.prior_entry:
        objects = experiment.objects if isinstance(experiment.objects, int) else len(experiment.objects)
        return experiment.prior_entry.bias_range(experiment, objects)
    if name == "cost_weight" and experiment.weights == "tradeoff":
        return 0.0, 1.0
    if name not in TRACED or name in experiment.parameters:
        return (0.0, 1e7) if name in REINFORCEMENT_PARAMETERS else (-1e30, 1e30)
    bounds = Experiment.model_fields[name].metadata
    low = max([-1e30, *(each.ge for each in bounds if hasattr(each, "ge"))])
    return float(low), float(min([1e30, *(each.le for each in bounds if hasattr(each, "le"))]))


def check_number(experiment: Experiment, name: str, value: Any) -> None:
    low, high = value_range(experiment, name)
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise InputError(f"{name} = {value!r} must be a number from {low:.4g} to {high:.4g} in this model")


def applies(experiment: Experiment, name: str) -> bool:
    """Whether a key can change this experiment's results."""
    owner, key = _owner(experiment, name)
    if name.startswith("kinds.") and key != name:
        return _applies_to_kind(owner, key)
    thinking = [each for each, kind in experiment.kinds.items() if "says" not in kind and key not in kind]
    return any(
        _applies_to_kind(each, key)
        for each in (experiment, *(as_kind(experiment, each) for each in thinking))
    )


def _owner(experiment: Experiment, name: str) -> tuple[Experiment, str]:
    """For a kind's or a change's dotted name, the experiment as that kind sees it, and the plain key."""
    if name in experiment.parameters or plain_key(name) == name:
        return experiment, name
    table, title, key = name.split(".", 2)
    return as_kind(experiment, title) if table == "kinds" else experiment, key


def _applies_to_kind(experiment: Experiment, name: str) -> bool:
    if name in experiment.parameters or (name in TRACED and experiment.has_code):
        return True
    prior = experiment.prior_entry
    rsa_keys = {key: bool(prior and key in prior.keys) for each in PRIORS.values() for key in each.keys}
    rsa_keys |= {
        "bias": rsa_keys["bias"] and experiment.lexicon is None,
        "lexicon_scale": rsa_keys["lexicon_scale"] and _has_scalable_table(experiment),
        **dict.fromkeys(("utility", "listener"), experiment.recursion != "marginal"),
        "listener_alpha": experiment.listener == "softmax" and experiment.recursion != "marginal",
        "conjunction": not experiment.is_code("meanings"),
        "learn_from": experiment.likelihood is None,
        "rule_state": experiment.is_code("utility") or experiment.is_code("listener"),
    }
    rsa_keys |= dict.fromkeys(
        ("meanings", "prior", "depth", "alpha", "weights", "imagined_listener", "recursion"), True
    )
    if name == "lexicon" and (prior is None or experiment.agent != "rsa"):
        return True  # It names the words and objects, and a user's own functions may read it.
    rsa_keys |= dict.fromkeys(("likelihood", "epsilon", "inference", "effort", "tolerance"), True)
    if name in rsa_keys:
        return rsa_keys[name] and experiment.agent == "rsa"
    if any(name in each.keys for each in TOPOLOGIES.values()):
        return name in topology_of(experiment).keys
    return {
        "grid_mode": bool(experiment.grid),
        "first_speaker": not experiment.design,
        "most_repairs": experiment.repair_above is not None,
        "turnover": not (
            experiment.agents == 2 and experiment.episodes in (None, 1) and not experiment.design
        ),
        **dict.fromkeys(("blocks", "swap_roles"), not (experiment.design and experiment.design[0].block)),
    }.get(name, True)


def _has_scalable_table(experiment: Experiment) -> bool:
    """No power changes a fit of 0 or 1."""
    tables = [experiment.lexicon or (), experiment.senses or (), *(experiment.lexicons or ())]
    values = {value for table in tables for row in table[1:] for value in row[1:]}
    return bool(values - ({0, 1} if experiment.meanings in ("graded", "boolean") else {0}))


def _check_society(experiment: Experiment, society: Society) -> None:
    for given in ("edges", "design"):
        if experiment.topology != given and getattr(experiment, given):
            raise InputError(f"{given} is set, so topology must be {given!r}, not {experiment.topology!r}")
    topology_of(experiment).check(experiment, society)
    if experiment.unknown_from and len(society.communities) < 2:
        raise InputError("unknown_from needs communities to be 2 or more")


def _check_design(design: tuple[DesignRow, ...], rows: list[str], society: Society, world: World) -> None:
    """Refuse an impossible design. `rows` says where each row came from."""
    partners: dict[tuple[int, str], str] = {}
    for where, row in zip(rows, design, strict=True):
        try:
            society.pair(row.speaker, row.listener)
            for agent, partner in ((row.speaker, row.listener), (row.listener, row.speaker)):
                booked = partners.get((row.episode, agent))
                if booked is not None and (booked != partner or row.block is None):
                    raise InputError(f"agent {agent!r} is booked twice in episode {row.episode}")
                partners[row.episode, agent] = partner
            _check_trial(row, design[0], world)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None


def _check_trial(row: DesignRow, first: DesignRow, world: World) -> None:
    if (row.block is None) != (first.block is None):
        raise InputError("either every row of a design has a block, or none has")
    if row.block is None and (row.target or row.context):
        raise InputError("a design that fixes targets or contexts needs a block column")
    if row.target:
        world.object_index(row.target)
    if row.context:
        world.context_objects(row.context)
        if row.target not in row.context:
            raise InputError(f"a fixed context needs a target within it, not {row.target!r}")


def _check_sizes(experiment: Experiment, world: World, society: Society) -> None:
    limits.NAME_BYTES.check(len(experiment.name.encode(errors="replace")))
    limits.EPISODES.check(max(society.episodes, experiment.contact_from, experiment.unknown_from or 1))
    blocks, block_size = episode_shape(experiment, world)
    limits.BLOCKS.check(society.episodes * blocks)
    pairs = topology_of(experiment).most_pairs(society)
    limits.TRIALS.check(society.episodes * pairs * blocks * block_size)
    if experiment.agent == "rsa" and society.episodes > 1:
        # A count of each possible observation, and a Gaussian message to each community.
        record = 2 * len(world.contexts) * len(world.utterances) * len(world.objects)
        if experiment.prior_entry and "community_sd" in experiment.prior_entry.keys:
            record += max(2, len(society.communities)) * (min(32, math.prod(world.shape)) + 1) ** 2
        limits.REMEMBERED.check(
            len(society.agents) * topology_of(experiment).most_partners(experiment, society) * record
        )
    if experiment.effort and applies(experiment, "effort"):
        limits.EFFORT.check(experiment.effort)


def _check_parameters(experiment: Experiment) -> None:
    for name, value in experiment.parameters.items():
        if name in Experiment.model_fields and name not in NEWER_KEYS:
            raise InputError(f"parameters.{name} is a built-in key; set it above [parameters]")
        try:
            numeric = bool(np.isfinite(np.array(value, dtype=float)).all())
        except TypeError, ValueError:
            numeric = False
        if not numeric:
            raise InputError(f"parameters.{name} must be a finite number or a rectangular array of them")
        if not isinstance(value, list):
            check_number(experiment, name, value)


def _check_names(experiment: Experiment) -> None:
    if not experiment.is_code("prior") and experiment.prior not in PRIORS:
        raise unknown("prior", experiment.prior, PRIORS)
    if experiment.inference not in ("auto", *ENGINES):
        raise unknown("inference", experiment.inference, ("auto", *ENGINES))
    for measure in experiment.measures:
        if not is_code(measure) and measure not in MEASURES:
            raise unknown("measure", measure, MEASURES)


def _check_theory(experiment: Experiment) -> None:
    if not experiment.is_code("meanings"):
        priors = [name for name, prior in PRIORS.items() if experiment.meanings in prior.meanings]
        for name, allowed in (("conjunction", CONJUNCTIONS[str(experiment.meanings)]), ("prior", priors)):
            if not experiment.is_code(name) and getattr(experiment, name) not in allowed:
                raise InputError(
                    f"meanings = {experiment.meanings!r} needs {name} to be "
                    f"{' or '.join(map(repr, allowed))}, not {getattr(experiment, name)!r}"
                )
    for name in ("utility", "listener") if experiment.recursion == "marginal" else ():
        if experiment.is_code(name):
            raise InputError(
                f"recursion = 'marginal' has rules of its own, so {name} cannot be your function"
            )
    if list(experiment.fits) != sorted(set(experiment.fits)):
        raise InputError("fits must rise from each value to the next")
    if not experiment.feedback and experiment.learn_from == "target" and experiment.likelihood is None:
        raise InputError(
            "without feedback no listener sees the target; set learn_from to response or utterance"
        )


def _check_pooling(experiment: Experiment, prior: PriorEntry) -> None:
    if "pooling" in prior.keys and experiment.pooling not in prior.poolings:
        raise InputError(
            f"prior {experiment.prior!r} has no {experiment.pooling} pooling; "
            f"it takes {' or '.join(prior.poolings)}"
        )


def _check_variation(experiment: Experiment, name: str, variation: Variation, society: Society) -> None:
    scalars = experiment.single_numbers()
    if name not in scalars:
        raise unknown("parameter in [vary]", name, scalars)
    if not applies(experiment, name):
        raise InputError(f"vary.{name} has no effect in this experiment")
    if len(variation.model_dump(exclude_none=True)) != 1:
        raise InputError(f"vary.{name} needs exactly one of agents, communities, uniform and lognormal")
    for things, names in (("agents", society.agents), ("communities", society.communities)):
        if getattr(variation, things) is not None:
            one_each(f"vary.{name}.{things}", getattr(variation, things), len(names), things)
    if variation.uniform and variation.uniform[0] > variation.uniform[1]:
        raise InputError(f"vary.{name}.uniform must give the lower end first")
    for value in extremes(variation):
        check_number(experiment, name, value)


def extremes(variation: Variation) -> tuple[float, float]:
    """The range of a varying parameter. A lognormal is cut at three sds."""
    if variation.lognormal:
        median, sd = variation.lognormal
        return median * math.exp(-3 * min(sd, 100)), median * math.exp(3 * min(sd, 100))
    values = variation.agents or variation.communities or variation.uniform or ()
    return min(values), max(values)


def _check_exact(experiment: Experiment, society: Society) -> None:
    if len(society.agents) > 2 or society.episodes > 1 or experiment.design:
        raise InputError("exact curves are for one dyad in one episode, without a design")
    for name in ("post_test", "measures", "record", "vary"):
        if getattr(experiment, name):
            raise InputError(f"exact curves have no runs, so {name} must be unset")
    for name in ("kinds", "changes", "rule_state", "repair_above"):
        if getattr(experiment, name) not in (None, {}):
            raise InputError(f"exact curves are not worked out with {name}; sample runs instead")
