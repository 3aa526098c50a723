"""What every measure of language starts from: the rows that have an utterance, and their words."""

import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from rsa_jax.errors import InputError
from rsa_jax.tabular import require_columns

Tokenizer = Callable[[str], Sequence[str]]
TIME = ["episode", "block"]

# Listing what is not a letter keeps the combining marks of other scripts, which \w lacks.
_LETTER = rf"[^\s{re.escape(string.punctuation)}¡¿«»\u2000-\u206f\u3001\u3002]"
_WORD = re.compile(rf"{_LETTER}+(?:['_-]{_LETTER}+)*")
_FUNCTION_WORDS = """
    a an the this that these those some any each other another one ones there here
    i me my you your he him his she her it its we us our they them their who which what where
    i'm you're he's she's it's we're they're that's there's
    am is are was were be been being has have had do does did can could will would
    and or but if as so than then not no also just very too like
    of to in on at by for from with into onto about
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


def words(text: str) -> list[str]:
    """Lower-case words without punctuation; "it's" and "ice-skater" are one word each."""
    return _WORD.findall(unicodedata.normalize("NFC", text).lower().replace("’", "'"))


def content_words(text: str) -> list[str]:
    """`words` without the common function words of English."""
    return [word for word in words(text) if word not in FUNCTION_WORDS]


def spoken(trials: pd.DataFrame, needs: Iterable[str] = (), phase: str = "game") -> pd.DataFrame:
    """The rows of one phase that have an utterance and a value in each column that a measure `needs`."""
    needed = ["run", *TIME, "utterance", *needs]
    require_columns(trials, needed)
    swept = [name for name in trials.columns[: trials.columns.get_loc("run")] if trials[name].nunique() > 1]
    if swept:
        # The settings of a sweep reuse run numbers, so pooling them would merge unrelated games.
        raise InputError(f"the trials hold several values of {swept[0]!r}; measure one setting at a time")
    in_phase = trials["phase"] == phase if "phase" in trials else np.full(len(trials), phase == "game")
    return trials[in_phase & trials[needed].notna().all(axis="columns")]


def word_counts(utterances: pd.Series, tokenize: Tokenizer) -> sparse.csr_array:
    """How often each utterance (row) uses each word (column)."""
    codes, distinct = pd.factorize(utterances)
    vocabulary: dict[str, int] = {}
    tokens, ends = [], [0]
    for text in distinct.tolist():
        tokens += [vocabulary.setdefault(word, len(vocabulary)) for word in tokenize(text)]
        ends.append(len(tokens))
    shape = (len(distinct), max(len(vocabulary), 1))
    counts = sparse.csr_array((np.ones(len(tokens), np.int32), np.array(tokens, np.int64), ends), shape=shape)
    counts.sum_duplicates()
    return counts[codes]
