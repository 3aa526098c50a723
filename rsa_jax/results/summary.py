"""Means and standard errors of a table of trials, whether agents or people played them."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from rsa_jax.errors import unknown
from rsa_jax.measures.sums import standard_error

TRIAL_MEASURES = {"length": "length", "accuracy": "correct"}
CONTRASTS = ("reduction", "jump", "generalisation", "out_minus_in")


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
    values = pd.DataFrame({name: trials[column].astype("float64") for name, column in measures.items()})
    keys = [trials[column] for column in dict.fromkeys([*by, "run"])]
    run_means = values.groupby(keys, observed=True, dropna=False).mean()
    long = run_means.melt(var_name="measure", ignore_index=False).dropna().reset_index()
    long["measure"] = pd.Categorical(long["measure"], categories=list(measures))
    grouped = long.groupby(["measure", *by], observed=True, dropna=False)["value"]
    n = grouped.count()
    table = pd.DataFrame({"mean": grouped.mean(), "se": standard_error(n * grouped.var(ddof=0), n), "n": n})
    return table.reset_index().astype({"measure": str})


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
