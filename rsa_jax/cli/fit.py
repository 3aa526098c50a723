"""The `fit` command."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rsa_jax.cli.options import (
    Changes,
    ExperimentName,
    FigureFormat,
    Format,
    Out,
    Overwrite,
    assignments,
    default_folder,
    layout,
    load_changed,
)
from rsa_jax.cli.startup import starting
from rsa_jax.errors import ComputeError, InputError
lazy from rsa_jax.fitting.model import Model

COLUMNS = (
    "game",
    "episode",
    "block",
    "trial",
    "speaker",
    "listener",
    "target",
    "text",
    "response",
    "context",
)


def fit(
    options: typer.Context,
    experiment: ExperimentName,
    data: Annotated[
        Path, Argument(help="A run's folder or a file of trials; for curves, anything that analyze reads.")
    ],
    free: Annotated[list[str], Option(metavar="NAME[,NAME...]", help="The parameters to estimate.")],
    out: Out = None,
    overwrite: Overwrite = False,
    figure: Format = FigureFormat.png,
    changes: Changes = None,
    to: Annotated[
        str, Option(help="trials, by their likelihood; or curves, by simulation, for free text.")
    ] = "trials",
    method: Annotated[str | None, Option(help="ml, grid, posterior or hierarchical. Default: ml.")] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Estimates for each value of a column, or each game or player."),
    ] = None,
    lapse: Annotated[float | None, Option(help="The same as --set lapse=VALUE.")] = None,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="NAME=LOW:HIGH", help="Where to seek a free parameter.")
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="NAME=VALUES", help="A free parameter's grid, as in sweep.")
    ] = None,
    measure: Annotated[
        list[str] | None, Option(metavar="NAME", help="A measure whose curve to fit; may be repeated.")
    ] = None,
    runs: Annotated[int | None, Option(help="Simulated runs at each setting of a fit to curves.")] = None,
    draws: Annotated[int, Option(help="Posterior draws from each of two chains.")] = 500,
    steps: Annotated[int, Option(help="The most steps toward the maximum.")] = 150,
    folds: Annotated[int | None, Option(help="Also score held-out games, in this many folds.")] = None,
    seed: Annotated[int, Option(help="Seed of the engine's samples, the chains and the folds.")] = 0,
    game: Annotated[str | None, layout("The dyad or network.")] = None,
    episode: Annotated[str | None, layout("The number of the partner, where partners change.")] = None,
    block: Annotated[str | None, layout("The number of the round or repetition.")] = None,
    trial: Annotated[str | None, layout("The trial's number.")] = None,
    speaker: Annotated[str | None, layout("The trial's speaker.")] = None,
    listener: Annotated[str | None, layout("The trial's listener.")] = None,
    target: Annotated[str | None, layout("The object described.")] = None,
    text: Annotated[str | None, layout("The utterance.")] = None,
    response: Annotated[
        str | None, layout("The object that the listener chose; empty for a time-out.")
    ] = None,
    context: Annotated[str | None, layout("The objects on display.")] = None,
) -> None:
    """Fit an experiment's parameters to played games.

    The options from --game on name a file's columns. Those with the usual names are found unasked,
    and '' turns one off.
    """
    loaded = load_changed(experiment, changes)
    bounds = {name: _range(name, each) for name, each in assignments("--range", ranges).items()}
    model = Model(loaded, ",".join(free), lapse=lapse, ranges=bounds)
    if not os.path.exists(data):
        raise InputError(f"no such file or folder: {data}")
    with starting():
        from rsa_jax.fitting import estimation
        from rsa_jax.fitting.result import fit_folder, input_files

    warnings.simplefilter("ignore", estimation.ConvergenceWarning)
    folder_at = partial(
        fit_folder, overwrite=overwrite, inputs=input_files(loaded, data), figure=figure.value
    )
    with folder_at(out) if out else default_folder(f"{loaded.name}-fit", folder_at) as folder:
        result = estimation.fit(
            loaded,
            data,
            model.free,
            method=method,
            lapse=lapse,
            ranges=bounds,
            to=to,
            by=by,
            measures=measure,
            runs=runs,
            grid=assignments("--grid", grid),
            draws=draws,
            steps=steps,
            folds=folds,
            columns={name: options.params[name] for name in COLUMNS if options.params[name] is not None},
            seed=seed,
        )
        result.write(folder)
    print(f"{result.report}\n\nwritten to {folder.path}")
    if not result.converged:
        raise ComputeError(f"the fit did not converge: {result.problem}")


def _range(name: str, text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise InputError(f"--range needs {name}=LOW:HIGH, not {name}={text}") from None
    return low, high
