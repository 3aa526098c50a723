"""The rows of delimited text or of a workbook, before anything is known about a header."""

import csv
import re
import sys
import warnings
import zipfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.text import read_text

QUOTING_HINT = 'write a quote inside a cell as "" and quote the whole cell (in R, qmethod = "double")'


class Row(NamedTuple):
    line: int
    #: Text without outer spaces.
    cells: list[str]
    #: The positions of cells that hold the text NA, as opposed to R's mark for a missing value.
    literal_na: tuple[int, ...] = ()
    starts_quoted: bool = False


def read_delimited(path: str | PathLike[str]) -> str:
    text = read_text(path)
    limits.ROWS.check(text.count("\n"), path)
    return text


def split_rows(text: str, delimiter: str, path: object = "", strict: bool = True) -> Iterator[Row]:
    """The rows of delimited text. Unless `strict`, they end quietly where the quoting breaks."""
    limits.CELLS.check(text.count(delimiter), path)
    lines = re.findall(r".+\n?|\n", text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    start = 0
    try:
        for cells in reader:
            written = lines[start : reader.line_num]
            if strict and len(written) > 1 and _are_separate_rows(written, delimiter, len(cells)):
                raise InputError(
                    f"{path}, line {start + 1}: a quote opens here and closes on line {reader.line_num}, "
                    f"which would make one cell of several rows; {QUOTING_HINT}"
                )
            # Most cells repeat, so sharing them saves most of the memory.
            cells = [sys.intern(each.strip()) for each in cells]
            literal_na = _quoted_na(written, delimiter, cells) if "NA" in cells else ()
            yield Row(start + 1, cells, literal_na, written[0].startswith('"'))
            start = reader.line_num
    except csv.Error as error:
        if not strict:
            return
        cause = f"a quoted cell does not end properly ({error}); {QUOTING_HINT}"
        if "field limit" in str(error):
            cause = (
                f"a cell is longer than the limit of {csv.field_size_limit():,} characters, "
                "or its quote is never closed"
            )
        raise InputError(f"{path}, line {start + 1}: {cause}") from None


def is_workbook(path: str | PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".xlsx", ".xlsm")


def sheet_rows(path: str | PathLike[str]) -> list[Row]:
    """The rows of a workbook's first visible sheet, with each cell as a CSV file would spell it."""
    try:
        # openpyxl warns about the styles and extensions that it skips.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            values = _first_sheet(path)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # A damaged workbook fails in zipfile, zlib, the XML parser or openpyxl.
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} is not a readable workbook ({cause}); save it again as .xlsx") from None
    texts = [[_cell_text(value) for value in row] for row in values]
    na_positions = [tuple(at for at, text in enumerate(row) if text == "NA") for row in texts]
    # A sheet has no quotes. NA in several columns shows that it began as a file of R's, with NA for gaps.
    from_r = len(set().union(*na_positions)) > 1
    return [
        Row(line, cells, () if from_r else positions)
        for line, (cells, positions) in enumerate(zip(texts, na_positions, strict=True), 1)
    ]


def _quoted_na(written: list[str], delimiter: str, cells: list[str]) -> tuple[int, ...]:
    """The csv module does not say which cells were quoted, so mark them and see which ones change."""
    if not any('"NA"' in line for line in written):
        return ()
    marked = [line.replace('"NA"', '"??"') for line in written]
    again = next(csv.reader(marked, delimiter=delimiter, skipinitialspace=True))
    return tuple(at for at, text in enumerate(cells) if text == "NA" and again[at].strip() != "NA")


def _are_separate_rows(written: list[str], delimiter: str, width: int) -> bool:
    """Whether each line of a quoted cell is a full row, as when two stray quotes meet in an unquoted file."""
    rows = [line.split(delimiter) for line in written if line.strip()]
    # A doubled quote shows a writer that quotes properly.
    if width == 1 or '""' in written[0] or any(len(cells) < width for cells in rows):
        return False
    # Prose has commas and semicolons too, so there the lines must also have a column of numbers.
    has_numbers = any(all(text.strip().isdigit() for text in column) for column in zip(*rows, strict=False))
    return delimiter == "\t" or has_numbers


def _first_sheet(path: str | PathLike[str]) -> list[list[object]]:
    with zipfile.ZipFile(path) as archive:
        limits.FILE_BYTES.check(sum(member.file_size for member in archive.infolist()), f"{path}, unpacked")
    with pd.ExcelFile(path, engine="openpyxl") as workbook:
        sheet = next(each for each in workbook.book.worksheets if each.sheet_state == "visible")
        limits.CELLS.check((sheet.max_row or 0) * (sheet.max_column or 0), path)
        frame = pd.read_excel(workbook, sheet.title, header=None, dtype=object, na_filter=False)
        values = frame.to_numpy().tolist()
        if frame.isna().any(axis=None):
            # pandas blanks a formula's error, such as #REF!, which must not pass for a gap.
            for row, written in zip(values, sheet.iter_rows(values_only=True), strict=False):
                row[:] = [written[at] if pd.isna(value) else value for at, value in enumerate(row)]
    return values


def _cell_text(value: object) -> str:
    return str(value).upper() if isinstance(value, bool) else str(value).strip()
