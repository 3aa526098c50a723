"""An output folder. It is never half written, and only files that we can prove we wrote ever leave it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from rsa_jax.errors import InputError, RsaJaxError, unknown
from rsa_jax.results.format_1 import inferred_manifest
from rsa_jax.results.lock import locked
from rsa_jax.results.manifest import MANIFEST, FileRecord, Manifest, read_manifest

#: Work in progress lies in a hidden folder of this name, followed by the start of the fingerprint.
STAGING = ".rsa_jax-unfinished"
#: There, our files start with this, and then with their kind.
OURS = "rsa_jax."
OUTPUT, CHECKPOINT, PARTIAL = (f"{OURS}{kind}." for kind in ("output", "checkpoint", "partial"))
FIGURE_FORMATS = ("png", "pdf", "svg")
HOW_TO_REPLACE = "choose another folder, or replace them with --overwrite (overwrite=True)"


class OutputFolder:
    """Files are staged while the folder is entered, and `publish` moves them into place.

    `names` are the files and table folders that the command may write besides its `figure`, and `inputs`
    the files that it reads.
    With a `fingerprint` of the command, staged work outlives an interruption, and the same
    command finds it again.
    """

    def __init__(
        self,
        path: str | Path,
        names: Iterable[str],
        overwrite: bool = False,
        fingerprint: str | None = None,
        inputs: Iterable[Path] = (),
        figure: str = "png",
    ) -> None:
        if figure not in FIGURE_FORMATS:
            raise unknown("format of figure", figure, FIGURE_FORMATS)
        self.path, self.overwrite, self.fingerprint = Path(path), overwrite, fingerprint
        self.figure_name = f"figure.{figure}"
        self.names = [*names, self.figure_name]
        self.staging = self.path / (f"{STAGING}-{fingerprint[:24]}" if fingerprint else STAGING)
        self._inputs = {file.resolve() for file in inputs}
        self._undo = ExitStack()

    def check(self) -> None:
        """Refuse, with the cause, if this command may not write here."""
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise InputError(f"cannot write to {self.path}: it is not a folder")
        manifest = self._manifest()
        ours, same_command = self._proven(manifest), self._is_from_this_command(manifest)
        # The same command writes the same files again, and `publish` leaves those untouched.
        self._protect(self.names, ours, () if same_command else ours)
        others = (ours and not same_command) or any(map(_has_work, self._other_stagings()))
        if others and not self.overwrite:
            raise InputError(
                f"{self.path} holds the results of another command, or of other code or versions; "
                f"{HOW_TO_REPLACE}"
            )

    def is_available(self) -> bool:
        try:
            with suppress(OSError):  # Entering the folder reports that.
                self.check()
        except InputError:
            return False
        return True

    def finished_files(self) -> tuple[FileRecord, ...]:
        """What this very command wrote when it last finished here, whether or not it is still there."""
        manifest = self._manifest()
        return manifest.files if manifest.finished and self._is_from_this_command(manifest) else ()

    def __enter__(self) -> Self:
        with self._reporting_failure(), ExitStack() as undo:
            self.check()
            for folder in reversed((self.path, *self.path.parents)):
                if not folder.exists():
                    folder.mkdir(exist_ok=True)
                    undo.callback(_remove_if_empty, folder)
            undo.enter_context(locked(self.path))
            self.check()  # Another process may have finished before the lock was ours.
            for staging in self._other_stagings() + [self.staging] * (not self.fingerprint):
                _clear(staging)
            self.staging.mkdir(exist_ok=True)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        with self._undo, self._reporting_failure():
            # Without a checkpoint, staged files would only stand in the way of a corrected command.
            if not self.fingerprint or (isinstance(error, RsaJaxError) and not self.resumed):
                _clear(self.staging)
            _remove_if_empty(self.staging)
            if isinstance(error, OSError):
                raise error

    @property
    def resumed(self) -> bool:
        return any(self.staging.glob(f"{CHECKPOINT}*"))

    def staged(self, name: str) -> Path:
        """Where an output file waits to be published."""
        return self.staging / (OUTPUT + name.replace("/", "+"))

    def checkpoint(self, name: str) -> Path:
        """Where a record of finished work is kept until the command has published its files."""
        return self.staging / (CHECKPOINT + name)

    @contextmanager
    def writing(self, file: Path) -> Iterator[Path]:
        """Gives a temporary path, which becomes `file` whole or not at all."""
        temporary = self.staging / (PARTIAL + file.name)
        yield temporary
        with temporary.open("rb+") as content:
            os.fsync(content.fileno())
        temporary.replace(file)

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        with self.writing(self.staged(name)) as path:
            writer(path)

    def write_text(self, name: str, text: str) -> None:
        self.write(name, lambda path: path.write_text(text, encoding="utf-8"))

    def discard_work(self) -> None:
        _clear(self.staging)
        self.staging.mkdir(exist_ok=True)

    def publish(self) -> None:
        """Replace our earlier files by the staged ones."""
        staged = sorted(self.staging.glob(f"{OUTPUT}*"))
        new = [FileRecord.of(file.name.removeprefix(OUTPUT).replace("+", "/"), file) for file in staged]
        old = self._proven(self._manifest())
        leaving, arriving = set(old) - set(new), set(new) - set(old)
        self._protect({record.name.partition("/")[0] for record in new}, old, leaving)
        # If this is interrupted, the manifest proves the files of both results.
        self._write_manifest(Manifest((*old, *sorted(arriving)), self.fingerprint, finished=False))
        # summary.csv leaves first and arrives last, so that it never stands beside a mixture.
        for record in sorted(leaving, key=lambda record: record.name != "summary.csv"):
            (self.path / record.name).unlink()
        for table in {Path(record.name).parent for record in leaving} - {Path()}:
            _remove_if_empty(self.path / table)
        for record in sorted(arriving, key=lambda record: record.name == "summary.csv"):
            (self.path / record.name).parent.mkdir(exist_ok=True)
            self.staged(record.name).replace(self.path / record.name)
        self._write_manifest(Manifest(tuple(new), self.fingerprint))
        _clear(self.staging)

    def _manifest(self) -> Manifest:
        return read_manifest(self.path) or inferred_manifest(self.path)

    def _write_manifest(self, manifest: Manifest) -> None:
        with self.writing(self.path / MANIFEST) as path:
            path.write_text(manifest.to_json(), encoding="utf-8")

    def _is_from_this_command(self, manifest: Manifest) -> bool:
        return self.fingerprint is not None and manifest.fingerprint == self.fingerprint

    def _proven(self, manifest: Manifest) -> list[FileRecord]:
        """The listed files that are still as we wrote them. What a link leads to is the user's."""
        root = self.path.resolve()
        return [
            record
            for record in manifest.files
            if (file := root / record.name).resolve() == file and record.describes(file)
        ]

    def _protect(self, names: Iterable[str], ours: list[FileRecord], leaving: Iterable[FileRecord]) -> None:
        """Refuse if an input would leave, or if a user's file stands where one of `names` must go."""
        for record in leaving:
            if (self.path / record.name).resolve() in self._inputs:
                raise InputError(f"{self.path / record.name} is this command's input; choose another folder")
        proven = {self.path / record.name for record in ours}
        for name in names:
            for file in _occupants(self.path / name):
                if file not in proven:
                    raise InputError(
                        f"{file} is in the way, and is not a file as rsa-jax wrote it; "
                        "move it, or choose another folder"
                    )

    def _other_stagings(self) -> list[Path]:
        return [each for each in self.path.glob(f"{STAGING}*") if each != self.staging and each.is_dir()]

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            again = "; the same command resumes" if self.fingerprint and os.path.isdir(self.staging) else ""
            raise InputError(f"cannot write to {self.path}: {error.strerror or error}{again}") from error


def is_unfinished(folder: Path) -> bool:
    return any(map(_has_work, folder.glob(f"{STAGING}*")))


def _occupants(path: Path) -> list[Path]:
    """What stands at a file's place, or would be read as part of a table. Readers skip hidden files."""
    if path.suffix or path.is_symlink() or not path.is_dir():
        return [path] if os.path.lexists(path) else []
    return sorted(each for each in path.iterdir() if not each.name.startswith((".", "_")))


def _has_work(staging: Path) -> bool:
    """Only a command with a fingerprint can take its work up again."""
    return staging.name != STAGING and any(staging.glob(f"{OURS}*"))


def _clear(staging: Path) -> None:
    for file in staging.glob(f"{OURS}*"):
        file.unlink()
    _remove_if_empty(staging)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
