"""Turnover, changes, kinds and the first speaker, against an oracle that follows every agent by name."""

import networkx
import numpy as np
import pandas as pd
import pytest
from oracle import Oracle
from support import close, curve, within_error

import rsa_jax
from rsa_jax.experiment.loading import to_toml
from rsa_jax.runner.structure import Structure

SOCIETY = {"agents": 6, "topology": "mixing", "episodes": 12, "blocks": 2, "record": ["probabilities"]}
MEASURES = ["conventions", "alignment", "overlap"]


def by_oracle(trials, experiment_of):
    """Each trial's two chances. `experiment_of(kind, episode)` gives the keys that a player then has."""
    chances = []
    for _, run in trials.groupby("run"):
        evidence = {}
        for trial in run.itertuples():
            players = []
            for role in ("speaker", "listener"):
                oracle = Oracle(experiment_of(getattr(trial, f"{role}_kind", None), trial.episode))
                oracle.evidence = evidence.setdefault(getattr(trial, role), {})
                players.append(oracle)
            speaker, listener = players
            said, (target, chosen) = (
                speaker.names.index(trial.utterance),
                (int(each[1]) - 1 for each in (trial.target, trial.response)),
            )
            lapses = speaker.e.lapse, listener.e.lapse
            own = (
                speaker.speak(trial.listener, target, (0, 1))[said],
                listener.listen(trial.speaker, said, (0, 1))[chosen],
            )
            chances.append([(1 - lapse) * each + lapse / 2 for lapse, each in zip(lapses, own, strict=True)])
            for oracle, name, partner in (
                (speaker, trial.speaker, trial.listener),
                (listener, trial.listener, trial.speaker),
            ):
                oracle.observe(partner, oracle is speaker, (0, 1), target, said, chosen)
                evidence[name] = oracle.evidence
    return chances


@pytest.fixture(scope="module", params=["none", "complete"])
def everything(request):
    """Turnover, a change of four parameters, agents who come and go, and a kind with other rules."""
    base = rsa_jax.load("chai-arbitrariness", pooling=request.param, alpha=3, lapse=0.05, **SOCIETY)
    later = {"alpha": 1.0, "epsilon": 0.2, "discount": 0.6, "lapse": 0.2}
    deep = {"depth": 2, "imagined_listener": "pragmatic", "listener": "mean", "alpha": 5.0}
    changes = {
        "shock": {"episode": 5, **later},
        "in": {"episode": 3, "join": "deep"},
        "out": {"episode": 9, "leave": [1, 3]},
    }
    experiment = rsa_jax.load(
        base, turnover=0.15, changes=changes, kinds={"deep": {"agents": 2, **deep}}, measures=MEASURES
    )
    keys = {
        (kind, is_later): base.model_copy(
            update=(later if is_later else {}) | (deep if kind == "deep" else {})
        )
        for kind in ("deep", "others")
        for is_later in (False, True)
    }
    return rsa_jax.simulate(experiment, runs=4), lambda kind, episode: keys[kind, episode >= 5]


def test_every_choice_has_the_oracles_chance(everything):
    result, experiment_of = everything
    assert result.trials["speaker"].max() > 12
    expected = by_oracle(result.trials, experiment_of)
    close(result.trials[["p_utterance", "p_response"]], expected, 2e-4)
    replayed = rsa_jax.replay(result.experiment, result)
    close(np.exp(replayed[["log_p_utterance", "log_p_response"]]), expected, 1e-6)


def test_measures_count_those_who_are_there(everything):
    result, _ = everything
    trials = result.trials
    places = (trials[["speaker", "listener"]] - 1) % 6 + 1
    assert not places[trials["episode"] < 3].isin([2, 5]).any(axis=None)
    assert not places[trials["episode"] >= 9].isin([1, 3]).any(axis=None)
    for episode in (4, 8, 12):
        there = trials.query(f"episode <= {episode} <= speaker_last_episode")
        latest = there.groupby(["run", "target", "speaker"], observed=True)["utterance"].last()
        shares = latest.groupby(["run", "target"], observed=True).agg(
            lambda said: said.astype(str).value_counts(normalize=True).max()
        )
        close(curve(result, "commonest_share")[2 * episode - 1], shares.astype(float).mean(), 1e-9)
    for source in (result, trials):
        again = rsa_jax.analyze(source, measures=MEASURES, permutations=0).summary
        pd.testing.assert_frame_equal(again.reset_index(drop=True), result.summary, check_dtype=False)


def test_successors_who_never_play_count_in_an_analysis_too():
    keys = {"agents": 3, "topology": "mixing", "episodes": 3, "blocks": 2, "pooling": "complete"}
    result = rsa_jax.simulate(
        rsa_jax.load("chai-arbitrariness", **keys, turnover=0.3, measures=MEASURES), runs=60
    )
    again = rsa_jax.analyze(result, permutations=0).summary
    pd.testing.assert_frame_equal(again.reset_index(drop=True), result.summary, check_dtype=False)


