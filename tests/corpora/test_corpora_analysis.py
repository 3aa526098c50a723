import csv
import functools

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import rsa_jax
from rsa_jax import corpora
from rsa_jax.cli.analyze import analyze as analyze_command
from rsa_jax.corpora.analysis import analyze
from rsa_jax.errors import RsaJaxError
from rsa_jax.written_csv import write_csv

CHAT = """team,group,round,target,role,player,text,correct
1,=near,1,cat,speaker,a,the tall cat,TRUE
1,=near,1,cat,listener,b,ok,TRUE
1,=near,1,dog,speaker,a,the small brown spotted dog,FALSE
1,=near,2,cat,speaker,b,the cat,TRUE
1,=near,3,cat,speaker,a,the pet,TRUE
2,far,1,cat,speaker,c,the sitting furry thing with ears,TRUE
2,far,2,cat,speaker,d,the blob,FALSE
"""


@pytest.fixture
def chat(tmp_path):
    (tmp_path / "chat.csv").write_text(CHAT)
    return tmp_path / "chat.csv"


def means(summary, measure):
    return summary.loc[summary["measure"] == measure, "mean"].tolist()


def test_the_summary_averages_over_games(chat):
    summary = analyze(chat, columns={"game": "team"}).summary
    assert list(summary) == ["measure", "episode", "block", "mean", "se", "n"]
    assert summary.iloc[0].tolist() == ["length", 1, 1, 5, 1, 2]
    assert means(summary, "length") == [5, 2, 2]
    assert means(summary, "accuracy") == [0.75, 0.5, 1]
    assert means(summary, "listener_messages") == [0.25, 0, 0]
    assert (means(summary, "overlap"), means(summary, "alignment_within_pairs")) == ([1], [1, 1])


def test_function_words_can_be_ignored(chat):
    summary = analyze(chat, columns={"game": "team"}, content_words_only=True).summary
    assert (means(summary, "overlap"), means(summary, "alignment_within_pairs")) == ([0], [0.5, 0])


def test_the_fewest_columns_give_lengths_alone(tmp_path):
    (tmp_path / "few.csv").write_text("game,block,trial,text\n1,1,1,a b\n")
    analysis = analyze(tmp_path / "few.csv")
    assert list(analysis.tables) == ["summary"]
    assert analysis.summary[["measure", "mean"]].to_numpy().tolist() == [["length", 2]]


@pytest.mark.parametrize("by", [[], ["condition"], ["site", "target", "year"]])
def test_a_post_test_stands_at_the_end(tmp_path, by):
    (tmp_path / "chat.csv").write_text("""game,site,year,episode,block,phase,condition,speaker,target,text
1,lab,2020,1,1,game,,a,A,tall thin skater
1,lab,2020,2,1,game,,a,A,dancer
1,lab,2020,2,1,post_test,in_group,a,A,dancer
1,lab,2020,2,1,post_test,out_group,a,A,tall dancer
""")
    analysis = analyze(tmp_path / "chat.csv", by=by)
    lengths = [means(analysis.summary, f"{kind}length") for kind in ("", "in_group_", "out_group_")]
    assert lengths == [[3, 1], [1], [2]]
    drawn = [line.get_ydata() for axes in analysis.plot().axes for line in axes.lines]
    assert {1, 2, 3} <= {float(y) for ys in drawn for y in ys}
    if not by:
        assert means(analysis.tables["post_test_overlap"], "overlap") == [0, 1, 1, 1]


def test_the_command_writes_a_folder(chat, tmp_path):
    app = typer.Typer()
    app.command()(analyze_command)
    out = tmp_path / "out"
    arguments = [str(chat), "--game", "team", "--by", "group", "--out", str(out)]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "2 games, 6 trials, 7 messages" in result.output
    with (out / "summary.csv").open() as file:
        rows = list(csv.reader(file))
    assert rows[:2] == [
        ["group", "measure", "episode", "block", "mean", "se", "n"],
        ["'=near", "length", "1", "1", "4", "", "1"],
    ]
    assert pd.read_parquet(out / "trials")["length"].tolist() == [3, 5, 2, 2, 6, 2]
    assert (out / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert "game = team" in (out / "report.txt").read_text()
    with pytest.raises(RsaJaxError):
        analyze(chat, columns={"game": "team"}).save(out)


@functools.cache
def simulated(preset):
    return rsa_jax.simulate(rsa_jax.load(preset), runs=200, seed=0)


def test_agents_trials_read_back_as_a_corpus(tmp_path):
    result = simulated("reduction")
    write_csv(result.trials, tmp_path / "agents.csv")
    analysis = analyze(tmp_path / "agents.csv", permutations=0)
    assert len(analysis.trials) == len(result.trials)
    for measure in ("length", "accuracy"):
        assert means(analysis.summary, measure) == pytest.approx(means(result.summary, measure))


@pytest.mark.parametrize(("preset", "per_target"), [("reduction", False), ("arbitrariness", True)])
def test_simulated_conventions_are_arbitrary_and_stable(preset, per_target):
    test = corpora.entropy_test(simulated(preset).trials, permutations=200, per_target=per_target)
    assert test.observed < test.null.min()
