"""The tables of a result in memory. Details are built when asked for, by playing again if need be."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError
from rsa_jax.game.compiling import kept_kernel
from rsa_jax.results.details import Details
from rsa_jax.results.pages import failed_settings, page_tables
from rsa_jax.results.progress import working
from rsa_jax.results.summary import TRIAL_MEASURES
from rsa_jax.runner.job import Job
from rsa_jax.runner.shards import Computed, compute

#: Up to this many trials are held as compact arrays; beyond, they are played again on request.
MOST_HELD_TRIALS = 2**24


class PlayedTables:
    """Plays the job at once. `saved` names the detail tables that belong in its folder."""

    def __init__(self, job: Job, saved: list[str], scheduler: Any, progress: bool | None) -> None:
        self.job, self.saved, self._progress = job, saved, progress
        self.files: list[Path] = []
        self._details = Details(job)
        self.names = ["summary", "diagnostics", *(() if job.experiment.exact else self._details.tables)]
        hold = bool(saved) and job.trials * (16 if job.experiment.record else 1) <= MOST_HELD_TRIALS
        with working(job, scheduler, progress) as (executor, _):
            pages = list(job.pages(hold))
            shards = [shard for page in pages for shard in page.shards]
            results = list(executor(compute, shards))
        in_turn = iter(results)
        summaries, checks = zip(*(page_tables(job, page, in_turn) for page in pages), strict=True)
        self._overviews = {"summary": summaries, "diagnostics": checks}
        failed = failed_settings(job, pd.concat(checks))
        self._played = [
            (shard, result)
            for shard, result in zip(shards, results, strict=True)
            if not failed[shard.rows].all()
        ]

    def parts(self, name: str) -> Iterator[pd.DataFrame]:
        if name in self._overviews:
            yield from self._overviews[name]
        elif all(result.games is not None for _, result in self._played):
            yield from (self._details.part(name, shard, result) for shard, result in self._played)
        else:
            shards = [replace(shard, keep_games=True) for shard, _ in self._played]
            with working(self.job, None, self._progress) as (executor, _):
                for (shard, first), again in zip(self._played, executor(compute, shards), strict=True):
                    _require_same(first, again, every_measure=name == "runs")
                    yield self._details.part(name, shard, again)


def _require_same(first: Computed, again: Computed, every_measure: bool) -> None:
    before, after = [
        each.sums.mean[:, every_measure | np.isin(each.sums.names, list(TRIAL_MEASURES))]
        for each in (first, again)
    ]
    if not np.array_equal(before, after, equal_nan=True):
        kept_kernel.cache_clear()  # A kernel may just have been traced from the changed code.
        raise ComputeError(
            "playing the runs again gave other numbers than the summary's, since the code or the machine "
            "has changed; run it again with keep_trials=True and out=FOLDER"
        )
