"""Every measure on one corpus, and the folder that holds them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
lazy from matplotlib.figure import Figure

from rsa_jax import limits
from rsa_jax.corpora import tagging
from rsa_jax.corpora.arrays import batches
from rsa_jax.corpora.corpus import Corpus
from rsa_jax.corpora.entropy import entropy_test
from rsa_jax.corpora.numbering import Numbered, number, with_silent_agents
from rsa_jax.corpora.post_test import with_post_test
from rsa_jax.corpora.reading import Source, read_corpus
from rsa_jax.corpora.reduction import most_reduced, reduction_rates
from rsa_jax.corpora.sharing import check_speakers, overlap
from rsa_jax.corpora.utterances import Tokenizer, content_words, words
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.building import build_society
from rsa_jax.experiment.changes import has_turnover
from rsa_jax.experiment.code import import_user_code
from rsa_jax.experiment.schema import Experiment, is_code, plain_key
from rsa_jax.measures.curves import Measure, measure, with_measures
from rsa_jax.measures.sums import Sums, add_up
from rsa_jax.registry import MEASURES
from rsa_jax.results import storage
from rsa_jax.results.columns import joined
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.notebook import as_html
from rsa_jax.results.result import Result
from rsa_jax.results.summary import summarize, swept_columns
lazy from rsa_jax.results.summary_plots import NOT_AS_CURVES, plot_summary, plot_sweep

DEFAULT_PERMUTATIONS = 200
DEFAULT_MEASURES = ("overlap", "alignment")


@dataclass(frozen=True)
class Analysis:
    """A corpus and its measures. `tables` holds each one under the name of its CSV file."""

    name: str
    corpus: Corpus
    tables: Mapping[str, pd.DataFrame]
    #: The files and folders that were read, which saving must not replace.
    sources: Sequence[Path]
    #: What the summary was made with.
    measures: Sequence[str | Measure] = ()
    tokenize: Tokenizer = words
    by: Sequence[str] = ()

    @property
    def summary(self) -> pd.DataFrame:
        """The curves, in the form of a simulation's summary."""
        return self.tables["summary"]

    @property
    def trials(self) -> pd.DataFrame:
        """The trials, in the form of a simulation's."""
        return self.corpus.trials

    def _repr_html_(self) -> str:
        return as_html(self.name, {"": self.summary})

    def plot(self) -> Figure:
        """A panel per measure of the summary, except those that a simulation's figure leaves out."""
        summary = self.summary[~self.summary["measure"].isin(NOT_AS_CURVES)]
        by = swept_columns(summary)
        if len(by) > 2 and not self.corpus.result:
            groups = summary[by].astype(str).agg(", ".join, axis="columns").rename(", ".join(by))
            summary = pd.concat([groups, summary.drop(columns=by)], axis="columns")
        # The post-test panel joins the two audiences, so one that stands alone needs another name.
        is_audience = summary["measure"].isin(["in_group_length", "out_group_length"])
        keys = [summary[name] for name in [*swept_columns(summary), "episode"]]
        is_alone = is_audience & (is_audience.groupby(keys).transform("sum") < 2)
        measures = summary["measure"].mask(is_alone, "post_test_" + summary["measure"])
        draw = plot_sweep if self.corpus.result else plot_summary
        return draw(summary.assign(measure=measures), title=self.name)

    def output_folder(self, path: str | PathLike[str], overwrite: bool, figure: str = "png") -> OutputFolder:
        names = [*(f"{name}.csv" for name in self.tables), "trials", "report.txt"]
        return OutputFolder(Path(path), names, overwrite, inputs=self.sources, figure=figure)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False, figure: str = "png") -> Path:
        """Write the tables, the trials, the figure and the report."""
        with self.output_folder(folder, overwrite, figure) as output:
            for name, table in self.tables.items():
                storage.write_table(output, name, table)
            storage.write_part(output, "trials", 0, self.trials)
            output.write_text("report.txt", self.corpus.describe() + "\n")
            storage.write_figure(output, self.plot())
            output.publish()
        return Path(folder)


