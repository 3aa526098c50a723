"""Output folders: users' files stay, and old numbers are never shown as new."""

import errno
import fcntl
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import hypothesis.strategies as st
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from support import ROOT, in_process

import rsa_jax
from rsa_jax import InputError, versions
from rsa_jax.results import storage, streaming
from rsa_jax.results.lock import locked
from rsa_jax.results.manifest import MANIFEST
from rsa_jax.runner import job

STORED = ROOT / "tests" / "stored"
CHAT = "game,round,target,text\n1,1,A,a b\n1,2,A,a\n"


def play(out, **options):
    return rsa_jax.simulate("arbitrariness", runs=20, out=out, **options)


def put(folder, name, text="mine"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """Drawing would take most of these tests' time."""
    monkeypatch.setattr(storage, "write_figure", lambda folder, _: folder.write_text("figure.png", "drawn"))
    monkeypatch.setattr("rsa_jax.results.storage.plot_sweep", lambda *_: None)


def test_a_projects_own_files_stay_beside_the_results(tmp_path):
    names = "agents/mine.py", "report.txt", ".lock", ".unfinished/notes", "beliefs/part-0000000.parquet"
    mine = [put(tmp_path, name) for name in (*names, "trials/.DS_Store")]
    play(tmp_path)
    assert play(tmp_path, seed=1, overwrite=True).source.saved == ["trials", "runs"]
    rsa_jax.sweep("arbitrariness", {"alpha": [1, 2]}, runs=20, out=tmp_path, overwrite=True)
    assert [file.read_text() for file in mine] == ["mine"] * 6
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("name", ["summary.csv", "experiment.toml", "figure.png", "runs/raw.csv", "trials"])
@pytest.mark.parametrize("beside_results", [False, True])
def test_a_users_file_in_the_way_is_named_and_kept(name, beside_results, tmp_path):
    if beside_results:
        play(tmp_path)
        shutil.rmtree(tmp_path / "trials")
    put(tmp_path, name)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} is in the way"):
        play(tmp_path, seed=1, overwrite=True)
    assert contents(tmp_path) == before


def test_what_a_link_leads_to_is_read_but_never_replaced(tmp_path):
    trials = play(tmp_path / "out").trials
    (tmp_path / "out" / "trials").rename(tmp_path / "scratch")
    (tmp_path / "out" / "trials").symlink_to(tmp_path / "scratch")
    pd.testing.assert_frame_equal(rsa_jax.open_result(tmp_path / "out").trials, trials)
    rsa_jax.sweep("arbitrariness", {"alpha": [1, 2]}, runs=20, out=tmp_path / "out", overwrite=True)
    assert len(pd.read_parquet(tmp_path / "scratch")) == len(trials)


