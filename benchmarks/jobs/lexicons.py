"""Lexicons as data: one-shot predictions, a table of similarities, and a large taxonomy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import rsa_jax
from harness.rows import Bench, Row, process_rows, row
from harness.timing import cold_and_cached, command
from rsa_jax.experiment.loading import to_toml


def similarities(words: int, **keys: object) -> rsa_jax.Experiment:
    """The `tangrams` model on a random table of so many words by 8 objects."""
    values = np.random.default_rng(0).normal(0, 0.6, (words, 8)).round(2)
    return rsa_jax.load("tangrams", lexicon=pd.DataFrame(values), **{"max_length": 1, "runs": 100} | keys)


def large_taxonomy(**keys: object) -> rsa_jax.Experiment:
    """16 words, and 8 objects in pairs within two halves, of which any 4 are on display."""
    groups = [np.kron(np.eye(8 // size), np.ones(size)) for size in (1, 2, 4, 8)]
    senses = pd.DataFrame(np.vstack([*groups, np.zeros(8)]))
    return rsa_jax.load("taxonomy", senses=senses, **{"words": 16, "contexts": 4, "runs": 100} | keys)


def _saved(experiment: rsa_jax.Experiment, folder: Path) -> Path:
    (folder / "experiment.toml").write_text(to_toml(experiment))
    return (folder / "experiment.toml").resolve()


def lexicons(bench: Bench) -> Iterator[Row]:
    """Whole commands on tables of meanings."""
    arguments = "predict", "reference-game"
    cold, cached = process_rows("`rsa-jax predict reference-game`", *cold_and_cached(*arguments))
    yield from (cold, cached.within(1.5))
    side = bench.size(1000, 10)
    grid = "--grid", f"alpha=0:10:{side}", "--grid", f"cost_weight=0:2:{side}"
    cold, cached = process_rows(f"The same over {side**2:,} settings", *cold_and_cached(*arguments, *grid))
    yield from (cold.within(5), cached)
    cases = [
        ("100 dyads, 40 words by 8 objects, 6 blocks", similarities(40), 60),
        ("100 dyads, a taxonomy of 16 words by 8 objects, 96 trials", large_taxonomy(), 90),
        (
            "One block of one dyad, with all 780 pairs of those 40 words",
            similarities(40, max_length=2, conjunctions="all", blocks=1, runs=1, effort=256),
            20,
        ),
    ]
    for case, experiment, goal in bench.size(cases, []):
        yield row(case, "command, cold", command("run", _saved(experiment, bench.scratch))).within(goal)
