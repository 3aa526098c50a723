"""The mean of a measure over runs and its standard error, from sums that merge across batches of runs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from rsa_jax.errors import InputError


class Curve(NamedTuple):
    """One measure of every run, at some (episode, block) cells, counted from 1. NaN is no value."""

    name: str
    values: Float[np.ndarray, "run cell"]
    episodes: Int[np.ndarray, " cell"]
    blocks: Int[np.ndarray, " cell"]


class Sums(NamedTuple):
    """For each setting and cell: the runs with a value, their mean, and their squared deviations."""

    names: np.ndarray
    episodes: np.ndarray
    blocks: np.ndarray
    n: Int[np.ndarray, "setting cell"]
    mean: Float[np.ndarray, "setting cell"]
    squares: Float[np.ndarray, "setting cell"]

    def merge(self, other: Sums) -> Sums:
        if not np.array_equal(self.names, other.names):
            raise InputError("a measure must return the same names and axes for every batch of runs")
        n, gap = self.n + other.n, other.mean - self.mean
        share = other.n / np.maximum(n, 1)
        squares = self.squares + other.squares + gap**2 * self.n * share
        return self._replace(n=n, mean=self.mean + gap * share, squares=squares)

    @property
    def se(self) -> np.ndarray:
        return standard_error(self.squares, self.n)


def standard_error(squares: np.ndarray, n: np.ndarray) -> np.ndarray:
    """The standard error of a mean of `n` runs, from the sum of their squared deviations. NaN for one run."""
    return np.sqrt(squares / np.where(n > 1, n * (n - 1.0), np.nan))


def add_up(curves: list[Curve], settings: int) -> Sums:
    """The sums of curves whose runs come setting by setting."""
    parts = []
    for curve in curves:
        cells = curve.values.T.reshape(len(curve.episodes), settings, -1)
        step = max(1, 2**16 // cells[0].size)  # A piece at a time stays in the cache.
        parts += [_moments(cells[start : start + step].astype(float)) for start in range(0, len(cells), step)]
    return Sums(
        np.concatenate([np.full(len(curve.episodes), curve.name) for curve in curves]),
        np.concatenate([curve.episodes for curve in curves]),
        np.concatenate([curve.blocks for curve in curves]),
        *(np.concatenate(each).T for each in zip(*parts, strict=True)),
    )


def _moments(values: Float[np.ndarray, "cell setting run"]) -> tuple[np.ndarray, ...]:
    total = values.sum(axis=-1)
    n, missing = np.full(total.shape, values.shape[-1]), None
    if np.isnan(total).any():
        missing = np.isnan(values)
        n, total = n - missing.sum(axis=-1), np.nansum(values, axis=-1)
    mean = total / np.maximum(n, 1)
    deviations = values - mean[..., None]
    if missing is not None:
        deviations[missing] = 0
    return n, mean, np.einsum("csr,csr->cs", deviations, deviations)
