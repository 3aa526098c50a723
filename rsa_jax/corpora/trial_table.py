"""Reads a table that already has a row per trial, as simulations and `analyze` write it."""

from collections.abc import Sequence

import pandas as pd

from rsa_jax.corpora.cells import FLAGS, labels, phases, refuse
from rsa_jax.corpora.columns import ALIASES, columns_called
from rsa_jax.corpora.corpus import STAYS, TRIAL_COLUMNS, Corpus, Report, check_kept_names
from rsa_jax.errors import InputError
from rsa_jax.tabular import parse_numbers, require_columns

REQUIRED = [name for name in TRIAL_COLUMNS if name != "listener_messages"]
COUNTERS = ["episode", "block", "trial"]
VALUES = [
    "length",
    "correct",
    "listener_messages",
    "expected_length",
    "expected_accuracy",
    "p_membership",
    *STAYS,
]


def is_trial_table(table: pd.DataFrame) -> bool:
    """A table with roles or exclusions is one of messages, whatever else it has."""
    of_messages = [alias for name in ("role", "exclude", "irrelevant") for alias in (name, *ALIASES[name])]
    return set(REQUIRED) <= set(table) and not columns_called(list(map(str, table)), of_messages)


def read_trial_table(table: pd.DataFrame, name: str, keep: Sequence[str]) -> Corpus:
    """The trials with numbers in place of text. `keep` must name the swept columns that vary."""
    table = table.rename(columns=str).loc[:, lambda frame: ~frame.columns.str.startswith("Unnamed: ")]
    table = table if table.index.is_unique else table.reset_index(drop=True)
    table.attrs["path"] = name
    check_kept_names(keep)
    require_columns(table, [*REQUIRED, *keep])
    for column, values in table.items():
        if column in [*COUNTERS, *VALUES]:
            table[column] = _numbers(table, column)
        elif pd.api.types.is_string_dtype(values.dtype):
            table[column] = values.mask(values == "")
    refuse(table, "run", table["run"].isna(), "each trial needs its run")
    for column in COUNTERS:
        refuse(table, column, ~(table[column] % 1 == 0), "expected a whole number")
        table[column] = table[column].astype("int64")
    if not table["phase"].isin(["game", "post_test"]).all():
        table["phase"] = phases(table.astype({"phase": "string"}), "phase")
    for column in table.columns[: table.columns.get_loc("run")]:
        if column not in keep and table[column].nunique() > 1:
            raise InputError(
                f"{name} holds several values of {column!r} before the column 'run', as a sweep does; "
                f"measure them apart with --by {column}, or remove that column"
            )
    if table.empty:
        raise InputError(f"{name} has no trials")
    messages = table.dropna(subset="utterance").assign(role="speaker", player=table["speaker"])
    return Corpus(table, messages, Report(notes=["Each row is a trial, with its speaker's one message"]))


def _numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """A column of numbers, or of TRUE and FALSE, that may have been read as text and may have gaps."""
    values = table[column]
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(float) if values.hasnans else values
    cells = table[[column]].astype("string")
    text = labels(cells, column)
    flags = text.str.lower().map(FLAGS).astype(float)
    return flags.fillna(parse_numbers(cells[text.notna() & flags.isna()], column))
