"""Edge lists, graphs and designs from outside, turned into keys of the experiment itself."""

import unicodedata
from pathlib import Path
from typing import Any

from rsa_jax.errors import InputError, unknown

EDGE_HEADERS = {
    "from",
    "to",
    "source",
    "target",
    "v1",
    "v2",
    "x1",
    "x2",
    "node1",
    "node2",
    "agent1",
    "agent2",
}
DESIGN_COLUMNS = ("episode", "speaker", "listener", "block", "trial", "target", "context", "condition")


def embed_network(values: dict[str, Any], given: dict[str, Any], folder: Path) -> list[str] | None:
    """Replace a file or graph among the `given` keys by its content, so that results stand alone.

    Returns where each row of a design came from.
    """
    topology = given.get("topology")
    if hasattr(topology, "edges") or isinstance(topology, Path) or "." in str(topology):
        given = given | {"edges": topology}
        del given["topology"]
    rows = None
    if given.get("edges") is not None:
        values |= {"topology": given.get("topology", "edges"), "edges": given["edges"], "design": None}
        if hasattr(given["edges"], "edges"):
            values["edges"] = [(str(one), str(other)) for one, other in given["edges"].edges()]
            _name_agents(values, given, [str(node) for node in given["edges"].nodes])
        elif isinstance(given["edges"], str | Path):
            values["edges"] = _read_edges(folder / given["edges"])
            _name_agents(values, given, [name for edge in values["edges"] for name in edge])
    elif given.get("design") is not None:
        values |= {"topology": given.get("topology", "design"), "edges": None}
        values["episodes"] = given.get("episodes")
        if isinstance(given["design"], str | Path):
            values["design"], rows = _read_design(folder / given["design"])
            _name_agents(
                values, given, [row[role] for row in values["design"] for role in DESIGN_COLUMNS[1:3]]
            )
    return rows


def _name_agents(values: dict[str, Any], given: dict[str, Any], mentioned: list[str]) -> None:
    """Unless the agents are given, they are those mentioned: numbers in order, names as they come."""
    if "agents" not in given:
        names = list(dict.fromkeys(mentioned))
        spellings: dict[str, str] = {}
        for name in names:
            first = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if first != name:
                raise InputError(f"{first!r} and {name!r} may be one agent; spell them alike, or list agents")
        if all(name.isdecimal() for name in names):
            names.sort(key=int)
        counted = names == [str(number) for number in range(1, len(names) + 1)]
        values["agents"] = len(names) if counted else names


def _read_edges(path: Path) -> list[tuple[str, str]]:
    from rsa_jax.tabular import read_table

    table = read_table(path, header=False)
    # networkx separates by spaces, and adds each edge's attributes.
    rows = {
        line: cells[0].split(maxsplit=2) if not any(cells[1:]) else cells
        for line, cells in zip(table.index, table.to_numpy().tolist(), strict=True)
        if not cells[0].startswith("#")
    }
    first = 0
    for line, cells in list(rows.items())[:5]:
        named = [number for number, cell in enumerate(cells) if cell.lower() in EDGE_HEADERS]
        if len(named) >= 2 and named[1] == named[0] + 1:
            first, rows = named[0], {later: row for later, row in rows.items() if later > line}
            break
    else:
        _refuse_unknown_header(path, list(rows.values()))
    edges = []
    for line, cells in rows.items():
        ends = cells[first : first + 2]
        if len(ends) < 2 or not all(ends):
            raise InputError(f"{path}, line {line}: an edge needs two agents")
        if ends[0] == ends[1]:
            raise InputError(f"{path}, line {line}: agent {ends[0]!r} cannot meet itself")
        edges.append((ends[0], ends[1]))
    if not edges:
        raise InputError(f"{path} has no edges")
    return edges


def _refuse_unknown_header(path: Path, rows: list[list[str]]) -> None:
    """A first row whose names come nowhere else could be a header or an edge."""
    later = {cell for row in rows[1:] for cell in row[:2]}
    if later and not later.intersection(rows[0][:2]) and not all(cell.isdecimal() for cell in rows[0][:2]):
        raise InputError(
            f"{path}: the first row, {rows[0][:2]}, could be a header or an edge; "
            "start the file with the header from,to"
        )


def _read_design(path: Path) -> tuple[list[dict[str, Any]], list[str]]:
    from rsa_jax.tabular import read_table, require_columns

    table = read_table(path, expected=DESIGN_COLUMNS)
    for column in table.columns:
        if column not in DESIGN_COLUMNS:
            raise InputError(f"{path}: {unknown('column', column, DESIGN_COLUMNS)}")
    require_columns(table, DESIGN_COLUMNS[:3])
    rows = []
    for line, cells in zip(table.index, table.to_dict("records"), strict=True):
        row: dict[str, Any] = {name: cell for name, cell in cells.items() if cell}
        where = f"{path}, line {line}"
        for column in DESIGN_COLUMNS[:3]:
            if column not in row:
                raise InputError(f"{where}: {column} is blank")
        for column in row.keys() & {"episode", "block", "trial"}:
            whole = row[column].removesuffix(".0")
            if not whole.isdecimal() or int(whole) < 1:
                raise InputError(f"{where}: {column} = {row[column]!r} must be a whole number from 1")
            row[column] = int(whole)
        if "context" in row:
            row["context"] = row["context"].split()
        rows.append((row.pop("trial", 0), line, row, where))
    if not rows:
        raise InputError(f"{path} has no rows")
    rows.sort(key=lambda entry: entry[:2])
    return [entry[2] for entry in rows], [entry[3] for entry in rows]