def analyze(
    path: Source,
    *,
    measures: str | Measure | Sequence[str | Measure] | None = None,
    by: str | Sequence[str] = (),
    tag: bool = False,
    content_words_only: bool = False,
    permutations: int = DEFAULT_PERMUTATIONS,
    seed: int = 0,
    post_test: str | Path | pd.DataFrame | None = None,
    **layout: Any,
) -> Analysis:
    """Read people's games or a simulation's trials, and measure them as a simulation is measured.

    `measures` are names or functions, as in an experiment. They default to those of a simulation's own
    experiment, and otherwise to overlap and alignment. Groups of trials that differ in the `by` columns,
    or in a sweep's settings, are measured apart. `tag` adds parts of speech and clauses, with spaCy.
    `content_words_only` leaves English function words out of the utterances that measures compare.
    `permutations=0` skips the entropy test. `post_test` is a table of descriptions written after the game.
    `read_corpus` describes `path` and the other options.
    """
    if permutations < 0 or seed < 0:
        raise InputError(f"permutations and seed cannot be negative, but are {permutations} and {seed}")
    limits.PERMUTATIONS.check(permutations)
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    corpus = read_corpus(path, keep=[name for name in by if name != "target"], **layout)
    if post_test is not None:
        corpus = with_post_test(corpus, post_test, layout.get("columns") or {})
    pipeline = tagging.load_pipeline(tagging.DEFAULT_MODEL) if tag else None
    further, experiment, swept = _further_measures(measures, corpus), None, {}
    if corpus.result:
        grid, swept = corpus.result.experiment.grid, corpus.result.swept_columns
        by = list(dict.fromkeys([*swept, *by]))
        # Settings that differ in more than numbers may differ in their agents and words.
        if all(map(corpus.result.experiment.is_real, grid)):
            experiment = corpus.result.experiment
    elif "alignment" in further:
        check_speakers(corpus.trials)
    # Agents' words are exactly those of their experiment, capitals and punctuation included.
    tokenize = content_words if content_words_only else str.split if corpus.result else words
    speech = corpus.messages.query("role == 'speaker' and phase == 'game'")

    pieces = defaultdict(list)
    for group, trials, messages in _groups(corpus.trials, speech, by):
        measured = [
            ("summary", _summary(trials, further, tokenize, experiment)),
            *_post_test_overlap(trials, tokenize),
            *_word_measures(messages, permutations, seed),
        ]
        if pipeline is not None:
            measured += _grammar_measures(tagging.tag(messages, pipeline))
        group = {swept.get(name, name): value for name, value in group.items()}
        for name, table in measured:
            if not table.empty:
                pieces[name].append(pd.DataFrame(joined(group, dict(table.items()), "by_")))
    tables = {name: pd.concat(parts, ignore_index=True) for name, parts in pieces.items()}
    if "summary" not in tables:
        raise InputError("the trials have no length, choice or other value to measure")
    sources = [*corpus.result.source.files] if corpus.result else []
    if isinstance(post_test, str | Path):
        sources.append(Path(post_test).resolve())
    if isinstance(path, Result | pd.DataFrame):
        name = corpus.result.title if corpus.result else ""
    else:
        name, sources = Path(path).resolve().name, [Path(path).resolve(), *sources]
    return Analysis(name, corpus, tables, sources, further, tokenize, by)


class GameValues(NamedTuple):
    #: The group's value in each column that tells groups apart.
    group: dict[str, object]
    #: The `measure`, `episode` and `block` of each cell of the group's summary.
    cells: pd.DataFrame
    values: Float[np.ndarray, "game cell"]


def values_by_game(analysis: Analysis) -> Iterator[GameValues]:
    """For each group of the summary, every game's values."""
    for group, trials, _ in _groups(analysis.trials, analysis.corpus.messages[:0], list(analysis.by)):
        table = number(trials, analysis.tokenize)
        parts = [measure(with_measures(games, analysis.measures)) for games, _ in batches(table)]
        values = np.vstack([np.hstack([curve.values for curve in curves]) for curves in parts]).astype(float)
        cells, known = _cells(add_up(parts[0], settings=1), table), ~np.isnan(values).all(axis=0)
        named = dict(zip(swept_columns(analysis.summary), group.values(), strict=True))
        yield GameValues(named, cells[known].reset_index(drop=True), values[:, known])


