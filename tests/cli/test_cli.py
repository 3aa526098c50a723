"""The command line and its output folder."""

import time

import pandas as pd
import pytest
from support import ROOT, command

import rsa_jax
from rsa_jax.results import progress


def test_a_run_writes_a_folder_that_reruns_to_the_same_bytes(tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    first = command("run", "reduction", "--runs", 50, "--seed", 4, "--set", "alpha=5", cwd=tmp_path, **cache)
    assert first.returncode == 0, first.stderr
    folder = tmp_path / "results" / "reduction"
    expected = rsa_jax.simulate(rsa_jax.load("reduction", alpha=5), runs=50, seed=4)
    pd.testing.assert_frame_equal(pd.read_csv(folder / "summary.csv"), expected.summary)
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "trials"), expected.trials)
    assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert not list(folder.glob(".*"))
    entries = list((tmp_path / "cache").glob("*-cache"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    again = command("run", folder / "experiment.toml", "--out", tmp_path / "again", **cache)
    assert (again.returncode, again.stderr) == (0, "")
    assert max(entries, key=lambda entry: entry.name.startswith("jit__play")).stat().st_size > 50
    assert (tmp_path / "again" / "summary.csv").read_bytes() == (folder / "summary.csv").read_bytes()


def test_list_and_show():
    assert [line.split()[0] for line in command("list").stdout.splitlines()] == list(rsa_jax.presets())
    assert "alpha = 3.0" in command("show", "community", "--set", "alpha=3").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "comunity"], "did you mean 'community'"),
        (["run", "broken.toml"], "not valid TOML"),
        (["run", "reduction", "--set", "alpha"], "NAME=VALUE"),
        (["run", "reduction", "--runs", "0"], "runs = 0"),
        (["sweep", "reduction", "--grid", "alpha=1,-2"], "alpha = -2"),
    ],
)
def test_errors_are_one_line(arguments, cause, tmp_path):
    (tmp_path / "broken.toml").write_text("alpha = = 3")
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1
    assert not (tmp_path / "results").exists()


def test_saving_opening_and_overwriting(tmp_path):
    experiment = rsa_jax.load("arbitrariness", objects=["=a", "$b$"], record=["beliefs"], name="$\\broken{$")
    result = rsa_jax.simulate(experiment, runs=20)
    opened = rsa_jax.open_result(result.save(tmp_path))
    assert opened.experiment == result.experiment
    for table in ("summary", "diagnostics", "trials", "runs", "beliefs"):
        pd.testing.assert_frame_equal(getattr(opened, table), getattr(result, table))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rsa_jax.InputError, match="another command"):
        rsa_jax.simulate("arbitrariness", runs=20, out=tmp_path)
    assert rsa_jax.open_result(tmp_path).experiment == result.experiment
    rsa_jax.simulate("arbitrariness", runs=20, out=tmp_path, overwrite=True)
    assert not (tmp_path / "beliefs").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_default_figure_suits_the_result():
    def panels(figure):
        return [ax.get_ylabel() for ax in figure.axes]

    stored = rsa_jax.open_result(ROOT / "tests" / "stored" / "format-1")
    assert panels(stored.plot()) == ["accuracy"]
    stored.summary.loc[stored.summary["measure"] == "reduction", "mean"] = 0.5
    assert panels(stored.plot()) == ["words per utterance", "accuracy"]
    assert panels(stored.plot(kind="heatmap"))[-1] == "reduction, at the end"
    with pytest.raises(rsa_jax.InputError, match="did you mean 'length'"):
        stored.plot("lenght")


def test_the_progress_bar_shows_only_on_long_jobs_where_it_is_wanted(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.01)

    def shown(wanted, quiet_seconds):
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
        with progress.reporting("[my] job", 8, None, wanted) as advance:
            advance(2)
            time.sleep(0.2)
        return capsys.readouterr().err

    assert "[my] job" in (bar := shown(True, 0)) and "25%" in bar
    assert shown(True, 60) == shown(False, 0) == shown(None, 0) == ""


def test_a_folder_stored_in_format_1_opens_whole():
    stored = rsa_jax.open_result(ROOT / "tests" / "stored" / "format-1")
    assert stored.experiment.grid == {"alpha": (2, 8)}
    expected = stored.summary[stored.summary["measure"] == "length"]
    assert stored.summarize().query("measure == 'length'")["mean"].tolist() == pytest.approx(
        expected["mean"].tolist()
    )
    assert rsa_jax.load(ROOT / "tests" / "stored" / "format-1" / "experiment.toml") == stored.experiment
