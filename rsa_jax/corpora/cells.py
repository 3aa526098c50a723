"""The kinds of cell that corpora hold, read from the text columns of `read_table`."""

import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.tabular import cell, parse_numbers
from rsa_jax.text import MISSING, SPREADSHEET_ERRORS, plain_id, shown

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
    codes, distinct = pd.factorize(table[column].fillna(""))
    values = pd.array([None if text in gaps else _label(text) for text in distinct.tolist()], "string")
    return pd.Series(values.take(codes), index=table.index)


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
        found = "NA" if pd.isna(text) else shown(str(text)) if text != "" else "an empty cell"
        raise InputError(f"{cell(table, line, column)}: {cause}, found {found}{hint}")


def _label(text: str) -> str:
    # macOS stores accents as characters of their own, and some keyboards type full-width digits.
    return plain_id(unicodedata.normalize("NFKC" if text.isdecimal() else "NFC", text))
