"""Estimates for each group, against the closed forms of a coin and the spread that made the data."""

import numpy as np
import pandas as pd
import pytest
from coins import COIN, TOSSES, UNIT, likelihood_ratio_interval, tosses
from support import in_process

import rsa_jax


def test_each_condition_gets_its_own_binomial_estimate():
    games = tosses(2, 1, 3, 7, 6)
    games["cohort"] = np.where(games["run"] < 3, "young", "old")
    fit = rsa_jax.fit(COIN, games, "heads", ranges=UNIT, by="cohort")
    rows = fit.estimates.set_index("cohort")
    assert rows["estimate"].to_dict() == pytest.approx({"young": 6 / 24, "old": 13 / 16}, abs=3e-3)
    assert rows.loc["old", ["low", "high"]].tolist() == pytest.approx(
        likelihood_ratio_interval(13, 16), abs=5e-3
    )


def test_a_player_is_judged_by_its_own_utterances():
    games = tosses(4).assign(speaker=list("aaaabbab"), listener=list("bbbbaaba"))
    rows = rsa_jax.fit(COIN, games, "heads", ranges=UNIT, by="player").estimates.set_index("player")
    assert rows["estimate"].to_dict() == pytest.approx({"a": 4 / 5, "b": 0}, abs=3e-3)


def test_a_group_that_cannot_identify_a_parameter_says_so():
    fit = rsa_jax.fit(COIN, tosses(2, 5), "idle", by="game")
    assert not fit.estimates["identified"].any() and f"{2 * TOSSES} choices are too few" in fit.report


@pytest.fixture(scope="module")
def hierarchy():
    game = rsa_jax.load("chai-arbitrariness", alpha=3, blocks=30)
    varied = rsa_jax.simulate(rsa_jax.load(game, vary={"alpha": {"lognormal": [3, 0.5]}}), runs=400)
    return rsa_jax.fit(game, varied, "alpha", by="player", method="hierarchical")


@pytest.mark.slow
def test_the_spread_between_players_is_recovered(hierarchy):
    rows = hierarchy.estimates.set_index("parameter")
    assert hierarchy.converged and len(hierarchy.groups) == 800
    assert pd.Series({"alpha": 3, "alpha_spread": 0.5}).between(rows["low"], rows["high"]).all()
    assert rows.loc["alpha_spread", "low"] > 0.25 and rows.loc["alpha_spread", "high"] < 1
    assert rsa_jax.load(hierarchy.experiment).vary


@pytest.mark.slow
def test_a_posterior_opens_in_arviz(hierarchy):
    pytest.importorskip("arviz")
    draws = hierarchy.to_arviz().posterior["alpha_spread"]
    assert draws.shape == (2, 500)
    assert float(draws.median()) == pytest.approx(hierarchy.values["alpha_spread"])


def test_free_play_of_the_true_model_is_like_the_data():
    game = rsa_jax.load("chai-reduction", alpha=5, lapse=0.2)
    data = rsa_jax.simulate(game, runs=300)
    fit = rsa_jax.fit(rsa_jax.load(game, lapse=0.05), data, "lapse")
    assert fit.experiment.lapse == pytest.approx(0.2, abs=0.02)
    own, theirs = (
        each.groupby("block")[["length", "correct"]].mean() for each in (fit.free_play, data.trials)
    )
    assert np.abs(own - theirs).max(axis=None) < 0.12 and not own.equals(theirs)
    assert fit.free_play["target"].tolist() == data.trials["target"].tolist()


def test_the_command_ranks_models(tmp_path):
    rsa_jax.simulate(rsa_jax.load("chai-reduction", alpha=3), runs=40).save(tmp_path / "games")
    models = "chai-reduction", tmp_path / "games"
    status, shown, _ = in_process("compare", tmp_path / "games", *models, "--out", tmp_path / "out")
    assert status == 0 and "held-out" in shown
    assert pd.read_csv(tmp_path / "out/comparison.csv")["model"][0] == str(tmp_path / "games")
