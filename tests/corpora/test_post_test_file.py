"""A post-test that is saved apart from its game."""

import pandas as pd
import pytest

import rsa_jax

GAME = pd.DataFrame(
    [(team, block, "A", f"p{team}", "the tall skater") for team in "12" for block in (1, 2)],
    columns=["team", "round", "target", "speaker", "text"],
)
POST_TEST = """team,playerId,tangram,text,ownGroup
1,p1,A,skater,ownGroup
1,p1,A,a person on one leg,otherGroup
2,p2,A,tall skater,ownGroup
2,p2,A,the one that skates,otherGroup
3,p3,A,from a game that was left out,ownGroup
"""


def analyzed(text, folder):
    (folder / "after.csv").write_text(text)
    return rsa_jax.analyze(GAME, post_test=folder / "after.csv", columns={"game": "team"}, permutations=0)


def test_its_descriptions_are_measured_beside_the_games(tmp_path):
    analysis = analyzed(POST_TEST, tmp_path)
    means = analysis.summary.groupby("measure")["mean"].mean()
    assert means[["length", "in_group_length", "out_group_length", "out_minus_in"]].tolist() == [
        3,
        1.5,
        4.5,
        3,
    ]
    assert analysis.tables["post_test_overlap"]["mean"].tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("playerId", "who", "no column for speaker"), ("\n", "\nx", "none of the games")],
)
def test_a_file_that_does_not_belong_is_refused(old, new, cause, tmp_path):
    with pytest.raises(rsa_jax.InputError, match=cause):
        analyzed(POST_TEST.strip().replace(old, new), tmp_path)
