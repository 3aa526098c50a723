"""An output folder that is never half written, never overwritten unasked, and used by one process."""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from filelock import FileLock, Timeout

from rsa_jax.errors import InputError, RsaJaxError

#: Everything that a command may write. summary.csv comes last, and so marks a complete folder.
OUTPUTS = (
    "trials",
    "runs",
    "beliefs",
    "agents",
    "diagnostics.csv",
    "estimates.csv",
    "entropy.csv",
    "ngrams.csv",
    "parts_of_speech.csv",
    "post_test_overlap.csv",
    "report.txt",
    "figure.png",
    "experiment.toml",
    "summary.csv",
)
STAGING = ".unfinished"
STAMP = ".command"


class OutputFolder:
    """Files are written under `staging`, and `publish` moves them into place.

    With a `fingerprint` of the command, staged work outlives an interruption, and the same
    command finds it there. A finished folder has no hidden files: its experiment.toml holds the fingerprint.
    """

    def __init__(self, path: str | Path, overwrite: bool = False, fingerprint: str | None = None) -> None:
        self.path, self.overwrite, self.fingerprint = Path(path), overwrite, fingerprint
        self.staging = self.path / STAGING
        self._lock = FileLock(self.path / ".lock")
        self._created = [each for each in (self.path, *self.path.parents) if not os.path.exists(each)]

    @property
    def complete(self) -> bool:
        """Whether this very command has already finished here."""
        return self._published and (self.path / "summary.csv").exists() and not self.overwrite

    @property
    def taken(self) -> bool:
        """Whether the folder holds another command's results, finished or not."""
        if self._staged:
            return False
        finished = any((self.path / name).exists() for name in OUTPUTS) and not self._published
        return finished or (self.staging / STAMP).exists()

    def __enter__(self) -> Self:
        self._refuse_if_taken()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path} is being written by another process") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        try:
            self._refuse_if_taken()
            if self._staged and (self.staging / ".ready").exists():
                self.publish()
            if self.staging.exists() and not self._staged:
                shutil.rmtree(self.staging)
            if not self.complete:
                self.staging.mkdir(exist_ok=True)
                if self.fingerprint:
                    self.write_text(STAMP, self.fingerprint)
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        # Work that ended in a refusal would only stand in the way of the corrected command.
        if not self.fingerprint or (isinstance(error, RsaJaxError) and not any(self.staging.glob(".sums/*"))):
            shutil.rmtree(self.staging, ignore_errors=True)
        self._leave()
        if isinstance(error, OSError):
            again = "; the same command resumes" if self.fingerprint else ""
            raise InputError(f"cannot write to {self.path}: {error.strerror or error}{again}") from error

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        """Stage a file whole or not at all."""
        final, temporary = self.staging / name, self.staging / f".writing-{name.replace('/', '-')}"
        final.parent.mkdir(exist_ok=True)
        writer(temporary)
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(final)

    def write_text(self, name: str, text: str) -> None:
        self.write(name, lambda path: path.write_text(text, encoding="utf-8"))

    def publish(self) -> None:
        """Move the staged files into place. If this is interrupted, doing it again finishes it."""
        ready = self.staging / ".ready"
        if not ready.exists():
            staged = [each.name for each in self.staging.iterdir() if not each.name.startswith(".")]
            self.write_text(ready.name, json.dumps(staged))
        names = json.loads(ready.read_text())
        for name in (*reversed(OUTPUTS), *names):
            if name not in names or (self.staging / name).exists():
                _remove(self.path / name)
        for name in sorted(names, key=lambda name: name == "summary.csv"):
            if (self.staging / name).exists():
                (self.staging / name).replace(self.path / name)
        _remove(self.staging / STAMP)
        shutil.rmtree(self.staging)

    @property
    def _staged(self) -> bool:
        return self._is_stamped(self.staging / STAMP)

    @property
    def _published(self) -> bool:
        return self._is_stamped(self.path / "experiment.toml")

    def _is_stamped(self, file: Path) -> bool:
        return bool(self.fingerprint and file.is_file() and self.fingerprint.encode() in file.read_bytes())

    def _leave(self) -> None:
        """Remove the lock, and any folder that was made for nothing."""
        # Unlinked while still held, so that it is never another process's lock that goes.
        with suppress(OSError):
            Path(self._lock.lock_file).unlink()
        self._lock.release()
        with suppress(OSError):
            for folder in self._created:
                folder.rmdir()

    def _refuse_if_taken(self) -> None:
        if self.taken and not self.overwrite:
            raise InputError(
                f"{self.path} holds the results of another command, or of other code or versions; "
                "choose another folder, or replace them with --overwrite (overwrite=True)"
            )


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
