"""Experiment files, grids, and their errors."""

import itertools
import re

import pytest
from support import ROOT

import rsa_jax
from rsa_jax.experiment.building import build_world
from rsa_jax.experiment.grid import parse_axis, with_grid
from rsa_jax.experiment.loading import to_toml
from rsa_jax.experiment.settings import expand
from rsa_jax.registry import ENGINES, PRIORS
from rsa_jax.runner.job import Job


@pytest.mark.parametrize("name", rsa_jax.presets())
def test_shown_presets_load_unchanged(name, tmp_path):
    path = tmp_path / "copy.toml"
    path.write_text(to_toml(rsa_jax.load(name)), encoding="utf-8-sig", newline="\r\n")
    assert rsa_jax.load(path) == rsa_jax.load(name)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("reducton", {}, "did you mean 'reduction'"),
        ("reduction", {"alhpa": 1}, "did you mean 'alpha'"),
        ("community", {"partner_sd": -1}, "partner_sd = -1.*greater than or equal to 0"),
        ("reduction", {"alpha": float("nan")}, "alpha = nan.*finite"),
        ("reduction", {"alpha": True}, "alpha = True"),
        ("reduction", {"bias": 0.2}, "from -0.1 to 0.1"),
        ("reduction", {"partner_sd": 2}, "no effect"),
        ("reduction", {"inference": "snvi"}, "did you mean 'svi'"),
        ("reduction", {"prior": "bined"}, "did you mean 'binned'"),
        ("reduction", {"utility": "mean"}, "log-mean"),
        ("reduction", {"objects": 3, "words": 2, "contexts": [["o1", "o2"]]}, "'o3' is in none"),
        ("community", {"feedback": False}, "without feedback"),
        ("community", {"exact": True}, "one dyad"),
        (
            "community",
            {"topology": "random-regular", "agents": 5, "degree": 3, "episodes": 2},
            "no graph has",
        ),
        ("community", {"vary": {"alpha": {"agents": [1, 2]}}}, "2 values for 4 agents"),
        ("chai-reduction", {"cost_weight": 2}, "from 0 to 1"),
    ],
)
def test_bad_experiments_name_their_cause(name, changes, message):
    with pytest.raises(rsa_jax.InputError, match=message):
        rsa_jax.load(name, **changes)


def test_an_engine_that_cannot_serve_a_model_names_those_that_can():
    with pytest.raises(rsa_jax.InputError, match="enumerate, metropolis can"):
        rsa_jax.simulate(rsa_jax.load("reduction", inference="svi"))


@pytest.mark.slow
def test_the_documented_combinations_work_and_no_others():
    text = (ROOT / "docs" / "experiment.md").read_text().partition("## Combinations")[2].partition("\n## ")[0]
    listed = set()
    for row in re.findall(r"^\| `.*", text, re.MULTILINE)[1:]:
        listed |= set(itertools.product(*(re.findall(r"`([\w-]+)`", cell) for cell in row.split("|")[1:5])))
    truths = [[1, 1], [1, 0], [0, 1], [1, 1]]
    tables = {
        "known": {"lexicon": truths},
        "bernoulli": {"lexicon": [[0.5, 1], [1, 0], [0, 1], [1, 1]]},
        "refinements": {"lexicon": truths},
        "listed": {"lexicons": [truths, truths[::-1]]},
        "senses": {"senses": truths},
    }
    accepted = set()
    for keys in itertools.product(
        ("graded", "real", "boolean"), ("product", "logit", "and"), PRIORS, ENGINES
    ):
        changes = dict(zip(("meanings", "conjunction", "prior", "inference"), keys, strict=True))
        try:
            experiment = rsa_jax.load("reduction", **changes, **tables.get(keys[2], {}))
            Job(experiment)
        except rsa_jax.InputError:
            continue
        accepted.add(keys)
        if keys[3] in ("enumerate", "bank") and keys[2] not in tables:
            assert rsa_jax.predict(experiment).listener.loc["w1 w2", "o1"] > 0.5
    assert accepted == listed


def test_every_key_is_documented():
    text = (ROOT / "docs" / "experiment.md").read_text()
    assert [name for name in rsa_jax.Experiment.model_fields if f"`{name}`" not in text] == []


def test_large_lexicons_share_their_words_evenly():
    world = build_world(rsa_jax.load("community", objects=12, words=24))
    assert world.leaning.sum(axis=0).tolist() == [2] * 12
    assert world.utterances[24:] == tuple(f"w{n} w{n + 1}" for n in range(1, 24, 2))


def test_ranges():
    assert parse_axis("0:1:3") == [0, 0.5, 1]
    assert parse_axis("1:100:3:log") == [1, 10, 100]
    assert parse_axis("mean,softmax") == ["mean", "softmax"]


@pytest.mark.parametrize(
    "text",
    [
        "alpha,depth\n1.5,1\n2,2\n",
        "\ufeffAlpha;DEPTH\r\n1,5;1\r\n\r\n2;2\r\n",
        '"","alpha","depth"\n"1",1.5,1\n"2",2,2.0\n',
    ],
)
def test_grid_files_as_people_save_them(text, tmp_path):
    (tmp_path / "grid.csv").write_bytes(text.encode())
    settings = expand(with_grid(rsa_jax.load("reduction"), {}, tmp_path / "grid.csv"))
    assert settings.levels == {"alpha": [1.5, 2.0], "depth": [1, 2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("alpha,bais\n1,0\n", "did you mean 'bias'"),
        ("alpha,bias\n1,0\n2,0.5\n", "line 3: bias = 0.5"),
        ("alpha,depth\n1,1\n1,0\n", "line 3: depth = 0"),
        ("alpha\n1\nNA\n", "line 3"),
        ("alpha\n1\n1.0\n", "line 3: repeats"),
    ],
)
def test_bad_grid_files_name_their_line(text, message, tmp_path):
    (tmp_path / "grid.csv").write_text(text)
    with pytest.raises(rsa_jax.InputError, match=message):
        rsa_jax.sweep("reduction", tmp_path / "grid.csv")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"role": "speaker", "utterance": "w9", "response": "o1"}, "row 1: unknown word 'w9'"),
        ({"role": "speaker", "utterance": "w1"}, "response is missing"),
        ({"role": "talker", "utterance": "w1", "response": "o1"}, "unknown role"),
        ({"role": "speaker", "utterance": "w1", "response": "o1", "patner": 1}, "did you mean 'partner'"),
    ],
)
def test_bad_histories(row, message):
    with pytest.raises(rsa_jax.InputError, match=message):
        rsa_jax.predict("reduction", [row])


def test_too_many_exact_states_are_refused():
    with pytest.raises(rsa_jax.InputError, match="states"):
        rsa_jax.simulate("chai-reduction", exact=True)


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("alpha", 0, 1e7), ("bias", -1e3, 1e3), ("partner_sd", 0, 1e3), ("discount", 0, 1)],
)
def test_a_grid_has_the_bounds_of_its_key(name, low, high):
    assert len(expand(rsa_jax.load("community", grid={name: [low, high]}))) == 2
    for beyond in (low - 0.5, high + 0.5):
        with pytest.raises(rsa_jax.InputError, match=name):
            expand(rsa_jax.load("community", grid={name: [high, beyond]}))
