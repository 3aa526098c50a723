"""Reads a CSV or TSV file that has a row per message."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rsa_jax.corpora.cells import ROLES, flags, labels, refuse, whole_numbers
from rsa_jax.corpora.columns import expected_names, find_columns
from rsa_jax.corpora.corpus import Corpus, Report, assemble, check_kept_names
from rsa_jax.errors import InputError
from rsa_jax.tabular import read_table, require_columns

PARTING_HINT = "; if these are different trials or roles, say so with --trial, --room, --episode or --role"


def read_message_file(
    path: Path,
    named: Mapping[str, str],
    speaker_role: str | None,
    listener_role: str | None,
    trials_per_block: int | None,
    keep: Sequence[str],
) -> Corpus:
    """Gather the messages into trials. `read_corpus` describes the options."""
    table = read_table(path, expected=[*expected_names(named), *keep])
    columns = find_columns(table, named)
    if trials_per_block is not None:
        columns = _without_trial_columns(columns, named, trials_per_block)
    elif "trial" not in columns and "target" not in columns:
        raise InputError(
            f"{path} has no column for trial or target; found: {', '.join(map(repr, table.columns))}; "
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
    rows = _read_rows(table, columns, kept)
    rows["role"] = _roles(table, columns.get("role"), speaker_role, listener_role, report)
    rows = report.drop(rows, rows["role"].isna(), "messages of other roles")
    rows = _key_trials(rows, columns, report)
    trials = _gather_trials(rows, table, {**columns, **kept}, list(kept))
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


def _read_rows(table: pd.DataFrame, columns: dict[str, str], kept: dict[str, str]) -> pd.DataFrame:
    for name in ("game", "episode", "block", "trial"):
        if name in columns:
            refuse(
                table, columns[name], labels(table, columns[name]).isna(), f"each message needs its {name}"
            )
    text = table[columns["text"]]
    is_json = text.str.contains(r'^\[?\{\s*"\w+"\s*:')
    refuse(
        table, columns["text"], is_json, "expected one message", "; unpack the JSON into a row per message"
    )
    is_post_test = labels(table, columns.get("phase")).str.lower().isin(["post_test"])
    return pd.DataFrame(
        {
            "run": labels(table, columns["game"]),
            "episode": whole_numbers(table, columns.get("episode")).fillna(1),
            "block": whole_numbers(table, columns["block"]),
            "phase": is_post_test.map({True: "post_test", False: "game"}),
            "player": labels(table, columns.get("speaker")),
            **{
                name: labels(table, columns.get(name))
                for name in ("trial", "room", "listener", "target", "response")
            },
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


def _key_trials(rows: pd.DataFrame, columns: dict[str, str], report: Report) -> pd.DataFrame:
    """Give the messages of each trial one `key`, which rises with the trial's first line."""
    if "room" not in columns and "listener" in columns:
        # Who plays with whom tells rooms apart, unless `player` is the sender of a listener's message.
        first, second = rows["player"].fillna(""), rows["listener"].fillna("")
        if not (first == second).any():
            pair = first.where(first < second, second) + "\n" + second.where(first < second, first)
            rows = rows.assign(room=pair)
    # In a post-test, players describe every target on their own.
    rows = rows.assign(room=rows["room"].mask(rows["phase"] == "post_test", rows["player"]))
    marker = [name for name in ("trial", "target") if name in columns][:1]
    if marker == ["target"]:
        rows = report.drop(rows, rows["target"].isna(), "messages without a target")
    named = [name for name in ("game", "episode", "block", "room", *marker) if name in columns]
    report.notes.append(f"A row of the trials holds all messages with the same {', '.join(named)}")
    parts = [
        name for name in ("run", "episode", "block", "phase", "condition", "room", *marker) if name in rows
    ]
    return rows.assign(key=rows.groupby(parts, sort=False, dropna=False).ngroup())


def _gather_trials(
    rows: pd.DataFrame, table: pd.DataFrame, columns: dict[str, str], kept: list[str]
) -> pd.DataFrame:
    rows = rows.assign(speaker=rows["player"].where(rows["role"] == "speaker"))
    rows["listener"] = rows["listener"].where(rows["role"] == "speaker")
    columns = {**columns, "excluded": columns.get("exclude", "")}
    shared = ["speaker", "listener", "target", "response", "correct", "excluded", *kept]
    trials = rows.groupby("key")[["run", "episode", "block", "trial", "phase", "room", *shared]].first()
    for name in shared:
        first = trials[name].reindex(rows["key"]).set_axis(rows.index)
        differs = rows[name].notna() & (rows[name] != first).fillna(False)
        refuse(
            table, columns.get(name), differs, "expected the value on this trial's earlier rows", PARTING_HINT
        )

    # Trials may go by identifiers or by target; their order in the file then numbers them.
    numbers = pd.to_numeric(trials["trial"], errors="coerce").astype("float64")
    is_numbered = ((numbers % 1 == 0) & numbers.between(0, 1e15)).all()
    trials["trial"] = numbers if is_numbered else trials.groupby("run").cumcount() + 1
    trials["excluded"] = trials["excluded"] == 1
    if "correct" not in columns:
        trials["correct"] = (trials["response"] == trials["target"]).astype("Float64").astype("float64")
    if "listener" not in columns:
        trials["listener"] = _other_player(trials, rows)
    return trials


def _other_player(trials: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """The listener, in rooms where exactly two players wrote."""
    room = ["run", "episode", "room"]
    players = rows.dropna(subset="player").drop_duplicates([*room, "player"]).groupby(room, dropna=False)
    pairs = players["player"].agg(["first", "last", "size"]).query("size == 2").reset_index()
    pair = trials[room].merge(pairs, how="left").set_axis(trials.index)
    other = pair["first"].mask((pair["first"] == trials["speaker"]).fillna(False), pair["last"])
    return other.where(trials["speaker"].notna()).astype("string")
