"""Where the batch axis of an array goes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

#: A last axis of this length fills the vector lanes by itself.
LONG_AXIS = 64
#: A sum along a long axis is quickest where that axis falls into this many pieces of whole vectors.
PIECES, LANES = 8, 16


class Operand(NamedTuple):
    array: Array
    #: Whether it has the batch axis, at `batch_axis` of its other axes.
    is_batched: bool
    #: Without the batch axis.
    shape: tuple[int, ...]

    @property
    def axis(self) -> int | None:
        return batch_axis(self.shape) if self.is_batched else None

    def batched(self, size: int) -> Array:
        return self.batched_at(batch_axis(self.shape), size)

    def batched_at(self, axis: int, size: int) -> Array:
        """The array with a batch axis of this size at this place, whether or not it had one."""
        if self.is_batched:
            return jnp.moveaxis(self.array, batch_axis(self.shape), axis)
        return jnp.broadcast_to(jnp.expand_dims(self.array, axis), inserted(self.shape, axis, size))

    def stored(self) -> Operand:
        """XLA would otherwise work it out anew for each element that uses it."""
        return self._replace(array=lax.optimization_barrier(self.array)) if self.is_batched else self


def padded_length(length: int) -> int:
    """The least length from this one on that sums quickly."""
    if length < LONG_AXIS:
        return length
    multiple = LANES * (PIECES if length > 4 * PIECES * LANES else 1)
    return multiple * math.ceil(length / multiple)


def is_long(shape: tuple[int, ...]) -> bool:
    return bool(shape) and shape[-1] >= LONG_AXIS


def batch_axis(shape: tuple[int, ...]) -> int:
    """Last, as in [utterance, run], but before a long last axis, as in [run, lexicon]."""
    return len(shape) - is_long(shape)


def inserted(items: tuple[int, ...], place: int, item: int) -> tuple[int, ...]:
    return (*items[:place], item, *items[place:])


def shifted(axes: tuple[int, ...], place: int) -> tuple[int, ...]:
    """The numbers of these axes once another has been inserted at `place`."""
    return tuple(axis + (axis >= place) for axis in axes)


def spread_to(array: Array, shape: tuple[int, ...], places: Sequence[int]) -> Array:
    """Broadcast to `shape`, where the array's axes go to `places`, in any order."""
    return lax.broadcast_in_dim(lax.transpose(array, np.argsort(places).tolist()), shape, sorted(places))