def test_the_experiment_is_stored_whole(everything, tmp_path):
    (tmp_path / "copy.toml").write_text(to_toml(everything[0].experiment))
    assert rsa_jax.load(tmp_path / "copy.toml") == everything[0].experiment


@pytest.mark.slow
def test_a_bank_forgets_with_its_agent_and_keeps_what_departed_partners_showed():
    keys = {"agents": 6, "topology": "mixing", "episodes": 8, "blocks": 2, "alpha": 4, "cost_weight": 2}
    experiment = rsa_jax.load(
        "community", **keys, turnover=0.3, record=["probabilities"], effort=2**14, post_test=False
    )
    result = rsa_jax.simulate(experiment, runs=2)
    replayed = rsa_jax.replay(experiment, result)
    # The replay knows nothing of turnover, and gives every successor a state of its own.
    assert (np.exp(replayed["log_p_utterance"]) - result.trials["p_utterance"]).abs().mean() < 0.015


def script(runs=400, **keys):
    return Structure(rsa_jax.load("arbitrariness", **keys)).script(np.arange(runs))


def test_turnover_has_its_rate_and_can_change():
    generation = script(
        agents=4, episodes=9, turnover=0.1, changes={"more": {"episode": 6, "turnover": 0.5}}
    ).generation
    replaced = np.diff(generation, axis=1)
    assert not generation[:, 0].any()
    assert within_error(replaced[:, :4].ravel(), 0.1) and within_error(replaced[:, 4:].ravel(), 0.5)


@pytest.mark.parametrize(
    ("keys", "chance"),
    [
        ({"agents": 4}, 1),
        ({"agents": 4, "communities": 2}, 0.5),
        ({"agents": 4, "topology": "mixing", "episodes": 2}, 0.5),
        ({"agents": 4, "topology": "mixing", "episodes": 2, "first_speaker": "lower"}, 1),
        ({"first_speaker": "random"}, 0.5),
        ({"agents": 5, "topology": "chain"}, 1),
    ],
)
def test_who_speaks_first(keys, chance):
    pairs = script(**keys).pairs
    assert within_error((pairs[..., 0] < pairs[..., 1]).ravel(), chance)


def test_a_stored_experiment_of_format_1_keeps_its_first_speaker(tmp_path):
    (tmp_path / "old.toml").write_text(
        'agents = 6\ntopology = "mixing"\nepisodes = 2\n[provenance]\nformat = 1\n'
    )
    assert rsa_jax.load(tmp_path / "old.toml").first_speaker == "lower"


def test_pairs_meet_in_proportion_to_their_weights(tmp_path):
    weights = {(0, 1): 1, (1, 2): 4, (0, 2): 2, (3, 4): 8, (2, 3): 0}
    graph = networkx.Graph([(*pair, {"weight": weight}) for pair, weight in weights.items()])
    networkx.write_edgelist(graph, tmp_path / "attributes.txt")
    networkx.write_weighted_edgelist(graph, tmp_path / "plain.txt")
    frame = networkx.to_pandas_edgelist(graph)
    frame.to_csv(tmp_path / "frame.csv", sep=";", decimal=",")
    for edges in (*tmp_path.iterdir(), frame):
        assert (
            rsa_jax.load("arbitrariness", edges=edges, episodes=1).edges
            == rsa_jax.load("arbitrariness", edges=graph, episodes=1).edges
        )
    pairs = np.sort(script(edges=graph, episodes=10).pairs, axis=-1)
    for pair, weight in weights.items():
        assert within_error((pairs == pair).all(axis=-1).any(axis=-1).ravel(), weight / 8)


def test_consensus_is_among_the_living_in_a_chain():
    keys = {"agents": 30, "topology": "chain", "pooling": "complete", "discount": 1, "blocks": 10}
    result = rsa_jax.simulate(rsa_jax.load("chai-arbitrariness", **keys, measures=["conventions"]), runs=20)
    assert curve(result, "consensus")[-1] == 1 and curve(result, "commonest_share")[-1] > 0.95


def test_committed_agents_never_change_and_their_share_can_be_swept():
    kinds = {"rebels": {"share": 0.25, "says": ["w2", "w1"]}}
    experiment = rsa_jax.load(
        "chai-arbitrariness", **SOCIETY | {"agents": 8}, kinds=kinds, lapse=0.1, pooling="complete"
    )
    trials = rsa_jax.sweep(experiment, {"kinds.rebels.share": [0, 0.5]}, runs=40, keep_trials=True).trials
    rebels = trials.query("speaker_kind == 'rebels'")
    assert set(rebels["speaker"]) == {2, 4, 6, 8} and set(rebels["kinds.rebels.share"]) == {0.5}
    assert ((rebels["target"] == "o1") == (rebels["utterance"] == "w2")).all()
    late = trials.query("speaker_kind == 'others' and episode > 9 and target == 'o1'")
    without, with_rebels = (late["utterance"] == "w2").groupby(late["kinds.rebels.share"]).mean()
    assert without < 0.7 and with_rebels > 0.85


