"""Reads one table of meanings, words or senses by objects, from a file, a DataFrame or rows written out."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from rsa_jax import limits
from rsa_jax.errors import InputError
from rsa_jax.text import NUMBER, ROW_NAME_HEADER, parse_number, plain_id, read_text, shown
lazy from rsa_jax.rows import is_workbook
lazy from rsa_jax.tabular import read_rows

#: Headings that mark a column of names, even if those names are numerals.
ROW_HEADINGS = re.compile(r"(word|utterance|message|sense|name|term)s?(\W.*)?", re.IGNORECASE)
OBJECT_HEADINGS = re.compile(r"(object|referent|state|target)s?(\W.*)?", re.IGNORECASE)
SEPARATE = "separate them by commas, semicolons or tabs"
TRUTH_VALUES = {"true": 1.0, "false": 0.0}


class MeaningTable(NamedTuple):
    #: What to call it in a message.
    source: str
    #: None where the table leaves them unnamed.
    rows: list[str] | None
    objects: list[str] | None
    values: list[list[float]]

    def transposed(self) -> MeaningTable:
        columns = [list(column) for column in zip(*self.values, strict=True)]
        return MeaningTable(self.source, self.objects, self.rows, columns)


class _Line(NamedTuple):
    #: Where it stands, to start a message with.
    place: str
    cells: list[Any]


def read_meanings(source: Any, key: str, folder: Path, known_names: Iterable[str] = ()) -> MeaningTable:
    """The table that an experiment's `key` gives. `known_names` settle what is a heading."""
    name, delimiter, known = key, ",", set(known_names)
    if isinstance(source, str | Path):
        name = str(folder / source)
        if not is_workbook(name) and re.match(r'"[^"\n]*" +"', read_text(name)):
            raise InputError(f"{name} has spaces between its cells; {SEPARATE}")
        rows, delimiter = read_rows(name)
        lines = [_Line(f"{name}, line {row.line}", row.cells) for row in rows]
    else:
        lines = _written_lines(source, key)
    lines = _rectangle(lines, name)

    has_header = _has_header(lines, known)
    header, body = (lines[0], lines[1:]) if has_header else (None, lines)
    if not body:
        raise InputError(f"{name} has a header but no rows")
    if header and _starts_with_row_numbers(header, body):
        header, *body = (_Line(line.place, line.cells[1:]) for line in (header, *body))
    if header:
        header, *body = _with_words_first(header, body)
    if header and _is_long(header, body):
        header, *body = _widened(header, body, name)

    corner = _text(header.cells[0]) if header else ""
    named = int(_has_row_names(header, body, known))
    rows_named = _names([(line.place, line.cells[0]) for line in body]) if named else None
    objects = _names([(header.place, cell) for cell in header.cells[named:]]) if header else None
    if len(body[0].cells) == named:
        raise InputError(f"{name} has one column of cells; {SEPARATE}")
    if not rows_named and objects and re.fullmatch("label|item|id|index", objects[0], re.IGNORECASE):
        raise InputError(f"{name}: the column {objects[0]!r} could hold words or numbers; make it the index")
    values = [
        [
            _number(cell, delimiter, f"{line.place}, column {objects[at] if objects else at + 1!r}")
            for at, cell in enumerate(line.cells[named:])
        ]
        for line in body
    ]
    table = MeaningTable(name, rows_named, objects, values)
    return table.transposed() if named and OBJECT_HEADINGS.fullmatch(corner) else table


def _written_lines(source: Any, key: str) -> list[_Line]:
    """A DataFrame, a dict from words to rows, or a list of rows."""
    header: list[Any] | None = None
    if hasattr(source, "columns") and hasattr(source, "index"):
        header = [source.index.name or "", *source.columns]
        rows = [list(row) for row in source.astype(object).where(source.notna(), "").itertuples(name=None)]
    elif isinstance(source, Mapping) and all(isinstance(row, Mapping) for row in source.values()):
        objects = list(dict.fromkeys(name for row in source.values() for name in row))
        header = ["", *objects]
        rows = [[word, *(row.get(name, "") for name in objects)] for word, row in source.items()]
    elif isinstance(source, Mapping) and all(map(_is_row, source.values())):
        rows = [[str(word), *row] for word, row in source.items()]
        header = ["", *range(len(rows[0]) - 1)]
    elif _is_row(source) and all(map(_is_row, source)):
        rows = [list(row) for row in source]
    else:
        raise InputError(f"{key} = {shown(source)}: should be a file, a DataFrame, or rows of numbers")
    lines = [_Line(f"{key}, row {number}", row) for number, row in enumerate(rows, 1)]
    return lines if header is None else [_Line(f"{key}, header", header), *lines]


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _rectangle(lines: list[_Line], name: str) -> list[_Line]:
    """Rows of one length, without the columns that are blank throughout."""
    width = max((len(line.cells) for line in lines), default=0)
    limits.CELLS.check(len(lines) * width, name)
    if len(lines) > 1 and all(len(line.cells) == len(lines[0].cells) + 1 for line in lines[1:]):
        # R's write.table gives the row names no heading.
        lines = [_Line(lines[0].place, ["", *lines[0].cells]), *lines[1:]]
    padded = [[*line.cells, *[""] * (width - len(line.cells))] for line in lines]
    filled = [at for at in range(width) if any(_text(cells[at]) for cells in padded)]
    if not filled:
        raise InputError(f"{name} is empty")
    for line in lines[1:]:
        if any(map(_text, line.cells[len(lines[0].cells) :])):
            raise InputError(
                f"{line.place}: {len(line.cells)} cells, but the first row has {len(lines[0].cells)}"
            )
    return [
        _Line(line.place, [cells[at] for at in filled]) for line, cells in zip(lines, padded, strict=True)
    ]


