"""The `compare` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rsa_jax.cli.options import Changes, Out, Overwrite, assignments, default_folder, load_changed
from rsa_jax.cli.startup import starting
from rsa_jax.errors import InputError, unknown
lazy from rsa_jax.fitting.model import Model


def compare(
    data: Annotated[Path, Argument(help="A run's folder, or a file with a row for each trial.")],
    experiments: Annotated[list[str], Argument(help="Presets, TOML files or the folders of fits.")],
    free: Annotated[
        list[str] | None,
        Option(
            metavar="[EXPERIMENT=]NAME,...",
            help="Parameters to fit, in one model or in all; may be repeated.",
        ),
    ] = None,
    changes: Changes = None,
    folds: Annotated[int, Option(help="How many parts the games are dealt into.")] = 5,
    column: Annotated[
        list[str] | None, Option(metavar="KIND=NAME", help="A file's own name for a column, as in text=said.")
    ] = None,
    seed: Annotated[int, Option(help="Seed of the engine's samples and the folds.")] = 0,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Rank models by their likelihood on games that were held out from their fitting."""
    if len(set(experiments)) < len(experiments):
        raise InputError("an experiment is named twice; copy it to a file of another name")
    names: dict[str, list[str]] = {each: [] for each in experiments}
    for owner, _, listed in (text.rpartition("=") for text in free or ()):
        if owner and owner not in names:
            raise unknown("experiment in --free", owner, names)
        for each in [owner] if owner else names:
            names[each] += listed.split(",")
    models = {name: Model(load_changed(name, changes), dict.fromkeys(own)) for name, own in names.items()}
    if not data.exists():
        raise InputError(f"no such file or folder: {data}")

    with starting():
        from rsa_jax.fitting import comparison
        from rsa_jax.fitting.result import input_files
        from rsa_jax.results.folder import OutputFolder
        from rsa_jax.results.storage import write_table

    inputs = [file for model in models.values() for file in input_files(model.experiment, data)]
    folder_at = partial(OutputFolder, names=["comparison.csv"], overwrite=overwrite, inputs=inputs)
    with folder_at(out) if out else default_folder("comparison", folder_at) as folder:
        table = comparison.compare(
            models, data, folds=folds, columns=assignments("--column", column), seed=seed
        )
        write_table(folder, "comparison", table)
        folder.publish()
    typer.echo(f"Log likelihood a trial in held-out games, {folds} folds, best first\n")
    typer.echo(f"{table.to_string(index=False, float_format='{:.4f}'.format)}\n\nwritten to {folder.path}")
