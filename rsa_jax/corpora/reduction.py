"""What speakers drop between the start of a game and its end."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from rsa_jax.corpora.utterances import TIME, Tokenizer, spoken, words
from rsa_jax.errors import InputError


def most_reduced(
    trials: pd.DataFrame,
    n: int = 1,
    *,
    top: int = 10,
    blocks: tuple[int, int] | None = None,
    tokenize: Tokenizer = words,
) -> pd.DataFrame:
    """The n-grams whose count falls most: `ngram`, its `first` and `last` count, and the `reduction`.

    Each run's first block is compared with its last, unless `blocks` names two block numbers.
    """
    if n < 1 or top < 1:
        raise InputError(f"n and top must be at least 1, not {n} and {top}")
    first, last = (_count_ngrams(rows["utterance"], n, tokenize) for rows in _ends(trials, blocks))
    reduced = sorted((first - last).items(), key=lambda item: (-item[1], item[0]))[:top]
    rows = [(ngram, first[ngram], last[ngram], reduction) for ngram, reduction in reduced]
    return pd.DataFrame(rows, columns=["ngram", "first", "last", "reduction"])


def reduction_rates(
    trials: pd.DataFrame, counts: Iterable[str], *, blocks: tuple[int, int] | None = None
) -> pd.DataFrame:
    """A row per run with (first - last) / first of each column in `counts`, summed over a block.

    A rate is missing where the first count is 0 or the run lacks one of the blocks, which are
    chosen as in `most_reduced`.
    """
    counts = list(counts)
    first, last = (rows.groupby("run", observed=True)[counts].sum() for rows in _ends(trials, blocks, counts))
    return (1 - last / first.where(first > 0)).reset_index()


def _ends(
    trials: pd.DataFrame, blocks: tuple[int, int] | None, needs: Iterable[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame]:
    rows = spoken(trials, needs)
    if blocks is not None:
        for block in blocks:
            if not (rows["block"] == block).any():
                raise InputError(f"there is no utterance in block {block}")
        return rows[rows["block"] == blocks[0]], rows[rows["block"] == blocks[1]]
    step = rows.groupby(TIME).ngroup()
    first, last = (step.groupby(rows["run"], observed=True).transform(end) for end in ("min", "max"))
    return rows[(step == first) & (first < last)], rows[(step == last) & (first < last)]


def _count_ngrams(utterances: pd.Series, n: int, tokenize: Tokenizer) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text, uses in utterances.value_counts().items():
        tokens = tokenize(text)
        for start in range(len(tokens) - n + 1):
            counts[" ".join(tokens[start : start + n])] += uses
    return counts
