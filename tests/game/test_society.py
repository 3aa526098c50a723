"""Networks, designs, communities and the measures of a population."""

import itertools
from collections import Counter

import networkx
import numpy as np
import pandas as pd
import pytest
from support import close, curve, within_error

import rsa_jax
from rsa_jax.experiment.building import build_society
from rsa_jax.experiment.host_random import Streams
from rsa_jax.experiment.topologies import TOPOLOGIES, Graph, topology_of
from rsa_jax.runner import plan


def meetings(run=0, **keys):
    experiment = rsa_jax.load("community", **keys)
    society = build_society(experiment)
    episodes = [
        [(a, b) for a, b in pairs.tolist() if a < len(society.agents)]
        for pairs in topology_of(experiment).draw_pairs(experiment, society, Streams.of_seed(run))[0]
    ]
    assert all(len({agent for pair in pairs for agent in pair}) == 2 * len(pairs) for pairs in episodes)
    return episodes


def test_round_robin():
    assert meetings() == [[(0, 1), (2, 3)], [(0, 2), (1, 3)], [(0, 3), (1, 2)]]
    assert sorted(itertools.chain(*meetings(agents=7))) == list(itertools.combinations(range(7), 2))


def test_graphs_have_their_shape_and_differ_between_runs():
    def graph(run, **keys):
        return networkx.Graph(itertools.chain(*meetings(run, agents=12, episodes=200, **keys)))

    assert {min(abs(a - b), 12 - abs(a - b)) for a, b in graph(0, topology="ring").edges} == {1, 2}
    one, other = (graph(run, topology="random-regular", degree=3) for run in (0, 1))
    assert {degree for _, degree in one.degree} == {3}
    assert not networkx.utils.graphs_equal(one, other)
    assert graph(0, topology="small-world", rewire=0.5).number_of_edges() == 24
    assert graph(0, topology="mixing").number_of_edges() == 66


def test_a_topology_can_be_added_from_outside(monkeypatch):
    class Star(Graph):
        def edges(self, experiment, society, rng):
            return [(0, other) for other in range(1, len(society.agents))]

    monkeypatch.setitem(TOPOLOGIES, "star", Star())
    keys = {
        "agent": "reinforcement",
        "agents": 5,
        "topology": "star",
        "episodes": 3,
        "first_speaker": "lower",
    }
    trials = rsa_jax.simulate(rsa_jax.load("arbitrariness", **keys), runs=20).trials
    assert (set(trials["speaker"]), set(trials["listener"])) == ({1}, {2, 3, 4, 5})


def test_contact_is_the_share_of_pairs_across_communities():
    episodes = meetings(
        agents=40, communities=2, topology="communities", contact=0.3, contact_from=3, episodes=200
    )
    shares = [np.mean([(a < 20) != (b < 20) for a, b in pairs]) for pairs in episodes]
    assert shares[:2] == [0, 0]
    close(np.mean(shares[2:]), 0.3, 0.03)


@pytest.mark.parametrize(("agents", "count", "contact"), [(6, 2, 0.02), (8, 2, 0.1), (12, 3, 0.3), (8, 2, 1)])
def test_small_communities_keep_to_that_share(agents, count, contact):
    episodes = meetings(
        agents=agents, communities=count, topology="communities", contact=contact, episodes=4000
    )
    sides = np.concatenate(episodes) // (agents // count)
    close((sides[:, 0] != sides[:, 1]).mean(), contact, 0.01)


@pytest.mark.parametrize(
    "text",
    [
        "from,to\na,b\nb,c\n",
        '"","from","to"\n"1","a","b"\n"2","b","c"\n',
        "\ufeffSource;Target;Weight\r\na;b;1\r\n\r\nb;c;2\r\n",
        "a b {}\nb c {}\n",
        "a,b\nb,c\n",
    ],
)
def test_edge_lists_as_people_save_them(text, tmp_path):
    (tmp_path / "edges.csv").write_bytes(text.encode())
    experiment = rsa_jax.load("community", edges=tmp_path / "edges.csv", episodes=2)
    assert experiment.agents == ("a", "b", "c")
    assert [edge[:2] for edge in experiment.edges] == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,b\n1,a,c\n", "line 3: agent 'a' is booked twice"),
        ("1,a,a\n", "line 2: agent 'a' cannot meet itself"),
        ("1,a,z\n", "line 2: unknown agent 'z'"),
        ("0,a,b\n", "line 2: episode"),
    ],
)
def test_bad_designs_name_their_line(rows, message, tmp_path):
    (tmp_path / "design.csv").write_text("episode,speaker,listener\n" + rows)
    with pytest.raises(rsa_jax.InputError, match=message):
        rsa_jax.load("community", design=tmp_path / "design.csv", agents=["a", "b", "c"])


