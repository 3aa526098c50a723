"""CSV and TSV files: reading them as people save them, and writing them safely."""

import csv
import io
import math
import re
import statistics
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from typing import BinaryIO, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv

from rsa_jax.errors import InputError
from rsa_jax.text import read_text

DELIMITERS = (",", "\t", ";")
SAMPLED_ROWS = 40
ROW_NAME_HEADER = re.compile(r"|Unnamed: \d+|\.\.\.\d+")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
POINTED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
# Leading apostrophes are part of the pattern so that the escape can be undone.
FORMULA = r"('*[=+\-@\t\r])"


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(
    path: str | PathLike[str], *, expected: Iterable[str] = (), header: bool = True
) -> pd.DataFrame:
    """A delimited file as text cells without outer spaces, indexed by each row's line in the file.

    `expected` names help to find the header, and set the letter case of the columns that match
    them. Without a header, columns are numbered from 0 and
    short rows are padded. `attrs` records the `path`, the `delimiter`, and how many
    `title_rows` and `blank_rows` were passed over.
    """
    text = read_text(path)
    spellings = {name.casefold(): name for name in expected}
    delimiter = max(DELIMITERS, key=lambda each: _delimiter_score(text, each, spellings, header))
    every_row = list(_rows(text, delimiter, path))
    rows = [row for row in every_row if any(row.cells)]
    if not rows:
        raise InputError(f"{path} is empty")
    if header:
        start = _header_position(rows[:SAMPLED_ROWS], spellings)
        names, body = rows[start].cells, rows[start + 1 :]
        if _has_unheaded_row_names(text, names, body):
            names = ["", *names]
        frame = _name_columns(_rectangle(body, names, path), names, spellings, path)
    else:
        start = 0
        frame = _rectangle(rows, [""] * max(_span(row.cells) for row in rows), path)
    frame.attrs.update(
        path=str(path), delimiter=delimiter, title_rows=start, blank_rows=len(every_row) - len(rows)
    )
    return frame


def require_columns(table: pd.DataFrame, names: Iterable[str], hint: str = "") -> None:
    """Refuse a table from `read_table` that lacks any of `names`, listing the columns it has."""
    missing = [repr(name) for name in names if name not in table]
    if missing:
        found = ", ".join(repr(name) for name in table.columns)
        source = table.attrs.get("path", "the table")
        raise InputError(f"{source} has no column {' or '.join(missing)}; found: {found}{hint}")


def parse_number(text: str, *, delimiter: str = ",", where: str = "") -> float:
    """A finite number. A decimal comma is read only where the file's delimiter leaves no doubt."""
    prefix = f"{where}: " if where else ""
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if "," in plain and NUMBER.fullmatch(plain.replace(",", ".")):
        # Semicolons come from locales with a decimal comma; tabs come from any locale.
        if delimiter == "," or (delimiter != ";" and GROUPED_THOUSANDS.fullmatch(plain)):
            raise InputError(f"{prefix}the comma in {text!r} is ambiguous; write 1234.5, with a point")
        plain = plain.replace(",", ".")
    if not NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
        raise InputError(f"{prefix}expected a number, found {repr(text) if plain else 'an empty cell'}")
    return float(plain)


def parse_numbers(table: pd.DataFrame, column: str) -> pd.Series:
    """A column of a table from `read_table` as floats; an error names the first line at fault."""
    delimiter, numbers = table.attrs.get("delimiter", ","), {}
    for line, text in table[column].drop_duplicates().items():
        where = cell(table, line, column)
        if delimiter != "," and POINTED_THOUSANDS.fullmatch(text) and _has_decimal_commas(table):
            raise InputError(
                f"{where}: the point in {text!r} is ambiguous among decimal commas; write 1234,5"
            )
        numbers[text] = parse_number(text, delimiter=delimiter, where=where)
    return table[column].map(numbers).astype("float64")


def cell(table: pd.DataFrame, line: object, column: object) -> str:
    """Where a cell of a table from `read_table` is, to start an error message with."""
    return f"{table.attrs.get('path', 'the table')}, line {line}, column {column!r}"


