"""How fast models are fitted, each as a whole process with an empty compilation cache.

    python benchmarks/fitting.py [FOLDER]

FOLDER holds the artificial-language game's data (docs/fitting.md). Without it, that row is left out.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

#: Away from the preset's values, where the search starts.
TRUTH = {"alpha": 5.0, "cost_weight": 0.35, "discount": 0.65}
ARTIFICIAL_LANGUAGE = Path(__file__).parents[1] / "sims" / "artificial_language.py"


def timed(scratch: Path, *arguments: object) -> str:
    """Run Python with these arguments, and give the table's cells for its time and peak memory."""
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"error: python {' '.join(map(str, arguments))} failed")
    gigabytes = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    return f"{time.perf_counter() - start:.1f} s | {gigabytes:.2f} GB"


def main(folder: Path | None, scratch: Path) -> None:
    print("| Job | Time | Memory | Result | Goal |\n|---|---|---|---|---|")
    games, out = scratch / "games", scratch / "fit"
    settings = [f"--set={name}={value}" for name, value in TRUTH.items()]
    timed(scratch, "-m", "rsa_jax", "run", "chai-reduction", "--runs=1000", *settings, "--out", games)
    cost = timed(
        scratch, "-m", "rsa_jax", "fit", "chai-reduction", games, "--free", ",".join(TRUTH), "--out", out
    )
    estimates = pd.read_csv(out / "estimates.csv", index_col="parameter")["estimate"]
    error = (estimates / pd.Series(TRUTH) - 1).abs().max()
    job = "3 parameters from 1,000 `chai-reduction` dyads"
    print(f"| {job} | {cost} | within {error:.1%} of the truth | 20 s, within 10% |", flush=True)
    if folder:
        cost = timed(scratch, ARTIFICIAL_LANGUAGE, folder, "--out", out)
        table = pd.read_csv(out / "held_out.csv")
        scores = "; ".join(f"{row.model} {row.log_likelihood:.3f}" for row in table.itertuples())
        print(f"| The artificial-language game, with held-out games | {cost} | {scores} | 600 s, 4 GB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="the artificial-language game's data")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().folder, Path(scratch))