def _text(cell: Any) -> str:
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell).strip()


def _is_number(cell: Any) -> bool:
    text = _text(cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return bool(NUMBER.fullmatch(text)) or text.lower() in TRUTH_VALUES


def _is_heading(cell: Any) -> bool:
    return any(each.fullmatch(_text(cell)) for each in (ROW_NAME_HEADER, ROW_HEADINGS, OBJECT_HEADINGS))


def _has_header(lines: Sequence[_Line], known: set[str]) -> bool:
    """Objects may be numerals, so a first row of a name and numbers could be either."""
    corner, *others = lines[0].cells
    if _is_heading(corner) or any(_text(cell) and not _is_number(cell) for cell in others):
        return True
    if _is_number(corner) or _text(corner) in known or not any(isinstance(cell, str) for cell in others):
        return False
    if known.issuperset(map(_text, others)):
        return True
    raise InputError(
        f"{lines[0].place}: this could be a header or the row of {shown(corner)}; "
        "start the table with a header such as word,o1,o2"
    )


def _starts_with_row_numbers(header: _Line, body: Sequence[_Line]) -> bool:
    """R and pandas write those before a column of words."""
    if len(header.cells) < 3 or not ROW_NAME_HEADER.fullmatch(_text(header.cells[0])):
        return False
    has_names = ROW_HEADINGS.fullmatch(_text(header.cells[1])) or _are_names(line.cells[1] for line in body)
    return bool(has_names) and all(_text(line.cells[0]).isdecimal() for line in body)


def _with_words_first(header: _Line, body: Sequence[_Line]) -> list[_Line]:
    """A later column of names that is headed as the words' own moves to the front."""
    for at, heading in enumerate(header.cells):
        if ROW_HEADINGS.fullmatch(_text(heading)) and _are_names(line.cells[at] for line in body):
            return [
                _Line(place, [cells[at], *cells[:at], *cells[at + 1 :]]) for place, cells in (header, *body)
            ]
    return [header, *body]


def _are_names(cells: Iterable[Any]) -> bool:
    """A column of numbers with a slip in it is still one of numbers."""
    filled = [cell for cell in cells if _text(cell)]
    return 2 * sum(not _is_number(cell) for cell in filled) > len(filled)


def _has_row_names(header: _Line | None, body: Sequence[_Line], known: set[str]) -> bool:
    if _are_names(line.cells[0] for line in body):
        return True
    if header is None:
        return False
    corner = _text(header.cells[0])
    if corner in known or _is_heading(corner):
        return corner not in known
    raise InputError(
        f"{header.place}: the column {shown(corner)} could hold words or numbers; "
        "start each row with its word, under the heading 'word'"
    )


def _is_long(header: _Line, body: Sequence[_Line]) -> bool:
    """Whether each row has a word, an object and their value, as tidy tables do."""
    if len(header.cells) != 3:
        return False
    headed = ROW_HEADINGS.fullmatch(_text(header.cells[0])) and re.fullmatch(
        "object|referent|state", _text(header.cells[1]).lower()
    )
    return bool(headed) or all(_text(line.cells[1]) and not _is_number(line.cells[1]) for line in body)


def _widened(header: _Line, body: Sequence[_Line], name: str) -> list[_Line]:
    values: dict[str, dict[str, Any]] = {}
    for line in body:
        row, column = map(_text, line.cells[:2])
        if column in values.setdefault(row, {}):
            raise InputError(f"{line.place}: {shown(row)} and {shown(column)} have a row already")
        values[row][column] = line.cells[2]
    columns = list(dict.fromkeys(column for own in values.values() for column in own))
    corner = header.cells[0] if _is_heading(header.cells[0]) else ""
    return [
        _Line(header.place, [corner, *columns]),
        *(
            _Line(f"{name}, row of {shown(row)}", [row, *(own.get(column, "") for column in columns)])
            for row, own in values.items()
        ),
    ]


def _names(cells: Sequence[tuple[str, Any]]) -> list[str] | None:
    """None for the labels 0, 1, ... that pandas gives where there are no names."""
    if [cell for _, cell in cells] == list(range(len(cells))):
        return None
    names: dict[str, None] = {}
    for place, cell in cells:
        name = _text(cell) if isinstance(cell, str) else plain_id(_text(cell))
        if not name:
            raise InputError(f"{place}: a word or an object has no name")
        if len(name.split()) > 1:
            raise InputError(f"{place}: {shown(name)} has a space in it; join its parts with _")
        if name in names:
            raise InputError(f"{place}: {shown(name)} is there twice")
        names[name] = None
    return list(names)


def _number(cell: Any, delimiter: str, where: str) -> float:
    if isinstance(cell, Real) and math.isfinite(cell):
        return float(cell)
    text = _text(cell)
    if text.lower() in TRUTH_VALUES:
        return TRUTH_VALUES[text.lower()]
    return parse_number(text, delimiter=delimiter, where=where)
