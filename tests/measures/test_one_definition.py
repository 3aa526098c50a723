"""Agents' games and people's get the same measures, which are checked against counting by hand."""

import functools
import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support import ROOT, in_process, study

import rsa_jax
from rsa_jax import corpora
from rsa_jax.errors import InputError
from rsa_jax.registry import MEASURES

CELL = ["measure", "episode", "block"]
EVERY_MEASURE = ["alignment", "conventions", "code-switching", "overlap"]
analyze = functools.partial(rsa_jax.analyze, permutations=0)


@functools.cache
def played(name):
    rivals = {"agent": "reinforcement", "learning_rate": 10, "words": 3, "max_length": 2}
    if name == "design":
        # Meetings differ in length, a block is skipped, one agent sits out, and one never plays.
        rows = [(1, 1, "b;c", "Ann"), (1, 1, "Ann", "b;c"), (1, 3, "Ann", "b;c"), (1, 1, "Di", "Ed")]
        rows += [(2, 1, "Ed", "Ann"), (2, 1, "Ann", "Ed"), (2, 2, "Ed", "Ann"), (2, 2, "b;c", "Di")]
        rows += [(3, 1, "Di", "Ann"), (3, 3, "Ann", "Di")]
        keys = rivals | {
            "design": pd.DataFrame(rows, columns=["episode", "block", "speaker", "listener"]),
            "agents": ["Ed", "b;c", "Ann", "Di", "Flo"],
            "communities": ["y", "x", "y", "x", "x"],
        }
        experiment = rsa_jax.load("arbitrariness", **keys, measures=EVERY_MEASURE)
    else:
        keys = {"agents": 5, "communities": 2, "topology": "mixing", "episodes": 3, "blocks": 2}
        experiment = rsa_jax.load("community", **keys, unknown_from=2, effort=64, measures=EVERY_MEASURE)
    return rsa_jax.simulate(experiment, runs=12)


def assert_same(found, expected):
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), expected.reset_index(drop=True), check_dtype=False, rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("name", ["design", "strangers"])
def test_a_runs_own_trials_give_its_summary(name, tmp_path):
    result = played(name)
    folder = result.save(tmp_path / "run")
    for source in (result, folder, folder / "trials"):
        assert_same(analyze(source).summary, result.summary)
    if name == "strangers":
        assert {"membership", "out_minus_in", "in_group_accuracy"} <= set(result.summary["measure"])


@pytest.mark.parametrize("form", ["frame", "parquet", "pandas", "R"])
def test_a_bare_table_of_a_runs_trials_gives_its_rows(form, tmp_path):
    result, file = played("strangers"), tmp_path / ("trials.parquet" if form == "parquet" else "trials.csv")
    trials = result.trials
    if form == "parquet":
        trials.to_parquet(file)
    elif form == "R":
        flags = trials["correct"].map({True: "TRUE", False: "FALSE"})
        trials.assign(correct=flags).set_axis(trials.index + 1).to_csv(file, na_rep="NA")
    else:
        trials.to_csv(file)
    source = trials.sample(frac=1, random_state=0) if form == "frame" else file
    assert_same(analyze(source, measures=EVERY_MEASURE).summary, result.summary)


@pytest.mark.parametrize("name", ["format-1", "format-1-run", "format-2"])
def test_stored_results_give_their_summaries(name):
    stored = rsa_jax.open_result(ROOT / "tests" / "stored" / name)
    found = analyze(stored).summary
    expected = stored.summary[list(found)].dropna(subset="mean")
    swept = list(found)[: len(stored.experiment.grid)]
    assert_same(found, expected.sort_values(swept, kind="stable") if swept else expected)


def test_a_sweeps_bare_trials_must_be_told_apart():
    trials = played("design").trials
    sweep = pd.concat([trials, trials[trials["run"] < 4]], keys=[1, 5], names=["alpha"]).reset_index("alpha")
    with pytest.raises(InputError, match=r"several values of 'alpha'.*--by alpha"):
        analyze(sweep)
    assert analyze(sweep, by="alpha").summary.groupby("alpha")["n"].max().to_dict() == {1: 12, 5: 3}


def test_marked_exclusions_hold_in_a_table_of_trials():
    trials = played("strangers").trials
    assert analyze(trials.assign(excluded=trials["run"] > 5)).summary["n"].max() == 5


def test_bad_input_is_named():
    trials = played("design").trials
    for source, options, cause in [
        (trials, {"measures": ["alignmnet"]}, "did you mean 'alignment'"),
        (trials.assign(block=1.5), {}, "column 'block': expected a whole number"),
        (trials.assign(length="long"), {}, "column 'length': expected a number"),
        (trials[:0], {}, "has no trials"),
        (trials, {"by": "site"}, "no column 'site'"),
        (trials, {"measures": [lambda games: games.length[0]]}, "it needs the axes"),
        (ROOT / "tests" / "stored" / "format-1-listeners", {}, "do not record the swept listener"),
        ([1], {}, "not a list"),
    ]:
        with pytest.raises(InputError, match=cause):
            analyze(source, **options)


def short_and_right(games):
    return (games.length == 1) & games.correct


