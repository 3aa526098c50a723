"""A shard is some runs of some settings: the unit that is computed, stored and resumed."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import jax
import numpy as np

from rsa_jax.errors import OK
from rsa_jax.game import state_table
from rsa_jax.game.loop import Trials
from rsa_jax.game.run import Run
from rsa_jax.measures.curves import length_and_accuracy, measure, with_measures
from rsa_jax.measures.sums import Sums, add_up
from rsa_jax.runner.batches import play_runs
from rsa_jax.runner.call_shapes import call_shape
from rsa_jax.runner.checked_runs import play_checked
from rsa_jax.runner.devices import Devices, in_float32, in_float64
from rsa_jax.runner.effort import DEGENERATE_ESS
from rsa_jax.runner.finished import SimulatedGames, as_games
from rsa_jax.runner.plan import Numbers, Plan

#: A state of a table takes about as much work as this many trials, since it answers every dyad's questions.
STATE_WORK = 4
DEGENERATE = "the sample degenerated: most runs' beliefs rest on a single lexicon; raise effort"


class Driver(Enum):
    """How a shard's runs are played."""

    #: Each run for itself, through the loop.
    LOOP = auto()
    #: Many short dyads together, on a table of their states; or the loop, if those prove too many.
    STATE_TABLE = auto()
    #: No runs, but the exact expectation over that table.
    EXACT = auto()


@dataclass(frozen=True)
class Shard:
    plan: Plan
    #: The settings' places in the grid, and their traced numbers. A sampled engine's shard has one setting.
    rows: np.ndarray
    numbers: Numbers
    runs: range
    #: The settings and runs of a full shard of this plan, from which all its kernels take their shape.
    full: tuple[int, int]
    driver: Driver
    keep_games: bool

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.runs)

    @property
    def work(self) -> float:
        return self.size * self.plan.work_per_run


class Diagnostics(NamedTuple):
    """An entry for each setting of a shard."""

    status: np.ndarray
    effort: np.ndarray
    numerical_error: np.ndarray
    least_ess: np.ndarray
    #: How many runs fall below `DEGENERATE_ESS`.
    degenerate: np.ndarray


class Computed(NamedTuple):
    """A shard's results."""

    sums: Sums
    diagnostics: Diagnostics
    games: SimulatedGames | None = None


def compute(shard: Shard, devices: Devices) -> Computed:
    devices = devices.counting_each_as(shard.plan.work_per_run)
    if shard.driver is Driver.EXACT:
        return _exact(shard, devices)
    plan, settings, runs = shard.plan, len(shard.rows), shard.runs
    structure, status, error = plan.structure, np.full(settings, OK, object), 0.0
    if plan.effort:
        checked = play_checked(plan, shard.numbers, runs, shard.full[1], devices)
        played, plan, error = checked.answer, checked.plan, checked.error
        runs = runs[: played.ess.shape[1]]
        if "probabilities" not in structure.experiment.record:
            played = played._replace(trials=played.trials._replace(speaking=None, listening=None))
        if not checked.within_tolerance:
            status[:] = checked.complaint
    script = structure.script(np.arange(runs.start, runs.stop))
    if not plan.effort:
        shape = call_shape(plan, *shard.full, devices)
        on_table = _by_states(shard, devices) if shard.driver is Driver.STATE_TABLE else None
        played = on_table or play_runs(plan, shard.numbers, script, runs, shape, devices, progress=shard.size)
    games = as_games(structure, played, script, shard.numbers)
    broken, ess = _broken(games).reshape(settings, -1), np.asarray(played.ess)
    # Only a sampler that failed to move reports an effective size of 0.
    for setting in np.flatnonzero((ess == 0).any(axis=1)):
        status[setting] = f"the sample degenerated in run {runs[ess[setting].argmin()] + 1}: it would not mix"
    for setting in np.flatnonzero(broken.any(axis=1)):
        status[setting] = f"run {runs[broken[setting].argmax()] + 1} diverged or gave NaN"
    games = with_measures(games, structure.experiment.measures)
    diagnostics = Diagnostics(
        status=status.astype(str),
        effort=np.full(settings, plan.effort),
        numerical_error=np.full(settings, error),
        least_ess=ess.min(axis=1),
        degenerate=(ess < DEGENERATE_ESS).sum(axis=1),
    )
    return Computed(add_up(measure(games), settings), diagnostics, games if shard.keep_games else None)


def _broken(games: SimulatedGames) -> np.ndarray:
    broken = np.zeros(len(games.trials.target), bool)
    for choices in games.trials.utterance, games.trials.response:
        if choices.min() < 0:
            broken |= ((choices < 0) & games.played).any(axis=(1, 2, 3, 4))
    if games.trials.repairs is not None:
        broken |= ((games.trials.repairs == -1).any(axis=-1) & games.played).any(axis=(1, 2, 3, 4))
    if games.post_test is not None:
        broken |= np.isnan(np.asarray(games.post_test.expected_accuracy)).any(axis=(1, 2, 3))
    return broken


def _one_by_one(shard: Shard, dtype: type) -> list[dict[str, np.ndarray]]:
    return [
        {name: np.asarray(values[row], dtype) for name, values in shard.numbers.items()}
        for row in range(len(shard.rows))
    ]


def _by_states(shard: Shard, devices: Devices) -> Run | None:
    """None if the dyads part ways too soon for a table to pay."""
    plan, runs, experiment = shard.plan, shard.runs, shard.plan.structure.experiment
    budget = len(runs) * plan.game.schedule.trials / STATE_WORK

    def sample(params: dict[str, np.ndarray], spread: state_table.Spread = map) -> Trials | None:
        return state_table.sample_dyads(
            plan.game, params, plan.merging, experiment.seed, runs, budget, spread
        )

    settings = _one_by_one(shard, np.float64 if plan.float64 else np.float32)
    if len(settings) > 1 or len(runs) < experiment.runs or devices.accelerated or plan.float64:
        each = devices.map(sample, settings, float64=plan.float64)
    else:  # A lone table shares its tiles among the cores.
        with in_float32(jax.local_devices()[0]):
            each = [sample(settings[0], devices.map)]
    if any(trials is None for trials in each):
        return None
    devices.advance(shard.size)

    def by_setting(*parts: np.ndarray) -> np.ndarray:
        return (np.stack(parts, axis=1) if len(parts) > 1 else parts[0][:, None])[None, None]

    trials = jax.tree.map(by_setting, *each)
    return Run(trials, None, np.broadcast_to(np.inf, (len(each), len(runs))))


def _exact(shard: Shard, devices: Devices) -> Computed:
    plan, schedule = shard.plan, shard.plan.structure.schedule

    def expect(params: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
        with in_float64(on_host=True):
            return state_table.expected_trials(plan.game, params, plan.merging)

    curves = np.array(devices.map(expect, _one_by_one(shard, np.float64), shard.size))
    length, accuracy = (
        curves.reshape(-1, 2, 1, schedule.blocks, schedule.block_size).mean(axis=-1).swapaxes(0, 1)
    )
    status = np.where(np.isfinite(curves).all(axis=(1, 2)), OK, "the model gave NaN")
    none = np.zeros(len(status), int)
    diagnostics = Diagnostics(status, none, 0.0 * none, np.full(len(status), np.inf), none)
    return Computed(add_up(length_and_accuracy(length, accuracy), len(status)), diagnostics)
