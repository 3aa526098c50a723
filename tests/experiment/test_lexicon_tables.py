"""Tables of meanings as people write and save them."""

import numpy as np
import pandas as pd
import pytest

import rsa_jax
from rsa_jax.experiment.building import build_world
from rsa_jax.experiment.loading import to_toml

TABLE = pd.DataFrame([[1, 0.25], [0, 1], [0.5, 0.5]], ["NA", "é=1", "7"], ["left", "right"])
CLEAN = (("word", "left", "right"), ("NA", 1, 0.25), ("é=1", 0, 1), ("7", 0.5, 0.5))


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_bytes(text.encode())
        return tmp_path / "table.csv"

    return write


def load(lexicon, **keys):
    return rsa_jax.load("reference-game", lexicon=lexicon, **keys)


@pytest.mark.parametrize(
    "text",
    [
        TABLE.to_csv(),
        TABLE.rename_axis("word").reset_index().to_csv(),
        TABLE.rename_axis("Wort").to_csv(sep=";", decimal=",", lineterminator="\r\n"),
        TABLE.T.rename_axis("object").to_csv(),
        TABLE.stack().rename_axis(["word", "object"]).rename("fit").reset_index().to_csv(index=False),
        "tangram,word,fit\nleft,NA,1\nleft,é=1,0\nleft,7,0.5\nright,NA,0.25\nright,é=1,1\nright,7,0.5\n",
        "left,right,word\n1,0.25,NA\n0,1,é=1\n0.5,0.5,7\n",
        '"","left","right"\n"NA",1,0.25\n"é=1",0,1\n"7",0.5,0.5\n',
        '"left"\t"right"\n"NA"\t1\t0.25\n"é=1"\t0\t1\n"7"\t0.5\t0.5\n',
        "\ufeffMy norms,,,\n,,,\nword, left, right,\nNA,TRUE,.25,\n\né=1,FALSE,1,\n7,5e-1,0.5,\n,,,\n",
    ],
)
def test_files_as_they_are_saved(text, file):
    assert load(file(text)).lexicon == CLEAN


def test_workbooks_frames_and_rows(tmp_path):
    TABLE.to_excel(tmp_path / "table.xlsx")
    names = {"words": list(TABLE.index), "objects": list(TABLE)}
    for lexicon in (tmp_path / "table.xlsx", TABLE, TABLE.reset_index(), TABLE.to_dict("index"), CLEAN):
        assert load(lexicon).lexicon == CLEAN
    for lexicon in (TABLE.T, TABLE.iloc[::-1, ::-1], TABLE.to_numpy(), pd.DataFrame(TABLE.to_numpy())):
        assert load(lexicon, **names).lexicon == CLEAN
    assert load(TABLE.T, objects=names["objects"]).lexicon == CLEAN


def test_numerals_are_words_and_objects(file):
    experiment = load(file(",0,1,2\n1,0,1,1\n2,0,0,1\n"))
    assert (experiment.words, experiment.objects) == (("1", "2"), ("0", "1", "2"))


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ("word,a,b\nx,1,\ny,0,1\n", {}, "line 2, column 'b': expected a number, found an empty cell"),
        ("word,a,b\nx,1,0\ny,NA,1\n", {}, "line 3, column 'a'"),
        ("word,a,b\nx,1,0\nx,0,1\n", {}, "line 3: 'x' is there twice"),
        ("word,a,a\nx,1,0\n", {}, "line 1: 'a' is there twice"),
        ("word,a,b\nred hat,1,0\n", {}, "line 2: 'red hat' has a space"),
        ("word,a,b\nx,1,0,1\ny,0,1\n", {}, "line 2: 4 cells"),
        ("x,0.9,0.1\ny,0.2,0.8\n", {}, "could be a header"),
        ("a,b,c\n1,0,1\n0,1,1\n", {}, "could hold words or numbers"),
        ("word,a,b\nx,1,1.5\n", {"prior": "bernoulli"}, "row 'x', column 'b': 1.5 is a chance"),
        ("word,a,b\nx,1,-1\n", {}, "row 'x', column 'b': -1 is a graded fit"),
        ("word,a,b\nx,1,0.5\n", {"prior": "refinements"}, "0.5 must be 0 or 1"),
        ("word,a,b\nx,0,0\n", {"prior": "refinements"}, "true of nothing"),
        ("word,a,b\nx,1,0\n", {"prior": "binned"}, "does not read lexicon"),
        ("word,a,b\nx,1,0\n", {"words": ["y"]}, "lacks the word 'y'"),
        ("word,a,b\nx,1,0\ny,1,0\nz,1,0\n", {"objects": 3}, "transpose it"),
        ("word,a,b\nx,1,1\ny,1,1\n", {"prior": "refinements", "fixed_words": ["z"]}, "fixed_words 'z'"),
    ],
)
def test_bad_tables_name_their_cell(text, keys, cause, file):
    with pytest.raises(rsa_jax.InputError, match=cause):
        load(file(text), **keys)


