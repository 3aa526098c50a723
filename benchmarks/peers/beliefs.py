"""One agent's weights on every lexicon, for a chunk of runs, in each layout that is sometimes the fastest.

Augmented assignments work in place under NumPy and are fused under JAX, so one text serves both.
"""

from typing import Any, Protocol

import numpy as np

from peers.model import Array, Backend, F, Model, Numbers
from peers.tables import Recursion, lay_out


class Belief(Protocol):
    """The state is passed in and out, so that `scan` can carry it."""

    def meet(self, state: Any, runs: int) -> Any:
        """The state for a new partner, from the last one or from None."""

    def expect(self, state: Any, spoke: bool, case: Array) -> tuple[Array, Array]:
        """Weighted sums of each run's case of its role's table, [setting, option, run], and the weight."""

    def learn(self, state: Any, spoke: bool, seen: Array, total: Array | None) -> Any:
        """Add each run's row of evidence, and divide the weights by `total` if it is given."""


class Rows:
    """Log weights as [run, lexicon], for one setting: evidence is a gather of whole rows."""

    def __init__(self, xp: Backend, model: Model, numbers: Numbers, recursion: Recursion) -> None:
        tables = lay_out(xp, model, recursion(xp, model, numbers))
        self.xp, self.log_prior, self.discount = xp, model.log_prior, numbers["discount"][0, 0, 0]
        self.speaking, self.hearing = tables.speaking[0], tables.hearing[0]
        # With the prior folded in, fading is one multiplication and one addition.
        self.evidence = [
            self.discount * each[0] + (1 - self.discount) * model.log_prior for each in tables.evidence
        ]
        self.ones = xp.ones(len(model.log_prior), F)

    def meet(self, state: Any, runs: int) -> Array:
        return self.xp.tile(self.log_prior, (runs, 1))

    def weights(self, state: Array) -> Array:
        return self.xp.exp(state)

    def expect(self, state: Array, spoke: bool, case: Array) -> tuple[Array, Array]:
        xp, weights, (scenes, utterances, lexicons) = self.xp, self.weights(state), self.speaking.shape
        if not spoke:
            sums = xp.vecdot(self._rows(self.hearing, case[0]), weights[:, None])
        elif scenes == 1:
            sums = weights @ self.speaking[0].T
        elif xp is np:  # Runs grouped by scene need only that scene's product.
            sums = np.empty((len(weights), utterances), F)
            for scene, table in enumerate(self.speaking):
                chosen = np.flatnonzero(case[0] == scene)
                sums[chosen] = self._rows(weights, chosen) @ table.T
        else:
            every = (weights @ self.speaking.reshape(-1, lexicons).T).reshape(-1, scenes, utterances)
            sums = every[xp.arange(len(every)), case[0]]
        by_option = np.ascontiguousarray(sums.T) if xp is np else sums.T
        return by_option[None], (weights @ self.ones)[None, None]

    def learn(self, state: Array, spoke: bool, seen: Array, total: Array | None) -> Array:
        if total is not None:
            state -= self.xp.log(total[0].T)
        state *= self.discount
        state += self._rows(self.evidence[not spoke], seen[0])
        return state

    def _rows(self, table: Array, index: Array) -> Array:
        return self.xp.take(table, index, axis=0, mode="clip")


class Products(Rows):
    """The same as plain weights, which saves every exp where evidence does not fade."""

    def __init__(self, xp: Backend, model: Model, numbers: Numbers, recursion: Recursion) -> None:
        super().__init__(xp, model, numbers, recursion)
        self.evidence = [xp.exp(each) for each in self.evidence]

    def meet(self, state: Any, runs: int) -> Array:
        return self.xp.tile(np.exp(self.log_prior), (runs, 1))

    def weights(self, state: Array) -> Array:
        return state

    def learn(self, state: Array, spoke: bool, seen: Array, total: Array | None) -> Array:
        if total is not None:
            state *= 1 / total[0].T
        state *= self._rows(self.evidence[not spoke], seen[0])
        return state


class Columns:
    """Log weights as [setting, lexicon, run], for few lexicons: every step is a long row or a product."""

    def __init__(self, xp: Backend, model: Model, numbers: Numbers, recursion: Recursion) -> None:
        tables = lay_out(xp, model, recursion(xp, model, numbers))
        self.xp, self.log_prior, self.discount = xp, model.log_prior[:, None], numbers["discount"]
        self.tables = tables.speaking, tables.hearing
        self.evidence = [
            self.discount * each.mT + (1 - self.discount) * self.log_prior for each in tables.evidence
        ]

    def meet(self, state: Any, runs: int) -> Any:
        return self.xp.tile(self.log_prior, (len(self.discount), 1, runs))

    def weights(self, state: Any) -> Array:
        return self.xp.exp(state)

    def expect(self, state: Any, spoke: bool, case: Array) -> tuple[Array, Array]:
        xp, weights, table = self.xp, self.weights(state), self.tables[not spoke]
        settings, cases, options, lexicons = table.shape
        every = (table.reshape(settings, -1, lexicons) @ weights).reshape(settings, cases, options, -1)
        if xp is np:  # NumPy gathers single numbers more slowly than it multiplies them.
            sums = np.einsum("scor,scr->sor", every, self._one_hot(case, cases))
            return sums, np.ones((1, lexicons), F) @ weights
        sums = xp.take_along_axis(every, case[:, None, None], axis=1, mode="promise_in_bounds")
        return sums[:, 0], sum(xp.split(weights, lexicons, axis=1))

    def learn(self, state: Any, spoke: bool, seen: Array, total: Array | None) -> Any:
        if total is not None:
            state -= self.xp.log(total)
        table = self.evidence[not spoke]
        state *= self.discount
        state += table @ self._one_hot(seen, table.shape[2])
        return state

    def _one_hot(self, index: Array, size: int) -> Array:
        return (index[:, None] == np.arange(size, dtype="i4")[:, None]).astype(F)


class Pooled(Columns):
    """`chai-network`'s partial pooling. The state is the evidence from each partner, the present one last."""

    def __init__(self, xp: Backend, model: Model, numbers: Numbers, recursion: Recursion) -> None:
        super().__init__(xp, model, numbers, recursion)
        # Three partners depend on only three moments of each word's Θ, which two atoms match exactly.
        a1, a2, a3 = np.cumprod([3 / 5, 4 / 6, 5 / 7])
        m1, m2, m3 = a1, (a2 + a1) / 2, (a3 + 3 * a2 + 2 * a1) / 6
        atoms = np.roots([1, *np.linalg.solve([[m1, 1], [m2, m1]], [-m2, -m3])])
        chances = np.linalg.solve([[1, 1], atoms], [1, m1])
        choice = model.agrees.astype(int)
        theta = atoms[choice][..., None]
        self.atom_chance = chances[choice].prod(axis=0).astype(F)[:, None]
        self.lexicon_chance = np.where(model.agrees[:, None], theta, 1 - theta).prod(axis=0).astype(F)

    def meet(self, state: Any, runs: int) -> Any:
        return [*(state or []), super().meet(None, runs)]

    def weights(self, state: Any) -> Array:
        atoms = self.atom_chance
        for past in state[:-1]:
            atoms = atoms * (self.lexicon_chance @ self.xp.exp(past))
        weights = self.xp.exp(state[-1])
        weights *= self.lexicon_chance.T @ atoms
        return weights

    def learn(self, state: Any, spoke: bool, seen: Array, total: Array | None) -> Any:
        faded = [past * self.discount for past in state[:-1]]
        return [*faded, super().learn(state[-1], spoke, seen, total)]
