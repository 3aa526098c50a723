"""Whether utterances share a word, for listed pairs of them or counted over all pairs."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from rsa_jax.measures.games import FinishedGames

BITS = 64


def overlap(games: FinishedGames) -> Float[np.ndarray, "run episode pair block trial"]:
    """Whether each utterance shares a word with its speaker's previous one for the target."""
    described, target = games.described, games.trials.target
    trials = np.flatnonzero(described)
    runs, speakers, targets = (
        trials // target[0].size,
        games.identities(games.speaker)[described],
        target[described],
    )
    # The sort is stable, so what a speaker says of a target stays in the order of play.
    topics = (runs * (int(speakers.max(initial=0)) + 1) + speakers) * (
        int(targets.max(initial=0)) + 1
    ) + targets
    order = np.argsort(topics, kind="stable")
    said = games.trials.utterance[described][order]
    again = np.diff(topics[order]) == 0
    values = np.full(target.shape, np.nan)
    values.flat[trials[order][1:][again]] = share_a_word(games.contains, said[:-1][again], said[1:][again])
    return values


def share_a_word(
    contains: np.ndarray | sparse.csr_array, one: Int[np.ndarray, " pair"], other: Int[np.ndarray, " pair"]
) -> Bool[np.ndarray, " pair"]:
    """Whether the utterances `one` and `other`, which are rows of `contains`, have a word in common."""
    words = sparse.csr_array(contains, dtype=bool)
    if words.shape[0] ** 2 < len(one):  # Agents have so few utterances that a table of all pairs is quicker.
        return (words @ words.T).toarray()[one, other]
    return words[one].multiply(words[other]).sum(axis=1) > 0


def count_sharing_pairs(
    contains: np.ndarray | sparse.csr_array, group: np.ndarray, utterance: np.ndarray, speakers: np.ndarray
) -> np.ndarray:
    """For each row, how many speakers of its group share a word with its utterance, besides one of its own.

    A row says how many `speakers` of a `group` use an `utterance`, and the rows are sorted by group.
    A set of a group's rows is an integer with a bit for each, so one operation compares a row with 64 others.
    """
    words = sparse.csr_array(contains)[utterance]
    row, has_words = words.tocoo().row, np.diff(words.indptr) > 0
    word = np.unique(group[row] * words.shape[1] + words.indices, return_inverse=True)[1]
    page, bit = np.divmod(np.arange(len(group)) - np.searchsorted(group, group), BITS)
    sharers = np.zeros(len(group), int)
    for number in range(page.max(initial=0) + 1):
        own = (page == number).astype(np.uint64) << bit.astype(np.uint64)
        sharing = np.zeros_like(own)
        sharing[has_words] = np.bitwise_or.reduceat(_unions(own[row], word), words.indptr[:-1][has_words])
        # Each row counts for all its speakers, whose number is added one binary digit at a time.
        for digit in range(int(speakers.max(initial=0)).bit_length()):
            with_digit = _unions(np.where(speakers >> digit & 1, own, 0), group)
            sharers += np.bitwise_count(sharing & with_digit).astype(int) << digit
    return sharers - has_words


def _unions(sets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each of some disjoint sets, the union of all those that have its key."""
    unions = np.zeros(keys.max(initial=0) + 1, np.uint64)
    np.add.at(unions, keys, sets)
    return unions[keys]
