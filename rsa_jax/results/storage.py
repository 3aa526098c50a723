"""The files of an output folder."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from rsa_jax.errors import InputError
from rsa_jax.experiment.loading import FORMAT, to_toml
from rsa_jax.experiment.schema import Experiment
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.summary import CONTRASTS
from rsa_jax.tabular import write_csv

#: A sweep with more settings than this is drawn from each measure's last value.
MOST_CURVES = 40
UNPLOTTED = ("in_group_accuracy", "out_group_accuracy", "time_to_consensus", "jump", "generalisation")


@cache
def provenance() -> dict[str, Any]:
    return {"format": FORMAT} | {name: version(name) for name in ("rsa_jax", "jax", "numpyro", "numpy")}


def title(experiment: Experiment) -> str:
    unit = "dyads" if experiment.agents == 2 else "networks"
    return f"{experiment.name}, " + (
        "exact" if experiment.exact else f"{experiment.runs:,} {unit}" + " a setting" * bool(experiment.grid)
    )


def part_name(table: str, number: int) -> str:
    return f"{table}/part-{number:07}.parquet"


def write_part(folder: OutputFolder, table: str, number: int, part: pd.DataFrame) -> None:
    arrow = pa.Table.from_pandas(part, preserve_index=False)
    # One index width, so that all parts have one schema however many categories each has.
    fields = [
        each.with_type(pa.dictionary(pa.int32(), pa.string())) if pa.types.is_dictionary(each.type) else each
        for each in arrow.schema
    ]
    arrow = arrow.cast(pa.schema(fields))
    folder.write(part_name(table, number), lambda path: pq.write_table(arrow, path, write_statistics=["run"]))


def read_parts(folder: Path) -> Iterator[pd.DataFrame]:
    for file in sorted(folder.glob("part-*.parquet")):
        try:
            yield pq.ParquetFile(file).read().to_pandas()
        except pa.ArrowInvalid as error:
            raise InputError(f"{file} is damaged: {error}") from None


def worth_plotting(summary: pd.DataFrame, kind: str | None = None) -> pd.DataFrame:
    """The measures of the default figure: curves where they can be drawn, else contrasts too."""
    swept = list(summary.columns[: list(summary.columns).index("measure")])
    levels = sorted((summary[name].nunique() for name in swept), reverse=True)
    curves = kind == "curves" or (
        kind is None and all(n <= most for n, most in zip(levels, (10, 4, *[1] * len(levels)), strict=False))
    )
    left_out = (*UNPLOTTED, *CONTRASTS) if curves else (*UNPLOTTED, "in_group_length", "out_group_length")
    return summary[~summary["measure"].isin(left_out) & summary["mean"].notna()]


def finish(
    folder: OutputFolder,
    experiment: Experiment,
    versions: Mapping[str, Any],
    pages: Iterable[tuple[pd.DataFrame, pd.DataFrame]],
) -> None:
    """Write the summary and diagnostics page by page, then the figure and the experiment, and publish."""
    from rsa_jax.results.plots import last_cells, plot_sweep

    shown = []
    with (
        (folder.staging / "summary.csv").open("wb") as summaries,
        (folder.staging / "diagnostics.csv").open("wb") as checks,
    ):
        for number, (summary, diagnostics) in enumerate(pages):
            write_csv(summary, summaries, header=number == 0)
            write_csv(diagnostics, checks, header=number == 0)
            many = number > 0 or len(diagnostics) > MOST_CURVES
            shown.append(last_cells(summary).drop(columns=["n", "status"]) if many else summary)
    rows = worth_plotting(pd.concat(shown))
    if len(rows):
        plot_sweep(rows, title(experiment)).savefig(folder.staging / "figure.png")
    folder.write(
        "experiment.toml", lambda path: path.write_text(to_toml(experiment, versions), encoding="utf-8")
    )
    folder.publish()
