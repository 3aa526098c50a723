"""Choosing the engine and its effort for each setting, from its concrete values."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.experiment.checks import check_table_size, extremes
from rsa_jax.experiment.schema import FUNCTION_KEYS, SDS, Experiment
from rsa_jax.inference.enumeration import count_lexicons, lexicon_sites
from rsa_jax.runner.structure import Structure

Numbers = Mapping[str, np.ndarray]
#: Above this alpha, float32 rounding can tilt a true tie.
ROUNDING_ALPHA = 256
BANK_DIMENSIONS = 8
#: Gaussian messages are accurate where the partner's level has this share of the prior's variance.
GAUSSIAN_SHARE = 0.33
#: On request they serve down to this share, below which they invent a jump at a new partner.
LEAST_SHARE = 0.1
#: Noise blurs choices in proportion to alpha times the prior's sd. Each bound on that has a size of bank.
SHARPNESS, BANK_SIZES = (22, 30), (2**13, 2**16, 2**18)


class Method(NamedTuple):
    """What settings must share, besides their structure, to be computed by one kernel."""

    engine: str
    effort: int = 0
    #: "none" if partners share nothing; "merged" if they have nothing of their own; else "partial".
    pooling: str = "none"
    #: Whether the effort must still be checked against a greater one.
    unproven: bool = False
    #: Whether `epsilon` is above 0 in any setting, and in all of them.
    guesses: bool = False
    always_guesses: bool = False
    fades: bool = False
    relabel: bool = False
    leaning: bool = True
    #: Whether to compute in float64.
    precise: bool = False


class Sharing(IntEnum):
    """How much one partner's lexicon has in common with another's, from nothing to everything."""

    NOTHING = 0
    SOME = 1
    MUCH = 2
    NEARLY_ALL = 3
    ALL = 4


class Traits(NamedTuple):
    """What one setting's numbers decide about its method."""

    sharing: int
    tier: int
    validated: int
    fades: int
    leaning: int


def choose_methods(structure: Structure, numbers: Numbers) -> tuple[list[Method], np.ndarray]:
    """The distinct methods of these settings, and which one each takes."""
    experiment, count = structure.experiment, len(numbers["alpha"])
    if experiment.agent != "rsa":
        return [Method("none")], np.zeros(count, int)
    low, high = dict(numbers), dict(numbers)
    for name, variation in experiment.vary.items():
        low[name], high[name] = (np.full(count, end) for end in extremes(variation))
    engine = _engine_name(structure)
    sharp = np.maximum(high["alpha"] ** experiment.depth, high["listener_alpha"]) > ROUNDING_ALPHA
    guesses, always = bool(high["epsilon"].any()), bool((low["epsilon"] > 1e-30).all())
    shared = Method(engine, guesses=guesses, always_guesses=always, relabel=bool(sharp.any()))
    if _exact(structure, engine) and _needs_float64(experiment, shared.relabel):
        shared = shared._replace(precise=True, relabel=shared.relabel and not experiment.has_code)
    fades = low["discount"] < 1
    leaning = (low["bias"] != 0) | (high["bias"] != 0) | (experiment.prior == "hierarchical")
    if engine == "enumerate":
        columns: list[Any] = [0, 0, _exact(structure, engine), fades.any(), leaning | (not shared.relabel)]
    else:
        tier = _bank_tier(structure, low, high, fades)
        columns = [
            _sharing(structure, low, high),
            tier,
            _validated(structure, engine, high, fades),
            fades,
            leaning,
        ]
    traits = np.stack(np.broadcast_arrays(*columns), axis=1).astype(int)
    _, firsts, which = np.unique(
        traits @ 8 ** np.arange(len(columns)), return_index=True, return_inverse=True
    )
    return [_method(structure, shared, Traits(*traits[row].tolist())) for row in firsts], which


def _needs_float64(experiment: Experiment, sharp: bool) -> bool:
    """Whether float32 could tilt a tie that relabelling does not reach.

    Users' functions may tell words apart, and their rules may be sharper than alpha says. Lists can make
    ties that no swap of words describes. A sampled engine's own noise outweighs its rounding.
    """
    if any(experiment.is_code(name) for name in FUNCTION_KEYS if name != "prior"):
        return True
    listed = [experiment.conjunctions, experiment.contexts, experiment.word_costs, experiment.design]
    return sharp and (experiment.has_code or any(isinstance(each, tuple) for each in listed))


def _method(structure: Structure, shared: Method, traits: Traits) -> Method:
    experiment, engine = structure.experiment, shared.engine
    if engine == "bank" and traits.sharing in (Sharing.MUCH, Sharing.NEARLY_ALL):
        engine = _for_alike_partners(structure, traits.sharing)
    effort = {
        "enumerate": 0 if _exact(structure, engine) else 1024,
        "bank": BANK_SIZES[traits.tier],
        "lineage": max(2**14, BANK_SIZES[traits.tier]),
        "particles": default_particles(structure),
        "svi": 1000,
        "nuts": 4000,
    }[engine]
    # The validated range is each engine's own, and `particles` standing in for a bank is outside it.
    validated = traits.validated and (engine != "particles" or shared.engine == "particles")
    pooling = {Sharing.NOTHING: "none", Sharing.ALL: "merged"}.get(Sharing(traits.sharing), "partial")
    return shared._replace(
        engine=engine,
        effort=effort and (experiment.effort or effort),
        pooling=pooling,
        unproven=experiment.effort is None and not validated and engine not in ("svi", "nuts"),
        fades=bool(traits.fades),
        relabel=engine == "bank" or (engine == "enumerate" and shared.relabel),
        leaning=bool(traits.leaning) or engine not in ("bank", "enumerate"),
    )


