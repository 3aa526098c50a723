"""Means and standard errors of a table of trials, whether agents or people played them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from rsa_jax.errors import unknown

TRIAL_MEASURES = {"length": "length", "accuracy": "correct"}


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
    return grouped.agg(mean="mean", se="sem", n="count").reset_index().astype({"measure": str})
