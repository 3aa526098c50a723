"""`list`, `show`, `run` and `sweep`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from rsa_jax.cli.options import (
    Changes,
    ExperimentName,
    GridAxes,
    GridFile,
    Out,
    Overwrite,
    default_folder,
    load_changed,
    load_swept,
)
from rsa_jax.cli.startup import starting
from rsa_jax.errors import ComputeError, InputError

if TYPE_CHECKING:
    from rsa_jax.experiment.schema import Experiment
    from rsa_jax.results.result import Result

Runs = Annotated[int | None, Option(help="Dyads or networks for each setting.")]
Seed = Annotated[int | None, Option(help="Seed of the random numbers.")]
Exact = Annotated[bool, Option("--exact", help="Expected curves, with no sampling error.")]


def list_presets() -> None:
    """List the presets."""
    from rsa_jax.experiment.loading import presets

    for name, description in presets().items():
        print(f"{name:<20}{description}")


def show(experiment: ExperimentName, changes: Changes = None) -> None:
    """Print an experiment's full TOML, to copy and edit."""
    from rsa_jax.experiment.loading import to_toml

    print(to_toml(load_changed(experiment, changes)), end="")


def run(
    experiment: ExperimentName,
    runs: Runs = None,
    seed: Seed = None,
    changes: Changes = None,
    exact: Exact = False,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate an experiment, and write its summary, trials and figure."""
    loaded = load_changed(experiment, changes, runs=runs, seed=seed, exact=exact or None)
    _execute(loaded, not loaded.grid, False, out, overwrite, None)


def sweep(
    experiment: ExperimentName,
    grid: GridAxes = None,
    grid_file: GridFile = None,
    keep_trials: Annotated[bool, Option("--keep-trials", help="Also write every trial.")] = False,
    keep_runs: Annotated[bool, Option("--keep-runs", help="Also write each run's measures.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    runs: Runs = None,
    seed: Seed = None,
    changes: Changes = None,
    exact: Exact = False,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate every setting of a grid. If it is interrupted, the same command resumes it."""
    loaded = load_swept(experiment, changes, grid, grid_file, runs=runs, seed=seed, exact=exact or None)
    if not loaded.grid:
        raise InputError("nothing to sweep; give --grid NAME=VALUES or --grid-file CSV")
    _execute(loaded, keep_trials, keep_runs, out, overwrite, scheduler)


def _execute(
    experiment: "Experiment",
    trials: bool,
    runs: bool,
    out: Path | None,
    overwrite: bool,
    scheduler: str | None,
) -> None:
    from rsa_jax.experiment.settings import expand

    settings = expand(experiment)  # Refuses a bad grid before JAX is imported.
    with starting():
        from rsa_jax.results.running import result_in, saved_tables
        from rsa_jax.results.streaming import job_folder
        from rsa_jax.runner.job import Job

    job, saved = Job(experiment, settings), saved_tables(experiment, trials, runs)
    folder_at = partial(job_folder, job, saved, overwrite=overwrite)
    name = experiment.name + "-sweep" * bool(experiment.grid)
    folder = folder_at(out) if out else default_folder(name, folder_at)
    _report(result_in(folder, job, saved, scheduler, None))


def _report(result: "Result") -> None:
    print(result.title)
    status = result.diagnostics["status"]
    if result.experiment.grid:
        print(f"{(status == 'ok').sum():,} of {len(status):,} settings computed")
    else:
        print(_wide(result.summary))
    _report_numerical_error(result)
    if result.reused:
        print(f"reused from {result.path}, where the same command had finished; --overwrite plays it again")
    else:
        print(f"written to {result.path}")
    if (status != "ok").any():
        failed = status[status != "ok"]
        raise ComputeError(
            f"{len(failed):,} settings have no numbers (the first: {failed.iloc[0]}); see diagnostics.csv"
        )


def _report_numerical_error(result: "Result") -> None:
    """Say so where more runs would not make the curves more exact."""
    diagnostics = result.diagnostics
    errors = diagnostics["numerical_error"][diagnostics["status"] == "ok"]
    if not errors.max() > 0:
        return
    curves = result.summary[result.summary["measure"].isin(["length", "accuracy"])]
    # Each setting's rows start with its first block's length.
    setting = ((curves["measure"] == "length") & (curves["episode"] == 1) & (curves["block"] == 1)).cumsum()
    largest_se = curves["se"].groupby(setting).max().to_numpy()[errors.index]
    larger = errors[errors > largest_se]
    if len(larger):
        which = f"in {len(larger):,} settings, up to" if result.experiment.grid else "about"
        is_set = result.experiment.effort is not None or "effort" in result.experiment.grid
        remedy = "raise effort" if is_set else "a lower tolerance would shrink it"
        print(f"the numerical error ({which} {larger.max():.3f}) exceeds the standard errors; {remedy}")


def _wide(summary: Any) -> str:
    """The curves side by side, then the other measures' last values, each as mean ± se."""
    cells = summary["mean"].map("{:.3f}".format) + summary["se"].map(
        lambda se: f" ± {se:.3f}" if se > 0 else " ± 0    " if se == 0 else ""
    )
    table = summary.assign(value=cells)
    main = table["measure"].isin(["length", "accuracy"])
    curves = table[main].pivot(index=["episode", "block"], columns="measure", values="value")[
        ["length", "accuracy"]
    ]
    rest = table[~main].drop_duplicates(["measure", "episode"], keep="last")
    rest = rest.groupby("measure", sort=False).tail(3 if table["episode"].max() <= 3 else 1)
    rest = rest[["measure", "episode", "block", "value"]]
    text = curves.reset_index().to_string(index=False, max_rows=24)
    return f"\n{text}\n\n{rest.to_string(index=False)}\n" if len(rest) else f"\n{text}\n"
