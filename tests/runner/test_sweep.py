"""Sweeps: the same numbers however they are cut up, interrupted or spread out."""

import errno
import os
import shutil
import subprocess
import sys
import time

import jax
import pandas as pd
import pytest
from own_code import fragile
from support import COMMAND, ROOT, close, command, study

import rsa_jax
from rsa_jax.game.compiling import kept_kernel
from rsa_jax.results.folder import OutputFolder
from rsa_jax.runner import batches, job

GRID = {"alpha": [1, 4, 16, 64], "discount": [0.6, 1]}
LONG = [
    "sweep",
    "chai-reduction",
    "--grid",
    "alpha=1:30:70",
    "--grid",
    "cost_weight=0:0.6:60",
    "--runs",
    "200",
]


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(job, "SHARD_TRIALS", 16 * 50)
    monkeypatch.setattr(job, "PAGE", 3)


def test_a_setting_alone_is_the_same_and_cuts_change_nothing(small_shards):
    swept = rsa_jax.sweep("chai-reduction", GRID, runs=100, seed=2)
    assert swept.summary[list(GRID)].drop_duplicates().to_numpy().tolist() == [
        [a, d] for a in GRID["alpha"] for d in GRID["discount"]
    ]
    job.SHARD_TRIALS = 2**21
    alone = rsa_jax.simulate(rsa_jax.load("chai-reduction", alpha=16, discount=1), runs=100, seed=2)
    close(
        swept.summary.query("alpha == 16 and discount == 1")[["mean", "se", "n"]],
        alone.summary[["mean", "se", "n"]],
        1e-12,
    )
    own = swept.trials.query("alpha == 16 and discount == 1").drop(columns=list(GRID)).reset_index(drop=True)
    pd.testing.assert_frame_equal(own, alone.trials)


def test_a_numeric_grid_compiles_once(monkeypatch):
    traced, play_run = [], batches.play_run
    monkeypatch.setattr(
        batches, "play_run", lambda *given, **named: traced.append(1) or play_run(*given, **named)
    )
    rsa_jax.sweep(
        rsa_jax.load("chai-reduction", blocks=3), {"alpha": "1:1000:90:log", "discount": "0.5:1:50"}, runs=7
    )
    assert len(traced) == 1


def test_other_numbers_seeds_and_runs_compile_nothing(caplog):
    rsa_jax.simulate(rsa_jax.load("reduction", blocks=3))
    others = [
        {"runs": 3, "seed": 9},
        {"runs": 4321, "alpha": 3.5},
        {"discount": 0.9, "epsilon": 0.05, "bias": 0, "lapse": 0.1},
    ]
    with jax.log_compiles():
        sizes = kept_kernel.cache_info().misses, len(caplog.records)
        for keys in others:
            rsa_jax.simulate(rsa_jax.load("reduction", blocks=3, **keys))
    assert (kept_kernel.cache_info().misses, len(caplog.records)) == sizes


@pytest.mark.slow
def test_structure_can_be_swept(tmp_path):
    result = rsa_jax.sweep(
        "arbitrariness", {"blocks": [2, 3], "words": [2, 3]}, runs=10, keep_trials=True, out=tmp_path
    )
    trials = pd.read_parquet(tmp_path / "trials")
    assert trials.groupby(["blocks", "words"]).size().tolist() == [20, 20, 30, 30]
    assert set(trials.query("words == 2")["utterance"]) == {"w1", "w2"}
    assert result.summary.groupby("blocks")["block"].max().tolist() == [2, 3]


