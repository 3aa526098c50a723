"""Reads a data set in the layout of refbank, the common format for iterated reference games."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rsa_jax.corpora.cells import ROLES, flags, labels, names, refuse, whole_numbers
from rsa_jax.corpora.corpus import Corpus, Report, assemble, check_kept_names, pool_choices
from rsa_jax.errors import InputError
from rsa_jax.tabular import read_table, require_columns

TIMED_OUT = "timed_out"
# Later versions of the layout renamed these; each pair is (earlier, later).
CHOICE_FILES = ("choices.csv", "selections.csv")
CHOICE_COLUMNS = ("choice_id", "selected_image")
ORDER_COLUMNS = ("message_number", "message_num")
BLOCK_COLUMNS = ("rep_num", "round_num")
TARGET_COLUMNS = ("target", "target_image")


def read_refbank(folder: Path, keep: Sequence[str] = ()) -> Corpus:
    """Games become runs, stages episodes and repetitions blocks.

    `keep` names columns of trials.csv or conditions.csv to carry into the trials.
    """
    files = {path.name.lower(): path for path in folder.iterdir()}
    # A workbook stands in for the CSV file of its name.
    files = {name.replace(".xlsx", ".csv"): path for name, path in files.items()} | files
    for name in ("trials.csv", "messages.csv"):
        if name not in files:
            found = ", ".join(sorted({path.name for path in files.values()})[:12]) or "nothing"
            raise InputError(f"{folder} is not a refbank folder: it has no {name}; found: {found}")
    choice_files = [files[name] for name in CHOICE_FILES if name in files]
    if len(choice_files) > 1:
        raise InputError(f"{folder} has both {' and '.join(CHOICE_FILES)}; remove one")

    report = Report()
    further = [name for name in keep if name != "condition"]
    check_kept_names(further)
    trials = _read_trials(files, further, report)
    messages = _read_messages(files["messages.csv"], trials, report)
    if choice_files:
        trials = trials.join(_read_choices(choice_files[0], trials, report))
    else:
        trials = trials.assign(response=labels(trials, None), correct=float("nan"))
        report.notes.append(f"There is no {' or '.join(CHOICE_FILES)}, so no accuracy")

    is_unplaced = trials[["run", "episode", "block"]].isna().any(axis="columns")
    reason = "trials without a game, stage or repetition"
    messages = report.drop(messages, messages["key"].isin(trials.index[is_unplaced]), f"messages of {reason}")
    trials = report.drop(trials, is_unplaced, reason)
    if trials["condition"].nunique() > 1 and not keep:
        report.notes.append(
            f"{trials['condition'].nunique()} conditions are pooled; --by condition splits them"
        )
    return assemble(trials, messages, report, folder, ["condition", *further])


def _read(path: Path, required: Sequence[str], optional: Sequence[str], report: Report) -> pd.DataFrame:
    table = read_table(path, expected=[*required, *optional], r_missing=True)
    require_columns(table, required)
    report.count_skipped_rows(table)
    return table


def _either(table: pd.DataFrame, columns: Sequence[str]) -> str:
    """The name that this version of the layout gives a column."""
    present = [name for name in columns if name in table]
    require_columns(table, [] if present else columns)
    return present[0]


def _read_trials(files: dict[str, Path], further: Sequence[str], report: Report) -> pd.DataFrame:
    required = ["trial_id", "game_id", "stage_num", "exclude"]
    optional = [
        *BLOCK_COLUMNS,
        *TARGET_COLUMNS,
        "trial_num",
        "describer",
        "matchers",
        "condition_id",
        *further,
    ]
    table = _read(files["trials.csv"], required, optional, report)
    block, target = _either(table, BLOCK_COLUMNS), _either(table, TARGET_COLUMNS)
    is_filler = labels(table, "trial_id").isna() & labels(table, target).isna()
    table = report.drop(table, is_filler, "rows of trials.csv with neither an id nor a target")
    if table.empty:
        raise InputError(f"{files['trials.csv']} has no trials")
    keys = labels(table, "trial_id")
    refuse(table, "trial_id", keys.isna() | keys.duplicated(), "each trial needs an id of its own")
    stages = whole_numbers(table, "stage_num")
    numbers = whole_numbers(table, "trial_num")
    trials = pd.DataFrame(
        {
            "run": names(table, "game_id"),
            "episode": stages if stages.notna().any() else 1,
            "block": whole_numbers(table, block),
            "trial": numbers.fillna(table.groupby("game_id").cumcount() + 1),
            "phase": "game",
            "speaker": names(table, "describer"),
            "listener": names(table, "matchers"),
            "target": labels(table, target),
            "condition": labels(table, "condition_id"),
            "excluded": flags(table, "exclude") == 1,
        }
    )
    for name in further:
        trials[name] = labels(table, name) if name in table else _of_condition(files, table, name)
    return trials.set_axis(pd.Index(keys, name="key"))


def _of_condition(files: dict[str, Path], trials: pd.DataFrame, name: str) -> pd.Series:
    require_columns(trials, ["condition_id" if "conditions.csv" in files else name])
    table = read_table(files["conditions.csv"], expected=["condition_id", name])
    require_columns(table, ["condition_id", name], f"; and in trials.csv: {', '.join(trials.columns)}")
    ids = labels(table, "condition_id")
    refuse(table, "condition_id", ids.duplicated(), "each condition needs an id of its own")
    return labels(trials, "condition_id").map(labels(table, name).set_axis(ids))


def _read_messages(path: Path, trials: pd.DataFrame, report: Report) -> pd.DataFrame:
    required = ["trial_id", "role", "text", "message_irrelevant"]
    table = _read(path, required, ["player_id", *ORDER_COLUMNS], report)
    role = labels(table, "role").str.lower().map(ROLES)
    refuse(table, "role", role.isna() & labels(table, "role").notna(), "expected describer or matcher")
    messages = pd.DataFrame(
        {
            "key": labels(table, "trial_id"),
            "role": role,
            "player": names(table, "player_id"),
            "utterance": table["text"],
            "irrelevant": flags(table, "message_irrelevant") == 1,
            "order": whole_numbers(table, next((name for name in ORDER_COLUMNS if name in table), None)),
        }
    )
    messages = report.drop(messages, _is_stray(messages["key"], trials), "messages of no trial in trials.csv")
    messages = report.drop(messages, messages["role"].isna(), "messages without a role")
    return messages.sort_values("order", kind="stable")


def _read_choices(path: Path, trials: pd.DataFrame, report: Report) -> pd.DataFrame:
    """Each trial's responses, joined by semicolons, and the share of them that are its target."""
    table = _read(path, ["trial_id"], CHOICE_COLUMNS, report)
    column = _either(table, CHOICE_COLUMNS)
    choices = pd.DataFrame({"key": labels(table, "trial_id"), "response": labels(table, column)})
    choices = report.drop(choices, _is_stray(choices["key"], trials), "choices of no trial in trials.csv")
    choices = choices.join(trials[["target", "excluded"]], on="key")
    choices = report.drop(choices, choices["excluded"], "choices of excluded trials")
    is_empty = choices[["response", "target"]].isna().any(axis="columns")
    choices = report.drop(choices, is_empty, "choices without a response or a target")
    report.note_count(choices["response"] == TIMED_OUT, "Choices that timed out, counted as wrong")
    is_unanswered = _is_stray(trials.index.to_series(), choices.set_index("key")) & ~trials["excluded"]
    report.count("trials with no choice (from accuracy, not length)", is_unanswered.sum())

    return pool_choices(choices.assign(correct=choices["response"] == choices["target"]))


def _is_stray(keys: pd.Series, known: pd.DataFrame) -> pd.Series:
    return pd.Series(known.index.unique().get_indexer(keys) < 0, index=keys.index)
