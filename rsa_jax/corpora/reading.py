"""One door to every kind of corpus."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from rsa_jax.corpora.columns import expected_names
from rsa_jax.corpora.corpus import Corpus
from rsa_jax.corpora.message_file import read_messages
from rsa_jax.corpora.refbank import read_refbank
from rsa_jax.corpora.trial_table import is_trial_table, read_trial_table
from rsa_jax.errors import InputError
from rsa_jax.results.result import Result, open_result
from rsa_jax.results.stored import is_simulation, read_part, read_trials
from rsa_jax.tabular import as_text_table, read_table

type Source = str | PathLike[str] | pd.DataFrame | Result


def read_corpus(
    path: Source,
    *,
    columns: Mapping[str, str] | None = None,
    speaker_role: str | None = None,
    listener_role: str | None = None,
    trials_per_block: int | None = None,
    keep: Sequence[str] = (),
) -> Corpus:
    """Read a refbank folder, a table with a row per message, or a simulation's trials.

    A table is a DataFrame, or a CSV, TSV, .xlsx or Parquet file. A simulation is also a result, its
    folder or its trials/. `keep` names further columns to carry into the trials. The other options
    describe a table of messages: `columns` maps our names (`game`, `block`, `text`, ...) to its own, the
    roles are values of its role column, and `trials_per_block` serves tables that do not mark trials.
    """
    is_described = columns or speaker_role or listener_role or trials_per_block is not None
    if not isinstance(path, str | PathLike | pd.DataFrame | Result):
        raise InputError(f"a corpus is a path, a DataFrame or a result, not a {type(path).__name__}")
    if isinstance(path, pd.DataFrame):
        table, name, is_text = path, "the table", False
    elif isinstance(path, Result) or Path(path).is_dir():
        if is_described:
            raise InputError(f"{path} is a folder or result; options that describe columns are for a file")
        return _read_result(path, keep) if isinstance(path, Result) else _read_folder(Path(path), keep)
    elif Path(path).suffix.lower() == ".parquet" and Path(path).is_file():
        table, name, is_text = read_part(Path(path)), str(path), False
    else:
        table = read_table(path, expected=[*expected_names(columns or {}), *keep], r_missing=True)
        name, is_text = str(path), True
    if is_trial_table(table) and not is_described:
        return read_trial_table(table, name, keep)
    table = table if is_text else as_text_table(table, name)
    return read_messages(table, columns or {}, speaker_role, listener_role, trials_per_block, keep)


def _read_folder(folder: Path, keep: Sequence[str]) -> Corpus:
    # Results may have been saved beside a refbank set's files.
    if any(path.stem.lower() == "messages" for path in folder.iterdir()):
        return read_refbank(folder, keep)
    owner = folder.resolve().parent if folder.resolve().name == "trials" else folder
    if is_simulation(owner):
        return _read_result(open_result(owner), keep)
    if parts := read_trials(folder):
        return read_trial_table(pd.concat(parts, ignore_index=True), str(folder), keep)
    return read_refbank(folder, keep)  # Which says what such a folder needs.


def _read_result(result: Result, keep: Sequence[str]) -> Corpus:
    corpus = read_trial_table(result.trials, result.title, [*result.swept_columns, *keep])
    if result.experiment.post_test and "expected_length" not in corpus.trials:
        corpus.report.notes.append("These older trials have only observed values for the post-test")
    return replace(corpus, result=result)
