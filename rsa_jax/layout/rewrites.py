"""Other ways to compute some primitives, for one run, that batch better than the primitives themselves.

An index of each run's own is followed one run at a time, but a choice among cases is made for all at once.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from rsa_jax.layout.axes import Operand, is_long
from rsa_jax.layout.rules import MOST_TERMS, result_shapes, sum_in_place

#: Up to this many cases, choosing among all of them is quicker than fetching one.
MOST_CASES = 48
MOST_MASKED = 128
Rewrite = Callable[[JaxprEqn, Sequence[Operand]], Callable[..., Array] | None]


def gather_by_cases(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    (source, indices), (shape,) = operands, result_shapes(equation)
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    starts = [source.shape[axis] - sizes[axis] + 1 for axis in numbers.start_index_map]
    mode = equation.params["mode"]
    if not indices.is_batched or is_long(shape) or math.prod(starts) > MOST_CASES:
        return None
    if mode not in (lax.GatherScatterMode.CLIP, lax.GatherScatterMode.PROMISE_IN_BOUNDS):
        return None
    index_axes = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    kept = [axis for axis in range(len(sizes)) if axis not in numbers.collapsed_slice_dims]
    shared = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    offsets = iter(numbers.offset_dims)
    places = [index_axes[shared[axis]] if axis in shared else next(offsets) for axis in kept]

    def gathered(source: Array, indices: Array) -> Array:
        whole = [source.shape[axis] if axis in shared else sizes[axis] for axis in range(source.ndim)]

        def case(start: tuple[int, ...]) -> Array:
            first = np.zeros(source.ndim, int)
            first[list(numbers.start_index_map)] = start
            part = lax.squeeze(lax.slice(source, first, first + whole), numbers.collapsed_slice_dims)
            return _spread(part, shape, places)

        number = _case_number(jnp.unstack(indices, axis=-1), starts)
        return choose(lax.broadcast_in_dim(number, shape, index_axes), list(map(case, np.ndindex(*starts))))

    return gathered


def slice_by_cases(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    (source, *indices), (shape,) = operands, result_shapes(equation)
    starts = [whole - part + 1 for whole, part in zip(source.shape, shape, strict=True)]
    if not any(each.is_batched for each in indices) or is_long(shape) or math.prod(starts) > MOST_CASES:
        return None

    def sliced(source: Array, *indices: Array) -> Array:
        cases = [lax.slice(source, first, np.add(first, shape)) for first in np.ndindex(*starts)]
        return choose(lax.broadcast(_case_number(indices, starts), shape), cases)

    return sliced


def scatter_by_mask(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    """For a write to one place, or to one for each item of an inner `vmap`."""
    (target, indices, updates), numbers = operands, equation.params["dimension_numbers"]
    shared = dict(zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    indexed = numbers.scatter_dims_to_operand_dims
    window = [axis for axis in range(len(target.shape)) if axis not in (*indexed, *shared.values())]
    if not indices.is_batched or is_long(target.shape) or len(shared) < len(indices.shape) - 1:
        return None
    if (
        set(indexed) != set(numbers.inserted_window_dims)
        or math.prod(target.shape[axis] for axis in indexed) > MOST_MASKED
    ):
        return None
    index_places, windows = [shared[axis] for axis in range(len(shared))], iter(window)
    items = iter(index_places)
    places = [
        next(windows if axis in numbers.update_window_dims else items) for axis in range(len(updates.shape))
    ]
    if updates.shape != tuple(target.shape[axis] for axis in places):
        return None

    def scattered(old: Array, indices: Array, updates: Array) -> Array:
        is_hit = jnp.ones(old.shape, bool)
        for axis, index in zip(indexed, jnp.unstack(indices, axis=-1), strict=True):
            if equation.params["mode"] is lax.GatherScatterMode.CLIP:
                index = index.clip(0, old.shape[axis] - 1)
            is_hit &= lax.broadcasted_iota(index.dtype, old.shape, axis) == _spread(
                index, old.shape, index_places
            )
        new = _spread(updates, old.shape, places)
        return lax.select(is_hit, old + new if equation.primitive.name == "scatter-add" else new, old)

    return scattered


def cumsum_written_out(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    axis, (shape,) = equation.params["axis"], result_shapes(equation)
    if equation.params["reverse"] or not 0 < shape[axis] <= MOST_TERMS:
        return None

    def summed(terms: Array) -> Array:
        place = lax.broadcasted_iota(jnp.int32, shape, axis)
        return sum(
            jnp.where(place >= each, lax.index_in_dim(terms, each, axis), 0) for each in range(shape[axis])
        )

    return summed


def product_as_sum(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    """For a few terms, a call to the library's matrix product costs more than the work."""
    (summed, shared), (shape,) = equation.params["dimension_numbers"], result_shapes(equation)
    terms = [operands[0].shape[axis] for axis in summed[0]]
    if len(terms) != 1 or not 0 < terms[0] <= 2 * MOST_TERMS or is_long(shape):
        return None
    kind = equation.outvars[0].aval.dtype
    if not jnp.issubdtype(kind, jnp.floating) or any(each.array.dtype != kind for each in operands):
        return None

    def add_up(first: int, last: int, factors: Sequence[Array]) -> Array:
        free, spread = itertools.count(1 + len(shared[0])), []
        for factor, (axis,), own_shared in zip(factors, summed, shared, strict=True):
            matched = [axis, *own_shared]
            places = [matched.index(each) if each in matched else next(free) for each in range(factor.ndim)]
            spread.append(
                _spread(lax.slice_in_dim(factor, first, last, axis=axis), (last - first, *shape), places)
            )
        return sum_in_place(spread[0] * spread[1], [0])

    def multiplied(*factors: Array) -> Array:
        if terms[0] <= MOST_TERMS:
            return add_up(0, terms[0], factors)
        return add_up(0, terms[0] // 2, factors) + add_up(terms[0] // 2, terms[0], factors)

    return multiplied


def _spread(array: Array, shape: tuple[int, ...], places: Sequence[int]) -> Array:
    """Broadcast to `shape`, where the array's axes go to `places`."""
    return lax.broadcast_in_dim(lax.transpose(array, np.argsort(places)), shape, sorted(places))


def _case_number(indices: Sequence[Array], starts: Sequence[int]) -> Array:
    number = jnp.zeros(jnp.shape(indices[0]), jnp.int32)
    for index, count in zip(indices, starts, strict=True):
        if count > 1:
            number = number * count + lax.clamp(
                *np.array([0], index.dtype), index, *np.array([count - 1], index.dtype)
            ).astype(jnp.int32)
    return number


def choose(number: Array, cases: list[Array], bit: int = 1) -> Array:
    """`cases[number]` for each element. Each bit of the number halves the cases."""
    if len(cases) == 1:
        return cases[0]
    is_odd = number & bit != 0
    halved = [lax.select(is_odd, odd, even) for even, odd in zip(cases[::2], cases[1::2], strict=False)]
    return choose(number, halved + cases[2 * len(halved) :], 2 * bit)


REWRITES: dict[str, Rewrite] = {
    "gather": gather_by_cases,
    "dynamic_slice": slice_by_cases,
    "scatter": scatter_by_mask,
    "scatter-add": scatter_by_mask,
    "cumsum": cumsum_written_out,
    "dot_general": product_as_sum,
}
