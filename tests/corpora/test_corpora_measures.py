import itertools
import runpy
import sys
import tracemalloc
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from support import ROOT

from rsa_jax import corpora
from rsa_jax.errors import InputError, RsaJaxError


def games(*utterances_by_block):
    """A run per argument, with a trial per block."""
    rows = [
        (run, 1, block, utterance)
        for run, utterances in enumerate(utterances_by_block, 1)
        for block, utterance in enumerate(utterances, 1)
    ]
    return pd.DataFrame(rows, columns=["run", "episode", "block", "utterance"])


def mean_entropy(runs):
    counts = [Counter(" ".join(utterances).split()) for utterances in runs]
    return np.mean([entropy(list(count.values())) for count in counts if count])


def test_words():
    assert corpora.words("It’s the Ice-skater,left... (w_1) नर्तकी") == [
        "it's",
        "the",
        "ice-skater",
        "left",
        "w_1",
        "नर्तकी",
    ]
    assert corpora.content_words("The one with a hat") == ["hat"]
    assert corpora.words("cafe\u0301") == ["caf\xe9"]


def test_the_null_is_that_of_every_shuffle_within_blocks():
    runs = [("a a b", "a"), ("c", "c d e"), ("", "b f")]
    test = corpora.entropy_test(games(*runs), permutations=3000)
    assert test.observed == pytest.approx(mean_entropy(runs))
    orders = (itertools.permutations(block) for block in zip(*runs, strict=True))
    exact = np.array([mean_entropy(zip(*blocks, strict=True)) for blocks in itertools.product(*orders)])
    assert set(test.null.round(9)) == set(exact.round(9))
    assert test.p == pytest.approx(np.mean(exact <= test.observed + 1e-9), abs=0.03)


@pytest.mark.parametrize(
    "runs", [[("a b",), ("c",)], [("a",), ("b b",), ("",), ("c d",)], [("a a",), ("z",)]]
)
def test_entropy_where_words_do_not_repeat(runs):
    assert corpora.entropy_test(games(*runs), permutations=1).observed == pytest.approx(mean_entropy(runs))


def test_only_arbitrary_and_stable_words_pass():
    both = games(*([f"w{run}"] * 4 for run in range(8)))
    only_stable = games(*(["w1"] * 4 for _ in range(8)))
    only_arbitrary = games(*([f"w{run}_{block}" for block in range(4)] for run in range(8)))
    p = [corpora.entropy_test(trials, permutations=99).p for trials in (both, only_stable, only_arbitrary)]
    assert p == [0.01, 1, 1]


def test_per_target_finds_swapped_meanings():
    cats = games(*([f"w{run % 2}"] * 4 for run in range(8))).assign(target="cat")
    dogs = games(*([f"w{1 - run % 2}"] * 4 for run in range(8))).assign(target="dog")
    trials = pd.concat([cats, dogs])
    assert corpora.entropy_test(trials, permutations=99).p == 1
    test = corpora.entropy_test(trials, permutations=99, per_target=True)
    assert (test.observed, test.p) == (pytest.approx(0), 0.01)


def test_the_seed_decides_the_shuffles():
    trials = games(("a b", "a"), ("c", "c d"), ("e", "a"))
    first, again, other = (
        corpora.entropy_test(trials, permutations=20, seed=seed).null for seed in (1, 1, 2)
    )
    assert first.tolist() == again.tolist() != other.tolist()


def test_tables_that_cannot_be_tested():
    trials = games(("a",), ("b",))
    with pytest.raises(InputError, match="at least two runs"):
        corpora.entropy_test(trials[:1])
    with pytest.raises(InputError, match="limit of 1,000,000"):
        corpora.entropy_test(trials, permutations=10**12)
    sweep = pd.concat([trials, trials], keys=[1, 5], names=["alpha"]).reset_index("alpha")
    with pytest.raises(InputError, match="several values of 'alpha'"):
        corpora.entropy_test(sweep)


def test_most_reduced_compares_each_runs_own_ends():
    trials = games(
        ("The big cat, the big one", "big big big", "cat"), ("the dog", "dog dog"), ("the only block",)
    )
    assert corpora.most_reduced(trials).to_numpy().tolist() == [
        ["the", 3, 0, 3],
        ["big", 2, 0, 2],
        ["one", 1, 0, 1],
    ]
    assert corpora.most_reduced(trials, 2, top=1).to_numpy().tolist() == [["the big", 2, 0, 2]]
    assert corpora.most_reduced(trials, top=1, blocks=(1, 2)).to_numpy().tolist() == [["the", 4, 0, 4]]


def test_reduction_rates():
    trials = games(("a", "a"), ("a", "a"), ("a", "a")).assign(nouns=[4, 1, 0, 2, 1, 3])
    np.testing.assert_array_equal(corpora.reduction_rates(trials, ["nouns"])["nouns"], [0.75, np.nan, -2])


@pytest.fixture(params=[str, "category"])
def network(request):
    rows = [
        (1, 1, "game", 1, 2, "red bird", None),
        (1, 1, "game", 3, 4, "tall tree", None),
        (1, 2, "game", 2, 1, "bird", None),
        (1, 2, "game", 4, 3, "red", None),
        (2, 1, "game", 1, 3, "Tree!", None),
        (2, 1, "game", 2, 4, "bird", None),
        (2, 2, "game", 3, 1, "tree", None),
        (2, 2, "post_test", 1, None, "tree", "in_group"),
        (2, 2, "post_test", 1, None, "a red tree", "out_group"),
    ]
    names = ["episode", "block", "phase", "speaker", "listener", "utterance", "condition"]
    trials = pd.DataFrame(rows, columns=names).astype({"listener": "Int64", "utterance": request.param})
    trials.insert(0, "run", 1)
    return trials.assign(target="o1").astype({"target": request.param})


