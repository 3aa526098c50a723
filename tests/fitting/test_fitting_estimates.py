"""Estimates against closed forms for a coin-tossing speaker, and against the truth behind simulated games."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from coins import COIN, TOSSES, UNIT, likelihood_ratio_interval, tosses
from scipy import stats
from support import bank_efforts, in_process

import rsa_jax
from rsa_jax.errors import InputError
from rsa_jax.fitting.estimation import _stretched
from rsa_jax.fitting.intervals import Estimate
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import SearchSpace
from rsa_jax.fitting.posterior import summarise_draws
from rsa_jax.fitting.search import optimum_on_grid

TRUTH = {"alpha": 5.0, "cost_weight": 0.35, "discount": 0.65}
DYADS, SAMPLES = 128, 40


@pytest.mark.parametrize("heads", [(2, 1, 3, 0, 2), (0, 0, 0, 0, 0)])
def test_a_users_parameter_gets_the_binomial_estimate_and_interval(heads):
    fit = rsa_jax.fit(COIN, tosses(*heads), "heads", ranges=UNIT)
    row = fit.estimates.iloc[0]
    assert row["estimate"] == pytest.approx(sum(heads) / 40, abs=2e-3)
    assert (row["low"], row["high"]) == pytest.approx(likelihood_ratio_interval(sum(heads), 40), abs=3e-3)
    assert row["identified"] and ("limit" in row["note"]) == (sum(heads) == 0)


def test_a_search_backs_away_from_values_that_give_the_data_no_chance():
    # Without a range, both the search and the profile stray above a chance of 1.
    row = rsa_jax.fit(COIN, tosses(8, 8, 7), "heads").estimates.iloc[0]
    assert row["estimate"] == pytest.approx(23 / 24, abs=2e-3)
    assert (row["low"], row["high"]) == pytest.approx(likelihood_ratio_interval(23, 24), abs=3e-3)


def test_parameters_that_trade_off_are_identified_if_both_are_at_their_limits():
    estimates = rsa_jax.fit(COIN, tosses(8, 8, 8), "heads,share", ranges=UNIT | {"share": (0, 1)}).estimates
    assert estimates["identified"].all() and (estimates["estimate"] == 1).all()
    assert estimates["low"].tolist() == pytest.approx([1 - likelihood_ratio_interval(0, 24)[1]] * 2, abs=3e-3)


@pytest.mark.slow
def test_an_interval_does_not_end_where_a_profile_loses_its_way():
    # These players never err, so the likelihood is a plateau with cliffs.
    flawless = rsa_jax.load("chai-reduction", **TRUTH | {"discount": 1.0, "epsilon": 0.0})
    games = rsa_jax.simulate(flawless, runs=64, seed=4)
    fit = rsa_jax.fit("chai-reduction", games, [*TRUTH, "epsilon", "lapse"])
    inside = rsa_jax.load("chai-reduction", alpha=1e5, cost_weight=0.0, discount=0.8, epsilon=0.005)
    there = rsa_jax.replay(inside, games)[["log_p_utterance", "log_p_response"]].sum().sum()
    assert fit.log_likelihood - there < stats.chi2.ppf(0.95, 1) / 2
    assert fit.estimates.set_index("parameter").loc["epsilon", "high"] > inside.epsilon


def test_intervals_widen_when_games_differ_more_than_the_model_allows():
    # Each game repeats one toss, so the 160 tosses are worth 20.
    row = rsa_jax.fit(COIN, tosses(*[TOSSES] * 8, *[0] * 12), "heads", ranges=UNIT).estimates.iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(likelihood_ratio_interval(8, 20, 20 / 19), abs=0.01)


def test_parameters_that_the_data_cannot_determine_are_named():
    ranges = UNIT | {"share": (0, 1)}
    fit = rsa_jax.fit(COIN, tosses(2, 1, 3, 0, 2), "heads,share,idle", ranges=ranges)
    assert fit.converged and not fit.estimates["identified"].any()
    assert fit.values["heads"] * fit.values["share"] == pytest.approx(0.2, abs=2e-3)
    assert "heads is not identified: the data cannot tell it from share" in fit.report
    assert "idle is not identified" in fit.report


def test_the_posterior_is_the_conjugate_one():
    fit = rsa_jax.fit(
        COIN, tosses(2, 1, 3, 0, 2), "heads", ranges=UNIT, priors={"heads": dist.Beta(9, 3)}, draws=2000
    )
    row = fit.estimates.iloc[0]
    exact = stats.beta(9 + 8, 3 + 32).ppf([0.5, 0.025, 0.975])
    assert row[["estimate", "low", "high"]].tolist() == pytest.approx(exact, abs=0.015)
    assert fit.converged and row["r_hat"] < 1.01 and row["ess"] > 500 and len(fit.diagnostics) == 4000


def test_chains_that_disagree_are_a_problem():
    apart = np.random.default_rng(0).normal(np.repeat([0, 1], 500))
    draws = pd.DataFrame({"x": apart, "divergent": False})
    assert "R-hat" in summarise_draws(draws, [Estimate("x", 0, -1, 1, True, "")])[1]


def test_an_engines_bias_stretches_the_interval():
    found, line = [Estimate("x", 0, -0.02, 0.02, True, "")], SearchSpace(np.array([-1e30]), np.array([1e30]))
    (stretched,) = _stretched(found, np.array([0.04]), line)
    assert (stretched.low, stretched.high) == pytest.approx((-0.02, 0.06), abs=1e-3)
    assert "nearer 0.04; raise effort" in stretched.note


def test_a_grid_brackets_the_interval_and_knows_its_edge():
    games, (low, high) = tosses(2, 1, 3, 0, 2), likelihood_ratio_interval(8, 40)
    row = rsa_jax.fit(COIN, games, "heads", ranges=UNIT, grid={"heads": "0:1:51"}).estimates.iloc[0]
    assert row["estimate"] == 0.2 and low - 0.02 < row["low"] < low and high < row["high"] < high + 0.02
    with pytest.warns(RuntimeWarning, match="edge of its grid"):
        assert not rsa_jax.fit(COIN, games, "heads", ranges=UNIT, grid={"heads": "0.4:0.9:51"}).converged


def test_held_out_games_take_no_part_in_their_own_fit():
    heads = np.array([7, 1, 3, 0, 2])
    table = rsa_jax.compare({"coin": rsa_jax.Model(COIN, "heads", ranges=UNIT)}, tosses(*heads), folds=5)
    others = (heads.sum() - heads) / (4 * TOSSES)
    expected = np.sum(heads * np.log(others) + (TOSSES - heads) * np.log1p(-others)) / 40
    scores = table.set_index("model")
    assert scores.loc["coin", "utterance"] == pytest.approx(expected, abs=3e-3)
    assert scores.loc["chance", "log_likelihood"] == pytest.approx(np.log(1 / 4))


@pytest.fixture(scope="module")
def dyads():
    return rsa_jax.simulate(rsa_jax.load("chai-reduction", **TRUTH), runs=DYADS * SAMPLES, seed=3).trials


def test_the_truth_is_recovered_from_another_start(dyads):
    fit = rsa_jax.fit("chai-reduction", dyads[dyads["run"] <= 8 * DYADS], list(TRUTH))
    assert fit.converged and fit.estimates["identified"].all()
    assert fit.values == pytest.approx(TRUTH, rel=0.05)
    assert fit.experiment.alpha == fit.values["alpha"]


@pytest.mark.slow
def test_intervals_cover_the_truth_and_are_no_wider_than_they_need_be(dyads):
    samples = dyads.groupby((dyads["run"] - 1) // DYADS)
    found = pd.concat(rsa_jax.fit("chai-reduction", sample, list(TRUTH)).estimates for _, sample in samples)
    covered = found["parameter"].map(TRUTH).between(found["low"], found["high"])
    # True 95% intervals fall short of these counts about once in 300 and once in 1,000 seeds.
    assert covered.groupby(found["parameter"]).sum().min() >= 34 and covered.sum() >= 106
    by_name = found.assign(se=(found["high"] - found["low"]) / 3.92).groupby("parameter")
    assert (by_name["se"].mean() / by_name["estimate"].std()).between(0.7, 1.45).all()


@pytest.fixture(scope="module")
def sampled():
    """A small game under a continuous prior, and its dyads, played with ample effort."""
    game = rsa_jax.load("community", agents=2, words=2, blocks=3, post_test=False, alpha=8, cost_weight=2)
    return game, rsa_jax.simulate(game, runs=1024).trials


@pytest.mark.slow
def test_a_banks_effort_is_raised_until_the_estimate_stops_moving(sampled, monkeypatch):
    # A short ladder, 256 to 4,096, on which the bias is plain and each rung is quick.
    bank_efforts(monkeypatch, 1024, 4096)
    game, trials = sampled
    few = trials[trials["run"] <= 128]
    fit = rsa_jax.fit(game, few, "alpha")
    row = fit.estimates.iloc[0]
    assert fit.converged and "effort was raised" in fit.report

    fixed = rsa_jax.fit(rsa_jax.load(game, effort=64), few, "alpha").estimates.iloc[0]
    assert abs(row["estimate"] - 8) < abs(fixed["estimate"] - 8) / 2 and "raise effort" in fixed["note"]


@pytest.mark.slow
def test_an_estimate_that_still_moves_at_the_greatest_effort_is_refused(sampled, monkeypatch):
    bank_efforts(monkeypatch, 256, 256)
    with pytest.warns(RuntimeWarning, match="from 64 to 256 still moved alpha"):
        fit = rsa_jax.fit(rsa_jax.load(sampled[0], tolerance=0.01), sampled[1], "alpha")
    assert not fit.converged and fit.estimates["low"].isna().all()


def test_compared_models_get_the_effort_that_their_fits_need(sampled, monkeypatch):
    bank_efforts(monkeypatch, 1024, 4096)
    game, trials = sampled
    efforts = {"raised": game, "most": rsa_jax.load(game, effort=4096)}
    models = {name: rsa_jax.Model(each, "alpha") for name, each in efforts.items()}
    scores = rsa_jax.compare(models, trials[trials["run"] <= 128], folds=2).set_index("model")
    assert scores["behind"]["raised"] == pytest.approx(scores["behind"]["most"], abs=1e-3)


@pytest.mark.parametrize(
    ("tops", "best", "settled"), [((5, 7, 7), 7, True), ((5, 5, 9), 5, True), ((5, 7, 9), 9, False)]
)
def test_a_grid_is_searched_until_its_best_setting_stays(tops, best, settled, sampled, monkeypatch):
    def by_game(own, settings):
        return -((settings.to_numpy() - tops[[256, 1024, 4096].index(own.plan.effort)]) ** 2)

    bank_efforts(monkeypatch, 1024, 4096)
    monkeypatch.setattr(Likelihood, "by_game", by_game)
    game, trials = sampled
    likelihood = Likelihood(rsa_jax.Model(game, "alpha"), trials[trials["run"] <= 2], None, 0)
    optimum = optimum_on_grid(likelihood, pd.DataFrame({"alpha": np.arange(12.0)}))
    assert (optimum.values.item(), not optimum.problem) == (best, settled)


def test_the_command_writes_its_files_and_fails_without_convergence(dyads, tmp_path):
    (tmp_path / "run/trials").mkdir(parents=True)
    dyads[dyads["run"] <= DYADS].to_parquet(tmp_path / "run/trials/part-0000000.parquet")
    out = tmp_path / "fit"
    arguments = "chai-reduction", tmp_path / "run", "--free", ",".join(TRUTH), "--out", out
    status, shown, _ = in_process("fit", *arguments, "--folds", 2)
    estimates = pd.read_csv(out / "estimates.csv", index_col="parameter")["estimate"].to_dict()
    assert status == 0 and "held-out" in shown and estimates == pytest.approx(TRUTH, rel=0.15)
    assert rsa_jax.load(out).discount == pytest.approx(estimates["discount"])
    assert (out / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert in_process("fit", *arguments)[0] == 2
    assert in_process("fit", *arguments[:-1], tmp_path / "new" / "fit", "--folds", 1)[0] == 2
    assert not (tmp_path / "new").exists()

    status, _, error = in_process("fit", *arguments, "--steps", 1, "--overwrite")
    assert status == 1 and error.startswith("error: the fit did not converge") and error.count("\n") == 1
    assert pd.read_csv(out / "estimates.csv")["low"].isna().all() and not (out / "experiment.toml").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"free": "alhpa"}, "did you mean 'alpha'"),
        ({"free": "alpha,alpha"}, "free twice"),
        ({"free": "partner_sd"}, "no effect"),
        ({"free": "depth"}, "not a continuous parameter"),
        ({"free": []}, "nothing to fit"),
        ({"ranges": {"alpha": (3, 1)}}, "must rise"),
        ({"ranges": {"discount": (0, 1)}}, "has a range but is not free"),
        ({"grid": {"alpha": [-1, 2]}}, "needs numbers from 0"),
        ({"priors": {"alpha": dist.Normal()}}, "must lie within"),
        ({"method": "mle"}, "did you mean 'ml'"),
        ({"lapse": 2}, "lapse = 2.*less than or equal to 1"),
        ({"folds": 3}, "number of games, 2"),
        ({"to": "curve"}, "did you mean 'curves'"),
        ({"to": "curves", "by": "game"}, "cannot be fitted by game"),
        ({"runs": 10}, "runs has no effect"),
        ({"method": "hierarchical"}, "needs by"),
        ({"method": "hierarchical", "by": "game"}, "2 groups are too few"),
        ({"by": "cohort"}, "cohort"),
    ],
)
def test_a_bad_request_names_its_cause(options, cause):
    with pytest.raises(InputError, match=cause):
        rsa_jax.fit("arbitrariness", tosses(1, 2), **{"free": "alpha"} | options)
