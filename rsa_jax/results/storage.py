"""Writing the files of an output folder."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
lazy from matplotlib.backends.backend_agg import FigureCanvasAgg
lazy from matplotlib.figure import Figure

from rsa_jax.experiment.loading import FORMAT, to_toml
from rsa_jax.experiment.schema import Experiment
from rsa_jax.results.folder import OutputFolder
from rsa_jax.versions import package_versions
from rsa_jax.written_csv import write_csv
lazy from rsa_jax.results.summary_plots import MOST_CURVES, last_cells, plot_beside_people, plot_sweep

#: The key of an experiment.toml's provenance that identifies the command which wrote its folder.
FINGERPRINT = "fingerprint"
#: The files that every simulation writes, besides its figure.
RESULT_FILES = ("summary.csv", "diagnostics.csv", "experiment.toml")
#: At most this many parts wait in memory to be written.
MOST_WAITING = 4


def provenance() -> dict[str, Any]:
    return {"format": FORMAT} | package_versions()


def title(experiment: Experiment) -> str:
    unit = "dyads" if experiment.agents == 2 else "networks"
    return f"{experiment.name}, " + (
        "exact" if experiment.exact else f"{experiment.runs:,} {unit}" + " a setting" * bool(experiment.grid)
    )


def part_name(table: str, number: int) -> str:
    return f"{table}/part-{number:07}.parquet"


def write_part(folder: OutputFolder, table: str, number: int, part: pd.DataFrame) -> None:
    arrow = pa.Table.from_pandas(part, preserve_index=False)
    whole = [name for name, kind in part.dtypes.items() if isinstance(kind, np.dtype) and kind.kind in "ib"]
    # One index width, so that all parts have one schema however many categories each has.
    categories = pa.dictionary(pa.int32(), pa.string())
    fields = [
        pa.field(
            each.name, categories if pa.types.is_dictionary(each.type) else each.type, each.name not in whole
        )
        for each in arrow.schema
    ]
    # Whole numbers are written several times faster plain and without gaps, and zstd makes them smaller too.
    options = {
        "compression": "zstd",
        "use_dictionary": [name for name in part if name not in whole],
        "write_statistics": ["run"],
    }
    arrow = arrow.cast(pa.schema(fields))
    folder.write(part_name(table, number), lambda path: pq.write_table(arrow, path, **options))


@contextmanager
def background_writer(folder: OutputFolder) -> Iterator[Callable[[str, int, pd.DataFrame], None]]:
    """Gives a `write_part` that works on other cores. All is written when the block ends."""
    waiting: deque[Future[None]] = deque()

    def write(table: str, number: int, part: pd.DataFrame) -> None:
        if len(waiting) == MOST_WAITING:
            waiting.popleft().result()
        waiting.append(threads.submit(write_part, folder, table, number, part))

    with ThreadPoolExecutor(2) as threads:
        yield write
        for future in waiting:
            future.result()


def write_table(folder: OutputFolder, name: str, table: pd.DataFrame) -> None:
    folder.write(f"{name}.csv", lambda path: write_csv(table, path))


def write_figure(folder: OutputFolder, figure: Figure) -> None:
    kind = folder.figure_name.removeprefix("figure.")
    if kind == "png":  # `savefig` would go through every artist twice.
        folder.write(folder.figure_name, FigureCanvasAgg(figure).print_png)
    else:  # Without a date, the same command gives the same bytes.
        undated = {"CreationDate" if kind == "pdf" else "Date": None}
        folder.write(folder.figure_name, lambda path: figure.savefig(path, format=kind, metadata=undated))


def write_experiment(folder: OutputFolder, experiment: Experiment, versions: Mapping[str, Any]) -> None:
    stamp = {FINGERPRINT: folder.fingerprint} if folder.fingerprint else {}
    folder.write_text("experiment.toml", to_toml(experiment, {**versions, **stamp}))


def write_overview(
    folder: OutputFolder,
    experiment: Experiment,
    pages: Iterable[tuple[pd.DataFrame, pd.DataFrame]],
    people: pd.DataFrame | None = None,
) -> None:
    """Write the summary and diagnostics page by page, and then their figure, with any `people`'s summary."""
    shown = []
    with (
        folder.writing(folder.staged("summary.csv")) as summary_path,
        folder.writing(folder.staged("diagnostics.csv")) as diagnostics_path,
        summary_path.open("wb") as summaries,
        diagnostics_path.open("wb") as checks,
    ):
        for number, (summary, diagnostics) in enumerate(pages):
            write_csv(summary, summaries, header=number == 0)
            write_csv(diagnostics, checks, header=number == 0)
            # A heat map needs only the last values, which keeps a large sweep's memory flat.
            many = number > 0 or len(diagnostics) > math.prod(MOST_CURVES)
            shown.append(last_cells(summary).drop(columns=["n", "status"]) if many else summary)
    rows = pd.concat(shown)
    if rows["mean"].notna().any():
        write_figure(
            folder,
            plot_sweep(rows, title(experiment))
            if people is None
            else plot_beside_people(rows, people, title(experiment)),
        )
