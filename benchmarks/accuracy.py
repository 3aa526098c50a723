"""The default engines against slower ones.

curves RUNS [ROW...]   `community` against the rows of reference_curves.csv
first ROW...           its second block, and the reference's, against Monte Carlo on millions of lexicons
replayed               societies and large lexicons, replayed by a slower engine
histories              the large presets' listeners against NUTS
"""

import sys
import time

import first_meeting
import numpy as np
import pandas as pd
import reference_curves
import slow_sampler
from scipy.stats import sem

import rsa_jax
from rsa_jax.runner.checked_runs import SettingRuns, choose_effort, expected_curves, played_trials
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.job import Job

KEYS = list(reference_curves.BOX)
MEASURES = ("length", "accuracy", "in_group_length", "out_group_length")
#: An experiment, its runs, and the engine and effort that replay them.
REPLAYED = [
    ("community", {"agents": 22}, 8, "lineage", 2**17),
    ("code-switching", {"unknown_from": 3, "contact_from": 3}, 32, "lineage", 2**16),
    ("code-switching", {"partner_sd": 0.5}, 8, "particles", 1024),
    ("code-switching", {"partner_sd": 0.2, "unknown_from": 7, "contact_from": 3}, 8, "particles", 1024),
    ("community-tangrams", {}, 8, "particles", 4096),
    ("tangrams", {}, 16, "particles", 2048),
]
#: Whose history, and how much of it. In `tangrams`, agent 1 always speaks and agent 2 always listens.
HISTORIES = [(2, 1 / 6), (1, 1 / 3), (2, 1 / 2), (1, 5 / 6), (2, 1), (1, 1)]


def curves(count: str = "1024", *rows: str) -> None:
    """The largest gap among the 26 means, and the standard error of ours there."""
    for setting, expected in reference_curves.stored().iloc[list(map(int, rows)) or slice(None)].iterrows():
        experiment = rsa_jax.load("community", **dict(zip(KEYS, setting, strict=True)))
        runs, start = int(count), time.process_time()
        try:
            result = rsa_jax.simulate(experiment, runs=runs)
        except rsa_jax.ComputeError as error:
            print(*setting, f"no numbers: {error}", flush=True)
            continue
        ours = pd.concat(result.summary.query(f"measure == '{name}'") for name in MEASURES)
        gaps = ours["mean"].to_numpy() - expected.to_numpy()
        worst = np.abs(gaps).argmax()
        print(
            *setting,
            *result.diagnostics.loc[0, ["engine", "effort"]],
            f"numerical_error {result.diagnostics.loc[0, 'numerical_error']:.3f};",
            f"{runs} runs: {gaps[worst]:+.3f} ± {ours['se'].iloc[worst]:.3f} in {expected.index[worst]};",
            f"mean over lengths {gaps[:12].mean():+.3f};",
            f"{(time.process_time() - start) / runs:.3f} CPU-s a run",
            flush=True,
        )


def first(*rows: str) -> None:
    for setting, expected in reference_curves.stored().iloc[list(map(int, rows))].iterrows():
        changes = dict(zip(KEYS, setting, strict=True))
        dyads = rsa_jax.load("community", agents=2, blocks=2, post_test=False, **changes)
        ours = rsa_jax.simulate(dyads, runs=4096).summary.query("measure == 'length'").iloc[-1]
        plain = first_meeting.play(reference_curves.numbers(changes), 4096, 2**15, blocks=2)[1][:, 1, 0]
        print(
            *setting,
            f"ours {ours['mean']:.3f} ± {ours['se']:.3f}; the reference {expected['length_1_2']:.3f};",
            f"plain Monte Carlo {plain.mean():.3f} ± {sem(plain):.3f}",
        )


def replayed() -> None:
    """The largest gap between the expected lengths, with the histories held equal."""
    devices = Devices()
    for name, changes, count, inference, effort in REPLAYED:
        default = Job(rsa_jax.load(name, **changes))
        slow = Job(rsa_jax.load(name, **changes, inference=inference, effort=effort)).plans[0]
        numbers, runs = default.settings.numbers(np.array([0])), range(count)
        checked = choose_effort(default.plans[0], numbers, count, devices)
        played = checked.answer.including(runs)
        again = SettingRuns(slow, numbers, count, devices, with_opening=False).play(runs, played)
        mask = played_trials(slow.structure, runs)
        ours, theirs = (expected_curves(slow.structure, each, mask)[:, 0] for each in (played, again))
        gaps, ses = (ours - theirs).mean(axis=0), sem(ours - theirs)
        worst = np.abs(gaps).argmax()
        print(
            f"{name} {changes}: {checked.plan.engine_name} at {checked.plan.effort},",
            f"numerical_error {checked.error:.3f}; beside {inference} at {effort},",
            f"{gaps[worst]:+.3f} ± {ses[worst]:.3f} in stretch {worst + 1} of {len(gaps)}",
            flush=True,
        )


def histories(*presets: str) -> None:
    """The largest gap in a listener's probabilities after each history, at a simulation's effort."""
    for name in presets or ("community-tangrams", "tangrams"):
        result = rsa_jax.simulate(name, runs=len(HISTORIES))
        experiment = rsa_jax.load(name, effort=int(result.diagnostics.loc[0, "effort"]))
        for run, (agent, share) in enumerate(HISTORIES, 1):
            own = result.trials.query(
                f"run == {run} and phase == 'game' and (speaker == {agent} or listener == {agent})"
            )
            history = own.assign(
                role=np.where(own["speaker"] == agent, "speaker", "listener"), partner=own["episode"]
            ).iloc[: round(share * len(own))]
            ours = [rsa_jax.predict(experiment, history, seed=seed).listener for seed in range(8)]
            chains = slow_sampler.listener(experiment.numbers(), history, ours[0])
            gaps = np.abs(np.array(ours) - chains.mean(axis=0)).max(axis=(1, 2))
            default = np.abs(rsa_jax.predict(name, history).listener - chains.mean(axis=0)).max(axis=None)
            print(
                f"{name}, effort {experiment.effort}, agent {agent}, {len(history)} trials:",
                f"median {np.median(gaps):.3f} and worst {gaps.max():.3f} of 8 seeds;",
                f"predict's own {default:.3f};",
                f"NUTS's se {chains.std(axis=0, ddof=1).max() / len(chains) ** 0.5:.3f}",
                flush=True,
            )


if __name__ == "__main__":
    jobs = {"curves": curves, "first": first, "replayed": replayed, "histories": histories}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
