"""The sampler of discrete priors, against enumeration."""

import numpy as np
import pytest
from support import close

import rsa_jax

IMPOSSIBLE_OBSERVATIONS = {"epsilon": 0, "utility": "log-mean", "listener": "mean", "alpha": 3}
CASES = {
    "counted senses": ("taxonomy", {"contexts": 3, "blocks": 3}),
    "a pragmatic listener, and zeros": (
        "taxonomy",
        {"blocks": 3, "imagined_listener": "pragmatic", **IMPOSSIBLE_OBSERVATIONS},
    ),
    "conjunctions, and two partners": ("reduction", {"agents": 3, "blocks": 2, "pooling": "complete"}),
}


@pytest.mark.parametrize(
    "case", ["counted senses", *(pytest.param(each, marks=pytest.mark.slow) for each in list(CASES)[1:])]
)
def test_it_gives_each_trial_its_enumerated_chances(case):
    name, keys = CASES[case]
    exact = rsa_jax.load(name, **keys)
    games = rsa_jax.simulate(exact, runs=6)
    sampled = rsa_jax.load(exact, inference="metropolis", effort=2**14)
    columns = ["log_p_utterance", "log_p_response"]
    gaps = np.exp(rsa_jax.replay(sampled, games)[columns]) - np.exp(rsa_jax.replay(exact, games)[columns])
    assert gaps.abs().mean().max() < 0.02
    close(gaps.mean(), [0, 0], 0.01)


def test_it_finds_a_rare_lexicon_and_ignores_what_none_allows():
    chances = [[0.001, 1], [1, 1], [0, 1]]
    keys = {"prior": "bernoulli", "lexicon": chances, "discount": 1, **IMPOSSIBLE_OBSERVATIONS}
    history = [{"role": "listener", "utterance": word, "target": "o1"} for word in ("w3", "w1")]
    sampled = rsa_jax.load("chai-arbitrariness", **keys, inference="metropolis", effort=128)
    close(rsa_jax.predict(sampled, history).lexicon, [[1, 1], [1, 1], [0, 1]], 1e-6)


@pytest.mark.slow
def test_a_prior_too_large_to_enumerate_is_sampled_and_states_its_error():
    diagnostics = rsa_jax.simulate(rsa_jax.load("taxonomy", words=12, blocks=2), runs=8).diagnostics
    assert diagnostics["engine"][0] == "metropolis" and 0 < diagnostics["numerical_error"][0] <= 0.04
