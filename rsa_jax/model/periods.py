"""Parameters that change during a run. A period is the episodes from one change to the next."""

from collections.abc import Collection
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rsa_jax.model.meanings import Params

#: The name under which `params` holds the episode, from 0, where anything changes.
EPISODE = "current episode"


@dataclass(frozen=True)
class Periods:
    #: Each change in order: its episode from 0, the parameter, and the entry of `params` with the new value.
    changes: tuple[tuple[int, str, str], ...] = ()

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(sorted({0, *(episode for episode, _, _ in self.changes)}))

    def of(self, names: Collection[str]) -> Periods:
        return Periods(tuple(change for change in self.changes if change[1] in names))

    def number(self, params: Params) -> Array:
        """Of the period that `params` are in."""
        return jnp.sum(jnp.array(self.starts[1:]) <= params.get(EPISODE, 0), dtype=jnp.int32)

    def at(self, params: Params, episode: ArrayLike) -> Params:
        """The parameters in this episode, given those in any."""
        firsts = {name: params.get(f"first {name}", params[name]) for _, name, _ in self.changes}
        current = dict(firsts)
        for start, name, source in self.changes:
            current[name] = jnp.where(jnp.greater_equal(episode, start), params[source], current[name])
        return {
            **params,
            **{f"first {name}": each for name, each in firsts.items()},
            **current,
            EPISODE: episode,
        }
