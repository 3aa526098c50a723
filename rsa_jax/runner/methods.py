"""Choosing the engine and its effort for each setting, from its concrete values."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rsa_jax.errors import InputError
from rsa_jax.experiment.checks import MOST_TABLE_CELLS, check_table_size, extremes
from rsa_jax.experiment.schema import SDS
from rsa_jax.inference.enumeration import count_lexicons, lexicon_sites
from rsa_jax.runner.structure import Structure

Numbers = Mapping[str, np.ndarray]
#: Above this alpha, float32 rounding can tilt a true tie.
ROUNDING_ALPHA = 256
BANK_DIMENSIONS = 8
#: The least share of the prior's variance, short of none, that Gaussian messages need at the partner's level.
LEAST_PARTNER_SHARE = 0.1
#: Below this share, weights are carried from partner to partner where the game allows it.
CARRIED_SHARE = 0.125
POOLINGS = ("none", "partial", "merged", "carried")


class Method(NamedTuple):
    """What settings must share, besides their structure, to be computed by one kernel."""

    engine: str
    effort: int = 0
    pooling: str = "none"
    #: Whether the effort must still be checked against a greater one.
    unproven: bool = False
    guesses: bool = False
    fades: bool = False
    relabel: bool = False
    leaning: bool = True

    @property
    def shares_bank(self) -> bool:
        return self.engine == "bank" and self.pooling != "carried"


def choose_methods(
    structure: Structure, numbers: Numbers, playing: bool = False
) -> tuple[list[Method], np.ndarray]:
    """The distinct methods of these settings, and which one each takes.

    Only when `playing` does each episode get a kit of its own; a replayed history has one for all.
    """
    experiment, count = structure.experiment, len(numbers["alpha"])
    if experiment.agent != "rsa":
        return [Method("none")], np.zeros(count, int)
    low, high = dict(numbers), dict(numbers)
    for name, variation in experiment.vary.items():
        low[name], high[name] = (np.full(count, end) for end in extremes(variation))
    engine = _engine_name(structure)
    sharp = np.maximum(high["alpha"] ** experiment.depth, high["listener_alpha"]) > ROUNDING_ALPHA
    shared = Method(engine, guesses=bool(high["epsilon"].any()), relabel=bool(sharp.any()))
    fades = low["discount"] < 1
    leaning = (low["bias"] != 0) | (high["bias"] != 0) | (experiment.prior == "hierarchical")
    pooling, unproven = np.zeros(count, int), np.full(count, not _exact(structure, engine))
    if engine == "enumerate":
        fades, leaning = np.full(count, fades.any()), leaning | (not shared.relabel)
    else:
        pooling, unproven = _pooling(structure, low, high, playing), ~_validated(structure, low, high)
    choices = np.stack([pooling, _bank_tier(structure, high, fades), unproven, fades, leaning], axis=1)
    distinct, which = np.unique(choices @ np.array([32, 8, 4, 2, 1]), return_index=True, return_inverse=True)[
        1:
    ]
    return [_method(structure, shared, *choices[row].tolist()) for row in distinct], which


def _method(
    structure: Structure, shared: Method, pooling: int, tier: int, unproven: int, fades: int, leaning: int
) -> Method:
    experiment, engine = structure.experiment, shared.engine
    if engine == "bank" and pooling == len(POOLINGS):
        if experiment.inference == "bank":
            raise InputError("inference 'bank' cannot serve so small a partner_sd; particles can")
        engine = "particles"
    kind = POOLINGS[pooling] if engine == "bank" else POOLINGS[pooling > 0]
    effort = {
        "enumerate": 0 if _exact(structure, engine) else 1024,
        "bank": 16_384 * 4 ** max(tier, kind == "carried"),
        "particles": default_particles(structure),
        "svi": 1000,
        "nuts": 4000,
    }[engine]
    return shared._replace(
        engine=engine,
        effort=effort and (experiment.effort or effort),
        pooling=kind,
        unproven=experiment.effort is None
        and (
            engine == "particles" or kind == "carried" or (bool(unproven) and engine in ("bank", "enumerate"))
        ),
        fades=bool(fades),
        relabel=(engine == "bank" and kind != "carried") or (engine == "enumerate" and shared.relabel),
        leaning=bool(leaning) or engine not in ("bank", "enumerate"),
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
        partners = structure.society.episodes + structure.horizon.strangers
        if (partners // 2 + 1) ** len(structure.world.words) * count_lexicons(sites) > MOST_TABLE_CELLS // 64:
            raise InputError(
                f"partial pooling over {partners} partners is too big to hold; use prior 'gaussian'"
            )


def _exact(structure: Structure, engine: str) -> bool:
    sites = structure.sites
    return engine == "enumerate" and (
        len(lexicon_sites(sites)) == len(sites.sites) or hasattr(sites.prior, "atoms")
    )


def _pooling(structure: Structure, low: Numbers, high: Numbers, playing: bool) -> np.ndarray:
    """For each setting, its place in `POOLINGS`, or one past the end if no bank can serve it."""
    experiment, horizon = structure.experiment, structure.horizon
    if experiment.prior != "gaussian":
        return np.full(len(low["alpha"]), 2 * (experiment.pooling == "complete"))
    shared, own = high[SDS[0]] ** 2 + high[SDS[1]] ** 2, low["partner_sd"] ** 2
    merged = (high["partner_sd"] == 0) & (not horizon.hidden) & ((low[SDS[0]] > 0) | (low[SDS[1]] > 0))
    alone = (shared == 0) | (not horizon.remembers)
    simple = playing and len(horizon.communities) == 1 and not (horizon.revisits or experiment.has_code)
    distinct = own >= (CARRIED_SHARE if simple else LEAST_PARTNER_SHARE) * (own + shared)
    return np.select([alone, merged, distinct], [0, 2, 1], 3 if simple else len(POOLINGS))


def _bank_tier(structure: Structure, high: Numbers, fades: np.ndarray) -> np.ndarray:
    """How often to quadruple the bank. Noise blurs choices in proportion to alpha and to the prior's sd."""
    if structure.experiment.prior != "gaussian":
        return np.zeros(len(fades), int)
    sharpness = high["alpha"] * np.sqrt(sum(high[name] ** 2 for name in SDS))
    return np.maximum(np.digitize(sharpness, [22, 28]), fades & (sharpness > 15))


def _validated(structure: Structure, low: Numbers, high: Numbers) -> np.ndarray:
    """Whether each setting is in the range on which the default efforts were checked (docs/engines.md)."""
    experiment, world = structure.experiment, structure.world
    rules = experiment.utility, experiment.listener, experiment.imagined_listener, experiment.weights
    papers = (
        {"gaussian": "mean-log", "beta": "log-mean"}.get(str(experiment.prior)),
        "mean",
        "pragmatic",
        "separate",
    )
    small = len(world.objects) == 2 and len(world.words) <= 4 and structure.schedule.trials <= 8
    if experiment.has_code or rules != papers or experiment.depth > 1 or not small:
        return np.zeros(len(low["alpha"]), bool)
    narrow = np.max([high[name] for name in SDS], axis=0) <= 3
    return narrow & (high["alpha"] <= 30) & (high["epsilon"] == 0)


def default_particles(structure: Structure) -> int:
    cells = np.prod(structure.world.shape)
    return 4096 if cells <= BANK_DIMENSIONS else 1024 if cells <= 32 else 512