def test_a_failed_setting_has_a_status_and_no_numbers(tmp_path):
    (tmp_path / "mine.toml").write_text('utility = "own_code:fragile"\n[parameters]\nfloor = 1\n')
    arguments = [
        "sweep",
        "mine.toml",
        "--grid",
        "floor=1,-1,2",
        "--runs",
        10,
        "--keep-trials",
        "--out",
        "out",
    ]
    shutil.copy(ROOT / "tests" / "own_code.py", tmp_path)
    done = command(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    result = rsa_jax.open_result(tmp_path / "out")
    assert result.diagnostics["status"].tolist() == ["ok", "run 1 diverged or gave NaN", "ok"]
    assert result.summary.groupby("floor")["mean"].count().tolist() == [0, 13, 13]
    assert set(result.trials["floor"]) == {1, 2}


@pytest.mark.parametrize("writes", [4, 20, 51])
def test_a_full_disk_is_resumed(writes, small_shards, tmp_path, monkeypatch):
    options, write, count = {"runs": 100, "keep_trials": True}, OutputFolder.writing, iter(range(10**6))

    def failing(folder, file):
        if next(count) == writes - 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(folder, file)

    with monkeypatch.context() as patched, pytest.raises(rsa_jax.InputError, match="No space"):
        patched.setattr(OutputFolder, "writing", failing)
        rsa_jax.sweep("chai-reduction", GRID, **options, out=tmp_path)
    with pytest.raises(rsa_jax.InputError, match="unfinished"):
        rsa_jax.open_result(tmp_path)
    with pytest.raises(rsa_jax.InputError, match="another command"):
        rsa_jax.sweep("chai-reduction", GRID, **options, seed=1, out=tmp_path)
    resumed, whole = (rsa_jax.sweep("chai-reduction", GRID, **options, out=out) for out in (tmp_path, None))
    pd.testing.assert_frame_equal(resumed.summary, whole.summary, check_exact=True)
    pd.testing.assert_frame_equal(resumed.trials, whole.trials)


def test_an_interrupted_publication_is_finished(tmp_path, monkeypatch):
    replace = type(tmp_path).replace

    def failing(source, target):
        if target == tmp_path / "summary.csv":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(type(tmp_path), "replace", failing)
        rsa_jax.simulate("arbitrariness", runs=20, out=tmp_path)
    assert len(rsa_jax.simulate("arbitrariness", runs=20, out=tmp_path).trials) == 120


def test_a_sweep_that_cannot_fit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=10**6)
    )
    with pytest.raises(rsa_jax.InputError, match="GB free"):
        rsa_jax.sweep("chai-reduction", GRID, runs=100_000, keep_trials=True, out=tmp_path)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert command(*LONG, "--out", folder).returncode == 0
    return (folder / "summary.csv").read_bytes()


def start_and_wait_for_a_shard(folder, *more):
    process = subprocess.Popen([*COMMAND, *LONG, "--out", str(folder), *more], stdout=subprocess.DEVNULL)
    while not any(folder.glob(".*unfinished*/*checkpoint.*")):
        assert process.poll() is None
        time.sleep(0.01)
    return process


@pytest.mark.slow
def test_a_killed_sweep_resumes_on_several_devices(uninterrupted, tmp_path):
    process = start_and_wait_for_a_shard(tmp_path)
    with (
        pytest.raises(rsa_jax.InputError, match="another process"),
        OutputFolder(tmp_path, [], overwrite=True),
    ):
        pass
    process.kill()
    process.wait()
    assert not (tmp_path / "summary.csv").exists()
    assert command(*LONG, "--out", tmp_path, JAX_NUM_CPU_DEVICES="3").returncode == 0
    assert (tmp_path / "summary.csv").read_bytes() == uninterrupted


def test_every_device_gets_work():
    code = """
import time, jax.numpy as jnp
from rsa_jax.runner.devices import Devices
print(len(set(Devices().map(lambda _: time.sleep(0.1) or jnp.zeros(1).device.id, range(9)))))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "3\n"


@pytest.mark.slow
def test_a_cluster_survives_a_killed_worker(uninterrupted, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1"]
        workers = [
            subprocess.Popen([*worker, "--no-nanny", "--no-dashboard", "--nthreads", "1"]) for _ in range(2)
        ]
        try:
            with distributed.Client(cluster) as client:
                client.wait_for_workers(2, timeout=60)
                process = start_and_wait_for_a_shard(tmp_path, "--scheduler", address)
                workers[0].kill()
                assert process.wait(timeout=300) == 0
                # The workers cannot import these functions or their helpers, which must travel with the work.
                keys = {"utility": fragile, "measures": ["mine:scaled"], "parameters": {"floor": 1}}
                mine = rsa_jax.load(study(tmp_path / "study", 2), **keys)
                results = [
                    rsa_jax.sweep(mine, {"floor": [1, 2]}, runs=10, scheduler=each) for each in (client, None)
                ]
        finally:
            for each in workers:
                each.kill()
                each.wait()
    assert (tmp_path / "summary.csv").read_bytes() == uninterrupted
    pd.testing.assert_frame_equal(results[0].summary, results[1].summary)
