"""Fit the artificial-language game of Hawkins et al. (2023), and compare models on held-out games.

    python sims/artificial_language.py FOLDER [--out DIR] [--folds N]

FOLDER holds allClicks.csv, allDrops.csv and allWordPostTest.csv; docs/fitting.md says where they are
published. Dyads named 8 objects, 4 at a time, with 16 made-up words, and swapped roles every trial.
"""

from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import pandas as pd
from common import data_options, errors_in_one_line
from jax import Array

import rsa_jax
from rsa_jax.errors import ComputeError, InputError
from rsa_jax.experiment.world import World
from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Observation
from rsa_jax.tabular import read_table, require_columns
from rsa_jax.written_csv import write_csv

WORDS, TRIALS, BLOCK = 16, 96, 16
SHOWN = [f"object{number}name" for number in (1, 2, 3, 4)]


class Counting(NamedTuple):
    """Chooses in proportion to how often a word has been used for an object, by either player."""

    world: World
    params: Params

    def start(self, key: Array) -> Array:
        return jnp.zeros(self.world.shape)

    def speak(self, counts: Array, target: Array, context: Array) -> Array:
        return jnp.log(counts[:, target] + self.params["smoothing"])

    def listen(self, counts: Array, utterance: Array, context: Array) -> Array:
        return jnp.log(counts[utterance] + self.params["smoothing"])

    def observe(self, counts: Array, seen: Observation) -> Array:
        return self.params["discount"] * counts.at[seen.utterance, seen.target].add(seen.weight)


def read(path: Path, *columns: str) -> pd.DataFrame:
    table = read_table(path, expected=columns)
    require_columns(table, columns)
    return table[list(columns)]


def read_games(folder: Path) -> pd.DataFrame:
    """The complete games. Each had its own words, which become w1 to w16 in alphabetical order."""
    clicks = read(
        folder / "allClicks.csv", "gameid", "trialNum", "intendedName", "clickedName", "condition", *SHOWN
    )
    clicks = clicks[clicks.groupby("gameid")["trialNum"].transform("size") == TRIALS]
    drops = read(folder / "allDrops.csv", "gameid", "trialNum", "text")
    banks = read(folder / "allWordPostTest.csv", "gameid", "target").drop_duplicates().sort_values("target")
    banks = banks.rename(columns={"target": "text"})
    banks["word"] = "w" + (banks.groupby("gameid").cumcount() + 1).astype(str)
    trials = clicks.merge(drops, how="left").merge(banks, how="left")
    if trials.empty or trials["word"].isna().any():
        raise InputError(f"{folder} needs complete games, with each trial's word in its game's bank")
    return pd.DataFrame(
        {
            "game": trials["gameid"],
            "block": (trials["trialNum"].astype(int) - 1) // BLOCK + 1,
            "trial": trials["trialNum"],
            "target": trials["intendedName"],
            "utterance": trials["word"],
            "response": trials["clickedName"],
            "condition": trials["condition"],
            "context": trials[SHOWN].agg(" ".join, axis="columns"),
        }
    )


def build_models(objects: list[str]) -> dict[str, rsa_jax.Model]:
    game = {"objects": objects, "words": WORDS, "contexts": len(SHOWN), "swap_roles": "trial"}
    # CHAI's decision rules over real-valued meanings. With one partner, only the sum of the variances acts.
    reasoner = rsa_jax.load(
        "chai-arbitrariness",
        name="artificial language",
        **game,
        meanings="real",
        conjunction="product",
        prior="gaussian",
        population_sd=0.0,
        community_sd=0.0,
        partner_sd=1.0,
        alpha=4.0,
        listener_alpha=2.0,
        epsilon=0.0,
        discount=0.95,
        # Unset, it would be raised until the estimates stop moving, which takes many times as long.
        effort=16,
    )
    counter = rsa_jax.load(
        "chai-arbitrariness", **game, agent=Counting, discount=1.0, parameters={"smoothing": 0.1}
    )
    free = ["alpha", "listener_alpha", "partner_sd", "discount", "lapse"]
    positive = {"smoothing": (0.0, 1e3)}
    return {
        "RSA": rsa_jax.Model(reasoner, free, lapse=0.05, engine="filter"),
        "counting": rsa_jax.Model(counter, ["smoothing", "lapse"], ranges=positive),
        "counting, with forgetting": rsa_jax.Model(
            counter, ["smoothing", "discount", "lapse"], ranges=positive
        ),
    }


def main(folder: Path, out: Path, folds: int) -> None:
    games = read_games(folder)
    models = build_models(sorted(set(games["target"])))
    rsa = models["RSA"]
    fit = rsa_jax.fit(rsa.experiment, games, rsa.free, lapse=rsa.numbers["lapse"], engine=rsa.engine)
    print(fit.report, flush=True)
    fit.save(out, overwrite=True)
    if not fit.converged:
        raise ComputeError(f"the fit did not converge: {fit.problem}")
    table = rsa_jax.compare(models | {"RSA": fit}, games, folds=folds)
    write_csv(table, out / "held_out.csv")
    print(f"\nLog likelihood a trial in held-out games, {folds} folds")
    print(table.to_string(index=False, float_format="{:.3f}".format))
    print(f"\nBest: {table['model'][0]}. Wrote {out}")


if __name__ == "__main__":
    parser = data_options(__doc__, "artificial_language")
    parser.add_argument("--folds", type=int, default=4, help="how many parts the games are dealt into")
    arguments = parser.parse_args()
    with errors_in_one_line():
        main(arguments.folder, arguments.out, arguments.folds)
