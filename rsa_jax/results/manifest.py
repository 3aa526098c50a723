"""The list of the files that we wrote to a folder. Their checksums are the proof that they are ours."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from rsa_jax.errors import InputError

MANIFEST = "rsa_jax_manifest.json"
#: A file, or a part of a table. No such name leads out of the folder.
FILE_NAME = re.compile(r"(\w+/)?\w[\w.-]*", re.ASCII)


class FileRecord(NamedTuple):
    #: The path within the output folder.
    name: str
    size: int
    sha256: str

    @classmethod
    def of(cls, name: str, file: Path) -> Self:
        with file.open("rb") as content:
            return cls(name, file.stat().st_size, hashlib.file_digest(content, "sha256").hexdigest())

    def describes(self, file: Path) -> bool:
        return file.is_file() and file.stat().st_size == self.size and self.of(self.name, file) == self


@dataclass(frozen=True)
class Manifest:
    files: tuple[FileRecord, ...] = ()
    #: Identifies the `run` or `sweep` that wrote the files.
    fingerprint: str | None = None
    #: False while one result replaces another. `files` then lists the files of both.
    finished: bool = True

    def to_json(self) -> str:
        files = [record._asdict() for record in self.files]
        return json.dumps(
            {"fingerprint": self.fingerprint, "finished": self.finished, "files": files}, indent=1
        )


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    if not os.path.exists(path):
        return None
    try:
        values = json.loads(path.read_bytes())
        files = tuple(FileRecord(**record) for record in values["files"])
        if all(FILE_NAME.fullmatch(record.name) for record in files):
            return Manifest(files, values["fingerprint"], values["finished"])
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        pass
    raise InputError(
        f"{path} is damaged, so no file there can be replaced; remove it to open the folder unchecked"
    )
