"""The Gaussian filter against what it claims to be: the posterior's means and variances, trial by trial."""

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

import rsa_jax

ALPHA, LISTENER_ALPHA, DISCOUNT, SD = 2.0, 1.5, 0.9, 1.25
#: Target, word and response; roles swap every trial.
MOVES = [(0, 0, 0), (1, 1, 2), (0, 0, 0), (2, 1, 2), (1, 2, 1), (0, 0, 0), (2, 1, 2), (1, 0, 1)]


def moment_matched_chances():
    """Each cell's moments by importance sampling of the whole lexicon, with no gradient and no line."""
    noise = np.random.default_rng(0).normal(size=(3, 3, 50_000))
    means, variances, chances = (
        np.zeros((2, 3, 3, 1)),
        np.full((2, 3, 3, 1), SD**2),
        np.zeros((len(MOVES), 2)),
    )
    for trial, (target, word, response) in enumerate(MOVES):
        for player in range(2):
            lexicons = means[player] + np.sqrt(variances[player]) * noise
            literal = log_softmax(lexicons, axis=1)
            if player == trial % 2:
                chances[trial, 0] = softmax(ALPHA * literal[:, target].mean(axis=1))[word]
                weights = softmax(literal[word, response])
            else:
                said = log_softmax(ALPHA * literal, axis=0)[word]
                chances[trial, 1] = softmax(LISTENER_ALPHA * said.mean(axis=1))[response]
                weights = softmax(said[target])
            mean = lexicons @ weights[:, None]
            precision = DISCOUNT / (np.square(lexicons - mean) @ weights[:, None])
            variances[player] = 1 / (precision + (1 - DISCOUNT) / SD**2)
            means[player] = variances[player] * precision * mean
    return chances


def test_the_filter_follows_independent_gaussians_matched_to_each_posterior():
    experiment = rsa_jax.load(
        "chai-arbitrariness",
        objects=3,
        words=3,
        meanings="real",
        conjunction="product",
        prior="gaussian",
        population_sd=0.6 * SD,
        community_sd=0.0,
        partner_sd=0.8 * SD,
        alpha=ALPHA,
        listener_alpha=LISTENER_ALPHA,
        discount=DISCOUNT,
        epsilon=0.0,
        swap_roles="trial",
        effort=512,
    )
    rows = [(1, f"o{target + 1}", f"w{word + 1}", f"o{response + 1}") for target, word, response in MOVES]
    games = pd.DataFrame(rows, columns=["run", "target", "utterance", "response"])
    replayed = rsa_jax.replay(experiment, games, engine="filter")
    expected = moment_matched_chances()
    assert np.ptp(expected) > 0.7
    np.testing.assert_allclose(np.exp(replayed[["log_p_utterance", "log_p_response"]]), expected, atol=0.05)
