"""The priors that read tables, and the marginal recursion, against reference values and brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
from support import close, curve, in_process, reference

import rsa_jax

PRESETS = {"reference_game": "reference-game", "scalar": "scalar-implicature", "horn": "horn-implicature"}
HISTORY = [
    {"role": "listener", "utterance": "w1", "target": "o2", "response": "o2"},
    {"role": "speaker", "utterance": "w3", "target": "o1", "response": "o1"},
]


@pytest.mark.parametrize("name", PRESETS)
def test_one_shot_presets_match_pypragmods(name):
    case = reference("one-shot")[name]
    swept = rsa_jax.predict(PRESETS[name], grid={"depth": [int(depth) for depth in case["listener"]]})
    for table in ("speaker", "listener"):
        for depth, expected in case[table].items():
            close(getattr(swept, table).loc[int(depth)], expected, 1e-5)


def normalised(values, axis):
    return values / values.sum(axis, keepdims=True)


def brute_force(lexicons, weights, alpha, costs):
    """The marginal S2 and L2 after `HISTORY`, with fits that are never 0, in plain probabilities."""

    def speaker(listener):
        return normalised(listener**alpha * np.exp(-costs)[:, None], -2)

    s1 = speaker(normalised(np.array(lexicons), -1))
    s2 = speaker(normalised(s1, -1))
    belief = normalised(np.array(weights) * s2[:, 0, 1] * normalised(s2, -1)[:, 2, 0], 0)
    marginal = speaker(normalised(np.tensordot(belief, s1, 1), -1))
    return marginal.T, normalised(marginal, -1), np.tensordot(belief, lexicons, 1)


def test_listed_and_senses_against_brute_force():
    rng = np.random.default_rng(0)
    senses, chances, known = rng.uniform(0.1, 1, (4, 3)), rng.uniform(1, 3, 4), rng.uniform(0.1, 1, (1, 3))
    choices = [list(each) for each in itertools.product(range(4), repeat=2)]
    lexicons, weights = [np.vstack([known, senses[each]]) for each in choices], chances[choices].prod(axis=1)
    keys = {"depth": 2, "alpha": 2.5, "cost_weight": 0.5, "word_costs": [1, 2, 3], "lexicon_scale": 1.5}
    keys |= {"words": ["w1", "w2", "w3"], "objects": ["o1", "o2", "o3"]}
    expected = brute_force(np.array(lexicons) ** 1.5, weights, 2.5, np.array([0.5, 1, 1.5]))
    for tables in (
        {"lexicons": lexicons, "lexicon_weights": weights},
        {"senses": senses, "sense_weights": chances, "lexicon": {"w1": known[0]}},
    ):
        found = rsa_jax.predict(rsa_jax.load("reference-game", **keys, **tables), HISTORY)
        for table, values in zip((found.speaker, found.listener, found.lexicon), expected, strict=True):
            close(table, values, 1e-9)


def test_bernoulli_and_refinements_are_their_listed_lexicons():
    chances = np.array([[0.3, 1, 0], [0.5, 0.5, 1], [0.9, 0, 0]])
    every = np.reshape(list(itertools.product((0, 1), repeat=9)), (-1, 3, 3))
    within = ((every <= (chances > 0)).all(axis=2) & every.any(axis=2)).all(axis=1)
    for own, weights in (
        ({"prior": "bernoulli", "lexicon": chances}, np.where(every, chances, 1 - chances).prod(axis=(1, 2))),
        (
            {"prior": "refinements", "lexicon": chances > 0, "fixed_words": ["w1"]},
            1.0 * (within & every[:, 0, :2].all(1)),
        ),
    ):
        listed = {"lexicons": list(every[weights > 0]), "lexicon_weights": weights[weights > 0]}
        one, other = (
            rsa_jax.predict(rsa_jax.load("chai-arbitrariness", **{"prior": "listed"} | keys), HISTORY)
            for keys in (own, listed)
        )
        close(one.speaker, other.speaker, 1e-9)
        close(one.lexicon, other.lexicon, 1e-9)


def test_a_gaussian_table_against_plain_monte_carlo():
    table = np.array([[0.5, -0.2], [1.0, 0.0], [0.0, 0.4]])
    keys = {"lexicon": table, "lexicon_scale": 2, "fixed_words": ["w2"], "max_length": 1, "alpha": 2}
    found = rsa_jax.predict(rsa_jax.load("community", **keys, effort=2**14), HISTORY)
    lexicons = 2 * table + 3**0.5 * np.random.default_rng(0).normal(size=(400_000, 3, 2)) * [[1], [0], [1]]
    speaker = normalised(normalised(np.exp(lexicons), -1) ** 2, -2)
    belief = normalised(speaker[:, 0, 1] * normalised(speaker, -1)[:, 2, 0], 0)
    close(found.listener, np.tensordot(belief, normalised(speaker, -1), 1), 0.01)
    close(found.lexicon, np.tensordot(belief, lexicons, 1), 0.05)


def test_a_dear_word_keeps_its_meaning():
    """Its chance, exp(-2000), is beyond any float, but the listener's ratio is not."""
    listener = rsa_jax.predict(rsa_jax.load("scalar-implicature", cost_weight=2000)).listener
    close(listener.loc["all"], [0, 0, 0, 1], 1e-9)


