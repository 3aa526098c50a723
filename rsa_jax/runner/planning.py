"""Planning for one kind of agent: from its settings' numbers to the engines that hold its beliefs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rsa_jax.errors import InputError
from rsa_jax.experiment.checks import extremes
from rsa_jax.experiment.schema import FUNCTION_KEYS, SDS, Experiment, plain_key
from rsa_jax.game.agents import Heuristic, Reasoner, Reinforcement
from rsa_jax.game.kinds import Agent
from rsa_jax.inference.engine import Engine, Pooling, Sharing
from rsa_jax.inference.shared_lexicons import SharedLexicons
from rsa_jax.inference.sites import read_sites
from rsa_jax.model.priors import COMMUNITY, PARTNER, POPULATION, NormalLevels
from rsa_jax.registry import resolve
from rsa_jax.runner.plan import Numbers, Plan
from rsa_jax.runner.structure import Structure
from rsa_jax.runner.theories import build_theory

#: Above this alpha, float32 rounding can tilt a true tie.
ROUNDING_ALPHA = 256
#: The built-in parameters that the recursion reads.
IN_TABLES = ("alpha", "cost_weight", "epsilon")


class Regime(NamedTuple):
    """All that planning needs to know of one setting's numbers."""

    pooling: Pooling
    #: The share of the prior's variance that is one partner's own, to three decimals; 1 if that is unknown.
    partner_share: float
    fades: bool
    biased: bool


def plans_for_one_kind(
    structure: Structure, numbers: Numbers, free: Collection[str], engines: Mapping[str, type[Engine] | str]
) -> tuple[list[Plan], np.ndarray]:
    """As `make_plans`, for agents who all have the experiment's own keys."""
    experiment, count = structure.experiment, len(numbers["alpha"])
    if experiment.agent != "rsa":
        habits = experiment.agent if callable(experiment.agent) else Reinforcement
        return [Plan(structure, Heuristic(habits, structure.world))], np.zeros(count, int)
    _check_prior(structure)
    low, high = number_ranges(experiment, numbers)
    sharp = bool(
        (np.maximum(high["alpha"] ** experiment.depth, high["listener_alpha"]) > ROUNDING_ALPHA).any()
    )
    guesses = "epsilon" in free or bool(high["epsilon"].any())
    always_guesses = "epsilon" not in free and bool((low["epsilon"] > 1e-30).all())
    can_rule_out = experiment.has_code or (structure.prior.has_zeros and not always_guesses)

    @cache
    def engine_for(regime: Regime) -> tuple[str, Engine]:
        theory = replace(
            build_theory(experiment, structure.world),
            guesses=guesses,
            fades=regime.fades,
            can_rule_out=can_rule_out,
            periods=structure.periods.of(
                [*IN_TABLES, *(experiment.parameters if experiment.has_code else ())]
            ),
        )
        sites = structure.unpooled_sites if regime.pooling is Pooling.NONE else structure.sites
        candidates = (
            (name, resolve(entry)(theory, sites, structure.memory_shape, regime.pooling))
            for name, entry in engines.items()
        )
        return _choose_engine(candidates, experiment, regime.partner_share)

    regimes, regime_of = _regimes(structure, low, high, free)
    plans: dict[tuple[Agent, bool], Plan] = {}
    places = []
    for regime in regimes:
        name, engine = engine_for(regime)
        float64 = not engine.effort and _needs_float64(structure, sharp)
        relabels = engine.sharing is Sharing.RELABELLED or (sharp and isinstance(engine, SharedLexicons))
        symmetries = None
        if relabels and not experiment.has_code:
            symmetries = structure.prior.symmetries(structure.world, regime.biased)
        key = Reasoner(engine, symmetries), float64
        plans.setdefault(key, Plan(structure, key[0], name, float64))
        places.append(list(plans).index(key))
    return list(plans.values()), np.array(places)[regime_of]


def number_ranges(
    experiment: Experiment, numbers: Numbers, of_all_kinds: bool = False
) -> tuple[Numbers, Numbers]:
    """Each setting's least and greatest value of each parameter, over its agents and its episodes."""
    low, high = dict(numbers), dict(numbers)
    for name in numbers.keys() & experiment.nested().keys():
        if of_all_kinds or name.startswith("changes."):
            key = plain_key(name)
            low[key], high[key] = np.minimum(low[key], numbers[name]), np.maximum(high[key], numbers[name])
    for name, variation in experiment.vary.items():
        low[name], high[name] = (np.full(len(numbers[name]), end) for end in extremes(variation))
    return low, high