def test_a_registered_measure_serves_agents_and_people(monkeypatch):
    monkeypatch.setitem(MEASURES, "toy", short_and_right)
    result = rsa_jax.simulate(played("design").experiment.model_copy(update={"measures": ("toy",)}))
    trials = result.trials.assign(short_and_right=lambda rows: (rows["length"] == 1) & rows["correct"])
    by_hand = trials.groupby(["episode", "block", "run"])["short_and_right"].mean().groupby(CELL[1:])
    rows = result.summary.query("measure == 'short_and_right'")
    np.testing.assert_allclose(rows[["mean", "se"]], by_hand.agg(["mean", "sem"]))

    chat = {"game": 1, "block": 1, "trial": [1, 2, 3, 4], "text": ["cat", "a dog", "cow", "hen"]}
    people = pd.DataFrame(chat | {"correct": [True, True, False, None]})
    summary = analyze(people, measures="toy").summary.set_index("measure")
    assert summary["mean"].to_dict() == {"length": 1.25, "accuracy": 2 / 3, "short_and_right": 1 / 3}


def test_a_folders_code_runs_only_when_it_is_named(tmp_path, monkeypatch):
    experiment = rsa_jax.load(study(tmp_path, 3))
    keys = {"measures": experiment.measures, "code_folder": experiment.code_folder}
    result = rsa_jax.simulate(played("design").experiment.model_copy(update=keys))
    folder = result.save(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    unasked = analyze(folder)
    assert "scaled" not in set(unasked.summary["measure"])
    assert "--measure mine:scaled" in unasked.corpus.describe()
    assert in_process("analyze", folder, "--measure", "mine:scaled", "--out", "again")[0] == 0
    assert_same(pd.read_csv("again/summary.csv"), result.summary)


def ragged_games(seed):
    """Games of very different sizes, with gaps in every column and from no listeners to two."""
    rng = np.random.default_rng(seed)
    runs = []
    for run, (players, trials) in enumerate([(2, 5), (3, 40), (4, 45), (6, 60), (150, 500)]):
        table = pd.DataFrame(
            {
                "run": f"game {run}",
                "episode": rng.choice([2, 7], trials),
                "block": rng.choice([1, 2, 50], trials),
                "trial": np.arange(trials),
                "phase": "game",
                "speaker": rng.integers(players, size=trials).astype(str),
                "target": rng.choice(["cat", "dog"], trials),
                "utterance": [" ".join(rng.choice(list("abcdef!"), n)) for n in rng.integers(1, 4, trials)],
                "response": "cat",
                "correct": rng.choice([0, 0.5, 1, np.nan], trials),
            }
        )
        others = [rng.choice(players + 1, n, replace=False).astype(str) for n in rng.integers(3, size=trials)]
        table["listener"] = [
            ";".join(each[each != own]) or None for each, own in zip(others, table["speaker"], strict=True)
        ]
        table["utterance"] = table["utterance"].mask(rng.random(trials) < 0.1)
        runs.append(table.assign(length=table["utterance"].str.split().str.len()))
    return pd.concat(runs, ignore_index=True)


def by_hand(game):
    """One game's values, as (measure, episode, block, value), by going through its trials."""
    latest = {}
    for episode, trials in game.groupby("episode"):
        met = trials.dropna(subset="listener").itertuples()
        partners = {frozenset((t.speaker, other)) for t in met for other in t.listener.split(";")}
        unplaced = set(trials["speaker"]).difference(*partners)
        for block, rows in trials.groupby("block"):
            for t in rows.itertuples():
                yield from [("length", episode, block, t.length), ("accuracy", episode, block, t.correct)]
                if pd.notna(t.utterance):
                    said = set(corpora.words(t.utterance))
                    if (t.speaker, t.target) in latest:
                        yield "overlap", episode, block, bool(said & latest[t.speaker, t.target])
                    latest[t.speaker, t.target] = said
            for (a, target), (b, other_target) in itertools.combinations(latest, 2):
                if target == other_target and not {a, b} & unplaced:
                    name = f"alignment_{'within' if {a, b} in partners else 'across'}_pairs"
                    yield name, episode, block, bool(latest[a, target] & latest[b, target])
        length = trials.groupby("block")["length"].mean()
        yield "reduction", episode, 50, length.get(1, np.nan) - length.get(50, np.nan)


@pytest.mark.parametrize("seed", [0, 1])
def test_peoples_summary_against_counting_by_hand(seed):
    trials = ragged_games(seed)
    rows = [(run, *row) for run, game in trials.groupby("run") for row in by_hand(game)]
    values = pd.DataFrame(rows, columns=["run", *CELL, "value"]).astype({"value": float}).dropna()
    means = values.groupby([*CELL, "run"])["value"].mean()
    expected = means.groupby(CELL).agg(mean="mean", se="sem", n="count").reset_index()
    found = analyze(trials).summary.query("measure not in ['jump', 'generalisation']")
    assert_same(found.sort_values(CELL), expected)


def test_games_that_would_need_too_much_padding_are_refused():
    count = np.arange(1000) + 1
    trials = ragged_games(0).iloc[count * 0].assign(run=count, episode=count, block=count)
    with pytest.raises(InputError, match="padded to the longest game"):
        analyze(trials)


def test_measures_need_no_pandas_and_analyze_no_jax():
    program = f"""
import sys, rsa_jax.measures.curves, rsa_jax.measures.population
assert not {{"pandas", "jax"}} & set(sys.modules)
rsa_jax.analyze({str(ROOT / "tests" / "stored" / "format-1-run")!r}, permutations=0)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
