"""Random numbers for what is settled before play, such as who meets whom, for many runs at once.

Each number is a hash of its place, so it is the same whatever else is drawn.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt64
from numpy.typing import ArrayLike


class Streams(NamedTuple):
    """An array of independent sources of random numbers."""

    states: UInt64[np.ndarray, "*stream"]

    @classmethod
    def of_seed(cls, seed: int) -> Streams:
        return cls(scrambled(np.array([seed], np.uint64)))

    def at(self, *place: ArrayLike) -> Streams:
        """Further streams, named by whole numbers or arrays of them, which broadcast against these."""
        states = self.states
        for part in place:
            states = scrambled(states + np.asarray(part).astype(np.uint64) + np.uint64(1))
        return Streams(states)

    def uniforms(self, count: int) -> Float[np.ndarray, "*stream count"]:
        """Each stream's first numbers, strictly between 0 and 1."""
        bits = Streams(self.states[..., None]).at(np.arange(count)).states
        return ((bits >> np.uint64(12)) + 0.5) / 2**52

    def normals(self, count: int) -> Float[np.ndarray, "*stream count"]:
        """By the Box-Muller transform."""
        radius = np.sqrt(-2 * np.log(self.at(0).uniforms(count)))
        return radius * np.cos(2 * np.pi * self.at(1).uniforms(count))


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    numbers = numbers * np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))
