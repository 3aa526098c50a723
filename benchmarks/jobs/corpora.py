"""Measuring corpora: made-up ones, and the 2017 paper's where it is at hand."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import rsa_jax
from harness.rows import Bench, Row, row
from harness.timing import command, once
from rsa_jax.corpora import entropy_test, read_corpus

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
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def corpora(bench: Bench) -> Iterator[Row]:
    """The entropy test and `analyze`."""
    small = write_corpus(bench.scratch / "small.csv", bench.size(10_000, 1000))
    tested = {"a made-up corpus": read_corpus(small)}
    if real := bench.find("handTagged.csv"):
        tested["the 2017 corpus"] = read_corpus(real, trials_per_block=12)
    for name, corpus in tested.items():
        timing = once(partial(entropy_test, corpus.messages, permutations=1000))
        yield row(
            f"1,000 permutations of {name}, {len(corpus.messages):,} messages", "Python", timing
        ).within(1)
    yield row("`rsa-jax analyze` on the made-up corpus", "command", command("analyze", small))
    messages = bench.size(100_000, 2000)
    large = write_corpus(bench.scratch / "large.csv", messages)
    timing = once(lambda: rsa_jax.analyze(large).save(bench.scratch / "analysis"))
    yield row(f"`analyze` and save, {messages:,} made-up messages", "Python", timing).within(10)
