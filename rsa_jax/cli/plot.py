"""The `plot` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsa_jax.cli.options import FigureFormat, Format, People
from rsa_jax.cli.startup import starting
from rsa_jax.errors import InputError


def plot(
    folder: Annotated[Path, Argument(help="The folder of a run or a sweep.")],
    out: Annotated[Path | None, Option(help="The file to write. Default: the folder's name, here.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace that file.")] = False,
    figure: Format = FigureFormat.png,
    people: People = None,
    run: Annotated[int | None, Option(help="Look inside this one run.")] = None,
    measure: Annotated[
        list[str] | None, Option(metavar="NAME", help="A measure to draw; may be repeated.")
    ] = None,
    by: Annotated[list[str] | None, Option(metavar="NAME", help="A swept parameter; up to two.")] = None,
    kind: Annotated[str | None, Option(help="curves, parameter or heatmap.")] = None,
    episode: Annotated[int | None, Option(help="Draw a sweep at this episode.")] = None,
    block: Annotated[int | None, Option(help="Draw a sweep at this block.")] = None,
) -> None:
    """Draw a stored result again, without playing it."""
    out = out or Path(f"{folder.resolve().name}.{figure.value}")
    if out.suffix[1:].lower() not in FigureFormat.__members__ or figure.value not in (
        "png",
        out.suffix[1:].lower(),
    ):
        raise InputError(f"{out} must end in .png, .pdf or .svg, and agree with --figure")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; choose another with --out, or replace it with --overwrite")
    if run is not None and any(each is not None for each in (people, measure, by, kind, episode, block)):
        raise InputError("--run draws one run's trials, and takes no options of a summary's figure")
    with starting():
        from rsa_jax.results.result import open_result

    result = open_result(folder)
    drawn = (
        result.plot(measure, by, kind, people=people, episode=episode, block=block)
        if run is None
        else result.plot_run(run)
    )
    try:
        drawn.savefig(out)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    print(f"written to {out}")
