"""A shard is some runs of some settings: the unit that is computed, stored and resumed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from rsa_jax.game import states
from rsa_jax.game.run import Run
from rsa_jax.measures.curves import length_and_accuracy, measure, with_measures
from rsa_jax.measures.sums import Sums, add_up
from rsa_jax.runner.devices import Devices, in_float32, in_float64
from rsa_jax.runner.finished import SimulatedGames, as_games
from rsa_jax.runner.kernels import Layout, choose_layout, play_runs
from rsa_jax.runner.methods import Numbers
from rsa_jax.runner.plan import Plan

OK = "ok"
#: A run whose beliefs typically rest on fewer effective lexicons is played again with more.
LEAST_ESS = 4
#: A setting gets no numbers if the beliefs of most of its runs rest on fewer than this.
DEGENERATE_ESS = 2
DEGENERATE = "the sample degenerated: most runs' beliefs rest on a single lexicon; raise effort"
#: No effort is raised beyond this, where one run takes most of a second.
MOST_EFFORT = 2**18


@dataclass(frozen=True)
class Shard:
    plan: Plan
    #: The settings' places in the grid, and their traced numbers.
    rows: np.ndarray
    numbers: Numbers
    runs: range
    #: The settings and runs of a full shard of this plan, from which all its kernels take their shape.
    full: tuple[int, int]
    driver: str
    keep_games: bool

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.runs)


class Computed(NamedTuple):
    """A shard's results. The arrays have an entry for each setting."""

    sums: Sums
    status: np.ndarray
    ess: np.ndarray
    redone: np.ndarray
    #: How many runs fall below `DEGENERATE_ESS`.
    degenerate: np.ndarray
    games: SimulatedGames | None = None


def compute(shard: Shard, devices: Devices) -> Computed:
    plan, settings, runs = shard.plan, len(shard.rows), np.arange(shard.runs.start, shard.runs.stop)
    if shard.driver == "exact":
        return _exact(shard, devices)
    script = plan.structure.script(runs)
    if shard.driver == "states":
        played = _by_states(shard, runs, devices)
    else:
        layout = choose_layout(plan, *shard.full, devices)
        played = play_runs(plan, shard.numbers, script, runs, layout, devices, shard.size)
    redone = np.zeros(settings, int)
    automatic = plan.method.engine not in ("svi", "nuts") and plan.structure.experiment.effort is None
    if automatic and 0 < plan.method.effort < MOST_EFFORT:
        redone = _redo(shard, runs, played, devices)
    games = as_games(plan.structure, played, script, shard.numbers)
    status, broken = np.full(settings, OK, object), _broken(games).reshape(settings, -1)
    for setting in np.flatnonzero(broken.any(axis=1)):
        status[setting] = f"run {runs[broken[setting].argmax()] + 1} diverged or gave NaN"
    # Only a sampler that failed to move reports an effective size of 0.
    for setting in np.flatnonzero((played.ess == 0).any(axis=1) & (status == OK)):
        status[setting] = (
            f"the sample degenerated in run {runs[played.ess[setting].argmin()] + 1}: it would not mix"
        )
    games = with_measures(games, plan.structure.experiment.measures)
    sums = add_up(measure(games), settings)
    return Computed(
        sums,
        status.astype(str),
        played.ess.min(axis=1),
        redone,
        (played.ess < DEGENERATE_ESS).sum(axis=1),
        games if shard.keep_games else None,
    )


def _broken(games: SimulatedGames) -> np.ndarray:
    broken = ((np.minimum(games.trials.utterance, games.trials.response) < 0) & games.played).any(
        axis=(1, 2, 3, 4)
    )
    if games.post_test is not None:
        broken |= np.isnan(games.post_test.expected_accuracy).any(axis=(1, 2, 3))
    return broken


def _redo(shard: Shard, runs: np.ndarray, played: Run, devices: Devices) -> np.ndarray:
    """Replace poor runs, in place, by the same at four times the effort. Returns each setting's count."""
    plan, poor = shard.plan.with_effort(4 * shard.plan.method.effort), played.ess < LEAST_ESS
    for setting in np.flatnonzero(poor.any(axis=1)):
        numbers = {name: values[setting : setting + 1] for name, values in shard.numbers.items()}
        own = runs[poor[setting]]
        again = play_runs(plan, numbers, plan.structure.script(own), own, Layout(1, 1, 1), devices)
        for old, new in zip(jax.tree.leaves(played), jax.tree.leaves(again), strict=True):
            old[..., setting, poor[setting]] = new[..., 0, :]
    return poor.sum(axis=1)


def _one_by_one(shard: Shard, dtype: type) -> list[dict[str, np.ndarray]]:
    return [
        {name: np.asarray(values[row], dtype) for name, values in shard.numbers.items()}
        for row in range(len(shard.rows))
    ]


def _by_states(shard: Shard, runs: np.ndarray, devices: Devices) -> Run:
    plan, experiment = shard.plan, shard.plan.structure.experiment
    padded = np.pad(runs, (0, shard.full[1] - len(runs)), mode="edge")

    def sample(params: dict[str, np.ndarray], spread: states.Spread = map) -> Any:
        return states.sample_dyads(plan.game, params, plan.merging, experiment.seed, padded, spread)

    settings = _one_by_one(shard, plan.float_type)
    if len(settings) > 1 or len(runs) < experiment.runs or devices.accelerated or plan.method.precise:
        each = devices.map(sample, settings, shard.size, plan.method.precise)
    else:  # A lone table shares its tiles among the cores.
        with in_float32(jax.local_devices()[0]):
            each = [sample(settings[0], devices.map)]
        devices.advance(shard.size)
    trials = jax.tree.map(
        lambda *parts: np.stack([part.T[:, : len(runs)] for part in parts], axis=1)[None, None], *each
    )
    return Run(trials, None, np.broadcast_to(np.inf, (len(each), len(runs))))


def _exact(shard: Shard, devices: Devices) -> Computed:
    plan, schedule = shard.plan, shard.plan.structure.schedule

    def expect(params: dict[str, np.ndarray]) -> Any:
        with in_float64(on_host=True):
            return states.expected_trials(plan.game, params, plan.merging)

    curves = np.array(devices.map(expect, _one_by_one(shard, np.float64), shard.size))
    length, accuracy = (
        curves.reshape(-1, 2, 1, schedule.blocks, schedule.block_size).mean(axis=-1).swapaxes(0, 1)
    )
    status = np.where(np.isfinite(curves).all(axis=(1, 2)), OK, "the model gave NaN")
    count = len(status)
    return Computed(
        add_up(length_and_accuracy(length, accuracy), count),
        status,
        np.full(count, np.inf),
        np.zeros(count, int),
        np.zeros(count, int),
    )
