"""Fit the artificial-language game of Hawkins et al. (2023), and compare models on held-out games.

    python sims/artificial_language.py FOLDER [--out DIR] [--games N] [--effort N]

FOLDER holds allClicks.csv, allDrops.csv and allWordPostTest.csv; docs/gallery.md says where they are
published. Dyads named 8 objects, 4 at a time, with 16 made-up words, and swapped roles every trial.
"""

from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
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
#: A word may mean one object, a pair of siblings, a half, all of them or none.
SENSES = np.vstack([*(np.kron(np.eye(8 // size), np.ones(size)) for size in (1, 2, 4, 8)), np.zeros(8)])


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


def build_models(objects: list[str], effort: int) -> dict[str, rsa_jax.Model]:
    game = {"objects": objects, "words": WORDS, "contexts": len(SHOWN), "swap_roles": "trial"}
    reasoner = rsa_jax.load(
        "taxonomy", **game, senses=SENSES, alpha=4.0, listener_alpha=4.0, discount=0.95, effort=effort
    )
    counter = rsa_jax.load(
        "chai-arbitrariness", **game, agent=Counting, discount=1.0, parameters={"smoothing": 0.1}
    )
    positive = {"smoothing": (0.0, 1e3)}
    return {
        "RSA": rsa_jax.Model(reasoner, ["alpha", "listener_alpha", "discount", "lapse"], lapse=0.1),
        "counting": rsa_jax.Model(counter, ["smoothing", "lapse"], ranges=positive),
        "counting, with forgetting": rsa_jax.Model(
            counter, ["smoothing", "discount", "lapse"], ranges=positive
        ),
    }


def main(folder: Path, out: Path, fitted_games: int, effort: int) -> None:
    games = read_games(folder)
    names = games["game"].drop_duplicates()
    if not 0 < fitted_games <= len(names) - 2:
        raise InputError(f"--games must be from 1 to {len(names) - 2}")
    is_seen = games["game"].isin(names.sample(fitted_games, random_state=0))
    fitted = {}
    for name, model in build_models(sorted(set(games["target"])), effort).items():
        fit = rsa_jax.fit(model.experiment, games[is_seen], model.free, ranges=model.ranges)
        print(f"{name}: {fit.report}\n", flush=True)
        if not fit.converged:
            raise ComputeError(f"the fit did not converge: {fit.problem}")
        fitted[name] = fit.experiment
    # Few particles lower the likelihood, and one replay can afford more of them than a search.
    fitted["RSA"] = rsa_jax.load(fitted["RSA"], effort=4 * effort)
    table = rsa_jax.compare(fitted, games[~is_seen], folds=2)
    out.mkdir(parents=True, exist_ok=True)
    write_csv(table, out / "held_out.csv")
    print(f"Log likelihood a trial in the other {len(names) - fitted_games} games")
    print(table.to_string(index=False, float_format="{:.3f}".format))
    print(f"\nBest: {table['model'][0]}. Wrote {out}")


if __name__ == "__main__":
    parser = data_options(__doc__, "artificial_language")
    parser.add_argument("--games", type=int, default=16, help="how many games to fit; the rest are held out")
    parser.add_argument("--effort", type=int, default=128, help="the RSA agents' particles in the fit")
    arguments = parser.parse_args()
    with errors_in_one_line():
        main(arguments.folder, arguments.out, arguments.games, arguments.effort)
