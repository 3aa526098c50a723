"""Playing one setting of a sampled engine at an effort that its own first runs show to be enough.

Those runs are replayed at a quarter of the effort, with their choices fixed. With the histories held equal,
a hundred runs show a shift in the expected curves that thousands of free ones would hide.
"""

import math
import threading
from dataclasses import dataclass, field
from functools import cache, cached_property
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from rsa_jax.game.opening import Opening
from rsa_jax.game.run import Run
from rsa_jax.game.script import OPEN
from rsa_jax.runner.batches import play_runs
from rsa_jax.runner.call_shapes import batch_multiple, call_shape, power_of_two_within
from rsa_jax.runner.devices import Devices, in_float32
from rsa_jax.runner.effort import Checked, check_effort, is_automatic
from rsa_jax.runner.opening import find_opening
from rsa_jax.runner.plan import Numbers, Plan
from rsa_jax.runner.structure import Structure

#: The check starts with about this many trials in each block, and doubles its runs while in doubt.
FIRST_TRIALS, MOST_TRIALS = 32, 1024
#: It takes no more runs than have this many trials in all.
MOST_TRIALS_IN_ALL = 2**15
#: A shifted choice is learned from, and so shifts later blocks too. At least this share passes to the next.
LEAST_PERSISTENCE = 0.6
#: Where the typical run's beliefs rest on fewer effective lexicons, a quarter of them tells nothing.
LEAST_ESS = 4
#: Up to this many, error falls as the square root of the effort, and so equals the change from a quarter of
#: it. With more it comes to fall in proportion, which makes it a third; we count at least half.
AMPLE_ESS = 64


