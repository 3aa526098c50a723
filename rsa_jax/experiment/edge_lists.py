"""Reads an edge list as networkx, pandas, R or a spreadsheet writes it.

Such files need no header, so a first row or a first column can be in doubt. Then the file is refused.
"""

import re
from collections import Counter
from collections.abc import Collection
from itertools import islice, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.experiment.agent_names import Edge, agent_name, are_numbers, refuse_gap, weighted
from rsa_jax.rows import Row, is_workbook, read_delimited, sheet_rows, split_rows
from rsa_jax.tabular import SAMPLED_ROWS, as_text_table, refuse_pointed_thousands
from rsa_jax.text import ROW_NAME_HEADER, parse_number, shown

HEADERS = (("from", "to"), ("source", "target"))
#: Headers such as V1,V2, which could also be an edge between two agents.
NUMBERED_HEADER = re.compile(r"(v|x|node|agent)1,(\1)2")
#: A # that is followed at once by a name, as in #1, starts an agent.
COMMENT = re.compile(r" *#([\s#]|$)")
#: The start of what networkx writes after the two agents, such as {'weight': 2}.
ATTRIBUTES = re.compile(r"(?<=[ \t,;])\{['}]")
WEIGHT = re.compile(r"'weight': (?:np\.\w+\()?'?([^,}') ]+)")
ADD_HEADER = "start the file with the header from,to, and separate the cells by commas"


def read_edges(source: Path | pd.DataFrame, listed: Collection[str]) -> list[Edge]:
    """The pairs of agents, with their weights if the table has any. Other columns are passed over.

    Names that the user has `listed` as agents are taken as they are.
    """
    if isinstance(source, Path):
        where = f"{source}, line"
        rows, columns, weight, delimiter = _file_rows(source)
    else:
        where = "edges, row"
        rows, columns, weight, delimiter = _frame_rows(source)
    edges: list[Edge] = []
    weights = ["" if weight is None or weight >= len(row.cells) else row.cells[weight] for row in rows]
    has_commas = any("," in text for text in weights)
    for row, text in zip(rows, weights, strict=True):
        try:
            pair = _edge(row, columns, listed)
            if weight is None:
                edges.append(pair)
                continue
            if has_commas:
                refuse_pointed_thousands(text, "weight")
            edges.append(weighted(pair, parse_number(text, delimiter=delimiter, where="weight")))
        except InputError as error:
            raise InputError(f"{where} {row.line}: {error}") from None
    if not edges:
        raise InputError(f"{source if isinstance(source, Path) else 'the table'} has no edges")
    return edges


class _EdgeRows(NamedTuple):
    rows: list[Row]
    #: The positions of the two agents in each row, and of any weight.
    agents: tuple[int, int]
    weight: int | None
    delimiter: str = ","


def _weight_column(header: list[str]) -> int | None:
    return next((at for at, text in enumerate(header) if text.casefold() in ("weight", "weights")), None)


def _frame_rows(frame: pd.DataFrame) -> _EdgeRows:
    table = as_text_table(frame, "edges")
    columns = _named_columns(list(table.columns)) or ((0, 1) if len(table.columns) == 2 else None)
    if columns is None:
        raise InputError("edges: name the table's two columns of agents from and to, or source and target")
    # In a DataFrame, NA is always text.
    cells = table.to_numpy().tolist()
    rows = [Row(line, each, columns) for line, each in enumerate(cells, 1)]
    return _EdgeRows(rows, columns, _weight_column(list(table.columns)))


def _file_rows(path: Path) -> _EdgeRows:
    if is_workbook(path):
        rows, delimiter = [row for row in sheet_rows(path) if not COMMENT.match(row.cells[0])], ","
        has_attributes = False
    else:
        text = read_delimited(path)
        lines, has_attributes = [_bare_line(line) for line in text.split("\n")], bool(ATTRIBUTES.search(text))
        delimiter = _delimiter(lines)
        rows = list(split_rows("\n".join(lines), delimiter, path))
    rows = [row._replace(cells=_trimmed(row.cells)) for row in rows if any(row.cells)]
    if not rows:
        return _EdgeRows([], (0, 1), None)
    # A title has one cell, and can only stand above a header.
    start = next((at for at, row in enumerate(rows) if len(row.cells) > 1), 0)
    header, body = rows[start].cells, rows[start + 1 :]
    if _has_unheaded_row_names(header, body, delimiter):
        header = ["", *header]
    by_networkx = delimiter == " " and not rows[start].starts_quoted
    columns = _named_columns(header) or _default_columns(header, body, by_networkx, path)
    edges = body if columns else rows
    if not columns:
        _check_without_header(rows, by_networkx, has_attributes, path)
    for row in edges:
        if _named_columns(row.cells):
            raise InputError(f"{path}, line {row.line}: a header stands below other rows; remove it, or them")
        if columns and len(row.cells) > len(header):
            raise InputError(f"{path}, line {row.line}: more cells than the header has")
    _check_hashes(edges, path)
    if columns:
        return _EdgeRows(edges, columns, _weight_column(header), delimiter)
    # Without a header, a lone number after the two agents is their weight.
    has_weights = all(len(row.cells) == 3 and are_numbers([row.cells[2].replace(",", ".")]) for row in edges)
    return _EdgeRows(edges, (0, 1), 2 if has_weights else None, delimiter)


def _bare_line(line: str) -> str:
    if COMMENT.match(line):
        return ""
    # Attributes hold commas, spaces and quotes of their own, so the weight stands in for them.
    start = ATTRIBUTES.search(line)
    if not (start and line.rstrip().endswith("}")):
        return line
    found = WEIGHT.search(line, start.start())
    return line[: start.start()] + (found[1] if found else "1")


