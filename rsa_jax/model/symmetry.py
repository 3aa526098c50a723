"""The ways to rename words and objects that leave a built-in model unchanged.

An agent that reasons under a random one of them has no systematic taste among interchangeable
words, whatever rounding or sampling noise its engine has.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rsa_jax.experiment.world import World

MOST_RELABELLINGS = 4096
Permutation = tuple[int, ...]


class Relabellings(NamedTuple):
    """For each relabelling, the private number of each public word, object, utterance and context."""

    words: np.ndarray
    objects: np.ndarray
    utterances: np.ndarray
    contexts: np.ndarray


@dataclass(frozen=True)
class Symmetries:
    world: World
    #: Whether the prior tells words apart by the objects that they lean to.
    leaning: bool
    #: Whether the prior treats all objects alike.
    objects_alike: bool = True

    @cached_property
    def table(self) -> Relabellings:
        words = len(self.world.words)
        group = np.array(self._group())
        word_maps, object_maps = group[:, :words], group[:, words:] - words
        return Relabellings(
            word_maps,
            object_maps,
            _images(self.world.utterance_words, word_maps),
            _images(self.world.contexts, object_maps),
        )

    @property
    def all_words_alike(self) -> bool:
        return len(set(self.table.words[:, 0])) == len(self.world.words)

    def _group(self) -> list[Permutation]:
        """Permutations of the words and then the objects: all of them, or a fair sample."""
        identity = tuple(range(sum(self.world.shape)))
        swaps = [swap for swap in self._candidates() if self._holds(swap)]
        group, known = [identity], {identity}
        for member in group:
            for swap in swaps:
                product = tuple(member[place] for place in swap)
                if product not in known:
                    known.add(product)
                    group.append(product)
            if len(group) > MOST_RELABELLINGS:
                return _random_products([identity, *swaps])
        return group

    def _candidates(self) -> list[Permutation]:
        words, objects = self.world.shape
        candidates = [[pair] for pair in combinations(range(words), 2)]
        for one, other in combinations(range(objects), 2):
            own, others = (np.flatnonzero(self.world.leaning[:, each]).tolist() for each in (one, other))
            their_words = list(zip(own, others, strict=False))
            both = [(words + one, words + other)]
            candidates += [their_words, both, both + their_words]
        swaps = []
        for pairs in candidates:
            swap = list(range(words + objects))
            for one, other in pairs:
                swap[one], swap[other] = other, one
            swaps.append(tuple(swap))
        return swaps

    def _holds(self, swap: Permutation) -> bool:
        world, count = self.world, len(self.world.words)
        words, objects = list(swap[:count]), [place - count for place in swap[count:]]
        return (
            (self.objects_alike or objects == sorted(objects))
            and (not self.leaning or np.array_equal(world.leaning[words][:, objects], world.leaning))
            and (
                world.lexicon_rows is None or np.array_equal(world.lexicon[words][:, objects], world.lexicon)
            )
            and tuple(world.word_costs[word] for word in words) == world.word_costs
            and tuple(world.object_prior[each] for each in objects) == world.object_prior
            and set(_renamed(world.conjunctions, words)) == set(world.conjunctions)
            and set(_renamed(world.contexts, objects)) == set(world.contexts)
        )


@cache
def symmetries_of(world: World, leaning: bool, objects_alike: bool = True) -> Symmetries:
    """One instance for equal arguments, so that its table is worked out once."""
    return Symmetries(world, leaning, objects_alike)


def _renamed(sets: tuple[tuple[int, ...], ...], names: list[int]) -> list[tuple[int, ...]]:
    return [tuple(sorted(names[member] for member in each)) for each in sets]


def _images(sets: tuple[tuple[int, ...], ...], maps: np.ndarray) -> np.ndarray:
    numbers = {each: number for number, each in enumerate(sets)}
    return np.array([[numbers[each] for each in _renamed(sets, names)] for names in maps.tolist()])


def _random_products(swaps: list[Permutation]) -> list[Permutation]:
    rng, table = np.random.default_rng(0), np.array(swaps)
    members = np.tile(table[0], (MOST_RELABELLINGS, 1))
    for _ in range(20 * table.shape[1]):
        members = np.take_along_axis(members, table[rng.integers(len(table), size=len(members))], axis=1)
    return [tuple(member) for member in members.tolist()]
