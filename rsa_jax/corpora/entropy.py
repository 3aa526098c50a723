"""The permutation test for arbitrary and stable conventions of Hawkins, Frank and Goodman (2017)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import xlogy

from rsa_jax import limits
from rsa_jax.corpora.utterances import TIME, Tokenizer, spoken, word_counts, words
from rsa_jax.errors import InputError


@dataclass(frozen=True)
class EntropyTest:
    """The mean entropy of a game's words in nats, as `observed` and in each shuffle of the `null`."""

    observed: float
    null: np.ndarray

    @property
    def p(self) -> float:
        """The one-sided p-value: how often a shuffle is as predictable as the real games."""
        as_low = np.count_nonzero(self.null <= self.observed + 1e-9)
        return float(as_low + 1) / (len(self.null) + 1)

    def __str__(self) -> str:
        return (
            f"{self.observed:.3f} nats; {len(self.null):,} shuffles give "
            f"{self.null.min():.3f} to {self.null.max():.3f} (p = {self.p:.2g})"
        )


def entropy_test(
    trials: pd.DataFrame,
    *,
    permutations: int = 1000,
    seed: int = 0,
    per_target: bool = False,
    tokenize: Tokenizer = words,
) -> EntropyTest:
    """Compare the entropy of words within runs with that after shuffling utterances across runs.

    Utterances move only within their block. Shuffling raises entropy only if runs differ in their
    words (arbitrariness) and keep to them (stability). With `per_target`, each target's words are
    measured and shuffled apart, which detects runs that give the same words different meanings.
    """
    if permutations < 1 or seed < 0:
        raise InputError("the entropy test needs at least 1 permutation and a seed from 0 up")
    limits.PERMUTATIONS.check(permutations)
    apart = ["target"] if per_target else []
    rows = spoken(trials, apart)
    if rows["run"].nunique() < 2:
        raise InputError("the entropy test needs utterances from at least two runs")
    stratum = rows.groupby([*TIME, *apart], observed=True).ngroup().to_numpy()
    order = np.argsort(stratum, kind="stable")
    owners = rows.groupby(["run", *apart], observed=True).ngroup().to_numpy()[order]
    counts = word_counts(rows["utterance"], tokenize)[order]
    if counts.nnz == 0:
        raise InputError("the entropy test found no words in the utterances")

    mean_entropy = _mean_entropy_of(counts, owners.max() + 1)
    observed = mean_entropy(owners)
    strata = np.split(owners, np.flatnonzero(np.diff(stratum[order])) + 1)
    generator = np.random.default_rng(seed)
    null = np.empty(permutations)
    for permutation in range(permutations):
        for view in strata:
            generator.shuffle(view)
        null[permutation] = mean_entropy(owners)
    return EntropyTest(observed, null)


def _mean_entropy_of(counts: sparse.csr_array, owner_count: int) -> Callable[[np.ndarray], float]:
    """A function from each utterance's owner to the mean of H = log N - Σ c log c / N over owners."""
    vocabulary = counts.shape[1]
    # Narrow integers sort about twice as fast, and the sort is most of the work.
    kind = np.int32 if owner_count * vocabulary < 2**31 else np.int64
    lengths = counts.sum(axis=1).astype("float64")
    entries = counts.tocoo()
    repeats = np.where(counts.sum(axis=0)[entries.col] > 1, entries.data, 0)  # 1 log 1 adds nothing
    utterance = np.repeat(entries.row, repeats).astype(np.intp)
    word = np.repeat(entries.col, repeats).astype(kind)
    first_cells = (np.arange(owner_count) * vocabulary).astype(kind)
    possible = np.arange(counts.sum(axis=0).max() + 1)
    c_log_c = xlogy(possible, possible)
    is_edge = np.ones(len(word) + 1, bool)

    def mean_entropy(owners: np.ndarray) -> float:
        cells = first_cells.take(owners).take(utterance)
        cells += word
        cells.sort()
        np.not_equal(cells[1:], cells[:-1], out=is_edge[1:-1])
        edges = np.flatnonzero(is_edge)
        terms = np.append(c_log_c.take(np.diff(edges)), 0.0)
        starts = edges.searchsorted(cells.searchsorted(first_cells))
        has_terms = np.diff(starts, append=len(terms) - 1) > 0
        sums = np.add.reduceat(terms, starts) * has_terms
        totals = np.bincount(owners, lengths, owner_count)
        spoke = totals > 0
        return float(np.mean(np.log(totals[spoke]) - sums[spoke] / totals[spoke]))

    return mean_entropy
