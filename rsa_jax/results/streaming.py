"""Playing a job into its output folder, shard by shard, so that an interrupted one resumes."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import to_toml
from rsa_jax.results import storage
from rsa_jax.results.checkpoints import load_shard, save_shard
from rsa_jax.results.details import Details
from rsa_jax.results.folder import HOW_TO_REPLACE, OutputFolder
from rsa_jax.results.pages import failed_settings, page_tables
from rsa_jax.results.progress import working
from rsa_jax.runner.executors import Executor
from rsa_jax.runner.job import Job
from rsa_jax.runner.shards import Computed, Shard, compute
from rsa_jax.versions import source_checksum


def job_folder(
    job: Job,
    saved: list[str],
    path: str | Path,
    overwrite: bool,
    figure: str = "png",
    people: pd.DataFrame | None = None,
) -> OutputFolder:
    """The job's folder, with a fingerprint of all that we can know to change its files."""
    parts = [
        to_toml(job.experiment, storage.provenance()),
        saved,
        figure,
        None if people is None else people.to_csv(),
        source_checksum(),
        job.code_checksums,
        jax.threefry_partitionable.value,
        jax.default_prng_impl.value,
    ]
    fingerprint = hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    return OutputFolder(
        path, [*storage.RESULT_FILES, *saved], overwrite, fingerprint, job.experiment.source_files, figure
    )


def can_reuse(job: Job, folder: OutputFolder) -> bool:
    """Whether the folder is whole, and playing would certainly give the same. Users' code may not."""
    if folder.overwrite or job.user_code.functions:
        return False
    files = folder.finished_files()
    return bool(files) and all(record.describes(folder.path / record.name) for record in files)


def play_into(
    folder: OutputFolder,
    job: Job,
    saved: list[str],
    scheduler: Any,
    progress: bool | None,
    people: pd.DataFrame | None,
) -> None:
    with folder:
        _check_disk(job, saved, folder)
        with working(job, scheduler, progress) as (executor, advance):
            done = _finished_shards(job, saved, folder, executor)
            # These start now, and so compile while the figure's library loads.
            fresh = executor(
                compute, (shard for number, shard in _numbered_shards(job, saved) if number not in done)
            )
            pages = _pages(job, saved, folder, done, fresh, advance)
            storage.write_overview(folder, job.experiment, pages, people)
        storage.write_experiment(folder, job.experiment, storage.provenance())
        if job.user_code.functions and not folder.overwrite:
            _refuse_other_numbers(folder)
        folder.publish()


def _numbered_shards(job: Job, saved: list[str]) -> Iterator[tuple[int, Shard]]:
    return enumerate(shard for page in job.pages(bool(saved)) for shard in page.shards)


def _finished_shards(job: Job, saved: list[str], folder: OutputFolder, executor: Executor) -> set[int]:
    """The numbers of the shards that an interrupted command left whole."""
    done: set[int] = set()
    for number, shard in _numbered_shards(job, saved) if folder.resumed else ():
        stored = load_shard(folder, number, saved)
        if stored is None:
            continue
        # Not all that users' code reads can be known, so the first shard is played again as a test.
        if job.user_code.functions and not done:
            again = next(executor(compute, [shard]))
            if not np.array_equal(stored.sums.mean, again.sums.mean, equal_nan=True):
                if not folder.overwrite:
                    raise _changed_code(folder)
                folder.discard_work()
                break
        done.add(number)
    return done


def _pages(
    job: Job,
    saved: list[str],
    folder: OutputFolder,
    done: set[int],
    fresh: Iterator[Computed],
    advance: Callable[[float], None],
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Each page's summary and diagnostics. The parts of the `saved` tables are written on the way."""
    details = Details(job)

    def result(number: int, shard: Shard) -> Computed:
        if number in done:
            stored = load_shard(folder, number, ())
            if stored is None:
                raise InputError(f"{folder.staging} was changed while in use; the same command resumes")
            advance(shard.work)
            return stored
        computed = next(fresh)
        for name in saved:
            storage.write_part(folder, name, number, details.part(name, shard, computed))
        save_shard(folder, number, computed, saved)
        return computed

    first = 0
    for page in job.pages(bool(saved)):
        summary, diagnostics = page_tables(job, page, map(result, itertools.count(first), page.shards))
        failed = failed_settings(job, diagnostics)
        for number, shard in enumerate(page.shards, first):
            for name in saved if failed[shard.rows - page.rows.start].all() else ():
                folder.staged(storage.part_name(name, number)).unlink(missing_ok=True)
        first += len(page.shards)
        yield summary, diagnostics


def _refuse_other_numbers(folder: OutputFolder) -> None:
    for record in folder.finished_files():
        if record.name == "summary.csv" and not record.describes(folder.staged(record.name)):
            raise _changed_code(folder)


def _changed_code(folder: OutputFolder) -> InputError:
    return InputError(f"{folder.path} holds results that your code no longer gives; {HOW_TO_REPLACE}")


def _check_disk(job: Job, saved: list[str], folder: OutputFolder) -> None:
    cells = np.mean([2 * each.society.episodes * each.schedule.blocks for each in job.structures])
    needed = len(job.settings) * cells * (80 + 6 * len(job.settings.levels))
    needed += ("runs" in saved) * len(job.settings) * job.runs * cells * 0.7
    needed += job.trials * (
        1.5 * ("trials" in saved) + 8 * np.prod(job.structures[0].world.shape) * ("beliefs" in saved)
    )
    free = shutil.disk_usage(folder.path).free + sum(file.stat().st_size for file in folder.staging.iterdir())
    if needed > free:
        raise InputError(
            f"this needs about {needed / 1e9:,.3g} GB in {folder.path}, which has {free / 1e9:,.3g} GB free"
        )