def test_two_spellings_of_an_agent_are_refused(tmp_path):
    (tmp_path / "edges.csv").write_text("from,to\nAnn,bob\nann,cat\n")
    with pytest.raises(rsa_jax.InputError, match="may be one agent"):
        rsa_jax.load("community", edges=tmp_path / "edges.csv", episodes=2)


def history_of(trials, agent):
    own = trials[(trials["speaker"] == agent) | (trials["listener"] == agent)]
    spoke = own["speaker"] == agent
    return own.assign(
        role=np.where(spoke, "speaker", "listener"), partner=own["listener"].where(spoke, own["speaker"])
    )


def test_a_design_is_played_as_written(tmp_path):
    rows = [
        "1,1,b,a,o3,o1 o3,x",
        "1,1,a,b,o1,o1 o2 o3,y",
        "1,2,a,b,o2,o2 o3,x",
        "2,1,c,a,o1,o1 o3,y",
        "3,1,b,a,o3,o1 o3,=z",
    ]
    columns = ["episode", "block", "speaker", "listener", "target", "context", "condition"]
    (tmp_path / "design.csv").write_text("\n".join([",".join(columns), *rows]))
    experiment = rsa_jax.load(
        "chai-reduction", objects=3, design=tmp_path / "design.csv", record=["probabilities"]
    )
    trials = rsa_jax.simulate(experiment, runs=1).trials
    assert trials[columns].astype(str).agg(",".join, axis=1).tolist() == rows
    last = trials.iloc[-1]
    view = rsa_jax.predict(
        experiment, history_of(trials.iloc[:-1], "a"), partner="b", context=last["context"]
    )
    close(last["p_response"], view.listener.loc[last["utterance"], last["response"]], 1e-4)


@pytest.mark.slow
def test_meeting_again_resumes_a_belief_and_counts_nothing_twice():
    rows = [
        {"role": "listener", "utterance": "w1", "target": "o2"},
        {"role": "speaker", "utterance": "w3", "response": "o1"},
    ]
    first, other, again = rows[0] | {"partner": "a"}, rows[1] | {"partner": "b"}, rows[1] | {"partner": "a"}
    experiment = rsa_jax.load("community", alpha=4, cost_weight=1)
    apart, together = (
        rsa_jax.predict(experiment, each, "c") for each in ([first, other, again], [other, first, again])
    )
    close(apart.lexicon, together.lexicon, 0.02)
    exact = rsa_jax.predict(
        rsa_jax.load(experiment, inference="particles", effort=32_768), [first, other, again], "c"
    )
    close(apart.lexicon, exact.lexicon, 0.08)


@pytest.mark.slow
def test_archived_partners_are_pooled_as_those_in_memory_are(monkeypatch):
    keys = {
        "agents": 6,
        "communities": 2,
        "topology": "mixing",
        "episodes": 9,
        "blocks": 1,
        "unknown_from": 5,
    }
    experiment = rsa_jax.load("community", **keys, alpha=3, effort=1024, record=["probabilities"], runs=1)
    archived = rsa_jax.simulate(experiment).trials
    monkeypatch.setattr(plan, "FEW_PARTNERS", 9)
    pd.testing.assert_frame_equal(archived, rsa_jax.simulate(experiment).trials, atol=2e-3)


def brute_force_membership(experiment, history):
    """Importance sampling from the whole hierarchy, with every hidden community drawn too."""
    game, params, _ = rsa_jax.assemble(rsa_jax.load(experiment, effort=64))
    rng, world, size = np.random.default_rng(0), game.schedule.world, 400_000
    groups = (
        rng.normal(size=(4, 2, size)) * experiment.population_sd
        + 0.1 * np.where(world.leaning, 1, -1)[..., None]
    )
    groups, log_weights = groups + rng.normal(size=(2, 4, 2, size)) * experiment.community_sd, 0
    for _, rows in itertools.groupby(history, lambda row: row["partner"]):
        rows = list(rows)
        second = {"c1": False, "c2": True, "unknown": rng.random(size) < 0.5}[rows[0]["community"]]
        lexicons = np.where(second, groups[1], groups[0]) + rng.normal(size=(4, 2, size))
        speaker = np.array(game.agent.theory.tables(lexicons, 0, params).log_speaker)
        log_weights += sum(
            speaker[world.utterance_index(row["utterance"]), world.object_index(row["target"])]
            for row in rows
        )
    return np.average(second, weights=np.exp(log_weights))


