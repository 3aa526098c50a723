"""The `predict` command."""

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
    default_folder,
    load_swept,
)
from rsa_jax.cli.startup import in_background, starting
from rsa_jax.errors import OK, ComputeError
lazy from rsa_jax.results.histories import name_of, read_history
lazy from rsa_jax.results.predicting import answer, settings_to_predict
lazy from rsa_jax.runner.question import Question


def predict(
    experiment: ExperimentName,
    history: Annotated[
        Path | None, Option(metavar="CSV", help="The agent's past trials, or a run's folder with --agent.")
    ] = None,
    changes: Changes = None,
    grid: GridAxes = None,
    grid_file: GridFile = None,
    partner: Annotated[str | None, Option(help="Whom it faces. Default: its latest partner.")] = None,
    community: Annotated[str | None, Option(help="That partner's community, or unknown.")] = None,
    context: Annotated[str | None, Option(help="The objects on display. Default: all.")] = None,
    agent: Annotated[str | None, Option(help="Whose history to take from a table of games.")] = None,
    run: Annotated[str | None, Option(help="Which game of that table.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    figure: Format = FigureFormat.png,
) -> None:
    """Print and draw the literal listener, the speaker and the listener, before play or after a history."""
    loaded = load_swept(experiment, changes, grid, grid_file)
    settings = settings_to_predict(loaded)
    with starting():
        question = Question(read_history(history, agent, run), name_of(partner), community, context)
        # A large grid's tables would take longer to pass between processes than the imports take.
        answers = in_background(partial(answer, loaded, settings, question), wanted=len(settings) < 10_000)
        from rsa_jax.results import prediction_plots  # noqa: F401
        from rsa_jax.results.prediction import Prediction

    prediction = Prediction(loaded, settings, answers())
    inputs = [history, *history.glob("trials/*.parquet"), *history.glob("experiment.toml")] if history else []
    folder_at = partial(prediction.output_folder, overwrite=overwrite, inputs=inputs, figure=figure.value)
    with folder_at(out) if out else default_folder(f"{loaded.name}-predict", folder_at) as folder:
        print(f"{loaded.name}, {len(settings):,} settings" if loaded.grid else loaded.name)
        print(f"\n{prediction}\n", flush=True)
        prediction.write(folder)

    diagnostics = prediction.diagnostics
    if diagnostics["numerical_error"].max() > 0:
        print(f"beliefs are sampled; the numerical error is about {diagnostics['numerical_error'].max():.3f}")
    print(f"written to {folder.path}")
    failed = diagnostics["status"][diagnostics["status"] != OK]
    if len(failed):
        raise ComputeError(
            f"{len(failed):,} settings have no numbers (the first: {failed.iloc[0]}); see diagnostics.csv"
        )
