"""Every measure on one corpus, and the folder that holds them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rsa_jax import limits
from rsa_jax.corpora import tagging
from rsa_jax.corpora.corpus import Corpus
from rsa_jax.corpora.entropy import entropy_test
from rsa_jax.corpora.pair_counts import mean_alignment
from rsa_jax.corpora.reading import read_corpus
from rsa_jax.corpora.reduction import most_reduced, reduction_rates
from rsa_jax.corpora.sharing import overlap, overlap_with_previous
from rsa_jax.corpora.utterances import Tokenizer, content_words, words
from rsa_jax.errors import InputError
from rsa_jax.results import storage
from rsa_jax.results.columns import joined
from rsa_jax.results.folder import OutputFolder
from rsa_jax.results.summary import TRIAL_MEASURES, summarize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_PERMUTATIONS = 200


@dataclass(frozen=True)
class Analysis:
    """A corpus and its measures. `tables` holds each one under the name of its CSV file."""

    name: str
    corpus: Corpus
    tables: Mapping[str, pd.DataFrame]
    #: The file or folder that was read, which saving must not replace.
    source: Path

    @property
    def summary(self) -> pd.DataFrame:
        """The curves, in the form of a simulation's summary."""
        return self.tables["summary"]

    @property
    def trials(self) -> pd.DataFrame:
        """The trials, in the form of a simulation's."""
        return self.corpus.trials

    def plot(self) -> "Figure":
        """A panel per measure of the summary."""
        from rsa_jax.results.plots import plot_summary, swept_columns

        summary = self.summary
        by = swept_columns(summary)
        if len(by) > 2:
            groups = summary[by].agg(", ".join, axis="columns").rename(", ".join(by))
            summary = pd.concat([groups, summary.drop(columns=by)], axis="columns")
        # The post-test panel joins the two audiences, so one that stands alone needs another name.
        is_audience = summary["measure"].isin(["in_group_length", "out_group_length"])
        keys = [summary[name] for name in [*swept_columns(summary), "episode"]]
        is_alone = is_audience & (is_audience.groupby(keys).transform("sum") < 2)
        measures = summary["measure"].mask(is_alone, "post_test_" + summary["measure"])
        return plot_summary(summary.assign(measure=measures), title=self.name)

    def output_folder(self, path: str | PathLike[str], overwrite: bool) -> OutputFolder:
        names = [*(f"{name}.csv" for name in self.tables), "trials", "report.txt", "figure.png"]
        return OutputFolder(Path(path), names, overwrite, inputs=[self.source])

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the tables, the trials, the figure and the report."""
        with self.output_folder(folder, overwrite) as output:
            for name, table in self.tables.items():
                storage.write_table(output, name, table)
            storage.write_part(output, "trials", 0, self.trials)
            output.write_text("report.txt", self.corpus.describe() + "\n")
            storage.write_figure(output, self.plot())
            output.publish()
        return Path(folder)


def analyze(
    path: str | PathLike[str],
    *,
    by: str | Sequence[str] = (),
    tag: bool = False,
    content_words_only: bool = False,
    permutations: int = DEFAULT_PERMUTATIONS,
    seed: int = 0,
    **layout: Any,
) -> Analysis:
    """Read a refbank folder or a file of messages, and take every measure that it allows.

    Groups of trials that differ in the `by` columns are measured apart. `tag` adds parts of speech
    and clauses, with spaCy. `content_words_only` leaves English function words out of overlap and
    alignment. `permutations=0` skips the entropy test. Other options go to `read_corpus`.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"analyze takes the path of a file or folder, not a {type(path).__name__}")
    if permutations < 0 or seed < 0:
        raise InputError(f"permutations and seed cannot be negative, but are {permutations} and {seed}")
    limits.PERMUTATIONS.check(permutations)
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    corpus = read_corpus(path, keep=[name for name in by if name != "target"], **layout)
    pipeline = tagging.load_pipeline(tagging.DEFAULT_MODEL) if tag else None
    tokenize = content_words if content_words_only else words
    speech = corpus.messages.query("role == 'speaker' and phase == 'game'")

    pieces = defaultdict(list)
    for group, trials, messages in _groups(corpus.trials, speech, by):
        measured = [*_trial_measures(trials, tokenize), *_word_measures(messages, permutations, seed)]
        if pipeline is not None:
            measured += _grammar_measures(tagging.tag(messages, pipeline))
        for name, table in measured:
            if not table.empty:
                pieces[name].append(pd.DataFrame(joined(group, dict(table.items()), "by_")))
    tables = {name: pd.concat(parts, ignore_index=True) for name, parts in pieces.items()}
    return Analysis(Path(path).resolve().name, corpus, tables, Path(path).resolve())


def _groups(
    trials: pd.DataFrame, messages: pd.DataFrame, by: list[str]
) -> Iterator[tuple[dict[str, str], pd.DataFrame, pd.DataFrame]]:
    if not by:
        yield {}, trials, messages
        return
    # A gap is a group of its own, so that no trial goes unmeasured.
    gaps = dict.fromkeys(by, "NA")
    messages_of = dict(iter(messages.fillna(gaps).groupby(by)))
    for values, rows in trials.fillna(gaps).groupby(by):
        yield dict(zip(by, values, strict=True)), rows, messages_of.get(values, messages[:0])


def _each(*columns: str) -> dict[str, str]:
    return {column: column for column in columns}


def _trial_measures(trials: pd.DataFrame, tokenize: Tokenizer) -> Iterator[tuple[str, pd.DataFrame]]:
    game = trials[trials["phase"] == "game"]
    yield "summary", summarize(game, measures={**TRIAL_MEASURES, **_each("listener_messages")})
    yield "summary", summarize(overlap_with_previous(game, tokenize=tokenize), measures=_each("overlap"))
    aligned = mean_alignment(game, tokenize=tokenize)
    yield "summary", summarize(aligned, measures=_each("alignment_within", "alignment_across"))

    # As in a simulation's summary, the post-test stands at the last episode and block.
    end = trials[["episode", "block"]].drop_duplicates().sort_values(["episode", "block"]).iloc[-1]
    post_test = trials[trials["phase"] == "post_test"].assign(**end)
    if "condition" not in trials:
        post_test = post_test.assign(condition=None)
    for condition, rows in post_test.groupby(post_test["condition"].fillna("post_test")):
        yield "summary", summarize(rows, measures={f"{condition}_length": "length"})
    if post_test[["speaker", "target", "utterance", "condition"]].notna().all(axis="columns").any():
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
