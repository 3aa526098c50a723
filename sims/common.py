"""What the scripts share: their options, and how they report a claim."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from rsa_jax import Result
from rsa_jax.errors import RsaJaxError


def parser(description: str | None, runs: int) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--runs", type=int, default=runs, help="dyads or networks for each setting")
    options.add_argument("--out", type=Path, default=Path("results/figures"), help="folder for the figures")
    return options


def options(description: str | None, runs: int) -> argparse.Namespace:
    return parser(description, runs).parse_args()


def data_options(description: str | None, name: str) -> argparse.ArgumentParser:
    """The options of a script that reads a paper's data."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="the authors' data")
    parser.add_argument("--out", type=Path, default=Path("results", name), help="the folder to write")
    return parser


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except (RsaJaxError, OSError) as error:
        raise SystemExit(f"error: {error}") from None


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
