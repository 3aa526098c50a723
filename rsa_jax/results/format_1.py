"""Folders in format 1 have no manifest. Their provenance says which files we wrote, and in what form."""

import io
import math
import re
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import SECTIONS, read_toml
from rsa_jax.results.manifest import FileRecord, Manifest
from rsa_jax.written_csv import read_written_csv, write_csv

#: Where a swept name was one of these, the table's own column took its place.
TRIAL_COLUMNS = frozenset(
    """run episode block trial phase speaker listener target utterance response length correct context
    condition speaker_community listener_community p_utterance p_response""".split()  # noqa: SIM905
)
SUMMARY_COLUMNS = {"measure", "episode", "block", "mean", "se", "n", "status"}
PARTS = "part-" + "[0-9]" * 7 + ".parquet"
#: The built-in measures, which are the only ones in the summary of an experiment without code.
MEASURES = re.compile(
    r"length|accuracy|reduction|jump|generalisation|(in|out)_group_(length|accuracy)|out_minus_in|membership"
    r"|alignment_(within|across)_(pairs|communities)|commonest_share|conventions|(time_to_)?consensus"
    r"|(own|their)_convention_(within|across)"
)
#: Figures were a whole number of panels wide, each of this many pixels.
PANEL_WIDTH = 690


def inferred_manifest(folder: Path) -> Manifest:
    """The files that a format 1 `run`, `sweep` or `fit` wrote. `analyze` left no provenance."""
    try:
        experiment = read_toml(folder / "experiment.toml")
    except InputError:
        return Manifest()
    provenance = experiment.get("provenance", {})
    if provenance.get("format") != 1 or "rsa_jax" not in provenance:
        return Manifest()
    checks: dict[str, Callable[[Path], bool]]
    if "fit_seed" in provenance:
        main, tables = "estimates.csv", {"trials": "log_p_utterance"}
        checks = {
            main: partial(_is_our_csv, {"parameter", "estimate", "identified"}),
            "diagnostics.csv": partial(_is_our_csv, set()),
            "report.txt": lambda file: file.read_bytes().startswith(f"{experiment['name']}, fitted".encode()),
        }
    else:
        main, tables = "summary.csv", {"trials": "phase", "runs": "value"}
        tables |= {"beliefs": "meaning"} if "beliefs" in experiment.get("record", ()) else {}
        tables |= {"agents": "community"} if "vary" in experiment else {}
        checks = {
            main: partial(_is_our_summary, experiment),
            "diagnostics.csv": partial(_is_our_diagnostics, experiment),
        }
    checks |= {"figure.png": _is_our_figure, "experiment.toml": _is_our_experiment}
    for table, column in tables.items():
        for file in sorted((folder / table).glob(PARTS)):
            checks[f"{table}/{file.name}"] = partial(_is_our_part, column, provenance["rsa_jax"])
    names = [name for name, is_ours in checks.items() if _passes(is_ours, folder / name)]
    # An experiment.toml with no results beside it is a user's copy.
    if names == ["experiment.toml"]:
        return Manifest()
    return Manifest(tuple(FileRecord.of(name, folder / name) for name in names))


def _passes(check: Callable[[Path], bool], file: Path) -> bool:
    try:
        return file.is_file() and check(file)
    except ValueError, KeyError, OSError, struct.error, pa.ArrowException:
        return False


def _is_our_csv(columns: set[str], file: Path) -> bool:
    table, again = read_written_csv(file), io.BytesIO()
    write_csv(table, again)
    return columns <= set(table) and again.getvalue() == file.read_bytes()


def _is_our_summary(experiment: dict[str, Any], file: Path) -> bool:
    if not _is_our_csv(SUMMARY_COLUMNS - {"status"}, file):
        return False
    summary, has_code = read_written_csv(file), any(":" in each for each in experiment.get("measures", ()))
    known = has_code or all(MEASURES.fullmatch(str(name)) for name in summary["measure"].unique())
    return known and set(summary) <= {*experiment.get("grid", ()), *SUMMARY_COLUMNS}


def _is_our_diagnostics(experiment: dict[str, Any], file: Path) -> bool:
    sizes = [len(values) for values in experiment.get("grid", {}).values()]
    settings = max(sizes, default=1) if experiment.get("grid_mode") == "rows" else math.prod(sizes)
    return _is_our_csv({"status", "engine", "effort"}, file) and len(read_written_csv(file)) == settings


def _is_our_part(column: str, version: str, file: Path) -> bool:
    metadata = pq.read_metadata(file)
    if not {"run", column} <= set(metadata.schema.names):
        return False
    # From 0.2.0 on only `run` had statistics, whereas other writers give them to every column.
    chunks = [
        metadata.row_group(group).column(metadata.num_columns - 1) for group in range(metadata.num_row_groups)
    ]
    return version == "0.1.0" or all(each.compression == "ZSTD" and not each.is_stats_set for each in chunks)


def _is_our_figure(file: Path) -> bool:
    image = file.read_bytes()
    (width,) = struct.unpack(">I", image[16:20])
    # Matplotlib rounds some widths down by a pixel.
    return b"Matplotlib" in image[:200] and (width + 1) % PANEL_WIDTH <= 1


def _is_our_experiment(file: Path) -> bool:
    """Every key had a comment at the same column, which an edit seldom keeps."""
    keys, _, tables = file.read_text(encoding="utf-8").partition("\n\n[")
    headings = {"", *(f"# {title}" for title in SECTIONS.values())}
    for line in set(keys.splitlines()) - headings:
        assignment, _, comment = line.rpartition("  # ")
        if line != f"{assignment.rstrip():<32}  # {comment}":
            return False
    return "#" not in tables.rpartition("provenance]")[2]
