"""How single primitives are batched. A rule that gives None leaves its primitive to `jax.vmap`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from rsa_jax.layout.axes import LANES, PIECES, Operand, batch_axis, inserted, is_long, shifted

#: A value that is used this many times is worth storing.
REUSES = 4
#: XLA writes a loop over this many terms out, and can then run it on whole vectors.
MOST_TERMS = 16
Rule = Callable[[JaxprEqn, Sequence[Operand], int], Any]


def bind(equation: JaxprEqn, *arrays: Array) -> Any:
    return equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params))


def result_shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    return [each.aval.shape for each in equation.outvars]


def elementwise(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array:
    (shape,), takes_scalars = result_shapes(equation), equation.primitive.name not in ("select_n", "clamp")

    def whole(operand: Operand) -> Array:
        if takes_scalars and not (operand.shape or operand.is_batched):
            return operand.array
        return spread(operand, shape, tuple(range(len(operand.shape))), size)

    return bind(equation, *map(whole, operands))


def on_leading_axes(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Any:
    """These primitives count their axes from the front, and so never notice one that follows them."""
    shapes = [*(operand.shape for operand in operands), *result_shapes(equation)]
    if any(map(is_long, shapes)) and len({shape[-1:] for shape in shapes}) > 1:
        return None
    if len(operands) > 1:
        operands = [each.stored() for each in operands]
    return bind(equation, *(each.batched(size) for each in operands))


def broadcast(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array:
    return spread(operands[0], result_shapes(equation)[0], equation.params["broadcast_dimensions"], size)


def spread(operand: Operand, shape: tuple[int, ...], axes: tuple[int, ...], size: int) -> Array:
    """Broadcast to `shape` with a batch axis. The operand's own axes go to `axes`."""
    place = batch_axis(shape)
    array, axes, whole = operand.array, shifted(axes, place), inserted(shape, place, size)
    if operand.is_batched:
        axes = tuple(sorted([*axes, place]))
        if math.prod(shape) >= REUSES * math.prod(operand.shape):
            operand = operand.stored()
        array = operand.batched_at(axes.index(place), size)
    return array if jnp.shape(array) == whole else lax.broadcast_in_dim(array, whole, axes)


def reshape(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array | None:
    (operand,), (shape,) = operands, result_shapes(equation)
    if equation.params["dimensions"] is not None:
        return None
    if is_long(shape) and shape[-1:] == operand.shape[-1:]:
        return operand.array.reshape(inserted(shape, batch_axis(shape), size))
    array = operand.batched_at(len(operand.shape), size).reshape(*shape, size)
    return jnp.moveaxis(array, -1, batch_axis(shape))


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
    return (
        result if left.is_batched else jnp.moveaxis(result, range(len(leading)), range(-1 - len(leading), -1))
    )


def reduce(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array:
    """A sum or a maximum, in stages of a few terms each."""
    (operand,), (shape,) = operands, result_shapes(equation)
    place, array, is_sum = batch_axis(operand.shape), operand.array, equation.primitive.name == "reduce_sum"
    axes, is_real = shifted(equation.params["axes"], place), jnp.issubdtype(array.dtype, jnp.floating)
    written_out, plain = (sum_in_place, lax.reduce_sum) if is_sum else (max_in_place, lax.reduce_max)
    if not is_sum:  # The values are wanted again, to take the maximum off them.
        array = lax.optimization_barrier(array)
    while is_real and place + 1 in axes and (pieces := _count_pieces(array.shape[-1])) > 1:
        in_pieces = array.reshape(*array.shape[:-1], pieces, -1)
        array = lax.optimization_barrier(written_out(in_pieces, [array.ndim - 1]))
    # Neither XLA nor its library is reliably quick where other work is joined to the last stage.
    array = lax.optimization_barrier(array)
    is_few = is_real and math.prod(array.shape[axis] for axis in axes) <= 2 * MOST_TERMS
    result = (written_out if is_few else plain)(array, axes)
    return jnp.moveaxis(result, place - sum(axis < place for axis in axes), batch_axis(shape))


def _count_pieces(length: int) -> int:
    return max(count for count in range(1, PIECES + 1) if count == 1 or length % (count * LANES) == 0)


def sum_in_place(array: Array, axes: Sequence[int]) -> Array:
    """XLA would hand a plain sum to a library, whose call costs more than a few terms do."""
    return lax.reduce(array, np.zeros((), array.dtype), lambda one, other: one - -other, axes)


def max_in_place(array: Array, axes: Sequence[int]) -> Array:
    """The same for a maximum. Like that library's, it may pass over a NaN."""
    least = np.array(-np.inf, array.dtype)
    return lax.reduce(array, least, lambda one, other: lax.select(one > other, one, other), axes)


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


ELEMENTWISE = """abs add and clamp convert_element_type div eq exp expm1 ge gt integer_pow
is_finite le log log1p logistic lt max min mul ne neg not or pow rem select_n shift_left shift_right_logical
sign sqrt square stop_gradient sub tanh xor"""
RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE.split(), elementwise),
    **dict.fromkeys(["concatenate", "split", "squeeze", "stack", "unstack"], on_leading_axes),
    **dict.fromkeys(["scatter", "scatter-add"], scatter),
    "broadcast_in_dim": broadcast,
    "dot_general": product,
    "reduce_max": reduce,
    "reduce_sum": reduce,
    "gather": gather,
    "reshape": reshape,
}