def test_a_grid_gives_each_setting_its_own_tables(tmp_path):
    grid = {"alpha": [3, 0.5], "depth": [1, 2], "cost_weight": [0, 1]}
    swept = rsa_jax.predict("horn-implicature", grid=grid)
    alone = rsa_jax.predict(rsa_jax.load("horn-implicature", alpha=0.5, depth=2, cost_weight=1))
    assert list(swept.speaker.index)[::2] == [(*each, "usual") for each in itertools.product(*grid.values())]
    close(swept.speaker.tail(2), alone.speaker, 1e-12)
    stored = pd.read_parquet(swept.save(tmp_path) / "listener")
    assert list(stored) == [*grid, "utterance", "usual", "rare"]
    close(stored[["usual", "rare"]].tail(3), alone.listener, 1e-12)


def test_the_command_reads_a_history_and_writes_its_tables(tmp_path):
    (tmp_path / "past.csv").write_text("Role;utterance;target;response\nlistener;w1;NA;o2\nspeaker;w3;;o1\n")
    status, output, _ = in_process(
        "predict", "reduction", "--history", tmp_path / "past.csv", "--out", tmp_path
    )
    assert status == 0 and "Literal listener" in output
    expected = rsa_jax.predict("reduction", HISTORY)
    close(pd.read_csv(tmp_path / "speaker.csv", index_col="target"), expected.speaker, 1e-12)
    utilities = np.exp(10 * expected.informativity - expected.costs).to_numpy()
    close(normalised(utilities, 1), expected.speaker, 1e-9)
    assert len(expected.plot("tradeoff").axes) == 2


def test_a_runs_own_trials_give_its_next_chances():
    result = rsa_jax.simulate(rsa_jax.load("chai-network", record=["probabilities"]), runs=3)
    trials = result.trials.query("run == 2")
    last = trials.iloc[-1]
    found = rsa_jax.predict("chai-network", trials.iloc[:-1], agent=last["speaker"])
    close(found.speaker.loc[last["target"], last["utterance"]], last["p_utterance"], 1e-4)
    with pytest.raises(rsa_jax.InputError, match="3 runs; say which"):
        rsa_jax.predict("chai-network", result, agent=1)


def test_a_tables_scale_is_recovered():
    experiment = rsa_jax.load("reference-game", lexicon=[[0.9, 0.3], [0.5, 0.6], [0.2, 0.7]], blocks=10)
    games = rsa_jax.simulate(rsa_jax.load(experiment, lexicon_scale=2.5), runs=200)
    (row,) = rsa_jax.fit(experiment, games, "lexicon_scale").estimates.itertuples()
    assert row.low - 0.2 < 2.5 < row.high + 0.2 and row.high - row.low < 1


def test_vocabulary_is_counted_by_pair_and_grows_in_fine_contexts():
    fine = [["light_square", "dark_square"], ["light_circle", "dark_circle"]]
    result = rsa_jax.simulate(rsa_jax.load("taxonomy", contexts=fine, agents=4, episodes=1), runs=100)
    trials = result.trials.assign(pair=result.trials[["speaker", "listener"]].min(axis=1))
    counted = trials.groupby(["block", "run", "pair"])["utterance"].nunique().groupby("block").mean()
    close(curve(result, "vocabulary"), counted, 1e-9)
    close(curve(rsa_jax.analyze(result, permutations=0), "vocabulary"), counted, 1e-9)
    close(counted.iloc[-1], 3.0, 0.15)


def test_a_model_that_would_take_days_is_refused():
    triples = rsa_jax.load("tangrams", lexicon=np.zeros((40, 8)), max_length=3, conjunctions="all")
    with pytest.raises(rsa_jax.InputError, match=r"85,600 utterances times objects.*lower max_length"):
        rsa_jax.simulate(triples)
