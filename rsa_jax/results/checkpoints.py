"""Records of finished work in an unfinished folder. One that is damaged counts as missing."""

import json
from collections.abc import Iterable
from zipfile import BadZipFile

import numpy as np

from rsa_jax.measures.sums import Sums
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.manifest import FileRecord
from rsa_jax.results.storage import part_name
from rsa_jax.runner.settling import Settled
from rsa_jax.runner.shards import Computed

DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile, NotImplementedError)
#: The fields of `Computed` that have an entry for each setting.
BY_SETTING = ("status", "ess", "redone", "degenerate")


def save_shard(folder: OutputFolder, number: int, computed: Computed, tables: Iterable[str]) -> None:
    """Call this once the shard's parts of `tables` are staged, since it marks the shard as done."""
    arrays = computed.sums._asdict() | {name: getattr(computed, name) for name in BY_SETTING}
    arrays |= {table: np.array(_part_checksum(folder, table, number)) for table in tables}
    with folder.writing(folder.checkpoint(f"shard-{number}.npz")) as path, path.open("wb") as file:
        np.savez(file, **arrays)


def load_shard(folder: OutputFolder, number: int, tables: Iterable[str]) -> Computed | None:
    """The shard's results, if they and its parts of `tables` are whole."""
    try:
        with folder.checkpoint(f"shard-{number}.npz").open("rb") as file, np.load(file) as arrays:
            if any(arrays[table] != _part_checksum(folder, table, number) for table in tables):
                return None
            sums = Sums(*(arrays[name] for name in Sums._fields))
            return Computed(sums, **{name: arrays[name] for name in BY_SETTING})
    except DAMAGE:
        return None


def save_settled(folder: OutputFolder, row: int, settled: Settled) -> None:
    with folder.writing(folder.checkpoint(f"effort-{row}.json")) as path:
        path.write_text(json.dumps(settled), encoding="utf-8")


def load_settled(folder: OutputFolder, row: int) -> Settled | None:
    try:
        return Settled(*json.loads(folder.checkpoint(f"effort-{row}.json").read_bytes()))
    except DAMAGE:
        return None


def _part_checksum(folder: OutputFolder, table: str, number: int) -> str:
    name = part_name(table, number)
    return FileRecord.of(name, folder.staged(name)).sha256
