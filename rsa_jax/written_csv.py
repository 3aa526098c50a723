"""The CSV files that we write: exact, safe to open in a spreadsheet, and read back as they were."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pa_csv

from rsa_jax.errors import InputError

# Leading apostrophes are part of the pattern so that the escape can be undone.
FORMULA = r"('*[=+\-@\t\r])"
# In a table of one column, an empty line is a missing value.
WRITTEN = pa_csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
QUOTED_CELL = re.compile(rb'(?:"[^"]*")+')
#: How much of a file is usually enough to tell which columns hold text.
SAMPLED_BYTES = 2**16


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
    try:
        content = Path(path).read_bytes()
        numbers = dict.fromkeys(_escape(pa.array(list(floats), pa.string())).to_pylist(), pa.float64())
        table = _parse_written(content, numbers | dict.fromkeys(_text_columns(content, numbers), pa.string()))
        names = _unescape(pa.array(table.column_names, pa.string())).to_pylist()
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not a table that rsa-jax wrote: {str(error).splitlines()[0]}") from None
    columns = [_unescape(each) if pa.types.is_string(each.type) else each for each in table.columns]
    return pa.table(columns, names=names).to_pandas()


def _text_columns(content: bytes, numbers: Iterable[str]) -> list[str]:
    """Arrow would take the quoted text "007" for a number, so types are found with the text blanked out."""
    header = pa_csv.open_csv(pa.BufferReader(content), parse_options=WRITTEN).schema.names
    start = content[: content.rfind(b"\n", 0, SAMPLED_BYTES) + 1]
    # The start will do if it ends outside quotes and has a value in every column.
    for sample in (start, content) if start and start.count(b'"') % 2 == 0 else (content,):
        kinds = dict(zip(header, _parse_written(QUOTED_CELL.sub(b"x", sample), {}).schema.types, strict=True))
        if not any(pa.types.is_null(kind) for name, kind in kinds.items() if name not in numbers):
            break
    return [name for name, kind in kinds.items() if pa.types.is_string(kind)]


def _parse_written(content: bytes, types: dict[str, pa.DataType]) -> pa.Table:
    converting = pa_csv.ConvertOptions(
        column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
    )
    return pa_csv.read_csv(pa.BufferReader(content), None, WRITTEN, converting)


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
    except pa.ArrowInvalid, pa.ArrowTypeError, OverflowError:
        values = None
    if values is None or pa.types.is_nested(values.type):
        values = pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if pa.types.is_floating(values.type):
        return values.cast(pa.float64())
    is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
    return _escape(values) if is_text else values
