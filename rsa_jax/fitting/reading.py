"""Played games, from a result, its folder, a file or a DataFrame, as one table of trials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from rsa_jax.corpora.cells import ROLES, flags, labels, phases, refuse, whole_numbers
from rsa_jax.corpora.columns import ALIASES, columns_called, expected_names, find_columns
from rsa_jax.errors import InputError, unknown
from rsa_jax.results.result import Result
from rsa_jax.results.stored import read_trials
from rsa_jax.tabular import as_text_table, read_table, require_columns
from rsa_jax.text import MISSING

type Data = str | Path | pd.DataFrame | Result
#: The columns that a replay reads besides those of a corpus, with their other names.
EXTRA = {
    "context": ("option_set", "image_options"),
    "speaker_community": (),
    "listener_community": (),
    "speaker_kind": (),
    "listener_kind": (),
}
NAMES = ("game", "episode", "block", "trial", "speaker", "listener", "target", "text", "response", *EXTRA)
PLAYERS = ("speaker", "listener")
#: The columns that can have no gaps.
PLACING = ("game", "episode", "block", "trial", *PLAYERS)
#: The columns of the utterances that a speaker added on request.
REPAIR = re.compile(r"repair_[1-9]\d?")
GROUP = "group of the fit"
FREE_TEXT = "; to fit free text, use --to curves (to='curves')"
MEETING = ["run", "episode", "pair"]


@dataclass(frozen=True)
class Records:
    """Trials as text, in the order of play, indexed by their place in the source."""

    rows: pd.DataFrame
    #: What stands before a row's number in a message, such as "games.csv, line".
    source: str
    notes: tuple[str, ...]

    def blame(self, row: object, cause: object) -> InputError:
        return InputError(f"{self.source} {row}: {cause}")

    def refuse(self, is_wrong: pd.Series, cause: str) -> None:
        if is_wrong.any():
            raise self.blame(is_wrong.index[is_wrong].min(), cause)


def read_records(data: Data, named: Mapping[str, str], swap_roles: str, by: str | None = None) -> Records:
    """`named` gives the source's own names for columns. `swap_roles` stands in for unnamed players.

    The column `by` is carried along as `GROUP`, unless it is the game or the player.
    """
    for name in named.keys() - {*ALIASES, *EXTRA}:
        raise unknown("kind of column", name, NAMES)
    table = _as_text(data, named)
    source = f"{table.attrs['path']}, {table.index.name}"
    try:
        columns = _find(table, named)
        rows, notes = _parse(table, columns)
    except InputError as error:
        raise InputError(str(error).replace(f"{table.attrs['path']}, line", source)) from None
    if by not in (None, "game", "run", "player"):
        column = columns.get(by) or next(iter(columns_called(list(table), [by])), by)
        require_columns(table, [column], "; by also takes game and player")
        rows[GROUP] = labels(table, column).fillna("NA")
    if rows.empty:
        raise InputError(f"{table.attrs['path']} has no trials")
    records = Records(rows, source, ())
    if "speaker" in columns:
        _name_pairs(records, "listener" in columns)
    else:
        several = rows.groupby("run")[["episode", "room"]].transform("nunique").max(axis="columns") > 1
        records.refuse(several, "a game with several episodes or rooms needs a speaker and a listener column")
        rows["pair"] = ""
    rows = _in_order(records, "trial" in columns)
    if "speaker" not in columns:
        rows = _take_turns(rows, swap_roles, "block" in columns, table.attrs["path"])
        notes.append(f"No column names the speaker, so roles follow swap_roles = {swap_roles!r}")
    return Records(rows, source, tuple(notes))


def _as_text(data: Data, named: Mapping[str, str]) -> pd.DataFrame:
    if isinstance(data, Result):
        frame, name = data.trials, "the trials"
    elif isinstance(data, pd.DataFrame):
        frame, name = data, "the table"
    elif not isinstance(data, str | Path):
        raise InputError(f"data must be a path, a DataFrame or a result, not {type(data).__name__}")
    elif (path := Path(data)).is_dir():
        parts = read_trials(path)
        if not parts:
            raise InputError(f"{path} holds no trials; give a run's folder, or a file of trials{FREE_TEXT}")
        frame, name = pd.concat(parts), str(path)
    else:
        known = {name: column for name, column in named.items() if name in ALIASES}
        return read_table(path, expected=[*expected_names(known), *EXTRA])
    return as_text_table(frame, name)


def _find(table: pd.DataFrame, named: Mapping[str, str]) -> dict[str, str]:
    usual = {name: column for name, column in named.items() if name in ALIASES}
    # A corpus needs blocks; a replay needs only the order of its trials.
    free = [column for column in table if column not in usual.values()]
    blocked = usual.get("block", columns_called(free, ["block", *ALIASES["block"]]))
    if blocked:
        columns = find_columns(table, usual)
    else:
        columns = find_columns(table.assign(**{" ": ""}), usual | {"block": " "})
        del columns["block"]
    for name, aliases in EXTRA.items():
        wanted = [named[name]] if name in named else [name, *aliases]
        for column in columns_called(list(table), wanted)[:1] or filter(None, [named.get(name)]):
            columns[name] = column
    require_columns(table, columns.values())
    for name in ("target", "response"):
        require_columns(table, [columns.get(name, name)], f"; name yours with --{name}{FREE_TEXT}")
    return columns


def _parse(table: pd.DataFrame, columns: dict[str, str]) -> tuple[pd.DataFrame, list[str]]:
    notes = ["Columns: " + ", ".join(f"{name} = {columns[name]}" for name in NAMES if name in columns)]
    after = phases(table, columns.get("phase")) == "post_test"
    if after.any():
        table = table[~after]
        notes.append(f"{after.sum():,} post-test descriptions are left out")
    is_filler = _is_filler(table, columns)
    if is_filler.any():
        table = table[~is_filler]
        notes.append(f"{is_filler.sum():,} rows with no target, utterance or response are left out")
    if "role" in columns:
        heard = table[columns["role"]].str.lower().map(ROLES) == "listener"
        refuse(table, columns["role"], heard, "expected one row for each trial, the speaker's", FREE_TEXT)
    for name in PLACING:
        if name in columns:
            is_gap = labels(table, columns[name], [""] if name in PLAYERS else MISSING).isna()
            refuse(table, columns[name], is_gap, f"each trial needs its {name}")
    rows = pd.DataFrame(
        {
            "run": labels(table, columns["game"]),
            **{
                name: whole_numbers(table, columns.get(name)).fillna(1).astype(int)
                for name in ("episode", "block", "trial")
            },
            "room": labels(table, columns.get("room")),
            # The rest stay as written until the experiment is known, since "NA" may be one of its names.
            **{
                name: labels(table, columns.get(name), [""])
                for name in (
                    *PLAYERS,
                    *(f"{role}_{fact}" for role in PLAYERS for fact in ("community", "kind")),
                )
            },
            "utterance": table[columns["text"]],
            **{name: table.get(columns.get(name), "") for name in ("target", "response", "context")},
            **{name: table[name] for name in table if REPAIR.fullmatch(name)},
            "excluded": flags(table, columns.get("exclude")) == 1,
        }
    )
    if rows["excluded"].any():
        notes.append(f"{rows['excluded'].sum():,} excluded trials are learned from, but not scored")
    return rows, notes


def _is_filler(table: pd.DataFrame, columns: dict[str, str]) -> pd.Series:
    """The rows that a value leaves when it is filled down past a sheet's last trial."""
    played = table[[columns[name] for name in ("text", "target", "response")]]
    placing = table[[columns[name] for name in PLACING if name in columns]]
    return (played == "").all(axis="columns") & (placing == "").any(axis="columns")


