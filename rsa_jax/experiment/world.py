"""The objects, words, utterances and contexts of an experiment, numbered."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown


@dataclass(frozen=True)
class World:
    """What there is to talk about and to say. Hashable, so that it can be static under `jit`."""

    objects: tuple[str, ...]
    words: tuple[str, ...]
    leans: tuple[int, ...]
    conjunctions: tuple[tuple[int, ...], ...]
    word_costs: tuple[float, ...]
    object_prior: tuple[float, ...]
    contexts: tuple[tuple[int, ...], ...]
    #: Each word's row of the experiment's `lexicon`, if it has one; zeros for a word that the table lacks.
    lexicon_rows: tuple[tuple[float, ...], ...] | None = None
    #: The words that keep that row in every partner's lexicon.
    fixed_words: tuple[int, ...] = ()

    @property
    def lexicon(self) -> np.ndarray:
        """[word, object]: the experiment's table of meanings."""
        if self.lexicon_rows is None:
            raise InputError("the model reads world.lexicon, but the experiment's lexicon is not set")
        return np.array(self.lexicon_rows)

    @property
    def is_fixed(self) -> np.ndarray:
        return np.isin(np.arange(len(self.words)), self.fixed_words)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a lexicon: words by objects."""
        return len(self.words), len(self.objects)

    @cached_property
    def utterance_words(self) -> tuple[tuple[int, ...], ...]:
        """The words of each utterance: single words first, then conjunctions by length."""
        return tuple((word,) for word in range(len(self.words))) + self.conjunctions

    @cached_property
    def utterances(self) -> tuple[str, ...]:
        return tuple(" ".join(self.words[word] for word in words) for words in self.utterance_words)

    @cached_property
    def context_names(self) -> tuple[str, ...]:
        return tuple(" ".join(self.objects[each] for each in context) for context in self.contexts)

    @cached_property
    def contains(self) -> np.ndarray:
        """[utterance, word]: whether the utterance has the word."""
        return _membership(self.utterance_words, len(self.words))

    @cached_property
    def in_context(self) -> np.ndarray:
        """[context, object]: whether the object is on display."""
        return _membership(self.contexts, len(self.objects))

    @cached_property
    def leaning(self) -> np.ndarray:
        """[word, object]: whether the word leans to the object."""
        return _membership([(lean,) for lean in self.leans], len(self.objects))

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.contains.sum(axis=1).astype(np.int16)

    @property
    def costs(self) -> np.ndarray:
        # A new array each time, since JAX would keep the first precision that it gave to a shared one.
        return self.contains @ np.array(self.word_costs)

    @property
    def cells(self) -> int:
        """The size of one lexicon's table in one context."""
        return len(self.utterance_words) * len(self.objects)

    def check_table_size(self, lexicons: int) -> None:
        """Refuse more lexicons than the tables of all their contexts have room for."""
        limits.TABLE_CELLS.check(lexicons * len(self.contexts) * self.cells * (2 * len(self.objects) + 4))

    def object_index(self, name: object) -> int:
        return index_of("object", name, self.objects)

    def utterance_index(self, text: object) -> int:
        """The number of an utterance, whatever the order of its words."""
        words = tuple(sorted(index_of("word", word, self.words) for word in str(text).split()))
        if words not in self.utterance_words:
            raise unknown("utterance", text, self.utterances)
        return self.utterance_words.index(words)

    def context_objects(self, context: str | Iterable[str]) -> tuple[int, ...]:
        return numbered_context(context.split() if isinstance(context, str) else context, self.objects)


def index_of(kind: str, name: object, names: Sequence[str]) -> int:
    if name not in names:
        raise unknown(kind, name, names)
    return names.index(name)


def _membership(rows: Sequence[tuple[int, ...]], size: int) -> np.ndarray:
    table = np.zeros((len(rows), size), bool)
    for number, row in enumerate(rows):
        table[number, list(row)] = True
    return table


def numbered_context(names: Iterable[str], objects: tuple[str, ...]) -> tuple[int, ...]:
    names = list(names)
    if len(set(names)) < max(2, len(names)):
        raise InputError(f"context {names} needs two or more different objects")
    return tuple(sorted(index_of("object", name, objects) for name in names))
