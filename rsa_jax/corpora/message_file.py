"""Reads a table that has a row per message."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from rsa_jax.corpora.cells import ROLES, flags, labels, names, phases, refuse, whole_numbers
from rsa_jax.corpora.columns import find_columns
from rsa_jax.corpora.corpus import Corpus, Report, assemble, check_kept_names
from rsa_jax.corpora.gathering import gather_trials
from rsa_jax.errors import InputError
from rsa_jax.tabular import column_list, require_columns
from rsa_jax.text import MISSING

#: The columns that place a message, and so can have no gaps.
PLACING = ("game", "episode", "block", "trial")


def read_messages(
    table: pd.DataFrame,
    named: Mapping[str, str],
    speaker_role: str | None,
    listener_role: str | None,
    trials_per_block: int | None,
    keep: Sequence[str],
) -> Corpus:
    """Gather a table of text cells into trials. `read_corpus` describes the options."""
    path = table.attrs["path"]
    columns = find_columns(table, named)
    if trials_per_block is not None:
        columns = _without_trial_columns(columns, named, trials_per_block)
    elif "trial" not in columns and "target" not in columns:
        raise InputError(
            f"{path} has no column for trial or target; found: {column_list(table)}; "
            "name one with --trial or --target, or give --trials-per-block"
        )
    kept = {name: name for name in keep if name != "condition" or "condition" not in columns}
    check_kept_names(list(kept))
    require_columns(table, kept)
    if "condition" in columns:
        kept["condition"] = columns["condition"]

    report = Report()
    report.count_skipped_rows(table)
    report.notes.append("Columns: " + ", ".join(f"{name} = {column}" for name, column in columns.items()))
    is_silent = table[columns["text"]].fillna("").isin(MISSING)
    is_unplaced = _gaps_in_place(table, columns).any(axis="columns")
    # A value that was filled down past a sheet's last message leaves such rows.
    table = report.drop(table, is_silent & is_unplaced, "rows with no message that name no trial")
    rows = _read_rows(table, columns, kept)
    # Joining messages to trials leaves a row with no writer for each trial in which nobody wrote.
    is_empty = is_silent[table.index] & labels(table, columns.get("role")).isna() & ("role" in columns)
    rows["role"] = _roles(table[~is_empty], columns.get("role"), speaker_role, listener_role, report)
    rows["utterance"] = rows["utterance"].mask(is_empty, "")
    rows = report.drop(rows, rows["role"].isna() & ~is_empty, "messages of other roles")
    trials, rows = gather_trials(rows, table, {**columns, **kept}, list(kept), report)
    if "correct" in columns or {"response", "target"} <= columns.keys():
        is_unanswered = trials["correct"].isna() & ~trials["excluded"] & (trials["phase"] == "game")
        report.count("trials with no choice (from accuracy, not length)", is_unanswered.sum())

    messages = rows[["key", "role", "player", "utterance", "irrelevant"]]
    corpus = assemble(trials, messages, report, path, list(kept))
    share = 1 / (trials_per_block or 1)
    replies = corpus.trials["listener_messages"] * (share if "role" in columns else float("nan"))
    return replace(
        corpus, trials=corpus.trials.assign(length=corpus.trials["length"] * share, listener_messages=replies)
    )


def _without_trial_columns(columns: dict[str, str], named: Mapping[str, str], count: int) -> dict[str, str]:
    if count < 1:
        raise InputError(f"--trials-per-block must be at least 1, not {count}")
    per_trial = ("trial", "target", "response", "correct")
    for name in per_trial:
        if named.get(name):
            raise InputError(
                f"--trials-per-block is for files that do not mark trials; leave out it or --{name}"
            )
    return {name: column for name, column in columns.items() if name not in per_trial}


def _gaps_in_place(table: pd.DataFrame, columns: dict[str, str]) -> pd.DataFrame:
    values = {
        name: (names if name == "game" else labels)(table, columns[name])
        for name in PLACING
        if name in columns
    }
    return pd.DataFrame(values).isna()


def _read_rows(table: pd.DataFrame, columns: dict[str, str], kept: dict[str, str]) -> pd.DataFrame:
    for name, is_gap in _gaps_in_place(table, columns).items():
        refuse(table, columns[str(name)], is_gap, f"each message needs its {name}")
    text = table[columns["text"]]
    is_json = text.str.contains(r'^\[?\{\s*"\w+"\s*:', na=False)
    refuse(
        table, columns["text"], is_json, "expected one message", "; unpack the JSON into a row per message"
    )
    return pd.DataFrame(
        {
            "run": names(table, columns["game"]),
            "episode": whole_numbers(table, columns.get("episode")).fillna(1),
            "block": whole_numbers(table, columns["block"]),
            "phase": phases(table, columns.get("phase")),
            "player": names(table, columns.get("speaker")),
            "listener": names(table, columns.get("listener")),
            **{name: labels(table, columns.get(name)) for name in ("trial", "room", "target", "response")},
            "utterance": text,
            "correct": flags(table, columns.get("correct")),
            "excluded": flags(table, columns.get("exclude")),
            "irrelevant": flags(table, columns.get("irrelevant")) == 1,
            **{name: labels(table, column) for name, column in kept.items()},
        }
    )


def _roles(
    table: pd.DataFrame, column: str | None, speaker: str | None, listener: str | None, report: Report
) -> pd.Series:
    """Speaker or listener; missing for a third role, which is allowed once the two are named."""
    given = {value.lower(): role for value, role in [(speaker, "speaker"), (listener, "listener")] if value}
    if column is None:
        if given:
            raise InputError("--speaker-role and --listener-role need a column of roles; name it with --role")
        report.notes.append("There is no column of roles, so every message counts as the speaker's")
        return pd.Series("speaker", index=table.index)
    values = table[column].str.lower()
    for value in given:
        if not (values == value).any():
            found = ", ".join(map(repr, table[column].unique()[:8]))
            raise InputError(f"no message has the role {value!r} in column {column!r}; found: {found}")
    if speaker and listener:
        if len(given) == 1:
            raise InputError("--speaker-role and --listener-role must differ")
        return values.map(given)
    roles = values.map({**ROLES, **given})
    refuse(
        table, column, roles.isna(), "expected a role", "; name both with --speaker-role and --listener-role"
    )
    return roles
