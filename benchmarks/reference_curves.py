"""Renews reference_curves.csv: `community`'s 26 means, by programs that share no code with the package.

It needs a GPU to finish in minutes. Each setting is played with several numbers of lexicons an agent, on the
same random numbers, so that its rows show whether it has converged. They replace the setting's earlier rows.
In a row that is not `pooled`, each agent decided its first meeting on its own lexicons alone.
"""

import argparse
import time
from pathlib import Path

import first_meeting
import jax
import numpy as np
import pandas as pd
import particle_filter
from scipy.stats import sem

FILE = Path(__file__).with_suffix(".csv")
#: The range of each key, from which settings are drawn evenly.
BOX = {
    "alpha": (1, 30),
    "cost_weight": (1, 15),
    "population_sd": (0, 3),
    "community_sd": (0, 3),
    "partner_sd": (0, 3),
    "discount": (0.6, 1),
}
DRAWN = 24
BIAS = 0.1
MEANS = [
    *(
        f"{name}_{episode}_{block}"
        for name in ("length", "accuracy")
        for episode in "123"
        for block in "1234"
    ),
    "in_group_length",
    "out_group_length",
]


def stored() -> pd.DataFrame:
    """Each setting's means on the most lexicons."""
    rows = pd.read_csv(FILE)
    return rows.loc[rows.groupby(list(BOX), sort=False)["lexicons"].idxmax()].set_index(list(BOX))[MEANS]


def settings() -> pd.DataFrame:
    """Those of the file, and then those drawn from the box that it lacks."""
    drawn = np.random.default_rng(0).uniform(*np.transpose(list(BOX.values())), (DRAWN, len(BOX)))
    return pd.DataFrame([*stored().index, *drawn.round(2)], columns=list(BOX)).drop_duplicates()


def numbers(setting: dict[str, float]) -> particle_filter.Numbers:
    return {name: np.float32(value) for name, value in (setting | {"bias": BIAS}).items()}


def curves(runs: int, lexicons: int, setting: dict[str, float]) -> np.ndarray:
    """The `MEANS` of each run."""
    p = numbers(setting)
    counts, first = first_meeting.play(p, 2 * runs, lexicons)
    at_once = 1 if jax.default_backend() == "cpu" else max(1, 2**22 // lexicons)
    later, strangers = particle_filter.networks(lexicons, at_once, p, counts.reshape(runs, 4, 2, 6, 2))
    blocks = np.concatenate([first.reshape(runs, 1, 2, 4, 2).mean(axis=2), later], axis=1)
    return np.column_stack([np.moveaxis(blocks, -1, 1).reshape(runs, -1), strangers])


def measured(runs: int, lexicons: int, setting: dict[str, float]) -> dict[str, float]:
    """A row of the file. Its `se` is the largest among the means."""
    start, values = time.perf_counter(), curves(runs, lexicons, setting)
    print(*setting.values(), f"on {lexicons:,}: {time.perf_counter() - start:.1f} s", flush=True)
    method = {"lexicons": lexicons, "runs": runs, "pooled": True, "se": sem(values).max()}
    return setting | method | dict(zip(MEANS, values.mean(axis=0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", type=int, help="which settings, from 0; all by default")
    parser.add_argument("--runs", type=int, default=4096)
    parser.add_argument("--lexicons", type=int, nargs="+", default=[2**16, 2**19])
    parser.add_argument("--out", type=Path, default=FILE)
    options = parser.parse_args()
    tables = dict(iter(pd.read_csv(FILE).groupby(list(BOX), sort=False)))
    for setting in settings().iloc[options.rows or slice(None)].to_dict("records"):
        rows = [measured(options.runs, lexicons, setting) for lexicons in options.lexicons]
        tables[tuple(setting.values())] = pd.DataFrame(rows)
        pd.concat(tables.values()).round(4).to_csv(options.out, index=False)


if __name__ == "__main__":
    main()
