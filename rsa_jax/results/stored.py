"""The tables of a result in a folder. Each file is checked against the manifest when it is read."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rsa_jax.errors import InputError
from rsa_jax.results.folder import is_unfinished
from rsa_jax.results.manifest import MANIFEST, FileRecord, read_manifest
from rsa_jax.written_csv import read_written_csv

OVERVIEWS = ("summary", "diagnostics")
DETAILS = ("trials", "runs", "beliefs", "agents")


@dataclass(frozen=True)
class StoredTables:
    folder: Path
    records: tuple[FileRecord, ...]
    #: For each swept column, whether it holds real numbers.
    real_settings: tuple[bool, ...] = ()

    @property
    def saved(self) -> list[str]:
        return [name for name in DETAILS if self._records_of(name)]

    @property
    def names(self) -> list[str]:
        return [*OVERVIEWS, *self.saved]

    @property
    def files(self) -> list[Path]:
        return [self.folder / record.name for record in self.records]

    def parts(self, name: str) -> Iterator[pd.DataFrame]:
        for record in self._records_of(name):
            file = self.folder / record.name
            # Checked before and after, since another process may replace the folder at any moment.
            self._check(record)
            part = self._read_overview(file) if name in OVERVIEWS else read_part(file)
            self._check(record)
            yield part

    def _read_overview(self, file: Path) -> pd.DataFrame:
        """A CSV file cannot say that a column of whole or missing values is one of floats."""
        table = read_written_csv(
            file,
            ("mean", "se") if file.stem == "summary" else ("numerical_error", "settled_gap", "least_ess"),
        )
        real = [name for name, is_real in zip(table, self.real_settings, strict=False) if is_real]
        return table.astype({name: float for name in real if table[name].dtype.kind == "i"})

    def _records_of(self, table: str) -> list[FileRecord]:
        return [each for each in self.records if each.name.startswith((f"{table}.csv", f"{table}/"))]

    def _check(self, record: FileRecord) -> None:
        if not record.describes(self.folder / record.name):
            raise InputError(
                f"{self.folder / record.name} is no longer this result's: it was changed, replaced or removed"
            )


def stored_files(folder: Path) -> tuple[FileRecord, ...]:
    """The data files of a finished folder. One that has lost any of them is refused."""
    manifest = read_manifest(folder)
    if manifest is None:
        return _files_as_found(folder)
    if not manifest.finished:
        raise _no_result(folder, unfinished=True)
    records = tuple(record for record in manifest.files if not record.name.startswith("figure."))
    for record in records:
        file = folder / record.name
        if not file.is_file():
            raise _lost(folder, f"{record.name} is missing")
        # Tables can be huge, so their checksums wait until they are read.
        if file.stat().st_size != record.size or (file.suffix == ".toml" and not record.describes(file)):
            raise InputError(
                f"{file} is damaged or was edited; remove it and the same command restores it, "
                f"or remove {MANIFEST} to open the folder as it is"
            )
    return records


def read_trials(folder: Path) -> list[pd.DataFrame]:
    """The parts of the trials in an output folder, or in a folder of parts. One of ours must be whole."""
    is_parts = not (folder / "trials").is_dir() and any(folder.glob("part-*.parquet"))
    owner = folder.absolute().parent if is_parts and folder.absolute().name == "trials" else folder
    if (owner / MANIFEST).exists() or is_simulation(owner):
        return list(StoredTables(owner, stored_files(owner)).parts("trials"))
    return [
        read_part(file) for file in sorted((folder if is_parts else folder / "trials").glob("part-*.parquet"))
    ]


def read_part(file: Path) -> pd.DataFrame:
    try:
        return pq.ParquetFile(file).read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is damaged: {error}") from None


def is_simulation(folder: Path) -> bool:
    return (folder / "summary.csv").is_file() and (folder / "experiment.toml").is_file()


def _files_as_found(folder: Path) -> tuple[FileRecord, ...]:
    """Without a manifest, the tables can only be checked against each other."""
    if not is_simulation(folder):
        raise _no_result(folder, is_unfinished(folder) or (folder / ".unfinished" / ".command").exists())
    if not (folder / "diagnostics.csv").is_file():
        raise _lost(folder, "diagnostics.csv is missing")
    summary = read_written_csv(folder / "summary.csv")
    if not {"measure", "n"} <= set(summary):
        raise _no_result(folder, unfinished=False)
    parts = {name: sorted(file.name for file in (folder / name).glob("part-*.parquet")) for name in DETAILS}
    _check_parts(folder, parts, summary)
    _check_rows(folder, parts, summary)
    names = ["summary.csv", "diagnostics.csv", "experiment.toml"]
    names += [f"{name}/{part}" for name, own in parts.items() for part in own]
    return tuple(FileRecord.of(name, folder / name) for name in names)


def _check_parts(folder: Path, parts: dict[str, list[str]], summary: pd.DataFrame) -> None:
    """All tables have the same parts, and `runs` is there if any table is."""
    # A sweep's summary has a status, and only a sweep or exact curves may go without details.
    required = ["trials", "runs"] if "status" not in summary and summary["n"].any() else []
    every_part = set().union(*parts.values())
    for name, own in parts.items():
        if name in required and not own:
            raise _lost(folder, f"{name}/ is missing")
        if (own or name == "runs") and (missing := every_part - set(own)):
            raise _lost(folder, f"{name}/{min(missing)} is missing")


def _check_rows(folder: Path, parts: dict[str, list[str]], summary: pd.DataFrame) -> None:
    """`runs` has a row for each value that the summary counts, and `trials` at least one for each length."""
    rows = {name: sum(_count_rows(folder / name / part) for part in own) for name, own in parts.items()}
    # Each setting that was computed has one stretch of rows for its accuracy.
    stretches = summary.loc[summary["measure"] != summary["measure"].shift(), "measure"]
    computed = (read_written_csv(folder / "diagnostics.csv")["status"] == "ok").sum()
    if (stretches == "accuracy").sum() < computed or rows["runs"] > summary["n"].sum():
        raise _lost(folder, "summary.csv is cut short")
    least = {"runs": summary["n"].sum(), "trials": summary.loc[summary["measure"] == "length", "n"].sum()}
    for name, needed in least.items():
        if parts[name] and rows[name] < needed:
            raise _lost(folder, f"{name}/ has fewer rows than the summary needs")


def _count_rows(file: Path) -> int:
    try:
        return pq.read_metadata(file).num_rows
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is damaged: {error}") from None


def _no_result(folder: Path, unfinished: bool) -> InputError:
    if unfinished:
        return InputError(f"{folder} is unfinished; the command that started it resumes it")
    return InputError(f"{folder} holds no simulation's result")


def _lost(folder: Path, what: str) -> InputError:
    option = "" if (folder / MANIFEST).exists() else ", given --overwrite"
    return InputError(
        f"{folder} has lost part of its data: {what}; the command that wrote it restores it{option}"
    )