def _delimiter(lines: list[str]) -> str:
    filled = (line.strip(" ") for line in lines if line.strip())
    sample = [re.sub(r'"[^"]*"', "", line) for line in islice(filled, SAMPLED_ROWS)]
    return next((each for each in "\t;," if 2 * sum(each in line for line in sample) > len(sample)), " ")


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(at for at, text in enumerate(cells, 1) if text)]


def _has_unheaded_row_names(header: list[str], body: list[Row], delimiter: str) -> bool:
    """R's write.table starts each row with a number of its own, which the header has no cell for."""
    return len({row.cells[0] for row in body}) == len(body) > 0 and all(
        len(row.cells) == len(header) + 1
        and row.cells[0].isdecimal()
        and (row.starts_quoted or delimiter == " ")
        for row in body
    )


def _named_columns(header: list[str]) -> tuple[int, int] | None:
    names = [text.casefold().lstrip("#") for text in header]
    for one, other in HEADERS:
        if one in names and other in names:
            return names.index(one), names.index(other)
    return None


def _default_columns(
    header: list[str], body: list[Row], by_networkx: bool, path: Path
) -> tuple[int, int] | None:
    """The agents' columns under a header that software gave, or None if the row is no such header."""
    first = len(list(takewhile(ROW_NAME_HEADER.fullmatch, header)))
    names = header[first : first + 2]
    numbered = NUMBERED_HEADER.fullmatch(",".join(names).casefold())
    if first and (numbered or header[first:] == ["0", "1"]):
        return first, first + 1
    if not numbered or any(are_numbers([text]) for text in header[2:]):
        return None
    later = {text.casefold() for row in body for text in row.cells[:2]}
    has_like_agents = any(re.fullmatch(rf"{numbered[1]}\d+", name) for name in later)
    heads_numbers = all(len(row.cells) > 2 and are_numbers(row.cells[2:3]) for row in body)
    if body and (not has_like_agents or (header[2:] and heads_numbers)):
        return 0, 1
    if by_networkx:
        return None
    raise _header_in_doubt(names, path)


def _check_without_header(rows: list[Row], by_networkx: bool, has_attributes: bool, path: Path) -> None:
    """Refuse a file whose rows may be something other than two agents and then their edge's numbers."""
    numbered = are_numbers(text for row in rows for text in row.cells[:2])
    for row in rows:
        if len(row.cells) < 2 or not all(row.cells[:2]):
            raise InputError(f"{path}, line {row.line}: an edge needs two agents; {ADD_HEADER}")
        if not numbered and not are_numbers(text.replace(",", ".") for text in row.cells[2:]):
            raise InputError(
                f"{path}, line {row.line}: cannot tell which of {shown(row.cells)} are the agents; "
                + ADD_HEADER
            )
    if _may_have_row_numbers(rows) and not (has_attributes or (by_networkx and _is_weighted_path(rows))):
        raise InputError(
            f"{path}: the first column could be row numbers or agents; "
            "give each column a heading, such as from,to,weight"
        )
    first, later = rows[0].cells, {text for row in rows[1:] for text in row.cells[:2]}
    if later and not numbered and len(first) == 2 and not later.intersection(first):
        raise _header_in_doubt(first, path)


def _may_have_row_numbers(rows: list[Row]) -> bool:
    """Whether the first column rises from row to row, and the next two would also make edges."""
    firsts = [row.cells[0] for row in rows]
    counts = all(map(str.isdecimal, firsts)) and all(
        float(one) < float(after) for one, after in pairwise(firsts)
    )
    ends = [[agent_name(text, ()) for text in row.cells[1:3]] for row in rows]
    return counts and all(len(set(pair)) == 2 and pair[1].isdecimal() for pair in ends)


def _is_weighted_path(rows: list[Row]) -> bool:
    """Whether the first two columns form a chain, as networkx writes a path, and the next two do not."""
    first, second = (
        all(one.cells[at + 1] == after.cells[at] for one, after in pairwise(rows)) for at in (0, 1)
    )
    return len(rows) == 1 or (first and not second)


def _check_hashes(rows: list[Row], path: Path) -> None:
    """A row such as #second part is a comment to some readers. It is an edge if its names come again."""
    uses = Counter(text for row in rows for text in row.cells[:2])
    for row in rows:
        if re.match(r"#\D", row.cells[0]) and all(uses[text] == 1 for text in row.cells[:2]):
            raise InputError(
                f"{path}, line {row.line}: this could be a comment or an edge; "
                "put a space after the # of a comment, or take the # out of the name"
            )


def _header_in_doubt(cells: list[str], path: Path) -> InputError:
    return InputError(f"{path}: the first row, {shown(cells)}, could be a header or an edge; {ADD_HEADER}")


def _edge(row: Row, columns: tuple[int, int], listed: Collection[str]) -> tuple[str, str]:
    for at in columns:
        text = row.cells[at] if at < len(row.cells) else ""
        if not text:
            raise InputError("an edge needs two agents")
        refuse_gap(text, listed, at in row.literal_na)
        # Lists of agents, and the pieces of a node such as (0, 1) that was split at its comma.
        is_odd = ";" in text or text.count("(") != text.count(")") or text.startswith(("<", "[", "{"))
        if is_odd and text not in listed:
            raise InputError(
                f"{shown(text)} does not look like one agent; write two agents in each row, "
                "or read the graph with networkx and pass that"
            )
    one, other = (agent_name(row.cells[at], listed) for at in columns)
    if one == other:
        raise InputError(f"agent {shown(one)} cannot meet itself")
    return one, other
