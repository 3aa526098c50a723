"""What the simulation scripts share: their options, and how they report a claim."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from rsa_jax import Result


def options(description: str | None, runs: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--runs", type=int, default=runs, help="dyads or networks for each setting")
    parser.add_argument("--out", type=Path, default=Path("results/figures"), help="folder for the figures")
    return parser.parse_args()


def rows(result: Result, measure: str) -> pd.DataFrame:
    return result.summary[result.summary["measure"] == measure]


def claim(text: str, holds: bool, evidence: str) -> None:
    print(f"{'holds' if holds else 'FAILS'}  {text}: {evidence}")


def shown(table: pd.DataFrame) -> str:
    return ", ".join(f"{row.mean:.3f} ± {row.se:.3f}" for row in table.itertuples())


def above_zero(table: pd.DataFrame) -> bool:
    return bool((table["mean"] > 3 * table["se"]).all())


def save(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / name)
    print(f"wrote {folder / name}")
