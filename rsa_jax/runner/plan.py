"""Planning: from a structure and its settings' numbers to the agents and games that kernels compile."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.experiment.checks import extremes
from rsa_jax.experiment.schema import FUNCTION_KEYS, SDS, Experiment
from rsa_jax.game.agents import Agent, Heuristic, Reasoner, Reinforcement
from rsa_jax.game.loop import Game
from rsa_jax.game.state_table import Merging
from rsa_jax.inference.engine import SAMPLE_SHARE, Cost, Engine, Pooling, Sharing
from rsa_jax.inference.shared_lexicons import SharedLexicons
from rsa_jax.model.priors import COMMUNITY, PARTNER, POPULATION, NormalLevels
from rsa_jax.registry import ENGINES, resolve
from rsa_jax.runner.structure import Structure
from rsa_jax.runner.theories import build_theory

#: Each traced parameter's values, with settings on the first axis.
Numbers = Mapping[str, np.ndarray]
#: Above this alpha, float32 rounding can tilt a true tie.
ROUNDING_ALPHA = 256
#: Up to this many partners stay in an agent's memory. More would slow every trial, so they are archived.
FEW_PARTNERS = 3
#: Making a bank's tables costs about as much as this many trials on it.
TABLE_WORK = 8
#: Roughly how much `Plan.work_per_run` a core does in a second.
WORK_PER_SECOND = 5e8


@dataclass(frozen=True, eq=False)
class Plan:
    """What the settings that one kernel computes have in common."""

    structure: Structure
    agent: Agent
    #: As `diagnostics.csv` shows it.
    engine_name: str = "none"
    float64: bool = False
    #: The share of its engine's samples that is in use.
    sample_share: float = 1.0

    @property
    def engine(self) -> Engine | None:
        return self.agent.engine if isinstance(self.agent, Reasoner) else None

    @property
    def effort(self) -> int:
        """0 where beliefs are exact."""
        return round(self.sample_share * self.engine.effort) if self.engine else 0

    def with_effort(self, effort: int) -> "Plan":
        assert isinstance(self.agent, Reasoner)
        return replace(self, agent=replace(self.agent, engine=replace(self.agent.engine, effort=effort)))

    def with_share_of_effort(self, share: float) -> "Plan":
        """If the engine can, this keeps its kernel, and so also its cost."""
        if self.engine and self.engine.can_thin:
            return replace(self, sample_share=share)
        return self.with_effort(int(share * self.effort))

    def params(self, numbers: Numbers) -> dict[str, np.ndarray]:
        """What kernels are given of these numbers, with any first axis of settings."""
        if self.engine and self.engine.can_thin:
            numbers = {**numbers, SAMPLE_SHARE: np.full(numbers["alpha"].shape, self.sample_share)}
        return {
            name: values.astype(np.float64 if self.float64 else np.float32)
            for name, values in numbers.items()
        }

    @cached_property
    def game(self) -> Game:
        structure, experiment = self.structure, self.structure.experiment
        agent, shape, archived = self.agent, structure.memory_shape, 0
        if isinstance(agent, Reasoner) and _archives(agent.engine):
            # Without repeated meetings, every partner starts from the same blank record.
            shape, archived = replace(shape, most_partners=2), shape.partners if shape.revisits else 1
            agent = replace(agent, engine=replace(agent.engine, memory_shape=shape))
        pairs_at_once = min(16, max(1, structure.pairs_per_episode // 4))
        # A sampled engine's error is estimated from the chances of its choices.
        needs_chances = self.effort > 0 and "probabilities" not in experiment.record
        return Game(
            agent=agent,
            schedule=structure.schedule,
            memory_shape=shape,
            sharing=self.sharing,
            pairs_at_once=1 if self.sharing is Sharing.NO_ONE else pairs_at_once,
            feedback=experiment.feedback,
            post_test=experiment.post_test,
            hidden_from=None if experiment.unknown_from is None else experiment.unknown_from - 1,
            record=experiment.record + ("probabilities",) * needs_chances,
            archived_partners=archived,
        )

    @property
    def sharing(self) -> Sharing:
        if self.structure.experiment.vary:
            return Sharing.NO_ONE
        if not isinstance(self.agent, Reasoner):
            return Sharing.EVERYONE
        sharing, symmetries = self.agent.engine.sharing, self.agent.symmetries
        # A shared sample's noise would coordinate agents, unless renaming can take any word to any other.
        if sharing is Sharing.RELABELLED and not (symmetries and symmetries.all_words_alike):
            return Sharing.NO_ONE
        return sharing

    @property
    def cost(self) -> Cost:
        """The engine's, with that of any tables that it would share but cannot."""
        if self.engine is None:
            return Cost(lexicons=1)
        cost, world = self.engine.cost, self.structure.world
        if self.sharing is not self.engine.sharing:
            return cost._replace(work=TABLE_WORK * cost.work, floats=8 * world.cells * len(world.contexts))
        # Among many contexts, each agent gathers the table of its own.
        return cost._replace(floats=max(cost.floats, world.cells)) if len(world.contexts) > 16 else cost

    @property
    def work_per_run(self) -> float:
        """About how many lexicons' weights one run updates: the unit in which jobs are cut up."""
        per_agent = self.cost.lexicons * self.cost.work + 2 * self.structure.world.cells
        return 2 * self.structure.trials_per_run * per_agent

    @property
    def bytes_per_run(self) -> int:
        cost, structure = self.cost, self.structure
        playing = self.game.pairs_at_once * (cost.lexicons * cost.floats + structure.world.cells)
        return int(8 * (playing + len(structure.society.agents) * cost.lexicons * cost.kept_floats))

    @property
    def merging(self) -> Merging:
        assert self.engine is not None
        theory, experiment = self.engine.theory, self.structure.experiment
        return Merging(
            any_order=not (theory.fades or theory.can_rule_out),
            by_target=experiment.learn_from == "target" or experiment.likelihood is not None,
        )

    def check_size(self) -> None:
        if self.engine:
            self.engine.check()
        limits.RUN_BYTES.check(self.bytes_per_run)

    def check_time(self) -> None:
        """Refuse to play whole games where that would take days. A set effort accepts the cost."""
        if self.structure.experiment.effort is None:
            limits.CELLS_TO_PLAY.check(self.structure.world.cells if self.effort else 0)
            limits.RUN_HOURS.check(int(self.work_per_run / WORK_PER_SECOND / 3600))


