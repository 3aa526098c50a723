"""The summary and diagnostics of a page of settings, from the runner's sums."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rsa_jax.errors import OK, ComputeError
from rsa_jax.measures.sums import Sums
from rsa_jax.results.columns import joined, setting_columns
from rsa_jax.runner.job import Job, Page
from rsa_jax.runner.shards import DEGENERATE, Computed


def failed_settings(job: Job, diagnostics: pd.DataFrame) -> np.ndarray:
    """Which settings failed. A lone setting's failure is an error."""
    failed = (diagnostics["status"] != OK).to_numpy()
    if failed.any() and not job.experiment.grid:
        raise ComputeError(f"no result: {diagnostics['status'].iloc[0]}")
    return failed


def page_tables(job: Job, page: Page, results: Iterable[Computed]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A page's summary, and its diagnostics, which have a row for each setting."""
    rows = np.array(page.rows)
    facts = {
        "status": np.full(len(rows), OK, object),
        "engine": np.array([plan.engine_name for plan in job.plans])[job.plan_of[rows]],
        "effort": np.zeros(len(rows), int),
        "numerical_error": np.zeros(len(rows)),
        "least_ess": np.full(len(rows), np.inf),
    }
    totals: dict[int, tuple[np.ndarray, Sums]] = {}
    degenerate = np.zeros(len(rows), int)
    for shard, computed in zip(page.shards, results, strict=False):
        at, found = shard.rows - rows[0], computed.diagnostics
        facts["status"][at] = np.where(facts["status"][at] == OK, found.status, facts["status"][at])
        facts["effort"][at], facts["numerical_error"][at] = found.effort, found.numerical_error
        facts["least_ess"][at] = np.minimum(facts["least_ess"][at], found.least_ess)
        degenerate[at] += found.degenerate
        totals[at[0]] = at, totals[at[0]][1].merge(computed.sums) if at[0] in totals else computed.sums
    facts["status"][(facts["status"] == OK) & (2 * degenerate > job.runs)] = DEGENERATE
    facts["least_ess"][np.isinf(facts["least_ess"])] = np.nan
    diagnostics = pd.DataFrame(joined(setting_columns(job.settings, rows), facts)).astype({"status": "str"})
    return _summary(job, rows, list(totals.values()), facts["status"]), diagnostics


def _summary(
    job: Job, rows: np.ndarray, totals: list[tuple[np.ndarray, Sums]], status: np.ndarray
) -> pd.DataFrame:
    exact, good = job.experiment.exact, status == OK
    names = union([["length"], *(sums.names.tolist() for _, sums in totals)])
    failed = np.flatnonzero(~good)
    ones, nothing = np.ones_like(failed), np.full(len(failed), np.nan)
    parts: list[tuple[np.ndarray, ...]] = [(failed, 0 * ones, ones, ones, nothing, nothing, 0 * ones)]
    for at, sums in totals:
        setting, cell = np.nonzero((sums.n > 0) & good[at, None])
        codes = np.array([names.index(name) for name in sums.names])
        se, n = (np.zeros(sums.n.shape), 0 * sums.n) if exact else (sums.se, sums.n)
        cells = codes[cell], sums.episodes[cell], sums.blocks[cell]
        parts.append((at[setting], *cells, *(each[setting, cell] for each in (sums.mean, se, n))))
    setting, *columns = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(setting, kind="stable")
    headers = "measure", "episode", "block", "mean", "se", "n"
    table = {header: column[order] for header, column in zip(headers, columns, strict=True)}
    table["measure"] = pd.array(names, dtype="str").take(table["measure"])
    if job.settings.levels:
        table["status"] = pd.array(status, dtype="str").take(setting[order])
    return pd.DataFrame(joined(setting_columns(job.settings, rows[setting[order]]), table), copy=False)


def union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
