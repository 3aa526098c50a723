"""`list`, `show`, `run` and `sweep`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from rsa_jax.cli.options import (
    Changes,
    ExperimentName,
    FigureFormat,
    Format,
    GridAxes,
    GridFile,
    Out,
    Overwrite,
    People,
    default_folder,
    load_changed,
    load_swept,
)
from rsa_jax.cli.startup import starting
from rsa_jax.errors import ComputeError, InputError
lazy from rsa_jax.cli.report import summary_text
lazy from rsa_jax.experiment.loading import presets, to_toml
lazy from rsa_jax.experiment.schema import Experiment
lazy from rsa_jax.experiment.settings import expand
lazy from rsa_jax.results.result import Result
lazy from rsa_jax.results.summary_plots import check_beside_people

Runs = Annotated[int | None, Option(help="Dyads or networks for each setting.")]
Seed = Annotated[int | None, Option(help="Seed of the random numbers.")]
Exact = Annotated[bool, Option("--exact", help="Expected curves, with no sampling error.")]


def list_presets() -> None:
    """List the presets."""
    for name, description in presets().items():
        print(f"{name:<21}{description}")


def show(experiment: ExperimentName, changes: Changes = None) -> None:
    """Print an experiment's full TOML, to copy and edit."""
    print(to_toml(load_changed(experiment, changes)), end="")


def run(
    experiment: ExperimentName,
    runs: Runs = None,
    seed: Seed = None,
    changes: Changes = None,
    exact: Exact = False,
    out: Out = None,
    overwrite: Overwrite = False,
    figure: Format = FigureFormat.png,
    people: People = None,
) -> None:
    """Simulate an experiment, and write its summary, trials and figure."""
    loaded = load_changed(experiment, changes, runs=runs, seed=seed, exact=exact or None)
    _execute(loaded, not loaded.grid, False, out, overwrite, None, figure, people)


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
    figure: Format = FigureFormat.png,
    people: People = None,
) -> None:
    """Simulate every setting of a grid. If it is interrupted, the same command resumes it."""
    loaded = load_swept(experiment, changes, grid, grid_file, runs=runs, seed=seed, exact=exact or None)
    if not loaded.grid:
        raise InputError("nothing to sweep; give --grid NAME=VALUES or --grid-file CSV")
    _execute(loaded, keep_trials, keep_runs, out, overwrite, scheduler, figure, people)


def _execute(
    experiment: Experiment,
    trials: bool,
    runs: bool,
    out: Path | None,
    overwrite: bool,
    scheduler: str | None,
    figure: FigureFormat,
    people: Path | None,
) -> None:
    settings = expand(experiment)  # Refuses a bad grid before JAX is imported.
    with starting():
        from rsa_jax.results.result import summary_of_people
        from rsa_jax.results.running import result_in, saved_tables
        from rsa_jax.results.streaming import job_folder
        from rsa_jax.runner.job import Job

    job, saved = Job(experiment, settings), saved_tables(experiment, trials, runs)
    summary = None if people is None else summary_of_people(people, experiment)
    if summary is not None:
        check_beside_people(summary, len(settings))
    folder_at = partial(job_folder, job, saved, overwrite=overwrite, figure=figure.value, people=summary)
    name = experiment.name + "-sweep" * bool(experiment.grid)
    folder = folder_at(out) if out else default_folder(name, folder_at)
    _report(result_in(folder, job, saved, scheduler, None, summary))


def _report(result: Result) -> None:
    print(result.title)
    status = result.diagnostics["status"]
    if result.experiment.grid:
        print(f"{(status == 'ok').sum():,} of {len(status):,} settings computed")
    else:
        print(f"\n{summary_text(result.summary)}\n")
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


def _report_numerical_error(result: Result) -> None:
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
