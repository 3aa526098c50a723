"""Outside the validated range, raising an engine's effort until its curves stop moving."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from rsa_jax.game.run import Run
from rsa_jax.game.script import OPEN
from rsa_jax.measures.sums import Curve, add_up
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.finished import as_games
from rsa_jax.runner.kernels import choose_layout, play_runs
from rsa_jax.runner.methods import Numbers
from rsa_jax.runner.plan import Plan
from rsa_jax.runner.shards import MOST_EFFORT, OK

#: How far a curve may move, beyond three standard errors of the comparison, at four times the effort.
TOLERANCE = 0.02
#: The pilot has about this many trials in each block, however many runs were asked for.
PILOT_TRIALS = 128
MOST_RAISES = 2


class Settled(NamedTuple):
    effort: int
    #: How far the curves moved at four times that effort.
    gap: float
    status: str


@dataclasses.dataclass(frozen=True)
class Pilot:
    plan: Plan
    numbers: Numbers
    #: A pilot adds nothing to the progress bar.
    size: int = 0


def settle(pilot: Pilot, devices: Devices) -> Settled:
    """Play a few runs, replay them at four times the effort, and compare what each expected.

    With the histories held equal, a few dozen runs show a shift that thousands of free ones would hide.
    """
    structure, effort = pilot.plan.structure, pilot.plan.method.effort
    count = min(
        64, max(4, math.ceil(PILOT_TRIALS / structure.pairs_per_episode / structure.schedule.block_size))
    )
    runs = np.arange(count)
    shape = count, structure.society.episodes, structure.pairs_per_episode, structure.schedule.trials

    def play(effort: int, utterance: np.ndarray, response: np.ndarray) -> tuple[Run, np.ndarray]:
        plan = dataclasses.replace(pilot.plan.with_effort(effort), record=("probabilities",))
        script = structure.script(runs)
        script = script._replace(trials=script.trials._replace(utterance=utterance, response=response))
        played = play_runs(plan, pilot.numbers, script, runs, choose_layout(plan, 1, count, devices), devices)
        games = as_games(structure, played, script, pilot.numbers)
        correct = np.take_along_axis(games.trials.listening, games.trials.target[..., None], axis=-1)[..., 0]
        curves = [
            games.by_block(values).reshape(count, -1)
            for values in (games.trials.speaking @ games.world.lengths, correct)
        ]
        if games.post_test is not None:
            curves.append((games.post_test.speaking @ games.world.lengths).mean(axis=(1, 3)))
        return played, np.concatenate(curves, axis=1)

    gap = math.nan
    for _ in range(MOST_RAISES + 1):
        # Open entries in place of no arrays, so that playing and replaying share their kernels.
        unknown = np.full(shape, OPEN, np.int32)
        played, curves = play(effort, unknown, unknown)
        choices = played.trials.utterance, played.trials.response
        utterance, response = (np.moveaxis(each[..., 0, :], -1, 0).astype(np.int32) for each in choices)
        shifts = play(4 * effort, utterance, response)[1] - curves
        cells = np.arange(shifts.shape[1])
        sums = add_up([Curve("shift", shifts, cells, cells)], 1)
        gap = float(np.abs(sums.mean).max())
        if (np.abs(sums.mean) <= TOLERANCE + 3 * np.nan_to_num(sums.se)).all():
            return Settled(effort, gap, OK)
        effort *= 4
        if effort > MOST_EFFORT:
            break
    return Settled(
        effort // 4,
        gap,
        f"did not settle: curves still moved by {gap:.2f} at effort {effort} (set effort to skip this check)",
    )
