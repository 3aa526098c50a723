"""The objects, words, utterances and contexts of an experiment, numbered."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rsa_jax import limits
from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.schema import Experiment

#: A smaller share of `object_prior` would round to 0, which means that the object is not on display.
LEAST_SHARE = 1e-30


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

    def object_index(self, name: object) -> int:
        return index_of("object", name, self.objects)

    def utterance_index(self, text: object) -> int:
        """The number of an utterance, whatever the order of its words."""
        words = tuple(sorted(index_of("word", word, self.words) for word in str(text).split()))
        if words not in self.utterance_words:
            raise unknown("utterance", text, self.utterances)
        return self.utterance_words.index(words)

    def context_objects(self, context: str | Iterable[str]) -> tuple[int, ...]:
        return _context(context.split() if isinstance(context, str) else context, self.objects)


def index_of(kind: str, name: object, names: Sequence[str]) -> int:
    if name not in names:
        raise unknown(kind, name, names)
    return names.index(name)


def named(key: str, value: int | tuple[str, ...], prefix: str) -> tuple[str, ...]:
    """The names that a count stands for, or the given names once checked."""
    if isinstance(value, int):
        return tuple(f"{prefix}{number}" for number in range(1, value + 1))
    if len(set(value)) < len(value):
        twice = Counter(value).most_common(1)[0][0]
        raise InputError(f"{key} names {twice!r} twice")
    return value


def one_each(key: str, values: Sequence[object], count: int, things: str) -> None:
    if len(values) != count:
        raise InputError(f"{key} has {len(values)} values for {count} {things}")


def build_world(experiment: Experiment) -> World:
    objects = named("objects", experiment.objects, "o")
    words = named("words", experiment.words, "w")
    limits.OBJECTS.check(len(objects))
    limits.WORDS.check(len(words))
    if len(objects) < 2:
        raise InputError("objects needs two or more names")
    if experiment.leans is None:
        leans = tuple(word * len(objects) // len(words) for word in range(len(words)))
    else:
        one_each("leans", experiment.leans, len(words), "words")
        leans = tuple(index_of("object", name, objects) for name in experiment.leans)
    costs = (1.0,) * len(words) if experiment.word_costs is None else experiment.word_costs
    one_each("word_costs", costs, len(words), "words")
    weights = (1.0,) * len(objects) if experiment.object_prior is None else experiment.object_prior
    one_each("object_prior", weights, len(objects), "objects")
    return World(
        objects=objects,
        words=words,
        leans=leans,
        conjunctions=_conjunctions(experiment, words, leans),
        word_costs=costs,
        object_prior=_shares(weights),
        contexts=_contexts(experiment, objects),
    )


def _shares(weights: tuple[float, ...]) -> tuple[float, ...]:
    relative = [weight / max(weights) for weight in weights]  # Their own sum could overflow.
    if min(relative) < LEAST_SHARE:
        raise InputError(f"each weight of object_prior must be at least {LEAST_SHARE} of the largest")
    return tuple(weight / sum(relative) for weight in relative)


def _membership(rows: Sequence[tuple[int, ...]], size: int) -> np.ndarray:
    table = np.zeros((len(rows), size), bool)
    for number, row in enumerate(rows):
        table[number, list(row)] = True
    return table


def _conjunctions(
    experiment: Experiment, words: tuple[str, ...], leans: tuple[int, ...]
) -> tuple[tuple[int, ...], ...]:
    if isinstance(experiment.conjunctions, tuple):
        limits.UTTERANCES.check(len(words) + len(experiment.conjunctions))
        found = set()
        for text in experiment.conjunctions:
            parts = [index_of("word", word, words) for word in text.split()]
            if not 2 <= len(set(parts)) == len(parts) <= experiment.max_length:
                raise InputError(
                    f"conjunction {text!r} needs 2 to {experiment.max_length} (max_length) different words"
                )
            found.add(tuple(sorted(parts)))
    else:
        groups = [list(range(len(words)))]
        if experiment.conjunctions == "same-object":
            groups = [[word for word in groups[0] if leans[word] == lean] for lean in set(leans)]
        lengths = range(2, min(experiment.max_length, len(words)) + 1)
        limits.UTTERANCES.check(
            len(words) + sum(math.comb(len(group), n) for group in groups for n in lengths)
        )
        found = {each for group in groups for n in lengths for each in itertools.combinations(group, n)}
    return tuple(sorted(found, key=lambda parts: (len(parts), parts)))


def _context(names: Iterable[str], objects: tuple[str, ...]) -> tuple[int, ...]:
    names = list(names)
    if len(set(names)) < max(2, len(names)):
        raise InputError(f"context {names} needs two or more different objects")
    return tuple(sorted(index_of("object", name, objects) for name in names))


def _contexts(experiment: Experiment, objects: tuple[str, ...]) -> tuple[tuple[int, ...], ...]:
    given = experiment.contexts or len(objects)
    if isinstance(given, int):
        if given > len(objects):
            raise InputError(f"contexts = {given} is more than the {len(objects)} objects")
        limits.CONTEXTS.check(math.comb(len(objects), given))
        return tuple(itertools.combinations(range(len(objects)), given))
    limits.CONTEXTS.check(len(given))
    contexts = tuple(dict.fromkeys(_context(names, objects) for names in given))
    unseen = set(range(len(objects))).difference(*contexts)
    if unseen:
        raise InputError(f"object {objects[min(unseen)]!r} is in none of the contexts")
    return contexts
