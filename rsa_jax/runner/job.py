"""A whole run or sweep, cut into shards. The cuts depend on the experiment alone, never on the machine."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.experiment.code import import_user_code
from rsa_jax.experiment.schema import FUNCTION_KEYS, TRACED, Experiment
from rsa_jax.experiment.settings import Settings, expand
from rsa_jax.game.agents import Reasoner
from rsa_jax.game.loop import Game
from rsa_jax.game.script import Script
from rsa_jax.game.state_table import count_states, most_states
from rsa_jax.inference.engine import Sharing
from rsa_jax.inference.shared_lexicons import SharedLexicons
from rsa_jax.runner.call_shapes import batch_multiple, power_of_two_within
from rsa_jax.runner.checked_runs import choose_effort
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.effort import is_automatic
from rsa_jax.runner.kinds import make_plans
from rsa_jax.runner.plan import WORK_PER_SECOND, Numbers, Plan
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.shards import STATE_WORK, Driver, Shard
from rsa_jax.runner.structure import Structure
from rsa_jax.runner.user_functions import TracedFunction

#: Settings are finished and written a page at a time, which keeps the grid's order in flat memory.
PAGE = 4096
SHARD_TRIALS = 2**21
SHARD_SECONDS = 8
#: No short cut is worth compiling for less work than this, a tenth of a second's.
SMALL_WORK = 0.1 * WORK_PER_SECOND
MOST_STATE_FLOATS = 2**27
MOST_TABLE_TRIALS, MOST_TABLE_OUTCOMES = 32, 256
#: The work of a dyad's trial on a table, where updating one weight is 1.
LOOKUP_WORK = 16


class Page(NamedTuple):
    rows: range
    shards: list[Shard]


class Job:
    def __init__(self, experiment: Experiment, settings: Settings | None = None) -> None:
        self.experiment, self.settings = experiment, settings or expand(experiment)
        self.user_code = import_user_code(experiment)
        self.structures = [Structure(each, self.user_code) for each in self.settings.structures]
        self.plans: list[Plan] = []
        #: Each setting's place in `plans`.
        self.plan_of = np.zeros(len(self.settings), np.int32)
        for structure, rows in zip(self.structures, self.settings.rows_by_structure(), strict=True):
            try_user_code(structure, check_values=len(self.settings) == 1)
            plans, which = _plans_for(structure, self.settings.numbers(rows))
            self.plan_of[rows] = len(self.plans) + which
            self.plans += plans
        self.runs = 1 if experiment.exact else experiment.runs
        for plan in self.plans:
            plan.check_time()
            if experiment.exact:
                _check_exact(plan)

    @property
    def trials(self) -> int:
        settings = np.bincount(self.settings.structure).tolist()
        return self.runs * sum(
            count * each.trials_per_run for count, each in zip(settings, self.structures, strict=True)
        )

    @property
    def work(self) -> float:
        """In the unit of `Plan.work_per_run`."""
        return self.runs * float(
            np.dot(np.bincount(self.plan_of), [plan.work_per_run for plan in self.plans])
        )

    def guess_seconds(self, cores: int) -> float:
        """What its size says that it takes on a CPU, before any check of effort asks for more."""
        return self.work / WORK_PER_SECOND / min(cores, self.runs * len(self.settings))

    @property
    def code_checksums(self) -> list[str]:
        """Of the users' files, and of what their traced functions compute."""
        pieces = [
            getattr(each, name)
            for own in self.structures
            for each in own.experiments
            for name in FUNCTION_KEYS
        ]
        return [
            self.user_code.checksum,
            *(each.checksum for each in pieces if isinstance(each, TracedFunction)),
        ]

    def pages(self, keep_games: bool) -> Iterator[Page]:
        counts = np.bincount(self.plan_of)
        for start in range(0, len(self.plan_of), PAGE):
            page = self.plan_of[start : start + PAGE]
            shards: list[Shard] = []
            for number in np.unique(page):
                rows = start + np.flatnonzero(page == number)
                shards += self._cut(self.plans[number], rows, int(counts[number]), keep_games)
            yield Page(range(start, start + len(page)), shards)

    def _cut(self, plan: Plan, rows: np.ndarray, total: int, keep_games: bool) -> Iterator[Shard]:
        driver = self._driver(plan)
        most = SHARD_TRIALS // plan.output_per_run
        if driver is Driver.EXACT:
            most = 1
        elif driver is Driver.STATE_TABLE:
            most = _most_table_runs(plan)
        else:
            most = min(most, int(SHARD_SECONDS * WORK_PER_SECOND / plan.work_per_run))
        most = max(1, most)
        pieces, multiple = -(-self.runs // most), batch_multiple(plan)
        # Three shards would leave one of two cores idle half the time.
        runs = min(self.runs, multiple * -(-self.runs // (multiple * (4 if pieces == 3 else pieces))))
        # Each setting of a sampled engine finds its own effort.
        settings = 1 if plan.effort else min(int(total), PAGE, power_of_two_within(most // self.runs))
        for first in range(0, len(rows), settings):
            some = rows[first : first + settings]
            numbers = self.settings.numbers(some)
            for start in range(0, self.runs, runs):
                span = range(start, min(start + runs, self.runs))
                yield Shard(plan, some, numbers, span, (settings, runs), driver, keep_games)

    def _driver(self, plan: Plan) -> Driver:
        """A table of states pays where many short dyads can share them."""
        if self.experiment.exact:
            return Driver.EXACT
        game, structure = plan.game, plan.structure
        relabels = isinstance(plan.agent, Reasoner) and plan.agent.symmetries
        plain = not (game.memory_shape.remembers or game.record or structure.design or relabels)
        plain = plain and not (
            game.schedule.repairs or game.periods.changes or structure.experiment.rule_state
        )
        if not (plain and _has_states(plan) and len(structure.society.agents) == 2):
            return Driver.LOOP
        return Driver.STATE_TABLE if _table_pays(plan, self.runs) else Driver.LOOP


def _plans_for(structure: Structure, numbers: Numbers) -> tuple[list[Plan], np.ndarray]:
    plans, which = make_plans(structure, numbers)
    work = structure.experiment.runs * np.dot(np.bincount(which), [plan.work_per_run for plan in plans])
    if work > SMALL_WORK or structure.experiment.exact or any(plan.effort for plan in plans):
        return plans, which
    # A small job takes no short cut that rests on a number, so that its kernel serves other values too.
    plans, which = make_plans(structure, numbers, free=("discount", "epsilon", "lapse"))
    return [replace(plan, is_small=True) for plan in plans], which


def _table_pays(plan: Plan, runs: int) -> bool:
    """Dyads soon part ways if the order of their trials matters, or if there is much that can happen."""
    trials, lexicons = plan.game.schedule.trials, plan.cost.lexicons
    if trials > MOST_TABLE_TRIALS or plan.structure.outcomes > MOST_TABLE_OUTCOMES:
        return False
    runs = min(runs, _most_table_runs(plan))
    # Dyads mostly repeat what has worked, and so follow few of the possible orders.
    power = 1 if plan.merging.any_order else 2 / 3
    possible = (count_states(plan.game, plan.merging, each, responses=False) for each in range(trials))
    states = sum(min(runs, each**power) for each in possible)
    on_table = states * (STATE_WORK * lexicons + _state_floats(plan)) + runs * trials * LOOKUP_WORK
    return 2 * (runs * trials * lexicons - on_table) > SMALL_WORK


def _most_table_runs(plan: Plan) -> int:
    """In one shard, which has a table of its own."""
    most = SHARD_TRIALS // plan.structure.trials_per_run
    if most_states(plan.game, plan.merging) * _state_floats(plan) > MOST_STATE_FLOATS:
        return min(most, MOST_STATE_FLOATS // _state_floats(plan))
    return most


def _has_states(plan: Plan) -> bool:
    """Whether beliefs are exact, and depend on nothing but counts of observations."""
    counts = isinstance(plan.agent, Reasoner) and isinstance(plan.engine, SharedLexicons)
    return counts and not plan.effort and plan.sharing is Sharing.EVERYONE


def _state_floats(plan: Plan) -> int:
    """A state's counts and chances, and the edges that leave it."""
    return 16 * plan.structure.outcomes


def _check_exact(plan: Plan) -> None:
    if not _has_states(plan):
        raise InputError(
            "exact curves need enumerated lexicons, from a small prior whose sites are all discrete"
        )
    states = most_states(plan.game, plan.merging)
    if states * max(_state_floats(plan), plan.cost.lexicons // 4) > 2 * MOST_STATE_FLOATS:
        raise InputError(
            f"exact curves would need up to {min(states, 10**99):.1e} states; lower blocks, or sample"
        )


def assemble(experiment: Experiment, run: int = 0) -> tuple[Game, dict[str, np.ndarray], Script]:
    """The first three arguments of `play_run` for one setting, at an effort that meets its tolerance."""
    if experiment.grid:
        raise InputError("this takes one setting, but the experiment has a grid")
    job = Job(experiment)
    structure, numbers = job.structures[0], job.settings.numbers(np.array([0]))
    # The caller may change any number, so no short cut and no opening may rest on its present value.
    plan = make_plans(structure, numbers, free=TRACED)[0][0]
    if is_automatic(plan):
        with closing(Devices()) as devices:
            checked = choose_effort(job.plans[0], numbers, experiment.runs, devices, with_opening=False)
        if not checked.within_tolerance:
            raise ComputeError(checked.complaint)
        plan = plan.with_effort(checked.plan.effort)
    return plan.game, structure.params, structure.script(np.array(run))
