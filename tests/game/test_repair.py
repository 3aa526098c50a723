"""Repair, against the oracle."""

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle, normalised
from support import close, curve

import rsa_jax

KEYS = {"objects": 3, "words": 3, "object_prior": [3, 2, 1], "alpha": 2, "listener_alpha": 1, "blocks": 2}
ALL = (0, 1, 2)


@pytest.fixture(scope="module")
def result():
    keys = {"max_length": 2, "repair_above": 1.2, "record": ["probabilities"]}
    return rsa_jax.simulate(rsa_jax.load("chai-arbitrariness", **KEYS, **keys), runs=12)


def test_requests_choices_and_learning_follow_the_definition(result):
    experiment, chances = result.experiment, []
    unfading = experiment.model_copy(update={"discount": 1})
    for _, run in result.trials.groupby("run"):
        agents = {1: Oracle(experiment), 2: Oracle(experiment)}
        for trial in run.itertuples():
            speaker, listener = agents[trial.speaker], agents[trial.listener]
            texts = [each for each in (trial.utterance, trial.repair_1, trial.repair_2) if pd.notna(each)]
            said, target, chosen = (
                map(speaker.names.index, texts),
                int(trial.target[1]) - 1,
                int(trial.response[1]) - 1,
            )
            said, speaking, listening, chance = (
                list(said),
                speaker.speak(0, target, ALL),
                listener.object_prior,
                1,
            )
            for turn, utterance in enumerate(said):
                chance *= normalised(speaking)[utterance]
                speaking[utterance] = 0
                listening = normalised(listening * listener.listen(0, utterance, ALL) / listener.object_prior)
                asks = -listening @ np.log2(listening) > 1.2 and turn < 2
                assert asks == (turn < len(said) - 1)
            assert (trial.length, trial.listener_messages) == (len(" ".join(texts).split()), len(said) - 1)
            chances.append([chance, listening[chosen]])
            for turn, utterance in enumerate(said):
                listener.e = experiment if turn == len(said) - 1 else unfading
                listener.observe(0, False, ALL, target, utterance, chosen)
            speaker.observe(0, True, ALL, target, said[-1], chosen)
    assert set(result.trials["listener_messages"]) == {0, 1, 2}
    close(result.trials["p_response"], np.array(chances)[:, 1], 1e-4)
    close(np.exp(rsa_jax.replay(experiment, result)[["log_p_utterance", "log_p_response"]]), chances, 1e-6)


def test_requests_are_measured_as_peoples_messages_are(result):
    by_hand = result.trials.groupby("block")["listener_messages"].mean()
    close(curve(result, "listener_messages"), by_hand, 1e-6)
    close(curve(rsa_jax.analyze(result, permutations=0), "listener_messages"), by_hand, 1e-6)


def test_a_model_without_repair_refuses_such_games(result):
    with pytest.raises(rsa_jax.InputError, match="repair_1 is filled"):
        rsa_jax.replay(rsa_jax.load(result.experiment, repair_above=None), result)
