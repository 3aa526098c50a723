"""Batching the reading and writing of entries.

An index of each run's own is followed one run at a time, but a choice among cases is made for all at once.
JAX's pages on `GatherDimensionNumbers` and `ScatterDimensionNumbers` explain the names of the axes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from rsa_jax.layout.axes import Operand, batch_axis, is_long, spread_to
from rsa_jax.layout.equations import Rewrite, Rule, bind, result_shapes

#: Up to these many places, reading or writing all of them is quicker than finding one.
MOST_CASES, MOST_MASKED = 48, 128


def gather(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array | None:
    """Where all runs ask for the same entries, the batch is one more axis of each slice."""
    (source, indices), (shape,) = operands, result_shapes(equation)
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    if indices.is_batched:
        fetch = jax.vmap(partial(bind, equation), (source.axis, indices.axis), batch_axis(shape))
        return fetch(source.stored().array, indices.stored().array)
    last = len(source.shape)
    result = lax.gather(
        source.batched_at(last, size),
        indices.array,
        numbers._replace(offset_dims=(*numbers.offset_dims, len(shape))),
        (*sizes, size),
        mode=equation.params["mode"],
        fill_value=equation.params["fill_value"],
    )
    return jnp.moveaxis(result, -1, batch_axis(shape))


def scatter(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array | None:
    """The same for writing."""
    (target, indices, updates), numbers = operands, equation.params["dimension_numbers"]
    if indices.is_batched or is_long(target.shape):
        return None
    window = *numbers.update_window_dims, len(updates.shape)
    return equation.primitive.bind(
        target.batched_at(len(target.shape), size),
        indices.array,
        updates.batched_at(len(updates.shape), size),
        **equation.params | {"dimension_numbers": numbers._replace(update_window_dims=window)},
    )


def gather_by_cases(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    """Take the slice at every place where one can start, and select among them."""
    (source, indices), (shape,) = operands, result_shapes(equation)
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    starts = [source.shape[axis] - sizes[axis] + 1 for axis in numbers.start_index_map]
    mode = equation.params["mode"]
    if not indices.is_batched or is_long(shape) or math.prod(starts) > MOST_CASES:
        return None
    if mode not in (lax.GatherScatterMode.CLIP, lax.GatherScatterMode.PROMISE_IN_BOUNDS):
        return None
    # Where in the result each axis goes: first the indices', and then those that a slice of the source keeps.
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
            part = lax.squeeze(
                lax.slice(source, first.tolist(), (first + whole).tolist()), numbers.collapsed_slice_dims
            )
            return spread_to(part, shape, places)

        number = _case_number(jnp.unstack(indices, axis=-1), starts)
        return _select(lax.broadcast_in_dim(number, shape, index_axes), list(map(case, np.ndindex(*starts))))

    return gathered


def slice_by_cases(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    """The same for a single slice."""
    (source, *indices), (shape,) = operands, result_shapes(equation)
    starts = [whole - part + 1 for whole, part in zip(source.shape, shape, strict=True)]
    if not any(each.is_batched for each in indices) or is_long(shape) or math.prod(starts) > MOST_CASES:
        return None

    def sliced(source: Array, *indices: Array) -> Array:
        cases = [lax.slice(source, first, np.add(first, shape).tolist()) for first in np.ndindex(*starts)]
        return _select(lax.broadcast(_case_number(indices, starts), shape), cases)

    return sliced


def _case_number(indices: Sequence[Array], starts: Sequence[int]) -> Array:
    number = jnp.zeros(jnp.shape(indices[0]), jnp.int32)
    for index, count in zip(indices, starts, strict=True):
        if count > 1:
            least, most = np.array([0, count - 1], index.dtype)
            number = number * count + lax.clamp(least, index, most).astype(jnp.int32)
    return number


def _select(number: Array, cases: list[Array], bit: int = 1) -> Array:
    """`cases[number]` for each element. Each bit of the number halves the cases."""
    if len(cases) == 1:
        return cases[0]
    is_odd = number & bit != 0
    halved = [lax.select(is_odd, odd, even) for even, odd in zip(cases[::2], cases[1::2], strict=False)]
    return _select(number, halved + cases[2 * len(halved) :], 2 * bit)


def scatter_by_mask(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    """Write to one place through a mask. An inner `vmap` may write to one for each item."""
    (target, indices, updates), numbers = operands, equation.params["dimension_numbers"]
    shared = dict(zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    indexed = numbers.scatter_dims_to_operand_dims
    window = [axis for axis in range(len(target.shape)) if axis not in (*indexed, *shared.values())]
    if not indices.is_batched or is_long(target.shape) or len(shared) < len(indices.shape) - 1:
        return None
    choices = math.prod(target.shape[axis] for axis in indexed)
    if set(indexed) != set(numbers.inserted_window_dims) or choices > MOST_MASKED:
        return None
    # Where in the target each axis of the indices goes, and each axis of the updates.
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
            wanted = spread_to(index, old.shape, index_places)
            is_hit &= lax.broadcasted_iota(index.dtype, old.shape, axis) == wanted
        new = spread_to(updates, old.shape, places)
        return lax.select(is_hit, old + new if equation.primitive.name == "scatter-add" else new, old)

    return scattered


RULES: dict[str, Rule] = {"gather": gather, "scatter": scatter, "scatter-add": scatter}
REWRITES: dict[str, Rewrite] = {
    "gather": gather_by_cases,
    "dynamic_slice": slice_by_cases,
    "scatter": scatter_by_mask,
    "scatter-add": scatter_by_mask,
}
