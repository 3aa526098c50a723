"""Reading tables as people save them."""

import re
import statistics
from collections.abc import Iterable
from itertools import islice
from os import PathLike

import numpy as np
import pandas as pd

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.rows import Row, is_workbook, read_delimited, sheet_rows, split_rows
from rsa_jax.text import ROW_NAME_HEADER, parse_number, shown

DELIMITERS = (",", "\t", ";")
SAMPLED_ROWS = 40
LISTED_COLUMNS = 40
POINTED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


def read_table(
    path: str | PathLike[str], *, expected: Iterable[str] = (), header: bool = True, r_missing: bool = False
) -> pd.DataFrame:
    """A delimited file or a workbook as text cells without outer spaces, indexed by each row's line.

    `expected` names help to find the header, and set the letter case of the columns that match
    them. Without a header, columns are numbered from 0 and short rows are padded. With
    `r_missing`, an NA without quotes is a missing value, as R means it. `attrs` records the `path`,
    the `delimiter`, and how many `title_rows` and `blank_rows` were passed over.
    """
    spellings = {name.casefold(): name for name in expected}
    every_row, delimiter = _every_row(path, spellings, header)
    rows = [row for row in every_row if any(row.cells)]
    if header:
        start = _header_position(rows[:SAMPLED_ROWS], spellings)
        names, body = rows[start].cells, rows[start + 1 :]
        if _has_unheaded_row_names(names, body):
            names = ["", *names]
        frame = _name_columns(_rectangle(body, names, path, r_missing), names, spellings, path)
    else:
        start = 0
        frame = _rectangle(rows, [""] * max(_span(row.cells) for row in rows), path, r_missing)
    frame.attrs.update(
        path=str(path), delimiter=delimiter, title_rows=start, blank_rows=len(every_row) - len(rows)
    )
    return frame


def read_rows(path: str | PathLike[str]) -> tuple[list[Row], str]:
    """The rows that are not blank, from the first below any title, and the file's delimiter."""
    every_row, delimiter = _every_row(path, {}, header=True)
    rows = [row for row in every_row if any(row.cells)]
    return rows[_header_position(rows[:SAMPLED_ROWS], {}) :], delimiter


def _every_row(path: str | PathLike[str], spellings: dict[str, str], header: bool) -> tuple[list[Row], str]:
    if is_workbook(path):
        delimiter, rows = ",", sheet_rows(path)
    else:
        text = read_delimited(path)
        delimiter = max(DELIMITERS, key=lambda each: _delimiter_score(text, each, spellings, header))
        rows = list(split_rows(text, delimiter, path))
    if not any(any(row.cells) for row in rows):
        raise InputError(f"{path} is empty")
    return rows, delimiter


