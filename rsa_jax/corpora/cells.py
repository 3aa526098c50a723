"""The kinds of cell that corpora hold, read from the text columns of `read_table`."""

import numpy as np
import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.tabular import cell, parse_numbers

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


def labels(table: pd.DataFrame, column: str | None) -> pd.Series:
    """Names and identifiers, missing where the file has a gap or no such column."""
    if column not in table:
        return pd.Series(pd.NA, index=table.index, dtype="string")
    refuse(table, column, table[column].isin(SPREADSHEET_ERRORS), "expected a value, not a formula's error")
    # pandas writes the id 3 as 3.0 in a column that has gaps, and it must still match 3 elsewhere.
    text = table[column].str.replace(r"^(\d+)\.0+$", r"\1", regex=True)
    text = text.mask(
        text.str.fullmatch("[0-9\uff10-\uff19]+"), text.str.normalize("NFKC")
    )  # Full-width digits.
    return text.astype("string").mask(text.isin(MISSING))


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
        found = repr(text[:60]) if text else "an empty cell"
        raise InputError(f"{cell(table, line, column)}: {cause}, found {found}{hint}")
