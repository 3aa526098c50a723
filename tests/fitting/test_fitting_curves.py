"""Fits to a corpus's curves, on simulated games whose truth is known."""

import pandas as pd
import pytest
from support import in_process

import rsa_jax
from rsa_jax.errors import InputError

TRUTH = {"alpha": 6.0, "cost_weight": 0.3}
GRID = {"alpha": "2:12:11", "cost_weight": "0:0.6:13"}
GAMES, SAMPLES = 60, 30


@pytest.fixture(scope="module")
def trials():
    return rsa_jax.simulate(rsa_jax.load("chai-reduction", **TRUTH), runs=GAMES * SAMPLES, seed=7).trials


@pytest.mark.slow
def test_the_region_covers_the_truth_and_rejects_most_settings(trials):
    covered, shares = 0, []
    for _, sample in trials.groupby((trials["run"] - 1) // GAMES):
        fit = rsa_jax.fit("chai-reduction", sample, list(TRUTH), to="curves", grid=GRID)
        covered += (fit.region[list(TRUTH)] - pd.Series(TRUTH)).abs().max(axis=1).min() < 1e-6
        shares.append(fit.diagnostics["fits"].mean())
    # A true 95% region falls short of this count about once in 300 seeds.
    assert covered >= 25 and max(shares) < 0.4


@pytest.mark.filterwarnings("ignore:the fit did not converge")
def test_the_region_covers_the_truth_for_few_games_whose_late_blocks_all_agree():
    games = rsa_jax.simulate(rsa_jax.load("reduction", alpha=6), runs=6 * 40, seed=2).trials
    games = games.assign(corpus=(games["run"] - 1) // 6)
    fit = rsa_jax.fit("reduction", games, "alpha", to="curves", by="corpus", grid={"alpha": "1:20:20"})
    # A true 95% region falls short of this count about once in 300 seeds.
    assert (fit.region["alpha"] == 6).sum() >= 34 and (fit.region["alpha"] == 1).sum() < 20


@pytest.fixture
def free_text(trials, tmp_path):
    """The agents' games as people might have typed them, three times as wordy."""
    rows = trials[trials["run"] <= 300]
    text = rows["length"].astype(int).map(lambda words: "the tall dancer " * words)
    table = rows[["run", "block", "trial", "speaker", "target", "correct"]].assign(text=text)
    table.rename(columns={"run": "game"}).to_csv(tmp_path / "people.csv", index=False)
    return tmp_path / "people.csv"


def test_the_command_fits_free_text(free_text, tmp_path):
    arguments = "fit", "chai-reduction", free_text, "--free", "cost_weight", "--set", "alpha=6"
    status, _, error = in_process(*arguments, "--out", tmp_path / "trials")
    assert status == 2 and "--to curves" in error
    assert in_process(*arguments, "--to", "curves", "--out", tmp_path / "fit")[0] == 0
    row = pd.read_csv(tmp_path / "fit/estimates.csv").iloc[0]
    assert row["low"] <= TRUTH["cost_weight"] <= row["high"] < row["low"] + 0.25
    assert rsa_jax.load(tmp_path / "fit").cost_weight == pytest.approx(row["estimate"])


def test_a_grid_that_stops_short_of_the_truth_says_so(free_text):
    with pytest.warns(RuntimeWarning, match="extend the grid"):
        fit = rsa_jax.fit("chai-reduction", free_text, "alpha", to="curves", grid={"alpha": [0.5, 1, 2]})
    assert not fit.converged


def test_a_design_that_does_not_match_is_named(free_text):
    with pytest.raises(InputError, match="set blocks to match"):
        rsa_jax.fit(rsa_jax.load("chai-reduction", blocks=4), free_text, "alpha", to="curves")


def test_each_condition_gets_the_fit_that_it_would_get_alone(tmp_path):
    truths = {"cheap": 0.1, "dear": 0.5}
    games = [
        rsa_jax.simulate(rsa_jax.load("chai-reduction", alpha=6, cost_weight=cost), runs=GAMES, seed=3).trials
        for cost in truths.values()
    ]
    both = pd.concat(
        [games[0].assign(price="cheap"), games[1].assign(price="dear", run=games[1]["run"] + 99)]
    )
    options = {"to": "curves", "grid": {"cost_weight": "0:0.7:15"}}
    start = rsa_jax.load("chai-reduction", alpha=6)
    fit = rsa_jax.fit(start, both, "cost_weight", by="price", **options)
    for row, own in zip(fit.estimates.itertuples(), games, strict=True):
        assert row.low <= truths[row.price] <= row.high
        alone = rsa_jax.fit(start, own, "cost_weight", **options)
        pd.testing.assert_frame_equal(fit.fits[f"price {row.price}"].diagnostics, alone.diagnostics)
    assert list(pd.read_csv(fit.save(tmp_path / "fit") / "curves.csv"))[:2] == ["price", "measure"]
    # A relative length may fall below 1, and so may its band.
    last = fit.curves.query("price == 'cheap' and measure == 'length'").iloc[-1]
    for figure in (fit.plot(), fit.fits["price cheap"].plot()):
        corners = figure.axes[0].collections[0].get_paths()[0].vertices
        lowest = corners[corners[:, 0] == last["block"], 1].min()
        assert lowest == pytest.approx(last["people"] - 1.96 * last["people_se"])

    summary = rsa_jax.analyze(both, by="price").summary
    cheap, dear = rsa_jax.fit(start, summary, "cost_weight", **options).estimates["estimate"]
    assert cheap < 0.3 < dear
    with pytest.raises(InputError, match=r"price dear: .* 3 games"):
        rsa_jax.fit(start, both.query("run <= 101"), "cost_weight", by="price", **options)
