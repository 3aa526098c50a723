"""Fitting simulated games, and the artificial-language game where its data are at hand."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import rsa_jax
from harness.rows import Bench, Row, row, warm_row
from harness.timing import command, first_and_warm, once, python

PRESET = "chai-reduction"
#: Away from the preset's values, where the search starts.
TRUTH = {"alpha": 5.0, "cost_weight": 0.35, "discount": 0.65}
ARTIFICIAL_LANGUAGE = Path(__file__).resolve().parents[2] / "sims" / "artificial_language.py"


def fitting(bench: Bench) -> Iterator[Row]:
    """`fit` and `replay`."""
    runs, folder, out = bench.size(1000, 50), bench.scratch / "games", bench.scratch / "fit"
    games = rsa_jax.simulate(rsa_jax.load(PRESET, **TRUTH), runs=runs)
    games.save(folder)
    case = f"{len(TRUTH)} parameters from {runs:,} `{PRESET}` dyads"
    timing = command("fit", PRESET, folder, "--free", ",".join(TRUTH), "--out", out)
    estimates = pd.read_csv(out / "estimates.csv", index_col="parameter")["estimate"]
    error = (estimates / pd.Series(TRUTH) - 1).abs().max(skipna=False)
    fitted = row(case, "command, cold", timing, note=f"within {error:.1%} of the truth")
    yield fitted.within(20).aiming("within 10%", bool(error <= 0.1))
    yield row(case, "Python, first call", once(partial(rsa_jax.fit, PRESET, games, list(TRUTH))))
    yield warm_row("`replay` of those dyads", *first_and_warm(partial(rsa_jax.replay, PRESET, games)))
    if not bench.quick and (clicks := bench.find("allClicks.csv")):
        out = bench.scratch / "people"
        timing = python(ARTIFICIAL_LANGUAGE, clicks.parent, "--out", out)
        table = pd.read_csv(out / "held_out.csv")
        scores = "; ".join(f"{each.model} {each.log_likelihood:.3f}" for each in table.itertuples())
        fitted = row("The artificial-language game, with held-out games", "script, cold", timing, note=scores)
        yield fitted.within(600).under(4)