def test_overlap_of_the_post_test_with_each_episode(network):
    other_target = network[:1].assign(target="o2", utterance="tree")
    shared = corpora.overlap(pd.concat([network, other_target]))
    assert shared[["condition", "episode", "overlap"]].to_numpy().tolist() == [
        ["in_group", 1, 0],
        ["in_group", 2, 1],
        ["out_group", 1, 1],
        ["out_group", 2, 1],
    ]
    with pytest.raises(InputError, match="needs post-test descriptions"):
        corpora.overlap(network[:7])


def test_overlap_with_the_speakers_previous_utterance(network):
    shared = corpora.overlap_with_previous(network[::-1])
    assert dict(zip(shared["speaker"], shared["overlap"], strict=True)) == {1: 0, 2: 1, 3: 1}


def test_alignment_within_and_across_pairs(network):
    rows = corpora.alignment(network).set_index(["episode", "speaker", "other"])
    within = {(1, "1", "2"): 1, (1, "3", "4"): 0, (2, "1", "3"): 1, (2, "2", "4"): 0}
    assert rows["alignment_within"].dropna().to_dict() == within
    across = rows["alignment_across"].dropna()
    assert len(across) == 8
    assert across[across == 1].index.tolist() == [(1, "1", "4")]


def random_games(seed, players, trials):
    """Players come and go, some never speak, and a trial has from no listeners to three."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.integers(1, 5, trials) for name in ("run", "episode", "block", "target")})
    return table.assign(
        speaker=rng.integers(players, size=trials),
        listener=[
            ";".join(map(str, rng.choice(players + 2, size))) or None for size in rng.integers(4, size=trials)
        ],
        utterance=[" ".join(rng.choice(list("abcdefgh!"), size)) for size in rng.integers(1, 4, trials)],
    )


@pytest.mark.parametrize(("players", "trials", "every"), [(3, 60, 1), (12, 200, 2), (80, 900, 3)])
def test_mean_alignment_is_the_mean_of_the_listed_pairs(players, trials, every):
    table = random_games(every, players, trials)
    pairs = corpora.alignment(table, every=every).groupby(["run", "episode", "block"])
    expected = pairs[["alignment_within", "alignment_across"]].mean().reset_index()
    pd.testing.assert_frame_equal(corpora.mean_alignment(table, every=every), expected)


def crowd(players):
    """Each player says one of two words to a partner who says the other."""
    table = games(*[(None, word) for word in "ab" * (players // 2)]).dropna()
    return table.assign(run=1, target="cat", speaker=range(players), listener=np.arange(players) ^ 1)


def test_a_crowds_alignment_needs_no_list_of_its_pairs():
    table = crowd(8000)
    with pytest.raises(InputError, match="limit of 20,000,000; use mean_alignment"):
        corpora.alignment(table)
    tracemalloc.start()
    means = corpora.mean_alignment(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert means[["alignment_within", "alignment_across"]].to_numpy().tolist() == [[0, 0.5]]
    assert peak < 30e6  # Less than a byte for each pair.
    with pytest.raises(InputError, match="speakers in one game are more than the limit of 10,000"):
        corpora.mean_alignment(crowd(10_002))


class MarkedUpText:
    """Stands in for spaCy on text written as TAG/dependency."""

    lang = "en"
    pipe_names = ("tagger", "parser")

    def pipe(self, texts):
        for text in texts:
            labels = (token.split("/") for token in text.split())
            yield [SimpleNamespace(tag_=tag, dep_=dependency) for tag, dependency in labels]


def test_tags_become_counts_and_clauses():
    described = "DT/det NN/ROOT WDT/nsubj VBZ/relcl NNS/dobj"
    tagged = corpora.tag(games((described, None, "VBG/advcl", described)), MarkedUpText())
    columns = ["determiners", "nouns", "verbs", "adjectival_clause", "subordinate_clause"]
    expected = [[2, 2, 1, 1, 0], [np.nan] * 5, [0, 0, 1, 0, 1], [2, 2, 1, 1, 0]]
    np.testing.assert_array_equal(tagged[columns], expected)


def test_tagging_says_what_it_needs(monkeypatch):
    with pytest.raises(InputError, match="an English spaCy pipeline"):
        corpora.tag(games(("a",)), SimpleNamespace(lang="de", pipe_names=["tagger", "parser"]))
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(RsaJaxError, match="`spacy` extra"):
        corpora.tag(games(("a",)))


def test_a_replication_fails_on_each_miss():
    table = runpy.run_path(ROOT / "sims" / "replication.py")["Replication"]("A paper")
    table.check("near", 1, 1.01, 1, 0.02)
    table.check_set("same", "ab", "ba")
    table.finish()
    table.check("far", 1, 0.97, 1, 0.02)
    table.check("undefined", 1, float("nan"), 1, 0.02)
    table.check_set("other", "ab", "ac")
    with pytest.raises(SystemExit, match=r"tolerance: far; undefined; other$"):
        table.finish()