def as_text_table(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """A DataFrame as `read_table` would give it, with rows counted from 1. `name` stands for the path."""
    if frame.columns.has_duplicates:
        raise InputError(f"{name} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}")
    rows = pd.RangeIndex(1, len(frame) + 1, name="row")
    cells = {str(column): _as_text(values) for column, values in frame.set_axis(rows).items()}
    table = pd.DataFrame(cells, index=rows)
    table.attrs["path"] = name
    return table


def require_columns(table: pd.DataFrame, names: Iterable[str], hint: str = "") -> None:
    """Refuse a table from `read_table` that lacks any of `names`, listing the columns it has."""
    missing = [repr(name) for name in names if name not in table]
    if missing:
        source = table.attrs.get("path", "the table")
        raise InputError(f"{source} has no column {' or '.join(missing)}; found: {column_list(table)}{hint}")


def column_list(table: pd.DataFrame) -> str:
    more = ", ..." if len(table.columns) > LISTED_COLUMNS else ""
    return ", ".join(map(shown, table.columns[:LISTED_COLUMNS])) + more


def refuse_pointed_thousands(text: str, where: str) -> None:
    """Among decimal commas, 1.200 may be twelve hundred."""
    if POINTED_THOUSANDS.fullmatch(text):
        raise InputError(f"{where}: the point in {text!r} is ambiguous among decimal commas; write 1234,5")


def parse_numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """A column of a table from `read_table` as floats; an error names the first line at fault."""
    delimiter, numbers = table.attrs.get("delimiter", ","), {}
    for line, text in table[column].drop_duplicates().items():
        where = cell(table, line, column)
        if delimiter != "," and POINTED_THOUSANDS.fullmatch(text) and _has_decimal_commas(table):
            refuse_pointed_thousands(text, where)
        numbers[text] = parse_number(text, delimiter=delimiter, where=where)
    return table[column].map(numbers).astype("float64")


def cell(table: pd.DataFrame, line: object, column: object) -> str:
    """Where a cell of a table from `read_table` is, to start an error message with."""
    return f"{table.attrs.get('path', 'the table')}, line {line}, column {column!r}"


def _as_text(values: pd.Series) -> pd.Series:
    if values.dtype == object:
        values = values.map(
            lambda each: " ".join(map(str, each)) if pd.api.types.is_list_like(each) else each
        )
    return values.astype("string").fillna("").str.strip()


def _has_decimal_commas(table: pd.DataFrame) -> bool:
    return any(cells.str.fullmatch(r"[+-]?\d+,\d+").any() for _, cells in table.items())


def _span(cells: list[str]) -> int:
    return max((position for position, text in enumerate(cells, 1) if text), default=0)


def _matches(row: Row, spellings: dict[str, str]) -> int:
    return len({text.casefold() for text in row.cells} & spellings.keys())


def _header_position(rows: list[Row], spellings: dict[str, str]) -> int:
    """The first row that is about as wide as the table, unless another holds the expected names."""
    width = statistics.median_high(_span(row.cells) for row in rows)
    first_wide = next(position for position, row in enumerate(rows) if 2 * _span(row.cells) > width)
    matches = [_matches(row, spellings) for row in rows]
    best = matches.index(max(matches))
    # One match further down may be a value, such as the role "speaker".
    is_header = matches[best] > 1 or (matches[best] == 1 and (best < first_wide or width == 1))
    return best if is_header else first_wide


def _delimiter_score(text: str, delimiter: str, spellings: dict[str, str], header: bool) -> tuple[float, ...]:
    sample = split_rows(text[:1_000_000], delimiter, strict=False)
    rows = list(islice((row for row in sample if any(row.cells)), SAMPLED_ROWS))
    if not rows:
        return ()
    start = _header_position(rows, spellings) if header else 0
    width = len(rows[start].cells)
    if width == 1:
        return (_matches(rows[start], spellings),)
    regular = sum(len(row.cells) == width for row in rows[start:]) / len(rows)
    # Commas also stand inside the cells of other files; tabs and semicolons seldom do in every row.
    return (_matches(rows[start], spellings), regular, -start, width if header else delimiter != ",")


def _has_unheaded_row_names(names: list[str], body: list[Row]) -> bool:
    """R's write.table starts each row with a quoted number that the header has no cell for."""
    return bool(body) and all(
        row.starts_quoted and len(row.cells) == len(names) + 1 and row.cells[0].isdigit() for row in body
    )


def _rectangle(rows: list[Row], first: list[str], path: object, r_missing: bool) -> pd.DataFrame:
    width, least = len(first), _span(first)
    limits.COLUMNS.check(width, path)
    limits.CELLS.check(len(rows) * width, path)
    grid = np.full((len(rows), width), "", object)
    for number, (line, cells, _, _) in enumerate(rows):
        if len(cells) < least or any(cells[width:]):
            advice = "; quote cells that hold the delimiter" if len(cells) > width else ""
            raise InputError(f"{path}, line {line}: {len(cells)} cells where {least} are expected{advice}")
        grid[number, : len(cells)] = cells[:width]
    is_missing = (grid == "NA") & r_missing
    for number, row in enumerate(rows):
        if row.literal_na:
            is_missing[number, list(row.literal_na)] = False
    lines = pd.Index([row.line for row in rows], dtype="int64", name="line")
    frame = pd.DataFrame(grid, index=lines, columns=range(width), dtype=str)
    return frame.mask(is_missing) if is_missing.any() else frame


def _name_columns(
    frame: pd.DataFrame, names: list[str], spellings: dict[str, str], path: object
) -> pd.DataFrame:
    repeats = frame.index[(frame == names).all(axis="columns")]
    if len(repeats):
        raise InputError(f"{path}, line {repeats[0]}: the header appears again; remove that line")
    kept: dict[str, int] = {}
    for position, name in enumerate(names):
        if ROW_NAME_HEADER.fullmatch(name):
            is_row_name = not kept and frame[position].str.isdigit().all()
            if is_row_name or (frame[position] == "").all():
                continue
            name = f"column {position + 1}"
        elif name not in spellings.values():
            name = spellings.get(name.casefold(), name)
        if name in kept:
            raise InputError(f"{path} has two columns named {shown(name)}")
        kept[name] = position
    return frame[list(kept.values())].set_axis(list(kept), axis="columns")
