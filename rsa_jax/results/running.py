"""`simulate` and `sweep`: from an experiment to a result, in memory or streamed to a folder."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError, InputError
from rsa_jax.experiment import code
from rsa_jax.experiment.grid import with_grid
from rsa_jax.experiment.loading import load, to_toml
from rsa_jax.experiment.schema import Experiment
from rsa_jax.results import storage
from rsa_jax.results.details import Details
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.pages import page_tables
from rsa_jax.results.progress import progress_bar
from rsa_jax.results.result import Parts, Result, open_result
from rsa_jax.runner.executors import Executor, open_executor
from rsa_jax.runner.job import Job
from rsa_jax.runner.measures import Sums
from rsa_jax.runner.settling import Settled, settle
from rsa_jax.runner.shards import OK, Computed, Shard, compute

#: A result in memory holds up to this many trials as compact arrays; beyond, it plays them again on request.
MOST_HELD_TRIALS = 2**24
Source = str | Path | Experiment


def simulate(
    experiment: Source,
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
    experiment = configured(experiment, runs, seed, exact)
    return execute(
        experiment, kept_tables(experiment, not experiment.grid, False), out, overwrite, scheduler, progress
    )


def sweep(
    experiment: Source,
    grid: Mapping[str, Any] | pd.DataFrame | str | Path | None = None,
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
    """Play every setting of a grid: the product of a dict's values, or the rows of a DataFrame or CSV file.

    A setting that cannot be computed has a `status` and no numbers. `scheduler` is a Dask client or address.
    """
    experiment = configured(experiment, runs, seed, exact)
    experiment = with_grid(experiment, grid) if isinstance(grid, Mapping) else with_grid(experiment, {}, grid)
    return execute(
        experiment, kept_tables(experiment, keep_trials, keep_runs), out, overwrite, scheduler, progress
    )


def configured(experiment: Source, runs: int | None, seed: int | None, exact: bool | None) -> Experiment:
    given = {"runs": runs, "seed": seed, "exact": exact}
    return load(experiment, **{name: value for name, value in given.items() if value is not None})


def kept_tables(experiment: Experiment, trials: bool, runs: bool) -> list[str]:
    kept = ["trials"] * trials + ["beliefs"] * (trials and "beliefs" in experiment.record)
    kept += (["runs"] + ["agents"] * bool(experiment.vary)) * (trials or runs)
    return [] if experiment.exact else kept


def fingerprint(experiment: Experiment, kept: list[str]) -> str:
    """Differs if anything that could change the files does: the experiment, its code, or ours."""
    digest = hashlib.sha256(
        f"{to_toml(experiment, storage.provenance())}{kept}{code.fingerprint(experiment)}".encode()
    )
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def execute(
    experiment: Experiment,
    kept: list[str],
    out: str | Path | None,
    overwrite: bool,
    scheduler: Any,
    progress: bool | None,
) -> Result:
    job = Job(experiment)
    if out is None:
        return _in_memory(job, kept, scheduler, progress)
    with OutputFolder(out, overwrite, fingerprint(experiment, kept)) as folder:
        if not folder.complete:
            _check_disk(job, kept, folder)
            with _working(job, scheduler, progress) as (executor, advance):
                _to_folder(job, kept, folder, executor, advance)
    return open_result(out)


@contextmanager
def _working(
    job: Job, scheduler: Any, progress: bool | None
) -> Iterator[tuple[Executor, Callable[[float], None]]]:
    functions = [code.resolve(each, job.experiment.code_folder) for each in code.functions(job.experiment)]
    with (
        progress_bar(job.experiment.name, len(job.settings) * job.runs, progress) as advance,
        open_executor(scheduler, advance, functions) as executor,
    ):
        yield executor, advance


def _in_memory(job: Job, kept: list[str], scheduler: Any, progress: bool | None) -> Result:
    details = Details(job)
    hold = bool(kept) and _count_trials(job) * (16 if job.experiment.record else 1) <= MOST_HELD_TRIALS
    with _working(job, scheduler, progress) as (executor, _):
        pilots = job.pilots()
        settled = dict(zip(pilots, executor(settle, pilots.values()), strict=True))
        pages = list(job.pages(settled, hold))
        shards = [shard for page in pages for shard in page.shards]
        results = list(executor(compute, shards))
    in_turn = iter(results)
    summaries, checks = zip(*(page_tables(job, page, in_turn, settled) for page in pages), strict=True)
    failed = _failed(job, pd.concat(checks))

    def detail_parts(name: str) -> Iterator[pd.DataFrame]:
        good = [number for number, shard in enumerate(shards) if not failed[shard.rows].all()]
        if hold:
            yield from (details.part(name, shards[number], results[number]) for number in good)
            return
        again = [replace(shards[number], keep_games=True) for number in good]
        with _working(job, None, progress) as (executor, _):
            yield from map(partial(details.part, name), again, executor(compute, again))

    parts: dict[str, Parts] = {"summary": lambda: summaries, "diagnostics": lambda: checks}
    if not job.experiment.exact:
        parts |= {name: partial(detail_parts, name) for name in details.tables}
    return Result(job.experiment, storage.provenance(), parts, kept)


def _to_folder(
    job: Job, kept: list[str], folder: OutputFolder, executor: Executor, advance: Callable[[float], None]
) -> None:
    details, settled = Details(job), _settle_once(job, folder, executor)

    def numbered() -> Iterator[tuple[int, Shard]]:
        return enumerate(shard for page in job.pages(settled, bool(kept)) for shard in page.shards)

    def sums_name(number: int) -> str:
        return f".sums/{number}.npz"

    done = {number for number, _ in numbered() if (folder.staging / sums_name(number)).exists()}
    fresh = executor(compute, (shard for number, shard in numbered() if number not in done))

    def result(number: int, shard: Shard) -> Computed:
        if number in done:
            advance(shard.size)
            with np.load(folder.staging / sums_name(number)) as stored:
                arrays = list(stored.values())
            return Computed(Sums(*arrays[:-3]), *arrays[-3:])
        computed = next(fresh)
        for name in kept:
            storage.write_part(folder, name, number, details.part(name, shard, computed))
        # The sums go last, and so mark the shard as done.
        folder.write(sums_name(number), lambda path: np.savez(path, *computed.sums, *computed[1:4]))
        return computed

    def pages() -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        first = 0
        for page in job.pages(settled, bool(kept)):
            summary, diagnostics = page_tables(
                job, page, map(result, itertools.count(first), page.shards), settled
            )
            failed = _failed(job, diagnostics)
            for number, shard in enumerate(page.shards, first):
                for name in kept if failed[shard.rows - page.rows.start].all() else ():
                    (folder.staging / storage.part_name(name, number)).unlink(missing_ok=True)
            first += len(page.shards)
            yield summary, diagnostics

    storage.write_overview(folder, job.experiment, pages())
    storage.write_experiment(folder, job.experiment, storage.provenance())
    folder.publish()


def _settle_once(job: Job, folder: OutputFolder, executor: Executor) -> dict[int, Settled]:
    pilots = job.pilots()
    files = {row: folder.staging / f".settled/{row}.json" for row in pilots}
    missing = [row for row in pilots if not files[row].exists()]
    for row, found in zip(missing, executor(settle, (pilots[row] for row in missing)), strict=True):
        folder.write_text(f".settled/{row}.json", json.dumps(found))
    return {row: Settled(*json.loads(file.read_text())) for row, file in files.items()}


def _failed(job: Job, diagnostics: pd.DataFrame) -> np.ndarray:
    """Which settings failed. A lone setting's failure is an error."""
    failed = (diagnostics["status"] != OK).to_numpy()
    if failed.any() and not job.experiment.grid:
        raise ComputeError(f"no result: {diagnostics['status'].iloc[0]}")
    return failed


def _count_trials(job: Job) -> int:
    settings = np.bincount(job.settings.structure).tolist()
    return job.runs * sum(
        count * each.trials_per_run for count, each in zip(settings, job.structures, strict=True)
    )


def _check_disk(job: Job, kept: list[str], folder: OutputFolder) -> None:
    cells = sum(2 * each.society.episodes * each.schedule.blocks for each in job.structures) / len(
        job.structures
    )
    needed = len(job.settings) * cells * (80 + 6 * len(job.settings.levels))
    needed += ("runs" in kept) * len(job.settings) * job.runs * cells * 0.7
    needed += _count_trials(job) * (
        1.5 * ("trials" in kept) + 8 * np.prod(job.structures[0].world.shape) * ("beliefs" in kept)
    )
    free = shutil.disk_usage(folder.path).free + sum(
        file.stat().st_size for file in folder.staging.rglob("*")
    )
    if needed > free:
        raise InputError(
            f"this needs about {needed / 1e9:,.3g} GB in {folder.path}, which has {free / 1e9:,.3g} GB free"
        )