@pytest.mark.slow
def test_a_kinds_number_and_a_changes_are_recovered():
    keys = {
        "kinds": {"dull": {"agents": 3, "alpha": 1.0}},
        "changes": {"tired": {"episode": 7, "lapse": 0.3}},
    }
    games = rsa_jax.simulate(rsa_jax.load("chai-arbitrariness", **SOCIETY, **keys), runs=60)
    start = rsa_jax.load(games.experiment, **{"kinds.dull.alpha": 4, "changes.tired.lapse": 0.1})
    fit = rsa_jax.fit(start, games, ["kinds.dull.alpha", "changes.tired.lapse"])
    np.testing.assert_allclose(list(fit.values.values()), [1, 0.3], rtol=0.15)
    assert fit.experiment.changes["tired"]["lapse"] == fit.values["changes.tired.lapse"]


class Primed:
    def __init__(self, world, params):
        self.count = len(world.utterances)

    def start(self, key):
        return np.zeros(self.count, np.float32)

    def observe(self, state, seen):
        return 0.5 * state + (np.arange(self.count) == seen.utterance)


def test_a_rule_keeps_a_state_of_its_own():
    keys = {
        "rule_state": Primed,
        "utility": lambda view, target, params: view.state,
        "record": ["probabilities"],
    }
    trials = rsa_jax.simulate(rsa_jax.load("arbitrariness", **keys), runs=1).trials
    primed = np.zeros(2)
    for trial in trials.itertuples():
        said = int(trial.utterance[1]) - 1
        close(trial.p_utterance, np.exp(primed[said]) / np.exp(primed).sum(), 1e-6)
        primed = 0.5 * primed + np.eye(2)[said]


def test_lapses_reach_exact_curves():
    experiment = rsa_jax.load("reduction", lapse=0.3, blocks=3)
    exact, sampled = (
        rsa_jax.simulate(experiment, exact=True),
        rsa_jax.simulate(rsa_jax.load(experiment, record=["probabilities"]), runs=20_000),
    )
    close(curve(exact, "accuracy"), curve(sampled, "accuracy"), 0.012)
    close(curve(exact, "length"), curve(sampled, "length"), 0.012)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (
            {"changes": {"late": {"episode": 7, "alpha": 1}}},
            "changes.late.episode = 7 never comes; there are 3",
        ),
        ({"changes": {"a": {"episode": 2, "alpha": -1}}}, "changes.a.alpha = -1"),
        ({"changes": {"a": {"episode": 2, "partner_sd": 1}}}, "belongs to the prior"),
        ({"changes": {"a": {"episode": 2, "depth": 2}}}, "depth cannot change"),
        ({"changes": {"a": {"episode": 2, "contact": 1}}}, "no effect"),
        ({"changes": {"a": {"episode": 2, "leave": "7"}}}, "unknown kind, community or agent '7'"),
        ({"kinds": {"k": {"agents": 5, "says": "w1"}}}, "kinds.k.agents = 5 is more than the 4 agents"),
        ({"kinds": {"k": {"agents": 1, "says": "w9"}}}, "kinds.k: unknown word 'w9'"),
        ({"kinds": {"k": {"agents": 1, "depth": 0}}}, "kinds.k: depth = 0"),
        ({"kinds": {"k": {"agents": 1, "blocks": 2}}}, "for the whole experiment"),
        ({"kinds": {"k": {"depth": 2}}}, "either agents or share"),
        ({"edges": [(1, 2, -0.5)], "episodes": 1}, "-0.5, must be 0 or more"),
    ],
)
def test_bad_populations_name_their_value(keys, cause):
    with pytest.raises(rsa_jax.InputError, match=cause):
        rsa_jax.load("community", **keys)


def test_a_replays_own_table_keeps_its_players_kinds():
    experiment = rsa_jax.load("chai-reduction", kinds={"dull": {"agents": 1, "alpha": 0.5}})
    trials = rsa_jax.simulate(experiment, runs=4).trials
    renamed = trials.assign(**{role: "p" + trials[role].astype(str) for role in ("speaker", "listener")})
    first = rsa_jax.replay(experiment, renamed)
    close(rsa_jax.replay(experiment, first)["log_p_utterance"], first["log_p_utterance"], 1e-9)


def test_a_kinds_name_is_explained():
    with pytest.raises(rsa_jax.InputError, match="letters, digits"):
        rsa_jax.load("chai-network", kinds={"a.b": {"share": 0.5, "alpha": 3}})