class Regime(NamedTuple):
    """All that planning needs to know of one setting's numbers."""

    pooling: Pooling
    #: The share of the prior's variance that is one partner's own, to three decimals; 1 if that is unknown.
    partner_share: float
    fades: bool
    biased: bool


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
    experiment, count = structure.experiment, len(numbers["alpha"])
    if experiment.agent != "rsa":
        habits = experiment.agent if callable(experiment.agent) else Reinforcement
        return [Plan(structure, Heuristic(habits, structure.world))], np.zeros(count, int)
    if structure.memory_shape.hidden and COMMUNITY not in structure.sites.levels:
        raise InputError("a hidden community needs a prior with a 'community' site, such as 'gaussian'")
    low, high = dict(numbers), dict(numbers)
    for name, variation in experiment.vary.items():
        low[name], high[name] = (np.full(count, end) for end in extremes(variation))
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
    for plan in plans.values():
        plan.check_size()
    return list(plans.values()), np.array(places)[regime_of]


def _regimes(
    structure: Structure, low: Numbers, high: Numbers, free: Collection[str]
) -> tuple[list[Regime], np.ndarray]:
    """The distinct regimes of settings whose agents' numbers lie between these, and which one each has."""
    pooling, share = _pooling(structure, low, high, any(name in free for name in SDS))
    fades = (low["discount"] < 1) | ("discount" in free)
    if structure.sites.discrete:  # Here a discount costs less than a second compilation.
        fades[:] = fades.any()
    biased = (low["bias"] != 0) | (high["bias"] != 0) | ("bias" in free)
    columns = np.broadcast_arrays(pooling, np.floor(np.multiply(1000, share)).astype(int), fades, biased)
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


def _archives(engine: Engine) -> bool:
    return (
        isinstance(engine, SharedLexicons) and engine.archives and engine.memory_shape.partners > FEW_PARTNERS
    )
