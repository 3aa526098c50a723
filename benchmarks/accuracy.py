"""The default engine against slower ones. `curves` needs a GPU to finish in minutes; `histories` does not."""

import sys

import numpy as np
import particle_filter

import rsa_jax

NAMES = ("alpha", "cost_weight", "population_sd", "community_sd", "partner_sd", "discount")
SETTINGS = [
    (12, 7, 1, 1, 1, 1),
    (20, 7, 1, 1, 1, 1),
    (30, 7, 1, 1, 1, 1),
    (12, 7, 3, 3, 3, 1),
    (30, 7, 3, 3, 3, 1),
    (12, 7, 1.73, 0, 0, 1),
    (12, 7, 0, 0, 1.73, 1),
    (12, 7, 1, 1, 0.5, 1),
    (8, 3, 2, 0.5, 1, 1),
    (12, 7, 2, 1, 1, 1),
    (12, 7, 1, 1, 0.3, 1),
    (12, 7, 1, 1, 0.1, 1),
    (12, 7, 1, 1, 1, 0.8),
    (12, 7, 1, 1, 0, 0.9),
    (25, 7, 2, 1, 1, 0.6),
    (16, 10, 0.5, 1, 1.5, 0.9),
]
MEASURES = ("length", "accuracy", "in_group_length", "out_group_length")


def curves() -> None:
    """The largest gap between `community`'s 26 means and those of a filter with 524,288 particles."""
    for setting in SETTINGS:
        keys = dict(zip(NAMES, setting, strict=True))
        result = rsa_jax.simulate(rsa_jax.load("community", **keys), runs=2048)
        ours = np.concatenate([result.summary.query(f"measure == '{name}'")["mean"] for name in MEASURES])
        gap = np.abs(ours - particle_filter.curves(1536, 2**19, **keys).mean(axis=0)).max()
        print(setting, *result.diagnostics.loc[0, ["engine", "effort"]], f"{gap:.3f}", flush=True)


def histories() -> None:
    """The largest gap in a listener's probabilities, at a simulation's effort, from 32 times that effort."""
    for name, effort in (("community-tangrams", 1024), ("tangrams", 512)):
        experiment = rsa_jax.load(name, effort=effort)
        trials = rsa_jax.simulate(experiment, runs=5).trials.query(
            "phase == 'game' and (speaker == 2 or listener == 2)"
        )
        gaps = []
        for _, own in trials.groupby("run"):
            history = own.assign(
                role=np.where(own["speaker"] == 2, "speaker", "listener"), partner=own["episode"]
            )
            ours, slow = (
                rsa_jax.predict(rsa_jax.load(name, effort=each), history, seed=each)
                for each in (effort, 32 * effort)
            )
            gaps.append((ours.listener - slow.listener).abs().max(axis=None))
        print(name, effort, np.round(gaps, 3), flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("curves", "histories"):
        {"curves": curves, "histories": histories}[chosen]()
