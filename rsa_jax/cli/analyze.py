"""The `analyze` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rsa_jax.cli.options import FigureFormat, Format, Out, Overwrite, default_folder, layout
lazy from rsa_jax.corpora import analysis
lazy from rsa_jax.corpora.analysis import Analysis
lazy from rsa_jax.corpora.columns import ALIASES
lazy from rsa_jax.results.summary import CONTRASTS

SHOWN_ROWS = 48


def analyze(
    context: typer.Context,
    corpus: Annotated[
        Path, typer.Argument(help="A refbank folder, a run's folder, or a file of messages or trials.")
    ],
    out: Out = None,
    overwrite: Overwrite = False,
    figure: Format = FigureFormat.png,
    post_test: Annotated[
        Path | None, typer.Option(help="A file of descriptions that were written after the game.")
    ] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A measure or module:function, in place of the default ones."),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Measure each value of this column apart.")
    ] = None,
    tag: Annotated[
        bool, typer.Option("--tag", help="Add parts of speech and clauses (needs spaCy).")
    ] = False,
    content_words: Annotated[
        bool, typer.Option("--content-words", help="Ignore English function words in overlap and alignment.")
    ] = False,
    permutations: Annotated[int, typer.Option(help="Shuffles in the entropy test; 0 skips it.")] = 200,
    seed: Annotated[int, typer.Option(help="The seed of those shuffles.")] = 0,
    game: Annotated[str | None, layout("The dyad or network.")] = None,
    block: Annotated[str | None, layout("The number of the round or repetition.")] = None,
    text: Annotated[str | None, layout("The message.")] = None,
    trial: Annotated[str | None, layout("The trial's number or id.")] = None,
    target: Annotated[str | None, layout("The object described; marks trials if --trial does not.")] = None,
    role: Annotated[str | None, layout("Whether the speaker or a listener wrote the message.")] = None,
    episode: Annotated[str | None, layout("The number of the partner, where partners change.")] = None,
    room: Annotated[str | None, layout("The room, where several pairs of a game play at once.")] = None,
    speaker: Annotated[
        str | None, layout("The player who wrote the message, or the trial's speaker.")
    ] = None,
    listener: Annotated[str | None, layout("The trial's listener.")] = None,
    response: Annotated[str | None, layout("The object that the listener chose.")] = None,
    correct: Annotated[str | None, layout("True where the listener chose the target.")] = None,
    exclude: Annotated[str | None, layout("True for trials to leave out.")] = None,
    irrelevant: Annotated[str | None, layout("True for messages to leave out.")] = None,
    phase: Annotated[str | None, layout("Reads post_test for descriptions written after the game.")] = None,
    condition: Annotated[str | None, layout("The condition, or a post-test's audience.")] = None,
    speaker_role: Annotated[str | None, layout("The role column's word for a speaker.", "VALUE")] = None,
    listener_role: Annotated[str | None, layout("The role column's word for a listener.", "VALUE")] = None,
    trials_per_block: Annotated[int | None, layout("For files that do not mark their trials.", "N")] = None,
) -> None:
    """Measure people's reference games as simulated ones are measured.

    The options from --game on describe a file of messages, which needs columns for game, block, text,
    and trial or target. Columns with the usual names are found unasked, and '' turns one off.
    """
    result = analysis.analyze(
        corpus,
        measures=measure or None,
        by=by or (),
        tag=tag,
        content_words_only=content_words,
        permutations=permutations,
        seed=seed,
        post_test=post_test,
        columns={name: context.params[name] for name in ALIASES if context.params[name] is not None},
        speaker_role=speaker_role,
        listener_role=listener_role,
        trials_per_block=trials_per_block,
    )
    out = (
        out
        or default_folder(
            corpus.resolve().stem, partial(result.output_folder, overwrite=overwrite, figure=figure.value)
        ).path
    )
    folder = result.save(out, overwrite=overwrite, figure=figure.value)
    typer.echo(f"{_overview(result)}\n\nwritten to {folder}")


def _overview(result: Analysis) -> str:
    summary = result.summary[~result.summary["measure"].isin(CONTRASTS)]
    keys = [name for name in summary if name not in ("measure", "mean", "se", "n")]
    means = summary.pivot(index=keys, columns="measure", values="mean")[summary["measure"].unique()]
    parts = {"Means over games": means.rename_axis(columns=None).reset_index()}
    if "entropy" in result.tables:
        parts["Entropy of a game's words, and its range after shuffling"] = result.tables["entropy"]
    style = {"index": False, "na_rep": "", "float_format": "{:.3f}".format, "max_rows": SHOWN_ROWS}
    tables = (f"{title}\n{table.to_string(**style)}" for title, table in parts.items())
    return "\n\n".join([result.corpus.describe(), *tables])