def _cells(sums: Sums, table: Numbered) -> pd.DataFrame:
    times = {"episode": table.episodes[sums.episodes - 1], "block": table.blocks[sums.blocks - 1]}
    return pd.DataFrame({"measure": sums.names, **times})


def _further_measures(
    given: str | Measure | Sequence[str | Measure] | None, corpus: Corpus
) -> tuple[str | Measure, ...]:
    """Registered names and functions. Code is imported by name only if the caller gives that name."""
    if given is None and corpus.result:
        own = corpus.result.experiment.measures
        given = [each for each in own if callable(each) or each in MEASURES]
        for name in (each for each in own if each not in given):
            corpus.report.notes.append(
                f"Reading a result runs none of its code; add it with --measure {name}"
            )
    if given is None:
        return DEFAULT_MEASURES
    measures = (given,) if isinstance(given, str) or callable(given) else tuple(given)
    for each in measures:
        if not is_code(each) and each not in MEASURES:
            raise unknown("measure", each, MEASURES)
    asking = Experiment(measures=measures)
    return import_user_code(asking).inserted_in(asking).measures


def _groups(
    trials: pd.DataFrame, messages: pd.DataFrame, by: list[str]
) -> Iterator[tuple[dict[str, object], pd.DataFrame, pd.DataFrame]]:
    if not by:
        yield {}, trials, messages
        return
    # A gap is a group of its own, so that no trial goes unmeasured.
    gaps = {name: "NA" for name in by if trials[name].hasnans}
    trials, messages = (
        each.astype(dict.fromkeys(gaps, "string")).fillna(gaps) for each in (trials, messages)
    )
    messages_of = dict(iter(messages.groupby(by, observed=True)))
    for values, rows in trials.groupby(by, observed=True):
        yield dict(zip(by, values, strict=True)), rows, messages_of.get(values, messages[:0])


def _each(*columns: str) -> dict[str, str]:
    return {column: column for column in columns}


def _summary(
    trials: pd.DataFrame,
    measures: Sequence[str | Measure],
    tokenize: Tokenizer,
    experiment: Experiment | None,
) -> pd.DataFrame:
    # Under turnover, the experiment does not name all the players.
    has_successors = experiment and (
        has_turnover(experiment) or "turnover" in map(plain_key, experiment.grid)
    )
    table, params = number(trials, tokenize, None if has_successors else experiment), {}
    if experiment and has_successors:
        table = with_silent_agents(table, build_society(experiment))
    if experiment:
        shared = experiment.numbers().keys() - {*experiment.vary, *experiment.grid}
        params = {name: np.array([experiment.numbers()[name]], np.float32) for name in shared}
    measured = (with_measures(replace(games, params=params), measures) for games, _ in batches(table))
    sums = reduce(Sums.merge, (add_up(measure(games), settings=1) for games in measured))
    return _cells(sums, table).assign(mean=sums.mean[0], se=sums.se[0], n=sums.n[0]).query("n > 0")


def _post_test_overlap(trials: pd.DataFrame, tokenize: Tokenizer) -> Iterator[tuple[str, pd.DataFrame]]:
    post_test = trials[trials["phase"] == "post_test"].reindex(
        columns=["speaker", "target", "utterance", "condition"]
    )
    if post_test.notna().all(axis="columns").any():
        shared = overlap(trials, tokenize=tokenize).rename(columns={"condition": "audience"})
        yield "post_test_overlap", summarize(shared, ["audience", "episode"], _each("overlap"))


def _word_measures(
    messages: pd.DataFrame, permutations: int, seed: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    for n in (1, 2):
        yield "ngrams", most_reduced(messages, n).assign(words=n)
    if permutations and messages["run"].nunique() > 1 and any(map(words, messages["utterance"])):
        test = entropy_test(messages, permutations=permutations, seed=seed)
        row = {
            "entropy": test.observed,
            "null_min": test.null.min(),
            "null_max": test.null.max(),
            "p": test.p,
        }
        yield "entropy", pd.DataFrame([{**row, "permutations": permutations, "seed": seed}])


def _grammar_measures(tagged: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    yield "summary", summarize(tagged, measures=_each(*tagging.CLAUSES))
    rates = reduction_rates(tagged, tagging.PARTS_OF_SPEECH)
    yield "parts_of_speech", summarize(rates, [], _each(*tagging.PARTS_OF_SPEECH))
