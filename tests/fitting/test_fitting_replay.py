"""Replayed chances against a plain NumPy model and the simulator's own records; reading; bad input."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import softmax

import rsa_jax
from rsa_jax.errors import InputError

OBJECTS, WORDS = ["o1", "o2", "o3"], ["w1", "w2", "w3"]
COLUMNS = ["run", "trial", "speaker", "listener", "context", "target", "utterance", "response"]
GAMES = pd.DataFrame(
    [
        ("a", 1, "p", "q", "o1 o2", "o1", "w1", "o2"),
        ("a", 2, "q", "p", "o1 o2 o3", "o3", "w2", None),
        ("a", 3, "p", "q", "o1 o3", "o3", "w2", "o3"),
        ("a", 4, "q", "p", "o2 o3", "o2", "w1", "o2"),
        ("a", 5, "p", "q", "o1 o2 o3", "o1", "w3", "o1"),
        ("b", 1, "q", "r", "o2 o3", "o2", "w3", "o2"),
        ("b", 2, "r", "q", "o1 o2", "o2", "w3", "o1"),
    ],
    columns=COLUMNS,
)
EXPERIMENT = rsa_jax.load(
    "chai-arbitrariness", objects=3, words=3, contexts=2, alpha=3, listener_alpha=2, swap_roles="trial"
)
LOG_CHANCES = ["log_p_utterance", "log_p_response"]


def by_hand(games, alpha=3.0, discount=0.8, lapse=0.0, listener_alpha=2.0, epsilon=0.01):
    """CHAI's equations, one player and one trial at a time. Tables are [lexicon, word, object in context]."""
    lexicons = np.eye(3)[list(itertools.product(range(3), repeat=3))]
    evidence, rows = {}, []
    for trial in games.itertuples():
        shown = trial.context.split()
        true = lexicons[:, :, [OBJECTS.index(name) for name in shown]]
        literal = np.where(
            true.any(2, keepdims=True), (1 - epsilon) * true + epsilon / len(shown), 1 / len(shown)
        )
        speaker = epsilon / 3 + (1 - epsilon) * softmax(alpha * np.log(literal), axis=1)
        said, heard = (
            evidence.setdefault((trial.run, who), np.zeros(27)) for who in (trial.speaker, trial.listener)
        )
        word, target = WORDS.index(trial.utterance), shown.index(trial.target)
        speaking = softmax(alpha * softmax(said) @ np.log(literal[:, :, target]))
        listening = softmax(listener_alpha * softmax(heard) @ np.log(speaker[:, word]))
        rows.append([(1 - lapse) * speaking[word] + lapse / 3, np.nan])
        if pd.notna(trial.response):
            rows[-1][1] = (1 - lapse) * listening[shown.index(trial.response)] + lapse / len(shown)
            said += np.log(literal[:, word, shown.index(trial.response)])
        heard += np.log(speaker[:, word, target])
        said *= discount
        heard *= discount
    return np.log(rows)


@pytest.mark.parametrize("lapse", [0.0, 0.2])
def test_contexts_time_outs_and_uneven_games_match_the_equations(lapse):
    replayed = rsa_jax.replay(EXPERIMENT, GAMES, lapse=lapse)
    np.testing.assert_allclose(replayed[LOG_CHANCES], by_hand(GAMES, lapse=lapse), atol=1e-9)


def test_a_batch_of_settings_matches_the_equations():
    table = rsa_jax.log_likelihoods(EXPERIMENT, GAMES, {"alpha": "1:9:9", "discount": [0.5, 1]})
    expected = [np.nansum(by_hand(GAMES, row.alpha, row.discount)) for row in table.itertuples()]
    assert len(table) == 18
    np.testing.assert_allclose(table["log_likelihood"], expected, atol=1e-8)


def test_an_excluded_trial_teaches_but_is_not_scored():
    expected = by_hand(GAMES)
    expected[0] = np.nan
    replayed = rsa_jax.replay(EXPERIMENT, GAMES.assign(exclude=GAMES.index == 0))
    np.testing.assert_allclose(replayed[LOG_CHANCES], expected, atol=1e-9)