def _check_prior(structure: Structure) -> None:
    shape, has_communities = structure.memory_shape, COMMUNITY in structure.sites.levels
    if shape.hidden and not has_communities:
        raise InputError("a hidden community needs a prior with a 'community' site, such as 'gaussian'")
    if shape.correlations and has_communities and not isinstance(structure.prior, NormalLevels):
        raise InputError("overlapping communities need the prior 'gaussian', whose deviations add up")
    changing = {name for _, name, _ in structure.periods.changes}
    if changing and structure.experiment.is_code("prior"):
        try:
            read_sites(
                structure.prior,
                structure.world,
                {name: each for name, each in structure.params.items() if name not in changing},
            )
        except KeyError as error:
            raise InputError(
                f"changes: {error.args[0]} belongs to the prior, which agents keep for life"
            ) from None


def _regimes(
    structure: Structure, low: Numbers, high: Numbers, free: Collection[str]
) -> tuple[list[Regime], np.ndarray]:
    """The distinct regimes of settings whose agents' numbers lie between these, and which one each has."""
    pooling, share = _pooling(structure, low, high, any(name in free for name in SDS))
    fades = (low["discount"] < 1) | ("discount" in free)
    if structure.sites.discrete:  # Here a discount costs less than a second compilation.
        fades[:] = fades.any()
    biased = (low["bias"] != 0) | (high["bias"] != 0) | ("bias" in free)
    columns = np.broadcast_arrays(pooling, (1000 * np.asarray(share)).astype(int), fades, biased)
    codes = np.ravel_multi_index(columns, (len(Pooling) + 1, 1001, 2, 2))
    _, firsts, regime_of = np.unique(codes, return_index=True, return_inverse=True)
    distinct = zip(*(column[firsts].tolist() for column in columns), strict=True)
    return [
        Regime(Pooling(pooling), thousandths / 1000, fades, biased)
        for pooling, thousandths, fades, biased in distinct
    ], regime_of


def _pooling(
    structure: Structure, low: Numbers, high: Numbers, may_change: bool
) -> tuple[ArrayLike, ArrayLike]:
    """Each setting's `Pooling`, by its value, and the partner's share of the variance."""
    prior, shape, levels = structure.prior, structure.memory_shape, structure.sites.levels
    if not shape.remembers or levels == {PARTNER}:
        return Pooling.NONE.value, 1.0
    if PARTNER not in levels:
        return Pooling.COMPLETE.value, 1.0
    if not isinstance(prior, NormalLevels):
        return Pooling.PARTIAL.value, 1.0
    least, most = (np.square(np.broadcast_arrays(*prior.scales(each))) for each in (low, high))
    shared, own = most[POPULATION] + most[COMMUNITY], least[PARTNER]
    alone = (shared == 0) & (not may_change)
    merged = (most[PARTNER] == 0) & (least[POPULATION] + least[COMMUNITY] > 0) & (not shape.hidden)
    pooling = np.select([alone, merged], [Pooling.NONE.value, Pooling.COMPLETE.value], Pooling.PARTIAL.value)
    return pooling, np.divide(own, own + shared, out=np.ones_like(own), where=shared > 0)


def _choose_engine(
    candidates: Iterable[tuple[str, Engine]], experiment: Experiment, partner_share: float
) -> tuple[str, Engine]:
    able = []
    for name, engine in candidates:
        if not engine.serves(partner_share):
            continue
        if name == experiment.inference or (
            experiment.inference == "auto" and engine.is_recommended(partner_share)
        ):
            default = engine.default_effort
            return name, replace(engine, effort=default and (experiment.effort or default))
        able.append(name)
    raise InputError(f"inference {experiment.inference!r} cannot serve this model; {', '.join(able)} can")


def _needs_float64(structure: Structure, sharp: bool) -> bool:
    """Whether float32 could tilt an exact engine's ties where relabelling does not reach.

    Users' functions may tell words apart, and their rules may be sharper than alpha says. Lists can make
    ties that no swap of words describes.
    """
    experiment = structure.experiment
    if any(experiment.is_code(name) for name in FUNCTION_KEYS if name != "prior"):
        return True
    listed = [experiment.conjunctions, experiment.contexts, experiment.word_costs, experiment.design]
    return sharp and (
        any(isinstance(each, tuple) for each in listed)
        or not structure.prior.symmetries(structure.world, True)
    )
