"""Edge lists, graphs and designs from outside, turned into keys of the experiment itself."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

from rsa_jax.errors import InputError
from rsa_jax.experiment.agent_names import (
    Edge,
    agent_name,
    are_numbers,
    check_spellings,
    in_natural_order,
    weighted,
)
from rsa_jax.text import MISSING, shown
lazy from rsa_jax.experiment.designs import read_design
lazy from rsa_jax.experiment.edge_lists import read_edges

ROLES = ("speaker", "listener")


class _Found(list[str]):
    """Agents that the user did not list. A later change may still bring a list of values for them."""

    def __init__(self, mentioned: list[str], is_graph: bool) -> None:
        super().__init__(in_natural_order(mentioned))
        self.mentioned, self.is_graph = mentioned, is_graph


def embed_network(values: dict[str, Any], given: dict[str, Any], folder: Path) -> list[str] | None:
    """Replace a file or graph among the `given` keys by its content, so that results stand alone.

    Returns where each row of a design came from.
    """
    topology = given.get("topology")
    is_named = isinstance(topology, str) and "." not in topology
    if hasattr(topology, "edges") or (_is_table(topology) and not is_named):
        given = given | {"edges": topology}
        del given["topology"]
    listed = _names(given.get("agents", values.get("agents")))
    rows = None
    if (edges := given.get("edges")) is not None:
        values |= {"topology": given.get("topology", "edges"), "design": None}
        values["edges"] = _edges(edges, folder, listed)
        if hasattr(edges, "edges"):
            _find_agents(values, given, edges, [agent_name(node, listed) for node in edges.nodes])
        else:
            _find_agents(values, given, edges, [name for edge in values["edges"] for name in edge[:2]])
    elif (design := given.get("design")) is not None:
        values |= {"topology": given.get("topology", "design"), "edges": None}
        values["episodes"] = given.get("episodes")
        values["design"], rows = _design(design, folder, listed)
        if _are_mappings(values["design"]):
            players = [row[role] for row in values["design"] for role in ROLES if row.get(role)]
            _find_agents(values, given, design, players)
    _match_lists_to_agents(values)
    return rows


def _is_table(source: Any) -> bool:
    """Whether this is a path or a DataFrame. Asking for its columns spares the import of pandas."""
    return isinstance(source, str | Path) or hasattr(source, "columns")


def _located(source: Any, folder: Path) -> Any:
    return folder / source if isinstance(source, str | Path) else source


def _edges(source: Any, folder: Path, listed: Collection[str]) -> list[Edge]:
    if _is_table(source):
        return read_edges(_located(source, folder), listed)
    pairs = source.edges(data=True) if hasattr(source, "edges") else source
    if not isinstance(pairs, Iterable):
        raise InputError(f"edges = {shown(source)}: should be pairs of agents, a file or a networkx graph")
    return [_pair(each, listed) for each in pairs]


def _pair(edge: Any, listed: Collection[str]) -> Edge:
    """Two agents, which a weight or networkx's attributes may follow."""
    parts = list(edge) if isinstance(edge, Iterable) and not isinstance(edge, str | Mapping) else []
    is_pair = len(parts) == 2 or (len(parts) == 3 and isinstance(parts[2], Number | Mapping))
    has_gap = any(end is None or (not isinstance(end, str) and str(end) in MISSING) for end in parts[:2])
    if has_gap or not is_pair:
        raise InputError(f"edges: {shown(edge)} should be a pair of agents")
    pair = agent_name(parts[0], listed), agent_name(parts[1], listed)
    weight: Any = parts[2] if len(parts) == 3 else {}
    if isinstance(weight, Mapping):
        return weighted(pair, weight["weight"]) if "weight" in weight else pair
    return weighted(pair, weight)


def _design(source: Any, folder: Path, listed: Collection[str]) -> tuple[Any, list[str] | None]:
    """The rows, and where each came from. What is no list of rows is left for the schema to refuse."""
    if _is_table(source):
        return read_design(_located(source, folder), listed)
    if not _are_mappings(source):
        return source, None
    return [
        {
            key: agent_name(value, listed) if key in ROLES and value is not None else value
            for key, value in row.items()
        }
        for row in source
    ], None


def _are_mappings(rows: Any) -> bool:
    return isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows)


def _find_agents(values: dict[str, Any], given: dict[str, Any], source: Any, mentioned: list[str]) -> None:
    """Unless the agents are given, they are those that the `source` mentions."""
    names = list(dict.fromkeys(mentioned))
    if "agents" in given or not names:
        return
    is_graph, current = hasattr(source, "edges"), values.get("agents")
    if is_graph or _is_table(source):
        # The experiment's own order stands if its lists of values were written for these very agents.
        stands = _per_agent_list(values) and not _per_agent_list(given) and _names(current) == set(names)
    else:
        # Pairs and rows written by hand may leave out some of the experiment's agents.
        stands = _covers(current, names)
    if not stands:
        check_spellings(names)
        values["agents"] = _Found(names, is_graph)


def _names(agents: Any) -> set[str]:
    return set(map(str, agents)) if isinstance(agents, list | tuple) else set()


def _covers(agents: Any, names: list[str]) -> bool:
    if isinstance(agents, int):
        return all(name.isdecimal() and 1 <= float(name) <= agents for name in names)
    return _names(agents) >= set(names)


def _per_agent_list(keys: Mapping[str, Any]) -> str | None:
    """The first key that has a value for each agent, in the agents' order."""
    grid = keys.get("grid")
    swept = grid.get("communities") if isinstance(grid, Mapping) else None
    settings = [keys.get("communities"), *(swept if isinstance(swept, list | tuple) else ())]
    if any(isinstance(each, list | tuple) for each in settings):
        return "communities"
    vary = keys.get("vary")
    for name, variation in vary.items() if isinstance(vary, Mapping) else ():
        if variation.get("agents") if isinstance(variation, Mapping) else getattr(variation, "agents", None):
            return f"vary.{name}.agents"
    return None


def _match_lists_to_agents(values: dict[str, Any]) -> None:
    """Make sure that a list of values, one for each agent, reaches the agents that it was written for."""
    found = values.get("agents")
    if not isinstance(found, _Found):
        return
    key = _per_agent_list(values)
    if key and found != found.mentioned:
        if found.is_graph:
            values["agents"] = found.mentioned
            return
        if not are_numbers(found):
            raise InputError(
                f"{key} has a value for each agent, but their order is in doubt: they are mentioned as "
                f"{shown(found.mentioned)} and sort as {shown(found)}; list agents in the order that you mean"
            )
    if found == [str(number) for number in range(1, len(found) + 1)]:
        values["agents"] = len(found)
