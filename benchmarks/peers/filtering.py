"""`community` in NumPy, by a particle filter for each agent: two objects, one setting and no discount.

A particle is the sum of past partners' lexicons, since the upper levels integrate out.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from peers.model import Backend, F, Model, Numbers
from peers.tables import Recursion

#: As many as rsa_jax's bank has lexicons. With 1,024, the first block's length is 0.1 too short.
PARTICLES = 16_384


class Particles(NamedTuple):
    met: int
    #: [word, object, run, particle]: the partners' deviations from the prior mean, summed.
    total: np.ndarray
    #: log L1 and log S1, each [utterance and object, run, particle].
    evidence: tuple[np.ndarray, np.ndarray]
    #: [run, particle]
    weights: np.ndarray


@cache
def _noise() -> np.ndarray:
    """Windows on one pool of normal numbers, since drawing them would take a third of the time."""
    return sliding_window_view(np.random.default_rng(0).standard_normal(64 * PARTICLES, F), PARTICLES)


class Filter:
    def __init__(self, xp: Backend, model: Model, numbers: Numbers, recursion: Recursion) -> None:
        self.model, self.generator = model, np.random.default_rng(1)
        self.alpha = numbers["alpha"].item()
        self.cost = numbers["cost_weight"].item() * model.lengths[:, None, None, None]
        self.mean = np.where(model.leaning, model.bias, -model.bias).astype(F)[..., None, None]

    def meet(self, state: Particles | None, runs: int) -> Particles:
        model, met = self.model, state.met if state else 0
        shared, own = model.population_sd**2 + model.community_sd**2, model.partner_sd**2
        gain = shared / (met * shared + own)
        deviations = _noise()[self.generator.integers(len(_noise()), size=(*model.leaning.shape, runs))]
        deviations *= (shared + own - met * gain * shared) ** 0.5
        total = deviations
        if state:
            total = self._resampled(state)
            deviations += gain * total
            total += deviations
        return Particles(met + 1, total, self._tables(deviations), np.ones((runs, PARTICLES), F))

    def _resampled(self, state: Particles) -> np.ndarray:
        edges = state.weights.cumsum(axis=1, dtype=float)
        edges = (edges / edges[:, -1:] * PARTICLES + self.generator.random((len(edges), 1))).astype(int)
        kept = np.repeat(np.arange(edges.size), np.diff(edges, prepend=0).ravel())
        return state.total.reshape(-1, edges.size).take(kept, axis=1, mode="clip").reshape(state.total.shape)

    def _tables(self, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The inverse of a conjunction's fit is a + b + ab, where a and b are those of its words.
        words = np.exp(-self.mean - deviations)
        pairs = [words[a] * (1 + words[b]) + words[b] for a, b in self.model.utterances[len(words) :]]
        inverse = np.concatenate([words, pairs])
        speaker = np.log(inverse[:, ::-1] / (inverse[:, :1] + inverse[:, 1:]))
        speaker *= self.alpha
        speaker -= self.cost
        speaker -= speaker.max(axis=0)
        speaker -= np.log(_exp(speaker).sum(axis=0))
        listener = speaker - np.maximum(speaker[:, :1], speaker[:, 1:])
        listener -= np.log(1 + _exp(listener[:, :1] + listener[:, 1:]))
        return listener.reshape(-1, *words.shape[2:]), speaker.reshape(-1, *words.shape[2:])

    def expect(self, state: Particles, spoke: bool, case: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        listener = state.evidence[0]
        sums = [
            listener[own::2, run] @ weights if spoke else _exp(listener[2 * own, run, None]) @ weights
            for run, (own, weights) in enumerate(zip(case[0], state.weights, strict=True))
        ]
        return np.stack(sums, axis=1)[None], state.weights.sum(axis=1)[None, None]

    def learn(self, state: Particles, spoke: bool, seen: np.ndarray, total: np.ndarray | None) -> Particles:
        weights = _exp(state.evidence[not spoke][seen[0], np.arange(seen.size)])
        weights *= state.weights
        weights *= 1 / weights.max(axis=1, keepdims=True)
        return state._replace(weights=weights)


def _exp(logs: np.ndarray) -> np.ndarray:
    """Floored, since exp leaves its vector path where it would underflow."""
    floored = np.maximum(logs, -80)
    return np.exp(floored, out=floored)