def test_listed_tables_are_matched_by_name():
    assert rsa_jax.load("reference-game", lexicons=[TABLE, TABLE.iloc[::-1].T]).lexicons == (CLEAN, CLEAN)
    with pytest.raises(rsa_jax.InputError, match="lexicon 2 of lexicons lacks the word '7'"):
        rsa_jax.load("reference-game", lexicons=[TABLE, TABLE.rename(index={"7": "8"})])


def test_a_presets_costs_stay_with_their_words():
    preset = rsa_jax.load("scalar-implicature")
    turned = pd.DataFrame(build_world(preset).lexicon, preset.words, preset.objects).iloc[::-1, [1, 0, 2, 3]]
    changed = rsa_jax.load(preset, lexicon=turned)
    assert (changed.word_costs, changed.object_prior) == ((2, 1, 1), (3, 1, 3, 1))
    with pytest.raises(rsa_jax.InputError, match="word_costs was written for other words"):
        rsa_jax.load(preset, lexicon=TABLE)
    assert rsa_jax.load(preset, lexicon=TABLE, word_costs="unset", object_prior=None).word_costs is None


def test_costs_and_weights_may_go_by_name():
    experiment = load(
        TABLE, word_costs=pd.Series({"7": 5, "é=1": 2, "NA": 1}), object_prior={"right": 3, "left": 1}
    )
    assert (experiment.word_costs, experiment.object_prior) == ((1, 2, 5), (1, 3))
    with pytest.raises(rsa_jax.InputError, match="object_prior has no value for 'left'"):
        load(TABLE, object_prior={"right": 3})


def test_words_lean_to_their_largest_value():
    world = build_world(rsa_jax.load("community", lexicon=TABLE))
    assert world.leans == (0, 1, 0) and world.utterances[3:] == ("NA 7",)


def test_the_stored_experiment_needs_no_file(file, tmp_path):
    (tmp_path / "mine.toml").write_text(f'lexicon = "{file(TABLE.to_csv()).name}"\n')
    experiment = rsa_jax.load(tmp_path / "mine.toml")
    (tmp_path / "table.csv").unlink()
    (tmp_path / "mine.toml").write_text(to_toml(experiment), encoding="utf-8")
    assert rsa_jax.load(tmp_path / "mine.toml") == experiment
    assert (experiment.prior, experiment.lexicon) == ("known", CLEAN)


def test_a_parameter_keeps_a_name_that_has_since_become_a_key():
    experiment = rsa_jax.load("reduction", parameters={"lexicon": np.eye(2).tolist(), "tolerance": 3})
    changed = rsa_jax.load(experiment, lexicon=[[2.0]], tolerance=5)
    assert changed.parameters == {"lexicon": [[2.0]], "tolerance": 5}
    assert (changed.lexicon, changed.tolerance) == (None, 0.04)
