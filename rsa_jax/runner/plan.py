"""A plan: the agents and the game that one kernel compiles, and what they cost."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rsa_jax import limits
from rsa_jax.game.agents import Reasoner
from rsa_jax.game.kinds import Agent, reasoners_of, with_reasoners
from rsa_jax.game.loop import Game
from rsa_jax.game.state_table import Merging
from rsa_jax.inference.engine import SAMPLE_SHARE, Cost, Engine, Sharing
from rsa_jax.inference.shared_lexicons import SharedLexicons
from rsa_jax.layout.axes import is_long
from rsa_jax.runner.structure import Structure

#: Each traced parameter's values, with settings on the first axis.
Numbers = Mapping[str, np.ndarray]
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
    lapses: bool = False
    #: Whether the job is so small that compiling is nearly all of its time.
    is_small: bool = False

    @property
    def engine(self) -> Engine | None:
        """Among several kinds of agent, the one that takes most effort."""
        return max(self.engines, key=lambda engine: engine.effort, default=None)

    @property
    def engines(self) -> list[Engine]:
        return [reasoner.engine for reasoner in reasoners_of(self.agent)]

    @property
    def can_thin(self) -> bool:
        return bool(self.effort) and all(engine.can_thin for engine in self.engines if engine.effort)

    @property
    def effort(self) -> int:
        """0 where beliefs are exact."""
        return round(self.sample_share * self.engine.effort) if self.engine else 0

    def with_effort(self, effort: int) -> Plan:
        """Other kinds' engines keep their proportion to it."""
        assert self.engine is not None
        most = self.engine.effort
        return self._with_engines(lambda each: replace(each, effort=-(-each.effort * effort // most)))

    def _with_engines(self, change: Callable[[Engine], Engine]) -> Plan:
        return replace(
            self, agent=with_reasoners(self.agent, lambda each: replace(each, engine=change(each.engine)))
        )

    def with_share_of_effort(self, share: float) -> Plan:
        """If the engine can, this keeps its kernel, and so also its cost."""
        if self.can_thin:
            return replace(self, sample_share=share)
        return self.with_effort(int(share * self.effort))

    def params(self, numbers: Numbers) -> dict[str, np.ndarray]:
        """What kernels are given of these numbers, with any first axis of settings."""
        if self.can_thin:
            numbers = {**numbers, SAMPLE_SHARE: np.full(numbers["alpha"].shape, self.sample_share)}
        return {
            name: values.astype(np.float64 if self.float64 else np.float32)
            for name, values in numbers.items()
        }

    @cached_property
    def game(self) -> Game:
        structure, experiment = self.structure, self.structure.experiment
        agent, shape, archived = self.agent, structure.memory_shape, 0
        if self.engines and all(map(_archives, self.engines)):
            # Without repeated meetings, every partner starts from the same blank record.
            shape, archived = (
                replace(shape, most_partners=2),
                structure.most_places_met if shape.revisits else 1,
            )
            agent = self._with_engines(lambda each: replace(each, memory_shape=shape)).agent
        pairs = structure.pairs_per_episode
        # Pairs that play at once share a bank, which all of a run's pairs must not.
        pairs_at_once = min(16, max(1, pairs // 4)) if self.effort else even_share(pairs, 16)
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
            lapses=self.lapses,
            periods=structure.periods,
        )

    @cached_property
    def multiplying_game(self) -> Game:
        """The same game with plain weights where those are quicker, which is among many lexicons."""

        def multiplying(reasoner: Reasoner) -> Reasoner:
            engine = reasoner.engine
            # Agents relabel where alpha is so large that most trials would have to renew their weights.
            if not isinstance(engine, SharedLexicons) or not engine.can_multiply or reasoner.symmetries:
                return reasoner
            return replace(reasoner, engine=replace(engine, multiplies=is_long((engine.cost.lexicons,))))

        if self.structure.schedule.repairs:  # Agents would fall out of step, and renew at different trials.
            return self.game
        return replace(self.game, agent=with_reasoners(self.game.agent, multiplying))

    @property
    def sharing(self) -> Sharing:
        if self.structure.experiment.vary:
            return Sharing.NO_ONE
        return max(map(_sharing, reasoners_of(self.agent)), key=list(Sharing).index, default=Sharing.EVERYONE)

    @property
    def cost(self) -> Cost:
        """Of all its engines together, since an agent keeps a state of every kind."""
        costs = [self._cost_of(engine) for engine in self.engines] or [Cost(lexicons=1)]
        most = max(cost.lexicons for cost in costs)
        return Cost(
            most, *np.dot([cost.lexicons / most for cost in costs], [cost[1:] for cost in costs]).tolist()
        )

    def _cost_of(self, engine: Engine) -> Cost:
        """With that of any tables that it would share but cannot."""
        cost, cells, tables = engine.cost, self.structure.world.cells, engine.theory.count_tables
        if self.sharing is Sharing.NO_ONE and engine.sharing is not Sharing.NO_ONE:
            return cost._replace(work=TABLE_WORK * cost.work, floats=8 * cells * tables)
        # Among many contexts, each agent gathers the table of its own.
        return cost._replace(floats=max(cost.floats, cells)) if tables > 16 else cost

    @property
    def work_per_run(self) -> float:
        """About how many lexicons' weights one run updates: the unit in which jobs are cut up."""
        per_agent = self.cost.lexicons * self.cost.work + 2 * self.structure.world.cells
        return 2 * self.structure.trials_per_run * per_agent

    @property
    def output_per_run(self) -> int:
        """In plain trials. One with recorded chances or beliefs counts as many."""
        return self.structure.trials_per_run * (16 if self.game.record else 1)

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
        for engine in self.engines:
            engine.check()
        limits.RUN_BYTES.check(self.bytes_per_run)

    def check_time(self) -> None:
        """Refuse to play whole games where that would take days. A set effort accepts the cost."""
        if self.structure.experiment.effort is None:
            limits.CELLS_TO_PLAY.check(self.structure.world.cells if self.effort else 0)
            limits.RUN_HOURS.check(int(self.work_per_run / WORK_PER_SECOND / 3600))


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most` each, that hold `total`."""
    return math.ceil(total / math.ceil(total / most))


def _sharing(reasoner: Reasoner) -> Sharing:
    sharing, symmetries = reasoner.engine.sharing, reasoner.symmetries
    # A shared sample's noise would coordinate agents, unless renaming can take any word to any other.
    if sharing is Sharing.RELABELLED and not (symmetries and symmetries.all_words_alike):
        return Sharing.NO_ONE
    return sharing


def _archives(engine: Engine) -> bool:
    return (
        isinstance(engine, SharedLexicons) and engine.archives and engine.memory_shape.partners > FEW_PARTNERS
    )