def write_csv(frame: pd.DataFrame, file: str | PathLike[str] | BinaryIO, *, header: bool = True) -> None:
    """Write UTF-8 CSV to a path, or add it to an open binary file.

    Floats keep every bit. Text is always quoted, and gets a leading apostrophe where a
    spreadsheet would take it for a formula.
    """
    names = _escape(pa.array([str(name) for name in frame.columns], pa.string())).to_pylist()
    table = pa.table([_to_arrow(column) for _, column in frame.items()], names=names)
    options = pa_csv.WriteOptions(include_header=header, batch_size=16_384)
    pa_csv.write_csv(table, str(file) if isinstance(file, PathLike) else file, options)


def read_written_csv(path: str | PathLike[str], floats: Iterable[str] = ()) -> pd.DataFrame:
    """What `write_csv` wrote. `floats` names the columns that are so even if whole or empty throughout."""
    options = pa_csv.ConvertOptions(
        column_types=dict.fromkeys(floats, pa.float64()),
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        table = pa_csv.read_csv(path, None, pa_csv.ParseOptions(newlines_in_values=True), options)
        names = _unescape(pa.array(table.column_names, pa.string())).to_pylist()
    except (pa.ArrowInvalid, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a table that rsa-jax wrote: {str(error).splitlines()[0]}") from None
    columns = [_unescape(each) if pa.types.is_string(each.type) else each for each in table.columns]
    return pa.table(columns, names=names).to_pandas()


def _has_decimal_commas(table: pd.DataFrame) -> bool:
    return any(cells.str.fullmatch(r"[+-]?\d+,\d+").any() for _, cells in table.items())


def _rows(text: str, delimiter: str, path: object = "", strict: bool = True) -> Iterator[_Row]:
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield _Row(line, [each.strip() for each in cells])
            line = reader.line_num + 1
    except csv.Error as error:
        # A stray quote would otherwise swallow the rows after it without a word.
        if strict:
            raise InputError(
                f"{path}, line {line}: a quoted cell does not end properly ({error}); "
                'write a quote inside a cell as "" and quote the whole cell'
            ) from None


def _span(cells: list[str]) -> int:
    return max((position for position, text in enumerate(cells, 1) if text), default=0)


def _matches(row: _Row, spellings: dict[str, str]) -> int:
    return len({text.casefold() for text in row.cells} & spellings.keys())


def _header_position(rows: list[_Row], spellings: dict[str, str]) -> int:
    """The first row that is about as wide as the table, unless another holds the expected names."""
    width = statistics.median_high(_span(row.cells) for row in rows)
    first_wide = next(position for position, row in enumerate(rows) if 2 * _span(row.cells) > width)
    matches = [_matches(row, spellings) for row in rows]
    best = matches.index(max(matches))
    # One match further down may be a value, such as the role "speaker".
    is_header = matches[best] > 1 or (matches[best] == 1 and (best < first_wide or width == 1))
    return best if is_header else first_wide


def _delimiter_score(text: str, delimiter: str, spellings: dict[str, str], header: bool) -> tuple[float, ...]:
    sample = _rows(text[:1_000_000], delimiter, strict=False)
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


def _has_unheaded_row_names(text: str, names: list[str], body: list[_Row]) -> bool:
    """R's write.table starts each row with a quoted number that the header has no cell for."""
    if not body or any(len(row.cells) != len(names) + 1 or not row.cells[0].isdigit() for row in body):
        return False
    return next(islice(io.StringIO(text), body[0].line - 1, None)).startswith('"')


def _rectangle(rows: list[_Row], first: list[str], path: object) -> pd.DataFrame:
    width, least = len(first), _span(first)
    for line, cells in rows:
        if len(cells) == width:
            continue
        if len(cells) < least or any(cells[width:]):
            advice = "; quote cells that hold the delimiter" if len(cells) > width else ""
            raise InputError(f"{path}, line {line}: {len(cells)} cells where {least} are expected{advice}")
        cells[:] = (cells + [""] * width)[:width]
    lines = pd.Index([row.line for row in rows], dtype="int64", name="line")
    return pd.DataFrame([row.cells for row in rows], index=lines, columns=range(width), dtype=str)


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
            raise InputError(f"{path} has two columns named {name!r}")
        kept[name] = position
    return frame[list(kept.values())].set_axis(list(kept), axis="columns")


def _escape(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, f"^{FORMULA}", r"'\1")


def _unescape(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, f"^'{FORMULA}", r"\1")


def _to_arrow(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        return _to_arrow(column.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        values = None
    if values is None or pa.types.is_nested(values.type):
        values = pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_floating(values.type):
        return values.cast(pa.float64())
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    return _escape(values) if is_text else values