def test_a_commands_input_is_never_replaced(tmp_path):
    result = play(tmp_path)
    before, file = contents(tmp_path), tmp_path / "experiment.toml"
    for arguments in (
        ["run", file, "--set", "alpha=3"],
        ["sweep", tmp_path, "--grid", "alpha=1,2"],
        ["fit", "arbitrariness", tmp_path, "--free", "alpha"],
        ["fit", "arbitrariness", tmp_path / "trials", "--free", "alpha"],
    ):
        status, _, error = in_process(*arguments, "--out", tmp_path, "--overwrite")
        assert status == 2 and "this command's input" in error
    with pytest.raises(InputError, match="this command's input"):
        result.save(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="this command's input"):
        rsa_jax.simulate(rsa_jax.load(file, alpha=3), seed=1, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    chat = put(tmp_path, "study/trials/chat.csv", CHAT)
    with pytest.raises(InputError, match=r"chat\.csv is in the way"):
        rsa_jax.analyze(chat).save(tmp_path / "study", overwrite=True)
    assert chat.read_text() == CHAT


def test_a_reused_folder_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    first, again = (in_process("run", "arbitrariness", "--runs", 20)[1] for _ in range(2))
    assert "written to" in first and "reused" not in first and "reused from" in again
    monkeypatch.delattr(streaming, "compute")
    result = play("results/arbitrariness")
    assert result.reused and "reused" in repr(result) and "reused" in caplog.text
    with pytest.raises(InputError, match="another command"):
        play(result.save("copy"))


@pytest.mark.parametrize("package", ["scipy", "networkx", "jaxlib"])
def test_other_versions_are_refused(package, tmp_path, monkeypatch):
    play(tmp_path)
    monkeypatch.setitem(versions.package_versions(), package, "0.0")
    with pytest.raises(InputError, match="other code or versions"):
        play(tmp_path)


def test_a_result_never_takes_on_the_numbers_that_replaced_it(tmp_path):
    first, read = play(tmp_path), rsa_jax.open_result(tmp_path)
    summary = read.summary
    play(tmp_path, seed=1, overwrite=True)
    for table in ("summary", "trials", "runs"):
        with pytest.raises(InputError, match="no longer this result's"):
            getattr(first, table)
    assert read.summary is summary


@pytest.mark.parametrize("lost", ["trials", "trials/part-0000001.parquet", "runs", "diagnostics.csv"])
def test_lost_data_is_reported_and_restored(lost, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "SHARD_TRIALS", 60)
    play(tmp_path)
    whole = contents(tmp_path)
    shutil.rmtree(tmp_path / lost) if (tmp_path / lost).is_dir() else (tmp_path / lost).unlink()
    with pytest.raises(InputError, match=f"lost part of its data: {lost}"):
        rsa_jax.open_result(tmp_path)
    with pytest.raises(InputError, match="lost part"):
        rsa_jax.replay("arbitrariness", tmp_path)
    assert not rsa_jax.simulate(tmp_path / "experiment.toml", out=tmp_path).reused
    assert contents(tmp_path) == whole


def test_an_edited_folder_opens_only_on_request(tmp_path):
    play(tmp_path)
    file = tmp_path / "experiment.toml"
    file.write_text(file.read_text().replace("alpha = 10.0", "alpha = 12.0"))
    with pytest.raises(InputError, match=f"was edited.*remove {MANIFEST}"):
        rsa_jax.open_result(tmp_path)
    (tmp_path / MANIFEST).unlink()
    assert len(rsa_jax.open_result(tmp_path).trials) == 120


@contextmanager
def interrupted(after):
    """Stops a command at its `after`-th renaming or removal of a file."""
    steps = count()

    def stopping(real):
        def operation(path, *arguments, **options):
            if "lock" not in path.name and next(steps) == after:
                raise KeyboardInterrupt
            return real(path, *arguments, **options)

        return operation

    with pytest.MonkeyPatch.context() as patched, suppress(KeyboardInterrupt):
        for name in ("replace", "unlink"):
            patched.setattr(Path, name, stopping(getattr(Path, name)))
        yield


def test_damaged_work_in_progress_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(job, "SHARD_TRIALS", 30)
    play(tmp_path / "whole")
    with interrupted(after=12):
        play(tmp_path / "out")
    (staging,) = (tmp_path / "out").glob(".*unfinished*")
    for damaged in (min(staging.glob("*.npz")), max(staging.glob("*.parquet"))):
        damaged.write_bytes(damaged.read_bytes()[:100])
    play(tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


USER_FILES = [
    *("notes.txt", "report.txt", "summary.csv", "figure.png", "experiment.toml", "ngrams.csv", MANIFEST),
    *(".lock", ".unfinished/x", ".rsa_jax-unfinished/x", "agents/mine.py", "runs/raw.csv", "trials/.hidden"),
    *("trials/part-0000000.parquet", "trials/part-0000009.parquet"),
]
COMMANDS = st.tuples(
    st.sampled_from(["run 0", "run 1", "sweep", "analyze"]), st.booleans(), st.none() | st.integers(0, 22)
)


@settings(max_examples=60)
@given(st.lists(COMMANDS | COMMANDS | st.sampled_from(USER_FILES), min_size=3, max_size=7))
def test_users_files_outlive_any_commands_and_interruptions(steps):
    with TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patched:
        patched.setattr("rsa_jax.corpora.analysis.Analysis.plot", lambda _: None)
        out, mine = Path(scratch, "out"), {}
        chat = put(Path(scratch), "chat.csv", CHAT)
        for number, step in enumerate(steps):
            if isinstance(step, str):
                mine[step] = put(out, step, f"mine {number}").read_bytes()
                continue
            name, overwrite, stop = step
            with suppress(InputError), interrupted(stop):
                if name == "analyze":
                    rsa_jax.analyze(chat).save(out, overwrite=overwrite)
                elif name == "sweep":
                    rsa_jax.sweep("arbitrariness", {"alpha": [1, 2]}, runs=20, out=out, overwrite=overwrite)
                else:
                    play(out, seed=int(name[-1]), overwrite=overwrite)
            assert mine.items() <= contents(out).items()
            # Whatever opens is one whole run, and no mixture of two.
            with suppress(InputError):
                opened = rsa_jax.open_result(out)
                if MANIFEST not in mine:
                    pd.testing.assert_frame_equal(opened.summary, rsa_jax.simulate(opened.experiment).summary)
        if not mine:
            assert len(play(out, overwrite=True).trials) == 120
            assert not list(out.glob(".*"))


@pytest.fixture
def released(tmp_path):
    return lambda name: shutil.copytree(STORED / name, tmp_path / name)


def test_released_folders_open_whole():
    run = rsa_jax.open_result(STORED / "format-1-run")
    assert [len(getattr(run, name)) for name in ("trials", "runs", "beliefs")] == [36, 84, 288]
    assert len(rsa_jax.replay(STORED / "format-1-fit", STORED / "format-1-run")) == 36
    swept = rsa_jax.open_result(STORED / "format-1-listeners")
    assert swept.summary["listener"].nunique() == 2 and len(swept.trials) == 32
    with pytest.raises(InputError, match="do not record the swept listener"):
        swept.summarize()
    assert rsa_jax.open_result(STORED / "format-2").summarize()["listener"].nunique() == 2


@pytest.mark.parametrize(
    "name", ["format-1", "format-1-run", "format-1-fit", "format-1-listeners", "format-2"]
)
def test_released_folders_can_be_replaced(name, released, tmp_path):
    folder = released(name)
    put(folder, "agents/part-0000000.parquet")
    with pytest.raises(InputError, match="another command"):
        play(folder)
    play(folder, overwrite=True)
    play(tmp_path / "new")
    assert contents(folder) == contents(tmp_path / "new") | {"agents/part-0000000.parquet": b"mine"}


@pytest.mark.parametrize(
    "name", ["summary.csv", "experiment.toml", "figure.png", "runs/part-0000000.parquet"]
)
def test_a_changed_file_of_a_released_folder_is_not_ours(name, released):
    file = released("format-1-run") / name
    changed = file.read_bytes() + b"# my note\n" if file.suffix in (".csv", ".toml") else b"mine"
    file.write_bytes(changed)
    with pytest.raises(InputError, match="is in the way"):
        play(file.parents[name.count("/")], overwrite=True)
    assert file.read_bytes() == changed


def test_edits_in_our_own_form_are_noticed_in_a_released_folder(released):
    folder = released("format-1-run")
    part, summary = folder / "trials" / "part-0000000.parquet", folder / "summary.csv"
    pq.write_table(pq.read_table(part).slice(0, 12), part, compression="zstd")
    with pytest.raises(InputError, match="trials/ has fewer rows"):
        rsa_jax.open_result(folder)
    with pytest.raises(InputError, match=r"\.parquet is in the way"):
        play(folder, overwrite=True)
    lines = summary.read_text().splitlines(keepends=True)
    summary.write_text("".join(lines[:-1]))
    with pytest.raises(InputError, match="cut short"):
        rsa_jax.open_result(folder)
    summary.write_text("".join([*lines, '"mine",1,1,0.5,0.1,5\n']))
    with pytest.raises(InputError, match=r"summary\.csv is in the way"):
        play(folder, overwrite=True)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("format-1-run", "trials/*"),
        ("format-1-listeners", "trials/part-0000001.parquet"),
        ("format-1-listeners", "*/part-0000001.parquet"),
    ],
)
def test_a_released_folder_that_lost_data_says_so(name, lost, released):
    folder = released(name)
    for file in folder.glob(lost):
        file.unlink()
    with pytest.raises(InputError, match="lost part of its data"):
        rsa_jax.open_result(folder)


@pytest.mark.parametrize("code", [None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_locks_work_with_or_without_flock_and_are_named(code, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    if code:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    with locked(tmp_path), pytest.raises(InputError, match=r"another process.*remove .*\.lock"):
        play(tmp_path)
    assert len(play(tmp_path).trials) == 120
    assert not list(tmp_path.glob(".*"))


def test_results_can_be_pickled(tmp_path):
    swept = rsa_jax.sweep(
        rsa_jax.load("arbitrariness", measures=[lambda games: games.length]), {"alpha": [1, 2]}, runs=20
    )
    for result in (play(None), play(tmp_path), swept):
        copy = pickle.loads(pickle.dumps(result))
        for table in ("summary", "trials", "runs"):
            pd.testing.assert_frame_equal(getattr(copy, table), getattr(result, table))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    play(None)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(rsa_jax.ComputeError, match="spawn"),
    ):
        pool.apply_async(play, [None]).get(timeout=60)


def test_a_child_forked_before_jax_started_may_use_it():
    code = """
import multiprocessing, jax, rsa_jax
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply(rsa_jax.forking.refuse_if_forked)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
