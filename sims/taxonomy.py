"""Do coarse contexts give fewer, more general words than fine ones? (Hawkins et al. 2023, Experiment 2)

Dyads name 8 objects, 4 at a time, with 16 words over 96 trials, as people did. The objects form four pairs
of siblings. A coarse context shows one of each pair, and a fine one shows two whole pairs.
"""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from artificial_language import BLOCK, SENSES, WORDS, read_games
from common import claim, errors_in_one_line, parser, save

import rsa_jax
from rsa_jax.measures.games import FinishedGames
from rsa_jax.results.plots import COLOURS, LABELS, draw_curve, panels

OBJECTS = [f"o{number}" for number in range(1, 9)]
SIBLINGS = [OBJECTS[first : first + 2] for first in range(0, 8, 2)]
CONTEXTS = {
    "coarse": [list(each) for each in itertools.product(*SIBLINGS)],
    "fine": [one + other for one, other in itertools.combinations(SIBLINGS, 2)],
}
#: The preset's memory, and a perfect one.
DISCOUNTS = (0.8, 1.0)
PEOPLE_CONDITIONS = {"coarse": "intermediateOnly", "fine": "subOnly"}
#: The words that people came to use, for when their trials are not at hand.
PEOPLE_WORDS = {"coarse": 5.5, "fine": 8.3}


def objects_per_word(games: FinishedGames) -> np.ndarray:
    """How general a pair's words are: the distinct targets that each one names in a block."""
    said, targets = games.trials.utterance[:, 0, 0], games.trials.target[:, 0, 0]
    counts = [
        [len(set(zip(*block, strict=True))) / len(set(block[0])) for block in zip(*run, strict=True)]
        for run in zip(said, targets, strict=True)
    ]
    return np.array(counts)[:, None]


def measured(trials: pd.DataFrame) -> pd.DataFrame:
    """The same measures for people and agents, in blocks of 16 trials."""
    trial = trials["trial"].astype(int)
    table = trials[["run", "target", "utterance", "response"]].astype(str)
    table = table.assign(episode=1, block=(trial - 1) // BLOCK + 1, trial=trial, phase="game", length=1)
    table = table.assign(
        speaker=2 - trial % 2, listener=1 + trial % 2, correct=table["target"] == table["response"]
    )
    return rsa_jax.analyze(table, measures=["vocabulary", objects_per_word], permutations=0).summary


def agents(condition: str, discount: float, runs: int) -> pd.DataFrame:
    keys = {"objects": OBJECTS, "words": WORDS, "contexts": CONTEXTS[condition], "discount": discount}
    result = rsa_jax.simulate(rsa_jax.load("taxonomy", senses=SENSES, **keys), runs=runs)
    print(f"{condition}, discount {discount}: numerical error {result.diagnostics['numerical_error'][0]:.3f}")
    return measured(result.trials)


def people(folder: Path) -> dict[str, pd.DataFrame]:
    games = read_games(folder).rename(columns={"game": "run"})
    return {name: measured(games[games["condition"] == own]) for name, own in PEOPLE_CONDITIONS.items()}


def main(runs: int, data: Path | None, out: Path) -> None:
    players = {"people": people(data)} if data else {}
    for discount in DISCOUNTS:
        players[f"agents, discount {discount:g}"] = {name: agents(name, discount, runs) for name in CONTEXTS}

    measures = ("vocabulary", "objects_per_word", "accuracy")
    with panels(1, 3, "Coarse contexts (solid) and fine ones (dashed)") as (figure, axes):
        for colour, (who, summaries) in zip(
            (COLOURS[6], *COLOURS)[not data :], players.items(), strict=False
        ):
            for ax, measure in zip(axes.flat, measures, strict=True):
                rows = {name: own[own["measure"] == measure] for name, own in summaries.items()}
                draw_curve(ax, rows["coarse"], color=colour, label=who)
                draw_curve(ax, rows["fine"], color=colour, linestyle="--")
                ax.set(
                    xlabel=f"block of {BLOCK} trials", ylabel=LABELS.get(measure, measure.replace("_", " "))
                )
                coarse, fine = (own.iloc[-1] for own in rows.values())
                gap, se = fine["mean"] - coarse["mean"], np.hypot(fine["se"], coarse["se"])
                evidence = f"{coarse['mean']:.2f} coarse, {fine['mean']:.2f} fine (se of the gap {se:.2f})"
                if measure == "accuracy":
                    print(f"       {who}, accuracy: {evidence}")
                else:
                    fewer = measure == "vocabulary"
                    text = f"{who}, coarse contexts give {'fewer' if fewer else 'more general'} words"
                    claim(text, (gap if fewer else -gap) > 3 * se, evidence)
        if not data:
            for (name, words), line in zip(PEOPLE_WORDS.items(), ("-", "--"), strict=True):
                axes[0, 0].axhline(words, color="black", linestyle=line, label=f"people, {name}")
                print(f"       people, {name}: {words} words")
        figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    save(figure, out, "taxonomy.png")


if __name__ == "__main__":
    options = parser(__doc__, runs=100)
    options.add_argument("--data", type=Path, help="the people's games, as for artificial_language.py")
    arguments = options.parse_args()
    with errors_in_one_line():
        main(arguments.runs, arguments.data, arguments.out)
