"""Records of finished work in an unfinished folder. One that is damaged counts as missing."""

from collections.abc import Iterable
from zipfile import BadZipFile

import numpy as np

from rsa_jax.measures.sums import Sums
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.manifest import FileRecord
from rsa_jax.results.storage import part_name
from rsa_jax.runner.shards import Computed, Diagnostics

DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile, NotImplementedError)


def save_shard(folder: OutputFolder, number: int, computed: Computed, tables: Iterable[str]) -> None:
    """Call this once the shard's parts of `tables` are staged, since it marks the shard as done."""
    arrays = computed.sums._asdict() | computed.diagnostics._asdict()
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
            return Computed(sums, Diagnostics(*(arrays[name] for name in Diagnostics._fields)))
    except DAMAGE:
        return None


def _part_checksum(folder: OutputFolder, table: str, number: int) -> str:
    name = part_name(table, number)
    return FileRecord.of(name, folder.staged(name)).sha256
