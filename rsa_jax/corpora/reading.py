"""One door to both kinds of corpus."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from rsa_jax.corpora.corpus import Corpus
from rsa_jax.corpora.message_file import read_message_file
from rsa_jax.corpora.refbank import read_refbank
from rsa_jax.errors import InputError


def read_corpus(
    path: str | PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    speaker_role: str | None = None,
    listener_role: str | None = None,
    trials_per_block: int | None = None,
    keep: Sequence[str] = (),
) -> Corpus:
    """Read a refbank folder, or a CSV, TSV or .xlsx file with a row per message.

    `keep` names further columns to carry into the trials. The other options describe a file:
    `columns` maps our names (`game`, `block`, `text`, ...) to the file's, the roles are values of
    its role column, and `trials_per_block` serves files that do not mark their trials.
    """
    if not Path(path).is_dir():
        return read_message_file(
            Path(path), columns or {}, speaker_role, listener_role, trials_per_block, keep
        )
    if columns or speaker_role or listener_role or trials_per_block is not None:
        raise InputError(f"{path} is a folder, read as refbank; options that describe columns are for a file")
    return read_refbank(Path(path), keep)
