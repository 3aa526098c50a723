"""The kinds of cell that corpora hold, read from the text columns of `read_table`."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.tabular import cell, parse_numbers
from rsa_jax.text import WHOLE_FLOAT, shown

# How R, pandas, Excel and people leave a gap. A message's text is never read this way.
MISSING = ("", "NA", "NaN", "nan", "<NA>", "#N/A", "N/A", "n/a")
SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0"], 0.0),
}
ROLES = {
    **dict.fromkeys(["speaker", "describer", "director", "sender"], "speaker"),
    **dict.fromkeys(["listener", "matcher", "receiver", "guesser"], "listener"),
}
PHASES = {"game": "game", "posttest": "post_test"}


def labels(table: pd.DataFrame, column: str | None, gaps: Collection[str] = MISSING) -> pd.Series:
    """Identifiers, missing where the file has one of the `gaps` or no such column."""
    if column not in table:
        return pd.Series(pd.NA, index=table.index, dtype="string")
    refuse(table, column, table[column].isin(SPREADSHEET_ERRORS), "expected a value, not a formula's error")
    text = table[column].fillna("").str.replace(WHOLE_FLOAT, r"\1", regex=True)
    is_full_width = text.str.contains("[\uff10-\uff19]") & text.str.isdigit()
    if is_full_width.any():
        text = text.mask(is_full_width, text.str.normalize("NFKC"))
    return text.astype("string").mask(text.isin(gaps))


def names(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Games and players, in a table read with `r_missing`. A quoted "NA" may be someone's initials."""
    return labels(table, column, set(MISSING) - {"NA"})


def phases(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Either game or post_test, however it is spelled. A gap is the game."""
    spelled = labels(table, column).fillna("game").str.lower().str.replace(r"[\W_]", "", regex=True)
    values = spelled.map(PHASES)
    hint = "; rename it, remove those rows, or ignore the column with --phase ''"
    refuse(table, column, values.isna(), "expected the phase game or post_test", hint)
    return values


def flags(table: pd.DataFrame, column: str | None) -> pd.Series:
    """1 for true, 0 for false and NaN for a gap."""
    text = labels(table, column)
    values = text.str.lower().map(FLAGS).astype("float64")
    refuse(table, column, values.isna() & text.notna(), "expected TRUE or FALSE")
    return values


def whole_numbers(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Numbers of episodes, blocks or trials, as floats so that a gap can be NaN."""
    if column not in table:
        return pd.Series(np.nan, index=table.index)
    values = parse_numbers(table[labels(table, column).notna()], str(column)).reindex(table.index)
    refuse(
        table, column, (values % 1 > 0) | (values < 0) | (values > 1e15), "expected a whole number from 0 up"
    )
    return values


def refuse(table: pd.DataFrame, column: str | None, is_wrong: pd.Series, cause: str, hint: str = "") -> None:
    """Stop at the first wrong cell of a column, naming its line and value."""
    if is_wrong.any():
        line = is_wrong.idxmax()
        text = table.at[line, column]
        found = "NA" if pd.isna(text) else shown(text) if text else "an empty cell"
        raise InputError(f"{cell(table, line, column)}: {cause}, found {found}{hint}")
