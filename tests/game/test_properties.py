"""What must hold whatever the numbers are."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import pytest
from support import close, curve, within_error

import rsa_jax
from rsa_jax.model import priors

HISTORY = [
    {"partner": "a", "role": "speaker", "utterance": "w1 w2", "response": "o1"},
    {"partner": "a", "role": "listener", "utterance": "w3", "target": "o2"},
    {"partner": "a", "role": "listener", "utterance": "w2", "target": "o1"},
]


@pytest.fixture(scope="module")
def networks():
    return rsa_jax.simulate("community", runs=1000, seed=3)


def test_interchangeable_words_are_equally_common(networks):
    said = networks.trials.assign(tilt=lambda t: 1.0 * (t["utterance"] == "w1") - (t["utterance"] == "w2"))
    assert within_error(said.groupby("run")["tilt"].mean(), 0)


def test_agents_who_never_met_agree_by_chance(networks):
    last = networks.trials.query("episode == 1 and block == 4 and target == 'o1'")
    words = last.pivot(index="run", columns="speaker", values="utterance").astype(str)
    chance = (pd.concat([words[2], words[4]]).value_counts(normalize=True) ** 2).sum()
    assert within_error(words[2] == words[4], chance)
    assert within_error(words[2].to_numpy()[32:] == words[2].to_numpy()[:-32], chance)


@pytest.mark.slow
def test_the_spread_across_seeds_is_the_standard_error():
    results = [rsa_jax.simulate("community", runs=33, seed=seed) for seed in range(16)]
    means, errors = (
        np.array([curve(each, "length", column) for each in results]) for column in ("mean", "se")
    )
    ratio = np.sqrt(means.var(axis=0, ddof=1).sum() / (errors**2).mean(axis=0).sum())
    assert 0.75 < ratio < 1.25


def test_a_run_does_not_depend_on_how_many_are_asked_for(networks):
    few, many = (rsa_jax.simulate("reduction", runs=runs, seed=5).trials for runs in (100, 100_000))
    pd.testing.assert_frame_equal(few, many.iloc[: len(few)])
    few = rsa_jax.simulate("community", runs=33, seed=3).trials
    # The choices are the same, while chances round differently in kernels of different shapes.
    many, expected = networks.trials.iloc[: len(few)], ["expected_length", "expected_accuracy"]
    pd.testing.assert_frame_equal(few.drop(columns=expected), many.drop(columns=expected))
    close(few[expected], many[expected], 1e-4)


def test_summary_and_contrasts_follow_from_the_trials(networks):
    expected = networks.summary[networks.summary["measure"].isin(["length", "accuracy"])]
    close(networks.summarize()[["mean", "se", "n"]], expected[["mean", "se", "n"]], 1e-9)
    lengths = (
        networks.trials.groupby(["run", "episode", "block"])["length"].mean().unstack(["episode", "block"])
    )
    for name, gaps in {
        "reduction": lengths[3, 1] - lengths[3, 4],
        "jump": lengths[3, 1] - lengths[2, 4],
        "generalisation": lengths[1, 1] - lengths[3, 1],
    }.items():
        close([curve(networks, name)[-1], curve(networks, name, "se")[-1]], [gaps.mean(), gaps.sem()], 1e-9)
    chances = networks.utterances.query(
        "episode == 1 and block == 2 and target == 'o1' and utterance == 'w1 w2'"
    )
    said = networks.trials.query("episode == 1 and block == 2 and target == 'o1'")
    shares = (said["utterance"] == "w1 w2").groupby(said["run"]).mean()
    close(chances[["mean", "se"]], [shares.mean(), shares.sem()], 1e-9)


@pytest.mark.parametrize(
    ("name", "complete", "none"),
    [
        pytest.param(
            "community",
            {"community_sd": 0, "partner_sd": 0},
            {"population_sd": 0, "community_sd": 0},
            marks=pytest.mark.slow,
        ),
        ("chai-network", {"pooling": "complete"}, {"pooling": "none"}),
    ],
)
def test_what_a_new_partner_changes(name, complete, none):
    pooled, apart = rsa_jax.load(name, **complete), rsa_jax.load(name, **none)
    close(rsa_jax.predict(pooled, HISTORY, "b").speaker, rsa_jax.predict(pooled, HISTORY).speaker, 1e-4)
    close(rsa_jax.predict(apart, HISTORY, "b").speaker, rsa_jax.predict(apart).speaker, 1e-4)
    assert abs(rsa_jax.predict(apart, HISTORY).speaker - rsa_jax.predict(apart).speaker).max(axis=None) > 0.1


@pytest.mark.parametrize("changes", [{}, {"fits": [0, 0.5, 1], "utility": "mean-log"}])
def test_extreme_alphas_keep_ties_tied(changes):
    experiment = rsa_jax.load("reduction", **changes)
    trials = rsa_jax.sweep(experiment, {"alpha": [0, 1, 262_144]}, runs=4000, keep_trials=True).trials
    assert trials["alpha"].nunique() == 3
    for _, own in trials.groupby("alpha"):
        tilt = 1.0 * (own["utterance"] == "w1") - (own["utterance"] == "w2")
        assert within_error(tilt.groupby(own["run"]).mean(), 0)
    close((trials.query("alpha == 0")["length"] == 2).mean(), 6 / (6 + 4 * np.e), 0.015)


def test_observations_with_no_chance_give_no_nan():
    result = rsa_jax.simulate(rsa_jax.load("chai-reduction", epsilon=0, listener_alpha=0), runs=500)
    close(curve(result, "accuracy"), np.full(8, 0.5), 0.07)


def test_ten_thousand_trials():
    result = rsa_jax.simulate(rsa_jax.load("arbitrariness", blocks=10_000), runs=40)
    assert curve(result, "accuracy")[-1000:].mean() > 0.8


def test_with_every_sd_zero_nothing_is_learned():
    experiment = rsa_jax.load("community", population_sd=0, community_sd=0, partner_sd=0)
    close(rsa_jax.predict(experiment, HISTORY).listener.loc["w1", "o1"], np.exp(-0.0868361522), 1e-4)


def test_recursion_by_hand():
    literal, speaker, listener = rsa_jax.rsa(jnp.log(jnp.array([[1.0, 1.0], [0.0, 1.0]])), jnp.zeros(2), 1.0)
    close(
        np.exp([literal, speaker, listener]),
        [[0.5, 0.5, 0, 1], [1, 1 / 3, 0, 2 / 3], [0.75, 0.25, 0, 1]],
        1e-6,
    )


def test_gradients_match_finite_differences_with_a_fit_of_zero():
    log_fit = jnp.log(jnp.array([[[0.9, 0.2], [0.4, 0.8]], [[0.0, 0.5], [0.7, 0.1]]]))

    def belief(alpha, discount):
        listener = rsa_jax.rsa(log_fit, jnp.ones(2), alpha, depth=2, epsilon=0.0)[2]
        return jax.nn.softmax(rsa_jax.update(jnp.zeros(2), listener[0, 0], discount=discount))[0]

    slopes = jax.jit(jax.vmap(jax.grad(belief, (0, 1))))(jnp.array([1.5]), jnp.array([0.8]))
    close(
        slopes,
        [(belief(1.51, 0.8) - belief(1.49, 0.8)) / 0.02, (belief(1.5, 0.81) - belief(1.5, 0.79)) / 0.02],
        1e-3,
    )


def test_a_whole_run_under_jit_and_vmap_is_the_simulated_one():
    game, params, script = rsa_jax.assemble(rsa_jax.load("reduction"))
    runs = jax.jit(jax.vmap(lambda run: rsa_jax.play_run(game, params, script, jax.random.key(5), run)))(
        jnp.arange(100)
    )
    expected = rsa_jax.simulate("reduction", runs=100, seed=5).trials["utterance"].cat.codes
    assert runs.trials.utterance.ravel().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("community", {"effort": 4096}),
        ("community", {"partner_sd": 0.3, "effort": 4096}),
        ("chai-network", {}),
        ("tangrams", {"effort": 256}),
    ],
)
def test_kernels_lower_for_gpus_and_tpus(name, changes):
    game, params, script = rsa_jax.assemble(rsa_jax.load(name, **changes))
    play = jax.jit(lambda params: rsa_jax.play_run(game, params, script, jax.random.key(0)))
    for platform in ("cuda", "tpu"):
        lines = play.trace(params).lower(lowering_platforms=(platform,)).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line]
        assert products
        assert all("HIGHEST" in line for line in products)
        assert not any("xf64>" in line or "callback" in line for line in lines)


@pytest.mark.slow
def test_declared_shortcuts_agree_with_their_numpyro_models():
    experiment = rsa_jax.load("community", population_sd=0.5, community_sd=2, effort=64)
    world, params = rsa_jax.assemble(experiment)[0].schedule.world, experiment.numbers()

    def draws(prior):
        return numpyro.infer.Predictive(
            lambda: numpyro.deterministic("x", prior(world, params)), num_samples=40_000
        )(jax.random.key(0))

    close(
        draws(priors.Gaussian())["x"].std(axis=0),
        np.full(8, np.linalg.norm(priors.Gaussian().scales(params))),
        0.04,
    )
    params["bias"] = 0.05
    close(draws(priors.BetaFits("none"))["x"][:, 0].mean(axis=0), [1.25 / 2.25, 1 / 2.25], 0.006)
    hierarchy = priors.Hierarchical("partial")
    values, chances = hierarchy.atoms(world, 5)
    sampled = draws(hierarchy)["population"]
    for power in range(1, 6):
        close(chances @ values["population"] ** power, (sampled**power).mean(axis=0), 0.01)
