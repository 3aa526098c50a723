"""Means and standard errors of a table of trials, whether agents or people played them."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from rsa_jax.errors import unknown
from rsa_jax.measures.sums import standard_error

TRIAL_MEASURES = {"length": "length", "accuracy": "correct"}
CONTRASTS = ("reduction", "jump", "generalisation", "out_minus_in")
OF_LENGTH = ("length", "in_group_length", "out_group_length", *CONTRASTS)
#: These are shown at an episode's first block, before the partner has been heard.
AT_FIRST_BLOCK = (
    *("own_convention_within", "their_convention_across", "own_convention_across"),
    *("strangers_convention", "other_convention", "switching"),
)
#: What the command says of a measure.
MEANINGS = {
    "reduction": "length in an episode's first block minus its last",
    "jump": "length with a new partner minus the last block before",
    "generalisation": "length with the first partner minus with this one, in first blocks",
    "out_minus_in": "length to an out-group stranger minus to an in-group one",
    "in_group_length": "words to a stranger of the agent's own community",
    "out_group_length": "words to a stranger of another community",
    "in_group_accuracy": "a naive listener's accuracy on the in-group descriptions",
    "out_group_accuracy": "the same on the out-group ones",
    "strangers_convention": "first words to a stranger that are in the stranger's code",
    "other_convention": "those that are in another community's code",
    "switching": "the first of these shares minus the second",
    "vocabulary": "distinct utterances of a pair in a block",
    "listener_messages": "requests for more in a trial",
}
SHARES = re.compile(
    r"(\w+_group_)?accuracy|alignment_\w+|\w+_convention(_\w+)?|commonest_share|consensus|overlap|membership"
)


def measure_range(name: str) -> tuple[float, float]:
    """The least and the greatest value of a built-in measure."""
    if SHARES.fullmatch(name):
        return 0, 1
    if name in ("length", "in_group_length", "out_group_length", "vocabulary", "conventions"):
        return 1, math.inf
    return {"switching": (-1, 1), "listener_messages": (0, math.inf)}.get(name, (-math.inf, math.inf))


def swept_columns(summary: pd.DataFrame) -> list[str]:
    return list(summary.columns[: list(summary.columns).index("measure")])


def counted_from_one(cells: pd.DataFrame) -> pd.DataFrame:
    """People's files may count episodes and blocks from 0, or go on counting blocks across partners."""
    cells = cells.assign(episode=cells["episode"].rank(method="dense").astype(int))
    return cells.assign(block=cells.groupby("episode")["block"].rank(method="dense").astype(int))


def has_single_words(summary: pd.DataFrame) -> bool:
    """A large sweep brings only last values, where a length of 1 may be the end of a reduction."""
    means, names = summary["mean"].dropna(), summary["measure"]
    return np.allclose(means[names == "length"], 1) and np.allclose(means[names.isin(CONTRASTS)], 0)


def summarize(
    trials: pd.DataFrame,
    by: Sequence[str] = ("episode", "block"),
    measures: Mapping[str, str] = TRIAL_MEASURES,
) -> pd.DataFrame:
    """The mean of the runs' means in each group, with its standard error across runs.

    `measures` maps a measure's name to its column. Missing values are left out, and `n`
    counts the runs that have any value in the group.
    """
    by = list(by)
    for column in by:
        if column not in trials:
            raise unknown("column", column, trials.columns)
    cells, cell = _numbered_groups(trials[by])
    # A run's trials stand together, so this sorts quickly.
    visit = pd.factorize(trials["run"], use_na_sentinel=False)[0]
    visit *= len(cells)
    visit += cell
    order = np.argsort(visit, kind="stable")
    visit.sort(kind="stable")
    firsts = np.flatnonzero(np.append(True, visit[1:] != visit[:-1])[: len(visit)])
    cell = cell[order][firsts]

    def of_measure(name: str, column: str) -> pd.DataFrame:
        known = trials[column].notna().to_numpy()[order]
        values = trials[column].fillna(False if trials[column].dtype.kind == "b" else 0).to_numpy()[order]
        counts = np.add.reduceat(known, firsts, dtype=np.int32)
        means, own = np.add.reduceat(values, firsts, dtype=float), cell
        if not counts.all():
            means, own, counts = (each[counts > 0] for each in (means, own, counts))
        means /= counts
        n = np.bincount(own, minlength=len(cells))
        mean = np.bincount(own, means, len(cells)) / n.clip(1)
        means -= mean[own]
        se = standard_error(np.bincount(own, np.square(means, out=means), len(cells)), n)
        table = cells.assign(measure=name)[["measure", *by]].astype({"measure": str})
        return pd.concat([table, pd.DataFrame({"mean": mean, "se": se, "n": n})], axis=1)[n > 0]

    return pd.concat(itertools.starmap(of_measure, measures.items()), ignore_index=True)


def _numbered_groups(columns: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The distinct rows in order, and which of them each row is. `groupby` takes several times as long."""
    number, count = np.zeros(len(columns), np.intp), 1
    for _, column in columns.items():
        codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
        number *= len(values)
        number += codes
        number, distinct = pd.factorize(number, sort=True)
        count = len(distinct)
    example = np.zeros(count, np.intp)
    example[number] = np.arange(len(number), dtype=np.int32)
    return columns.iloc[example].reset_index(drop=True), number


def utterance_chances(parts: Iterable[pd.DataFrame], swept: Sequence[str] = ()) -> pd.DataFrame:
    """The share of each utterance among a run's trials with each target, averaged over runs.

    Each part holds whole runs. An utterance that was never used in a cell has mean 0.
    """
    cell, totals, runs = [*swept, "episode", "block", "target"], [], []
    for trials in parts:
        counts = trials[trials["phase"] == "game"].groupby([*cell, "run", "utterance"], observed=True).size()
        by_run = counts.groupby([*cell, "run"], observed=True)
        shares = counts / by_run.transform("sum")
        totals.append(
            pd.DataFrame({"sum": shares, "squares": shares**2})
            .groupby([*cell, "utterance"], observed=True)
            .sum()
        )
        runs.append(by_run.size().groupby(cell, observed=True).size())
    n = pd.concat(runs).groupby(cell, observed=True).sum().rename("n").reset_index()
    sums = pd.concat(totals).groupby([*cell, "utterance"], observed=True).sum().reset_index()
    every = pd.DataFrame(
        {"utterance": pd.Categorical(sums["utterance"].cat.categories, dtype=sums["utterance"].dtype)}
    )
    table = n.merge(every, how="cross").merge(sums, how="left").fillna({"sum": 0, "squares": 0})
    mean = table["sum"] / table["n"]
    se = standard_error((table["squares"] - table["n"] * mean**2).clip(lower=0), table["n"])
    return table.assign(mean=mean, se=se)[[*cell, "utterance", "mean", "se", "n"]]
