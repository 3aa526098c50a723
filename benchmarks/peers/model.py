"""The structure of an experiment, as far as the peers play it."""

import itertools
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

#: A NumPy or a JAX array, and the module that goes with it.
Array = Any
Backend = Any
#: The parameters that may differ between settings, each shaped [setting, 1, 1].
Numbers = dict[str, Array]
NUMBERS = ("alpha", "listener_alpha", "cost_weight", "epsilon", "discount")
F = np.float32


@dataclass(frozen=True)
class Model:
    """The fields are keys of the experiment file."""

    objects: int
    words: int
    max_length: int
    conjunctions: str
    contexts: int | None
    prior: str
    fits: tuple[float, ...]
    bias: float
    population_sd: float
    community_sd: float
    partner_sd: float
    weights: str
    imagined_listener: str
    utility: str
    listener: str
    learn_from: str
    agents: int
    blocks: int
    targets: str
    swap_roles: str

    @classmethod
    def of(cls, experiment: Any) -> Model:
        return cls(**{field.name: getattr(experiment, field.name) for field in fields(cls)})

    @cached_property
    def leaning(self) -> np.ndarray:
        """[word, object]"""
        return (np.arange(self.words) * self.objects // self.words)[:, None] == np.arange(self.objects)

    @cached_property
    def utterances(self) -> list[tuple[int, ...]]:
        return [
            words
            for length in range(1, self.max_length + 1)
            for words in itertools.combinations(range(self.words), length)
            if self.conjunctions == "all" or self.leaning[list(words)].all(axis=0).any()
        ]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(words) for words in self.utterances], F)

    @cached_property
    def displays(self) -> np.ndarray:
        """[context, place]: the objects on display."""
        return np.array(list(itertools.combinations(range(self.objects), self.contexts or self.objects)))

    @cached_property
    def scenes(self) -> np.ndarray:
        """[2, scene]: the context and the target's place in it, ordered by target."""
        targets = range(1 if self.targets == "first" else self.objects)
        return np.concatenate([np.nonzero(self.displays == each) for each in targets], axis=1).astype("i4")

    @property
    def block_size(self) -> int:
        return self.objects if self.targets in ("ordered", "shuffled") else 1

    @property
    def pairings(self) -> list[list[tuple[int, int]]]:
        """By episode, for a dyad or a round-robin of four."""
        return {2: [[(0, 1)]], 4: [[(0, 1), (2, 3)], [(0, 2), (1, 3)], [(0, 3), (1, 2)]]}[self.agents]

    @cached_property
    def _values(self) -> np.ndarray:
        """[word, lexicon]: each word's bin, or the object that it means."""
        options = len(self.fits) if self.prior == "binned" else self.objects
        values = np.indices((options,) * self.words).reshape(self.words, -1)
        # Long rows are quicker as whole vectors, so copies of the last lexicon fill them up.
        spare = -values.shape[1] % 16 if values.shape[1] > 64 and self.prior != "hierarchical" else 0
        return np.pad(values, [(0, 0), (0, spare)], "edge")

    @cached_property
    def agrees(self) -> np.ndarray:
        """[word, lexicon]: whether a true-or-false word means the object that it leans to."""
        return np.take_along_axis(self.leaning, self._values, axis=1)

    @cached_property
    def fit(self) -> np.ndarray:
        """[context, utterance, place, lexicon]. An utterance that fits nothing on display fits all alike."""
        if self.prior == "binned":
            first = np.array(self.fits)[self._values]
            words = np.stack([first, 1 - first], axis=1)
        else:
            words = self._values[:, None] == np.arange(self.objects)[:, None]
        fit = np.array([words[list(each)].prod(axis=0) for each in self.utterances])
        fit = fit[:, self.displays].swapaxes(0, 1)
        return np.ascontiguousarray(np.where(fit.any(axis=2, keepdims=True), fit, 1), F)

    @cached_property
    def log_prior(self) -> np.ndarray:
        """[lexicon]. It is flat under `hierarchical`, whose belief brings its own."""
        if self.prior == "binned":
            slope = np.where(self.leaning[:, :1], 1, -1) * (self._values - (len(self.fits) - 1) / 2)
            chances = 1 / len(self.fits) + self.bias * slope
        else:
            leaning = 1 / self.objects + self.bias
            chances = np.where(self.agrees, leaning, (1 - leaning) / (self.objects - 1))
        is_copy = np.append(False, (np.diff(self._values) == 0).all(axis=0))
        return np.where(is_copy, -1e30, np.log(chances).sum(axis=0)).astype(F)
