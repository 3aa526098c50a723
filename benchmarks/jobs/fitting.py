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
    if not bench.quick:
        yield _curves(bench.scratch / "corpus")
        yield _hierarchy()
    if not bench.quick and (clicks := bench.find("allClicks.csv")):
        out = bench.scratch / "people"
        timing = python(ARTIFICIAL_LANGUAGE, clicks.parent, "--out", out)
        table = pd.read_csv(out / "held_out.csv")
        scores = "; ".join(f"{each.model} {each.log_likelihood:.3f}" for each in table.itertuples())
        fitted = row("The artificial-language game, with held-out games", "script, cold", timing, note=scores)
        yield fitted.within(600).under(4)


def _curves(folder: Path) -> Row:
    rsa_jax.simulate("reduction", runs=80).save(folder)
    grid = "--grid", "alpha=1:25:50", "--grid", "cost_weight=0:2:40"
    timing = command("fit", "reduction", folder, "--free", "alpha,cost_weight", "--to", "curves", *grid)
    return row("The curves of 80 games, at 2,000 settings of `reduction`", "command, cold", timing).within(20)


def _hierarchy() -> Row:
    """From a distant start, on games whose own noise is small."""
    truth, found = {"alpha": 12, "cost_weight": 7, "partner_sd": 1}, {}
    games = rsa_jax.simulate(rsa_jax.load("community", effort=2**18), runs=200)
    start = rsa_jax.load("community", alpha=7.2, cost_weight=9.8, partner_sd=0.6)
    timing = once(lambda: found.update(rsa_jax.fit(start, games, list(truth)).values))
    error = (pd.Series(found) / pd.Series(truth) - 1).abs().max()
    case, note = "3 parameters from 200 `community` networks", f"within {error:.1%} of the truth"
    return (
        row(case, "Python, first call", timing, note=note)
        .within(300)
        .aiming("within 15%", bool(error <= 0.15))
    )