@pytest.mark.parametrize("unnamed", [[], ["listener"], ["speaker", "listener"]])
def test_a_file_as_people_save_it_gives_the_same_chances(tmp_path, unnamed):
    order = [6, 2, 0, 4, 5, 1, 3]
    names = {"run": "Game ID", "trial": "trialNum", "utterance": "said", "response": "clickedName"}
    table = GAMES.iloc[order].drop(columns=unnamed).fillna("timed_out").rename(columns=names)
    table["context"] = table["context"].str.replace(" ", ", ")
    (tmp_path / "games.csv").write_text("Pilot\n\n" + table.to_csv(sep=";", index=False), "utf-8-sig")
    replayed = rsa_jax.replay(EXPERIMENT, tmp_path / "games.csv", columns={"text": "said"})
    assert replayed["line"].tolist() == list(range(4, 11))
    np.testing.assert_allclose(replayed[LOG_CHANCES], by_hand(GAMES)[order], atol=1e-9)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("utterance", "w9", "utterance: unknown word 'w9'"),
        ("utterance", "w1 w2", "unknown utterance 'w1 w2'"),
        ("target", "cat", "target: unknown object 'cat'"),
        ("target", "o2", "target 'o2' is not in its context"),
        ("response", "o2", r"response 'o2' is not in its context \(o1 o3\)"),
        ("context", "o3 o7", "context: unknown object 'o7'"),
        ("context", "", "context: none is given"),
        ("trial", 2, "is there twice"),
        ("trial", "x", "expected a number"),
        ("listener", "p", "the speaker is also the listener"),
        ("listener", "z", "'p' has a second partner in one episode, 'z'"),
    ],
)
def test_a_bad_cell_is_reported_with_its_row(tmp_path, column, value, cause):
    games = GAMES.astype(object)
    games.loc[2, column] = value
    games.to_csv(tmp_path / "games.csv", index=False)
    with pytest.raises(InputError, match=rf"games.csv, line 4\b.*{cause}"):
        rsa_jax.replay(EXPERIMENT, tmp_path / "games.csv")
    with pytest.raises(InputError, match=rf"the table, row 3\b.*{cause}"):
        rsa_jax.replay(EXPERIMENT, games)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_refbanks_headers_an_agent_named_na_and_filled_down_rows(tmp_path, suffix):
    names = {"target": "target_image", "context": "image_options", "response": "selected_image"}
    games = GAMES.replace({"p": "NA"}).assign(context=GAMES["context"].str.replace(" ", ";"), exclude=False)
    table = pd.concat([games, games[["exclude"]]]).rename(columns=names)
    path = tmp_path / f"games.{suffix}"
    (table.to_csv if suffix == "csv" else table.to_excel)(path, index=False)
    for data in (games, path):
        np.testing.assert_allclose(rsa_jax.replay(EXPERIMENT, data)[LOG_CHANCES], by_hand(GAMES), atol=1e-9)


def test_na_that_may_hide_several_partners_needs_to_be_an_agent():
    games = GAMES[:2].assign(episode=[1, 2], speaker="p", listener="NA")
    with pytest.raises(InputError, match="row 1: 'NA' may be a gap or a player"):
        rsa_jax.replay(EXPERIMENT, games)
    named = rsa_jax.replay(rsa_jax.load(EXPERIMENT, agents=["p", "NA"]), games)
    np.testing.assert_allclose(named[LOG_CHANCES], by_hand(games), atol=1e-9)


def test_a_post_test_is_left_out_however_it_is_spelled():
    games = GAMES.assign(phase=["game"] * 6 + ["Post-test"])
    np.testing.assert_allclose(rsa_jax.replay(EXPERIMENT, games)[LOG_CHANCES], by_hand(GAMES[:6]), atol=1e-9)
    with pytest.raises(InputError, match="row 1, column 'phase': expected the phase"):
        rsa_jax.replay(EXPERIMENT, GAMES.assign(phase="practice"))


def test_a_missing_column_is_named():
    with pytest.raises(InputError, match=r"no column 'response'.*--response"):
        rsa_jax.replay(EXPERIMENT, GAMES.drop(columns="response"))


def test_an_observation_with_no_chance_is_reported_with_its_row():
    # Without guessing, a speaker who has seen w1 pick out o1 never says it for o2.
    certain = rsa_jax.load("chai-arbitrariness", epsilon=0, swap_roles="never")
    games = pd.DataFrame({"run": 1, "target": ["o1", "o2"], "utterance": "w1", "response": ["o1", "o2"]})
    with pytest.raises(InputError, match="row 2: the model gives the utterance 'w1' no chance"):
        rsa_jax.replay(certain, games)
    assert rsa_jax.replay(certain, games, lapse=0.1)["log_p_utterance"][1] == pytest.approx(np.log(0.05))


def test_partners_of_one_community_share_what_was_learned():
    def by_community(world, params):
        return jnp.eye(2)[numpyro.sample("community", dist.Categorical(jnp.full((2, 2), 0.5)))]

    # p learns w1 from the red q, and then speaks to the blue r and to the red s.
    games = pd.DataFrame({"run": 1, "episode": [1, 2, 3], "speaker": "p", "listener": ["q", "r", "s"]})
    games = games.assign(speaker_community="blue", listener_community=["red", "blue", "red"])
    games = games.assign(target="o1", utterance=["w1", "w2", "w1"], response="o1")
    replayed = rsa_jax.replay(rsa_jax.load("chai-arbitrariness", prior=by_community, discount=1), games)
    assert np.exp(replayed["log_p_utterance"]).tolist() == pytest.approx([0.5, 0.5, 1], abs=1e-6)


POOLINGS = ["partial", "none", "complete"]


@pytest.fixture(scope="module")
def networks():
    """Five agents, so that one sits out each episode, for long enough that pairs meet again."""
    models = {
        pooling: rsa_jax.load(
            "chai-network", pooling=pooling, agents=5, episodes=6, blocks=2, record=["probabilities"]
        )
        for pooling in POOLINGS
    }
    return models, {name: rsa_jax.simulate(model, runs=60, seed=1).trials for name, model in models.items()}


@pytest.mark.parametrize("pooling", POOLINGS)
def test_networks_get_the_chances_that_the_simulator_drew_from(networks, pooling):
    models, played = networks
    replayed = rsa_jax.replay(models[pooling], played[pooling])
    drawn_from = played[pooling][["p_utterance", "p_response"]]
    np.testing.assert_allclose(np.exp(replayed[LOG_CHANCES]), drawn_from, atol=1e-4)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_held_out_games_tell_the_poolings_apart(networks, pooling):
    models, played = networks
    table = rsa_jax.compare(models, played[pooling], folds=2)
    assert table["model"][0] == pooling
    assert (table["behind"] > 3 * table["behind_se"])[1:].all()