def _for_alike_partners(structure: Structure, sharing: int) -> str:
    asked = structure.experiment.inference == "bank"
    if asked and sharing == Sharing.MUCH:
        return "bank"
    if _has_lineages(structure):
        return "lineage"
    if asked:
        raise InputError("inference 'bank' cannot serve so small a partner_sd; particles can")
    return "particles"


def _has_lineages(structure: Structure) -> bool:
    return structure.experiment.prior == "gaussian" and not (
        structure.horizon.revisits or structure.horizon.hidden
    )


def _engine_name(structure: Structure) -> str:
    experiment, sites = structure.experiment, structure.sites
    if sites.discrete:
        _check_enumerable(structure)
        able = ["enumerate"]
    else:
        able = ["particles", "svi", "nuts"]
        if hasattr(sites.prior, "scales") and max(sites.sizes) <= 4 * BANK_DIMENSIONS:
            able.insert(0 if max(sites.sizes) <= BANK_DIMENSIONS else 1, "bank")
            able += ["lineage"] * _has_lineages(structure)
    if experiment.unknown_from and not (sites.sizes[1] and not sites.discrete):
        raise InputError("unknown_from needs a continuous prior with a 'community' site")
    if experiment.inference not in ("auto", *able):
        raise InputError(f"inference {experiment.inference!r} cannot serve this model; {', '.join(able)} can")
    if experiment.exact and not _exact(structure, able[0]):
        raise InputError("exact curves need a prior whose sites are all discrete and at one level")
    return able[0] if experiment.inference == "auto" else experiment.inference


def _check_enumerable(structure: Structure) -> None:
    sites = structure.sites
    levels = {site.level for site in sites.sites}
    if not all(site.options for site in lexicon_sites(sites)) or (len(levels) > 1 and levels != {0, 2}):
        raise InputError(
            "a prior with discrete sites needs only discrete ones at its lowest level, "
            "and above 'partner' only 'population'; for other hierarchies, make all sites continuous"
        )
    check_table_size(structure.world, count_lexicons(sites))
    if len(levels) > 1 and hasattr(sites.prior, "atoms"):
        partners = structure.horizon.partners + structure.horizon.strangers
        if (partners // 2 + 1) ** len(structure.world.words) * count_lexicons(
            sites
        ) > limits.TABLE_CELLS.most // 64:
            raise InputError(
                f"partial pooling over {partners} partners is too big to hold; use prior 'gaussian'"
            )


def _exact(structure: Structure, engine: str) -> bool:
    sites = structure.sites
    return engine == "enumerate" and (
        len(lexicon_sites(sites)) == len(sites.sites) or hasattr(sites.prior, "atoms")
    )


def _sharing(structure: Structure, low: Numbers, high: Numbers) -> np.ndarray:
    experiment, horizon = structure.experiment, structure.horizon
    if experiment.prior != "gaussian":
        return np.array(Sharing.ALL if experiment.pooling == "complete" else Sharing.NOTHING)
    shared, own = high[SDS[0]] ** 2 + high[SDS[1]] ** 2, low["partner_sd"] ** 2
    cases = {
        Sharing.NOTHING: (shared == 0) | (not horizon.remembers),
        Sharing.ALL: (high["partner_sd"] == 0)
        & (not horizon.hidden)
        & ((low[SDS[0]] > 0) | (low[SDS[1]] > 0)),
        Sharing.SOME: own >= GAUSSIAN_SHARE * (own + shared),
        Sharing.MUCH: own >= LEAST_SHARE * (own + shared),
    }
    return np.select(list(cases.values()), list(cases), Sharing.NEARLY_ALL)


def _total_sd(high: Numbers) -> np.ndarray:
    return np.sqrt(sum(high[name] ** 2 for name in SDS))


def _sharpness(high: Numbers) -> np.ndarray:
    return high["alpha"] * _total_sd(high)


def _bank_tier(structure: Structure, low: Numbers, high: Numbers, fades: np.ndarray) -> np.ndarray:
    if structure.experiment.prior != "gaussian":
        return np.array(0)
    sd, sharpness = _total_sd(high), _sharpness(high)
    # Wide priors and cheap conjunctions leave more choices on a knife's edge, where noise tips them.
    delicate = (sharpness > 10) & (sd > np.where(low["cost_weight"] < 6, 1.2, 1.75))
    return np.maximum(np.digitize(sharpness, SHARPNESS), delicate | (fades & (sharpness > 15)))


def _validated(structure: Structure, engine: str, high: Numbers, fades: np.ndarray) -> np.ndarray:
    """Whether each setting is in the range on which the default efforts were checked (docs/engines.md)."""
    experiment, world, trials = structure.experiment, structure.world, structure.schedule.trials
    rules = experiment.utility, experiment.listener, experiment.imagined_listener, experiment.weights
    plain = experiment.prior == "gaussian" and not experiment.has_code and experiment.depth == 1
    if not plain or rules != ("mean-log", "mean", "pragmatic", "separate"):
        return np.array(False)
    if engine == "particles":
        cells, horizon = np.prod(world.shape), structure.horizon
        sharpest = 6.3 if cells <= 32 else 3.01 if cells <= 288 else 0
        simple = len(world.contexts) == 1 and horizon.episodes <= 3 and horizon.episodes * trials <= 72
        return simple & (_sharpness(high) <= sharpest) & (high["epsilon"] == 0) & ~fades
    small = len(world.objects) == 2 and len(world.words) <= 4 and trials <= 8
    narrow = np.max([high[name] for name in SDS], axis=0) <= 3
    return small & narrow & (high["alpha"] <= 30) & (high["epsilon"] == 0)


def default_particles(structure: Structure) -> int:
    cells = np.prod(structure.world.shape)
    return 4096 if cells <= BANK_DIMENSIONS else 1024 if cells <= 32 else 512
