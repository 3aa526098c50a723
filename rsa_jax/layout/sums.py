"""Batching sums, maxima and matrix products."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from rsa_jax.layout.axes import LANES, PIECES, Operand, batch_axis, is_long, shifted, spread_to
from rsa_jax.layout.equations import Rewrite, Rule, result_shapes

#: XLA writes a loop over this many terms out, and can then run it on whole vectors.
MOST_TERMS = 16


def reduce(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array:
    """A sum or a maximum, in stages of a few terms each."""
    (operand,), (shape,) = operands, result_shapes(equation)
    place, array, is_sum = batch_axis(operand.shape), operand.array, equation.primitive.name == "reduce_sum"
    axes, is_real = shifted(equation.params["axes"], place), jnp.issubdtype(array.dtype, jnp.floating)
    written_out, plain = (_sum_written_out, lax.reduce_sum) if is_sum else (_max_written_out, lax.reduce_max)
    if not is_sum:  # The values are wanted again, to take the maximum off them.
        array = lax.optimization_barrier(array)
    while is_real and place + 1 in axes and (pieces := _count_pieces(array.shape[-1])) > 1:
        in_pieces = array.reshape(*array.shape[:-1], pieces, -1)
        joined = (_sum_written_out if is_sum else _max_of_pieces)(in_pieces, [array.ndim - 1])
        array = lax.optimization_barrier(joined)
    # Neither XLA nor its library is reliably quick where other work is joined to the last stage.
    array = lax.optimization_barrier(array)
    is_few = is_real and math.prod(array.shape[axis] for axis in axes) <= 2 * MOST_TERMS
    result = (written_out if is_few else plain)(array, axes)
    return jnp.moveaxis(result, place - sum(axis < place for axis in axes), batch_axis(shape))


def _count_pieces(length: int) -> int:
    return max(count for count in range(1, PIECES + 1) if count == 1 or length % (count * LANES) == 0)


def _sum_written_out(array: Array, axes: Sequence[int]) -> Array:
    """The double minus hides the sum from XLA, which would call a library at more cost than a few terms."""
    return lax.reduce(array, np.zeros((), array.dtype), lambda one, other: one - -other, axes)


def _max_written_out(array: Array, axes: Sequence[int]) -> Array:
    return lax.reduce(array, np.array(-np.inf, array.dtype), lambda one, other: -lax.min(-one, -other), axes)


def _max_of_pieces(array: Array, axes: Sequence[int]) -> Array:
    """Twice as quick, but it may pass over a NaN, as the library's own maximum of a long axis does."""
    least = np.array(-np.inf, array.dtype)
    return lax.reduce(array, least, lambda one, other: lax.select(one > other, one, other), axes)


def cumsum_written_out(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    axis, (shape,) = equation.params["axis"], result_shapes(equation)
    if equation.params["reverse"] or not 0 < shape[axis] <= MOST_TERMS:
        return None

    def summed(terms: Array) -> Array:
        place = lax.broadcasted_iota(jnp.int32, shape, axis)
        parts = [
            jnp.where(place >= each, lax.index_in_dim(terms, each, axis), 0) for each in range(shape[axis])
        ]
        return sum(parts[1:], parts[0])

    return summed


def product_as_sum(equation: JaxprEqn, operands: Sequence[Operand]) -> Callable[..., Array] | None:
    """For a few terms, a call to the library's matrix product costs more than the work."""
    (summed, shared), (shape,) = equation.params["dimension_numbers"], result_shapes(equation)
    terms = [operands[0].shape[axis] for axis in summed[0]]
    if len(terms) != 1 or not 0 < terms[0] <= 2 * MOST_TERMS or is_long(shape):
        return None
    kind = equation.params["preferred_element_type"] or operands[0].array.dtype
    if not jnp.issubdtype(kind, jnp.floating) or any(each.array.dtype != kind for each in operands):
        return None

    def add_up(first: int, last: int, factors: Sequence[Array]) -> Array:
        # The terms go last, where a run's own factor mostly has them already.
        free, spread = itertools.count(len(shared[0])), []
        for factor, (axis,), own_shared in zip(factors, summed, shared, strict=True):
            matched = {axis: len(shape)} | {each: place for place, each in enumerate(own_shared)}
            places = [matched[each] if each in matched else next(free) for each in range(factor.ndim)]
            spread.append(
                spread_to(lax.slice_in_dim(factor, first, last, axis=axis), (*shape, last - first), places)
            )
        return _sum_written_out(spread[0] * spread[1], [len(shape)])

    def multiplied(*factors: Array) -> Array:
        if terms[0] <= MOST_TERMS:
            return add_up(0, terms[0], factors)
        return add_up(0, terms[0] // 2, factors) + add_up(terms[0] // 2, terms[0], factors)

    return multiplied


def product(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array | None:
    """Each run's array times a table that all share, in a form that XLA needs no transposed copy for."""
    (left, right), (shape,) = operands, result_shapes(equation)
    summed, shared = equation.params["dimension_numbers"]
    if (left.is_batched and right.is_batched) or shared[0] or len(summed[0]) != 1:
        return None
    own, table = (left, right) if left.is_batched else (right, left)
    (own_summed,), (table_summed,) = summed if left.is_batched else summed[::-1]
    if own_summed != len(own.shape) - 1:
        return None
    rows, leading, terms = jnp.moveaxis(table.array, table_summed, -1), own.shape[:-1], own.shape[-1]
    multiply = partial(
        lax.dot_general,
        precision=equation.params["precision"],
        preferred_element_type=equation.params["preferred_element_type"],
    )
    if is_long(shape):
        if not left.is_batched or len(table.shape) != 2:
            return None
        by_run = own.batched_at(len(leading), size)
        return multiply(by_run, table.array, (((by_run.ndim - 1,), (table_summed,)), ((), ())))
    if is_long(own.shape):
        result = multiply(rows.reshape(-1, terms), own.array.reshape(-1, terms), (((1,), (1,)), ((), ())))
        result = result.reshape(-1, math.prod(leading), size).swapaxes(0, 1)
    else:
        columns = own.array.reshape(-1, terms, size)
        copies = jnp.broadcast_to(rows.reshape(-1, terms), (len(columns), rows.size // terms, terms))
        result = multiply(copies, columns, (((2,), (1,)), ((0,), (0,))))
    result = result.reshape(*leading, *rows.shape[:-1], size)
    if left.is_batched:
        return result
    return jnp.moveaxis(result, range(len(leading)), range(-1 - len(leading), -1))


RULES: dict[str, Rule] = {"reduce_sum": reduce, "reduce_max": reduce, "dot_general": product}
REWRITES: dict[str, Rewrite] = {"cumsum": cumsum_written_out, "dot_general": product_as_sum}
