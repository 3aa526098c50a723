"""A whole run or sweep, cut into shards. The cuts depend on the experiment alone, never on the machine."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.experiment.code import import_user_code
from rsa_jax.experiment.schema import FUNCTION_KEYS, Experiment
from rsa_jax.experiment.settings import Settings, expand
from rsa_jax.game.loop import Game
from rsa_jax.game.script import Script
from rsa_jax.game.states import most_states
from rsa_jax.runner.kernels import BANK_GROUPS, WORK_PER_SECOND, bytes_per_run, work
from rsa_jax.runner.methods import choose_methods
from rsa_jax.runner.plan import Plan
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.settling import Pilot, Settled
from rsa_jax.runner.shards import OK, Shard
from rsa_jax.runner.structure import Structure
from rsa_jax.runner.user_functions import TracedFunction

#: Settings are finished and written a page at a time, which keeps the grid's order in flat memory.
PAGE = 4096
SHARD_TRIALS = 2**21
SHARD_SECONDS = 8
MOST_STATE_FLOATS = 2**27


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
            methods, which = choose_methods(structure, self.settings.numbers(rows))
            self.plan_of[rows] = len(self.plans) + which
            self.plans += [Plan(structure, method) for method in methods]
        self.runs = 1 if experiment.exact else experiment.runs
        for plan in self.plans:
            _check_size(plan)

    @property
    def trials(self) -> int:
        settings = np.bincount(self.settings.structure).tolist()
        return self.runs * sum(
            count * each.trials_per_run for count, each in zip(settings, self.structures, strict=True)
        )

    @property
    def code_checksums(self) -> list[str]:
        """Of the users' files, and of what their traced functions compute."""
        pieces = [getattr(each.experiment, name) for each in self.structures for name in FUNCTION_KEYS]
        return [
            self.user_code.checksum,
            *(each.checksum for each in pieces if isinstance(each, TracedFunction)),
        ]

    def pilots(self) -> dict[int, Pilot]:
        """The settings whose effort is still to be found."""
        unproven = [number for number, plan in enumerate(self.plans) if plan.method.unproven]
        rows = np.flatnonzero(np.isin(self.plan_of, unproven)).tolist()
        return {
            row: Pilot(self.plans[self.plan_of[row]], self.settings.numbers(np.array([row]))) for row in rows
        }

    def pages(self, settled: Mapping[int, Settled], keep_games: bool) -> Iterator[Page]:
        plans, plan_of = list(self.plans), self.plan_of.copy()
        raised: dict[tuple[int, int], int] = {}
        for row, found in settled.items():
            key = plan_of[row], found.effort
            if key not in raised:
                raised[key] = len(plans)
                plans.append(plans[key[0]].with_effort(found.effort))
            plan_of[row] = raised[key] if found.status == OK else -1
        counts = np.bincount(plan_of[plan_of >= 0], minlength=len(plans))
        for start in range(0, len(plan_of), PAGE):
            page = plan_of[start : start + PAGE]
            shards: list[Shard] = []
            for number in np.unique(page[page >= 0]):
                shards += self._cut(
                    plans[number], start + np.flatnonzero(page == number), counts[number], keep_games
                )
            yield Page(range(start, start + len(page)), shards)

    def _cut(self, plan: Plan, rows: np.ndarray, total: int, keep_games: bool) -> Iterator[Shard]:
        driver = self._driver(plan)
        most = SHARD_TRIALS // plan.structure.trials_per_run // (16 if plan.game.record else 1)
        if driver == "exact":
            most = 1
        elif driver == "states":
            if most_states(plan.game, plan.merging) * _state_floats(plan) > MOST_STATE_FLOATS:
                most = min(most, MOST_STATE_FLOATS // _state_floats(plan))
        elif plan.game.sharing == "tile":
            most = min(most, BANK_GROUPS * max(1, 32 // plan.game.tile))
        else:
            most = min(most, int(SHARD_SECONDS * WORK_PER_SECOND / work(plan)))
        most = max(1, most)
        pieces = -(-self.runs // most)
        # Three shards would leave one of two cores idle half the time.
        runs = -(-self.runs // (4 if pieces == 3 else pieces))
        settings = min(int(total), PAGE, 2 ** (max(1, most // self.runs).bit_length() - 1))
        for first in range(0, len(rows), settings):
            some = rows[first : first + settings]
            numbers = self.settings.numbers(some)
            for start in range(0, self.runs, runs):
                span = range(start, min(start + runs, self.runs))
                yield Shard(plan, some, numbers, span, (settings, runs), driver, keep_games)

    def _driver(self, plan: Plan) -> str:
        """A table of states pays where many short dyads can share them."""
        game, structure = plan.game, plan.structure
        if self.experiment.exact:
            return "exact"
        plain = not (game.horizon.remembers or game.record or structure.design or plan.method.relabel)
        if (
            plan.method.engine != "enumerate"
            or not plain
            or game.sharing != "setting"
            or len(structure.society.agents) > 2
        ):
            return "scan"
        # Dyads soon part ways if the order of their trials matters, or if there is much that can happen.
        longest = 32 if plan.merging.any_order else 8
        few = game.schedule.trials <= longest and _outcomes(plan) <= 256
        return "states" if few and self.runs >= 512 and self.runs * plan.lexicons >= 2**19 else "scan"


def _outcomes(plan: Plan) -> int:
    world = plan.structure.world
    return len(world.contexts) * plan.structure.cells * len(world.objects)


def _state_floats(plan: Plan) -> int:
    """A state's counts and chances, and the edges that leave it."""
    return 16 * _outcomes(plan)


def _check_size(plan: Plan) -> None:
    if plan.structure.experiment.exact:
        states = most_states(plan.game, plan.merging)
        if states * max(_state_floats(plan), plan.lexicons // 4) > 2 * MOST_STATE_FLOATS:
            raise InputError(
                f"exact curves would need up to {min(states, 10**99):.1e} states; lower blocks, or sample"
            )
    limits.RUN_BYTES.check(bytes_per_run(plan))


def assemble(experiment: Experiment, run: int = 0) -> tuple[Game, dict[str, np.ndarray], Script]:
    """The arguments of `play_run` for one setting, at its engine's starting effort."""
    if experiment.grid:
        raise InputError("this takes one setting, but the experiment has a grid")
    plan = Job(experiment).plans[0]
    # The caller may change any number, so none of the short cuts for its present value may stay.
    general = plan.method._replace(guesses=True, always_guesses=False, fades=True, leaning=True)
    if general.pooling == "none" and experiment.prior == "gaussian":
        general = general._replace(pooling="partial")
    plan = Plan(plan.structure, general)
    return plan.game, plan.structure.params, plan.structure.script(np.array(run))