@dataclass
class SettingRuns:
    """The runs of one setting at one effort. Those from run 0 on are kept once they have been played."""

    plan: Plan
    numbers: Numbers
    #: How many runs a call has room for.
    width: int
    devices: Devices
    with_opening: bool
    _first: Run | None = None

    def first(self, count: int) -> Run:
        """At least this many runs."""
        known = 0 if self._first is None else self._first.ess.shape[-1]
        if self._first is None or known < count:
            multiple = min(self.width, batch_multiple(self.plan)) if is_automatic(self.plan) else 1
            more = self.play(range(known, -(-count // multiple) * multiple))
            self._first = more if self._first is None else _joined(self._first, more)
        return self._first

    def including(self, runs: range) -> Run:
        """These runs, without playing any of them twice."""
        known = 0 if self._first is None else self._first.ess.shape[-1]
        reused = runs[: max(0, known - runs.start)]
        parts = [_sliced(self.first(0), reused)] if reused else []
        self.devices.advance(len(reused))
        if rest := runs[len(reused) :]:
            parts.append(self.play(rest, progress=len(rest)))
        return _joined(*parts)

    def play(self, runs: range, choices: Run | None = None, progress: float = 0) -> Run:
        """Play these runs freely, or with the `choices` that they made before."""
        structure = self.plan.structure
        shape = len(runs), structure.society.episodes, structure.pairs_per_episode, structure.schedule.trials
        # Open entries in place of no arrays, so that playing and replaying share their kernel.
        utterance = response = np.full(shape, OPEN, np.int16)
        repairs = (
            np.full((*shape, structure.schedule.repairs), OPEN, np.int16)
            if structure.schedule.repairs
            else None
        )
        if choices is not None:
            made = _runs_first(choices.trials)
            utterance, response, repairs = (
                made.utterance,
                made.response,
                made.repairs and made.repairs.utterances,
            )
        script = structure.script(np.array(runs))
        trials = script.trials._replace(utterance=utterance, response=response, repairs=repairs)
        script = script._replace(trials=trials)
        calls = call_shape(self.plan, 1, self.width, self.devices)
        return play_runs(self.plan, self.numbers, script, runs, calls, self.devices, self._opening, progress)

    @cached_property
    def _opening(self) -> Opening | None:
        if not self.with_opening:
            return None
        params = {name: values[0].astype(np.float32) for name, values in self.numbers.items()}
        with in_float32(jax.local_devices()[0]):
            return find_opening(self.plan, params, self.devices.map)


@dataclass
class _Verdict:
    """One setting's check, which all of its shards wait for."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    #: The effort, its error, and whether that is within the tolerance.
    found: tuple[int, float, bool] | None = None


_verdicts: WeakKeyDictionary[Plan, dict[bytes, _Verdict]] = WeakKeyDictionary()


def play_checked(plan: Plan, numbers: Numbers, runs: range, width: int, devices: Devices) -> Checked[Run]:
    """Some runs of one setting; only the first of them, if it misses its tolerance and so gets no numbers."""
    setting = b"".join(values.tobytes() for values in numbers.values())
    verdict = _verdicts.setdefault(plan, {}).setdefault(setting, _Verdict())
    with verdict.lock:
        if verdict.found is None:
            own, _, error, within_tolerance = choose_effort(plan, numbers, width, devices)
            verdict.found = own.plan.effort, error, within_tolerance
        else:
            effort, error, within_tolerance = verdict.found
            own = SettingRuns(
                plan.with_effort(effort), numbers, _width(plan, width), devices, with_opening=True
            )
    return Checked(own.including(runs if within_tolerance else runs[:1]), own.plan, error, within_tolerance)


def choose_effort(
    plan: Plan, numbers: Numbers, width: int, devices: Devices, with_opening: bool = True
) -> Checked[SettingRuns]:
    """The verdict rests on the first runs alone, so that run k is the same however many are asked for."""

    @cache
    def runs_of(own: Plan) -> SettingRuns:
        return SettingRuns(own, numbers, _width(plan, width), devices, with_opening)

    return check_effort(plan, runs_of, lambda fine, quarter: _error(fine, runs_of(quarter)))


def _width(plan: Plan, asked: int) -> int:
    """The check may play more runs than were asked for. A power of two never straddles two banks."""
    if not is_automatic(plan):
        return asked
    width = max(asked, _run_counts(plan)[0])
    return max(width, min(batch_multiple(plan), power_of_two_within(2 * width - 1)))


def _run_counts(plan: Plan) -> list[int]:
    """How many runs the check may take, in turn."""
    structure = plan.structure
    per_block = structure.pairs_per_episode * structure.schedule.block_size
    most = max(1, min(MOST_TRIALS // per_block, MOST_TRIALS_IN_ALL // structure.trials_per_run))
    multiple = min(batch_multiple(plan), power_of_two_within(most))
    counts = [multiple * math.ceil(min(most, FIRST_TRIALS / per_block) / multiple)]
    while 2 * counts[-1] <= most:
        counts.append(2 * counts[-1])
    # Where the effort is set, the estimate decides nothing, and is not worth runs that no one asked for.
    return counts if is_automatic(plan) else [min(counts[-1], structure.experiment.runs)]


def _error(fine: SettingRuns, coarse: SettingRuns) -> float:
    """The largest error of any curve, from as many runs as it takes to tell that from the tolerance."""
    structure, done, parts, lengths = fine.plan.structure, 0, [], []
    for count in _run_counts(fine.plan):
        runs, done = range(done, count), count
        played = _sliced(fine.first(count), runs)
        ess = float(np.median(played.ess))
        if is_automatic(fine.plan) and ess < LEAST_ESS:
            return math.inf
        mask = played_trials(structure, runs)
        expected = expected_curves(structure, played, mask)
        if np.isnan(expected).any():
            return math.nan
        parts.append(expected - expected_curves(structure, coarse.play(runs, played), mask))
        effects = np.concatenate(parts) * np.clip(AMPLE_ESS / max(ess, 1), 0.5, 1)
        lengths.append(expected[:, 0])
        persistence = _persistence(np.concatenate(lengths))
        for stretch in range(1, effects.shape[-1]):
            effects[..., stretch] += persistence * effects[..., stretch - 1]
        size, se = np.abs(effects.mean(axis=0)), np.sqrt(effects.var(axis=0) / max(1, len(effects) - 1))
        if np.isnan(size).any():
            return math.inf
        tolerance = structure.experiment.tolerance
        if (size + 2 * se).max() < tolerance or (size - 3 * se).max() > tolerance:
            break
    # The largest of many noisy numbers overstates, so it fails the tolerance only by over a standard error.
    return float(max(min(size.max(), tolerance), (size - se).max()))


def _persistence(lengths: Float[np.ndarray, "pair stretch"]) -> float:
    """The slope of a pair's length on its length just before, which nears 1 where a short word sticks."""
    deviations = lengths - lengths.mean(axis=0)
    before, after = deviations[:, :-1], deviations[:, 1:]
    return float(np.clip((before * after).sum() / (np.square(before).sum() + 1e-9), LEAST_PERSISTENCE, 1))


def played_trials(structure: Structure, runs: range) -> Bool[np.ndarray, "run episode pair trial"]:
    script = structure.script(np.array(runs))
    seated = np.asarray(script.pairs)[..., :1] < len(structure.society.agents)
    played = seated if script.trials.played is None else seated & script.trials.played
    return np.broadcast_to(played, (len(runs), *played.shape[-3:-1], structure.schedule.trials))


def expected_curves(
    structure: Structure, played: Run, mask: Bool[np.ndarray, "run episode pair trial"]
) -> Float[np.ndarray, "pair measure stretch"]:
    """Each pair's expected length and accuracy over time, scaled so that the pairs' mean is the curve."""
    trials, after = _runs_first((played.trials, played.post_test))
    schedule, lengths = structure.schedule, structure.world.lengths
    correct = np.take_along_axis(trials.listening, trials.target[..., None], axis=-1)[..., 0]

    def pooled(values: np.ndarray) -> np.ndarray:
        by_episode = np.add.reduceat(np.where(mask, values, 0.0), _stretches(mask.shape[1]), axis=1)
        by_block = np.add.reduceat(by_episode, schedule.block_size * _stretches(schedule.blocks), axis=3)
        return by_block.swapaxes(1, 2).reshape(len(mask) * mask.shape[2], -1)

    counts = np.maximum(pooled(np.ones(1)).mean(axis=0), 1e-9)
    length = trials.speaking @ lengths + (trials.repairs.expected_length if trials.repairs else 0)
    curves = np.stack([pooled(length), pooled(correct)], axis=1) / counts
    if after is None:
        return curves
    described = np.stack([after.speaking @ lengths, after.expected_accuracy], axis=2).mean(axis=-1)
    of_pairs = np.add.reduceat(
        described, np.linspace(0, described.shape[1], mask.shape[2], False, dtype=int), axis=1
    )
    return np.concatenate([curves, of_pairs.reshape(-1, 2, 2) * mask.shape[2] / described.shape[1]], axis=-1)


def _stretches(count: int) -> np.ndarray:
    """Where the stretches of time start. Later ones are longer, so that long games have few of them."""
    starts = np.array([0, 1, 2, 3, *2 ** np.arange(2, 21)])
    return starts[starts < count]


def _runs_first(arrays: PyTree) -> PyTree:
    """Of the one setting."""
    return jax.tree.map(lambda each: np.moveaxis(each[..., 0, :], -1, 0), arrays)


def _sliced(played: Run, runs: range) -> Run:
    return jax.tree.map(lambda each: each[..., runs.start : runs.stop], played)


def _joined(*parts: Run) -> Run:
    return jax.tree.map(lambda *each: np.concatenate(each, axis=-1), *parts)
