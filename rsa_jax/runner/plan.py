"""Choosing the engine, its effort and the driver for each setting, from its concrete values."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rsa_jax.errors import InputError
from rsa_jax.experiment.checks import MOST_TABLE_CELLS, check_table_size, extremes, stage
from rsa_jax.experiment.code import with_functions
from rsa_jax.experiment.schema import DOORS, SDS, Experiment
from rsa_jax.game import pairings
from rsa_jax.game.agents import Agent, Heuristic, Reasoner, Reinforcement
from rsa_jax.game.dice import Use, host_generator
from rsa_jax.game.run import Cast, Game
from rsa_jax.game.schedule import Design, build_schedule, lay_out
from rsa_jax.game.states import Merging
from rsa_jax.inference.bank import Bank
from rsa_jax.inference.belief import Engine, Horizon
from rsa_jax.inference.enumeration import Enumeration, count_lexicons, lexicon_sites
from rsa_jax.inference.particles import Particles
from rsa_jax.inference.sites import Sites, read_sites
from rsa_jax.model.symmetry import Symmetries
from rsa_jax.model.theory import Theory, build_theory

Numbers = Mapping[str, np.ndarray]
#: Above this alpha, float32 rounding can tilt a true tie.
ROUNDING_ALPHA = 256
BANK_DIMENSIONS = 8
#: The least share of the prior's variance, short of none, that the bank needs at the partner's level.
LEAST_PARTNER_SHARE = 0.1
POOLINGS = ("none", "partial", "merged")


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


class Structure:
    """An experiment apart from its traced numbers, with its users' functions imported."""

    def __init__(self, experiment: Experiment) -> None:
        loaded = with_functions(experiment)
        # A new wrapper compiles anew, since a function may read globals that have changed since last time.
        fresh = {name: functools.partial(getattr(loaded, name)) for name in DOORS if loaded.is_code(name)}
        self.experiment = loaded.model_copy(update=fresh)
        self.world, self.society = stage(experiment)
        self.schedule = build_schedule(experiment, self.world)
        self.design: Design | None = None
        if experiment.design:
            self.design = lay_out(experiment.design, self.society, self.schedule)

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value, np.float32) for name, value in self.experiment.numbers().items()}

    @cached_property
    def sites(self) -> Sites:
        prior = build_theory(self.experiment, self.world).prior
        if not self.experiment.is_code("prior"):
            return _built_in_sites(prior, self.world)
        return read_sites(prior, self.world, self.params)

    @cached_property
    def fixed_pairs(self) -> np.ndarray | None:
        if self.design:
            return self.design.pairs
        return (
            None
            if pairings.is_random(self.experiment)
            else pairings.draw_pairs(self.experiment, self.society, 0)
        )

    @cached_property
    def horizon(self) -> Horizon:
        society, pairs = self.society, self.fixed_pairs
        revisits = society.episodes > 1
        if pairs is not None:
            met = np.sort(pairs[pairs[..., 0] < len(society.agents)], axis=-1)
            revisits = len(np.unique(met, axis=0)) < len(met)
        return Horizon(
            episodes=society.episodes,
            trials=self.schedule.trials,
            communities=tuple((np.bincount(society.membership) / len(society.agents)).tolist()),
            revisits=revisits,
            strangers=self.experiment.post_test
            or self.experiment.is_code("utility")
            or self.experiment.is_code("listener"),
            hidden=self.experiment.unknown_from is not None,
        )

    @property
    def pairs_per_episode(self) -> int:
        return self.design.pairs.shape[1] if self.design else len(self.society.agents) // 2

    @property
    def trials_per_run(self) -> int:
        return self.society.episodes * self.pairs_per_episode * self.schedule.trials

    def cast(self, runs: np.ndarray) -> Cast:
        """The cast of these runs. What differs between runs has them on its first axes."""
        experiment, society = self.experiment, self.society

        def each_run(draw: Any) -> np.ndarray:
            distinct, places = np.unique(runs, return_inverse=True)
            return np.stack([draw(run) for run in distinct.tolist()])[places]

        pairs = self.fixed_pairs
        if pairs is None:
            pairs = each_run(lambda run: pairings.draw_pairs(experiment, society, run))
        own = {name: each_run(functools.partial(self._own_values, name)) for name in experiment.vary}
        return Cast(pairs, np.array(society.membership, np.int32), own, self.design and self.design.script)

    def _own_values(self, name: str, run: int) -> np.ndarray:
        variation, agents = self.experiment.vary[name], len(self.society.agents)
        rng = host_generator(self.experiment.seed, Use.PARAMETER, run, *name.encode())
        if variation.lognormal:
            median, sd = variation.lognormal
            values = np.clip(median * rng.lognormal(0, sd, agents), *extremes(variation))
        elif variation.uniform:
            values = rng.uniform(*variation.uniform, agents)
        else:
            values = np.array(
                variation.agents or np.take(variation.communities or (), self.society.membership)
            )
        return values.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Plan:
    structure: Structure
    method: Method
    #: What to record besides what the experiment asks for.
    record: tuple[str, ...] = ()

    def with_effort(self, effort: int) -> "Plan":
        return Plan(self.structure, self.method._replace(effort=effort, unproven=False))

    @cached_property
    def game(self) -> Game:
        structure, experiment = self.structure, self.structure.experiment
        agent = self.agent(structure.horizon)
        sharing = "agent" if experiment.vary else "setting"
        if self.method.engine == "bank":
            # Agents may share a bank only if renaming its words keeps its noise from coordinating them.
            alike = isinstance(agent, Reasoner) and agent.symmetries and agent.symmetries.all_words_alike
            sharing = "tile" if alike and not experiment.vary else "agent"
        light = sharing != "agent" and self.method.engine in ("bank", "enumerate", "none")
        return Game(
            agent=agent,
            schedule=structure.schedule,
            horizon=structure.horizon,
            sharing=sharing,
            tile=min(16, max(1, structure.pairs_per_episode // 4)) if light else 1,
            feedback=experiment.feedback,
            post_test=experiment.post_test,
            hidden_from=(experiment.unknown_from or 1) - 1,
            record=(*experiment.record, *self.record),
        )

    def agent(self, horizon: Horizon) -> Agent:
        experiment, world, method = self.structure.experiment, self.structure.world, self.method
        if method.engine == "none":
            return Heuristic(experiment.agent if callable(experiment.agent) else Reinforcement, world)
        theory = build_theory(experiment, world, method.guesses, method.fades)
        symmetries = None
        if method.relabel and not experiment.has_code:
            mirrored = np.allclose(experiment.fits, 1 - np.flip(experiment.fits), rtol=0, atol=1e-9)
            alike = experiment.prior != "binned" or len(world.objects) > 2 or mirrored
            symmetries = _symmetries(world, method.leaning, alike)
        return Reasoner(theory, self._engine(theory, horizon), horizon, symmetries)

    def _engine(self, theory: Theory, horizon: Horizon) -> Engine:
        parts, (engine, effort, pooling, *_) = (theory, self.structure.sites, horizon), self.method
        if engine == "enumerate":
            return Enumeration(*parts, effort)
        if engine == "bank":
            return Bank(*parts, effort, pooling)
        if engine == "svi":
            from rsa_jax.inference.svi import Variational

            return Variational(*parts, size=4 * _default_particles(self.structure), steps=effort)
        if engine == "nuts":
            from rsa_jax.inference.nuts import NoUTurn

            return NoUTurn(*parts, effort)
        return Particles(*parts, effort)

    @property
    def lexicons(self) -> int:
        """How many lexicons a belief weighs."""
        if self.method.engine == "enumerate":
            return count_lexicons(self.structure.sites)
        return (
            _default_particles(self.structure) if self.method.engine == "svi" else max(1, self.method.effort)
        )

    @property
    def merging(self) -> Merging:
        experiment = self.structure.experiment
        zeros = {"binned": {0.0, 1.0} & set(experiment.fits)}.get(str(experiment.prior), True)
        return Merging(
            any_order=not (self.method.fades or zeros or experiment.has_code),
            by_target=experiment.learn_from == "target" or experiment.likelihood is not None,
        )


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
    shared = Method(engine, guesses=bool(high["epsilon"].any()), relabel=bool(sharp.any()))
    fades = low["discount"] < 1
    leaning = (low["bias"] != 0) | (high["bias"] != 0) | (experiment.prior == "hierarchical")
    pooling, unproven = np.zeros(count, int), np.full(count, not _exact(structure, engine))
    if engine == "enumerate":
        fades, leaning = np.full(count, fades.any()), leaning | (not shared.relabel)
    else:
        pooling, unproven = _pooling(structure, low, high), ~_validated(structure, low, high)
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
    kind = POOLINGS[pooling] if engine == "bank" else "none"
    effort = {
        "enumerate": 0 if _exact(structure, engine) else 1024,
        "bank": 16_384 * 4**tier,
        "particles": _default_particles(structure),
        "svi": 1000,
        "nuts": 4000,
    }[engine]
    return shared._replace(
        engine=engine,
        effort=effort and (experiment.effort or effort),
        pooling=kind,
        unproven=experiment.effort is None
        and (engine == "particles" or (bool(unproven) and engine in ("bank", "enumerate"))),
        fades=bool(fades),
        relabel=engine == "bank" or (engine == "enumerate" and shared.relabel),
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


def _pooling(structure: Structure, low: Numbers, high: Numbers) -> np.ndarray:
    """For each setting, its place in `POOLINGS`, or one past the end if no bank can serve it."""
    experiment, horizon = structure.experiment, structure.horizon
    if experiment.prior != "gaussian":
        return np.full(len(low["alpha"]), 2 * (experiment.pooling == "complete"))
    shared, own = high[SDS[0]] ** 2 + high[SDS[1]] ** 2, low["partner_sd"] ** 2
    merged = (high["partner_sd"] == 0) & (not horizon.hidden) & ((low[SDS[0]] > 0) | (low[SDS[1]] > 0))
    alone = (shared == 0) | (not horizon.remembers)
    return np.select([alone, merged, own >= LEAST_PARTNER_SHARE * (own + shared)], [0, 2, 1], len(POOLINGS))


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


def _default_particles(structure: Structure) -> int:
    cells = np.prod(structure.world.shape)
    return 4096 if cells <= BANK_DIMENSIONS else 1024 if cells <= 32 else 512


@functools.cache
def _built_in_sites(prior: Any, world: Any) -> Sites:
    return read_sites(prior, world, Experiment().numbers())


_symmetries = functools.cache(Symmetries)
