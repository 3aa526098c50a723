"""Overlapping communities against brute force, and a newcomer who switches codes."""

import numpy as np
import pytest
from support import close, curve

import rsa_jax
from rsa_jax.model.rules import mean_log_utility

KEYS = {"words": 2, "max_length": 1, "bias": 0, "alpha": 3, "population_sd": 0.3, "community_sd": 1.5}
PARTNERS = {"ann": ["a"], "bob": ["b", "c"], "cy": ["a", "b"]}
SAID = [("ann", "w1"), ("ann", "w1"), ("bob", "w2"), ("bob", "w2"), ("cy", "w1")]


def brute_force(asked, partner_sd):
    """The listener's chances with a stranger, by importance sampling from the whole hierarchy."""
    rng = np.random.default_rng(0)
    population, *own = rng.normal(size=(4, 500_000, 2, 2))
    deviations = dict(zip("abc", own, strict=True))

    def speaker(communities):
        lexicon = 0.3 * population + 1.5 * sum(map(deviations.get, communities)) / len(communities) ** 0.5
        fits = np.exp(lexicon + partner_sd * rng.normal(size=lexicon.shape))
        informative = (fits / fits.sum(axis=2, keepdims=True)) ** 3
        return informative / informative.sum(axis=1, keepdims=True)

    speakers = {name: speaker(communities) for name, communities in PARTNERS.items()}
    weights = np.prod([speakers[name][:, int(word[1]) - 1, 0] for name, word in SAID], axis=0)
    stranger = speaker(asked)
    return np.average(stranger / stranger.sum(axis=2, keepdims=True), 0, weights)


@pytest.mark.parametrize(
    ("inference", "partner_sd", "asked"),
    [
        ("bank", 1.2, ["a", "c"]),
        ("lineage", 0.3, ["a", "c"]),
        ("lineage", 0.3, ["c"]),
        pytest.param("particles", 0.3, ["a", "b"], marks=pytest.mark.slow),
    ],
)
def test_overlap_against_brute_force(inference, partner_sd, asked):
    history = [
        {"partner": name, "community": PARTNERS[name], "role": "listener", "utterance": word, "target": "o1"}
        for name, word in SAID
    ]
    experiment = rsa_jax.load("community", **KEYS, partner_sd=partner_sd, inference=inference, effort=2**15)
    found = rsa_jax.predict(experiment, history, partner="new", community=asked)
    close(found.listener, brute_force(asked, partner_sd), 0.015)


@pytest.mark.slow
def test_simulated_agents_of_several_communities_hold_those_beliefs():
    keys = {
        "communities": ["a", ["b", "a"], "b", "c"],
        "blocks": 2,
        "record": ["probabilities"],
        "effort": 2**13,
    }
    experiment = rsa_jax.load("community", **KEYS, **keys, partner_sd=1.2)
    trials = rsa_jax.simulate(experiment, runs=1).trials
    assert set(trials["speaker_community"]) == {"a", "a+b", "b", "c"}
    assert set(trials.query("condition == 'out_group'")["listener_community"]) == {"other"}
    last = trials.query("episode == 3").iloc[0]
    asked = {"partner": last["listener"], "community": last["listener_community"]}
    found = rsa_jax.predict(experiment, trials.query("episode < 3"), agent=last["speaker"], **asked)
    close(found.speaker.loc[last["target"], last["utterance"]], last["p_utterance"], 0.02)


@pytest.mark.slow
def test_a_newcomer_switches_codes_only_with_a_community_level():
    result = rsa_jax.sweep("newcomer", {"community_sd": [1.5, 0]}, runs=96, keep_trials=True)
    with_level, without = curve(result, "switching").reshape(2, 2).mean(axis=1)
    assert with_level > 0.5 and without < 0.1

    gaps = []
    for _, trials in result.trials.query("community_sd > 0").groupby("run"):
        own = trials.query("episode <= 9 and block == 2").groupby(
            ["speaker_community", "target"], observed=True
        )
        code = own["utterance"].agg(lambda said: said.mode()[0])
        first = trials.query("episode == 17 and block == 1")
        differing = [t for t in first.itertuples() if code["a", t.target] != code["b", t.target]]
        each = [
            int(t.utterance == code["b", t.target]) - int(t.utterance == code["a", t.target])
            for t in differing
        ]
        gaps += [np.mean(each)] if each else []
    close(curve(result, "switching")[1], np.mean(gaps), 1e-9)


def as_to_a_stranger(view, target, params):
    return mean_log_utility(view.stranger(view.community), target, params)


def test_a_rule_that_asks_of_a_stranger_counts_the_present_partner():
    """A game skips the partners not yet met, and a prediction skips none."""
    keys = {"words": 2, "max_length": 1, "conjunctions": "all", "blocks": 1, "agents": 4}
    experiment = rsa_jax.load("chai-network", utility=as_to_a_stranger, **keys)
    trials = rsa_jax.simulate(rsa_jax.load(experiment, record=["probabilities"]), runs=1).trials
    last = trials.query("episode == 1").iloc[-1]
    before = trials.loc[: last.name - 1]
    speaker = rsa_jax.predict(experiment, before, agent=last["speaker"], run=1).speaker
    assert last["p_utterance"] == pytest.approx(speaker.loc[last["target"], last["utterance"]], abs=1e-4)