def _name_pairs(records: Records, has_listener: bool) -> None:
    rows = records.rows
    if not has_listener:
        players = rows.groupby(["run", "episode", "room"], dropna=False)["speaker"]
        first, count = players.transform("min"), players.transform("nunique")
        alone = (count == 1) & (rows.groupby("run")["speaker"].transform("nunique") == 1)
        alone &= rows.groupby("run")["episode"].transform("nunique") == 1
        alone &= ~rows["speaker"].isin(MISSING)
        records.refuse((count != 2) & ~alone, "cannot tell who listened; add a listener column")
        other = players.transform("max").where(rows["speaker"] == first, first)
        rows["listener"] = other.mask(alone, "partner of " + first)
    speaker, listener = rows["speaker"], rows["listener"]
    records.refuse(speaker == listener, "the speaker is also the listener")
    lower = speaker < listener
    rows["pair"] = speaker.where(lower, listener) + "\n" + listener.where(lower, speaker)
    seats = pd.concat([rows[MEETING].assign(player=each) for each in (speaker, listener)]).sort_index()
    twice = seats[seats["pair"] != seats.groupby(["run", "episode", "player"])["pair"].transform("first")]
    for row, player, pair in twice[["player", "pair"]].head(1).itertuples():
        partner = pair.removeprefix(f"{player}\n").removesuffix(f"\n{player}")
        raise records.blame(
            row,
            f"{player!r} has a second partner in one episode, {partner!r}; "
            "check the names, or number the partners in an episode column",
        )


def _in_order(records: Records, numbered: bool) -> pd.DataFrame:
    rows = records.rows
    if numbered:
        records.refuse(
            rows.duplicated([*MEETING, "block", "trial"]),
            "this trial of this game is there twice; give one row for each trial, and one setting of a sweep",
        )
    # Trials that count on across blocks give the order alone: a block may then be one target's repetition.
    counts_on = numbered and not rows.duplicated([*MEETING, "trial"]).any()
    order = rows.assign(run=rows["run"].factorize()[0], row=rows.index).reset_index(drop=True)
    rows = rows.iloc[order.sort_values([*MEETING, "trial" if counts_on else "block", "trial", "row"]).index]
    return rows if counts_on else rows.assign(trial=rows.groupby(MEETING).cumcount() + 1)


def _take_turns(rows: pd.DataFrame, swap_roles: str, has_blocks: bool, path: str) -> pd.DataFrame:
    if swap_roles == "block" and not has_blocks:
        raise InputError(f"{path} needs a speaker column, or a block column for swap_roles = 'block'")
    turn = 0 * rows["trial"] if swap_roles == "never" else rows[swap_roles]
    side = (turn - turn.groupby(rows["run"]).transform("first")) % 2
    return rows.assign(speaker=(1 + side).astype("string"), listener=(2 - side).astype("string"))
