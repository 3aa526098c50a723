"""The discrete priors that an experiment's tables of meanings define, as NumPyro models."""

import itertools
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Float, Int

from rsa_jax.experiment.world import World
from rsa_jax.model.meanings import Lexicon, Params
from rsa_jax.model.priors import Prior, SensePrior, shared_by

#: A header, and then rows that each start with their name.
NamedRows = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Known(Prior):
    """Every partner has the table itself."""

    meanings: Any

    def __call__(self, world: World, params: Params) -> Lexicon:
        return numpyro.sample("partner", dist.Delta(scaled(world.lexicon, self.meanings, params)))


@dataclass(frozen=True)
class Listed(Prior):
    """A partner has one of several tables."""

    meanings: Any
    pooling: str
    lexicons: tuple[NamedRows, ...]
    lexicon_weights: tuple[float, ...] | None

    def __call__(self, world: World, params: Params) -> Lexicon:
        chances = _chances(self.lexicon_weights, len(self.lexicons))
        which = numpyro.sample(shared_by(self.pooling), dist.Categorical(jnp.asarray(chances)))
        return scaled(np.stack([_numbers(each) for each in self.lexicons]), self.meanings, params)[which]


@dataclass(frozen=True)
class BernoulliCells(Prior):
    """Each cell is true with the table's chance."""

    pooling: str

    def __call__(self, world: World, params: Params) -> Lexicon:
        # Only the cells in doubt are sites, since each one doubles the lexicons to enumerate.
        in_doubt = np.nonzero((world.lexicon > 0) & (world.lexicon < 1))
        if not len(in_doubt[0]):
            return numpyro.sample(shared_by(self.pooling), dist.Delta(jnp.asarray(world.lexicon)))
        truths = numpyro.sample(shared_by(self.pooling), dist.Bernoulli(jnp.asarray(world.lexicon[in_doubt])))
        return jnp.asarray(world.lexicon).at[in_doubt].set(truths)


class WordOptions(NamedTuple):
    senses: list[tuple[float, ...]]
    chances: Float[np.ndarray, " sense"]


@dataclass(frozen=True)
class IndependentWords(SensePrior):
    """Each word takes one of its own options, whatever the other words mean."""

    meanings: Any
    pooling: str

    @abstractmethod
    def options_of(self, world: World, word: int) -> WordOptions:
        """Of a word that is not fixed."""

    def sense_table(self, world: World, params: Params) -> Float[Array, "sense object"]:
        return scaled(np.array(list(self._options(world)[1])), self.meanings, params)

    def draw_senses(self, world: World, params: Params) -> Int[Array, " word"]:
        options, numbers = self._options(world)
        # The entries of a site must have equally many values.
        words_with: defaultdict[int, list[int]] = defaultdict(list)
        for word, own in enumerate(options):
            words_with[len(own.senses)].append(word)
        parts = []
        for count, words in words_with.items():
            table = np.array([[numbers[sense] for sense in options[word].senses] for word in words])
            chances = jnp.asarray(np.stack([options[word].chances for word in words]))
            distribution = dist.Categorical(chances) if count > 1 else dist.Delta(jnp.zeros(len(words), int))
            chosen = numpyro.sample(f"{shared_by(self.pooling)}_among_{count}", distribution)
            is_in_order = (table == np.arange(count)).all()
            parts.append(chosen if is_in_order else jnp.asarray(table)[np.arange(len(words)), chosen])
        order = np.argsort(np.concatenate(list(words_with.values())))
        return parts[0] if len(parts) == 1 else jnp.concatenate(parts)[order]

    def _options(self, world: World) -> tuple[list[WordOptions], dict[tuple[float, ...], int]]:
        """Each word's options, and a number for each distinct sense."""
        options = [
            WordOptions([tuple(world.lexicon[word])], np.ones(1))
            if is_fixed
            else self.options_of(world, word)
            for word, is_fixed in enumerate(world.is_fixed)
        ]
        distinct = dict.fromkeys(sense for own in options for sense in own.senses)
        return options, {sense: number for number, sense in enumerate(distinct)}


@dataclass(frozen=True)
class Refinements(IndependentWords):
    """Each word is true of a non-empty subset of its objects in the table, all equally likely."""

    def options_of(self, world: World, word: int) -> WordOptions:
        subsets = itertools.product(*((1.0, 0.0) if cell else (0.0,) for cell in world.lexicon[word]))
        senses = [each for each in subsets if any(each)]
        return WordOptions(senses, _chances(None, len(senses)))


@dataclass(frozen=True)
class Senses(IndependentWords):
    """Each word has one row of a table of senses."""

    senses: NamedRows
    sense_weights: tuple[float, ...] | None

    def options_of(self, world: World, word: int) -> WordOptions:
        senses = [tuple(row[1:]) for row in self.senses[1:]]
        return WordOptions(senses, _chances(self.sense_weights, len(senses)))


def scaled(table: np.ndarray, meanings: Any, params: Params) -> Array:
    """`lexicon_scale` multiplies log fits. A fit of 0 stays 0."""
    if np.isin(table, (0, 1)).all() and meanings in ("graded", "boolean"):
        return jnp.asarray(table)
    if meanings == "graded":
        return jnp.where(table > 0, np.where(table > 0, table, 1.0) ** params["lexicon_scale"], 0.0)
    return jnp.asarray(table) * params["lexicon_scale"]


def _numbers(table: NamedRows) -> Float[np.ndarray, "row object"]:
    return np.array([row[1:] for row in table[1:]], float)


def _chances(weights: Sequence[float] | None, count: int) -> np.ndarray:
    relative = np.ones(count) if weights is None else np.array(weights) / max(weights)
    return relative / relative.sum()
