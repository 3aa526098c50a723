"""Makes reference_curves.csv: `community`'s 26 means, by programs that share no code with the package.

    python benchmarks/reference_curves.py [--runs N] [--lexicons N...] [--out FILE] [ROW...]

It takes minutes on a GPU. Each setting is played with several numbers of lexicons an agent, on the same
random numbers, so that the rows of one setting show whether it has converged.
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
#: The preset, changes that a user would try first, and the sharpest corners of the box.
CHOSEN = [
    (12, 7, 1, 1, 1, 1),
    (30, 7, 1, 1, 1, 1),
    (12, 7, 3, 3, 3, 1),
    (30, 7, 3, 3, 3, 1),
    (20, 7, 1, 1, 1, 1),
    (12, 7, 1, 1, 1, 0.9),
    (12, 7, 1, 1, 0.9, 1),
    (12, 7, 1, 1, 0.1, 1),
    (12, 7, 2, 1, 1, 1),
    (12, 7, 2, 2, 2, 1),
]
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


def settings() -> pd.DataFrame:
    drawn = np.random.default_rng(0).uniform(*np.transpose(list(BOX.values())), (DRAWN, len(BOX)))
    return pd.DataFrame([*CHOSEN, *drawn.round(2)], columns=list(BOX))


def curves(runs: int, lexicons: int, setting: dict[str, float]) -> np.ndarray:
    """The `MEANS` of each run."""
    p = {name: np.float32(value) for name, value in (setting | {"bias": BIAS}).items()}
    counts, first = first_meeting.play(p, 2 * runs, lexicons)
    at_once = 1 if jax.default_backend() == "cpu" else max(1, 2**22 // lexicons)
    later, strangers = particle_filter.networks(lexicons, at_once, p, counts.reshape(runs, 4, 2, 6, 2))
    blocks = np.concatenate([first.reshape(runs, 1, 2, 4, 2).mean(axis=2), later], axis=1)
    return np.column_stack([np.moveaxis(blocks, -1, 1).reshape(runs, -1), strangers])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", type=int, help="which settings; all by default")
    parser.add_argument("--runs", type=int, default=4096)
    parser.add_argument("--lexicons", type=int, nargs="+", default=[2**16, 2**19])
    parser.add_argument("--out", type=Path, default=FILE)
    options = parser.parse_args()
    rows = []
    for setting in settings().iloc[options.rows or slice(None)].to_dict("records"):
        for lexicons in options.lexicons:
            start = time.perf_counter()
            runs = curves(options.runs, lexicons, setting)
            means = dict(zip(MEANS, runs.mean(axis=0), strict=True))
            rows.append(setting | {"lexicons": lexicons, "runs": options.runs, "se": sem(runs).max()} | means)
            pd.DataFrame(rows).round(4).to_csv(options.out, index=False)
            print(*setting.values(), f"on {lexicons:,}: {time.perf_counter() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main()