@pytest.mark.parametrize(
    "changes",
    [{"inference": "bank"}, pytest.param({"inference": "particles", "effort": 8192}, marks=pytest.mark.slow)],
    ids=["bank", "particles"],
)
def test_guessed_membership_against_brute_force(changes):
    said = [("a", "c1", "w1"), ("b", "c2", "w2"), ("x", "unknown", "w2"), ("y", "unknown", "w2")]
    history = [
        {"partner": p, "community": c, "role": "listener", "utterance": u, "target": "o1"}
        for p, c, u in said
        for _ in range(2)
    ]
    experiment = rsa_jax.load(
        "community", alpha=3, communities=2, population_sd=0.3, community_sd=1.5, **changes
    )
    expected = brute_force_membership(experiment, history)
    assert expected > 0.6
    close(rsa_jax.predict(experiment, history).membership["c2"], expected, 0.03)


@pytest.fixture(scope="module")
def rivals():
    graph = networkx.disjoint_union(networkx.star_graph(2), networkx.complete_graph(4))
    graph.add_node(7)
    keys = {
        "agent": "reinforcement",
        "words": 4,
        "max_length": 2,
        "learning_rate": 20,
        "targets": "ordered",
        "blocks": 2,
    }
    keys |= {"topology": graph, "episodes": 30, "swap_roles": "block", "communities": list("aaabbbbb")}
    experiment = rsa_jax.load(
        "arbitrariness",
        **keys,
        measures=["alignment", "conventions"],
        vary={"cost_weight": {"uniform": [0, 2]}},
    )
    return rsa_jax.simulate(experiment, runs=300)


def test_population_measures_against_counting_by_hand(rivals):
    for run, trials in itertools.islice(rivals.trials.groupby("run"), 5):
        values = rivals.runs.query(f"run == {run} and episode == 30 and block == 2").set_index("measure")[
            "value"
        ]
        latest = trials.groupby(["target", "speaker"], observed=True)["utterance"].last()
        partners = {
            frozenset(pair) for pair in trials.query("episode == 30")[["speaker", "listener"]].to_numpy()
        }
        shares = {
            name: [] for name in ("within_pairs", "across_pairs", "within_communities", "across_communities")
        }
        for target in ("o1", "o2"):
            for (a, one), (b, other) in itertools.combinations(latest[target].items(), 2):
                shared = bool(set(one.split()) & set(other.split()))
                shares["within_pairs" if {a, b} in partners else "across_pairs"].append(shared)
                shares["within_communities" if (int(a) < 3) == (int(b) < 3) else "across_communities"].append(
                    shared
                )
        close(
            [values[f"alignment_{name}"] for name in shares],
            [np.mean(each) for each in shares.values()],
            1e-12,
        )
        counts = [Counter(latest[target]) for target in ("o1", "o2")]
        close(values["conventions"], np.mean([len(each) for each in counts]), 1e-12)
        close(values["commonest_share"], np.mean([max(each.values()) / 7 for each in counts]), 1e-12)


def test_groups_that_never_meet_agree_by_chance(rivals):
    assert "7" not in set(rivals.trials["speaker"])
    assert curve(rivals, "accuracy")[-1] > 0.85
    last = (
        rivals.trials.query("target == 'o1'")
        .groupby(["speaker", "run"], observed=True)["utterance"]
        .last()
        .astype(str)
    )
    assert within_error(
        last["0"] == last["3"],
        (last["0"].value_counts(normalize=True) * last["3"].value_counts(normalize=True)).sum(),
    )
    assert len(rivals.plot_network().axes) == 4


def test_drawn_parameters_are_recorded_and_used(rivals):
    first = rivals.trials.query("episode == 1").merge(
        rivals.agents, left_on=["run", "speaker"], right_on=["run", "agent"]
    )
    expected = 6 / (6 + 4 * np.exp(first["cost_weight"]))
    assert within_error((first["length"] == 2) - expected, 0)
    assert np.corrcoef(first["length"], expected)[0, 1] > 0.15


def test_code_switching_against_counting_by_hand():
    keys = {
        "agents": 8,
        "communities": 2,
        "topology": "communities",
        "contact": 0.5,
        "contact_from": 3,
        "episodes": 5,
    }
    result = rsa_jax.simulate(
        rsa_jax.load("chai-reduction", **keys, blocks=2, measures=["code-switching"]), runs=30
    )
    matches = []
    for _, trials in result.trials.groupby("run"):
        within = trials.query("episode < 5 and block == 2 and speaker_community == listener_community")
        convention = within.groupby(["speaker_community", "target"], observed=True)["utterance"].agg(
            lambda said: said.mode()[0]
        )
        own = [
            t.utterance == convention[t.listener_community, t.target]
            for t in trials.query("episode == 5 and block == 2").itertuples()
            if convention[t.speaker_community, t.target] != convention[t.listener_community, t.target]
        ]
        matches += [np.mean(own)] if own else []
    close(curve(result, "their_convention_across")[-1], np.mean(matches), 1e-12)
