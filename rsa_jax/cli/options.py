"""The options that commands share, and how they are read."""

import itertools
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rsa_jax.errors import InputError
lazy from rsa_jax.experiment.grid import with_grid
lazy from rsa_jax.experiment.loading import load, parse_value
lazy from rsa_jax.experiment.schema import Experiment
lazy from rsa_jax.results.folder import OutputFolder


class FigureFormat(StrEnum):
    png = "png"
    pdf = "pdf"
    svg = "svg"


Format = Annotated[FigureFormat, Option("--figure", help="The figure's format.")]
People = Annotated[Path | None, Option(metavar="CORPUS", help="People's games, to draw on the same axes.")]
ExperimentName = Annotated[str, Argument(metavar="EXPERIMENT", help="A preset's name or a TOML file.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a key; may be repeated.")
]
GridAxes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUES", help="1,5,10 or START:STOP:COUNT or START:STOP:COUNT:log; may be repeated."
    ),
]
GridFile = Annotated[Path | None, Option(metavar="CSV", help="One setting in each row.")]
Out = Annotated[Path | None, Option(help="The output folder; by default one under results/.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace other results in the output folder.")]


def layout(meaning: str, metavar: str = "COLUMN") -> Any:
    """An option that describes a user's file."""
    return Option(help=meaning, metavar=metavar, show_default=False)


def assignments(option: str, texts: list[str] | None) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise InputError(f"{option} needs NAME=VALUE, not {text!r}")
        if name in found:
            raise InputError(f"{option} gives {name} twice")
        found[name] = value
    return found


def load_changed(source: str, changes: list[str] | None, **options: Any) -> Experiment:
    values = {name: parse_value(text) for name, text in assignments("--set", changes).items()}
    return load(source, **values | {name: value for name, value in options.items() if value is not None})


def load_swept(
    source: str, changes: list[str] | None, grid: list[str] | None, grid_file: Path | None, **options: Any
) -> Experiment:
    loaded = with_grid(load_changed(source, changes, **options), assignments("--grid", grid), grid_file)
    for name in loaded.grid.keys() & assignments("--set", changes).keys():
        raise InputError(f"{name} is both set and swept")
    return loaded


def default_folder(name: str, folder_at: Callable[[Path], OutputFolder]) -> OutputFolder:
    """results/NAME, or the first of NAME-2, NAME-3, ... that the command may write to."""
    stem = "".join(each if each.isalnum() or each == "_" else "-" for each in name) or "experiment"
    for number in itertools.count(1):
        folder = folder_at(Path("results", stem if number == 1 else f"{stem}-{number}"))
        if folder.overwrite or folder.is_available():
            break
    return folder
