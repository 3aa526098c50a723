"""How fast corpora are measured.

    python benchmarks/corpora.py [FOLDER]

FOLDER holds the 2017 paper's handTagged.csv. Without it, the entropy test is timed on a made-up
corpus of that size.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rsa_jax.corpora import entropy_test, read_corpus
from rsa_jax.corpora.analysis import analyze
from rsa_jax.tabular import write_csv

MESSAGES_PER_GAME = 144
VOCABULARY = 20_000


def write_corpus(path: Path, messages: int) -> Path:
    """Dyads that describe 12 targets in each of 6 blocks, in about 7 Zipf-distributed words a message."""
    generator = np.random.default_rng(0)
    game, place = np.divmod(np.arange(messages), MESSAGES_PER_GAME)
    trial = place // 2
    is_reply = (place % 2 == 1) & (generator.random(messages) < 0.5)
    ends = np.cumsum(1 + generator.poisson(6, messages))
    words = np.char.add("word", (generator.zipf(1.3, ends[-1]) % VOCABULARY).astype(str))
    columns = {
        "game": game,
        "block": trial // 12 + 1,
        "trial": trial + 1,
        "target": trial % 12,
        "role": np.where(is_reply, "listener", "speaker"),
        "player": (trial // 12 + is_reply) % 2,
        "correct": trial % 7 > 0,
        "text": [" ".join(message) for message in np.split(words, ends[:-1])],
    }
    write_csv(pd.DataFrame(columns), path)
    return path


def analyze_and_save(path: Path) -> None:
    analyze(path).save(path.with_suffix(""))


def report(job: str, goal: float, work: Callable[[], object]) -> None:
    start = time.perf_counter()
    work()
    print(f"| {job} | {time.perf_counter() - start:.2f} s | {goal:g} s |", flush=True)


def main(folder: Path | None, scratch: Path) -> None:
    print("| Job | Time | Goal |\n|---|---|---|")
    if folder:
        name, corpus = "the 2017 corpus", read_corpus(folder / "handTagged.csv", trials_per_block=12)
    else:
        name, corpus = "a made-up corpus", read_corpus(write_corpus(scratch / "small.csv", 9_967))
    job = f"1,000 permutations of {name}, {len(corpus.messages):,} messages"
    report(job, 1, partial(entropy_test, corpus.messages, permutations=1000))
    for messages in (100_000, 400_000):
        path = write_corpus(scratch / f"{messages}.csv", messages)
        report(
            f"`analyze` and save, {messages:,} messages", messages / 10_000, partial(analyze_and_save, path)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="the 2017 paper's data")
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args().folder, Path(scratch))
