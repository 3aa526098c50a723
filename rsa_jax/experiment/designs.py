"""Reads a design, which says who meets whom and may fix each trial, from a file or a DataFrame."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.agent_names import agent_name, are_numbers, refuse_gap
from rsa_jax.tabular import as_text_table, read_table, require_columns
from rsa_jax.text import plain_id, shown

COLUMNS = ("episode", "speaker", "listener", "block", "trial", "target", "context", "condition")
REQUIRED, ROLES = COLUMNS[:3], COLUMNS[1:3]
MOST_DIGITS = 15


def read_design(
    source: Path | pd.DataFrame, listed: Collection[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """The rows in the order of play, and where each came from. The user has `listed` some names as agents."""
    if isinstance(source, Path):
        table = read_table(source, expected=COLUMNS, r_missing=True)
    else:
        table = as_text_table(source, "design")
    path = table.attrs["path"]
    for column in table.columns:
        if column not in COLUMNS:
            raise InputError(f"{path}: {unknown('column', column[:60], COLUMNS)}")
    require_columns(table, REQUIRED)
    if table.empty:
        raise InputError(f"{path} has no rows")
    everyone = {*table["speaker"].dropna(), *table["listener"].dropna()}
    rows = []
    for line, cells in zip(table.index, table.to_dict("records"), strict=True):
        where = f"{path}, {table.index.name} {line}"
        try:
            row = _parse(cells, listed, everyone)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        rows.append((row.pop("trial", 0), line, row, where))
    rows.sort(key=lambda entry: entry[:2])
    return [entry[2] for entry in rows], [entry[3] for entry in rows]


def _parse(cells: dict[Any, Any], listed: Collection[str], everyone: set[str]) -> dict[str, Any]:
    row = {column: cell for column, cell in cells.items() if not pd.isna(cell) and cell != ""}
    # A listed agent may be called NA, so that name stays until it is judged.
    row |= {column: "NA" for column in REQUIRED if pd.isna(cells[column])}
    for column in REQUIRED:
        if column not in row:
            raise InputError(f"{column} is blank")
    for role in ROLES:
        refuse_gap(row[role], listed, is_literal_na=cells[role] == "NA")
        if row[role] not in listed and _is_several(row[role], everyone):
            raise InputError(
                f"{role} = {shown(row[role])} looks like several agents, but agents play in pairs; "
                "name one, or list agents if that is one name"
            )
        row[role] = agent_name(row[role], listed)
    for column in [name for name in ("episode", "block", "trial") if name in row]:
        whole = plain_id(row[column])
        if not whole.isdecimal() or len(whole) > MOST_DIGITS or int(whole) < 1:
            raise InputError(
                f"{column} = {shown(row[column])} must be a whole number from 1, "
                f"of at most {MOST_DIGITS} digits"
            )
        row[column] = int(whole)
    for column in row.keys() & {"target", "condition"}:
        row[column] = plain_id(row[column])
    if "context" in row:
        row["context"] = row["context"].split()
    return row


def _is_several(name: str, everyone: set[str]) -> bool:
    """Punctuation joins names. A space or a joining word may also stand within one, as in Ann Lee."""
    parts = [part for part in re.split(r"[\s+&/]+", name) if part != "and"]
    is_spaced_list = len(parts) > 1 and (everyone.issuperset(parts) or are_numbers(parts))
    return is_spaced_list or bool(re.search("[;,|]", name))
