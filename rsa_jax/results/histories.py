"""Reads one agent's history from a file, a DataFrame, a list of dicts, or a run's own trials."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

lazy import pandas as pd

from rsa_jax.errors import InputError, unknown
from rsa_jax.runner.question import FIELDS
from rsa_jax.text import plain_id
lazy from rsa_jax.results.result import Result
lazy from rsa_jax.results.stored import read_trials
lazy from rsa_jax.tabular import read_table

type History = Iterable[Mapping[str, Any]] | pd.DataFrame | Result | str | Path | None
PlacedRows = list[tuple[str, dict[str, Any]]]
PLAYERS = ("speaker", "listener")


def read_history(history: History, agent: Any = None, run: Any = None) -> PlacedRows:
    """Each trial's place and its fields, without the gaps. `agent` and `run` pick from a table of games."""
    if isinstance(history, Mapping):
        raise InputError("a history is a list of dicts, a DataFrame or a file, with one entry for each trial")
    rows: list[tuple[str, Any]]
    if isinstance(history, str | Path) or hasattr(history, "trials") or hasattr(history, "columns"):
        rows = _from_table(history, agent, run)
    elif agent is not None or run is not None:
        raise InputError("agent and run pick one player's trials from a table of games, but none is given")
    else:
        rows = [(f"history row {number}", row) for number, row in enumerate(history or (), 1)]
    return [(place, _without_gaps(place, row)) for place, row in rows]


def name_of(value: Any) -> str | None:
    """A player's or a run's name, so that 2, 2.0 and "2" are one."""
    return None if value is None else plain_id(str(value))


def _without_gaps(place: str, row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise InputError(f"{place}: expected a dict, found {row!r}")
    given = {
        name: value for name, value in row.items() if pd.api.types.is_list_like(value) or pd.notna(value)
    }
    for name in given.keys() & {"partner", "target", "utterance", "response"}:
        # A file or pandas may give the name 2 as a number.
        if name == "partner" or not isinstance(given[name], str):
            given[name] = name_of(given[name])
    return {name: value for name, value in given.items() if not (isinstance(value, str) and not value)}


def _from_table(source: Any, agent: Any, run: Any) -> PlacedRows:
    if isinstance(source, str | Path) and not Path(source).is_dir():
        table = read_table(source, expected=(*FIELDS, *PLAYERS, "run"), r_missing=True)
        where = f"{source}, line"
    else:
        parts = (
            read_trials(Path(source))
            if isinstance(source, str | Path)
            else [getattr(source, "trials", source)]
        )
        if not parts:
            raise InputError(f"{source} holds no trials")
        table, where = pd.concat(parts, ignore_index=True).rename(index=lambda row: row + 1), "history row"
    if "role" not in table and set(PLAYERS) <= set(table):
        table = _own_trials(table, name_of(agent), name_of(run))
    elif agent is not None or run is not None:
        raise InputError("agent and run need a table of games, with the columns speaker and listener")
    return [(f"{where} {line}", row) for line, row in zip(table.index, table.to_dict("records"), strict=True)]


def _own_trials(table: pd.DataFrame, agent: str | None, run: str | None) -> pd.DataFrame:
    """One player's trials of one game, from its own side."""
    if "phase" in table:
        table = table[table["phase"] != "post_test"]
    if "run" in table:
        runs = {name_of(each): each for each in table["run"].unique()}
        if run is None and len(runs) > 1:
            raise InputError(f"the history has {len(runs):,} runs; say which with run")
        if run is not None and run not in runs:
            raise unknown("run", run, runs)
        table = table if run is None else table[table["run"] == runs[run]]
        if table.iloc[:, : list(table).index("run")].nunique().max() > 1 and {"phase", "trial"} <= set(table):
            raise InputError("the history has several settings of a sweep; keep the rows of one")
    speaker, listener = (table[role].astype(str).map(name_of) for role in PLAYERS)
    players = list(dict.fromkeys([*speaker, *listener]))
    if agent is None:
        raise InputError(f"the history has several players; say whose it is with agent, such as {players[0]}")
    if agent not in players:
        raise unknown("agent", agent, players)
    spoke = speaker == agent
    own = table.filter([*FIELDS, "repair_1"]).assign(
        role=spoke.map({True: "speaker", False: "listener"}), partner=listener.where(spoke, speaker)
    )
    if {f"{role}_community" for role in PLAYERS} <= set(table):
        own["community"] = (
            table["listener_community"].astype(str).where(spoke, table["speaker_community"].astype(str))
        )
    return own[spoke | (listener == agent)]
