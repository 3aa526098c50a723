"""`simulate` and `sweep`: from an experiment to a result, in memory or streamed to a folder."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rsa_jax.experiment.grid import with_grid
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.settings import expand
from rsa_jax.results import storage
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.played import PlayedTables
from rsa_jax.results.result import Result, open_result
from rsa_jax.results.streaming import can_reuse, job_folder, play_into
from rsa_jax.runner.job import Job

type Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame | str | Path


def simulate(
    experiment: str | Path | Experiment,
    runs: int | None = None,
    seed: int | None = None,
    *,
    exact: bool | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Result:
    """Play an experiment. With `out`, everything is written to that folder as it is computed."""
    loaded = _configured(experiment, runs, seed, exact)
    saved = saved_tables(loaded, trials=not loaded.grid, runs=False)
    return _execute(loaded, saved, out, overwrite, scheduler, progress)


def sweep(
    experiment: str | Path | Experiment,
    grid: Grid | None = None,
    runs: int | None = None,
    seed: int | None = None,
    *,
    exact: bool | None = None,
    keep_trials: bool = False,
    keep_runs: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Result:
    """Play every setting of a grid: the product of a dict's values, or the rows of a table or a list.

    A setting that cannot be computed has a `status` and no numbers. `scheduler` is a Dask client,
    cluster or address.
    """
    loaded = _configured(experiment, runs, seed, exact)
    loaded = with_grid(loaded, grid) if isinstance(grid, Mapping) else with_grid(loaded, {}, grid)
    saved = saved_tables(loaded, keep_trials, keep_runs)
    return _execute(loaded, saved, out, overwrite, scheduler, progress)


def saved_tables(experiment: Experiment, trials: bool, runs: bool) -> list[str]:
    """The detail tables that go into the result's folder."""
    saved = ["trials"] * trials + ["beliefs"] * (trials and "beliefs" in experiment.record)
    saved += (["runs"] + ["agents"] * bool(experiment.vary)) * (trials or runs)
    return [] if experiment.exact else saved


def result_in(
    folder: OutputFolder,
    job: Job,
    saved: list[str],
    scheduler: Any,
    progress: bool | None,
    people: pd.DataFrame | None = None,
) -> Result:
    """The job's result in its folder, played unless it is certainly there already."""
    reused = can_reuse(job, folder)
    if not reused:
        play_into(folder, job, saved, scheduler, progress, people)
    result = open_result(folder.path)
    result.reused = reused
    return result


def _configured(
    experiment: str | Path | Experiment, runs: int | None, seed: int | None, exact: bool | None
) -> Experiment:
    given = {"runs": runs, "seed": seed, "exact": exact}
    return load(experiment, **{name: value for name, value in given.items() if value is not None})


def _execute(
    experiment: Experiment,
    saved: list[str],
    out: str | Path | None,
    overwrite: bool,
    scheduler: Any,
    progress: bool | None,
) -> Result:
    job = Job(experiment, expand(experiment, in_memory=out is None))
    if out is None:
        return Result(experiment, storage.provenance(), PlayedTables(job, saved, scheduler, progress))
    result = result_in(job_folder(job, saved, out, overwrite), job, saved, scheduler, progress)
    if result.reused:
        logging.getLogger("rsa_jax").warning("reused the finished results in %s", out)
    return result
