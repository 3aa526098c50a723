"""The corpus results of Hawkins, Frank and Goodman (2017), from the authors' data.

    python sims/people_2017.py FOLDER [--out DIR] [--no-tagging]

FOLDER holds handTagged.csv, posTagged.csv and excludedGames.csv; docs/corpora.md says where they
are published. "Script" marks a choice that the authors' analysis script makes and their text does
not state. Expected values come from a separate reanalysis of the same files in Python.
"""

import re
import string
from pathlib import Path

import pandas as pd
from common import data_options, errors_in_one_line
from matplotlib.figure import Figure
from replication import Replication

from rsa_jax import corpora
from rsa_jax.results.plots import draw_curve
from rsa_jax.results.summary import summarize
from rsa_jax.tabular import parse_numbers, read_table, require_columns

TANGRAMS = 12
ROUNDS = (1, 6)
LONG_TOKEN = re.compile(rf"[^\s{re.escape(string.punctuation)}]{{3,}}")
CLITIC = re.compile(r"(n't|'s|'re|'m|'ll|'ve|'d)\b")
TABLE_1 = {
    "unigrams": "a, like, looks, the, one, with, to, of, and, on",
    "bigrams": "looks like, like a, a person, is a, to the, with a, the right, the left, the one, a square",
}
FIGURE_2 = {
    "words": ("Director's words per tangram", (18.36, 10.96, 8.25, 6.79, 5.90, 6.08)),
    "replies": ("Matcher's messages", (18.70, 11.36, 8.63, 5.10, 4.04, 4.07)),
}
# The paper's value, the value expected with spaCy, and the tolerance.
FIGURE_3 = {
    "determiners": (86, 86.1, 2),
    "pronouns": ("Fig. 3", 83.6, 3),
    "prepositions": ("Fig. 3", 79.9, 3),
    "adverbs": ("Fig. 3", 76.6, 3),
    "verbs": ("Fig. 3", 71.0, 3),
    "adjectives": ("Fig. 3", 60.3, 3),
    "nouns": (62, 62.6, 2),
}
CLAUSES = {
    "adjectival_clause": ("Messages with an adjectival clause", (0.232, 0.140)),
    "subordinate_clause": ("Messages with a subordinate clause", (0.225, 0.116)),
}


def read(path: Path, *columns: str) -> pd.DataFrame:
    table = read_table(path, expected=columns)
    require_columns(table, columns)
    return table


def check_entropy(table: Replication, messages: pd.DataFrame) -> corpora.EntropyTest:
    table.check("Games", 67, messages["run"].nunique(), 67)
    table.check("Messages", 9967, len(messages), 9967)
    # Script: both roles, and only tokens of three or more characters.
    test = corpora.entropy_test(messages, tokenize=lambda text: LONG_TOKEN.findall(text.lower()))
    table.check("Within-game entropy (nats)", 4.36, test.observed, 4.364, 0.005)
    table.check("Least of 1,000 shuffles", 4.88, test.null.min(), 4.888, 0.015)
    table.check("Greatest of 1,000 shuffles", 4.91, test.null.max(), 4.914, 0.015)
    return test


def check_curves(table: Replication, rounds: pd.DataFrame) -> pd.DataFrame:
    rounds = rounds.assign(replies=rounds["listener_messages"] * TANGRAMS)
    curves = summarize(rounds, measures={"words": "length", "replies": "replies"})
    means = curves.set_index(["measure", "block"])["mean"]
    for measure, (label, expected) in FIGURE_2.items():
        for block, value in enumerate(expected, 1):
            table.check(f"{label}, round {block}", "Fig. 2", means[measure, block], value, 0.01)
    return curves


def check_ngrams(table: Replication, messages: pd.DataFrame) -> None:
    # Script: all 73 games, both roles, messages about one tangram, case kept, clitics split off,
    # and no n-gram across punctuation.
    about_one = messages[messages["target"].str.fullmatch("[A-L]")]
    phrases = about_one.assign(utterance=about_one["utterance"].str.split(r"[^\w\s'-]+", regex=True))
    phrases = phrases.explode("utterance", ignore_index=True)
    for n, (name, listed) in enumerate(TABLE_1.items(), 1):
        reduced = corpora.most_reduced(
            phrases, n, blocks=ROUNDS, tokenize=lambda text: CLITIC.sub(r" \1", text).split()
        )
        table.check_set(f"Most reduced {name}", listed.split(", "), reduced["ngram"])


def percent_reduced(tagged: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """By part of speech: the summary without the games whose count rose (script), and the mean with them."""
    rates = 100 * corpora.reduction_rates(tagged, FIGURE_3, blocks=ROUNDS).set_index("run")
    summary = summarize(rates.where(rates >= 0).reset_index(), [], {name: name for name in FIGURE_3})
    return summary.set_index("measure"), rates.mean()


def check_authors_tags(table: Replication, folder: Path) -> None:
    counts = read(folder / "posTagged.csv", "gameid", "roundNum", *FIGURE_3)
    tagged = pd.DataFrame({"run": counts["gameid"], "episode": 1, "utterance": ""}).assign(
        block=parse_numbers(counts, "roundNum"), **{name: parse_numbers(counts, name) for name in FIGURE_3}
    )
    reduced = percent_reduced(tagged)[0]["mean"]
    table.check("Reduction of determiners (%), authors' tags", 86, reduced["determiners"], 86.0, 0.05)
    table.check("Reduction of nouns (%), authors' tags", 62, reduced["nouns"], 61.6, 0.05)


def check_grammar(table: Replication, messages: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    # Script: all 73 games, both roles, and every message not marked as chatter.
    tagged = corpora.tag(messages[messages["target"] != "0"])
    reduced, with_increases = percent_reduced(tagged)
    for name, (paper, expected, tolerance) in FIGURE_3.items():
        table.check(f"Reduction of {name} (%), spaCy", paper, reduced["mean"][name], expected, tolerance)
    for name in ("determiners", "nouns"):
        table.show(f"Reduction of {name} (%), with increases", "", with_increases[name])

    # Script: shares of all messages, so each message stands where a run usually does.
    clauses = summarize(tagged.assign(run=tagged.index), measures={name: name for name in CLAUSES})
    shares = clauses.set_index(["measure", "block"])["mean"]
    for name, (label, expected_ends) in CLAUSES.items():
        for block, expected in zip(ROUNDS, expected_ends, strict=True):
            table.check(f"{label}, round {block}", "Fig. 2", shares[name, block], expected, 0.03)
    return reduced, clauses


def draw_rounds(curves: pd.DataFrame) -> Figure:
    measures = curves["measure"].unique()
    figure = Figure(figsize=(3.4 * len(measures), 3.4), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(measures)), measures, strict=True):
        draw_curve(axes, curves[curves["measure"] == measure])
        axes.set(xlabel="Round", ylabel={**FIGURE_2, **CLAUSES}[measure][0], ylim=(0, None))
    figure.suptitle("Reduction in the 2017 corpus (Figure 2), with 95% intervals")
    return figure


def draw_parts_of_speech(reduced: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    reduced = reduced.sort_values("mean", ascending=False)
    axes.bar(reduced.index, reduced["mean"], yerr=1.96 * reduced["se"], capsize=3)
    axes.set(ylabel="Reduction from round 1 to 6 (%)", ylim=(0, 100))
    figure.suptitle("Reduction by part of speech (Figure 3), with 95% intervals")
    return figure


def draw_entropy(test: corpora.EntropyTest) -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.hist(test.null, bins=8, color="grey", label="Messages shuffled across games")
    axes.axvline(test.observed, label="The games as played")
    axes.set(xlabel="Mean entropy of a game's words (nats)", ylabel="Shuffles")
    axes.legend(loc="upper center", frameon=False)
    figure.suptitle("Conventions are arbitrary and stable")
    return figure


def reproduce(folder: Path, out: Path, tagging: bool) -> None:
    excluded = read(folder / "excludedGames.csv", "gameid")["gameid"]
    messages = corpora.read_corpus(folder / "handTagged.csv", columns={"target": "tangramRef"}).messages
    rounds = corpora.read_corpus(folder / "handTagged.csv", trials_per_block=TANGRAMS).trials

    table = Replication("Hawkins, Frank and Goodman (2017): the tangrams corpus")
    figures = {"entropy": draw_entropy(check_entropy(table, messages[~messages["run"].isin(excluded)]))}
    curves = check_curves(table, rounds[~rounds["run"].isin(excluded)])
    check_ngrams(table, messages)
    check_authors_tags(table, folder)
    if tagging:
        reduced, clauses = check_grammar(table, messages)
        curves = pd.concat([curves, clauses])
        figures["figure3"] = draw_parts_of_speech(reduced)
    figures["figure2"] = draw_rounds(curves)

    out.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(out / f"{name}.png", dpi=150)
    print(f"\nWrote the figures to {out}")
    table.finish()


if __name__ == "__main__":
    parser = data_options(__doc__, "people_2017")
    parser.add_argument("--no-tagging", action="store_true", help="skip the rows that need spaCy")
    arguments = parser.parse_args()
    with errors_in_one_line():
        reproduce(arguments.folder, arguments.out, tagging=not arguments.no_tagging)
